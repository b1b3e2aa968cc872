"""Makes the summary: a pure function of rows and manifests."""

from collections.abc import Iterator, Sequence

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, group_arms
from pytest_shiftedx.analysis.comparison import compare
from pytest_shiftedx.analysis.energy import shared_energy
from pytest_shiftedx.analysis.gates import check_gates
from pytest_shiftedx.analysis.limits import declared_limits, declared_protocol
from pytest_shiftedx.analysis.matchups import baseline_run, match_arms
from pytest_shiftedx.analysis.rules import anchors_of, check_protocol, describe_anchor
from pytest_shiftedx.analysis.scores import score_arm
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.power_log import PowerLog
from pytest_shiftedx.records.protocol import Protocol
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.summary import Summary


def summarize(
    runs: Sequence[Run],
    *,
    hooks: HookRelay,
    baseline: str | None = None,
    limits: Limits | None = None,
    protocol: Protocol | None = None,
    power: PowerLog | None = None,
) -> Summary:
    """`baseline` is a label, a variant, LABEL/VARIANT or a run id. The rest defaults to the manifests'."""
    declared = declared_limits(runs, baseline)
    limits = limits or declared
    protocol = protocol or declared_protocol(runs, baseline)
    run_id = baseline_run(runs, baseline)
    arms = group_arms(runs, apart=run_id)
    matchups = match_arms(arms, baseline, run_id)
    pairs = [(matchup.baseline, matchup.candidate) for matchup in matchups]
    violations = check_protocol(arms, pairs, protocol, limits, hooks)
    anchors = anchors_of(arms, protocol)
    summary = Summary(
        arms=[score_arm(arm, violations, power, hooks) for arm in arms],
        comparisons=[compare(matchup, violations, limits, protocol) for matchup in matchups],
        violations=violations,
        anchors=anchors,
        limits=limits,
        notes=[*map(describe_anchor, anchors), *_notes(arms, baseline, declared, limits)],
    )
    summary.notes += shared_energy(arms) if power else []
    summary.gates = check_gates(summary, limits)
    return summary


def _notes(arms: Sequence[Arm], baseline: str | None, declared: Limits, limits: Limits) -> Iterator[str]:
    manifests = [manifest for arm in arms for manifest in arm.manifests]
    if baseline is None and any(manifest.baseline_run_id for manifest in manifests):
        yield "A run was made against a baseline. Its gates against it are checked only with --baseline."
    changed = [
        key.replace("_", "-")
        for key, value in limits
        if value != getattr(declared, key) and key != "gate_named"
    ]
    if manifests and changed:
        yield f"Chosen after the run, and not fixed in its manifest: {', '.join(changed)}."
