"""Rules about what an arm's rows hold."""

from collections.abc import Iterator

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.analysis.rules.rule import Breach, Evidence
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.text import excerpt, listed

# For an invalid row that names no rule.
INVALID_ROW = "invalid-row"
MISMATCH = "prompt-length-mismatch"


def invalid_rows(arm: Arm) -> Iterator[tuple[str, Breach]]:
    """Yield each rule that rows name, once a lane."""
    for lane, rows in arm.rows.items():
        broken: dict[str, list[Row]] = {}
        for row in rows:
            if row.outcome == "invalid":
                broken.setdefault(row.violation or INVALID_ROW, []).append(row)
            elif row.outcome in GRADED and (miscounted := _with_another_length(row)):
                broken.setdefault(MISMATCH, []).append(miscounted)
        for rule, found in broken.items():
            count = f"{len(found)} of {len(rows)} {lane} rows {'is' if len(found) == 1 else 'are'} invalid"
            why = f": {excerpt(found[0].reason, 600)}" if found[0].reason else ""
            yield rule, Breach(f"{count} ({listed((row.case_id for row in found), 3)}){why}", arm, lane)


def _with_another_length(row: Row) -> Row | None:
    """Another tool may have graded a row whose own counts show that the prompt did not arrive as built."""
    sent, reported = row.telemetry.requested_prompt_tokens, row.telemetry.prompt_tokens
    if None in (sent, reported) or sent == reported:
        return None
    return row.model_copy(update={"reason": f"sent {sent} prompt tokens, but the server reports {reported}"})


def zero_tool_calls(evidence: Evidence) -> Iterator[Breach]:
    for arm in evidence.arms:
        for lane, rows in arm.rows.items():
            graded = [row for row in rows if row.outcome in GRADED]
            needing = [row for row in graded if _needs_call(row, arm)]
            # An agent may have called tools before its server failed. A missing count is another rule's.
            called = any(row.telemetry.tool_call_messages for row in rows)
            if not called and any(row.telemetry.tool_call_messages == 0 for row in needing):
                yield Breach(
                    f"{len(needing)} of the {len(graded)} graded {lane} rows needed a tool call, "
                    "and no reply held one",
                    arm,
                    lane,
                )


def _needs_call(row: Row, arm: Arm) -> bool:
    """A row that does not say may be a refusal, but an agent always has to act."""
    traits = arm.traits_of(row.lane)
    return bool(row.metadata.get("needs_call", traits.multi_turn and traits.expects_tool_calls))


def missing_field(evidence: Evidence) -> Iterator[Breach]:
    required = evidence.protocol.required
    for arm in evidence.arms:
        rows = arm.all_rows
        excused = {
            (manifest.run_id, name) for manifest in arm.manifests for name in manifest.unrecorded_fields
        }
        lacks = {
            name: [row for row in rows if getattr(row, name) is None and (row.run_id, name) not in excused]
            for name in required.row_fields
        }
        if names := [name for name, found in lacks.items() if found]:
            lacking = {id(row): row.case_id for name in names for row in lacks[name]}
            count = f"{len(lacking)} of {len(rows)} rows"
            yield Breach(f"{count} lack {' or '.join(names)} ({listed(lacking.values(), 3)})", arm)
        # The shipped protocol names built-in lanes, whose names a user's own tests may have too.
        named = [lane for lane in required.tool_call_lanes if lane in arm.traits or lane not in LANES]
        for lane in named:
            graded = [row for row in arm.rows.get(lane, []) if row.outcome in GRADED]
            if uncounted := [row.case_id for row in graded if row.telemetry.tool_call_messages is None]:
                count = f"{len(uncounted)} of {len(graded)} graded {lane} rows"
                yield Breach(f"{count} lack tool_call_messages ({listed(uncounted, 3)})", arm, lane)
        if undeclared := [key for key in required.declarations if not arm.declared.get(key)]:
            yield Breach(f"{evidence.protocol.name} requires a declared {' and '.join(undeclared)}", arm)
