"""Decides whether a candidate may ship. Nothing else decides that.

`compare`, the gates, the exit status and every report read the `status` that is set here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.records.decision import Status
from pytest_shiftedx.records.summary import Comparison, Obstacle, Verdict


@dataclass(frozen=True)
class Change:
    """The change in score, and what its interval shows. The fixed and the sequential test each give one."""

    estimate: float = 0
    shows_loss: bool = False
    """The interval lies below zero."""
    is_within_margin: bool = False
    """Its lower end is above minus the margin."""


def loses_too_much(shows_loss: Any, estimate: Any, margin: float) -> Any:
    """Whether a loss is shown and its estimate is past the margin. It takes arrays too."""
    return shows_loss & (estimate < -margin - 1e-9)


def status_of(change: Change, margin: float, obstacles: Sequence[Obstacle] = ()) -> Status:
    """`obstacles` are the checks that failed, and the evidence that is lacking."""
    if loses_too_much(change.shows_loss, change.estimate, margin) or any(each.rejects for each in obstacles):
        return "rejected"
    return "cleared" if change.is_within_margin and not obstacles else "undecided"


def verdict_of(change: Change, a_lane_regressed: bool = False) -> Verdict:
    """Return what the scores alone say. A loss that is shown to be within the margin is no regression."""
    if a_lane_regressed or (change.shows_loss and not change.is_within_margin):
        return "regressed"
    return "non-inferior" if change.is_within_margin else "inconclusive"


def set_status(comparison: Comparison, change: Change, obstacles: Sequence[Obstacle], lost: str) -> None:
    """Set the status, its reasons with the gravest first, and the fields that follow. `lost` tells a loss."""
    comparison.status = status_of(change, comparison.margin, obstacles)
    comparison.promotable = {"cleared": True, "rejected": False}.get(comparison.status)
    comparison.verdict = verdict_of(change, any(each.kind == "regressed" for each in obstacles))
    score = [] if change.is_within_margin else [_score_obstacle(comparison, change, lost)]
    found = [*score, *obstacles] if change.shows_loss else [*obstacles, *score]
    if comparison.status == "rejected":  # what is only wanted for clearing no longer matters
        found = [each for each in found if each.kind not in ("floor", "unrepeated")]
    comparison.obstacles = sorted(found, key=lambda each: (not each.rejects, each.kind != "faults"))
    comparison.reasons = [each.text for each in comparison.obstacles]


def _score_obstacle(comparison: Comparison, change: Change, lost: str) -> Obstacle:
    margin = f"{comparison.margin * 100:g} points"
    if status_of(change, comparison.margin) == "rejected":
        least = math.floor(-comparison.ci[1] * 100) if comparison.ci else 0
        shown = f"it is at least {least} points worse" if least > 1 else "a loss is shown"
        text = f"{shown}, and its estimate is past the margin of {margin}: {lost}"
        return Obstacle(kind="regressed", text=text, rejects=True)
    if change.shows_loss:
        return Obstacle(kind="regressed", text=f"a loss is shown, which may be past the margin of {margin}")
    if comparison.ci is not None:
        return Obstacle(kind="inconclusive", text=f"a loss of {margin} is not ruled out")
    text = "no score was compared"
    if not comparison.sequential and any(lane.drift for lane in comparison.lanes.values()):
        text += ", and drift alone clears no candidate"
    return Obstacle(kind="inconclusive", text=text)
