"""Compares a candidate with its baseline: each lane, the verdict over all of them, and promotion."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_shiftedx.analysis.arms import Arm, in_lane_order
from pytest_shiftedx.analysis.paired.draws import Draws, Key, key_of
from pytest_shiftedx.analysis.paired.fixed import PairedTest, fails_check, judge, stopped_calling
from pytest_shiftedx.analysis.paired.lane_comparison import PairedLane, missing_cases, pair_lane
from pytest_shiftedx.analysis.paired.matchups import Matchup
from pytest_shiftedx.analysis.paired.obstacles import Findings, decide_promotion
from pytest_shiftedx.analysis.paired.pairs import (
    Pair,
    differences_of,
    group_difference,
    observations_of,
    scores_of,
)
from pytest_shiftedx.analysis.paired.remarks import explain, notes_on
from pytest_shiftedx.analysis.paired.speed import set_speeds, speed_notes
from pytest_shiftedx.analysis.rules import varied
from pytest_shiftedx.analysis.rules.comparisons import is_limited
from pytest_shiftedx.analysis.statistics import bootstrap, mean_difference, paired_interval
from pytest_shiftedx.records.decision import SequentialResult
from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.summary import ArmSummary, Comparison, Paired, Verdict, Violation

_VERDICTS: dict[str, Verdict] = {
    "cleared": "non-inferior",
    "rejected": "regressed",
    "undecided": "inconclusive",
}


def compare(
    matchup: Matchup, scores: ArmSummary, violations: Sequence[Violation], limits: Limits, protocol: Protocol
) -> Comparison:
    """`scores` are the candidate's."""
    differing = varied(matchup.baseline, matchup.candidate, protocol)
    names = _lanes_in_play(matchup)
    whole = matchup
    matchup, sequential, drawn = _narrowed(matchup, limits, violations)
    baseline, candidate = matchup.baseline, matchup.candidate
    parents = {lane: matchup.lane_parents.get(lane, baseline) for lane in names}
    names = [lane for lane in names if parents[lane].plan.get(lane) or candidate.plan.get(lane)]
    lanes = {
        lane: pair_lane(parents[lane], candidate, lane, violations)
        for lane in names
        if lane in baseline.rows or lane in candidate.rows
    }
    figures = [lane.figures for lane in lanes.values()]
    comparison = Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        named_baseline=matchup.named,
        varied=differing.things,
        undeclared=differing.undeclared,
        across_surfaces=differing.across_surfaces,
        margin=limits.margin,
        min_speedup=limits.min_speedup or matchup.min_speedup,
        sequential=sequential,
        lanes={name: lane.figures for name, lane in lanes.items()},
        partial=len(lanes) < len(names) or any(lane.partial for lane in figures),
        zero_regression_gate=any(lane.pairs for lane in figures)
        and not any(lane.regressions or lane.void for lane in figures),
    )
    # A lane with another parent says nothing of the speed against this baseline.
    speeds = [lane.speeds for lane in lanes.values() if lane.figures.baseline == baseline.name]
    set_speeds(comparison, speeds)
    comparison.speed_notes = list(speed_notes(comparison, speeds, baseline.run_ids != candidate.run_ids))
    tested = [
        pair
        for lane in lanes.values()
        for pair in lane.graded
        if not sequential or key_of(pair.candidate[0]) in drawn
    ]
    lost = _set_verdicts(comparison, lanes, tested, limits)
    if sequential:
        lost = _set_sequential(comparison, sequential, lanes, tested, _drawn_lanes(candidate))
    if silent := [
        name
        for name, lane in lanes.items()
        if stopped_calling(lane.calls_lost, lane.sampled or bool(sequential))
    ]:
        comparison.verdict, comparison.cases_needed = "regressed", None
        for name in silent:
            comparison.lanes[name].verdict, comparison.lanes[name].cases_needed = "regressed", None
    comparison.explanation = explain(comparison, lost, silent)
    comparison.notes = [
        *differing.notes,
        *notes_on(comparison, whole, lanes, limits),
        *comparison.speed_notes,
    ]
    not_run = {
        lane: bool(missing_cases(parents[lane], candidate, lane)) for lane in names if lane not in lanes
    }
    decide_promotion(comparison, Findings(matchup, lanes, tested, not_run, scores, violations, limits))
    return comparison


def _sequential_run(arm: Arm) -> Manifest | None:
    return next((manifest for manifest in arm.manifests if manifest.limits.sequential), None)


def _drawn_lanes(arm: Arm) -> set[str]:
    return {case.lane for manifest in arm.manifests for case in manifest.plan if case.draw is not None}


def _draws_of(baseline: Arm, candidate: Arm, manifest: Manifest) -> Draws:
    """Return the sequential test of the candidate's run that has this manifest."""
    draws = Draws(manifest, baseline.all_rows, max((each.trials for each in baseline.manifests), default=1))
    for row in candidate.all_rows:
        if row.run_id == manifest.run_id:
            draws.observe(row)
    return draws


def _narrowed(
    matchup: Matchup, limits: Limits, violations: Sequence[Violation]
) -> tuple[Matchup, SequentialResult | None, set[Key]]:
    """Cut both arms down to the cases that they are compared on. Add the sequential test and its cases."""
    baseline, candidate = matchup.baseline, matchup.candidate
    manifest = _sequential_run(candidate) if baseline.run_ids != candidate.run_ids else None
    if not (manifest or limits.common_subset or is_limited(baseline, candidate)):
        return matchup, None, set()
    kept = baseline.planned_keys() & candidate.planned_keys()
    result, drawn = None, set[Key]()
    if manifest:
        draws = _draws_of(baseline, candidate, manifest)
        is_refused = any(
            (each.baseline, each.arm, each.lane) == (baseline.name, candidate.name, None)
            for each in violations
        )
        result = SequentialResult() if is_refused else draws.report()
        drawn = draws.cases(result.drawn)
        kept -= {
            key_of(case) for case in manifest.plan if case.draw is not None and not case.critical
        } - drawn
    parents = {lane: arm.narrowed(kept) for lane, arm in matchup.lane_parents.items()}
    narrow = replace(
        matchup, baseline=baseline.narrowed(kept), candidate=candidate.narrowed(kept), lane_parents=parents
    )
    return narrow, result, drawn


def _lanes_in_play(matchup: Matchup) -> list[str]:
    """A lane that checks the server has no say, and one that the variant file leaves out is not missed."""
    candidate = matchup.candidate
    names = []
    for lane in in_lane_order([*matchup.baseline.plan, *candidate.plan]):
        baseline = matchup.lane_parents.get(lane, matchup.baseline)
        counts = any(arm.traits_of(lane).in_verdict for arm in (baseline, candidate) if lane in arm.plan)
        left_out = not counts or lane in baseline.left_out or lane in candidate.left_out
        wanted = baseline.set_out_to_run(lane) or candidate.set_out_to_run(lane)
        if baseline is not candidate and wanted and not left_out:
            names.append(lane)
    return names


def _set_verdicts(
    comparison: Comparison, lanes: dict[str, PairedLane], tested: list[Pair], limits: Limits
) -> list[str]:
    """Return the lanes whose collapse alone made the verdict `regressed`."""
    tests = {name: PairedTest(differences_of(lane.graded)) for name, lane in lanes.items() if lane.graded}
    if not tests:
        return []
    judgement = judge(tests, limits.margin, limits.stop_early)
    for name, test in tests.items():
        _set_test(lanes[name].figures, lanes[name].graded, test, judgement.lanes[name], limits.margin)
    if not comparison.sequential:
        _set_test(comparison, tested, judgement.pooled, judgement.overall, limits.margin)
    return judgement.collapsed


def _set_test(figures: Paired, pairs: list[Pair], test: PairedTest, verdict: Verdict, margin: float) -> None:
    groups = observations_of(pairs)
    figures.pairs, figures.observations = max(figures.pairs, len(pairs)), len(groups)
    figures.delta = mean_difference(test.differences)
    figures.ci = paired_interval(test.differences)
    figures.bootstrap_ci = bootstrap([(float(group_difference(group)), 1) for group in groups])
    figures.p_value = test.p_value
    figures.verdict = verdict
    if verdict == "inconclusive":
        figures.cases_needed = test.cases_needed(margin, len(pairs) / len(groups))


def _set_sequential(
    comparison: Comparison,
    result: SequentialResult,
    lanes: dict[str, PairedLane],
    tested: list[Pair],
    drawn_lanes: set[str],
) -> list[str]:
    """Return the lanes that the test does not draw from, and that failed as checks of their own."""
    comparison.pairs, comparison.observations = len(tested), len(observations_of(tested))
    if tested:
        result.baseline_score, result.candidate_score = scores_of(tested)
        # The test counts a case without a grade as lost. That widens its interval, but is no change in score.
        comparison.delta, comparison.ci = mean_difference(differences_of(tested)), result.ci
    checks = {name: lane for name, lane in lanes.items() if lane.graded and name not in drawn_lanes}
    failed = [
        name
        for name, lane in checks.items()
        if fails_check(lane.graded, not lane.figures.partial, len(checks))
    ]
    for name, lane in lanes.items():
        # A lane's own test is not valid after a stop that depended on it.
        lane.figures.verdict = "regressed" if name in failed else "inconclusive"
        lane.figures.cases_needed = None
    comparison.verdict = "regressed" if failed else _VERDICTS[result.status] if tested else "inconclusive"
    if comparison.verdict == "inconclusive" and tested and result.pairs_left:
        comparison.cases_needed = round(len(tested) * (1 + result.pairs_left / result.pairs))
    return failed
