"""Checks that a run's stored answers are those of the deployment that answers now, by asking a few again.

No server shows all of itself: a file can change under its name, and a cache's type is in no listing.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain, zip_longest

from pytest_shiftedx.analysis.paired.drift import same_output
from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import Invalid, OtherDeployment, Skipped
from pytest_shiftedx.grading.reply_faults import faults_of
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.row import Row

CASES = 12
# A server that gives one new reply so many times in a row is not merely unsteady.
SAME_AGAIN = 4


def to_ask_again(rows: Iterable[Row], cases: Mapping[tuple[str, str], Case]) -> list[tuple[Row, Case]]:
    """Return a few short cases: of each family in turn, and both passes and misses."""
    found = [
        (row, case)
        for row in rows
        if row.passed is not None and row.response and not row.faults
        if (case := cases.get(row.key[:2])) and case.hash == row.case_hash
    ]
    found.sort(key=lambda each: each[1].tokens // 1000)
    turns = zip_longest(*grouped(found, lambda each: (each[0].lane, each[0].family, each[0].passed)).values())
    askable = (
        each for each in chain(*turns) if each and isinstance(getattr(each[1], "prompt", None), Prompt)
    )
    return [each for each, _ in zip(askable, range(CASES), strict=False)]


def require_same_answers(
    stored: list[tuple[Row, Case]], endpoint: Callable[[Row], Endpoint], allow_unisolated: bool
) -> None:
    """Greedy replies vary on some servers, so one that differs is not enough, unless it then stays."""
    from pytest_shiftedx.sandbox import Sandbox

    def ask(row: Row, case: Case) -> Reply:
        return endpoint(row).chat(case.prompt)  # type: ignore[attr-defined]

    def has_flipped(row: Row, case: Case, reply: Reply) -> bool:
        if faults_of(reply, case.prompt):  # type: ignore[attr-defined]
            return True
        grade = case.regrade(reply, row, Sandbox(allow_unisolated))
        return grade is not None and bool(grade) != row.passed

    differing, flipped = [], []
    for row, case in stored:
        try:
            reply = ask(row, case)
            if row.response and not same_output(row.response, reply):
                differing.append((row, case, reply))
                flipped += [differing[-1]] if has_flipped(row, case, reply) else []
        except Skipped:
            continue
        except Invalid as error:
            raise OtherDeployment([f"a stored case is now invalid: {error}"]) from None
        if 2 * len(flipped) >= len(stored):
            break
    # A reply that was made in a batch may differ from the one that is made alone.
    doubted = flipped or (differing if 2 * len(differing) > len(stored) else [])
    stays = (
        all(same_output(reply, ask(row, case)) for _ in range(SAME_AGAIN))
        for row, case, reply in doubted[:1]
        if not row.telemetry.contended
    )
    if (flipped and 2 * len(flipped) >= len(stored)) or any(stays):
        raise OtherDeployment([f"{len(differing)} stored cases that were asked again got another reply"])
