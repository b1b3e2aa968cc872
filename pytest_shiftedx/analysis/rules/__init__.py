"""Checks the rules that a protocol puts in force. A plugin adds a `Rule` through `pytest_shiftedx_rules`."""

from collections.abc import Iterator, Sequence

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, group_arms
from pytest_shiftedx.analysis.paired.matchups import counterpart
from pytest_shiftedx.analysis.rules import anchors, comparisons, rows, series
from pytest_shiftedx.analysis.rules.anchors import anchors_of, describe_anchor
from pytest_shiftedx.analysis.rules.comparisons import varied
from pytest_shiftedx.analysis.rules.rule import Breach, Evidence, Rule
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.protocol import Protocol, RuleEntry
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Violation
from pytest_shiftedx.text import printable

__all__ = ["RULES", "anchors_of", "check_before_run", "check_protocol", "describe_anchor", "varied"]

RULES = (
    Rule(rows.ZERO_TOOL_CALLS, rows.zero_tool_calls),
    Rule("missing-field", rows.missing_field),
    Rule("unmatched-cases", comparisons.unmatched_cases),
    Rule("confounded", comparisons.confounded),
    Rule("unlisted-surface", series.unlisted_surface),
    Rule("unlisted-quant", series.unlisted_quant),
    Rule("unanchored-build", anchors.unanchored_build),
    Rule("below-minimum-build", series.below_minimum_build),
    Rule("unpinned-tasks", series.unpinned_tasks),
)
# An invalid row surfaces even under a protocol that does not know its rule.
_UNLISTED = RuleEntry(description="", way_out="Mend the cause, and run these cases again.", voids=True)


def check_protocol(
    arms: Sequence[Arm],
    pairs: Sequence[tuple[Arm, Arm]],
    protocol: Protocol,
    limits: Limits,
    hooks: HookRelay,
) -> list[Violation]:
    """`pairs` holds the baseline and the candidate of each comparison."""
    violations = [
        _violation(name, protocol.rules.get(name, _UNLISTED), breach)
        for arm in arms
        for name, breach in rows.invalid_rows(arm)
    ]
    evidence = Evidence(arms, list(dict.fromkeys(pairs)), protocol, limits)
    for rule, entry in _in_force(protocol, hooks):
        violations += [_violation(rule.name, entry, breach) for breach in rule.check(evidence)]
    return violations


def check_before_run(
    manifest: Manifest, baseline: Run | None, protocol: Protocol, hooks: HookRelay
) -> list[Violation]:
    """Return the violations that a run is bound to have, whatever the model answers."""
    arms = group_arms([*filter(None, [baseline]), Run([], manifest)], apart=manifest.run_id)
    own = {arm.variant: arm for arm in arms if manifest.run_id in arm.run_ids}
    earlier = {arm.variant: arm for arm in arms if arm not in own.values()}
    parent = own.get(manifest.variants.parent or "")
    pairs = [(parent, arm) for arm in own.values() if parent and arm is not parent]
    if baseline:
        root = baseline.manifest.variants.parent if baseline.manifest else None
        pairs += [(earlier[counterpart(variant, list(earlier), root)], arm) for variant, arm in own.items()]
    names = {arm.name for arm in own.values()}
    violations = check_protocol(arms, pairs, protocol, manifest.limits, hooks)
    return [violation for violation in violations if violation.arm in names]


def _in_force(protocol: Protocol, hooks: HookRelay) -> Iterator[tuple[Rule, RuleEntry]]:
    rules = [rule for found in hooks.pytest_shiftedx_rules() for rule in found]
    provided = {rule.name for rule in rules}
    for name, listed in protocol.rules.items():
        if listed.in_force and not listed.per_row and name not in provided:
            raise InputError(
                f"the protocol {protocol.name} puts the rule {name} in force, but no plugin provides it; "
                "install the plugin, or choose another protocol"
            )
    for rule in rules:
        entry = protocol.rules.get(rule.name, rule.default)
        if entry and entry.in_force:
            yield rule, entry


def _violation(rule: str, entry: RuleEntry, breach: Breach) -> Violation:
    baseline = breach.baseline.name if breach.baseline else None
    subject = f"{breach.arm.name} against {baseline}" if baseline else breach.arm.name
    return Violation(
        rule=rule,
        message=printable(
            f"{subject}: {breach.evidence.rstrip('.')}. Way out: {breach.way_out or entry.way_out}"
        ),
        arm=breach.arm.name,
        lane=breach.lane if entry.voids else None,
        baseline=baseline,
    )
