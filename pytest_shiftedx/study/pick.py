"""Picks the most wanted of a study's cleared candidates, and puts the result in words."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from pytest_shiftedx.analysis.paired.obstacles import is_lasting
from pytest_shiftedx.analysis.paired.remarks import weak_lanes, without_floor
from pytest_shiftedx.analysis.paired.speed import JITTER_MS, WALL_TOLERANCE
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS
from pytest_shiftedx.records.base import grouped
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
from pytest_shiftedx.study.causes import cause_of
from pytest_shiftedx.study.conversations import left_out
from pytest_shiftedx.study.fit import best_that_fits, fits, placement_of
from pytest_shiftedx.study.next_step import CandidateTest, placing_step, wanted_of
from pytest_shiftedx.text import listed

MOST_GUESSES = 4
COPY = "it is a copy of the baseline's file, served in the same way"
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
        if result.status == "rejected":
            result.cause = cause_of(test, result.explanation, setup_of)
        if (study.try_all or test is best) and (found := placement_of(test)):
            result.placed = found[0]
            if result.status != "cleared":  # the interval that cleared one stays beside that word
                result.pairs, result.delta, result.ci, result.recovery = (
                    found[0].pairs,
                    found[0].delta,
                    found[0].ci,
                    found[1],
                )
    best_fit = pick or (baseline if fits(study, baseline) else best and best.deployment)
    decision = Decision(
        baseline=baseline.label,
        pick=pick and pick.label,
        model=baseline.declared.get("model"),
        fit_bytes=study.fit,
        best_fit=best_fit.label if study.fit and best_fit else None,
        candidates=results,
        baseline_result=_deployment(baseline, summary, runs, pilot),
        baseline_fault=baseline.fault or _baseline_violation(baseline.label, summary),
        baseline_failed=bool(baseline.failure and not baseline.refusal),
        margin=study.margin,
        prefer=study.prefer,
        workload=study.workload,
        mix=study.mix,
        notes=[*study.notes, *weak_lanes(summary.comparisons)],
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
    decision.answer = _answer(decision, pick, unfinished, comparisons)
    if pick:
        decision.answer = " ".join([decision.answer, _reach(study, pick, runs), *_scope(decision, pick)])
    said = [*_fit(decision), *([] if pick or study.fit else _guesses(results)), study.why_baseline]
    is_replaced = study.fit and not (pick or decision.baseline_fault or decision.best_fit == baseline.label)
    decision.answer = " ".join(filter(None, said if is_replaced else [decision.answer, *said]))
    decision.advice = list(_advice(study, decision, unfinished, comparisons))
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
    deployment: Deployment, summary: Summary, runs: Mapping[str, Run], more: Sequence[Row] = ()
) -> DeploymentResult:
    run = runs.get(deployment.label)
    rows = [*more, *(run.rows if run else [])]
    arm = next((arm for arm in summary.arms if arm.label == deployment.label), None)
    return DeploymentResult(
        label=deployment.label,
        size_bytes=deployment.size_bytes,
        memory_bytes=deployment.memory_bytes,
        memory_is_estimate=bool(deployment.estimated_bytes and not deployment.measured_bytes),
        memory_window=deployment.window
        or (run.manifest.server.context_window if run and run.manifest else None),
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
        **dict(_deployment(deployment, summary, runs)),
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
        reasons.insert(0, f"{comparison.pairs:,} cases are too few to tell{left}")
    return comparison.status, reasons


def _answer(
    decision: Decision,
    pick: CandidateResult | None,
    unfinished: list[CandidateResult],
    comparisons: Mapping[str, Comparison],
) -> str:
    baseline, margin = decision.baseline, f"{decision.margin * 100:g} points"
    if pick:
        size, whole = pick.size_bytes, decision.baseline_result.size_bytes
        gains = []
        if size and whole and size != whole:
            gains.append(f"at {size / whole:.0%} of its size")
        if _speed_differs(comparisons[pick.label]):
            gains.append(f"at {pick.wall_ratio:.2f}x its speed to an answer")
        preferred = decision.candidates[: decision.candidates.index(pick)]
        ahead = [each.label for each in preferred if each in unfinished]
        more = f"; {listed(ahead)} could still be cleared" if ahead else ""
        gained = f", {' and '.join(gains)}" if gains else ""
        found = f"it is no more than {margin} worse than {baseline}"
        if decision.workload == "none" and pick.traffic and not pick.own:
            found = f"it changes no more than {decision.margin * 100:g}% of {baseline}'s turns"
        return f"Ship {pick.label}: {found}{gained}{more}."
    if decision.baseline_fault:
        return f"Nothing is decided, since the baseline {baseline} is at fault."
    if all(each.status == "rejected" for each in decision.candidates):
        return f"Keep {baseline}: every candidate is rejected."
    if within := [each.label for each in decision.candidates if _is_held_up(each, comparisons)]:
        return f"Keep {baseline} for now: {listed(within)} lost under {margin}, but a limit is unchecked."
    return f"Keep {baseline} for now: no candidate is shown to be within {margin} of it."


def _guesses(results: Sequence[CandidateResult]) -> Iterator[str]:
    guesses = grouped(
        (each for each in results if each.cause and each.cause.guess),
        lambda each: each.cause and each.cause.guess,
    )
    found = [f"{guess} for {listed((each.label for each in alike), 4)}" for guess, alike in guesses.items()]
    if found:
        yield f"The likely cause is {'; '.join(found[:MOST_GUESSES])}."


def _fit(decision: Decision) -> Iterator[str]:
    """Say what the best that fits takes, and what it loses unless it is cleared."""
    if not (limit := n.limit(decision.fit_bytes)) or (decision.baseline_fault and not decision.pick):
        return
    everyone = [decision.baseline_result, *decision.candidates]
    best = next((each for each in everyone if each.label == decision.best_fit), None)
    least = min(decision.candidates, key=lambda each: each.memory_bytes or 0)
    if best is None and (least.memory_bytes or 0) > (decision.fit_bytes or 0):
        yield f"Nothing fits in {limit}: the least is {n.size(least.memory_bytes)}, for {least.label}."
    elif best is None:
        yield f"Nothing that fits in {limit} has been shown to work{' yet' if decision.next else ''}."
    elif not isinstance(best, CandidateResult) or best.status == "cleared":
        yield f"{best.label} takes {n.size(best.memory_bytes)} of the {limit}."
    else:
        so_far = " so far" if decision.next else ""
        yield f"Nothing that fits in {limit} is cleared{so_far}."
        yield f"The best that fits is {best.label}, at {n.size(best.memory_bytes)}."
        if placed := best.placed:
            change = f"{n.points(placed.delta)} points ({n.span(placed.ci, n.points)})"
            deep = [
                f"{n.span(each.ci, n.points)} at {each.tokens:,} tokens" for each in best.depths if each.ci
            ]
            turns = f", and in conversations by {', and '.join(deep)}" if deep else ""
            cases = f"{placed.pairs:,} short cases"
            yield f"Against {decision.baseline} its score changes by {change} on {cases}{turns}."


def _reach(study: Study, pick: CandidateResult, runs: Mapping[str, Run]) -> str:
    """Say how deep the pick is cleared, and what could not be tested."""
    if not pick.depths:
        why = f", since {study.baseline.label} cannot be asked more" if study.context is None else ""
        return f"Conversations were not tested{why}."
    untested = [f"{each.tokens:,} tokens, where {each.untested}" for each in pick.depths if each.untested]
    if (study.needed_context or 0) > pick.depths[-1].tokens:
        untested.append(f"{study.needed_context:,} tokens, which is past the baseline's window")
    untested += [*left_out(runs[study.baseline.label]), *pick.untested_conditions]
    found = "It is cleared for no conversation"
    if pick.cleared_to_tokens and pick.depth_margin:
        found = f"It is cleared up to {pick.cleared_to_tokens:,} tokens of conversation"
        found += f", by a margin of {pick.depth_margin * 100:g} points at each depth"
    return f"{found}; not tested: {'; '.join(untested)}." if untested else f"{found}."


def _scope(decision: Decision, pick: CandidateResult) -> Iterator[str]:
    """Say how the pick did on the user's cases, and what could not be tested."""
    if own := pick.own:
        passes = f"it passes {own.candidate:.4g}, and {decision.baseline} {own.baseline:.4g}"
        yield f"Of {own.cases:,} cases of yours {passes}."
    if traffic := pick.traffic:
        left = [f"{traffic.prose:,} of prose"] if traffic.prose else []
        left += [f"{len(ids):,} {cause}" for cause, ids in traffic.not_judged.items()]
        unjudged = f"; not judged: {', '.join(left)}" if left else ""
        yield f"Of {traffic.turns:,} turns of your traffic it changed {len(traffic.changed):,}{unjudged}."
    tested = {part.lane for part in decision.mix if not part.left_out}
    if left := [part.family if part.lane in tested else part.lane for part in decision.mix if part.left_out]:
        yield f"Not covered: {listed(left)}."


def _is_held_up(result: CandidateResult, comparisons: Mapping[str, Comparison]) -> bool:
    """Whether a candidate's test has cleared it, and only a limit that could not be checked has not."""
    obstacles = comparisons[result.label].obstacles if result.label in comparisons else []
    return result.status == "undecided" and {each.kind for each in obstacles} == {"unchecked-limit"}


def _speed_differs(comparison: Comparison) -> bool:
    """Whether the candidate is shown to answer slower or faster, by more than a machine's own drift."""
    sides = [side for lane in comparison.lanes.values() for side in (lane.baseline_side, lane.candidate_side)]
    is_timed = any((side.p50_ms or 0) > JITTER_MS for side in sides)
    low, high = (is_timed and comparison.wall_ci) or (0, math.inf)
    return high < 1 - WALL_TOLERANCE or (low > 1 + WALL_TOLERANCE and not comparison.empty_replies)


def _advice(
    study: Study, decision: Decision, unfinished: list[CandidateResult], comparisons: Mapping[str, Comparison]
) -> Iterator[str]:
    if decision.baseline_fault and not decision.pick:
        yield f"{decision.baseline}: {decision.baseline_fault}"
        return
    if still := [each.label for each in unfinished if each.status != "failed"]:
        yield f"Still open: {listed(still)}."
    for each in decision.candidates:
        if each.status == "failed":
            yield f"Mend {each.label}. Its logs are in the folder of that name."
        if _is_held_up(each, comparisons):
            yield f"Mend the cause given for {each.label}, or leave that limit out, with a new --output."
        test = comparisons[each.label].sequential if each.label in comparisons else None
        is_stuck = each.status == "undecided" and each not in unfinished and each.explanation != COPY
        kinds = {found.kind for found in comparisons[each.label].obstacles} if test else set()
        if is_stuck and test and (test.status == "undecided" or kinds & {"floor", "traffic"}):
            more = "Name the baseline's model" if study.from_pack else "Add cases"
            yield f"The cases ran out before {each.label} was decided."
            yield f"{more}, or choose a wider --margin with a new --output."
    if not decision.pick and any(map(study.is_too_large, study.candidates)):
        yield "A larger quant may fit with a smaller --context."
    elif not decision.pick and all(each.status == "rejected" for each in decision.candidates):
        yield f"Try a deployment that is nearer to {decision.baseline}, whose answers will be used again."
