"""Picks the most wanted of a study's cleared candidates, and gathers the evidence about each."""

from collections.abc import Callable, Mapping, Sequence

from pytest_shiftedx.analysis.paired.obstacles import is_lasting
from pytest_shiftedx.analysis.paired.remarks import weak_lanes, without_floor
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS
from pytest_shiftedx.analysis.scores.performance import performance_of
from pytest_shiftedx.records.conversation import Reach
from pytest_shiftedx.records.decision import (
    CandidateResult,
    CandidateStatus,
    Decision,
    DeploymentResult,
    Tokens,
)
from pytest_shiftedx.records.row import SETTLED, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.summary import Comparison, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.study.answer import COPY, advice_of, answer_of
from pytest_shiftedx.study.causes import cause_of
from pytest_shiftedx.study.fit import best_that_fits, fits, placement_of
from pytest_shiftedx.study.next_step import CandidateTest, placing_step, wanted_of

UNCHECKED = "the stored answers are not yet shown to be of what is served now"


def decide(
    study: Study,
    summary: Summary,
    tests: Sequence[CandidateTest],
    runs: Mapping[str, Run],
    pilot: Sequence[Row],
    setup_of: Callable[[str], Setup],
) -> Decision:
    """`runs` has each deployment's run by its label, and `pilot` the baseline's other rows."""
    comparisons = {summary.arm(each.candidate).label: each for each in summary.comparisons}
    results = [
        _candidate(each.deployment, study, comparisons.get(each.deployment.label), summary, runs)
        for each in tests
    ]
    pick = next((each for each in results if each.status == "cleared"), None)
    baseline, best = study.baseline, best_that_fits(study, tests)
    for result, test in zip(results, tests, strict=True):
        if losing := result.status == "undecided" and test.losing:
            result.explanation = f"{losing.finding()}; that is not yet enough to reject it"
            result.reasons.insert(0, result.explanation)
        if result.status == "rejected" or (result.status == "undecided" and test.is_seen_to_lose):
            result.cause = cause_of(test, result.explanation, setup_of)
        if (study.try_all or test is best) and (placed := placement_of(test)):
            result.placed = placed
            if result.status != "cleared":  # the interval that cleared one stays beside that word
                result.pairs, result.delta, result.ci = placed.pairs, placed.delta, placed.ci
                result.recovery = placed.recovery
    best_fit = pick or (baseline if fits(study, baseline) else best and best.deployment)
    decision = Decision(
        baseline=baseline.label,
        pick=pick and pick.label,
        model=baseline.declared.get("model"),
        fit_bytes=study.fit,
        best_fit=best_fit.label if study.fit and best_fit else None,
        candidates=results,
        baseline_result=_deployment(baseline, study, runs, pilot),
        baseline_fault=baseline.fault or _baseline_violation(baseline.label, summary),
        baseline_failed=bool(baseline.failure and not baseline.refusal),
        margin=study.margin,
        prefer=study.prefer,
        workload=study.workload,
        mix=study.mix,
        notes=[*study.current_notes, *weak_lanes(summary.comparisons)],
    )
    if pick and (families := comparisons[pick.label].without_floor):
        decision.notes.append(without_floor(families))
    wanted = results[: len(list(wanted_of(study, tests)))]
    unfinished = [each for each, test in zip(wanted, tests, strict=False) if _can_go_on(each, test)]
    for each in results:
        if each.status == "untested" and not each.reasons:
            why = f"{decision.pick} is cleared" if pick else "two larger ones are not cleared"
            each.explanation = "not reached" if each in wanted else f"not needed, since {why}"
            each.reasons = [each.explanation]
    if unfinished or (decision.baseline_fault and not pick) or placing_step(study, tests):
        decision.next = study.command
    decision.answer = answer_of(study, decision, unfinished, comparisons, runs)
    decision.advice = list(advice_of(study, decision, unfinished, comparisons))
    return decision


def _can_go_on(result: CandidateResult, test: CandidateTest) -> bool:
    """Whether the same command again could change a candidate's status."""
    if test.study.is_too_large(test.deployment):
        return False
    return result.status in ("untested", "failed") or (
        result.status == "undecided" and bool(test.next_step())
    )


def _baseline_violation(label: str, summary: Summary) -> str | None:
    for found in (each for each in summary.violations if each.arm == label):
        if found.rule != ZERO_TOOL_CALLS or any(is_lasting(found, each) for each in summary.comparisons):
            return f"{found.rule}: {found.message}"
    return None


def _deployment(
    deployment: Deployment, study: Study, runs: Mapping[str, Run], more: Sequence[Row] = ()
) -> DeploymentResult:
    run = runs.get(deployment.label)
    rows = [*more, *(run.rows if run else [])]
    # Depth and other workers slow a server down, so only like requests make a speed to set beside another.
    lanes = (run and run.manifest and run.manifest.lanes) or {}
    deep = {name for name, traits in lanes.items() if traits.by_depth}
    alike = (
        row
        for row in (run.rows if run else [])
        if row.lane not in deep and (row.telemetry.workers or 1) == study.workers
    )
    return DeploymentResult(
        label=deployment.label,
        size_bytes=deployment.size_bytes,
        memory_bytes=deployment.memory_bytes,
        memory_is_estimate=bool(deployment.estimated_bytes and not deployment.measured_bytes),
        memory_window=(deployment.window or 0) * deployment.slots
        or (run.manifest.server.context_window if run and run.manifest else None),
        quant=deployment.declared.get("quant"),
        sha256=[file.sha256 for file in deployment.files if file.sha256],
        build=run.manifest.server.build if run and run.manifest else None,
        decode_tok_s=performance_of(alike).decode_tok_s,
        cases=len({(row.run_id, *row.key[:2]) for row in rows if row.outcome in SETTLED}),
        tokens=Tokens(
            prompt=sum(row.telemetry.prompt_tokens or 0 for row in rows),
            cached=sum(row.telemetry.cached_tokens or 0 for row in rows),
            completion=sum(map(_written_tokens, rows)),
        ),
    )


def _written_tokens(row: Row) -> int:
    trace = row.response and row.response.trace
    return row.telemetry.completion_tokens or (len(trace.tokens) if trace else 0)


def _candidate(
    deployment: Deployment,
    study: Study,
    comparison: Comparison | None,
    summary: Summary,
    runs: Mapping[str, Run],
) -> CandidateResult:
    status, reasons = _status(deployment, study.baseline, comparison, summary)
    if study.is_too_large(deployment):
        needs = "about " * (not deployment.measured_bytes) + n.size(deployment.memory_bytes)
        status, reasons = (
            "untested",
            [f"it does not fit: it takes {needs}, and --fit is {n.limit(study.fit)}"],
        )
    if status == "cleared" and (
        deployment.unchecked or (study.baseline.unchecked and not study.baseline_is_stored)
    ):
        status, reasons = "failed" if deployment.failure else "undecided", [deployment.failure or UNCHECKED]
    explanation = reasons[0].partition("\n")[0] if reasons else ""
    if status == "cleared":
        explanation = f"any loss is within {summary.limits.margin * 100:g} points"
    result = CandidateResult(
        **dict(_deployment(deployment, study, runs)),
        status=status,
        explanation=explanation,
        reasons=reasons,
    )
    if comparison and (test := comparison.sequential):
        result = result.model_copy(update={name: getattr(comparison, name) for name in Reach.model_fields})
        result.cleared_to_tokens = comparison.cleared_to_tokens if status == "cleared" else None
        if drift := comparison.drift:
            result.kl, result.kl_ci, result.top1_agreement = drift.kl, drift.kl_ci, drift.top1_agreement
        result.speed_ratio, result.wall_ratio = comparison.speed_ratio, comparison.wall_ratio
        result.own, result.traffic, result.path = comparison.own, comparison.traffic, test.path
        result.pairs, result.delta, result.ci = comparison.pairs, comparison.delta, comparison.ci
        is_void = any(lane.void for lane in comparison.lanes.values())
        if test.baseline_score and test.candidate_score is not None and not (is_void or result.delta is None):
            result.recovery = test.candidate_score / test.baseline_score
    return result


def _status(
    deployment: Deployment, baseline: Deployment, comparison: Comparison | None, summary: Summary
) -> tuple[CandidateStatus, list[str]]:
    """Return the comparison's status and reasons, unless the candidate never got as far as one."""
    if deployment.refusal:
        return "rejected", [deployment.refusal]
    if deployment.is_copy_of(baseline):
        return "undecided", [COPY]
    if deployment.failure and not (comparison and comparison.status != "undecided"):
        return "failed", [deployment.failure]
    if comparison is None:
        return "untested", []
    reasons = []
    for each in comparison.obstacles:
        own = [found.message for found in summary.violations if found.arm == comparison.candidate]
        if each.rejects or comparison.status != "rejected":
            reasons += own if each.kind == "violation" and own else [each.text]
    if (
        comparison.status == "undecided"
        and comparison.traffic
        and comparison.traffic.prose
        and not comparison.pairs
    ):
        reasons.insert(0, "the baseline answers in prose, which is not judged and clears no candidate")
    elif comparison.status == "undecided" and (test := comparison.sequential) and test.status == "undecided":
        more = comparison.cases_needed - comparison.pairs if comparison.cases_needed else test.pairs_left
        left = f"; about {more:,} more would settle it" if more else ""
        few = f"{comparison.pairs:,} cases are too few to tell"
        if comparison.ci and comparison.ci[1] < 0:
            few = f"it scores lower, but {few} whether by more than the margin"
        reasons.insert(0, f"{few}{left}")
    return comparison.status, reasons
