"""Finds JSON in a reply and compares it, in time that grows with the reply's length and no faster."""

import json
import re
from collections.abc import Iterator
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
_OBJECT = re.compile(r'\{\s*+["}]')
_OBJECT_OR_ARRAY = re.compile(r'\{\s*+["}]|\[')
_TOKEN = re.compile(r'[\s,:]*+(?:([{\[])|([}\]])|"(?:[^"\\]++|\\.)*+"|[-+.\w]++)', re.DOTALL)
_LATEX_TEXT = re.compile(r"\\(?:text(?:bf|it|tt|rm)?|math(?:bf|rm|tt))\s?\{([^{}]*+)\}")
_LATEX_SIGN = re.compile(r"\\(?:left|right)(?![a-z])|\\(?=[{}_%$&#])|\\[,;! ]")
_PYTHON = re.compile(r""""(?:[^"\\\n]|\\.)*+"|(?<!\w)'([^'"\n]*+)'|\b(True|False)\b""")


def fold(text: str) -> str:
    """Replace typographic quotes, dashes and spaces. Unlike NFKC, this never reads 18² as 182."""
    return text.translate(_PLAIN)


def without_latex(text: str) -> str:
    r"""Remove LaTeX's fonts, spacing and escapes: `\{\text{"a"}: 1{,}000\}` becomes `{"a": 1,000}`."""
    text = _LATEX_SIGN.sub(lambda sign: " " if sign[0] == "\\ " else "", text.replace("{,}", ","))
    return _LATEX_TEXT.sub(r"\1", text)


def relaxed(text: str) -> str:
    """Respell as JSON an object that is written in LaTeX, in Python or with curly quotes."""

    def respell(token: re.Match[str]) -> str:
        return token[2].lower() if token[2] else token[0] if token[1] is None else f'"{token[1]}"'

    return _PYTHON.sub(respell, without_latex(fold(text)))


def object_spans(text: str, arrays: bool = False) -> list[tuple[int, int]]:
    """Return where the outermost runs of JSON tokens between matching braces, or brackets, start and end."""
    spans: list[tuple[int, int]] = []
    position = 0
    while opening := (_OBJECT_OR_ARRAY if arrays else _OBJECT).search(text, position):
        position, starts = opening.start(), list[int]()
        while len(starts) <= MAX_DEPTH and (token := _TOKEN.match(text, position)):
            position = token.end()
            if token[1]:
                starts.append(position - 1)
            elif token[2] and (text[start := starts.pop()] == "{" or arrays):
                while spans and spans[-1][0] > start:
                    spans.pop()
                spans.append((start, position))
            if not starts:
                break
    return spans


def json_values(text: str, arrays: bool = False) -> Iterator[tuple[int, int, Any]]:
    """Yield the outermost JSON objects, or arrays too, after their start and end. Prose may surround them."""
    for start, end in object_spans(text, arrays):
        with suppress(ValueError):
            yield start, end, json.loads(text[start:end], strict=False)


def same_json(a: Any, b: Any) -> bool:
    """Compare by JSON type: true is not 1 and "3" is not 3, but 3.0 is."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_json, a, b))
    return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)
