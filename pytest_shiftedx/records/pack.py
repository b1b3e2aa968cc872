"""A pack: a baseline's answers in one file, as gzipped JSON. Anyone may have written it."""

import gzip
import zlib
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, ValidationError

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Name, Record
from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.files import describe, explained, write_bytes
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.study import Hexadecimal, Shape
from pytest_shiftedx.records.workload import Workload

PACK_SUFFIX = ".shiftedx"
MOST_BYTES, MOST_ROWS = 256 << 20, 50_000


class PackedFile(Record):
    size: NonNegativeInt
    sha256: Hexadecimal


class Pack(Record):
    """It names no command, address or path, so reading one starts and opens nothing."""

    schema_version: Literal[1] = 1
    label: Name
    files: list[PackedFile] = []
    """The baseline's weights."""
    shape: Shape = ()
    options: dict[Literal["thinking", "reasoning_effort", "stream", "trials", "limit"], str] = {}
    """How every deployment is asked, beside the workload's request fields."""
    setup: Setup = Field(default_factory=Setup)
    mix: list[MixPart] = []
    workload: Workload
    """The seed and the settings from which the cases are made again."""
    manifest: Manifest
    rows: list[Row] = Field(min_length=1, max_length=MOST_ROWS)


def write_pack(path: Path, pack: Pack) -> None:
    write_bytes(path, gzip.compress(pack.model_dump_json().encode(), mtime=0))


def load_pack(path: Path) -> Pack:
    with explained(path, "read"), gzip.open(path) as file:
        try:
            data = file.read(MOST_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path}: is no whole pack ({error}); download or copy it again") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path}: holds more than the limit of {MOST_BYTES >> 20} MiB")
    try:
        return Pack.model_validate_json(data)
    except ValidationError as error:
        raise InputError(f"{path}: is no pack that this version can read: {describe(error)}") from None
