"""The scores of one arm, lane by lane. Lanes never merge into one score."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import comb
from statistics import fmean
from typing import TypeVar, get_args

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, case_key, distinct_draws, in_lane_order, observation_key
from pytest_shiftedx.analysis.scores.calibration import calibrate
from pytest_shiftedx.analysis.scores.energy import energy_of
from pytest_shiftedx.analysis.scores.performance import performance_of
from pytest_shiftedx.analysis.statistics import wilson
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.power_log import Energy, PowerLog
from pytest_shiftedx.records.row import Outcome, Row
from pytest_shiftedx.records.summary import (
    ArmSummary,
    Calibration,
    LaneSummary,
    Tally,
    Trials,
    Violation,
)

Key = TypeVar("Key", bound=Hashable)
MOST_K = 20


def score_arm(
    arm: Arm, violations: Sequence[Violation], power: PowerLog | None, hooks: HookRelay
) -> ArmSummary:
    lanes = {lane: _score_lane(arm, lane, is_void(arm, lane, violations), hooks) for lane in arm.rows}
    not_run = in_lane_order(arm.plan.keys() - arm.rows.keys() - arm.left_out.keys())
    summary = ArmSummary(
        label=arm.label,
        variant=arm.variant,
        name=arm.name,
        run_ids=arm.run_ids,
        model=next((manifest.model for manifest in arm.manifests), None),
        workloads=list(dict.fromkeys(manifest.workload.name for manifest in arm.manifests)),
        declared=arm.declared,
        agentic_profile=arm.agentic_profile,
        diagnostic=arm.diagnostic,
        partial=any(map(arm.set_out_to_run, not_run)) or any(lane.partial for lane in lanes.values()),
        stopped_early=any(manifest.stopped_early for manifest in arm.manifests),
        lanes=lanes,
        lanes_not_run=not_run,
        lanes_missing=[lane for lane in not_run if arm.missing(lane)],
        performance=performance_of(row for row in arm.all_rows if arm.traits_of(row.lane).in_verdict),
    )
    if power:
        summary.energy = _energy(arm.all_rows, power, any(lane.void for lane in lanes.values()))
        for name, lane in summary.lanes.items():
            lane.energy = _energy(arm.rows[name], power, lane.void)
    return summary


def _energy(rows: list[Row], power: PowerLog, void: bool) -> Energy:
    energy = energy_of(rows, power)
    if void:
        energy.wh_per_correct_answer = energy.agent_only_wh_per_correct_answer = None
    return energy


def is_void(arm: Arm, lane: str, violations: Iterable[Violation]) -> bool:
    return any(
        each.lane == lane and each.arm in (None, arm.name) and each.baseline is None for each in violations
    )


def calibration_of(rows: Iterable[Row]) -> Calibration | None:
    return calibrate([(row.confidence, row.passed) for row in rows if row.passed is not None])


def _score_lane(arm: Arm, lane: str, void: bool, hooks: HookRelay) -> LaneSummary:
    rows = arm.rows[lane]
    graded = [row for row in rows if row.passed is not None]
    cases = list(_tallies(graded, case_key).values())
    outcomes = Counter(row.outcome for row in rows)
    calls = [count for row in rows if (count := row.telemetry.tool_call_messages) is not None]
    summary = LaneSummary(
        traits=arm.traits_of(lane),
        planned=arm.planned[lane],
        graded=len(graded),
        passed=outcomes["pass"],
        accuracy=None,
        ci=None,
        outcomes={outcome: outcomes[outcome] for outcome in get_args(Outcome) if outcomes[outcome]},
        tool_call_messages=sum(calls) if calls else None,
        cases=len(cases),
        empty=_empty_replies(graded),
        without_thought=_without_thought(arm, lane, graded),
        retries=arm.retries[lane],
        missing=arm.missing(lane).total(),
        partial=arm.is_partial(lane),
        void=void,
        left_out=arm.left_out.get(lane),
        **dict(performance_of(rows)),
    )
    if void:
        return summary
    if graded:
        summary.accuracy = summary.passed / summary.graded
        # Kish's sample size: where all observations have as many rows, it is their number.
        sizes = Counter(map(observation_key, graded)).values()
        summary.ci = wilson(summary.accuracy, len(graded) ** 2 / sum(size**2 for size in sizes))
        summary.calibration = calibration_of(graded)
        draws = distinct_draws(graded) if arm.is_sampled(lane) else graded
        summary.trials = _noise_floor(_tallies(draws, case_key).values())
        summary.families = {
            family: Tally(graded=count, passed=passed, accuracy=passed / count)
            for family, (passed, count) in sorted(_tallies(graded, lambda row: row.family or "").items())
            if family
        }
    definition = hooks.pytest_shiftedx_lane(name=lane) if lane in arm.traits else None
    if definition and definition.figures:
        return summary.model_copy(update=dict(definition.figures(rows, arm.settings_of(lane))))
    return summary


def check_accuracy(arm: ArmSummary, least: float) -> Iterator[tuple[bool, str]]:
    """Say whether each lane reaches the least accuracy. A selected case with no grade counts as a miss."""
    if not any(lane.graded for lane in arm.lanes.values()):
        yield False, f"{arm.name}: cannot be checked: no case was graded"
        return
    for name in arm.lanes_missing:
        yield False, f"{arm.name} {name}: cannot be checked: it was selected, and not run"
    for name, lane in arm.lanes.items():
        place = f"{arm.name} {name}"
        if lane.accuracy is not None:
            asked = lane.graded + lane.missing
            passed = lane.passed / asked >= least
            score = f"{lane.passed}/{asked} is {'at least' if passed else 'below'} {least * 100:g}%"
            planned = f" ({lane.planned} planned)" if lane.partial else ""
            gaps = f", with {lane.missing:,} unfinished counted as misses" if lane.missing else planned
            yield passed, f"{place}: {score}{gaps}"
        elif lane.void or (lane.missing and "measured" not in lane.outcomes):
            yield False, f"{place}: cannot be checked: {'void' if lane.void else 'no case was graded'}"
        elif "measured" not in lane.outcomes:
            yield True, f"{place}: skipped, so not checked"


def _tallies(graded: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, tuple[int, int]]:
    """Return how many rows passed, and how many there were, under each key."""
    groups = grouped(graded, key).items()
    return {name: (sum(bool(row.passed) for row in rows), len(rows)) for name, rows in groups}


def _without_thought(arm: Arm, lane: str, graded: Sequence[Row]) -> int:
    """The switch only lets a model think. Under a system message of ours, SmolLM3 often does not."""
    thinking = {run.run_id for run in arm.manifests_of(lane) if arm.variant_in(run).thinking}
    return sum(row.run_id in thinking and row.telemetry.thought is False for row in graded)


def _empty_replies(graded: Sequence[Row]) -> int | None:
    replies = [row.response for row in graded if row.response]
    if not replies:
        return None
    return sum(not (reply.content or "").strip() and not reply.tool_calls for reply in replies)


def _noise_floor(cases: Iterable[tuple[int, int]]) -> Trials | None:
    repeated = [(passed, trials) for passed, trials in cases if trials > 1]
    if not repeated:
        return None
    most = min(MOST_K, *(trials for _, trials in repeated))
    return Trials(
        cases=len(repeated),
        pass_k={
            k: fmean(comb(passed, k) / comb(trials, k) for passed, trials in repeated)
            for k in range(1, most + 1)
        },
        flip_rate=fmean(passed * (trials - passed) / comb(trials, 2) for passed, trials in repeated),
    )
