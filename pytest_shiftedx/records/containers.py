"""Reads records one at a time from files that may be too large to hold, and tables from workbooks."""

import codecs
import csv
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.entries import NumberLiteral, Placed
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.text import excerpt

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
MAX_RECORD_BYTES = 64 << 20
MAX_WORKBOOK_BYTES, MAX_COLUMNS = 256 << 20, 1000
# A smaller JSON list is parsed whole, which tells the line of a fault.
LARGE_BYTES = 32 << 20
_OTHERS = {
    (".yaml", ".yml"): "is YAML, such as promptfoo's, which is not read; save its tests as CSV or JSON",
    (".xls", ".ods", ".numbers"): "is a spreadsheet in a format that is not read; save it as .xlsx or CSV",
    (".gz", ".zip", ".zst", ".bz2", ".xz", ".tar", ".tgz"): "is an archive; unpack it first",
    (".db", ".sqlite", ".sqlite3"): "is an SQLite database, which is not read; export its chats as JSON",
    (".har", ".pcap"): "is a network recording, which is not read; record with `shiftedx-bench capture`",
    (".arrow", ".feather"): "is an Arrow file, which is not read; save it as .parquet",
    (".eval",): "is a log of Inspect's results; `shiftedx-bench import-inspect` reads those",
}


class Damaged(str):
    """Stands for a record that cannot be parsed, and says why."""


@dataclass(frozen=True)
class Stream:
    """The records of a file. `read` takes the share of them that is wanted."""

    read: Callable[[float], Iterator[Placed]]
    size: int
    """In bytes, as JSON."""

    @cached_property
    def head(self) -> list[Any]:
        """Its first few records, up to the first that cannot be read."""
        found = []
        with suppress(InputError):
            for _, record in islice(self.read(1), 20):
                if isinstance(record, Damaged):
                    break
                found.append(record)
                if len(str(record)) > LARGE_BYTES // 20:
                    break
        return found


def is_drawn(number: int, share: float) -> bool:
    """Whether a record is among a share of all. The golden ratio spreads those evenly, with no period."""
    return number * (math.sqrt(5) - 1) / 2 % 1 < share


def files_at(path: Path) -> tuple[list[Path], list[Path]]:
    """Return a file, or a folder's files: those that can be read, and the others."""
    if not path.is_dir():
        if why := next((why for suffixes, why in _OTHERS.items() if path.suffix.lower() in suffixes), None):
            raise InputError(f"{path}: {why}")
        return [path], []
    with explained(path, "read"):
        inner = (each.relative_to(path) for each in sorted(path.rglob("*")) if each.is_file())
        files = [
            path / each for each in inner if not any(part.startswith((".", "~$")) for part in each.parts)
        ]
    known = [each for each in files if each.suffix.lower() in SUFFIXES]
    if not known:
        raise InputError(f"{path}: is a folder with no file that ends in {', '.join(SUFFIXES)}")
    return known, [each for each in files if each.suffix.lower() not in SUFFIXES]


def streams_of(path: Path) -> Iterator[Stream]:
    """Yield each way in which the file may be read a record at a time."""
    with explained(path, "read"):
        size = path.stat().st_size
    if path.suffix.lower() == ".parquet":
        with _parquet(path) as file:
            rows = file.metadata.num_rows
        first = Stream(lambda share: _parquet_rows(path, share), size)
        yield Stream(first.read, rows * len(str(first.head)) // max(len(first.head), 1))
    elif path.is_file():  # a pipe can be read only once
        yield Stream(lambda share: _lines(path, share), size)
        if size > LARGE_BYTES:
            yield Stream(lambda share: _items(path, share), size)


def _lines(path: Path, share: float) -> Iterator[Placed]:
    """A last line that is not whole is still being written, or its writer was killed."""
    with explained(path, "read"), path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), b""), 1):
            is_cut = len(line) == MAX_RECORD_BYTES
            if is_cut:
                yield f"line {number}", Damaged(f"it is longer than {MAX_RECORD_BYTES >> 20} MiB")
                while len(line) == MAX_RECORD_BYTES and not line.endswith(b"\n"):
                    line = file.readline(MAX_RECORD_BYTES)
            elif is_drawn(number, share) and line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    record = json.loads(line.decode("utf-8-sig"), parse_float=NumberLiteral)
                except (ValueError, RecursionError):
                    record = Damaged("it is not valid JSON" if line.endswith(b"\n") else "it is cut short")
                yield f"line {number}", record


def _items(path: Path, share: float) -> Iterator[Placed]:
    import ijson

    with explained(path, "read"), path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) * (file.read(3) == codecs.BOM_UTF8))
        number = 0
        try:
            for number, record in enumerate(ijson.items(file, "item", use_float=True), 1):
                if is_drawn(number, share):
                    yield f"item {number}", record
        except (ijson.JSONError, ValueError) as error:
            cause = excerpt(str(error).partition("\n")[0])
            raise InputError(f"{path}, item {number + 1}: is not valid JSON: {cause}") from None


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with (
            explained(path, "read"),
            parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file,
        ):
            yield file
    except ArrowException as error:
        raise InputError(f"{path}: cannot be read as Parquet: {excerpt(str(error))}") from None


def _parquet_rows(path: Path, share: float) -> Iterator[Placed]:
    with _parquet(path) as file:
        first = 1
        for batch in file.iter_batches(64):
            for number in range(first, first + len(batch)):
                if is_drawn(number, share):
                    yield f"row {number}", _as_json(batch.slice(number - first, 1).to_pylist()[0])
            first += len(batch)


def _as_json(value: Any) -> Any:
    """Parquet gives every row every key, so a null is a key that is not there."""
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items() if each is not None and each == each}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return value if isinstance(value, str | int | float | None) else _cell(value)


def sheets_of(path: Path) -> dict[str, str]:
    """Return each visible sheet of a workbook as CSV."""
    import openpyxl

    try:
        with explained(path, "read"), zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path}: unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 20} MiB")
        book, sheets = openpyxl.load_workbook(path, read_only=True, data_only=True), {}
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()  # some writers state a wrong size
            rows = (map(_cell, row[:MAX_COLUMNS]) for row in sheet.iter_rows(values_only=True))
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
            sheets[sheet.title] = text.getvalue()
        book.close()
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{path}: cannot be read as a workbook: {excerpt(str(error))}") from None
    return sheets


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
