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
_OPEN_ORDER = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2")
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
    for found in filter(None, map(_OPEN_ORDER.match, texts)):
        if max(int(found[1]), int(found[3])) > 12:
            return "day-first" if int(found[1]) > 12 else "month-first"
    return None


def read_moment(text: str, order: DateOrder | None) -> datetime:
    """Return the time, with a zone only if the text has one. A ValueError says what is wrong."""
    if _EPOCH.fullmatch(text := text.strip()):
        return _from_epoch(float(text.replace(",", ".")))
    if ":" not in text or len(text) > 64:
        raise ValueError("is neither a date with a time of day nor a Unix time")
    with suppress(ValueError):  # a log has millions of lines, and this is a hundred times as fast
        return datetime.fromisoformat(text.replace("/", "-"))
    from dateutil.parser import parse

    found = _OPEN_ORDER.match(text)
    if found and not order and found[2] != "." and int(found[1]) != int(found[3]):
        raise ValueError("may have the day or the month first; say which with --power-dates")
    # dateutil reads GMT+2 as POSIX does, two hours behind.
    text = re.sub(r"(?i)(?:utc|gmt)(?=[+-]\d)", "", text).replace("_", " ")
    with suppress(ValueError, OverflowError):
        moment = parse(text, dayfirst=bool(found) and order != "month-first", default=_NO_DATE, tzinfos=_zone)
        if moment.year != _NO_DATE.year:
            return moment
    raise ValueError("has no whole date and time, with English months and an offset as its zone")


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
