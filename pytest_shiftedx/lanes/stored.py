"""Tells which lanes a stored run holds, and fills in what older runs did not record about them.

A run without `Manifest.lanes`, and a ledger without a manifest, get the traits of the built-in lanes.
"""

import re
from dataclasses import replace
from typing import TypeVar

from pytest_shiftedx.lanes.registry import built_in_lane
from pytest_shiftedx.records.manifest import LaneTraits, PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run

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
    return {
        name: lane.traits.model_copy(update={"generated": False}) if imported else lane.traits
        for name in sorted(names)
        if (lane := built_in_lane(name))
    }


def upgrade(run: Run) -> Run:
    """Return the run with its lanes' traits in its manifest, and with vision twins in groups."""
    manifest = run.manifest and run.manifest.model_copy(
        update={"lanes": lane_traits(run), "plan": [_grouped(case) for case in run.manifest.plan]}
    )
    return replace(run, rows=[_grouped(row) for row in run.rows], manifest=manifest)


def _grouped(entry: Entry) -> Entry:
    twin = entry.lane == "vision" and entry.group is None and _VISION_TWIN.fullmatch(entry.case_id)
    return entry.model_copy(update={"group": twin[1]}) if twin else entry
