"""Finds JSON in a reply and compares it, in time that grows with the reply's length and no faster."""

import json
import re
from contextlib import suppress
from typing import Any

MAX_DEPTH = 32

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000", " ")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # full-width forms
)
_OPENING = re.compile(r'\{\s*+["}]')
_TOKEN = re.compile(r'[\s,:]*+(?:([{\[])|([}\]])|"(?:[^"\\]++|\\.)*+"|[-+.\w]++)', re.DOTALL)


def fold(text: str) -> str:
    """Replace typographic quotes, dashes and spaces. Unlike NFKC, this never reads 18² as 182."""
    return text.translate(_PLAIN)


def object_spans(text: str) -> list[tuple[int, int]]:
    """Return where the outermost runs of JSON tokens between matching braces start and end."""
    spans: list[tuple[int, int]] = []
    position = 0
    while opening := _OPENING.search(text, position):
        position, starts = opening.start(), list[int]()
        while len(starts) <= MAX_DEPTH and (token := _TOKEN.match(text, position)):
            position = token.end()
            if token[1]:
                starts.append(position - 1)
            elif token[2] and text[start := starts.pop()] == "{":
                while spans and spans[-1][0] > start:
                    spans.pop()
                spans.append((start, position))
            if not starts:
                break
    return spans


def json_objects(text: str) -> list[dict[str, Any]]:
    """Return the outermost JSON objects in `text`, whatever prose or fences surround them."""
    found = []
    for start, end in object_spans(text):
        with suppress(ValueError):
            found.append(json.loads(text[start:end], strict=False))
    return found


def same_json(a: Any, b: Any) -> bool:
    """Compare by JSON type: true is not 1 and "3" is not 3, but 3.0 is."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_json, a, b))
    return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)
