"""Keeps text from users, models and servers harmless and short where it is shown."""

import re
from collections.abc import Iterable, Sequence

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return `text` as one line, with anything that a terminal would obey written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def visible(text: str) -> str:
    """Return `text` for a page: lines and tabs are kept, and other control characters become escapes."""
    if text.isprintable():
        return text
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def excerpt(text: str, limit: int = 200) -> str:
    return printable(text if len(text) <= limit else text[: limit - 1] + "…")


def listed(names: Iterable[str], most: int = 8) -> str:
    """Return the first few of the distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(map(excerpt, distinct[:most])) + more


def shared_start(*texts: Sequence[str]) -> int:
    """Return how many letters, or words, all of them start with."""
    unlike = (place for place, each in enumerate(zip(*texts, strict=False)) if len(set(each)) > 1)
    return next(unlike, min(map(len, texts)))
