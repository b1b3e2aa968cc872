"""Reads dates and times as loggers and spreadsheets spell them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.text import excerpt

DateOrder = Literal["day-first", "month-first"]

_EPOCH = re.compile(r"\d{9,19}(?:[.,]\d+)?")
_DATE_FIRST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d),? (\d\d?):(\S+?)\s?([ap]m)?", re.IGNORECASE)


def find_zone(name: str) -> tzinfo:
    """Return the zone meant by UTC, an offset such as +01:00, or a name such as Europe/Berlin."""
    found = re.fullmatch(r"(?:z|utc|gmt)?(?:([+-])(\d\d?):?([0-5]\d)?)?", name.strip().lower())
    try:
        if not (found and name.strip()):
            return ZoneInfo(name.strip())
        span = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        return timezone(-span if found[1] == "-" else span)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{excerpt(name)!r} is not a time zone; give UTC, +01:00 or Europe/Berlin") from None


def in_zone(moment: datetime, zone: tzinfo | None) -> datetime | None:
    """Place a time without a zone in `zone`, or the machine's. None if clocks showed it twice or never."""
    if moment.tzinfo:
        return moment.astimezone(UTC)
    early, late = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return datetime.fromtimestamp(early, UTC) if early == late else None


def read_moment(text: str, order: DateOrder | None) -> datetime:
    """Return the time, with a zone only if the text has one. A ValueError says what is wrong."""
    text = text.strip()
    if _EPOCH.fullmatch(text):
        return _from_epoch(float(text.replace(",", ".")))
    if found := _DATE_FIRST.fullmatch(text):
        text = _as_iso(found, order)
    if ":" in text:
        with suppress(ValueError):
            # nvidia-smi writes 2026/03/14, and `date` puts a space before the offset.
            return datetime.fromisoformat(re.sub(" (?=[+-])", "", text.replace("/", "-")))
    raise ValueError("is neither a date and time such as 2026-03-14 15:04:05+01:00 nor a Unix time")


def _as_iso(found: re.Match[str], order: DateOrder | None) -> str:
    """Respell a time as a spreadsheet saves it. Only a date with points always has the day first."""
    first, mark, second, year, hour, rest, half = found.groups()
    if not order and mark != ".":
        raise ValueError("may have the day or the month first; say which with --power-dates")
    month, day = (first, second) if order == "month-first" else (second, first)
    hours = int(hour) % 12 + (12 if half.lower() == "pm" else 0) if half else int(hour)
    return f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2} {hours:02}:{rest}"


def _from_epoch(number: float) -> datetime:
    """Seconds, milli-, micro- and nanoseconds are told apart by size, for the years 2001 to 2128."""
    for scale in (1, 1e3, 1e6, 1e9):
        if 1e9 <= number / scale < 5e9:
            return datetime.fromtimestamp(number / scale, UTC)
    raise ValueError("is not a Unix time of this century")
