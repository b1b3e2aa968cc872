"""Finds what differs between two arms, by the protocol's factors."""

from dataclasses import dataclass, field
from typing import Any, cast

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.records.manifest import Declaration, Manifest
from pytest_shiftedx.records.protocol import Comparisons, same_build
from pytest_shiftedx.text import excerpt

_UNKNOWN: Any = object()
_COMMITS = ("declared.runtime_commit", "declared.hf_revision", "declared.benchmark_revision")


@dataclass
class Differences:
    changes: dict[str, str] = field(default_factory=dict)
    """Each factor that differs, with its values, the baseline's first."""
    undeclared: list[str] = field(default_factory=list)
    """Factors that are not known to be the same."""
    notes: list[str] = field(default_factory=list)
    """What else may have differed in the build, the prompts or the sampler."""


def differences(baseline: Arm, candidate: Arm, comparisons: Comparisons) -> Differences:
    named = {fact for facts in comparisons.factors.values() for fact in facts}
    # Each lane may come from a run of its own, with its own sampler.
    lanes = [lane for lane in baseline.rows or baseline.plan if lane in (candidate.rows or candidate.plan)]
    values = {
        factor: [
            (name, *pair)
            for fact in facts
            for lane in lanes or [""]
            for name, pair in _values(fact, baseline, candidate, lane, named).items()
        ]
        for factor, facts in comparisons.factors.items()
    }
    changed = {factor: [fact for fact in facts if _differs(*fact)] for factor, facts in values.items()}
    found = Differences()
    for factor, facts in values.items():
        own = [fact for fact in changed[factor] if not changed.get(comparisons.follows.get(fact[0], ""))]
        if own:
            found.changes[factor] = ", ".join(dict.fromkeys(_change(*fact) for fact in own))
        # The variants of one run share its deployment, declared or not.
        elif baseline.run_ids != candidate.run_ids and _is_undeclared(facts, comparisons):
            found.undeclared.append(factor)
    if "runtime_build" in found.undeclared and _report_one_build(baseline, candidate):
        found.undeclared.remove("runtime_build")
    _compare_requests(baseline, candidate, found)
    found.notes += _date_notes(baseline, candidate)
    if not found.changes and baseline.variant != candidate.variant and "variant" in values:
        found.changes["variant"] = _change("variant", baseline.variant, candidate.variant)
        found.undeclared = [factor for factor in found.undeclared if factor != "variant"]
    return found


def _report_one_build(baseline: Arm, candidate: Arm) -> bool:
    first, second = ({run.server.build for run in arm.manifests} for arm in (baseline, candidate))
    untold = {None, "0.0.0"}  # every Ollama that was built from source says that
    return first == second and len(first) == 1 and not first & untold


def _compare_requests(baseline: Arm, candidate: Arm, found: Differences) -> None:
    """Add what differs in how the requests were changed to suit each server."""
    if not (baseline.manifests and candidate.manifests):
        return
    first, second = (arm.manifests[0].server for arm in (baseline, candidate))
    changes = [
        f"for {arm.name} alone, {excerpt(change, 80)}"
        for arm, own, other in ((baseline, first, second), (candidate, second, first))
        for change in own.adjusted.changes()
        if change not in other.adjusted.changes()
    ]
    # A server may have made the same change unasked in a run that recorded none. Another runtime or model
    # brings its own form of request, which is then no second thing; a sampler that it fixes still is.
    follows = None in (first.adjustments, second.adjustments) or found.changes.keys() & {
        "runtime_build",
        "model",
    }
    if changes and (not follows or first.adjusted.fixed_fields != second.adjusted.fixed_fields):
        found.changes["request_format"] = ", ".join(changes)
    elif changes:
        found.notes.append(f"The requests differ: {', '.join(changes)}.")
    if first.adjustments is None and second.penalties and second.adjustments:
        penalties = ", ".join(f"{excerpt(name, 40)} {value:g}" for name, value in second.penalties.items())
        found.notes.append(
            f"The server of {candidate.name} sets {penalties}, which its requests turn off. "
            f"Those of {baseline.name} did not: if its server set the same, run it again."
        )


def _date_notes(baseline: Arm, candidate: Arm) -> list[str]:
    if not any(run.server.template_has_date for arm in (baseline, candidate) for run in arm.manifests):
        return []
    first, second = (", ".join(sorted(_prompt_days(arm))) for arm in (baseline, candidate))
    if first == second or not (first and second):
        return []
    return [
        f"The chat template can write the date into each prompt: {first} for {baseline.name}, and {second} "
        f"for {candidate.name}. That alone changes some replies."
    ]


def _prompt_days(arm: Arm) -> set[str]:
    if arm.manifests and all(run.server.adjusted.pinned_date for run in arm.manifests):
        return {"a pinned day"}
    return {str(row.started_at.date()) for rows in arm.rows.values() for row in rows if row.started_at}


def _values(fact: str, one: Arm, other: Arm, lane: str, named: set[str]) -> dict[str, tuple[Any, Any]]:
    """Return the two arms' values of the fact, or of each request field that `request.*` stands for."""
    kind, _, key = fact.partition(".")
    if kind == "declared":
        first, second = (arm.declared.get(cast(Declaration, key)) or _UNKNOWN for arm in (one, other))
        return {fact: (first, second)}
    if kind == "agentic_profile":
        steered = not lane or one.traits_of(lane).multi_turn or other.traits_of(lane).multi_turn
        return {fact: (one.agentic_profile, other.agentic_profile)} if steered else {}
    runs = [
        (arm.variant_in(manifest), manifest) for arm in (one, other) if (manifest := _manifest(arm, lane))
    ]
    if len(runs) < 2:
        return {} if kind == "settings" else {fact: (_UNKNOWN, _UNKNOWN)}
    # The name in another tool's log may be an alias, so the user's word goes first.
    if fact == "settings.logged_model" and one.declared.get("model") and other.declared.get("model"):
        return {}
    if kind == "settings":
        first, second = (manifest.workload.lanes.get(lane, {}).get(key) for _, manifest in runs)
        # A setting that neither lane has does not show that the factor is the same.
        return {} if first is None and second is None else {fact: (first, second)}
    if kind == "request":
        first, second = (manifest.request | variant.request for variant, manifest in runs)
        keys = [name for name in first | second if f"request.{name}" not in named] if key == "*" else [key]
        return {f"request.{name}": (first.get(name), second.get(name)) for name in keys} or {
            fact: (None, None)
        }
    # Whether a model without a thinking switch thinks is not a setting.
    if [variant.thinking for variant, _ in runs].count(None) == 1:
        return {fact: (_UNKNOWN, None)}
    first, second = (variant.thinking is not False and getattr(variant, fact) for variant, _ in runs)
    return {fact: (first, second)}


def _manifest(arm: Arm, lane: str) -> Manifest | None:
    return next(iter(arm.manifests_of(lane) or arm.manifests), None)


def _differs(fact: str, first: Any, second: Any) -> bool:
    if first is _UNKNOWN or second is _UNKNOWN:
        return False
    if fact in _COMMITS:
        return not same_build(first, second)
    if fact.startswith("declared."):
        return bool(first.casefold().split() != second.casefold().split())
    return bool(first != second)


def _is_undeclared(facts: list[tuple[str, Any, Any]], comparisons: Comparisons) -> bool:
    """One arm's word is not enough, and neither is a fact that may follow another factor."""
    unknown = [(fact, (first is _UNKNOWN) + (second is _UNKNOWN)) for fact, first, second in facts]
    telling = [count for fact, count in unknown if fact not in comparisons.follows]
    return 1 in telling or (bool(telling) and 0 not in telling)


def _change(fact: str, first: Any, second: Any) -> str:
    shown = ["unset" if value is None else excerpt(str(value), 80) for value in (first, second)]
    return f"{excerpt(fact.rpartition('.')[2], 40)} {shown[0]} to {shown[1]}"
