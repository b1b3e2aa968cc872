"""Sets one lane of a candidate beside the baseline's, on the cases that both got through."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.analysis.drift import drift_of, replies_of, same_output
from pytest_shiftedx.analysis.pairs import Pair, pair_up
from pytest_shiftedx.analysis.performance import latency_ms
from pytest_shiftedx.analysis.scores import calibration_of, is_void
from pytest_shiftedx.analysis.speed import Speeds, set_speeds, speeds_of
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.summary import LaneComparison, Side, Violation

# With trials, a critical case has regressed when its pass rate fell by this much.
CRITICAL_FALL = Fraction(4, 5)


@dataclass(frozen=True)
class PairedLane:
    figures: LaneComparison
    """Without what the verdict adds."""
    graded: list[Pair]
    speeds: Speeds
    unrepeated: list[str]
    """Critical cases that flipped, but not often enough to tell from sampling."""


def pair_lane(
    baseline: Arm, candidate: Arm, lane: str, violations: Sequence[Violation], common_subset: bool
) -> PairedLane:
    before, after = baseline.rows.get(lane, []), candidate.rows.get(lane, [])
    void = _is_void(baseline, candidate, lane, violations)
    graded = [] if void else pair_up(before, after, GRADED)
    measured = [] if void else pair_up(before, after, frozenset({"measured"}))
    pairs = graded + measured
    plans = baseline.plan.get(lane, set()), candidate.plan.get(lane, set())
    unpaired = max(len(plans[0] & plans[1] if common_subset else plans[0] | plans[1]) - len(pairs), 0)
    regressions = [pair for pair in graded if pair.difference.numerator < 0]
    improvements = [pair for pair in graded if pair.difference.numerator > 0]
    critical = [pair for pair in regressions if pair.candidate[0].critical or pair.baseline[0].critical]
    sampled = _is_sampled(baseline, lane) or _is_sampled(candidate, lane)
    replies = replies_of(pairs)
    figures = LaneComparison(
        baseline=baseline.name,
        pairs=len(pairs),
        unpaired=unpaired,
        partial=bool(unpaired) or baseline.is_partial(lane) or candidate.is_partial(lane),
        void=void,
        baseline_side=_side([pair.baseline for pair in pairs], before),
        candidate_side=_side([pair.candidate for pair in pairs], after),
        improvements=[pair.case_id for pair in improvements],
        regressions=[pair.case_id for pair in regressions],
        critical_regressions=[pair.case_id for pair in critical if _repeats(pair, sampled)],
        zero_regression_gate=bool(pairs) and not regressions,
        nodeids={pair.case_id: nodeid for pair in regressions + improvements if (nodeid := _nodeid(pair))},
        identical_outputs=sum(same_output(*both) for both in replies.values()) if replies else None,
        ece_delta=_ece_delta(graded),
        drift=None if void else drift_of(before, after),
    )
    speeds = speeds_of(pairs)
    set_speeds(figures, [speeds])
    unrepeated = [pair.case_id for pair in critical if not _repeats(pair, sampled)]
    return PairedLane(figures, graded, speeds, unrepeated)


def _is_void(baseline: Arm, candidate: Arm, lane: str, violations: Sequence[Violation]) -> bool:
    of_both = (each for each in violations if (each.baseline, each.arm) == (baseline.name, candidate.name))
    return (
        any(each.lane in (None, lane) for each in of_both)
        or is_void(baseline, lane, violations)
        or is_void(candidate, lane, violations)
    )


def _is_sampled(arm: Arm, lane: str) -> bool:
    requests = (manifest.request | arm.variant_in(manifest).request for manifest in arm.manifests_of(lane))
    return any(request.get("temperature") != 0 and request.get("top_k") != 1 for request in requests)


def _repeats(pair: Pair, sampled: bool) -> bool:
    has_trials = len(pair.baseline) > 1 and len(pair.candidate) > 1
    return pair.difference <= -CRITICAL_FALL and (has_trials or not sampled)


def _nodeid(pair: Pair) -> str | None:
    """Return the node id of a trial that shows the flip."""
    improved = pair.difference > 0
    return next(row.nodeid for row in pair.candidate if row.passed == improved)


def _side(cases: list[list[Row]], whole_lane: list[Row]) -> Side:
    means = [
        sum(row.passed is True for row in rows) / len(rows) for rows in cases if rows[0].passed is not None
    ]
    timed = [row.telemetry for rows in cases for row in rows]
    return Side(
        accuracy=fmean(means) if means else None,
        p50_ms=latency_ms(timed, 0.5),
        p95_ms=latency_ms(timed, 0.95),
        errors=sum(row.outcome == "error" for row in whole_lane),
    )


def _ece_delta(pairs: list[Pair]) -> float | None:
    before = calibration_of(row for pair in pairs for row in pair.baseline)
    after = calibration_of(row for pair in pairs for row in pair.candidate)
    return after.ece - before.ece if before and after else None
