"""Reads values out of a server's JSON. One that is missing, mistyped or absurd reads as unknown."""

import json
from typing import Any

from pytest_shiftedx.errors import EndpointError

MAX_NESTING = 64
MAX_COUNT = 10**9
_DECODER = json.JSONDecoder(strict=False)


def parse(source: str) -> Any:
    """Raise ValueError if `source` is not JSON, and EndpointError if it is nested past the limit."""
    try:
        value = _DECODER.decode(source)
        too_deep = source.count("{") + source.count("[") > MAX_NESTING and _is_too_deep(value)
    except RecursionError:
        too_deep = True
    if too_deep:
        raise EndpointError(f"the reply is nested deeper than the limit of {MAX_NESTING} levels")
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def flag(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def number(value: Any, least: float, most: float) -> float | None:
    return float(value) if type(value) in (int, float) and least <= value <= most else None


def count(value: Any, most: int = MAX_COUNT) -> int | None:
    found = number(value, 0, most)
    return int(found) if found is not None and found.is_integer() else None


def counts(value: Any) -> list[int] | None:
    if not isinstance(value, list) or len(value) > 64:
        return None
    found = [item for item in map(count, value) if item is not None]
    return found if len(found) == len(value) else None


def rate(value: Any) -> float | None:
    """Tokens a second. Servers write 0 or 1,000,000 for a speed that they did not measure."""
    return number(value, 1e-6, 999_999)


def label(value: Any) -> str | None:
    """A short string, such as a name or a version."""
    return well_formed(value[:500]) if isinstance(value, str) and value else None


def well_formed(text: str) -> str:
    """Join the halves of surrogate pairs and replace lone ones, which no file can hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
