"""Reads a CSV of time and watts, as smart plugs, Home Assistant and nvidia-smi --format=csv write it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.clock import DateOrder, date_order_of, in_zone, read_moment
from pytest_shiftedx.records.table import Table, read_table
from pytest_shiftedx.text import excerpt

MAX_WATTS = 1e6
UNITS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "kw": 1e3, "kilowatts": 1e3, "mw": 1e-3, "milliwatts": 1e-3}
# Unless the user says otherwise, readings further apart than this many usual intervals leave a gap.
GAP_INTERVALS = 3
GAP_BOUNDS_S = (2.0, 180.0)
# nvidia-smi writes the lines of all its GPUs within a moment.
ROUND_S = 0.05

_NO_READING = re.compile(r"|-+|\[.*\]|#?n/?a|nan|null|none|unknown|unavailable|offline")
_READING = re.compile(rf"(\d+(?:[.,]\d+)?(?:e[+-]?\d\d?)?)\s?({'|'.join(UNITS)})?")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "epoch", "unix", "changed", "updated", "utc"}
_POWER_WORDS = {"power", "apower", "wattage", *UNITS}
_NOT_DRAW = {"limit", "factor", "apparent", "reactive", "management", "wh", "kwh", "va", "var", "min", "max"}
_DEVICE_COLUMN = re.compile(
    r"(?:(?:device|entity|gpu|plug|sensor|meter|channel|outlet|pci)[ _.]?)?"
    r"(?:index|id|uuid|bus_id|serial|name)?"
)


class Energy(Record):
    """What the metered devices drew while rows ran, idle draw included. Null is unknown."""

    wh: NonNegativeFloat | None
    tasks: NonNegativeInt
    """Attempts that ran, whatever their outcome."""
    correct: NonNegativeInt
    wh_per_task: NonNegativeFloat | None = None
    wh_per_correct_answer: NonNegativeFloat | None = None
    agent_only_wh: NonNegativeFloat | None = None
    """Without the turns of a simulated user and its tools."""
    agent_only_wh_per_task: NonNegativeFloat | None = None
    agent_only_wh_per_correct_answer: NonNegativeFloat | None = None
    notes: list[str] = []
    """Why a figure is unknown, and what was assumed."""


@dataclass(frozen=True)
class Meter:
    """One device's readings, in order of Unix time."""

    times: list[float]
    watts: list[float]
    max_gap_s: float


@dataclass(frozen=True)
class PowerLog:
    meters: list[Meter]
    """The power drawn is their sum."""
    notes: list[str]


class _Reading(NamedTuple):
    time: float
    watts: float | None
    line: int


def read_power_log(
    path: Path,
    *,
    zone: tzinfo | None = None,
    date_order: DateOrder | None = None,
    columns: Sequence[str] = (),
    max_gap_s: float | None = None,
) -> PowerLog:
    """`zone` is that of times which name none, and `columns` are those whose power is added up."""
    named = list(dict.fromkeys(column.strip().lower() for column in columns))
    wanted = f"a time column and {' and '.join(map(repr, columns)) or 'a power column, such as time,watts'}"
    table = read_table(
        path, lambda names: bool(_time_columns(names) and _power_columns(names, named)), wanted
    )
    places = _power_columns(table.columns, named)
    if len(places) != (len(named) or 1):
        names = excerpt(", ".join(repr(table.columns[place]) for place in places))
        raise InputError(
            f"{path}: these columns may hold the power: {names}; name each one to add up with --power-column"
        )
    times, notes = _read_times(table, path, zone, date_order)
    series = [readings for power in places for readings in _by_device(table, times, power, path)]
    meters = [_meter(readings, max_gap_s, path) for readings in series]
    if all(len(meter.times) < 2 for meter in meters):
        raise InputError(f"{path}: holds fewer than two readings of power")
    if len(meters) > 1:
        notes.append(f"the power of {len(meters)} devices is added up")
    return PowerLog(meters, notes)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name))


def _time_columns(names: list[str]) -> list[int]:
    """One column, or a date column and a time column."""
    words = dict(enumerate(map(_words, names)))
    places = [place for place in words if words[place] & _TIME_WORDS and "elapsed" not in words[place]]
    dates = [place for place in places if "date" in words[place] and "time" not in names[place]]
    others = [place for place in places if place not in dates]
    clocks = [place for place in others if words[place] & {"time", "date"} == {"time"}]
    if dates and clocks:
        return [dates[0], clocks[0]]
    return (others or dates)[:1]


def _power_columns(names: list[str], named: list[str]) -> list[int]:
    if named:
        return [place for place, name in enumerate(names) if name in named] if {*named} <= {*names} else []
    if {"entity_id", "state"} <= set(names):  # Home Assistant's history
        return [names.index("state")]
    times = _time_columns(names)
    words = {place: _words(name) for place, name in enumerate(names) if place not in times}
    return [place for place, found in words.items() if found & _POWER_WORDS and not found & _NOT_DRAW]


def _read_times(
    table: Table, path: Path, zone: tzinfo | None, order: DateOrder | None
) -> tuple[list[float | None], list[str]]:
    places = _time_columns(table.columns)
    texts = [" ".join(cells[place] for place in places) for _, cells in table.rows]
    order = order or date_order_of(texts)
    if any("utc" in _words(table.columns[place]) for place in places):
        zone = UTC
    times: list[float | None] = []
    notes: list[str] = []
    for (line, _), text in zip(table.rows, texts, strict=True):
        try:
            moment = read_moment(text, order)
            placed = in_zone(moment, zone)
        except (ValueError, OverflowError) as error:
            # A logger that was killed leaves half a line, and a spreadsheet may end with a total.
            if len(times) == len(texts) - 1 > 1:
                return [*times, None], [*notes, f"the log's last line, {line}, has no time and is left out"]
            raise InputError(f"{path}, line {line}: the time {excerpt(text, 60)!r} {error}") from None
        if placed and not (notes or moment.tzinfo or zone):
            notes.append(
                f"the log names no time zone, so this machine's was used ({placed.astimezone():UTC%z}); "
                "give another with --power-timezone"
            )
        times.append(placed.timestamp() if placed else None)
    return times, notes


def _read_watts(table: Table, place: int, path: Path) -> list[float | None]:
    """Return each row's watts, or None where the logger says that it had no reading."""
    unit = next((UNITS[word] for word in re.findall("[a-z]+", table.columns[place]) if word in UNITS), 1.0)
    texts = [cells[place].strip().lower() for _, cells in table.rows]
    numbers = {found[1] for text in texts if (found := _READING.fullmatch(text))}
    # A value such as 12,5 proves the decimal mark. Semicolons hint at a decimal comma, so nothing is assumed.
    shown = {
        mark for each in numbers if not _MAY_BE_THOUSANDS.fullmatch(each) for mark in ".," if mark in each
    }
    mark = min(shown, default=None if table.separator == ";" else ".")
    watts: list[float | None] = []
    for (line, _), text in zip(table.rows, texts, strict=True):
        try:
            watts.append(None if _NO_READING.fullmatch(text) else _watts(text, mark, unit))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: the power {excerpt(text, 40)!r} {error}") from None
    return watts


def _watts(text: str, mark: str | None, unit: float) -> float:
    if not (found := _READING.fullmatch(text)):
        raise ValueError("is not a number of W, kW or mW, zero or more, with no thousands separator")
    if {".", ","}.intersection(found[1]) - {mark}:
        raise ValueError("may have a thousands separator, or not the decimal mark of the other lines")
    if (watts := float(found[1].replace(",", ".")) * UNITS.get(found[2], unit)) > MAX_WATTS:
        raise ValueError("is not a number of watts below a million")
    return watts


def _by_device(table: Table, times: list[float | None], power: int, path: Path) -> list[list[_Reading]]:
    named = [place for place, name in enumerate(table.columns) if name and _DEVICE_COLUMN.fullmatch(name)]
    # A column that never repeats a value numbers the lines.
    ids = [place for place in named if len({cells[place] for _, cells in table.rows}) < len(table.rows)]
    may_mix_gpus = table.columns[power].startswith("power.draw") and {table.columns[at] for at in ids} <= {
        "name"
    }
    devices: dict[tuple[str, ...], list[_Reading]] = {}
    for (line, cells), time, watts in zip(table.rows, times, _read_watts(table, power, path), strict=True):
        if time is not None:
            readings = devices.setdefault(tuple(cells[place].strip().lower() for place in ids), [])
            if may_mix_gpus and readings and abs(time - readings[-1].time) <= ROUND_S:
                raise InputError(
                    f"{path}, line {line}: may be another GPU's; add index to nvidia-smi's --query-gpu"
                )
            readings.append(_Reading(time, watts, line))
    return list(devices.values())


def _meter(readings: list[_Reading], max_gap_s: float | None, path: Path) -> Meter:
    known: dict[float, float] = {}
    for time, watts, line in readings:
        if watts is not None and known.setdefault(time, watts) != watts:
            raise InputError(
                f"{path}, line {line}: is a second, different reading for one time; "
                "add a device column if it is another device's, or else save the times more precisely"
            )
    if max_gap_s is None:
        steps = [
            later - earlier for earlier, later in pairwise(sorted({reading.time for reading in readings}))
        ]
        max_gap_s = min(max(GAP_INTERVALS * median_low(steps or [0]), GAP_BOUNDS_S[0]), GAP_BOUNDS_S[1])
    times = sorted(known)
    return Meter(times, [known[time] for time in times], max_gap_s)
