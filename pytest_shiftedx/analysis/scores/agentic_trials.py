"""Splits a summary of repeated agentic trials by family and by trial."""

from collections.abc import Sequence
from dataclasses import replace

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, group_arms
from pytest_shiftedx.analysis.scores.accuracy import score_arm
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.command_results import AgenticTrials, ArmTrials, Group, TrialTally
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import LaneSummary, Summary, Violation


def split_trials(summary: Summary, runs: Sequence[Run], lane: str, hooks: HookRelay) -> AgenticTrials:
    arms = [_arm(arm, lane, summary.violations, hooks) for arm in group_arms(runs) if arm.rows]
    return AgenticTrials(arms=arms, violations=summary.violations)


def _arm(arm: Arm, name: str, violations: Sequence[Violation], hooks: HookRelay) -> ArmTrials:
    def score(rows: list[Row]) -> LaneSummary:
        return score_arm(replace(arm, rows={name: rows}), violations, None, hooks).lanes[name]

    rows = arm.rows[name]
    whole = score(rows)
    families = grouped(rows, lambda row: row.family or "none")
    trials = {key: score(part) for key, part in grouped(rows, lambda row: (row.run_id, row.trial)).items()}
    return ArmTrials(
        label=arm.label,
        variant=arm.variant,
        name=arm.name,
        profile=arm.agentic_profile,
        declared=arm.declared,
        diagnostic=arm.diagnostic,
        planned=whole.planned,
        partial=whole.partial,
        void=whole.void,
        overall=_group(whole),
        families={family: _group(score(families[family])) for family in sorted(families)},
        by_trial=[
            TrialTally(
                run_id=run, trial=trial, graded=lane.graded, passed=lane.passed, accuracy=lane.accuracy
            )
            for (run, trial), lane in sorted(trials.items(), key=lambda item: item[0])
        ],
    )


def _group(lane: LaneSummary) -> Group:
    shared = {field: getattr(lane, field) for field in Group.model_fields.keys() - {"figures"}}
    return Group(**shared, figures=lane.agentic)
