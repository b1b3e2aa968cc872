"""Rules about a pair of arms, and the account of what a comparison varies."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_shiftedx.analysis.arms import Arm, in_lane_order
from pytest_shiftedx.analysis.rules.factors import Differences, differences
from pytest_shiftedx.analysis.rules.rule import Breach, Evidence
from pytest_shiftedx.records.manifest import Declaration, same_path
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.text import excerpt, listed

_IDENTITY = ("weights", "weights_type", "build", "template_sha256", "kv_cache")
_OF_THE_WEIGHTS: tuple[Declaration, ...] = ("quant", "model", "hf_revision")


@dataclass(frozen=True)
class Sameness:
    reported: bool
    """Whether the servers describe their weights. If not, only the name and the address are the same."""
    declared_apart: bool
    """Whether the user says that the weights differ."""


def same_weights_served(baseline: Arm, candidate: Arm) -> Sameness | None:
    """Return how alike two separate runs' servers are, or None if anything recorded tells them apart."""
    if not (baseline.manifests and candidate.manifests) or baseline.run_ids == candidate.run_ids:
        return None
    runs = baseline.manifests[0], candidate.manifests[0]
    facts = [(baseline.reported(fact), candidate.reported(fact)) for fact in _IDENTITY]
    paths = baseline.reported("weights_path"), candidate.reported("weights_path")
    reported = all(facts[0]) or all(paths)
    declared = [[run.declared.get(key, "").casefold() for run in runs] for key in _OF_THE_WEIGHTS]
    declared_apart = any(all(both) and both[0] != both[1] for both in declared)
    commands = [run.start_command for run in runs]
    drafts = {any(row.telemetry.draft_n for row in arm.all_rows) for arm in (baseline, candidate)}
    differ = (
        (runs[0].model, runs[0].dialect) != (runs[1].model, runs[1].dialect)
        or any(all(both) and both[0] != both[1] for both in facts)
        or (all(paths) and not same_path(*paths))
        or runs[0].server.adapters != runs[1].server.adapters
        or (not reported and not (runs[0].endpoints and runs[0].endpoints == runs[1].endpoints))
        # Two servers of one file may differ in ways that neither reports.
        or (not declared_apart and (commands[0] != commands[1] or len(drafts) > 1))
    )
    return None if differ else Sameness(reported, declared_apart)


def varied(baseline: Arm, candidate: Arm, protocol: Protocol) -> Differences:
    """Return what differs. Its notes have the values, and what was seen that the declarations do not tell."""
    found = differences(baseline, candidate, protocol.comparisons)
    found.notes[:0] = [f"Varied: {change}." for change in found.changes.values()]
    for factor, fact in (("runtime_build", "build"), ("kv_cache", "kv_cache")):
        first, second = (excerpt(arm.reported(fact) or "", 80) for arm in (baseline, candidate))
        if factor not in found.changes and first and second and first != second:
            found.notes.append(f"Not declared, but the servers report another {fact}: {first} and {second}.")
    return found


def confounded(evidence: Evidence) -> Iterator[Breach]:
    for baseline, candidate in evidence.pairs:
        changes = differences(baseline, candidate, evidence.protocol.comparisons).changes
        if len(changes) > 1:
            listed = "; ".join(f"{factor} ({change})" for factor, change in changes.items())
            yield Breach(f"{len(changes)} things differ at once: {listed}", candidate, baseline=baseline)


def unmatched_cases(evidence: Evidence) -> Iterator[Breach]:
    for baseline, candidate in evidence.pairs:
        lanes = in_lane_order([*baseline.plan, *candidate.plan])
        if evidence.limits.common_subset:
            if not any(baseline.plan.get(lane, set()) & candidate.plan.get(lane, set()) for lane in lanes):
                yield Breach("they have no case in common", candidate, baseline=baseline)
        elif faults := [fault for lane in lanes for fault in _unmatched(baseline, candidate, lane)]:
            yield Breach(
                f"they were given different cases: {'; '.join(faults)}", candidate, baseline=baseline
            )


def _unmatched(baseline: Arm, candidate: Arm, lane: str) -> Iterator[str]:
    first, second = baseline.plan.get(lane, set()), candidate.plan.get(lane, set())
    left_out = lane in baseline.left_out or lane in candidate.left_out
    in_part = not (first and second) or (
        is_limited(baseline, candidate) and (first < second or second < first)
    )
    if first == second or left_out or (in_part and _same_workload(baseline, candidate)):
        return
    # Only a pool may be smaller for the candidate: of the user's own cases, that would be a selection.
    has_grown = first < second or (second < first and baseline.traits_of(lane).generated)
    if has_grown and _is_drawn_as_needed(baseline, candidate, lane):
        return
    changed = {case for case, _ in first - second} & {case for case, _ in second - first}
    if changed:
        yield f"in {lane}, another task has the same id ({listed(sorted(changed), 3)}), as with another seed"
    for arm, extra in ((baseline, first - second), (candidate, second - first)):
        if only := sorted({case for case, _ in extra} - changed):
            yield f"in {lane}, only {arm.name} has {listed(only, 3)}"


def is_limited(baseline: Arm, candidate: Arm) -> bool:
    """Whether an arm planned only part of its workload, so that the two are compared on that part."""
    manifests = [*baseline.manifests, *candidate.manifests]
    return any(manifest.limit or manifest.limits.sequential for manifest in manifests)


def _is_drawn_as_needed(baseline: Arm, candidate: Arm, lane: str) -> bool:
    """Whether the lane is a study's, whose cases grow from one run to the next."""
    is_drawn = any(
        case.lane == lane and case.draw is not None for run in baseline.manifests for case in run.plan
    )
    return is_drawn and any(run.limits.sequential for run in candidate.manifests)


def _same_workload(baseline: Arm, candidate: Arm) -> bool:
    first, second = (
        {manifest.workload.sha256 for manifest in arm.manifests} for arm in (baseline, candidate)
    )
    return bool(first) and first == second
