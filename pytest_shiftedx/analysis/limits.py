"""The limits and the protocol that the runs under test were started with."""

from collections.abc import Sequence

from pytest_shiftedx.analysis.paired.matchups import baseline_run
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import Gate, Limits, Manifest
from pytest_shiftedx.records.protocol import DEFAULT_PROTOCOL, Protocol, load_protocol
from pytest_shiftedx.records.runs import Run

STRICTEST_LAST: list[Gate] = ["significant", "non-inferior", "zero-regression", "promotable"]


def declared_limits(runs: Sequence[Run], baseline: str | None) -> Limits:
    """Where runs disagree, the strictest limit holds. Those set against a baseline need one to be named."""
    manifests = _under_test(runs, baseline)
    every = [manifest.limits for manifest in manifests]
    paired = [each.limits for each in manifests if baseline is not None or each.baseline_run_id is None]
    return Limits(
        min_accuracy=max(
            (each.min_accuracy for each in every if each.min_accuracy is not None), default=None
        ),
        gate=max((each.gate for each in paired), key=STRICTEST_LAST.index, default=Limits().gate),
        gate_named=any(each.gate_named for each in paired),
        margin=min((each.margin for each in every), default=Limits().margin),
        min_speedup=max((each.min_speedup for each in paired if each.min_speedup), default=None),
        max_drift=min((each.max_drift for each in paired if each.max_drift is not None), default=None),
        context=max((each.context for each in paired if each.context is not None), default=None),
        common_subset=any(each.common_subset for each in every),
        stop_early=any(each.stop_early for each in paired),
        sequential=any(each.sequential for each in paired),
        candidates=max((each.candidates for each in paired), default=1),
        reject_alpha=min((each.reject_alpha for each in paired), default=Limits().reject_alpha),
        repeats=any(each.repeats for each in paired),
    )


def declared_protocol(runs: Sequence[Run], baseline: str | None) -> Protocol:
    """A series file amends the default protocol, so it is preferred; among equals, the last run's is."""
    stored = [(each.protocol, each.run_id) for each in _under_test(runs, baseline) if each.protocol]
    if not stored:
        return load_protocol()
    protocol, run_id = max(reversed(stored), key=lambda each: each[0].get("name") != DEFAULT_PROTOCOL)
    return validate(Protocol, protocol, f"the manifest of run {run_id}", within="protocol")


def _under_test(runs: Sequence[Run], baseline: str | None) -> list[Manifest]:
    manifests = [run.manifest for run in runs if run.manifest]
    if run_id := baseline_run(runs, baseline):
        return [manifest for manifest in manifests if manifest.run_id != run_id]
    return [manifest for manifest in manifests if manifest.label != baseline]
