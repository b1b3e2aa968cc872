"""Tells which lanes and cases a stored run holds."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import built_in_lane, plan_lane
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.manifest import LaneTraits
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.workload import Workload, find_config, shipped_folder


def lane_traits(run: Run) -> dict[str, LaneTraits]:
    """Return the traits of each lane that a `Lane` made. A lane of the user's test functions is left out.

    A ledger without a manifest gets the traits of the built-in lanes.
    """
    # A test function's case id is its node id. Only a manifest can vouch for an id that an export withheld.
    function = re.compile(r"\.py::" if run.manifest else r"\.py::|^withheld-")
    asked = {(row.lane, bool(function.search(row.case_id))) for row in run.rows}
    with_rows = {lane for lane, _ in asked}
    if run.manifest:
        traits = run.manifest.lanes or {}
        # What was run decides: the user's tests may borrow the name of a lane that was planned and not run.
        waiting = (case for case in run.manifest.plan if case.lane not in with_rows)
        asked |= {(case.lane, ".py::" in case.case_id) for case in waiting}
    else:
        traits = {name: lane.traits_under({}) for name in sorted(with_rows) if (lane := built_in_lane(name))}
    return {
        lane: each.model_copy(update={"in_verdict": True}) if (lane, True) in asked else each
        for lane, each in traits.items()
        if (lane, False) in asked or (lane, True) not in asked
    }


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
