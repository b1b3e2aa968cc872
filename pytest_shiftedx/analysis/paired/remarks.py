"""Puts a comparison into words: its verdict, and what a reader should know before relying on it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pytest_shiftedx.analysis.paired.faults import described
from pytest_shiftedx.analysis.paired.matchups import Matchup
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.summary import Comparison, Thinking
from pytest_shiftedx.text import listed


def explain(comparison: Comparison, fallen: list[str]) -> str:
    """`fallen` says how each lane that regressed on its own evidence did so."""
    if comparison.ci is None:
        if fallen:
            return f"Before any case was drawn, {fallen[0]}."
        if any(lane.void for lane in comparison.lanes.values()):
            return "A violation voids the comparison."
        if any(lane.ci for lane in comparison.lanes.values()):
            return "The sequential test has drawn no case yet."
        if any(lane.pairs for lane in comparison.lanes.values()):
            return (
                "These cases measure distance and have no right answers, so they give no verdict on accuracy."
            )
        return "No case was graded in both arms."
    low, high = comparison.ci
    groups = "" if comparison.observations == comparison.pairs else f" in {comparison.observations} groups"
    cases = "case" if comparison.pairs == 1 else "cases"
    interval = "interval valid after stopping" if comparison.sequential else "95% interval"
    delta, span = comparison.delta, f"{low * 100:+.1f} to {high * 100:+.1f}"
    change = (
        f"{span} points ({interval})" if delta is None else f"{delta * 100:+z.1f} points ({interval} {span})"
    )
    found = f"Over {comparison.pairs} paired {cases}{groups} the change is {change}"
    margin = f"{comparison.margin * 100:g} points"
    if fallen:
        return f"{found}, {'and' if (delta or high + low) < 0 else 'but'} {' and '.join(fallen)}."
    if comparison.verdict == "regressed":
        size = (
            ""
            if delta is None or delta < -comparison.margin
            else f", and may be within {margin} or past them"
        )
        return f"{found}: a loss that chance does not explain{size}."
    if comparison.verdict == "non-inferior":
        return f"{found}: over these cases together, any loss is within {margin}."
    needed = f" About {comparison.cases_needed:,} cases would settle it." if comparison.cases_needed else ""
    return f"{found}: {_doubt(comparison, high, margin)}.{needed}"


def _doubt(comparison: Comparison, high: float, margin: str) -> str:
    if high < 0 and comparison.p_value:
        return f"that points to a loss, but too few cases changed to be sure (p {comparison.p_value:.3f})"
    if comparison.delta is None:
        return f"a loss of {margin} is not ruled out"
    if comparison.delta < 0:
        return f"the candidate scored lower. Chance could explain that, and so could a loss of {margin}"
    return f"the candidate scored no lower, but a loss of {margin} is not ruled out"


def weak_lanes(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if weak := [
        name
        for each in comparisons
        for name, lane in each.lanes.items()
        if lane.baseline_side.accuracy is not None and lane.baseline_side.accuracy <= each.margin
    ]:
        yield f"The baseline passes almost nothing in {listed(weak)}, so damage cannot show there."


def without_floor(families: Sequence[str]) -> str:
    return f"No floor, since the baseline passes too few of their cases: {listed(families, 20)}."


def what_was_lost(pairs: Sequence[Pair]) -> str:
    """Say how many cases flipped, and where the losses lie: in faulty replies, or else in which families."""
    lost = [pair for pair in pairs if pair.difference < 0]
    gained = sum(pair.difference > 0 for pair in pairs)
    counts = f"{len(lost):,} of {len(pairs):,} cases lost and {gained:,} gained"
    if all(pair.is_replayed for pair in pairs):
        counts = f"{len(lost):,} of {len(pairs):,} turns changed"
    broken = [row for pair in lost for row in pair.candidate if row.faults]
    net = Counter({name: -sum(pair.difference for pair in found) for name, found in by_family(pairs).items()})
    families = [name for name, loss in net.most_common() if loss > 0]
    where = f", in {listed(families, 8)}" if families and len(net) > 1 else ""
    return f"{counts}{where}" + (f"; {described(broken)}" if broken else "")


def thinking_of(pairs: Iterable[Pair]) -> Thinking | None:
    both = [(pair.baseline[0].telemetry.thought, pair.candidate[0].telemetry.thought) for pair in pairs]
    if not (known := [each for each in both if None not in each]):
        return None
    before, after = (side.count(True) for side in zip(*known, strict=True))
    return Thinking(pairs=len(known), baseline=before, candidate=after)


def _thinking_notes(comparison: Comparison, matchup: Matchup) -> Iterator[str]:
    if not (thinking := comparison.thinking):
        return
    found, is_asked = f"{matchup.candidate.name} {thinking.finding}", "thinking" in comparison.varied
    arms = matchup.baseline, matchup.candidate
    switches = {arm.variant_in(run).thinking for arm in arms for run in arm.manifests}
    if thinking.differs and not is_asked:
        yield f"Observed thinking differs, though it is not what was varied: {found}."
    elif is_asked and len(switches) > 1 and thinking.baseline == thinking.candidate:
        yield f"The thinking switch seems to be ignored: {found}."


def notes_on(comparison: Comparison, matchup: Matchup, limits: Limits) -> Iterator[str]:
    baseline, candidate = matchup.baseline, matchup.candidate
    if baseline.agentic_profile != candidate.agentic_profile:
        yield (
            f"The agentic profiles differ ({baseline.agentic_profile} and {candidate.agentic_profile}): "
            "a change here is the harness's doing, and no gain in the model."
        )
    if limits.common_subset and baseline.plan != candidate.plan:
        yield "The workloads differ, and only the cases that they share are compared."
    arms = (baseline, candidate)
    yield from _thinking_notes(comparison, matchup)
    if unasked := [lane for lane in candidate.plan if not any(arm.set_out_to_run(lane) for arm in arms)]:
        yield f"The runs were of chosen lanes, so this says nothing of {listed(unasked)}."
    for name, parent in matchup.lane_parents.items():
        if name in candidate.rows:
            yield (
                f"{name} is paired against {parent.name}, not {baseline.name}."
                if parent is not candidate
                else f"{name} is not compared: {candidate.name} is that lane's parent."
            )
    yield from weak_lanes([comparison])
    if count := sum(lane.drift.cut_short for lane in comparison.lanes.values() if lane.drift):
        yield (
            f"A server gave no logprobs for some tokens, as llama.cpp does for drafted ones: {count} of the "
            "prompts are compared on their first token only."
        )
    if comparison.without_floor:
        yield without_floor(comparison.without_floor)
    for arm in arms:
        if arm.rows_without_manifest():
            yield f"{arm.name} has rows with no manifest, so what else differs is unknown."
