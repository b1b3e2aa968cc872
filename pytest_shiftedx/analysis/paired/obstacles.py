"""Finds what stands between a candidate and shipping, beside its scores.

A failed check rejects it. Evidence that is lacking, or that could not have shown a loss, leaves it undecided.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_shiftedx.analysis.paired.drift import check_drift, same_output
from pytest_shiftedx.analysis.paired.faults import has_erred
from pytest_shiftedx.analysis.paired.lane_comparison import PairedLane
from pytest_shiftedx.analysis.paired.matchups import Matchup
from pytest_shiftedx.analysis.paired.pairs import Pair, scores_of
from pytest_shiftedx.analysis.paired.speed import check_speed, is_empty
from pytest_shiftedx.analysis.rules.comparisons import same_weights_served
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS
from pytest_shiftedx.analysis.scores.accuracy import check_accuracy
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.summary import ArmSummary, Comparison, Obstacle, ObstacleKind, Violation
from pytest_shiftedx.text import listed

LEAST_BASELINE = 0.2
MOST_TRUNCATED = 0.1
# Fewer are a start token or a line break.
FEWEST_TOKENS_LOST = 4
# A server does not repeat every reply when several workers share it.
SAME_REPLIES = 0.9

Found = Iterator[tuple[ObstacleKind, str]]


@dataclass(frozen=True)
class Findings:
    """What the decision rests on, beside the comparison's own figures."""

    matchup: Matchup
    lanes: Mapping[str, PairedLane]
    tested: list[Pair]
    """The pairs that the verdict is made of."""
    lanes_not_run: Mapping[str, bool]
    """For each, whether it was selected."""
    scores: ArmSummary
    """The candidate's."""
    violations: Sequence[Violation]
    limits: Limits


def obstacles(comparison: Comparison, findings: Findings) -> list[Obstacle]:
    checks = (_gaps, _weak_baseline, _same_deployment, _not_comparable, _shorter_prompts)
    lacking = [
        Obstacle(kind=kind, text=text) for check in checks for kind, text in check(comparison, findings)
    ]
    is_finished = _test_is_over(comparison) and not any(each.kind == "missing" for each in lacking)
    windows = (
        arm.reported("context_window") for arm in (findings.matchup.baseline, findings.matchup.candidate)
    )
    return [
        *_violations(comparison, findings),
        *window_check(*windows, limits=findings.limits),
        *_limits(comparison, findings, is_finished),
        *lacking,
    ]


def window_check(baseline: int | None, candidate: int | None, *, limits: Limits) -> list[Obstacle]:
    needed = min((each for each in (baseline, limits.context) if each), default=0)
    if not candidate or candidate >= needed:
        return []
    text = f"its context window is {candidate:,} tokens, where {needed:,} are needed"
    if not limits.context:
        text = f"{text}, as for the baseline; if you need no more than it has, give --context {candidate}"
    return [Obstacle(kind="window", text=text, rejects=True)]


def _shorter_prompts(comparison: Comparison, findings: Findings) -> Found:
    """A run that is made against its baseline probes such a gap by itself."""
    baseline, candidate = findings.matchup.baseline, findings.matchup.candidate
    runs = [each for each in candidate.manifests if each.source == "pytest"]
    if baseline.run_ids == candidate.run_ids or all(each.baseline_run_id for each in runs):
        return
    counts = (
        (pair.baseline[0].telemetry.prompt_tokens or 0, pair.candidate[0].telemetry.prompt_tokens or math.inf)
        for name, lane in findings.lanes.items()
        for pair in lane.graded
        if not candidate.traits_of(name).multi_turn
    )
    if shorter := sum(before - after >= FEWEST_TOKENS_LOST for before, after in counts):
        yield (
            "unverified",
            f"{shorter:,} prompts count fewer tokens than for the baseline, so a part may have been dropped: "
            "run the candidate with --shiftedx-baseline, which probes that",
        )


def _test_is_over(comparison: Comparison) -> bool:
    return not comparison.sequential or comparison.sequential.status != "undecided"


def is_lasting(violation: Violation, comparison: Comparison) -> bool:
    """No tool call so far may only mean that a sequential test has drawn few cases that need one."""
    return violation.rule != ZERO_TOOL_CALLS or _test_is_over(comparison)


def _violations(comparison: Comparison, findings: Findings) -> Iterator[Obstacle]:
    """A violation of the baseline's says nothing against the candidate."""
    if found := [each for each in findings.violations if _concerns(each, comparison)]:
        rejects = any(each.arm == comparison.candidate and is_lasting(each, comparison) for each in found)
        text = f"the protocol was violated: {listed(each.rule for each in found)}"
        yield Obstacle(kind="violation", text=text, rejects=rejects)


def _concerns(violation: Violation, comparison: Comparison) -> bool:
    if violation.baseline is not None:
        return (violation.baseline, violation.arm) == (comparison.baseline, comparison.candidate)
    lane = comparison.lanes.get(violation.lane or "")
    return violation.arm in (None, comparison.baseline, comparison.candidate, lane and lane.baseline)


def _gaps(comparison: Comparison, findings: Findings) -> Found:
    if findings.matchup.baseline.diagnostic or findings.matchup.candidate.diagnostic:
        yield "partial", "the evidence is partial: a diagnostic run has only the cases that were picked"
    if unlike := [name for name, lane in comparison.lanes.items() if lane.unlike_graders]:
        yield (
            "missing",
            f"cases of {listed(unlike)} were graded by different versions, and are left out: give the "
            "older run to `shiftedx-bench regrade`, and make it again if that cannot regrade them",
        )
    for manifest in findings.matchup.candidate.manifests if findings.limits.sequential else []:
        if any(case.draw is not None and case.selected is False for case in manifest.chosen_plan):
            yield "partial", "the evidence is partial: the test drew only from the cases that were selected"
    gaps: dict[ObstacleKind, list[str]] = {"missing": [], "partial": []}
    for name, selected in findings.lanes_not_run.items():
        gaps["missing" if selected else "partial"].append(f"{name} was not run")
    for name, lane in comparison.lanes.items():
        # Drift never clears a candidate, so a prompt that it skips holds none up.
        traits = findings.matchup.candidate.traits_of(name)
        is_optional = comparison.sequential and not traits.scored
        if comparison.sequential and traits.by_depth:  # each depth says what it lacks
            continue
        if (lane.missing or (lane.partial and not is_optional)) and not (lane.void and not lane.pairs):
            errors = lane.baseline_side.errors + lane.candidate_side.errors
            cause = f"; errors: {errors}" if errors else "" if lane.unpaired else "; some rows are missing"
            paired = f"{name} ({lane.pairs} of {lane.pairs + lane.unpaired} cases paired{cause})"
            gaps["missing" if lane.missing else "partial"].append(paired)
    for kind, places in gaps.items():
        if places:
            yield kind, f"the evidence is partial: {', '.join(places)}"
    is_empty_handed = not any(lane.pairs or lane.void for lane in comparison.lanes.values())
    if is_empty_handed and not any(gaps.values()):
        yield "missing", "the evidence is partial: the arms share no case"


def _limits(comparison: Comparison, findings: Findings, is_finished: bool) -> Iterator[Obstacle]:
    """A limit rejects only once all the cases that bear on it are in."""
    limits = findings.limits
    checks = (
        [(*check_speed(comparison, comparison.min_speedup), is_finished)] if comparison.min_speedup else []
    )
    if limits.max_drift is not None:
        passed, text = check_drift(comparison, limits.max_drift)
        is_whole = any(lane.drift and not lane.partial for lane in comparison.lanes.values())
        checks.append((passed, f"the drift limit is not met: {text}", is_whole or is_finished))
    for passed, text in check_accuracy(findings.scores, limits.min_accuracy) if limits.min_accuracy else ():
        checks.append((passed, f"the least accuracy is not met: {text}", is_finished))
    for passed, text, is_final in checks:
        if passed is None:
            yield Obstacle(kind="unchecked-limit", text=text)
        elif not passed:
            yield Obstacle(kind="limit", text=text, rejects=is_final)


def _least_baseline(margin: float) -> float:
    """A candidate that is cleared keeps half of the baseline's score, unless that demands a perfect one."""
    return max(min(LEAST_BASELINE, 4 * margin), min(2 * margin, (1 + margin) / 2))


def _weak_baseline(comparison: Comparison, findings: Findings) -> Found:
    if not findings.tested:
        return
    rows = [row for pair in findings.tested for row in pair.baseline]
    score, least = scores_of(findings.tested)[0], _least_baseline(comparison.margin)
    if (cut := sum(row.outcome == "truncated" for row in rows)) > MOST_TRUNCATED * len(rows):
        yield (
            "insensitive",
            f"{cut:,} of the baseline's {len(rows):,} answers were truncated, which hides a loss: "
            "run both again with a larger --shiftedx-request=max_tokens=N",
        )
    elif (erred := sum(has_erred(row) and not row.response for row in rows)) > MOST_TRUNCATED * len(rows):
        yield (
            "insensitive",
            f"the baseline's server fails on {erred:,} of {len(rows):,} cases, which hides a loss",
        )
    elif score < least - 1e-9:
        yield (
            "insensitive",
            f"the baseline scores {score:.1%}, under the {least:.0%} at which a loss of "
            f"{comparison.margin * 100:g} points shows: use easier cases, or a smaller margin",
        )


def _same_deployment(comparison: Comparison, findings: Findings) -> Found:
    pairs = [pair for lane in findings.lanes.values() for pair in lane.graded + lane.measured]
    sameness = same_weights_served(findings.matchup.baseline, findings.matchup.candidate)
    alike = sum(map(_could_be_identical, pairs))
    if not (pairs and sameness) or alike < len(pairs) * (SAME_REPLIES if sameness.reported else 1):
        return
    served = "report the same weights" if sameness.reported else "were served under one name at one address"
    found = f"the arms {served}, and {alike:,} of {len(pairs):,} replies are alike"
    if sameness.declared_apart:
        yield "insensitive", f"{found}: the server was probably not restarted. Restart it, and make a new run"
    elif sameness.reported and not comparison.varied:
        yield (
            "unverified",
            f"{found}: they seem to be one deployment. If not, say what differs with --shiftedx-declare",
        )


def _could_be_identical(pair: Pair) -> bool:
    """A reply that is empty, or was not kept, does not show that the arms differ."""
    before, after = pair.baseline[0], pair.candidate[0]
    if before.response is None or after.response is None:
        return not pair.difference
    return is_empty(after) or same_output(before.response, after.response)


def _not_comparable(comparison: Comparison, findings: Findings) -> Found:
    if comparison.across_surfaces:
        yield "unverified", "the arms ran on different compute surfaces, and promotion stays within one"
    for arm in (findings.matchup.baseline, findings.matchup.candidate):
        if any(row.replica is not None for row in arm.rows_without_manifest()):  # only our own runs set it
            yield (
                "unverified",
                f"a ledger of {arm.name} has lost its manifest, so its settings and its planned cases are "
                "unknown: keep NAME.manifest.json beside NAME.jsonl",
            )
