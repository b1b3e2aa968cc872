"""Reads and writes files. Every fault becomes an InputError with the file, the place and the cause."""

import errno
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from pytest_shiftedx.errors import DiskFull, InputError
from pytest_shiftedx.text import excerpt, printable

MAX_FILE_BYTES = 1 << 30
Model = TypeVar("Model", bound=BaseModel)


@contextmanager
def explained(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else InputError
        raise kind(f"{path}: cannot be {action}: {error.strerror or error}") from None


def from_home(path: str | Path) -> Path:
    """A shell leaves the ~ in --option=~/path. One that names no user stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_bytes(path: Path) -> bytes:
    with explained(path, "read"):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()


def read_text(path: Path) -> str:
    data = read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: is not UTF-8 text; save the file as UTF-8") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {excerpt(key)!r} is given twice in one object")
        found[key] = value
    return found


def parse_json(text: str, path: Path, first_line: int = 1, parse_float: type[float] = float) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, parse_float=parse_float)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}: is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}, from line {first_line}: is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}, from line {first_line}: {error}") from None
    try:
        from_json(text)  # refuses what a record could hold but never write again
    except ValueError as error:
        cause, _, place = str(error).partition(" at line ")
        cause = (
            "is nested too deeply" if "recursion" in cause else f"holds a broken escape or number ({cause})"
        )
        raise InputError(f"{path}, line {first_line + int(place.split()[0]) - 1}: {cause}") from None
    return value


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def describe(error: ValidationError, within: str = "", most: int = 5) -> str:
    """Return a validation error's faults in one line, each after the key that it is about."""
    faults = []
    for fault in error.errors()[:most]:
        key = ".".join(str(part) for part in (within, *fault["loc"]) if part != "")
        cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        cause = cause.removeprefix("Value error, ")
        faults.append(f"{key}: {cause}" if key else cause)
    more = f"; and {error.error_count() - most} more" if error.error_count() > most else ""
    return printable("; ".join(faults) + more)


def validate(model: type[Model], value: Any, place: object, within: str = "") -> Model:
    """Return `value` as a `model`. `place` names the file, and `within` the key that holds the value."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error, within)}") from None


def load(model: type[Model], path: Path) -> Model:
    return validate(model, read_json(path), path)


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Call this before the first write. Each output must be a file of its own, by whatever link."""
    taken = dict.fromkeys(inputs, "an input")
    for output in outputs:
        for other, role in taken.items():
            with explained(output, "written"):
                both_exist = output.exists() and other.exists()
                if output.samefile(other) if both_exist else output.resolve() == other.resolve():
                    raise InputError(f"{output}: is also {role}, and would be overwritten; name another file")
        taken[output] = "another output"


def write_bytes(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that a kill or a full disk leaves the old one whole."""
    with explained(path, "written"):
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # such as /dev/stdout
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, record.model_dump_json(indent=2) + "\n")
