"""Reads dates and times as loggers and spreadsheets spell them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.text import excerpt

DateOrder = Literal["day-first", "month-first"]

_EPOCH = re.compile(r"\d{9,19}(?:[.,]\d+)?")
# A spreadsheet's count of days, in this century.
_SERIAL = re.compile(r"[4-6]\d{4}[.,]\d{5,20}")
_SERIAL_ZERO = datetime(1899, 12, 30)
_MAX_LENGTH = 64
_OPEN_ORDER = re.compile(r"(\d\d?)([/.-])(\d\d?)\2")
_NO_DATE = datetime(1, 1, 1)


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


def date_order_of(texts: Iterable[str]) -> DateOrder | None:
    """Return the order that some date, such as 25/12/2026, proves for all of them."""
    for text in texts:
        found = re.match(r"\s*(\d\d?)[/-](\d\d?)[/-]", text)
        if found and max(int(found[1]), int(found[2])) > 12:
            return "day-first" if int(found[1]) > 12 else "month-first"
    return None


def read_moment(text: str, order: DateOrder | None) -> datetime:
    """Return the time, with a zone only if the text has one. A ValueError says what is wrong."""
    text = text.strip()
    if _EPOCH.fullmatch(text):
        return _from_epoch(float(text.replace(",", ".")))
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(milliseconds=round(float(text.replace(",", ".")) * 86_400_000))
    if ":" not in text or len(text) > _MAX_LENGTH:
        raise ValueError("is neither a date with a time of day nor a Unix time")
    with suppress(ValueError):  # a log has millions of lines, and this is a hundred times as fast
        return datetime.fromisoformat(text.replace("/", "-"))
    return _from_words(text, _is_day_first(text, order))


def _is_day_first(text: str, order: DateOrder | None) -> bool:
    found = _OPEN_ORDER.match(text)
    if found and not order and found[2] != "." and int(found[1]) != int(found[3]):
        raise ValueError("may have the day or the month first; say which with --power-dates")
    return bool(found) and order != "month-first"


def _from_words(text: str, day_first: bool) -> datetime:
    from dateutil.parser import parse

    # dateutil reads GMT+2 as POSIX does, two hours behind.
    text = re.sub(r"(?i)(?:utc|gmt)(?=[+-]\d)", "", text).replace("_", " ")
    try:
        moment = parse(text, dayfirst=day_first, default=_NO_DATE, tzinfos=_zone)
    except (ValueError, OverflowError):
        raise ValueError(
            "has no valid date and time, with English months and an offset as its zone"
        ) from None
    if moment.year == _NO_DATE.year:
        raise ValueError("has no whole date")
    return moment


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """A name such as CST or IST stands for several zones."""
    if name and offset is None:
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _from_epoch(number: float) -> datetime:
    """Seconds, milli-, micro- and nanoseconds are told apart by size, for the years 2001 to 2128."""
    for scale in (1, 1e3, 1e6, 1e9):
        if 1e9 <= number / scale < 5e9:
            return datetime.fromtimestamp(number / scale, UTC)
    raise ValueError("is not a Unix time of this century")
