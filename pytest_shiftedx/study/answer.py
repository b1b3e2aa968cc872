"""Puts a study's decision into words: the answer, and what to do next."""

import math
from collections.abc import Iterator, Mapping, Sequence

from pytest_shiftedx.analysis.paired.speed import JITTER_MS, WALL_TOLERANCE
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.decision import (
    CandidateResult,
    Decision,
)
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.records.summary import Comparison
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.study.conversations import left_out
from pytest_shiftedx.study.deployments import LEAST_WINDOW
from pytest_shiftedx.text import listed

MOST_GUESSES = 4


COPY = "it is a copy of the baseline's file, served in the same way"


def answer_of(
    study: Study,
    decision: Decision,
    unfinished: list[CandidateResult],
    comparisons: Mapping[str, Comparison],
    runs: Mapping[str, Run],
) -> str:
    pick = next((each for each in decision.candidates if each.label == decision.pick), None)
    said = [_verdict(decision, pick, unfinished, comparisons)]
    if pick:
        said += [_reach(study, pick, runs), *_scope(decision, pick)]
    elif not study.fit:
        said += _guesses(decision.candidates)
    elif not (decision.baseline_fault or decision.best_fit == decision.baseline):
        said = []  # a baseline that does not fit cannot be kept
    return " ".join(filter(None, [*said, *_fit(decision), *_thinking(comparisons), study.why_baseline]))


def _thinking(comparisons: Mapping[str, Comparison]) -> list[str]:
    """One that thinks less is quick to an answer, and may lose on harder cases than these."""
    found = ((label, each.thinking) for label, each in comparisons.items() if each.thinking)
    return [f"{label} {thinking.finding}." for label, thinking in found if thinking.differs][:MOST_GUESSES]


def _verdict(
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
    for guess, alike in list(guesses.items())[:MOST_GUESSES]:
        yield f"For {listed((each.label for each in alike), 4)}, the likely cause is {guess}."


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


def advice_of(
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
        if any((each.window or 0) > LEAST_WINDOW for each in study.candidates):
            yield "A larger quant may fit with a smaller --context."
    elif not decision.pick and all(each.status == "rejected" for each in decision.candidates):
        yield f"Try a deployment that is nearer to {decision.baseline}, whose answers will be used again."
