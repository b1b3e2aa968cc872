"""Reads the assertions in promptfoo's `__expected` columns as a key and a way to match it."""

import re
from collections.abc import Sequence
from typing import Any

from pytest_shiftedx.text import excerpt

COLUMN = re.compile(r"\s*__expected\d*\s*", re.IGNORECASE)
# Where the fields of a row list the types of its other assertions.
UNGRADED = "__ungraded"
_GRADED = re.compile(r"(not-)?(equals|regex|starts-with|i?contains(?:-any|-all)?):\s*(\S.*)", re.DOTALL)
# These are no answer in any column.
PLAIN_ASSERTION = re.compile(rf"{_GRADED.pattern}|llm-rubric:.*", re.DOTALL)
# promptfoo keeps adding types, so they are known by their shape.
_ASSERTION = re.compile(
    r"(?!https?:)[a-z][a-z0-9-]+(?:\([0-9.]+\))?:.*|[a-z][a-z-]{3,}\([0-9.]+\)|moderation|perplexity\S*"
    r"|(?:not-)?(?:is|contains|context|answer)-[a-z-]+",
    re.DOTALL,
)


def read_assertions(cells: Sequence[str]) -> dict[str, Any]:
    """Return `expected`, and `match` where it follows. A reply must meet all that can be graded."""
    read = {cell: _read(cell) for cell in cells}
    ungraded = [excerpt(re.split("[:(]", cell)[0], 40) for cell in cells if not read[cell]]
    return _key(list(filter(None, map(read.get, cells)))) | {UNGRADED: ungraded}


def _key(assertions: list[tuple[bool, str, list[str]]]) -> dict[str, Any]:
    match assertions:
        case []:
            return {}
        case [(False, "equals", values)]:
            return {"expected": values[0]}
        case [(False, "regex", values)]:
            return {"expected": values[0], "match": "regex"}
        case [(False, "contains" | "icontains" | "contains-any" | "icontains-any", values)]:
            return {"expected": values, "match": "contains"}
    return {"expected": r"\A" + "".join(_lookahead(*each) for each in assertions), "match": "regex"}


def _read(cell: str) -> tuple[bool, str, list[str]] | None:
    """Return whether the assertion is negated, its type and its values, if it can be graded."""
    found = _GRADED.fullmatch(cell)
    if found and not found[3].startswith("file://") and "{{" not in found[3]:
        values = found[3].split(",") if found[2].endswith(("-any", "-all")) else [found[3]]
        return bool(found[1]), found[2], [each.strip() for each in values if each.strip()]
    return None if _ASSERTION.fullmatch(cell) else (False, "equals", [cell])


def _lookahead(negated: bool, kind: str, values: list[str]) -> str:
    texts = values if kind == "regex" else list(map(re.escape, values))
    flags = "i" if kind.startswith("i") else ""
    if kind == "equals":
        pattern = rf"(?i:{texts[0]})\Z"
    elif kind == "starts-with":
        pattern = texts[0]
    else:
        each_of = texts if kind.endswith("-all") else ["|".join(texts)]
        pattern = "".join(rf"(?=[\s\S]*?(?{flags}:{each}))" for each in each_of)
    return f"(?{'!' if negated else '='}{pattern})"
