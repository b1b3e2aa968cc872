"""Tells which lanes and cases a stored run holds, and fills in what older runs did not record about them.

A run without `Manifest.lanes`, and a ledger without a manifest, get the traits of the built-in lanes.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import built_in_lane, plan_lane
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.manifest import LaneTraits, Manifest, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.workload import Workload, find_config, shipped_folder

Entry = TypeVar("Entry", Row, PlannedCase)
# A test function's case id is its node id, which a public export replaces with a digest.
_FUNCTION = re.compile(r".*\.py::")
_FUNCTION_OR_DIGEST = re.compile(r".*\.py::|withheld-")
_VISION_TWIN = re.compile(r"(vision-[a-z-]+-\d+)[ab]")


def lane_traits(run: Run) -> dict[str, LaneTraits]:
    """Return the traits of each lane that a `Lane` made. A lane of the user's test functions is left out."""
    recorded = run.manifest.lanes if run.manifest else None
    own = _FUNCTION_OR_DIGEST if recorded is None else _FUNCTION
    planned = run.manifest.plan if run.manifest else []
    # What was run decides: the user's tests may borrow the name of a lane that was planned and not run.
    asked = {(row.lane, bool(own.match(row.case_id))) for row in run.rows}
    with_rows = {lane for lane, _ in asked}
    asked |= {(case.lane, bool(own.match(case.case_id))) for case in planned if case.lane not in with_rows}
    traits = _built_in_traits(run, {lane for lane, _ in asked}) if recorded is None else recorded
    return {
        lane: each.model_copy(update={"in_verdict": True}) if (lane, True) in asked else each
        for lane, each in traits.items()
        if (lane, False) in asked or (lane, True) not in asked
    }


def _built_in_traits(run: Run, names: set[str]) -> dict[str, LaneTraits]:
    imported = run.manifest is not None and run.manifest.source != "pytest"
    settings = run.manifest.workload.lanes if run.manifest else {}
    return {
        name: lane.traits.model_copy(update={"generated": False})
        if imported
        else lane.traits_under(settings.get(name, {}))
        for name in sorted(names)
        if (lane := built_in_lane(name))
    }


def upgrade(run: Run) -> Run:
    """Return the run with its lanes' traits and its selection recorded, and with vision twins in groups."""
    manifest = run.manifest and run.manifest.model_copy(
        update={"lanes": lane_traits(run), "plan": list(map(_grouped, _with_selection(run, run.manifest)))}
    )
    return replace(run, rows=[_grouped(row) for row in run.rows], manifest=manifest)


def _with_selection(run: Run, manifest: Manifest) -> list[PlannedCase]:
    """An older run that came to its end with each of its lanes whole had selected those lanes, as with -k."""
    if manifest.lanes is not None or any(case.selected is not None for case in manifest.plan):
        return manifest.plan
    asked = {(row.lane, row.case_id) for row in run.rows}
    entered = {lane for lane, _ in asked}
    whole = all((case.lane, case.case_id) in asked for case in manifest.plan if case.lane in entered)
    if not (manifest.ended_at and whole) or manifest.stopped_early:
        return manifest.plan
    return [case.model_copy(update={"selected": case.lane in entered}) for case in manifest.plan]


def _grouped(entry: Entry) -> Entry:
    twin = entry.lane == "vision" and entry.group is None and _VISION_TWIN.fullmatch(entry.case_id)
    return entry.model_copy(update={"group": twin[1]}) if twin else entry


def stored_cases(
    run: Run, hooks: HookRelay, lanes: Iterable[str] | None = None, known: Iterable[Workload] = ()
) -> dict[tuple[str, str], Case]:
    """Make a run's cases again, by lane and id. One counts only if it has the hash that its rows have.

    They come from the workload in the run's folder, or from one that is `known`. An older run stored none,
    so its recorded settings are tried with the seeds of its config and of the shipped ones.
    """
    wanted = set(lanes or (row.lane for row in run.rows))
    hashes = {(row.lane, row.case_id): row.case_hash for row in run.rows if row.lane in wanted}
    found: dict[tuple[str, str], Case] = {}
    for workload in chain(known, _likely_workloads(run)):
        for lane in {lane for lane, _ in hashes.keys() - found.keys()} & workload.lanes.keys():
            with suppress(InputError):  # its plugin is gone, or the settings are not whole
                cases = plan_lane(workload, lane, workload.name, hooks).cases
                asked = (case for case in cases if (lane, case.id) in hashes)
                found |= {(lane, case.id): case for case in asked if case.hash == hashes[lane, case.id]}
        if len(found) == len(hashes):
            break
    return found


def likely_workload(run: Run, hooks: HookRelay) -> Workload | None:
    """Return a workload that makes every case of the run's rows, if one can be found."""
    bare = replace(run, files=None, manifest=None)
    wanted = {row.key[:2] for row in run.rows}
    found = (
        each for each in _likely_workloads(run) if stored_cases(bare, hooks, known=[each]).keys() == wanted
    )
    return next(found, None)


def _likely_workloads(run: Run) -> Iterator[Workload]:
    if run.files and run.files.workload.exists():
        yield load(Workload, run.files.workload)
    elif run.manifest and run.manifest.source == "pytest":
        options = dict(option.partition("=")[::2] for option in run.manifest.rerun_options)
        seeds = []
        with suppress(InputError, OSError):
            seeds.append(load(Workload, find_config(options.get("--shiftedx-config", ""))).seed)
        configs = (json.loads(path.read_bytes()) for path in sorted(shipped_folder("configs").glob("*.json")))
        for seed in dict.fromkeys([*seeds, *(config.get("seed", 0) for config in configs)]):
            yield Workload(name=run.manifest.workload.name, seed=seed, lanes=run.manifest.workload.lanes)
