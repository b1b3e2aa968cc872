"""Which deployment of a study to ship. Each candidate's status follows from its comparison's obstacles."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from pytest_shiftedx.analysis.paired.draws import in_draws
from pytest_shiftedx.analysis.paired.obstacles import LOSSES, is_rejected
from pytest_shiftedx.analysis.paired.speed import check_speed
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS
from pytest_shiftedx.records.decision import CandidateResult, Decision, DeploymentResult, Status, Tokens
from pytest_shiftedx.records.row import SETTLED, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.summary import Comparison, Summary, Violation
from pytest_shiftedx.text import listed

COPY = "it is a copy of the baseline's file, served in the same way"


def decide(study: Study, summary: Summary, runs: Mapping[str, Run], pilot: Sequence[Row]) -> Decision:
    """`runs` has each deployment's run by its label, and `pilot` the baseline's other rows."""
    comparisons = {summary.arm(each.candidate).label: each for each in summary.comparisons}
    results = [
        _candidate(each, study.baseline, comparisons.get(each.label), summary, runs)
        for each in study.candidates
    ]
    pick = next((each for each in results if each.status == "cleared"), None)
    baseline = study.baseline
    decision = Decision(
        baseline=baseline.label,
        pick=pick and pick.label,
        candidates=results,
        baseline_result=_deployment(baseline, summary, runs, pilot),
        baseline_fault=baseline.refusal or baseline.failure or _baseline_violation(baseline.label, summary),
        margin=study.margin,
        prefer=study.prefer,
        workload=study.workload,
        mix=study.mix,
        notes=[*study.notes, *_weak_checks(summary)],
    )
    wanted = results if study.try_all or not pick else results[: results.index(pick)]
    unfinished = [each for each in wanted if can_go_on(each, comparisons.get(each.label), baseline, runs)]
    for each in results:
        if each.status == "untested" and not each.reasons:
            each.explanation = (
                "not reached" if each in wanted else f"not needed, since {decision.pick} is cleared"
            )
            each.reasons = [each.explanation]
    if unfinished or (decision.baseline_fault and not pick):
        decision.next = study.command
    decision.answer = _answer(decision, pick, unfinished, comparisons)
    decision.advice = list(_advice(decision, unfinished, comparisons))
    return decision


def can_go_on(
    result: CandidateResult, comparison: Comparison | None, baseline: Deployment, runs: Mapping[str, Run]
) -> bool:
    """Whether asking more could change a candidate's status."""
    if result.explanation == COPY:
        return False
    if result.status != "undecided" or not (comparison and comparison.sequential):
        return result.status in ("untested", "failed") or (
            result.status == "undecided" and not result.reasons
        )
    test = comparison.sequential
    last = (
        test.available
        if baseline.can_answer
        else min(test.available, _answered_draws(runs[result.label], runs[baseline.label]))
    )
    is_open = test.status == "undecided" and test.drawn < last
    return is_open or any(
        lane.missing
        for lane in comparison.lanes.values()
        if baseline.can_answer or lane.candidate_side.errors
    )


def _answered_draws(planner: Run, answerer: Run) -> int:
    """Return how many of one run's draws, from the first on, another has rows for."""
    assert planner.manifest
    rows = {row.key[:2] for row in answerer.rows}
    answered = (
        all((case.lane, case.case_id) in rows for case in draw) for draw in in_draws(planner.manifest.plan)
    )
    return sum(takewhile(bool, answered))


def _weak_checks(summary: Summary) -> list[str]:
    sides = (
        (name, lane.baseline_side.accuracy)
        for each in summary.comparisons
        for name, lane in each.lanes.items()
    )
    weak = [name for name, score in sides if score is not None and score <= summary.limits.margin]
    return [f"The baseline passes almost nothing in {listed(weak)}, so damage cannot show there."] * bool(
        weak
    )


def _lasting(violation: Violation, comparisons: Iterable[Comparison]) -> bool:
    """No tool call so far may only mean that few cases have needed one."""
    is_over = any(each.sequential and each.sequential.status != "undecided" for each in comparisons)
    return violation.rule != ZERO_TOOL_CALLS or is_over


def _baseline_violation(label: str, summary: Summary) -> str | None:
    own = (each for each in summary.violations if each.arm == label and _lasting(each, summary.comparisons))
    return next((f"{each.rule}: {each.message}" for each in own), None)


def _deployment(
    deployment: Deployment, summary: Summary, runs: Mapping[str, Run], more: Sequence[Row] = ()
) -> DeploymentResult:
    run = runs.get(deployment.label)
    rows = [*more, *(run.rows if run else [])]
    arm = next((arm for arm in summary.arms if arm.label == deployment.label), None)
    return DeploymentResult(
        label=deployment.label,
        size_bytes=deployment.size_bytes,
        quant=deployment.declared.get("quant"),
        sha256=[file.sha256 for file in deployment.files if file.sha256],
        build=run.manifest.server.build if run and run.manifest else None,
        decode_tok_s=arm.performance.decode_tok_s if arm else None,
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
    baseline: Deployment,
    comparison: Comparison | None,
    summary: Summary,
    runs: Mapping[str, Run],
) -> CandidateResult:
    status, explanation, reasons = _status(deployment, comparison, summary)
    if deployment.is_copy_of(baseline):
        status, explanation, reasons = "undecided", COPY, [COPY]
    result = CandidateResult(
        **dict(_deployment(deployment, summary, runs)),
        status=status,
        explanation=explanation,
        reasons=reasons,
    )
    if comparison and (test := comparison.sequential):
        drift = next((lane.drift for lane in comparison.lanes.values() if lane.drift), None)
        result.kl, result.top1_agreement = (drift.kl, drift.top1_agreement) if drift else (None, None)
        result.speed_ratio = comparison.speed_ratio
        result.pairs, result.delta, result.ci, result.path = (
            comparison.pairs,
            comparison.delta,
            comparison.ci,
            test.path,
        )
        is_void = any(lane.void for lane in comparison.lanes.values())
        if test.baseline_score and test.candidate_score is not None and not is_void:
            result.recovery = test.candidate_score / test.baseline_score
    return result


def _status(
    deployment: Deployment, comparison: Comparison | None, summary: Summary
) -> tuple[Status, str, list[str]]:
    if deployment.refusal:
        return "rejected", deployment.refusal, [deployment.refusal]
    margin = f"{summary.limits.margin * 100:g} points"
    if comparison and comparison.promotable:
        return "cleared", f"any loss is within {margin}", []
    if comparison:
        own = [
            each
            for each in summary.violations
            if each.arm == comparison.candidate and _lasting(each, [comparison])
        ]
        if own or is_rejected(comparison, summary.limits):
            losses = [each.text for each in comparison.obstacles if each.kind in LOSSES - {"regressed"}]
            limits = [each.text for each in comparison.obstacles if each.kind == "limit"]
            lost = comparison.sequential and comparison.sequential.status == "rejected"
            causes = (
                [f"a loss is shown, and its estimate is past the margin of {margin}"]
                if lost
                else [*losses, *(each.message for each in own)]
            )
            causes += [comparison.explanation] if comparison.verdict == "regressed" else limits
            return "rejected", causes[0], list(dict.fromkeys([*causes, *losses]))
    if deployment.failure:
        return "failed", deployment.failure.partition("\n")[0], [deployment.failure]
    if comparison is None:
        return "untested", "", []
    reasons = [each.text for each in comparison.obstacles if each.kind != "inconclusive"]
    if (test := comparison.sequential) and test.status == "undecided":
        more = comparison.cases_needed - comparison.pairs if comparison.cases_needed else test.pairs_left
        left = f"; about {more:,} more would settle it" if more else ""
        reasons.insert(0, f"{comparison.pairs:,} cases are too few to tell{left}")
    return "undecided", next(iter(reasons or comparison.reasons)), reasons or comparison.reasons


def _answer(
    decision: Decision,
    pick: CandidateResult | None,
    unfinished: list[CandidateResult],
    comparisons: Mapping[str, Comparison],
) -> str:
    baseline, margin = decision.baseline, f"{decision.margin * 100:g} points"
    if pick:
        size, whole = pick.size_bytes, decision.baseline_result.size_bytes
        gains = [f"at {size / whole:.0%} of its size" if size and whole and size != whole else ""]
        gains += [
            f"at {pick.speed_ratio:.2f}x its decode speed" if _speed_differs(comparisons[pick.label]) else ""
        ]
        ahead = [
            each.label
            for each in unfinished
            if decision.candidates.index(each) < decision.candidates.index(pick)
        ]
        more = f"; {listed(ahead)} could still be cleared" if ahead else ""
        found = ", ".join(
            filter(
                None,
                [f"it is no more than {margin} worse than {baseline}", " and ".join(filter(None, gains))],
            )
        )
        return f"Ship {pick.label}: {found}{more}."
    if decision.baseline_fault:
        return f"Nothing is decided, since the baseline {baseline} is at fault."
    if all(each.status == "rejected" for each in decision.candidates):
        return f"Keep {baseline}: every candidate is rejected."
    if within := [each.label for each in decision.candidates if _is_held_up(each, comparisons)]:
        return f"Keep {baseline} for now: {listed(within)} lost under {margin}, but a limit is unchecked."
    return f"Keep {baseline} for now: no candidate is shown to be within {margin} of it."


def _is_held_up(result: CandidateResult, comparisons: Mapping[str, Comparison]) -> bool:
    """Whether a candidate's test has cleared it, and only a limit that could not be checked has not."""
    obstacles = comparisons[result.label].obstacles if result.label in comparisons else []
    return result.status == "undecided" and {each.kind for each in obstacles} == {"unchecked-limit"}


def _speed_differs(comparison: Comparison) -> bool:
    """Whether the candidate is shown to be slower or faster."""
    low, high = comparison.speed_ci or (0, math.inf)
    return high < 1 or (low > 1 and bool(check_speed(comparison, 1)[0]))


def _advice(
    decision: Decision, unfinished: list[CandidateResult], comparisons: Mapping[str, Comparison]
) -> Iterator[str]:
    if decision.baseline_fault and not decision.pick:
        yield f"{decision.baseline}: {decision.baseline_fault}"
        return
    for each in decision.candidates:
        if each.status == "failed":
            yield f"Mend {each.label}. Its logs are in the folder of that name."
        if _is_held_up(each, comparisons):
            yield f"Mend the cause given for {each.label}, or leave that limit out, with a new --output."
        test = comparisons[each.label].sequential if each.label in comparisons else None
        if (
            each.status == "undecided"
            and each not in unfinished
            and each.explanation != COPY
            and test
            and test.status == "undecided"
        ):
            yield (
                f"The cases ran out before {each.label} was decided. "
                "Add cases, or choose a wider --margin with a new --output."
            )
    if not decision.pick and all(each.status == "rejected" for each in decision.candidates):
        yield f"Try a deployment that is nearer to {decision.baseline}, whose answers will be used again."
