"""Decides whether a candidate may ship, and gives the reasons why not. Nothing else decides that.

`promotable`, the gates, the statuses of `compare` and every report follow from the obstacles found here.

With trials, a critical case has regressed once its pass rate falls by 0.8, and under sampling both sides need
two trials. A violation voids a score, but not the evidence against the model: if the baseline calls tools on
the same build and template and the candidate never does, the verdict is `regressed`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_shiftedx.analysis.paired.drift import check_drift, same_output
from pytest_shiftedx.analysis.paired.fixed import has_collapsed
from pytest_shiftedx.analysis.paired.lane_comparison import PairedLane
from pytest_shiftedx.analysis.paired.matchups import Matchup
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, differences_of, scores_of
from pytest_shiftedx.analysis.paired.speed import check_speed, is_empty
from pytest_shiftedx.analysis.rules.comparisons import same_weights_served
from pytest_shiftedx.analysis.scores.accuracy import check_accuracy
from pytest_shiftedx.records.manifest import Gate, Limits
from pytest_shiftedx.records.summary import ArmSummary, Comparison, Obstacle, ObstacleKind, Violation
from pytest_shiftedx.text import excerpt, listed

Kinds = frozenset[ObstacleKind]
# Evidence that the candidate is worse.
LOSSES: Kinds = frozenset({"regressed", "own-critical", "lane-at-zero", "collapse", "critical"})
# With these alone, `promotable` is null: nothing speaks against the candidate, and too little for it.
NOT_SHOWN: Kinds = frozenset({"insensitive", "inconclusive", "unverified"})
_EVERY_GATE: Kinds = frozenset({"regressed", "own-critical", "lane-at-zero"})
# What fails each gate. `promotable` fails on any obstacle.
_GATES: dict[Gate, Kinds] = {
    "significant": _EVERY_GATE,
    "zero-regression": _EVERY_GATE | {"missing", "insensitive"},
    "non-inferior": _EVERY_GATE | {"missing", "insensitive", "collapse", "inconclusive"},
}

FEWEST_PASSES_LOST = 4
LEAST_BASELINE_IN_MARGINS = 4
MOST_TRUNCATED = 0.1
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


def decide_promotion(comparison: Comparison, findings: Findings) -> None:
    checks = (_violations, _gaps, _losses, _missed_limits, _weak_baseline, _same_deployment, _not_shown)
    found = [each for check in checks for each in check(comparison, findings)]
    comparison.obstacles = [Obstacle(kind=kind, text=text) for kind, text in found]
    comparison.reasons = [text for _, text in found]
    comparison.promotable = True if not found else None if {kind for kind, _ in found} <= NOT_SHOWN else False


def failing(comparison: Comparison, gate: Gate) -> list[str]:
    """Return the reasons that fail the gate."""
    return [each.text for each in comparison.obstacles if gate not in _GATES or each.kind in _GATES[gate]]


def is_rejected(comparison: Comparison, limits: Limits) -> bool:
    """Whether more cases could not get the candidate to ship."""
    kinds = {each.kind for each in comparison.obstacles}
    drifts = [
        lane.drift.kl
        for lane in comparison.lanes.values()
        if lane.drift and lane.drift.kl and not lane.partial
    ]
    drifted = limits.max_drift is not None and max(drifts, default=0) > limits.max_drift
    return bool(kinds & LOSSES) or drifted or ("limit" in kinds and not kinds & {"missing", "inconclusive"})


def _violations(comparison: Comparison, findings: Findings) -> Found:
    if rules := [each.rule for each in findings.violations if _concerns(each, comparison)]:
        yield "violation", f"the protocol was violated: {listed(rules)}"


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
    for manifest in findings.matchup.candidate.manifests if comparison.sequential else []:
        drawn = (case for case in manifest.plan if case.draw is not None)
        if any(
            case.selected is False and case.lane in (manifest.chosen_lanes or [case.lane]) for case in drawn
        ):
            yield "partial", "the evidence is partial: the test drew only from the cases that were selected"
    gaps: dict[ObstacleKind, list[str]] = {"missing": [], "partial": []}
    for name, selected in findings.lanes_not_run.items():
        gaps["missing" if selected else "partial"].append(f"{name} was not run")
    for name, lane in comparison.lanes.items():
        # Drift never clears a candidate, so a prompt that it skips holds none up.
        is_optional = comparison.sequential and not findings.matchup.candidate.traits_of(name).scored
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


def _losses(comparison: Comparison, findings: Findings) -> Found:
    if comparison.verdict == "regressed":
        yield "regressed", "the verdict is regressed"
    lanes = {name: lane for name, lane in findings.lanes.items() if lane.graded}
    kinds: tuple[ObstacleKind, ...] = ("own-critical", "critical")
    for kind in kinds:
        of_kind = (lane.figures for lane in lanes.values() if lane.own == (kind == "own-critical"))
        if cases := [case for figures in of_kind for case in figures.critical_regressions]:
            yield kind, f"a critical case regressed: {listed(cases)}"
    families = {name: by_family(lane.graded) for name, lane in lanes.items()}
    count = sum(map(len, families.values()))
    for name, lane in lanes.items():
        passes = sum(any(row.passed for row in pair.baseline) for pair in lane.graded)
        if not lane.sampled and passes >= FEWEST_PASSES_LOST and scores_of(lane.graded)[1] == 0:
            yield "lane-at-zero", f"{name} {_fall(lane.graded, lane)}"
        elif _collapsed(lane.graded, len(lanes), lane):
            yield "collapse", f"{name} {_fall(lane.graded, lane)}"
        else:
            for family, pairs in families[name].items():
                if _collapsed(pairs, count, lane):
                    yield "collapse", f"the family {excerpt(family)} of {name} {_fall(pairs, lane)}"


def _collapsed(pairs: list[Pair], among: int, lane: PairedLane) -> bool:
    before, after = scores_of(pairs)
    return after <= before / 2 and has_collapsed(differences_of(pairs), among, lane.sampled)


def _fall(pairs: list[Pair], lane: PairedLane) -> str:
    before, after = (
        f"{sum(row.passed is True for row in rows)}/{len(rows)}"
        for rows in (
            [row for pair in pairs for row in pair.baseline],
            [row for pair in pairs for row in pair.candidate],
        )
    )
    return (
        f"lost {len(lane.figures.regressions)} cases"
        if lane.figures.void
        else f"fell from {before} to {after}"
    )


def _missed_limits(comparison: Comparison, findings: Findings) -> Found:
    limits = findings.limits
    checks = [check_speed(comparison, comparison.min_speedup)] if comparison.min_speedup else []
    if limits.max_drift is not None:
        passed, text = check_drift(comparison, limits.max_drift)
        checks.append((passed, f"the drift limit is not met: {text}"))
    if limits.min_accuracy:
        lanes = check_accuracy(findings.scores, limits.min_accuracy)
        checks += [(passed, f"the least accuracy is not met: {text}") for passed, text in lanes]
    for passed, text in checks:
        if not passed:
            yield "unchecked-limit" if passed is None else "limit", text


def _weak_baseline(comparison: Comparison, findings: Findings) -> Found:
    if not findings.tested or comparison.verdict == "regressed":
        return
    rows = [row for pair in findings.tested for row in pair.baseline]
    score = scores_of(findings.tested)[0]
    # Four wide margins would demand a perfect baseline.
    least = min(LEAST_BASELINE_IN_MARGINS * comparison.margin, (1 + comparison.margin) / 2)
    if (cut := sum(row.outcome == "truncated" for row in rows)) > MOST_TRUNCATED * len(rows):
        yield (
            "insensitive",
            f"{cut:,} of the baseline's {len(rows):,} answers were truncated, which hides a loss: "
            "run both again with a larger --shiftedx-request=max_tokens=N",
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


def _not_shown(comparison: Comparison, findings: Findings) -> Found:
    if comparison.verdict == "inconclusive":
        yield "inconclusive", "the verdict is inconclusive"
    if comparison.across_surfaces:
        yield "unverified", "the arms ran on different compute surfaces, and promotion stays within one"
    for arm in (findings.matchup.baseline, findings.matchup.candidate):
        if any(row.replica is not None for row in arm.rows_without_manifest()):  # only our own runs set it
            yield (
                "unverified",
                f"a ledger of {arm.name} has lost its manifest, so its settings and its planned cases are "
                "unknown: keep NAME.manifest.json beside NAME.jsonl",
            )
