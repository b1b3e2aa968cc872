"""What a baseline means for a run, before anything is asked: its workload, and whether its gate can pass."""

from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired import fixed
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.stored import likely_workload
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.runs import Run, RunFiles, load_run
from pytest_shiftedx.records.variants import VariantSet
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.settings import Settings

# The shipped workloads that are made to clear a candidate, and their numbers of cases.
DECIDING_WORKLOADS = {"verdict-v1": 500, "verdict-v2": 2175}


def load_baseline(path: Path) -> Run:
    run = load_run(path)
    if run.manifest and run.manifest.diagnostic:
        raise InputError(f"{path}: is a diagnostic rerun, which cannot be a baseline")
    return run


def inherits_workload(settings: Settings) -> bool:
    """A run that began on the default workload goes on with it."""
    if settings.output and (path := RunFiles(settings.output).manifest).exists() and not settings.config:
        return any(each.startswith("--shiftedx-config=") for each in load(Manifest, path).rerun_options)
    return not settings.config


def workload_of(baseline: Run, hooks: HookRelay) -> Workload | None:
    """Return the workload that a run was asked, unless another tool made the run."""
    if baseline.files and baseline.files.workload.exists():
        return load(Workload, baseline.files.workload)
    workload = likely_workload(baseline, hooks)
    if workload and baseline.manifest:
        return workload.model_copy(update={"request": baseline.manifest.request})
    return None


def require_passable_gate(limits: Limits, variants: VariantSet, has_baseline: bool, cases: int) -> None:
    """Refuse a gate that a copy of the baseline would fail. `cases` counts each group once."""
    # Drift needs a baseline, so with no right answers, naming one declares no gate.
    if not (limits.gate_named or (has_baseline and cases)) or limits.gate == "significant":
        return
    needed = 1 if limits.gate == "zero-regression" else _fewest_to_clear(limits, variants)
    if cases >= needed:
        return
    name = next((name for name, size in DECIDING_WORKLOADS.items() if size >= needed), None)
    larger = f"--shiftedx-config={name}" if name else f"a workload of {needed:,} cases or more"
    lesser = ", or give --shiftedx-gate=significant to fail only on a loss that is shown" if cases else ""
    raise InputError(
        f"the gate {limits.gate} cannot pass: there are {cases:,} independent cases with right answers "
        f"to compare, and at a margin of {limits.margin * 100:g} points even a copy of the baseline needs "
        f"{needed:,}.\nRun both deployments with {larger}{lesser}."
    )


def _fewest_to_clear(limits: Limits, variants: VariantSet) -> int:
    if not limits.sequential:
        return fixed.fewest_to_clear(limits.margin)
    from pytest_shiftedx.analysis.paired import sequential  # it needs numpy

    return sequential.fewest_to_clear(limits.margin, len(variants.variants)) or sequential.MOST_PAIRS
