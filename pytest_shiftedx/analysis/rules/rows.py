"""Rules about what an arm's rows hold."""

from collections.abc import Iterator

from pytest_shiftedx.analysis.arms import Arm, case_key, observation_key
from pytest_shiftedx.analysis.rules.rule import Breach, Evidence
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.text import excerpt, listed

# For an invalid row that names no rule.
INVALID_ROW = "invalid-row"
MISMATCH = "prompt-length-mismatch"
ZERO_TOOL_CALLS = "zero-tool-calls"
_SERVING = ("build", "template_sha256")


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
    # A few cases that were picked for having failed say nothing about the server.
    for arm in (arm for arm in evidence.arms if not arm.diagnostic):
        baselines = [baseline for baseline, candidate in evidence.pairs if candidate is arm]
        for lane, rows in arm.rows.items():
            if needing := _left_uncalled(arm, lane):
                graded = sum(row.outcome in GRADED for row in rows)
                found = f"{len(needing)} of the {graded} graded {lane} rows needed a tool call"
                advice = _why_no_calls(arm, lane, needing, baselines)
                yield Breach(f"{found}, and no reply held one", arm, lane, way_out=advice)


def calls_lost(baseline: Arm, candidate: Arm, lane: str) -> int:
    """Return in how many cases the baseline called a tool, if the candidate never did and is to blame.

    It is not to blame where the servers report another build or template.
    """
    if any(baseline.reported(fact) != candidate.reported(fact) for fact in _SERVING):
        return 0
    called = {case_key(row) for row in baseline.rows.get(lane, []) if row.telemetry.tool_call_messages}
    return len({observation_key(row) for row in _left_uncalled(candidate, lane) if case_key(row) in called})


def _left_uncalled(arm: Arm, lane: str) -> list[Row]:
    """Return the graded rows that needed a tool call, if the lane holds none at all."""
    rows = arm.rows.get(lane, [])
    needing = [row for row in rows if row.outcome in GRADED and _needs_call(row, arm)]
    # An agent may have called tools before its server failed. A missing count is another rule's.
    called = any(row.telemetry.tool_call_messages for row in rows)
    return needing if not called and any(row.telemetry.tool_call_messages == 0 for row in needing) else []


def _why_no_calls(arm: Arm, lane: str, needing: list[Row], baselines: list[Arm]) -> str | None:
    if baseline := next((each for each in baselines if calls_lost(each, arm, lane)), None):
        if all(map(arm.reported, _SERVING)):
            return (
                f"{baseline.name} made calls on the same build and template, so the model is the cause, "
                "and the cases that it lost count against it. Choose another."
            )
        return (
            f"{baseline.name} made calls, so the cases that were lost count against {arm.name}. "
            "The model is the cause, unless its server or template differs in a way that is not reported."
        )
    if (cut := sum(row.outcome == "truncated" for row in needing)) * 2 > len(needing):
        return (
            f"The output budget ran out before a call in {cut} of them. "
            "Raise it with --shiftedx-request=max_tokens=N, in a new run."
        )
    return None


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
