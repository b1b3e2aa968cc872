"""Reads the rows of the user's own cases, in our layout or in that of a public question set."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records import promptfoo
from pytest_shiftedx.records.containers import sheets_of, streams_of
from pytest_shiftedx.records.custom_cases import (
    MAX_CASES,
    SHORT_REPLY,
    CustomCase,
    Match,
    calls_in,
    is_json_container,
    is_small_talk,
)
from pytest_shiftedx.records.entries import Placed, as_text, column_key, is_table, read_objects
from pytest_shiftedx.records.files import read_text, validate
from pytest_shiftedx.records.table import NoHeader, read_table
from pytest_shiftedx.text import excerpt, listed

OPTION = "--shiftedx-column"
NO_COLUMN = "none"
# For each field, the names that other layouts give it. A column with the field's own name comes first.
OTHER_NAMES: dict[str, tuple[str, ...]] = {
    "id": (),
    "prompt": ("question.stem", "question_stem", "question", "problem", "input", "query", "instruction"),
    "expected": (
        "answer",
        "answers",
        "answerkey",
        "ideal",
        "target",
        "gold",
        "expected_answer",
        "expected_output",
    ),
    "system": ("system_prompt",),
    "messages": (),
    "tools": (),
    "choices": ("question.choices", "options"),
    "match": (),
    "critical": (),
    "family": ("subject",),
    "group": (),
}
# Choices in columns of their own.
_SERIES = [
    [form.format(each) for each in labels]
    for form in ("{}", "choice_{}", "option_{}", "choice{}", "option{}")
    for labels in (ascii_lowercase, range(1, 27))
    if (form, labels) != ("{}", range(1, 27))
]
# MMLU's own files have no header.
_MMLU = ["question", "a", "b", "c", "d", "answer"]
_WORKED_ANSWER = re.compile(r"(?:\A|\s)#### *([^\n]+?)\s*\Z")
_VARIABLE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
# A row that has only these gives them to the rows after it.
SHARED = ("system", "system_prompt", "tools")
_LABELS = ("id", "family", "group", "critical", "match")
# Where a row holds the cells of promptfoo's columns. No column gets this name.
_ASSERTIONS = "__expected"
# Where a row holds the prompt that a template has made.
_FILLED = "template"
_KEY_NAMES = ("expected", _ASSERTIONS, *OTHER_NAMES["expected"])
_PROMPT_NAMES = {"prompt", *OTHER_NAMES["prompt"]}

Fields = dict[str, Any]
Columns = dict[str, list[str]]


class PlacedCase(NamedTuple):
    place: str
    has_id: bool
    case: CustomCase


class Rows(NamedTuple):
    cases: list[PlacedCase]
    columns: Columns
    unused: list[str]
    notes: list[str]


def records_of(path: Path, named: Mapping[str, str], notes: list[str]) -> tuple[Iterable[Placed], bool]:
    """Return a file's records, and whether they are a table's, in which every value is text."""
    if path.suffix.lower() == ".parquet":
        return next(streams_of(path)).read(1), False
    if path.suffix.lower() == ".xlsx":
        return _sheet_rows(path, named, notes), True
    if is_table(path, text := read_text(path)):
        return _table_rows(path, text, named), True
    return read_objects(
        path, text, MAX_CASES, ("cases", "data", "examples", "questions", "tests"), SHARED
    ), False


def read_rows(
    path: Path, records: Sequence[Placed], match: Match | None, named: Mapping[str, str], tabular: bool
) -> Rows:
    """`match` is for rows that give none, and `named` has the columns that the user named."""
    rows = [(place, _flat(value, f"{path}, {place}")) for place, value in records]
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    variables = list(map(column_key, _VARIABLE.findall(named.get("prompt", ""))))
    if missing := [each for each in variables if each not in names]:
        raise InputError(
            f"{path}: {OPTION}=prompt: there is no column {excerpt(missing[0])!r}; it has {listed(names)}"
        )
    if variables:
        for _, row in rows:
            row[_FILLED] = _filled(named["prompt"], row)
        names, named = (
            [*(each for each in names if each not in variables), _FILLED],
            {**named, "prompt": _FILLED},
        )
    columns = _choose_columns(path, names, named)
    placed, ungraded = [], list[tuple[str, str]]()
    for place, row in rows:
        try:
            placed.append((place, fields := _fields(row, columns, match, tabular, "expected" not in named)))
        except ValueError as error:
            raise InputError(f"{path}, {place}: {error}") from None
        ungraded += [(place, each) for each in fields.pop(promptfoo.UNGRADED, ())]
    _letter_answers(path, placed)
    used = {name.partition(".")[0] for each in columns.values() for name in each}
    cases = [
        PlacedCase(f"{path}, {place}", "id" in fields, validate(CustomCase, fields, f"{path}, {place}"))
        for place, fields in placed
    ]
    kinds = listed(kind for _, kind in ungraded)
    notes = (
        [f"{len(ungraded):,} of promptfoo's assertions cannot be graded: {kinds} (first at {ungraded[0][0]})"]
        if ungraded
        else []
    )
    unused = [name for name in names if name and "." not in name and name not in (*used, "item")]
    return Rows(cases, columns, unused, notes)


def has_key(record: Fields, named: Mapping[str, str]) -> bool:
    names = [column_key(named["expected"]).partition(".")[0]] if "expected" in named else _KEY_NAMES
    return any(value not in (None, "") and _column(key) in names for key, value in record.items())


def is_case(record: Any, named: Mapping[str, str]) -> bool:
    return isinstance(record, dict) and (
        has_key(record, named) or not _PROMPT_NAMES.isdisjoint(map(_column, record))
    )


def is_own_row(record: Fields, named: Mapping[str, str]) -> bool:
    """Whether a record has a key beside its question."""
    return has_key(record, named) and not {"messages", *_PROMPT_NAMES}.isdisjoint(map(_column, record))


def example(
    messages: list[Fields], tools: list[Fields], record: Fields, match: Match | None, named: Mapping[str, str]
) -> CustomCase | None:
    """Return a fine-tuning row as a case, whose key is its last answer if that is short."""
    row = {key: record[key] for key in _LABELS if key in record} | {
        "messages": list(messages),
        "tools": tools,
    }
    with suppress(ValueError):
        return CustomCase.model_validate(
            _fields(row, {key: [key] for key in row}, match, False, "expected" not in named)
        )
    return None


def _column(name: str) -> str:
    return _ASSERTIONS if promptfoo.COLUMN.fullmatch(name) else column_key(name)


def _filled(template: str, row: Fields) -> str:
    def value(found: re.Match[str]) -> str:
        cell = as_text(row.get(column_key(found[1]), ""))
        return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)

    return _VARIABLE.sub(value, template)


def _sheet_rows(path: Path, named: Mapping[str, str], notes: list[str]) -> list[Placed]:
    """Read the first sheet that has a header."""
    sheets, faults = {name: text for name, text in sheets_of(path).items() if text.strip(",\n")}, []
    for name, text in sheets.items():
        try:
            rows = list(_table_rows(path, text, named))
        except NoHeader as error:
            faults.append(error)
            continue
        notes += (
            [f"sheets not read: {listed(each for each in sheets if each != name)}"] if len(sheets) > 1 else []
        )
        return rows
    raise faults[0] if faults else InputError(f"{path}: holds no cases")


def _table_rows(path: Path, text: str, named: Mapping[str, str]) -> Iterator[Placed]:
    asking = {column_key(named.get(field, field)) for field in ("prompt", "messages")}
    asking |= set(map(column_key, _VARIABLE.findall(named.get("prompt", ""))))
    asking |= set() if "prompt" in named else {*OTHER_NAMES["prompt"], _ASSERTIONS}

    def is_header(names: list[str]) -> bool:
        return not asking.isdisjoint(map(_column, names))

    def without_header(cells: list[str]) -> list[str] | None:
        is_mmlu = len(cells) == len(_MMLU) and cells[-1] in ("a", "b", "c", "d") and " " in cells[0]
        return _MMLU if is_mmlu and not named and not is_header(cells) else None

    wanted = (
        f"the column {named['prompt']}" if "prompt" in named else f"the prompt (use {OPTION}=prompt=NAME)"
    )
    table = read_table(path, is_header, wanted, without_header, MAX_CASES, text)
    keys = list(map(column_key, table.columns))
    known = {
        *OTHER_NAMES,
        *(name for each in OTHER_NAMES.values() for name in each),
        *map(column_key, named.values()),
    }
    if twice := [key for key, count in Counter(keys).items() if count > 1 and key in known]:
        raise InputError(f"{path}: the header names the column {twice[0]} twice")
    for line, cells in table.rows:
        row = zip(table.columns, map(str.strip, cells), strict=True)
        yield (
            f"line {line}",
            {name if promptfoo.COLUMN.fullmatch(name) else column_key(name): cell for name, cell in row},
        )


def _keyed(row: Fields) -> Fields:
    """Return the row under `column_key` names. A key that is spelt exactly wins over one in other case."""
    names = sorted(row, key=lambda name: name == column_key(name))
    keyed = {column_key(name): row[name] for name in names if not promptfoo.COLUMN.fullmatch(name)}
    if cells := [row[name] for name in sorted(row) if promptfoo.COLUMN.fullmatch(name)]:
        keyed[_ASSERTIONS] = [
            text for cell in cells if cell is not None and (text := str(as_text(cell)).strip())
        ]
    return keyed


def _flat(value: Any, place: str) -> Fields:
    """Return a record with the keys of its inner objects beside its own, as `outer.inner`."""
    if isinstance(value, str):
        value = {"prompt": value}
    if not isinstance(value, dict):
        raise InputError(f"{place}: must be an object with a prompt")
    row = _keyed(value)
    inner = {key: each for key, each in row.items() if isinstance(each, dict)}
    return row | {f"{key}.{column_key(name)}": each[name] for key, each in inner.items() for name in each}


def _choose_columns(path: Path, names: Collection[str], named: Mapping[str, str]) -> Columns:
    columns: Columns = {}
    if _ASSERTIONS in names and promptfoo.COLUMN.fullmatch(named.get("expected", _ASSERTIONS)):
        columns["expected"] = [_ASSERTIONS]
    for field, name in named.items():
        if field in columns:
            continue
        columns[field] = [column_key(each) for each in (name.split(",") if field == "choices" else [name])]
        if columns[field] != [NO_COLUMN] and (
            missing := [each for each in columns[field] if each not in names]
        ):
            raise InputError(
                f"{path}: {OPTION}={field}: there is no column {excerpt(missing[0])!r}; "
                f"it has {listed(names)}"
            )
    free = set(names).difference(*columns.values()) - ({"question"} if "question.stem" in names else set())
    for field, others in OTHER_NAMES.items():
        found = [field] if field in free else [name for name in others if name in free]
        if field not in columns and len(found) > 1:
            raise InputError(
                f"{path}: {' and '.join(found)} could each be {field}; "
                f"choose with {OPTION}={field}={found[0]}"
            )
        if field == "choices" and not found:
            series = next((each for each in _SERIES if free.issuperset(each[:2])), [])
            found = [name for place, name in enumerate(series) if free.issuperset(series[: place + 1])]
        columns.setdefault(field, found)
    columns = {field: columns[field] for field in OTHER_NAMES if columns[field] not in ([], [NO_COLUMN])}
    if not columns.keys() & {"prompt", "messages"} and _ASSERTIONS in names:
        variables = [name for name in names if name and not name.startswith("_") and "." not in name]
        template = " ".join(f"{{{{{name}}}}}" for name in variables[:8])
        raise InputError(
            f"{path}: has promptfoo's variables ({listed(variables)}), but not its prompt, which lives in "
            f"promptfoo's config. Give it as a template, such as {OPTION}='prompt={excerpt(template)}'"
        )
    if not columns.keys() & {"prompt", "messages"}:
        raise InputError(
            f"{path}: none of {listed(names)} is known as a prompt; choose with {OPTION}=prompt=NAME"
        )
    return columns


def _fields(row: Fields, columns: Columns, match: Match | None, tabular: bool, may_infer: bool) -> Fields:
    """Return a row under our own names, with what its layout implies."""
    fields: Fields = {}
    for field, names in columns.items():
        values = [value for name in names if (value := row.get(name)) is not None and str(value).strip()]
        if len(names) > 1 and values != [row.get(name) for name in names[: len(values)]]:
            raise ValueError("choices: one is empty, and a later one is not")
        if values:
            fields[field] = values if len(names) > 1 else values[0]
    if "prompt" in columns and not fields.keys() & {"prompt", "messages"}:
        raise ValueError(f"{columns['prompt'][0]}: is empty")
    for field in ("messages", "tools", "choices"):
        if isinstance(cell := fields.get(field), str):
            fields[field] = _structure(cell)
            if fields[field] is None:
                raise ValueError(f"{field}: must be a JSON list")
    if isinstance(fields.get("prompt"), list) and "messages" not in fields:
        fields["messages"] = fields.pop("prompt")
    said = fields["messages"] if isinstance(fields.get("messages"), list) else []
    first = next(
        (each.get("content") for each in said if isinstance(each, dict) and each.get("role") == "user"), None
    )
    if first and first == fields.get("prompt") and said[-1].get("role") == "assistant":
        del fields["prompt"]  # it only repeats the messages, which end in its answer
    if str(fields.get("critical")).lower() == "x":
        fields["critical"] = True
    if columns.get("expected") == [_ASSERTIONS]:
        fields |= promptfoo.read_assertions(fields.pop("expected", []))
    elif "match" not in fields and promptfoo.PLAIN_ASSERTION.fullmatch(str(fields.get("expected"))):
        fields |= promptfoo.read_assertions([fields.pop("expected")])
    if (reply := _take_last_reply(fields)) and may_infer and "expected" not in fields:
        fields |= key_in(reply, bool(fields.get("tools")))
    expected = fields.get("expected")
    is_ours = columns.get("expected") in (["expected"], [_ASSERTIONS], None)
    worked = isinstance(expected, str) and not is_ours and _WORKED_ANSWER.search(expected)
    if worked:
        fields["expected"] = worked[1]
    if match := match or ("number" if worked else _implied_match(fields)):
        fields.setdefault("match", match)
    # In our own column, a cell such as ["a"] may be the very text that is wanted.
    kind = str(fields.get("match", "exact")).lower()
    may_list = kind in ("number", "choice", "contains") or (not is_ours and kind == "exact")
    if tabular and may_list and isinstance(several := _structure(str(expected)), list):
        fields["expected"] = several
    return fields


def _take_last_reply(fields: Fields) -> Fields | None:
    """Remove and return the assistant's message that ends a conversation: it gives the answer away."""
    messages, taken = fields.get("messages"), []
    if isinstance(messages, list) and "prompt" not in fields:
        while messages and isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant":
            taken.append(messages.pop())
    return taken[0] if taken else None


def key_in(reply: Fields, has_tools: bool) -> Fields:
    if reply.get("role") != "assistant":
        return {}
    if calls := reply.get("tool_calls"):
        return {"expected": calls, "match": "tool-call"} if has_tools else {}
    content = reply.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    text = "".join(str(part.get("text") or "") for part in parts if isinstance(part, dict)).strip()
    is_key = (SHORT_REPLY.fullmatch(text) and not (" " in text and is_small_talk(text))) or is_json_container(
        text
    )
    return {"expected": text.removesuffix(".") or text} if is_key else {}


def _structure(cell: str) -> Any:
    """Return the list or object that a cell holds, in JSON or as pandas writes one, or else None."""
    parsers: tuple[Callable[[str], Any], ...] = (json.loads, ast.literal_eval)
    for parse in parsers if cell.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(cell), allow_nan=False, ensure_ascii=False).encode())
    return None


def _implied_match(fields: Fields) -> Match | None:
    expected = fields.get("expected")
    if fields.get("choices"):
        return "choice"
    with suppress(ValueError, RecursionError):
        if (
            fields.get("tools")
            and calls_in(expected if isinstance(expected, str) else json.dumps(expected)) is not None
        ):
            return "tool-call"
    return "json" if isinstance(expected, dict) else None


def _labelled(choices: Any) -> tuple[list[str], Any]:
    """Return the labels and the texts of choices in any of the usual forms."""
    if isinstance(choices, list) and all(
        isinstance(each, dict) and {"label", "text"} <= each.keys() for each in choices
    ):
        labels, texts = [each["label"] for each in choices], [each["text"] for each in choices]
    elif isinstance(choices, dict):
        paired = all(isinstance(choices.get(key), list) for key in ("label", "text"))
        labels, texts = (
            (choices["label"], choices["text"]) if paired else (list(choices), list(choices.values()))
        )
    else:
        labels, texts = list(ascii_uppercase[: len(choices) if isinstance(choices, list) else 0]), choices
    return [str(label).strip().upper() for label in labels], texts


def _letter_answers(path: Path, placed: list[Placed]) -> None:
    """Make each answer to a choice question a letter. The whole file tells an index from a choice's text."""
    unlabelled: list[tuple[str, Fields, int, int | None, int | None]] = []
    for place, fields in placed:
        if not fields.get("choices"):
            continue
        labels, fields["choices"] = _labelled(fields["choices"])
        if (
            str(fields.get("match")).strip().lower() != "choice"
            or not isinstance(fields["choices"], list)
            or "expected" not in fields
        ):
            continue
        texts = [str(as_text(each)).strip().casefold() for each in fields["choices"]]
        given = fields["expected"]
        fields["expected"] = list(given) if isinstance(given, list) else [given]
        for number, answer in enumerate(fields["expected"]):
            text = str(as_text(answer)).strip()
            if (label := text.strip("().").upper()) in labels[: len(ascii_uppercase)]:
                fields["expected"][number] = ascii_uppercase[labels.index(label)]
                continue
            index = int(text) if re.fullmatch("[0-9]{1,2}", text) and int(text) < len(texts) else None
            spelt = texts.index(text.casefold()) if text.casefold() in texts else None
            unlabelled.append((place, fields, number, index, spelt))
    by_index = all(index is not None for *_, index, _ in unlabelled)
    by_text = all(spelt is not None for *_, spelt in unlabelled)
    for place, fields, number, index, spelt in unlabelled:
        answer = fields["expected"][number]
        shown = f"{path}, {place}: the answer {excerpt(str(answer), 60)!r}"
        if by_index and by_text and index != spelt and type(answer) is not int:
            raise InputError(
                f"{shown} could be an index from 0 or the text of a choice; give the answers as letters"
            )
        if index is None and spelt is None:
            raise InputError(f"{shown} is not the letter, the index from 0 or the text of a choice")
        if by_index or by_text:
            fields["expected"][number] = ascii_uppercase[min((index if by_index else spelt) or 0, 25)]
    if not (by_index or by_text):
        raise InputError(
            f"{path}: some answers are indexes and some are texts of choices; give them as letters"
        )


def with_unique_ids(cases: Sequence[PlacedCase]) -> Iterator[CustomCase]:
    copies, seen = Counter(case.id for _, _, case in cases), Counter[str | None]()
    places: dict[str | None, str] = {}
    for place, has_id, case in cases:
        # Public sets repeat a few questions. The copies are asked, and count as one observation.
        if not has_id and copies[case.id] > 1:
            seen[case.id] += 1
            case.group = case.group or case.id
            case.id = case.id if seen[case.id] == 1 else f"{case.id}-{seen[case.id]}"
        if (first := places.setdefault(case.id, place)) != place:
            earlier = first.removeprefix(f"{place.rpartition(', ')[0]}, ")
            raise InputError(f"{place}: duplicate id '{excerpt(str(case.id))}', first used at {earlier}")
        yield case
