"""Reads every byte under a folder, archives included, and finds what must not be published."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.publish.leaks import REACH, find_leaks

BLOCK_BYTES = 4 << 20
MAX_NESTING = 5
# An archive may unpack to this many bytes, and this many more for each of its own.
UNPACKED_BYTES, UNPACKED_PER_BYTE = 256 << 20, 50

_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
# Their text is compressed in ways that Python cannot undo.
_SEALED = {
    rb"\x28\xb5\x2f\xfd": "Zstandard",
    rb"7z\xbc\xaf": "7-Zip",
    rb"Rar!\x1a": "RAR",
    rb"\x04\x22\x4d\x18": "LZ4",
    rb"PAR1\x15": "Parquet",
    rb"%PDF-": "PDF",
    rb"PACK\x00\x00\x00": "Git pack",
}
_DAMAGE = (
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


@dataclass(frozen=True)
class Problem:
    """Holds no part of a secret."""

    file: str
    line: int | None
    what: str


@dataclass
class Scan:
    files: int = 0
    problems: list[Problem] = field(default_factory=list)
    histories: list[str] = field(default_factory=list)
    """The .git folders, which are not read."""


class _TooLarge(Exception):
    pass


def scan_release(root: Path) -> Scan:
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder")
    scan = Scan()
    inside = root.resolve()
    pending = [(root, "")]
    while pending:
        path, name = pending.pop()
        try:
            if name and path.is_symlink():
                scan.problems += _link_problems(path, name, inside)
            elif path.is_dir() and name and path.name == ".git":
                scan.histories.append(name)
            elif path.is_dir():
                for child in sorted(path.iterdir(), reverse=True):
                    child_name = f"{name}/{_shown(child.name)}".lstrip("/")
                    scan.problems += _text_problems(child.name, child_name, "its name")
                    pending.append((child, child_name))
            elif path.is_file():
                scan.files += 1
                with path.open("rb") as file:
                    _Reader(scan.problems, path.stat().st_size).read(file, name, 0)
            else:
                scan.problems.append(_unread(name, "it is not a regular file"))
        except OSError as error:
            scan.problems.append(_unread(name or ".", error.strerror or type(error).__name__))
    if not scan.files and not scan.problems:
        raise InputError(f"{root}: holds no file")
    return scan


def _unread(name: str, why: str) -> Problem:
    return Problem(name, None, f"could not be read: {why}")


def _shown(name: str) -> str:
    return "[hidden name]" if find_leaks(os.fsencode(name)) else name


def _text_problems(text: str, name: str, place: str) -> list[Problem]:
    return [Problem(name, None, f"{what} in {place}") for _, what in sorted(find_leaks(os.fsencode(text)))]


def _link_problems(path: Path, name: str, inside: Path) -> list[Problem]:
    """What a link within the tree leads to is read in its own place."""
    problems = _text_problems(str(path.readlink()), name, "the link's target")
    target = Path(os.path.realpath(path))
    if not path.exists():
        problems.append(_unread(name, "the link leads nowhere"))
    elif not target.is_relative_to(inside) or ".git" in target.relative_to(inside).parts:
        problems.append(_unread(name, "the link leads out of the release; copy the file in"))
    return problems


class _Reader:
    """Reads one file, and whatever it holds."""

    def __init__(self, problems: list[Problem], size: int) -> None:
        self.problems = problems
        self.allowance = UNPACKED_BYTES + UNPACKED_PER_BYTE * size

    def read(self, file: IO[bytes], name: str, depth: int) -> None:
        try:
            head = file.read(tarfile.BLOCKSIZE)
            self._search(file, head, name, depth)
            if sealed := [kind for magic, kind in _SEALED.items() if re.match(magic, head)]:
                self.problems.append(_unread(name, f"{sealed[0]} is compressed; scan it unpacked"))
            for member, inner in self._members(file, head, name):
                if depth == MAX_NESTING:
                    self.problems.append(_unread(name, f"archives are nested over {MAX_NESTING} deep"))
                    return
                self.read(member, inner, depth + 1)
        except _TooLarge:
            if depth:
                raise
            self.problems.append(_unread(name, "it unpacks to too much; scan it unpacked"))
        except (OSError, *_DAMAGE):
            # The library's own message may quote the file.
            self.problems.append(_unread(name, "it is damaged, encrypted or of an unknown kind"))

    def _search(self, file: IO[bytes], head: bytes, name: str, depth: int) -> None:
        """Blocks overlap, so that no leak falls between two."""
        found: set[tuple[int, str]] = set()
        block, first_line = head + file.read(BLOCK_BYTES), 1
        try:
            while True:
                self.allowance -= max(len(block), REACH) if depth else 0
                if self.allowance < 0:
                    raise _TooLarge
                found.update((first_line + line, what) for line, what in find_leaks(block))
                if not (more := file.read(BLOCK_BYTES)):
                    break
                # Start the overlap after a space where there is one, so that no word is cut in two.
                kept = block.rfind(b" ", -2 * REACH, -REACH) + 1 or max(len(block) - REACH, 0)
                block, first_line = block[kept:] + more, first_line + block.count(b"\n", 0, kept)
        finally:
            self.problems += [Problem(name, line, what) for line, what in sorted(found)]

    def _members(self, file: IO[bytes], head: bytes, name: str) -> Iterator[tuple[IO[bytes], str]]:
        """An archive's own bytes, already searched, hold its members' names and its comments."""
        if head.startswith(b"PK\x03\x04"):
            file.seek(0)
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    with archive.open(entry) as member:
                        yield member, f"{name}!{_shown(entry.filename)}"
        elif head[257:262] == b"ustar":
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:") as tape:
                for part in tape:
                    if part.isfile() and (content := tape.extractfile(part)):
                        yield content, f"{name}!{_shown(part.name)}"
        for magic, opener in _COMPRESSED.items():
            if re.match(magic, head):
                file.seek(0)
                with opener(file) as unpacked:
                    yield unpacked, name
