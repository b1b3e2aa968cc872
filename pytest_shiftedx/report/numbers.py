"""How every report writes a number. What was not measured is the empty string, never a zero."""

import math
import re
from collections.abc import Callable

from pytest_shiftedx.records.summary import Interval

Format = Callable[[float | None], str]


def count(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def fraction(part: int, whole: int) -> str:
    return f"{part:,}/{whole:,}"


def percent(share: float | None) -> str:
    """Only all is 100.0%, and only none is 0.0%."""
    if share is None:
        return ""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def points(difference: float | None) -> str:
    """A difference between two shares, in percentage points."""
    return "" if difference is None else f"{difference * 100:+.1f}" if difference else "0.0"


def amount(value: float | None, unit: str = "") -> str:
    """Three significant digits, or all of those before the decimal point."""
    if value is None:
        return ""
    decimals = min(max(2 - math.floor(math.log10(abs(float(f"{value:.3g}")))), 0), 6) if value else 0
    return f"{value:,.{decimals}f} {unit}".rstrip()


def ece(error: float | None, sign: str = "") -> str:
    return "" if error is None else f"{error:{sign}z.4f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def p_value(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 999.5:
        return f"{milliseconds:.{0 if milliseconds >= 10 else 1}f} ms"
    return amount(milliseconds / 1000, "s")


def seconds(value: float | None) -> str:
    return duration(None if value is None else value * 1000)


def gibibytes(size: int | None) -> str:
    return "" if size is None else f"{size / (1 << 30):.2f} GiB"


def size(byte_count: int | None) -> str:
    """A file's size, in the decimal units that model hubs use."""
    if byte_count is None:
        return ""
    return amount(byte_count / 1e9, "GB") if byte_count >= 999.5e6 else amount(byte_count / 1e6, "MB")


def limit(byte_count: int | None) -> str:
    """A size that the user typed, which has no zeros to spare."""
    return re.sub(r"\.0+ ", " ", size(byte_count))


def span(interval: Interval | None, written: Format) -> str:
    if interval is None:
        return ""
    return f"{written(interval[0]).rstrip('%x')} to {written(interval[1])}"
