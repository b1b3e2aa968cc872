"""Compares a candidate with its baseline: each lane, the verdict over all of them, and promotion."""

from collections.abc import Sequence

from pytest_shiftedx.analysis.arms import in_lane_order
from pytest_shiftedx.analysis.lane_comparison import PairedLane, pair_lane
from pytest_shiftedx.analysis.matchups import Matchup
from pytest_shiftedx.analysis.pairs import Pair, differences_of
from pytest_shiftedx.analysis.promotion import decide_promotion
from pytest_shiftedx.analysis.remarks import explain, notes_on
from pytest_shiftedx.analysis.rules import varied
from pytest_shiftedx.analysis.speed import set_speeds
from pytest_shiftedx.analysis.statistics import bootstrap, mean_difference, paired_interval
from pytest_shiftedx.analysis.verdict import Evidence, judge
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.summary import Comparison, Paired, Verdict, Violation


def compare(
    matchup: Matchup, violations: Sequence[Violation], limits: Limits, protocol: Protocol
) -> Comparison:
    baseline, candidate = matchup.baseline, matchup.candidate
    names = _lanes_in_play(matchup, limits.common_subset)
    lanes = {
        lane: pair_lane(
            matchup.lane_parents.get(lane, baseline), candidate, lane, violations, limits.common_subset
        )
        for lane in names
        if lane in baseline.rows or lane in candidate.rows
    }
    figures = [lane.figures for lane in lanes.values()]
    differing = varied(baseline, candidate, protocol)
    comparison = Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        named_baseline=matchup.named,
        varied=differing.things,
        undeclared=differing.undeclared,
        across_surfaces=differing.across_surfaces,
        margin=limits.margin,
        min_speedup=limits.min_speedup or matchup.min_speedup,
        lanes={name: lane.figures for name, lane in lanes.items()},
        partial=len(lanes) < len(names) or any(lane.partial for lane in figures),
        zero_regression_gate=any(lane.pairs for lane in figures)
        and not any(lane.regressions or lane.void for lane in figures),
    )
    # A lane with another parent says nothing of the speed against this baseline.
    set_speeds(comparison, [lane.speeds for lane in lanes.values() if lane.figures.baseline == baseline.name])
    collapsed = _set_verdicts(comparison, lanes, limits)
    comparison.explanation = explain(comparison, collapsed)
    comparison.notes = [*differing.notes, *notes_on(comparison, matchup, lanes, limits)]
    decide_promotion(comparison, matchup, violations, [lane for lane in names if lane not in lanes])
    return comparison


def _lanes_in_play(matchup: Matchup, common_subset: bool) -> list[str]:
    """A lane that checks the server has no say, and one that the variant file leaves out is not missed."""
    candidate = matchup.candidate
    names = []
    for lane in in_lane_order([*matchup.baseline.plan, *candidate.plan]):
        baseline = matchup.lane_parents.get(lane, matchup.baseline)
        counts = any(arm.traits_of(lane).in_verdict for arm in (baseline, candidate) if lane in arm.plan)
        left_out = not counts or lane in baseline.left_out or lane in candidate.left_out
        shared = baseline.plan.get(lane, set()) & candidate.plan.get(lane, set())
        wanted = baseline.set_out_to_run(lane) or candidate.set_out_to_run(lane)
        if baseline is not candidate and wanted and not left_out and (shared or not common_subset):
            names.append(lane)
    return names


def _set_verdicts(comparison: Comparison, lanes: dict[str, PairedLane], limits: Limits) -> list[str]:
    """Return the lanes whose collapse alone made the verdict `regressed`."""
    evidence = {name: Evidence(differences_of(lane.graded)) for name, lane in lanes.items() if lane.graded}
    if not evidence:
        return []
    judgement = judge(evidence, limits.margin, limits.stop_early)
    for name, found in evidence.items():
        _set_test(lanes[name].figures, lanes[name].graded, found, judgement.lanes[name], limits.margin)
    pairs = [pair for lane in lanes.values() for pair in lane.graded]
    comparison.pairs = len(pairs)
    _set_test(comparison, pairs, judgement.pooled, judgement.overall, limits.margin)
    return judgement.collapsed


def _set_test(figures: Paired, pairs: list[Pair], found: Evidence, verdict: Verdict, margin: float) -> None:
    figures.delta = mean_difference(found.differences)
    figures.ci = paired_interval(found.differences)
    figures.bootstrap_ci = bootstrap([(float(pair.difference), 1) for pair in pairs])
    figures.p_value = found.p_value
    figures.verdict = verdict
    figures.cases_needed = found.cases_needed(margin) if verdict == "inconclusive" else None
