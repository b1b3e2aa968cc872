"""What a GGUF file says of itself: its parts, its quant and its base model."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.setup import telling_entries
from pytest_shiftedx.records.study import Shape

_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)
# The struct format of each of GGUF's scalar types, by its number.
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_QUANT = re.compile(
    r"(?:^|[-._])((?:UD-|i1-)?)([IT]?Q\d(?:_[A-Z0-9]{1,3}){0,3}|B?F(?:16|32)|(?:MX|NV)FP4(?:_MOE)?)"
    r"(?:[-._](?:imat|imatrix|mtp))?$",
    re.IGNORECASE,
)
# The words by which llama.cpp knows the files that go with a model.
_COMPANION = re.compile(r"mmproj|mtp-|dflash-|eagle3-|dspark-")
LONGEST_TEXT = 1 << 24
_DAMAGED = (ValueError, KeyError, struct.error, OverflowError, RecursionError)


@dataclass(frozen=True)
class Header:
    quant: str | None = None
    base_model: str | None = None
    shape: Shape = ()
    trained_window: int | None = None
    entries: dict[str, str] = field(default_factory=dict)
    """Those that change a reply, whatever the quant."""
    is_model: bool = True
    """False for a vision projector or an importance matrix."""


def stem(path: Path) -> str:
    return re.sub(r"(?i)\.gguf$", "", _PART.sub("", path.name))


def is_gguf(path: Path) -> bool:
    """The blobs of Ollama and of Hugging Face's cache have no extension."""
    if path.suffix.lower() == ".gguf":
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def quant_in_name(path: Path) -> tuple[str, str] | None:
    """Return the maker's prefix, such as UD-, and the quant. A header has no name for a maker's own mix."""
    found = _QUANT.search(stem(path))
    return (found[1], found[2]) if found else None


def is_companion(path: Path, header: Header | None, baseline: Path) -> bool:
    """Whether the name is a projector's, a draft head's or an importance matrix's.

    Whole models have such words inside their names too, and then so has the baseline.
    """
    found = _COMPANION.search(path.name)
    is_matrix = "imatrix" in path.name and not (header and header.quant)
    return is_matrix or bool(found and (found.start() == 0 or found[0] not in baseline.name))


def has_companion_name(name: str) -> bool:
    """Whether llama.cpp passes over this file of a repository, when it looks for a model."""
    name = name.rpartition("/")[2]
    return "imatrix" in name or bool(_COMPANION.search(name))


def part_names(name: str) -> list[str]:
    """Return the names of all the files of a split model, given any of them."""
    found = _PART.search(name)
    numbers = range(1, int(found[2]) + 1) if found else ()
    return [f"{name[: found.start()]}-{each:05}{name[found.end(1) :]}" for each in numbers if found] or [name]


def parts_of(path: Path) -> list[Path]:
    parts = [path.with_name(name) for name in part_names(path.name)]
    if missing := next((part for part in parts if not part.is_file() and len(parts) > 1), None):
        raise InputError(f"{path}: is one of {len(parts)} parts, and {missing.name} is missing")
    return parts


def has_whole_header(path: Path) -> bool:
    """Whether a file's beginning reaches to the end of its list of tensors, or is no GGUF at all."""
    try:
        with explained(path, "read"), path.open("rb") as file:
            _fields(file, with_tensors=True)
    except struct.error:
        return False
    except _DAMAGED:
        pass
    return True


def read_header(path: Path) -> Header | None:
    """Return None if the file has no GGUF header that can be read."""
    from gguf import Keys, LlamaFileType

    try:
        with explained(path, "read"), path.open("rb") as file:
            fields = _fields(file)
    except _DAMAGED:
        return None
    general, architecture = Keys.General, fields.get(Keys.General.ARCHITECTURE)
    kind = next((each.name for each in LlamaFileType if each == fields.get(general.FILE_TYPE)), None)
    named = [fields.get(key) for key in (general.BASENAME, general.SIZE_LABEL, general.FINETUNE)]
    name = "-".join(map(str, filter(None, named))) if named[0] else fields.get(general.NAME)
    sizes = (Keys.LLM.BLOCK_COUNT, Keys.LLM.EMBEDDING_LENGTH, Keys.LLM.CONTEXT_LENGTH)
    blocks, width, window = (fields.get(key.format(arch=architecture)) for key in sizes)
    # Some makers keep the blocks that only draft, and others drop them.
    if isinstance(blocks, int) and isinstance(
        drafting := fields.get(f"{architecture}.nextn_predict_layers"), int
    ):
        blocks -= drafting
    return Header(
        quant=(kind and kind.partition("_")[2]) or None,
        base_model=" ".join(str(name).split()) if name else None,
        shape=tuple(each if isinstance(each, str | int) else None for each in (architecture, blocks, width)),
        trained_window=window if isinstance(window, int) and window > 0 else None,
        entries=telling_entries(fields),
        is_model=architecture != "clip" and fields.get(general.TYPE, "model") == "model",
    )


def _fields(file: BinaryIO, with_tensors: bool = False) -> dict[str, Any]:
    """Return the metadata, without its arrays. gguf's own reader takes 15 s over one vocabulary."""
    from gguf import GGUF_MAGIC, GGUFValueType

    def number(form: str) -> Any:
        return struct.unpack(f"<{form}", file.read(struct.calcsize(form)))[0]

    def value(kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            if (length := number("Q")) > LONGEST_TEXT:
                raise ValueError(length)
            return file.read(length).decode(errors="replace")
        if kind != GGUFValueType.ARRAY:
            return number(_SCALARS[kind])
        inner, count = number("I"), number("Q")
        if inner in _SCALARS:
            file.seek(min(count * struct.calcsize(_SCALARS[inner]), 1 << 40), 1)
        for _ in range(0 if inner in _SCALARS else count):
            value(inner)
        return None

    magic, _version, tensors, count = (number(form) for form in "IIQQ")
    if magic != GGUF_MAGIC:
        raise ValueError(magic)
    fields = {value(GGUFValueType.STRING): value(number("I")) for _ in range(count)}
    for _ in range(tensors * with_tensors):
        value(GGUFValueType.STRING)
        file.seek(8 * number("I") + 4, 1)  # its sizes and its type
        number("Q")
    return fields
