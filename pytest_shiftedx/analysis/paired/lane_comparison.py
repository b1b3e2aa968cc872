"""Sets one lane of a candidate beside the baseline's, on the cases that both got through."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_shiftedx.analysis.arms import Arm, CaseKey
from pytest_shiftedx.analysis.paired.drift import drift_of, replies_of, same_output
from pytest_shiftedx.analysis.paired.losses import critical_flips, repeats
from pytest_shiftedx.analysis.paired.pairs import (
    Pair,
    by_case,
    by_family,
    observations_of,
    pair_up,
    scores_of,
)
from pytest_shiftedx.analysis.paired.speed import Sittings, Speeds, set_speeds, speeds_of
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS, calls_lost
from pytest_shiftedx.analysis.scores.accuracy import calibration_of, is_void
from pytest_shiftedx.analysis.scores.performance import latency_ms
from pytest_shiftedx.records.row import GRADED, SETTLED, Row
from pytest_shiftedx.records.summary import FamilyChange, LaneComparison, Side, Violation


@dataclass(frozen=True)
class PairedLane:
    figures: LaneComparison
    """Without what the verdict adds."""
    graded: list[Pair]
    measured: list[Pair]
    speeds: Speeds
    sampled: bool
    own: bool
    """Whether the cases, and so their critical marks, are the user's."""
    calls_lost: int
    """Observations in which the baseline called a tool, if the candidate never called one."""


def pair_lane(
    baseline: Arm, candidate: Arm, lane: str, violations: Sequence[Violation], sittings: Sittings
) -> PairedLane:
    before, after = baseline.rows.get(lane, []), candidate.rows.get(lane, [])
    void = _is_void(baseline, candidate, lane, violations)
    # A model that stopped calling tools gets no score, but the cases that it lost still count.
    others = [each for each in violations if (each.rule, each.arm) != (ZERO_TOOL_CALLS, candidate.name)]
    lost = (
        calls_lost(baseline, candidate, lane)
        if void and not _is_void(baseline, candidate, lane, others)
        else 0
    )
    graded = pair_up(before, after, GRADED) if lost or not void else []
    regradable = len(graded)
    graded = [
        pair for pair in graded if len({row.grader_version for row in pair.baseline + pair.candidate}) == 1
    ]
    measured = [] if void else pair_up(before, after, frozenset({"measured"}))
    pairs = graded + measured
    unpaired = max(len(baseline.plan.get(lane, set()) | candidate.plan.get(lane, set())) - len(pairs), 0)
    regressions = [pair for pair in graded if pair.difference.numerator < 0]
    improvements = [pair for pair in graded if pair.difference.numerator > 0]
    critical = critical_flips(regressions)
    sampled = baseline.is_sampled(lane) or candidate.is_sampled(lane)
    replies = replies_of(pairs)
    scores = scores_of(graded) if graded else (None, None)
    figures = LaneComparison(
        baseline=baseline.name,
        pairs=len(pairs),
        observations=len(observations_of(pairs)),
        unpaired=unpaired,
        missing=len(missing_cases(baseline, candidate, lane)),
        partial=bool(unpaired) or baseline.is_partial(lane) or candidate.is_partial(lane),
        void=void,
        unlike_graders=regradable - len(graded),
        baseline_side=_side(scores[0], [pair.baseline for pair in pairs], before),
        candidate_side=_side(None if void else scores[1], [pair.candidate for pair in pairs], after),
        families={} if void else {name: _change(found) for name, found in by_family(graded).items()},
        improvements=[pair.case_id for pair in improvements],
        regressions=[pair.case_id for pair in regressions],
        critical_regressions=[pair.case_id for pair in critical if repeats(pair, sampled)],
        zero_regression_gate=bool(pairs) and not (regressions or void),
        nodeids={pair.case_id: nodeid for pair in regressions + improvements if (nodeid := _nodeid(pair))},
        identical_outputs=sum(same_output(*both) for both in replies.values()) if replies else None,
        ece_delta=None if void else _ece_delta(graded),
        drift=None if void else drift_of(before, after),
    )
    speeds = speeds_of([] if void else pairs, sittings)
    set_speeds(figures, [speeds])
    own = not (baseline.traits_of(lane).generated and candidate.traits_of(lane).generated)
    return PairedLane(figures, graded, measured, speeds, sampled, own, lost)


def missing_cases(baseline: Arm, candidate: Arm, lane: str) -> set[CaseKey]:
    """Return the selected cases that an arm did not finish, or that the candidate alone refused."""
    refused = by_case(candidate.rows.get(lane, []), frozenset({"skipped"})).keys()
    unfinished = baseline.missing(lane).keys()
    return (
        candidate.missing(lane).keys()
        | (unfinished & candidate.selected.get(lane, {}).keys())
        | (refused & by_case(baseline.rows.get(lane, []), SETTLED).keys())
    )


def _is_void(baseline: Arm, candidate: Arm, lane: str, violations: Sequence[Violation]) -> bool:
    of_both = (each for each in violations if (each.baseline, each.arm) == (baseline.name, candidate.name))
    return (
        any(each.lane in (None, lane) for each in of_both)
        or is_void(baseline, lane, violations)
        or is_void(candidate, lane, violations)
    )


def _nodeid(pair: Pair) -> str | None:
    """Return the node id of a trial that shows the flip."""
    improved = pair.difference > 0
    return next(row.nodeid for row in pair.candidate if row.passed == improved)


def _change(pairs: list[Pair]) -> FamilyChange:
    before, after = scores_of(pairs)
    return FamilyChange(pairs=len(pairs), baseline=before, candidate=after)


def _side(accuracy: float | None, cases: list[list[Row]], whole_lane: list[Row]) -> Side:
    timed = [row.telemetry for rows in cases for row in rows]
    calls = [each.tool_call_messages for each in timed if each.tool_call_messages is not None]
    return Side(
        accuracy=accuracy,
        tool_call_messages=sum(calls) if calls else None,
        p50_ms=latency_ms(timed, 0.5),
        p95_ms=latency_ms(timed, 0.95),
        errors=sum(row.outcome == "error" for row in whole_lane),
    )


def _ece_delta(pairs: list[Pair]) -> float | None:
    before = calibration_of(row for pair in pairs for row in pair.baseline)
    after = calibration_of(row for pair in pairs for row in pair.candidate)
    return after.ece - before.ece if before and after else None
