"""Reads and appends the JSON Lines files that hold rows.

A last line that a kill cut short is passed over. Any other damaged line is an error.
"""

import codecs
import json
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import describe, explained
from pytest_shiftedx.records.row import Row

MAX_ROW_BYTES = 256 << 20
# Every row reaches the operating system at once. Forcing it onto the disk is worth it for slow rows only.
SYNC_INTERVAL_S = 0.5


def _is_torn(line: bytes) -> bool:
    """Tell whether a line is the start of a row whose writer was killed."""
    if b"\n" in line or b"\r" in line or not line.startswith(b"{"):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def read_rows(path: Path) -> Iterator[Row]:
    with explained(path, "read"), path.open("rb") as file:
        for number, raw in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), b""), 1):
            if len(raw) == MAX_ROW_BYTES:
                raise InputError(f"{path}, line {number}: is longer than {MAX_ROW_BYTES >> 20} MiB")
            line = raw.removeprefix(codecs.BOM_UTF8)
            if not line.strip() or _is_torn(line):
                continue
            try:
                yield Row.model_validate_json(line)
            except ValidationError as error:
                raise InputError(f"{path}, line {number}: is not a row: {describe(error)}") from None


class Ledger:
    """Appends lines of JSON to one file. The caller holds its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._synced_at = time.monotonic()
        with explained(path, "written"):
            self._file = path.open("a+b", buffering=0)
            self._mend_last_line()

    def append(self, row: Row) -> None:
        self.append_line(row.model_dump_json().encode())

    def append_line(self, line: bytes) -> None:
        data = memoryview(line + b"\n")
        with explained(self.path, "written"):
            whole_rows = self._file.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[self._file.write(data) :]
            except BaseException:
                self._file.truncate(whole_rows)  # or the next row would join half of this one
                raise
            if time.monotonic() - self._synced_at > SYNC_INTERVAL_S:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()

    def close(self) -> None:
        self._file.close()

    def _mend_last_line(self) -> None:
        if not (size := self._file.seek(0, os.SEEK_END)):
            return
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            last = data[data.rfind(b"\n") + 1 :]
        if _is_torn(last):
            self._file.truncate(size - len(last))
        elif last:
            self._file.write(b"\n")
