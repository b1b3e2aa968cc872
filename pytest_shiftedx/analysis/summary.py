"""Makes the summary: a pure function of rows and manifests."""

from collections.abc import Iterator, Sequence

from pluggy import HookRelay

from pytest_shiftedx.analysis.arms import Arm, distinct_draws, group_arms
from pytest_shiftedx.analysis.gates import check_gates
from pytest_shiftedx.analysis.limits import declared_limits, declared_protocol
from pytest_shiftedx.analysis.paired.comparison import compare
from pytest_shiftedx.analysis.paired.matchups import baseline_run, cited_baseline, match_arms
from pytest_shiftedx.analysis.rules import anchors_of, check_protocol, describe_anchor
from pytest_shiftedx.analysis.scores.accuracy import score_arm
from pytest_shiftedx.analysis.scores.energy import shared_energy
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
    if baseline is None:
        runs, baseline = cited_baseline(runs)
    declared = declared_limits(runs, baseline)
    limits = limits or declared
    protocol = protocol or declared_protocol(runs, baseline)
    run_id = baseline_run(runs, baseline)
    arms = group_arms(runs, apart=run_id)
    matchups = match_arms(arms, baseline, run_id)
    pairs = [(matchup.baseline, matchup.candidate) for matchup in matchups]
    violations = check_protocol(arms, pairs, protocol, limits, hooks)
    anchors = anchors_of(arms, protocol)
    scores = {arm: score_arm(arm, violations, power, hooks) for arm in arms}
    summary = Summary(
        arms=list(scores.values()),
        comparisons=[
            compare(each, scores[each.candidate], violations, limits, protocol) for each in matchups
        ],
        violations=violations,
        anchors=anchors,
        limits=limits,
        notes=[*map(describe_anchor, anchors), *_notes(arms, baseline, declared, limits)],
    )
    summary.notes += [
        f"{run.regraded:,} rows of {run.rows[0].label} were graded again, so that one grader grades all."
        for run in runs
        if run.regraded
    ]
    summary.notes += shared_energy(arms) if power else []
    summary.gates = check_gates(summary)
    return summary


def _notes(arms: Sequence[Arm], baseline: str | None, declared: Limits, limits: Limits) -> Iterator[str]:
    manifests = [manifest for arm in arms for manifest in arm.manifests]
    if baseline is None and any(manifest.baseline_run_id for manifest in manifests):
        yield "A run was made against a baseline. Those gates are checked only with --baseline and that run."
    for arm in arms:
        sampled = [row for lane, rows in arm.rows.items() if arm.is_sampled(lane) for row in rows]
        if repeats := len(sampled) - len(distinct_draws(sampled)):
            yield (
                f"{arm.name}: {repeats:,} sampled rows repeat the seed of another run's, so they are not "
                "further trials. For those, raise --shiftedx-trials in one run."
            )
        if limit := min(filter(None, (manifest.limit for manifest in arm.manifests)), default=None):
            first = f"{limit:,} cases" if limit > 1 else "case"
            yield f"{arm.name} ran only the first {first} of each lane."
    changed = [
        key.replace("_", "-")
        for key, value in limits
        if value != getattr(declared, key) and key != "gate_named"
    ]
    if manifests and changed:
        yield f"Chosen after the run, and not fixed in its manifest: {', '.join(changed)}."
