"""The agentic lane's figures. They need a row's counters only, never its transcript.

Time and turns are flagged if under 90% of calls were valid, since they then say more about formatting than
about work.
"""

from collections.abc import Iterable, Sequence

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.agentic import AgenticCounters, AgenticFigures, Ratio
from pytest_shiftedx.records.manifest import AgenticProfile
from pytest_shiftedx.records.row import GRADED, Row

MIN_TOOL_CALL_SUCCESS = 0.9


def agentic_figures(rows: Iterable[Row]) -> AgenticFigures:
    """`rows` are the standing agentic rows of one arm. Skipped and invalid ones count nowhere."""
    rows = list(rows)
    attempts = [row for row in rows if row.outcome in GRADED or row.outcome == "error"]
    graded = [row for row in attempts if row.outcome in GRADED]
    counters = [AgenticCounters.of(row) for row in attempts]
    correct = [counted for row, counted in zip(attempts, counters, strict=True) if row.passed]
    is_counted = all(row.metadata.keys() & {"turns", "emitted_calls"} for row in graded)

    def count(counter: str, among: Sequence[AgenticCounters] = counters) -> int | None:
        values = [getattr(counted, counter) for counted in among]
        return sum(values) if is_counted and None not in values else None

    emitted, failed = count("emitted_calls"), count("failed_calls")
    valid = None if emitted is None or failed is None else emitted - failed
    success = _ratio(valid, emitted or 0, "valid calls / emitted calls")
    messages = _total(row.telemetry.tool_call_messages for row in _measured(attempts, "tool_call_messages"))
    return AgenticFigures(
        profile=_profile(rows),
        graded=len(graded),
        passed=len(correct),
        errors=len(attempts) - len(graded),
        # Misses cost time too: leaving them out would flatter a model that solves only the quick cases.
        time_to_correct_answer_s=_ratio(
            _total(row.telemetry.wall_s for row in graded),
            len(correct),
            "seconds of all graded attempts / correct answers",
        ),
        loops_to_done=_ratio(
            _total(counted.turns for counted in correct),
            len(correct),
            "model turns of correct attempts / correct answers",
        ),
        tool_call_success=success,
        min_tool_call_success=MIN_TOOL_CALL_SUCCESS,
        tool_call_gate=None if valid is None else (success.value or 0) >= MIN_TOOL_CALL_SUCCESS,
        tool_call_messages=None if messages is None else int(messages),
        emitted_calls=emitted,
        dispatched_calls=count("dispatched_calls"),
        forbidden_calls=count("forbidden_calls"),
        blocked_duplicates=count("blocked_duplicates"),
        blocked_stalls=count("blocked_stalls"),
        correction_turns=count("correction_turns"),
        projections=count("projected"),
        projected_passes=count("projected", correct),
        wall_s=_total(row.telemetry.wall_s for row in _measured(attempts, "wall_s")),
        decode_tok_s=_decode_speed(attempts),
    )


def _profile(rows: Sequence[Row]) -> AgenticProfile:
    profiles = sorted({AgenticCounters.of(row).agentic_control_profile for row in rows})
    if len(profiles) > 1:
        raise InputError(
            f"the agentic rows of {rows[0].label!r} were made under both {' and '.join(profiles)}, "
            "which are never counted together; give each run its own label"
        )
    return profiles[0] if profiles else "baseline"


def _measured(rows: Sequence[Row], field: str) -> list[Row]:
    """Leave out the errors that came before anything was measured."""
    return [row for row in rows if row.outcome in GRADED or getattr(row.telemetry, field) is not None]


def _total(values: Iterable[float | None]) -> float | None:
    """One unknown part makes the total unknown, not smaller."""
    parts = list(values)
    return sum(filter(None, parts)) if parts and None not in parts else None


def _ratio(total: float | None, denominator: int, meaning: str) -> Ratio:
    value = total / denominator if total is not None and denominator else None
    return Ratio(value=value, total=total, denominator=denominator, meaning=meaning)


def _decode_speed(rows: Sequence[Row]) -> float | None:
    timed = [
        (tokens, speed)
        for row in rows
        if (tokens := row.telemetry.completion_tokens) and (speed := row.telemetry.decode_tok_s)
    ]
    seconds = sum(tokens / speed for tokens, speed in timed)
    return sum(tokens for tokens, _ in timed) / seconds if seconds else None
