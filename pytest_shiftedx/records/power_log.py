"""Reads a CSV of time and watts, as smart plugs and nvidia-smi write it.

- Layout: comma, semicolon, tab or |; lines above the header; other columns; any order of rows.
- Time: a column such as time, timestamp or last_changed, or a date and a time column. It may hold ISO 8601,
  local spellings, English month names, Unix time from s to ns, or a spreadsheet's day count.
- Power: a column such as watts, Power (W), apower, power.draw [W] or Home Assistant's state, in W, kW or
  mW. An empty cell, [N/A] or unavailable is no reading, and never 0.
- Devices: told apart by a column such as index, uuid, entity_id or device, and added up. Without one,
  nvidia-smi's GPUs are told apart by their place among lines written within 50 ms.

Readings in the hour that a change of the clocks repeats are left out, unless they carry an offset. A value
such as 1.200 is refused where its column does not show the decimal mark, as are two different readings of
one device at one time.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
_NO_READING = re.compile(r"|-+|\[.*\]|#?n/?a|nan|null|none|unknown|unavailable|offline|err!")
_READING = re.compile(r"\+?([\d.,][\d.,]{0,30}(?:e[+-]?\d\d?)?)([a-z]*)")


def read_watts(table: Table, place: int, path: Path) -> list[float | None]:
    """Return each row's watts, or None where the logger says that it had no reading."""
    unit = next((UNITS[word] for word in re.findall("[a-z]+", table.columns[place]) if word in UNITS), 1.0)
    texts = [re.sub(r"[\s'\u2019]", "", cells[place].lower()) for _, cells in table.rows]
    found = [_READING.fullmatch(text) for text in texts]
    mark = _decimal_mark([reading[1] for reading in found if reading], table.separator)
    watts: list[float | None] = []
    for (line, cells), text, reading in zip(table.rows, texts, found, strict=True):
        try:
            watts.append(None if _NO_READING.fullmatch(text) else _watts(reading, mark, unit))
        except ValueError as error:
            raise InputError(
                f"{path}, line {line}: the power {excerpt(cells[place], 40)!r} {error}"
            ) from None
    return watts


def _decimal_mark(numbers: list[str], separator: str) -> str | None:
    """Return the mark that the column proves. None if its only marks may as well group thousands."""
    marked = [number for number in numbers if "." in number or "," in number]
    for number in marked:
        if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number):
            return max(".,", key=number.rfind)
    may_be_thousands = separator == ";" and len(marked) < len(numbers)
    return None if marked and (may_be_thousands or any("," in number for number in marked)) else "."


def _watts(reading: re.Match[str] | None, mark: str | None, unit: float) -> float:
    if reading is None or reading[2] not in ("", *UNITS):
        raise ValueError("is not a number of W, kW or mW, zero or more")
    if mark is None and not reading[1].isdigit():
        raise ValueError("may have a decimal mark or a thousands separator; save it as 1234 or 1.2340")
    whole, _, fraction = reading[1].partition(mark or ".")
    if not re.fullmatch(r"\d*(?:e.*)?|\d{1,3}(?:[.,]\d{3})+", whole) or {".", ","} & set(fraction):
        raise ValueError(f"does not use the decimal mark of the other lines, {mark!r}")
    number = re.sub("[.,]", "", whole) + (f".{fraction}" if fraction else "")
    if not number or (watts := float(number) * UNITS.get(reading[2], unit)) > MAX_WATTS:
        raise ValueError("is not a number of watts below a million")
    return watts


# Unless the user says otherwise, readings further apart than this many usual intervals leave a gap.
GAP_INTERVALS = 3
GAP_BOUNDS_S = (2.0, 180.0)
# nvidia-smi writes the lines of all its GPUs within a moment.
ROUND_S = 0.05
MAX_GPUS = 16
_NVIDIA_TIME = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}")
_UNNAMED = "?"

_TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "epoch", "unix", "changed", "updated", "utc"}
_POWER_WORDS = {"power", "apower", "wattage", "activepower", *UNITS}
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
        path,
        lambda names: bool(_time_columns(names) and _power_columns(names, named)),
        wanted,
        _nvidia_columns,
    )
    table = _with_gpu_index(table)
    places = _the_power_columns(table, named, path)
    times, notes = _read_times(table, path, zone, date_order)
    series = [readings for power in places for readings in _by_device(table, times, power, path)]
    meters = [_meter(readings, max_gap_s, path) for readings in series]
    if all(len(meter.times) < 2 for meter in meters):
        raise InputError(f"{path}: holds fewer than two readings of power")
    if len(meters) > 1:
        notes.append(f"the power of {len(meters)} devices is added up")
    return PowerLog(meters, notes)


def _nvidia_columns(cells: list[str]) -> list[str] | None:
    """Name the columns of nvidia-smi's csv,noheader, which writes watts alone with two decimals."""
    times = [place for place, cell in enumerate(cells) if _NVIDIA_TIME.fullmatch(cell)]
    power = [place for place, cell in enumerate(cells) if re.fullmatch(r"\d+\.\d\d(?: w)?", cell)]
    if not (times and power):
        return None
    names = {times[0]: "timestamp"} | {place: f"power.draw {place + 1}" for place in power}
    return [names.get(place, _UNNAMED) for place in range(len(cells))]


def _with_gpu_index(table: Table) -> Table:
    """Name the column of a log without a header that counts 0, 1, ... over and over."""
    for place in (place for place, name in enumerate(table.columns) if name == _UNNAMED):
        values = [cells[place].strip() for _, cells in table.rows]
        gpus = len(set(values))
        if gpus > 1 and all(value == str(number % gpus) for number, value in enumerate(values)):
            return replace(table, columns=[*table.columns[:place], "index", *table.columns[place + 1 :]])
    return table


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


def _the_power_columns(table: Table, named: list[str], path: Path) -> list[int]:
    places = _power_columns(table.columns, named)
    if len(places) != (len(named) or 1):
        names = excerpt(", ".join(repr(table.columns[place]) for place in _power_columns(table.columns, [])))
        raise InputError(
            f"{path}: these columns may hold the power: {names}; name each one to add up with --power-column"
        )
    return places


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


def _by_device(table: Table, times: list[float | None], power: int, path: Path) -> list[list[_Reading]]:
    named = [place for place, name in enumerate(table.columns) if name and _DEVICE_COLUMN.fullmatch(name)]
    # A column that never repeats a value numbers the lines.
    ids = [place for place in named if len({cells[place] for _, cells in table.rows}) < len(table.rows)]
    unique = [place for place in ids if table.columns[place].endswith(("index", "id"))]
    ids = [place for place in ids if not (unique and table.columns[place].endswith("name"))]
    devices: dict[tuple[str, ...], list[_Reading]] = {}
    for (line, cells), time, watts in zip(table.rows, times, read_watts(table, power, path), strict=True):
        if time is not None:
            device = tuple(cells[place].strip().lower() for place in ids)
            devices.setdefault(device, []).append(_Reading(time, watts, line))
    if unique or not table.columns[power].startswith("power.draw"):
        return list(devices.values())
    return [gpu for readings in devices.values() for gpu in _split_gpus(readings, path)]


def _split_gpus(readings: list[_Reading], path: Path) -> list[list[_Reading]]:
    """Without an index, each GPU is known by its place in a round of lines."""
    rounds = [[readings[0]]]
    for earlier, later in pairwise(readings):
        if abs(later.time - earlier.time) > ROUND_S:
            rounds.append([])
        rounds[-1].append(later)
    gpus = Counter(map(len, rounds)).most_common(1)[0][0]
    if not 1 < gpus <= MAX_GPUS:
        return [readings]
    if odd := [lines for lines in rounds[:-1] if len(lines) != gpus]:
        raise InputError(
            f"{path}, line {odd[0][0].line}: most times have {gpus} readings, but this has {len(odd[0])}, "
            "so the GPUs cannot be told apart; add index to nvidia-smi's --query-gpu"
        )
    return [[lines[gpu] for lines in rounds if gpu < len(lines)] for gpu in range(gpus)]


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
