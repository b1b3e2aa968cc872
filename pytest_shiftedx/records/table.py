"""Reads CSV as spreadsheets and loggers save it. Every cell stays text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import MAX_FILE_BYTES, read_text
from pytest_shiftedx.text import excerpt

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
MAX_ENTRIES = 100_000_000
T = TypeVar("T")


class NoHeader(InputError):
    pass


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """The header's names, trimmed and in lower case."""
    separator: str
    rows: list[tuple[int, list[str]]]
    """The line on which each row starts, and a cell for each column. Empty rows are left out."""


def read_table(
    path: Path,
    is_header: Callable[[list[str]], bool],
    wanted: str,
    name_columns: Callable[[list[str]], list[str] | None] = lambda cells: None,
    most: int = MAX_ENTRIES,
    text: str | None = None,
) -> Table:
    """The header is the first line whose names satisfy `is_header`; `wanted` describes them in a message.

    For a file with no header, `name_columns` may know the layout from the cells of its first row.
    """
    # The limit is the whole process's, and too low for a long prompt.
    limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        lines = io.StringIO(read_text(path) if text is None else text, newline=None).readlines()
        for above, line in enumerate(lines[:HEADER_WITHIN_LINES]):
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                columns = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
                if (implied := name_columns(columns)) or is_header(columns):
                    rows = _rows(path, lines, above + (not implied), separator, implied or columns)
                    return Table(implied or columns, separator, refuse_more_than(most, rows, path))
    finally:
        csv.field_size_limit(limit)
    first = next((line.strip() for line in lines if line.strip()), None)
    found = f"the file starts with: {excerpt(first, 80)}" if first else "the file is empty"
    raise NoHeader(f"{path}: has no header line that names {wanted}; {found}")


def refuse_more_than(most: int, entries: Iterable[T], path: Path) -> list[T]:
    """Return the entries of a file, reading no further than is needed to see that they are too many."""
    if len(first := list(islice(entries, most + 1))) > most:
        raise InputError(f"{path}: holds more than the limit of {most:,} entries")
    return first


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _rows(
    path: Path, lines: list[str], skipped: int, separator: str, columns: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
    line, width = skipped + 1, len(columns)
    try:
        for cells in reader:
            names = _names(cells)
            if len(names) > width:
                raise InputError(
                    f"{path}, line {line}: has {len(names)} cells, but the header has {width}; "
                    f"put double quotes around a cell that contains {separator!r}"
                )
            # Files that were joined together repeat their header.
            if names and names != columns:
                yield line, (cells + [""] * width)[:width]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell does not end properly ({error}); "
            'write a double quote inside a quoted cell as ""'
        ) from None
