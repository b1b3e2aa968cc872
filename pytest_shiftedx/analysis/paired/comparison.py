"""Compares a candidate with its baseline: each lane, the test over all of them, and its status."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_shiftedx.analysis.arms import Arm, in_lane_order
from pytest_shiftedx.analysis.may_ship import Change, set_status, status_of, verdict_of
from pytest_shiftedx.analysis.paired.conversations import Conversations
from pytest_shiftedx.analysis.paired.draws import Answers, Key, Order, key_of
from pytest_shiftedx.analysis.paired.faults import with_errors_scored
from pytest_shiftedx.analysis.paired.fixed import FixedTest
from pytest_shiftedx.analysis.paired.floors import floor_checks
from pytest_shiftedx.analysis.paired.lane_comparison import PairedLane, missing_cases, pair_lane
from pytest_shiftedx.analysis.paired.losses import FEWEST_ALL_LOST, GradedLane, has_regressed, losses
from pytest_shiftedx.analysis.paired.matchups import Matchup
from pytest_shiftedx.analysis.paired.obstacles import Findings, obstacles
from pytest_shiftedx.analysis.paired.own_cases import OwnCases
from pytest_shiftedx.analysis.paired.pairs import (
    Pair,
    differences_of,
    group_difference,
    observations_of,
    scores_of,
)
from pytest_shiftedx.analysis.paired.remarks import explain, notes_on, thinking_of, what_was_lost
from pytest_shiftedx.analysis.paired.replay import Replay
from pytest_shiftedx.analysis.paired.speed import Sittings, set_speeds, speed_notes
from pytest_shiftedx.analysis.rules import varied
from pytest_shiftedx.analysis.rules.comparisons import is_limited
from pytest_shiftedx.analysis.statistics import bootstrap, mean_difference, paired_interval
from pytest_shiftedx.records.decision import SequentialResult
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.summary import ArmSummary, Comparison, Obstacle, Paired, Violation

# A sequential test's change means little over fewer pairs.
FEWEST_FOR_AN_ESTIMATE = 20


@dataclass(frozen=True)
class _Sequential:
    """A sequential test whose interval is the comparison's."""

    result: SequentialResult
    change: Change
    drawn: set[Key]
    undrawn: set[Key]
    """The cases that it did not need."""
    lanes: set[str]
    """Those that it draws from."""


def compare(
    matchup: Matchup, scores: ArmSummary, violations: Sequence[Violation], limits: Limits, protocol: Protocol
) -> Comparison:
    """`scores` are the candidate's."""
    differing = varied(matchup.baseline, matchup.candidate, protocol)
    names = _lanes_in_play(matchup)
    replay = Replay(matchup.baseline.all_rows, matchup.baseline.repeats, matchup.candidate.all_rows, limits)
    matchup = whole = _scored(matchup, replay)
    sittings = Sittings(matchup.baseline, matchup.candidate)
    sequential = _sequential_test(matchup, violations, limits.margin)
    if sequential or limits.common_subset or is_limited(matchup.baseline, matchup.candidate):
        matchup = _narrowed(matchup, sequential.undrawn if sequential and limits.sequential else set())
    if unscored := replay.left_out.union(replay.waiting):
        matchup = _narrowed(matchup, unscored)
    baseline, candidate = matchup.baseline, matchup.candidate
    parents = {lane: matchup.lane_parents.get(lane, baseline) for lane in names}
    names = [lane for lane in names if parents[lane].plan.get(lane) or candidate.plan.get(lane)]
    lanes = {
        lane: pair_lane(parents[lane], candidate, lane, violations, sittings)
        for lane in names
        if lane in baseline.rows or lane in candidate.rows
    }
    surfaces = {arm.declared.get("surface", "").strip().casefold() for arm in (baseline, candidate)}
    figures = [lane.figures for lane in lanes.values()]
    comparison = Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        named_baseline=matchup.named,
        varied=list(differing.changes),
        undeclared=differing.undeclared,
        across_surfaces=len(surfaces - {""}) > 1,
        margin=limits.margin,
        min_speedup=limits.min_speedup or matchup.min_speedup,
        sequential=sequential.result if sequential else None,
        lanes={name: lane.figures for name, lane in lanes.items()},
        partial=len(lanes) < len(names) or any(lane.partial for lane in figures),
        zero_regression_gate=any(lane.pairs for lane in figures)
        and not any(lane.regressions or lane.void for lane in figures),
    )
    # A lane with another parent says nothing of the speed against this baseline. Turns are timed by depth.
    short = [
        lane
        for name, lane in lanes.items()
        if lane.figures.baseline == baseline.name and not candidate.traits_of(name).by_depth
    ]
    comparison.thinking = thinking_of(pair for lane in short for pair in lane.graded + lane.measured)
    speeds = [lane.speeds for lane in short]
    set_speeds(comparison, speeds)
    comparison.speed_notes = list(speed_notes(comparison, speeds, sittings))
    graded = [pair for lane in lanes.values() for pair in lane.graded]
    if sequential:
        tested = [pair for pair in graded if key_of(pair.candidate[0]) in sequential.drawn]
        change = _set_sequential_test(comparison, tested, sequential)
    else:
        tested, change = graded, _set_fixed_test(comparison, graded, limits.margin)
        if change.is_within_margin and (lost_ones := replay.unsettled_as_lost):
            holds = FixedTest(differences_of(graded + lost_ones)).change(limits.margin).is_within_margin
            change = replace(change, is_within_margin=holds)
    not_run = {
        lane: bool(missing_cases(parents[lane], candidate, lane)) for lane in names if lane not in lanes
    }
    if not (sequential or comparison.partial):  # a run that was not stopped is like any other
        limits = limits.model_copy(update={"stop_early": False})
    checked = list(_graded_lanes(lanes, whole, sequential, replay.left_out))
    lost = _check_lanes(lanes, checked, change, sequential, limits)
    own = OwnCases(checked, baseline.repeats, candidate.repeats, limits)
    floors, comparison.without_floor = floor_checks(checked, whole.baseline.rows, limits.margin)
    comparison.own, comparison.traffic = own.score(), replay.traffic()
    findings = Findings(matchup, lanes, tested, not_run, scores, violations, limits)
    conversations = _conversations(whole, limits)
    comparison = comparison.model_copy(update=dict(conversations.reach()))
    # A floor matters once the mean is good enough.
    found = [
        *own.checks(),
        *replay.checks(checked),
        *lost,
        *conversations.checks(),
        *obstacles(comparison, findings),
        *(floors if change.is_within_margin else []),
    ]
    set_status(comparison, change, found, what_was_lost(tested))
    if comparison.status != "cleared":
        comparison.cleared_to_tokens = None
    fallen = [each.text for each in found if each.kind == "regressed"]
    if sequential:
        _withhold_estimates(comparison, sequential.result)
    if comparison.verdict != "inconclusive":
        comparison.cases_needed = None
    comparison.explanation = explain(comparison, fallen)
    comparison.notes = [*differing.notes, *notes_on(comparison, whole, limits)]
    comparison.notes += comparison.speed_notes
    return comparison


def _scored(matchup: Matchup, replay: Replay) -> Matchup:
    """Return the arms with grades for their replayed turns and their errors."""
    arms = matchup.baseline, matchup.candidate
    judged = zip(arms, (replay.baseline, replay.candidate), strict=True)
    rows = ([row for row in found if arm.traits_of(row.lane).scored] for arm, found in judged)
    baseline, candidate = map(Arm.with_rows, arms, with_errors_scored(*rows))
    parents = {lane: candidate if arm is arms[1] else arm for lane, arm in matchup.lane_parents.items()}
    parents |= {lane: baseline for lane, arm in parents.items() if arm is arms[0]}
    return replace(matchup, baseline=baseline, candidate=candidate, lane_parents=parents)


def _conversations(matchup: Matchup, limits: Limits) -> Conversations:
    baseline, candidate = matchup.baseline, matchup.candidate
    plan = {
        key_of(case): case
        for manifest in candidate.manifests
        for case in manifest.chosen_plan
        if candidate.traits_of(case.lane).by_depth and case.selected is not False
    }
    depths = next((manifest.limits.depths for manifest in candidate.manifests), None)
    answers = (Answers(arm.all_rows, _trials(arm)) for arm in (baseline, candidate))
    return Conversations(list(plan.values()), *answers, limits=limits.model_copy(update={"depths": depths}))


def _trials(arm: Arm) -> int:
    return max((each.trials for each in arm.manifests), default=1)


def _withhold_estimates(comparison: Comparison, test: SequentialResult) -> None:
    """A run that stops for a loss stops when the loss looks its worst, so only the interval holds."""
    if comparison.status == "rejected" or comparison.pairs < FEWEST_FOR_AN_ESTIMATE:
        comparison.delta = test.delta = None
    for lane in comparison.lanes.values():
        if comparison.delta is None or lane.pairs < FEWEST_FOR_AN_ESTIMATE:
            lane.delta = None


def _sequential_test(matchup: Matchup, violations: Sequence[Violation], margin: float) -> _Sequential | None:
    """Return the candidate's sequential test. One that stops only to reject counts only if it did."""
    baseline, candidate = matchup.baseline, matchup.candidate
    manifest = next((each for each in candidate.manifests if each.limits.may_stop), None)
    if manifest is None or baseline.run_ids == candidate.run_ids:
        return None
    from pytest_shiftedx.analysis.paired.sequential import SequentialTest  # it needs numpy

    pair = baseline.name, candidate.name, None
    is_void = any((each.baseline, each.arm, each.lane) == pair for each in violations)
    order = Order.of(manifest.plan, manifest.lanes or {})
    test = SequentialTest(
        order,
        Answers(baseline.all_rows, _trials(baseline)),
        Answers(
            (row for row in candidate.all_rows if row.run_id == manifest.run_id and not is_void),
            manifest.trials,
        ),
        manifest.limits_of_a_variant,
    )
    if not (manifest.limits.sequential or test.is_over):
        return None
    drawn = set(test.cases())
    answered = {key_of(row) for row in candidate.all_rows} & {key_of(row) for row in baseline.all_rows}
    undrawn = {key_of(case) for case in manifest.plan if not case.is_always_asked} - drawn - answered
    result, change = test.result(), test.change
    if result.ci and margin != manifest.limits.margin:  # the interval holds wherever the test stopped
        change = replace(change, is_within_margin=result.ci[0] > -margin)
        result.status, result.pairs_left = status_of(change, margin), None
    return _Sequential(result, change, drawn, undrawn, {draw[0][0] for draw in order.draws})


def _narrowed(matchup: Matchup, without: set[Key]) -> Matchup:
    """Cut both arms down to the cases that they share."""
    baseline, candidate = matchup.baseline, matchup.candidate
    kept = (baseline.planned_keys() & candidate.planned_keys()) - without
    parents = {lane: arm.narrowed(kept) for lane, arm in matchup.lane_parents.items()}
    return replace(
        matchup, baseline=baseline.narrowed(kept), candidate=candidate.narrowed(kept), lane_parents=parents
    )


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


def _set_fixed_test(figures: Paired, pairs: list[Pair], margin: float) -> Change:
    if not pairs:
        return Change()
    groups, test = observations_of(pairs), FixedTest(differences_of(pairs))
    change = test.change(margin)
    figures.pairs, figures.observations = max(figures.pairs, len(pairs)), len(groups)
    figures.delta, figures.ci = change.estimate, paired_interval(test.differences)
    figures.bootstrap_ci = bootstrap([(float(group_difference(group)), 1) for group in groups])
    figures.p_value = test.p_value
    if verdict_of(change) == "inconclusive":
        figures.cases_needed = test.cases_needed(margin, len(pairs) / len(groups))
    return change


def _set_sequential_test(comparison: Comparison, pairs: list[Pair], sequential: _Sequential) -> Change:
    if not pairs:
        return Change()
    result = sequential.result
    comparison.pairs, comparison.observations = len(pairs), len(observations_of(pairs))
    result.baseline_score, result.candidate_score = scores_of(pairs)
    # The test counts a case without a grade as lost. That widens its interval, but is no change in score.
    comparison.delta, comparison.ci = mean_difference(differences_of(pairs)), result.ci
    if result.pairs_left:
        comparison.cases_needed = round(len(pairs) * (1 + result.pairs_left / result.pairs))
    return sequential.change


def _graded_lanes(
    lanes: dict[str, PairedLane], whole: Matchup, sequential: _Sequential | None, unscored: set[Key]
) -> Iterator[GradedLane]:
    """A lane with no pair yet is among them, since its families' floors are open."""
    candidate = whole.candidate
    plans = (each.chosen_plan for each in candidate.manifests) if sequential else ()
    planned = [case for plan in plans for case in plan if case.family and not case.is_always_asked]
    names = dict.fromkeys([*lanes, *(case.lane for case in planned)])
    asked = unscored & {key_of(row) for row in candidate.all_rows} if unscored else unscored
    planned = [case for case in planned if key_of(case) not in asked]
    for name in (name for name in names if not candidate.traits_of(name).by_depth):
        each, is_drawn = lanes.get(name), bool(sequential and name in sequential.lanes)
        paired = {pair.case_id for pair in each.graded} if each else set()
        yield GradedLane(
            name,
            each.graded if each else [],
            sampled=bool(each and each.sampled),
            is_whole=bool(each and not (each.figures.partial or is_drawn)),
            own=each.own if each else not candidate.traits_of(name).generated,
            void=bool(each and each.figures.void),
            is_drawn=is_drawn,
            is_pool=candidate.settings_of(name).get("revision") == 2,
            unasked=Counter(str(c.family) for c in planned if c.lane == name and c.case_id not in paired),
        )


def _check_lanes(
    lanes: dict[str, PairedLane],
    checked: list[GradedLane],
    whole: Change,
    sequential: _Sequential | None,
    limits: Limits,
) -> list[Obstacle]:
    """Give each lane its test and its verdict, and return the checks on them that fail."""
    graded = [lane for lane in checked if lane.pairs]
    found = list(losses(graded, limits))
    for lane in graded:
        figures = lanes[lane.name].figures
        change = _set_fixed_test(figures, lane.pairs, limits.margin)
        # Where replies are sampled or cases are drawn, a few calls can be missed by chance.
        is_silent = lanes[lane.name].calls_lost >= (FEWEST_ALL_LOST if lane.sampled or sequential else 1)
        if is_silent:
            text = f"the candidate made no tool call in {lane.name}, where the baseline did"
            found.insert(0, Obstacle(kind="regressed", text=text, rejects=True))
        # A lane's own test is not valid after a stop that depended on it. And it shows a loss only where the
        # whole does, so that more lanes bring no more false alarms.
        change = replace(change, shows_loss=change.shows_loss and verdict_of(whole) == "regressed")
        has_failed = is_silent or has_regressed(lane, graded, limits)
        figures.verdict = verdict_of(Change() if sequential else change, has_failed)
        if sequential or figures.verdict != "inconclusive":
            figures.cases_needed = None
    return found
