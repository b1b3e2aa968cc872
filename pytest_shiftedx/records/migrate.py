"""Brings a stored run up to today's format, in memory, as it is read.

The first release recorded neither its lanes' traits, nor which cases were selected, nor groups, nor how
many workers shared a server.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

from pytest_shiftedx.records.manifest import LaneTraits, Manifest, PlannedCase
from pytest_shiftedx.records.row import Row

# The lanes of the first release, as they were then. This never changes with them.
_GREEDY = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "max_tokens": 24}
_FIRST_LANES: dict[str, dict[str, Any]] = {
    "agentic": {"title": "Agentic", "expects_tool_calls": True, "multi_turn": True},
    "boundary": {"needs_tokenizer": True, "in_verdict": False, "request": {"max_tokens": 8}},
    "context": {"title": "Long context", "needs_tokenizer": True},
    "custom": {"generated": False},
    "drift": {"title": "Drift", "scored": False, "request": _GREEDY},
    "quality": {"title": "Quality"},
    "tools": {"title": "Tool calling", "expects_tool_calls": True},
    "vision": {"title": "Vision", "needs_images": True},
}
_VISION_TWIN = re.compile(r"(vision-[a-z-]+-\d+)[ab]")


def migrate(manifest: Manifest | None, rows: list[Row]) -> None:
    """Fill in what the manifest and the rows of one run leave unsaid."""
    _group_twins(rows)  # a run that was resumed has old rows under a new manifest
    if manifest and manifest.limits.gate == "significant" and not manifest.limits.gate_named:
        manifest.limits.gate = "promotable"  # the default was another
    if manifest and manifest.limits.sequential and "reject_alpha" not in manifest.limits.model_fields_set:
        manifest.limits.reject_alpha = 0.04  # its test stopped by this
    for timing in (row.telemetry for row in rows if row.telemetry.contended):
        if manifest and not timing.workers:
            timing.workers = max(math.ceil(manifest.concurrency / max(len(manifest.endpoints), 1)), 2)
    if manifest is None or manifest.lanes is not None:
        return
    manifest.lanes = _traits(manifest, rows)
    _group_twins(manifest.plan)
    # A run that came to its end with each of its lanes whole had selected those lanes, as with -k.
    asked = {(row.lane, row.case_id) for row in rows}
    entered = {lane for lane, _ in asked}
    whole = all((case.lane, case.case_id) in asked for case in manifest.plan if case.lane in entered)
    if whole and manifest.ended_at and not manifest.stopped_early:
        for case in manifest.plan:
            case.selected = case.lane in entered


def _traits(manifest: Manifest, rows: list[Row]) -> dict[str, LaneTraits]:
    # A public export withheld the ids of the user's test functions, whose lanes have no traits.
    own = {row.lane for row in rows if row.case_id.startswith("withheld-")}
    made = {row.lane for row in rows if not row.case_id.startswith("withheld-")}
    made |= {case.lane for case in manifest.plan} - own
    traits = {}
    for lane in sorted(made & _FIRST_LANES.keys()):
        traits[lane] = LaneTraits(**{"generated": manifest.source == "pytest"} | _FIRST_LANES[lane])
        traits[lane].in_verdict |= lane in own
    return traits


def _group_twins(entries: Iterable[Row | PlannedCase]) -> None:
    for entry in entries:
        if entry.lane == "vision" and entry.group is None and (twin := _VISION_TWIN.fullmatch(entry.case_id)):
            entry.group = twin[1]
