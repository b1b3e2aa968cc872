"""Rules that hold a run to the lists and pins of a series."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from pytest_shiftedx.analysis.rules.rule import Breach, Evidence
from pytest_shiftedx.records.manifest import Declaration, Manifest
from pytest_shiftedx.records.protocol import TaskPin, same_build
from pytest_shiftedx.text import excerpt, listed


def unlisted_quant(evidence: Evidence) -> Iterator[Breach]:
    return _unlisted(evidence, "quant", evidence.protocol.quants)


def unlisted_surface(evidence: Evidence) -> Iterator[Breach]:
    return _unlisted(evidence, "surface", evidence.protocol.surfaces)


def _unlisted(evidence: Evidence, key: Declaration, known: list[str]) -> Iterator[Breach]:
    for arm in evidence.arms:
        value = arm.declared.get(key, "").strip()
        if known and value and value.casefold() not in [name.strip().casefold() for name in known]:
            spellings = {_bare(name): name for name in known}
            nearest = get_close_matches(_bare(value), spellings, n=1, cutoff=0.3)
            hint = f"; the nearest spelling is {spellings[nearest[0]]}" if nearest else ""
            fault = f"the {key} {excerpt(value, 80)} is not one of {listed(known, 12)}"
            yield Breach(f"{fault}{hint}", arm)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:200].casefold())


def below_minimum_build(evidence: Evidence) -> Iterator[Breach]:
    protocol = evidence.protocol
    minimums = {model.casefold(): build for model, build in protocol.minimum_builds.items()}
    for arm in evidence.arms:
        names = [
            arm.declared.get("model"),
            arm.declared.get("hf_repo"),
            *(run.model for run in arm.manifests),
        ]
        model = next((name for name in names if name and name.casefold() in minimums), None)
        if model is None:
            continue
        minimum, build = minimums[model.casefold()], arm.declared.get("runtime_commit")
        first = next(place for place, pinned in enumerate(protocol.builds) if same_build(pinned, minimum))
        needs = f"{model} needs build {minimum} or later"
        if not build:
            yield Breach(f"{needs}, and no runtime_commit is declared", arm)
        elif not any(same_build(build, pinned) for pinned in protocol.builds[first:]):
            older = any(same_build(build, pinned) for pinned in protocol.builds)
            fault = "is older" if older else "is not among the pinned builds, which give the order"
            yield Breach(f"{needs}, and {excerpt(build, 80)} {fault}", arm)


def unpinned_tasks(evidence: Evidence) -> Iterator[Breach]:
    for arm in evidence.arms:
        for manifest in arm.manifests:
            pin = evidence.protocol.task_pins.get(manifest.workload.name)
            if pin and (faults := list(departures(manifest, pin))):
                yield Breach(f"{manifest.workload.name} is pinned, but {'; '.join(faults)}", arm)


def departures(manifest: Manifest, pin: TaskPin) -> Iterator[str]:
    if pin.task_ids is not None:
        planned, pinned = {case.case_id for case in manifest.plan}, set(pin.task_ids)
        if missing := pinned - planned:
            yield f"it lacks the tasks {listed(sorted(missing), 10)}"
        if extra := planned - pinned:
            yield f"it adds the tasks {listed(sorted(extra), 10)}"
    seed = next((each["seed"] for each in manifest.workload.lanes.values() if "seed" in each), None)
    if pin.seed is not None and seed != pin.seed:
        yield f"its seed is {'not recorded' if seed is None else seed}, not {pin.seed}"
    if pin.sha256 is not None and manifest.workload.sha256 != pin.sha256.lower():
        yield f"its sha256 is {manifest.workload.sha256}, not {pin.sha256}"
