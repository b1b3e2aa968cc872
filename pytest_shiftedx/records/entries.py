"""Reads lists of entries that each have an id: cases, labels and predictions."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import OpenRecord
from pytest_shiftedx.records.files import parse_json, read_text, validate
from pytest_shiftedx.records.table import MAX_ENTRIES, read_table, refuse_more_than
from pytest_shiftedx.text import excerpt


class NumberLiteral(float):
    """Keeps a number's spelling, since 3.10 as an id or an expected answer is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def as_text(value: Any) -> Any:
    """Spell a number or a boolean as the file did. Anything else stays as it is."""
    if isinstance(value, NumberLiteral):
        return value.text
    return json.dumps(value, allow_nan=False) if isinstance(value, int | float) else value


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


# People write 7 and true without quotes.
SCALAR = BeforeValidator(as_text, json_schema_input_type=str | float | bool)
Text = Annotated[str, SCALAR]
Filled = Annotated[str, AfterValidator(_filled), SCALAR]


class Entry(OpenRecord):
    """Other keys and columns are the user's own business."""

    id: Filled


E = TypeVar("E", bound=Entry)
Placed = tuple[str, Any]


def is_table(path: Path, text: str) -> bool:
    """Whether a file is CSV or the like, and not JSON: by its name, or else by its first character."""
    suffix = path.suffix.lower()
    return suffix in (".csv", ".tsv") or not ("json" in suffix or text.lstrip()[:1] in ("[", "{"))


def read_entries(model: type[E], path: Path) -> list[E]:
    """Read a JSON list, JSON lines or a table."""
    text = read_text(path)
    rows = _table_rows(path, list(model.model_fields)) if is_table(path, text) else read_objects(path, text)
    return validate_entries(model, rows, path)


def read_objects(
    path: Path, text: str, most: int = MAX_ENTRIES, wrappers: Sequence[str] = (), shared: Sequence[str] = ()
) -> Iterator[Placed]:
    """Yield the items of JSON lines or of a JSON list, which may lie under one of the keys `wrappers`.

    With `shared`, the file may be any one object. Those of its keys that lie beside the list come first.
    """
    keys = "|".join(wrappers) or "(?!)"
    wrapper = re.match(
        rf'\s*+\{{(?:\s*+"[^"]*+"\s*+:\s*+(?:"[^"]*+"|[\w.]++),)*?\s*+"({keys})"\s*+:\s*+\[', text
    )
    # In JSON lines, such a key is one entry's own.
    if wrapper and re.search(r"\}[ \t]*+[\r\n]\s*+\{", text):
        wrapper = None
    if opening := wrapper or re.match(r"\s*+\[", text):
        refuse_more_than(most, _items(text, opening.end()), path)
        whole = parse_json(text, path, parse_float=NumberLiteral)
        return _unwrapped(whole, wrappers, shared)
    refuse_more_than(most, re.finditer(r"\S[^\r\n]*+", text), path)
    if shared and text.lstrip().startswith("{") and not re.search(r"\}[ \t]*+[\r\n]\s*+\{", text):
        return _unwrapped(parse_json(text, path, parse_float=NumberLiteral), wrappers, shared)
    return _json_lines(text, path)


def _unwrapped(whole: Any, wrappers: Sequence[str], shared: Sequence[str]) -> Iterator[Placed]:
    if isinstance(whole, dict):
        if not (lists := [whole[key] for key in whole if key in wrappers and isinstance(whole[key], list)]):
            yield "line 1", whole
            return
        if outer := {key: whole[key] for key in shared if whole.get(key)}:
            yield "its top", outer
        whole = lists[0]
    yield from ((f"item {number}", item) for number, item in enumerate(whole, 1))


def _items(text: str, position: int) -> Iterator[None]:
    """Step through a JSON list, so that a long one is refused before it is parsed. Faults are found later."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s,]*+")
    with suppress(ValueError, RecursionError):
        while start := gap.match(text, position):
            _, position = decoder.raw_decode(text, start.end())
            yield


def validate_entries(model: type[E], placed: Iterable[Placed], path: Path) -> list[E]:
    entries, places = [], dict[str, str]()
    for place, value in placed:
        if not isinstance(value, dict):
            raise InputError(f"{path}, {place}: must be an object with {', '.join(model.model_fields)}")
        # A key that is spelt exactly wins over one in other letter case.
        entry = validate(model, {column_key(key): value[key] for key in value} | value, f"{path}, {place}")
        if (first := places.setdefault(entry.id, place)) != place:
            raise InputError(f"{path}, {place}: duplicate id '{excerpt(entry.id)}', first used at {first}")
        entries.append(entry)
    return entries


def column_key(name: str) -> str:
    """Read "Latency (ms)" as latency_ms."""
    return "_".join(re.split(r"[\s()-]+", name.lower())).strip("_")


def _json_lines(text: str, path: Path) -> Iterator[Placed]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip() == "{":
            raise InputError(
                f"{path}, line {number}: must hold a JSON list, or one whole object on each line"
            )
        if line.strip():
            yield f"line {number}", parse_json(line, path, number, NumberLiteral)


def _table_rows(path: Path, keys: list[str]) -> Iterator[Placed]:
    wanted = f"the columns {', '.join(keys)}"
    table = read_table(path, lambda names: set(keys) <= set(map(column_key, names)), wanted)
    columns = list(map(column_key, table.columns))
    for key in keys:
        if columns.count(key) > 1:
            raise InputError(f"{path}: the header names the column {key} twice")
    for line, cells in table.rows:
        yield f"line {line}", {name: cell.strip() for name, cell in zip(columns, cells, strict=True)}
