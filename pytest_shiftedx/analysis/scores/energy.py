"""Integrates a power log over the time in which rows ran.

Idle draw is not subtracted, and a replaced attempt is not counted. Arms or lanes that ran at once each get
the shared time. Readings more than three median intervals apart, kept within 2 to 180 s, leave a gap. A
figure is unknown if gaps cover over a fifth of its time, or a row lies outside the log.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.records.agentic import agent_spans
from pytest_shiftedx.records.power_log import Energy, Meter, PowerLog
from pytest_shiftedx.records.row import Row

Window = tuple[float, float]
# Rows keep their times to the millisecond.
TOLERANCE_S = 0.001
# The share of the measured time that may lie in gaps of the log.
MAX_GAP_SHARE = 0.2


class _Unknown(Exception):
    """The message says why."""


def energy_of(rows: Iterable[Row], log: PowerLog) -> Energy:
    ran = [row for row in rows if row.outcome != "skipped"]
    correct = sum(row.outcome == "pass" for row in ran)
    notes = list(log.notes)
    whole = agent = None
    try:
        windows = [_window(row) for row in ran]
        whole, gaps = _watt_hours(windows, log)
        notes += gaps
        agent = _agent_watt_hours(ran, windows, log)
    except _Unknown as why:
        notes.insert(0, f"{'unknown' if whole is None else 'agent-only energy is unknown'}: {why}")
    return Energy(
        wh=whole,
        tasks=len(ran),
        correct=correct,
        wh_per_task=_per(whole, len(ran)),
        wh_per_correct_answer=_per(whole, correct),
        agent_only_wh=agent,
        agent_only_wh_per_task=_per(agent, len(ran)),
        agent_only_wh_per_correct_answer=_per(agent, correct),
        notes=notes,
    )


def shared_energy(arms: Sequence[Arm]) -> list[str]:
    """Return a note if lanes or arms ran at the same time: one log cannot tell their energy apart."""
    groups = [
        [_window(row) for row in rows if row.started_at and row.ended_at and row.ended_at > row.started_at]
        for arm in arms
        for rows in arm.rows.values()
    ]
    twice = sum(map(_seconds, groups)) - _seconds([window for group in groups for window in group])
    if twice < 1:
        return []
    return [f"Lanes or arms overlap for {twice:.0f} s, whose energy stands in each: do not add them up."]


def _seconds(windows: list[Window]) -> float:
    return sum(end - start for start, end in _merged(windows))


def _per(wh: float | None, count: int) -> float | None:
    return wh / count if wh is not None and count else None


def _window(row: Row) -> Window:
    if row.started_at is None or row.ended_at is None or row.ended_at < row.started_at:
        raise _Unknown(f"case {row.case_id} has no start and end")
    return row.started_at.timestamp(), row.ended_at.timestamp()


def _agent_watt_hours(rows: list[Row], windows: list[Window], log: PowerLog) -> float | None:
    """Only rows with a simulated user have an agent's share, and only if they ran one at a time."""
    spans = [agent_spans(row) for row in rows]
    if not any(spans):
        return None
    if None in spans:
        raise _Unknown("some rows do not time the agent's turns")
    if any(later[0] < earlier[1] - TOLERANCE_S for earlier, later in pairwise(sorted(windows))):
        raise _Unknown("simulations overlap, so one's agent ran beside another's user")
    turns = [
        (start + begin, min(start + finish, end))
        for (start, end), own in zip(windows, spans, strict=True)
        for begin, finish in own or ()
    ]
    return _watt_hours(turns, log)[0]


def _watt_hours(windows: list[Window], log: PowerLog) -> tuple[float, list[str]]:
    """Return the energy, and a note for each device whose readings have gaps."""
    if not windows:
        raise _Unknown("no case ran")
    merged = _merged(windows)
    joules = sum(_watt_seconds(meter, *window) for meter in log.meters for window in merged)
    return joules / 3600, [note for meter in log.meters if (note := _gaps(meter, merged))]


def _gaps(meter: Meter, windows: list[Window]) -> str | None:
    """Describe the log's gaps within the windows. Too much time in gaps leaves the energy unknown."""
    gaps = [
        (before, after, min(end, after) - max(start, before))
        for start, end in windows
        for index in _steps(meter, start, end)
        if (after := meter.times[index]) - (before := meter.times[index - 1]) > meter.max_gap_s + TOLERANCE_S
    ]
    if not gaps:
        return None
    before, after, _ = max(gaps, key=lambda gap: gap[1] - gap[0])
    missing, measured = sum(seconds for *_, seconds in gaps), _seconds(windows)
    text = (
        f"{missing:.0f} s of the {measured:.0f} s in which cases ran lie in gaps of the log; "
        f"the longest is a gap of {after - before:.0f} s, {_span(before, after)}"
    )
    if missing > MAX_GAP_SHARE * measured:
        raise _Unknown(f"{text}; --power-max-gap is {meter.max_gap_s:.0f} s")
    return f"{text}. The power is taken to run straight across them"


def _steps(meter: Meter, start: float, end: float) -> range:
    """Return the index of each reading that ends a step which the window touches."""
    return range(
        max(bisect_right(meter.times, start), 1), min(bisect_left(meter.times, end) + 1, len(meter.times))
    )


def _merged(windows: list[Window]) -> list[Window]:
    merged: list[Window] = []
    for start, end in sorted(windows):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _watt_seconds(meter: Meter, start: float, end: float) -> float:
    """Power runs in a straight line from each reading to the next."""
    times, watts = meter.times, meter.watts
    if not times:
        raise _Unknown("one of the log's devices has no reading")
    if start < times[0] - TOLERANCE_S or end > times[-1] + TOLERANCE_S:
        raise _Unknown(f"the log covers {_span(times[0], times[-1])}, but cases ran {_span(start, end)}")
    total = 0.0
    for index in _steps(meter, start, end):
        before, after = times[index - 1], times[index]
        low, high = max(start, before), min(end, after)
        share = ((low + high) / 2 - before) / (after - before)
        total += (watts[index - 1] * (1 - share) + watts[index] * share) * max(high - low, 0)
    return total


def _span(start: float, end: float) -> str:
    first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}" for time in (start, end))
    return f"from {first} to {last} UTC"
