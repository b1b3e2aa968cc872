"""What the terminal and the page both say of why candidates did worse."""

import shlex
from pathlib import Path

from pytest_shiftedx.records.decision import Decision
from pytest_shiftedx.records.setup import Cause, Difference

MOST_DIFFERENCES = 5


def telling_differences(cause: Cause) -> list[Difference]:
    """That the files differ is news only if nothing else does."""
    return ([each for each in cause.differences if each.suspect != "weights"] or cause.differences)[
        :MOST_DIFFERENCES
    ]


def explain_command(decision: Decision, folder: Path, label: str | None = None) -> str | None:
    """Return the command for this candidate, or for the first with a cause, if it has answered cases."""
    labels = (each.label for each in decision.candidates if each.cause and each.cases)
    found = next((each for each in labels if label in (None, each)), None)
    return found and shlex.join(["shiftedx-bench", "explain", str(folder), found])
