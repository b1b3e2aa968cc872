"""A run's files: where they lie, how they are read back, and the one writer that appends to them.

A ledger that another tool wrote needs no manifest. Its plan is then the cases that have a row, and its rows
are held to the protocol like any others. For zero-tool-calls to check a row, it needs metadata.needs_call.
"""

import fcntl
import itertools
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.files import explained, load, write_record
from pytest_shiftedx.records.ledger import Ledger, read_rows
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.migrate import migrate
from pytest_shiftedx.records.row import Row, RowKey, standing


@dataclass(frozen=True)
class RunFiles:
    """A run is a folder with one ledger a lane, or one NAME.jsonl with NAME.* files beside it."""

    path: Path

    @property
    def is_single_file(self) -> bool:
        return self.path.suffix.lower() == ".jsonl"

    @property
    def manifest(self) -> Path:
        return self._beside("manifest.json")

    @property
    def summary(self) -> Path:
        return self._beside("summary.json")

    @property
    def report(self) -> Path:
        return self._beside("report.html")

    @property
    def workload(self) -> Path:
        return self._beside("stored-workload.json")

    @property
    def repeats(self) -> "RunFiles":
        """The run in which cases that flipped are asked again."""
        return RunFiles(self._beside("repeats"))

    @property
    def earlier(self) -> Path:
        """The folder of the runs that another deployment answered here."""
        return self._beside("earlier")

    def ledger(self, lane: str) -> Path:
        return self.path if self.is_single_file else self.path / f"{lane}.jsonl"

    def ledgers(self) -> list[Path]:
        if self.is_single_file:
            return [self.path] if self.path.exists() else []
        # A single-file run may lie in the folder too.
        return [path for path in _own_ledgers(self.path) if not RunFiles(path).manifest.exists()]

    def _beside(self, name: str) -> Path:
        return self.path.with_suffix(f".{name}") if self.is_single_file else self.path / name


@dataclass(frozen=True)
class Run:
    """The rows and the manifest of one run."""

    rows: list[Row]
    """In the order written, retried ones included."""
    manifest: Manifest | None = None
    """None for a ledger that came without one."""
    files: RunFiles | None = None
    """Where it was read from, if it has a manifest."""
    regraded: int = 0
    """How many of its rows were graded again after they were read."""
    repeats: list[Row] = field(default_factory=list)
    """The sampled answers to cases that flipped. They are in no score."""

    def standing_rows(self) -> list[Row]:
        return standing(self.rows)


def load_runs(paths: Iterable[Path]) -> list[Run]:
    """Read run folders, folders of them and ledgers, and group their rows by run. A copy counts once."""
    ledgers = {ledger.resolve(): ledger for path in paths for ledger in _ledgers_at(path)}
    parts: dict[str, dict[Path, list[Row]]] = {}
    manifests: dict[str, tuple[Manifest, RunFiles]] = {}
    for ledger in ledgers.values():
        for row in read_rows(ledger):
            parts.setdefault(row.run_id, {}).setdefault(ledger, []).append(row)
    for path in dict.fromkeys(filter(None, map(_manifest_of, ledgers.values()))):
        manifest = load(Manifest, path)
        stem = path.name.removesuffix("manifest.json")
        place = path.with_name(f"{stem}jsonl") if stem else path.parent
        manifests[manifest.run_id] = manifest, RunFiles(place)
    if not parts:
        raise InputError(f"{', '.join(map(str, ledgers.values()))}: holds no rows")
    runs = [Run(_joined(found), *manifests.get(run_id, ())) for run_id, found in parts.items()]
    for run in runs:
        migrate(run.manifest, run.rows)
    return [replace(run, repeats=repeats_of(run.files)) if run.files else run for run in runs]


def repeats_of(files: RunFiles) -> list[Row]:
    return standing(row for ledger in files.repeats.ledgers() for row in read_rows(ledger))


def load_manifest(path: Path, rows: list[Row]) -> Manifest:
    """Read the manifest of these rows, where it does not lie beside them."""
    manifest = load(Manifest, path)
    migrate(manifest, rows)
    return manifest


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read the one run in a run folder or a ledger."""
    run, *others = load_runs([Path(path)])
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} runs; name one of them")
    return run


def _joined(ledgers: dict[Path, list[Row]]) -> list[Row]:
    """Return the rows of one run. Nothing says which of two unlike copies of a ledger should stand."""
    homes: dict[RowKey, Path] = {}
    joined = []
    for path, rows in ledgers.items():
        other = next((homes[row.key] for row in rows if row.key in homes), None)
        if other is None:
            homes |= {row.key: path for row in rows}
            joined += rows
        elif ledgers[other] != rows:
            raise InputError(f"{other} and {path}: are unlike copies of one run; name only the newer")
    return joined


def _ledgers_in(folder: Path) -> list[Path]:
    """A hidden file, such as the ._NAME that a Mac leaves beside each, is no ledger."""
    return sorted(path for path in folder.glob("*.jsonl") if path.is_file() and not path.name.startswith("."))


def _holds_rows(path: Path) -> bool:
    """Tell a ledger, even a damaged one, from a file of the user's own that lies beside it."""
    with explained(path, "read"), path.open("rb") as file:
        start = file.read(1 << 16)
    return b'"run_id"' in start or b'{"schema_version"'.startswith(start.strip()[:17])


def _own_ledgers(folder: Path) -> list[Path]:
    """Return a run folder's ledgers: those named after its lanes, and any other file that holds rows."""
    ledgers, manifest = _ledgers_in(folder), folder / "manifest.json"
    if not (strays := [path for path in ledgers if not _holds_rows(path)]):
        return ledgers
    lanes = {case.lane for case in load(Manifest, manifest).plan} if manifest.exists() else set()
    return [path for path in ledgers if path not in strays or path.stem in lanes]


def _ledgers_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    runs = [] if (path / "manifest.json").exists() else sorted(path.glob("*/manifest.json"))
    ledgers = [each for folder in (path, *(run.parent for run in runs)) for each in _own_ledgers(folder)]
    ledgers = ledgers or _ledgers_in(path)  # reading these says why they are not ledgers
    if not ledgers:
        raise InputError(f"{path}: holds no ledger (*.jsonl)")
    return ledgers


def _manifest_of(ledger: Path) -> Path | None:
    stem = ledger.stem
    exported = [f"{stem.removesuffix('.public')}.manifest.public.json"] if stem.endswith(".public") else []
    candidates = [ledger.with_name(name) for name in (f"{stem}.manifest.json", *exported, "manifest.json")]
    return next(filter(Path.is_file, candidates), None)


class FolderLock:
    """Keeps other writers out of a folder, or a single file. A killed process leaves no lock behind."""

    def __init__(self, path: Path, single: bool = False, mode: int = 0o666) -> None:
        if path.is_file() and not single:
            raise InputError(f"{path}: is a file; a run is written to a folder or to a .jsonl file")
        with explained(path, "written"):
            (path.parent if single else path).mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT if single else os.O_RDONLY, mode)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InputError(
                    f"{path}: another run is writing here; wait for it, or name another output"
                ) from None

    def close(self) -> None:
        os.close(self._descriptor)


def dated_folder(parent: Path, name: str, suffix: str = "") -> Path:
    """Make a folder, or with `suffix` a file, under a name that no other has, even of the same second."""
    stem = f"{re.sub(r'[^A-Za-z0-9_.+-]+', '-', name).strip('.-')[:80]}-{now():%Y%m%d-%H%M%S}".lstrip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    with explained(parent, "written"):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            path = parent / (next(names) + suffix)
            with suppress(FileExistsError):
                path.touch(exist_ok=False) if suffix else path.mkdir()
                return path


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.files = RunFiles(path)
        self._is_new, self._is_single_file = not path.exists(), self.files.is_single_file
        self._saved = False
        self._ledgers: dict[str, Ledger] = {}
        self._lock = FolderLock(path, self.files.is_single_file)
        try:
            self.earlier = load(Manifest, self.files.manifest) if self.files.manifest.exists() else None
            self.rows = [row for ledger in self.files.ledgers() for row in self._rows_in(ledger)]
            migrate(self.earlier, self.rows)
        except BaseException:
            self._lock.close()
            raise

    @classmethod
    def in_new_place(cls, parent: Path, name: str, suffix: str = "") -> Self:
        writer = cls(dated_folder(parent, name, suffix))
        writer._is_new = True
        return writer

    def refuse_overwrite(self, lanes: Iterable[str]) -> None:
        """Refuse to write these lanes, or a new run's other files, over files that are not the run's."""
        own = set(self.files.ledgers())
        paths = [path for path in map(self.files.ledger, lanes) if path not in own]
        if self.earlier is None and not self._saved:
            paths += [self.files.summary, self.files.report, self.files.workload]
        if taken := next((path for path in paths if path.exists()), None):
            raise InputError(
                f"{taken}: is no file of this run, and would be overwritten; name another output"
            )

    def set_aside(self) -> Path:
        """Move the run's files out of the way, and begin a new run in their place."""
        files = self.files
        others = files.summary, files.report, files.workload, files.repeats.path
        place = dated_folder(files.earlier, "")
        with explained(place, "written"):
            for path in filter(Path.exists, (*files.ledgers(), *others, files.manifest)):
                shutil.copy(path, place) if path == files.path else path.rename(place / path.name)
            if self._is_single_file:
                files.path.write_bytes(b"")  # it holds the lock, so it stays
        self.earlier, self.rows = None, []
        return place

    def make_private(self) -> None:
        """Let only its owner read a folder that this run has made."""
        if self._is_new and not self._is_single_file:
            self.files.path.chmod(0o700)

    def save(self, manifest: Manifest) -> None:
        write_record(self.files.manifest, manifest)
        self._saved = True

    def append(self, row: Row) -> None:
        name = "" if self._is_single_file else row.lane
        if name not in self._ledgers:
            self._ledgers[name] = Ledger(self.files.ledger(row.lane))
        self._ledgers[name].append(row)
        self.rows.append(row)

    def close(self) -> None:
        for ledger in self._ledgers.values():
            ledger.close()
        if not self.rows and self.earlier is None:
            self._leave_no_trace()
        self._lock.close()

    def _rows_in(self, ledger: Path) -> list[Row]:
        if self.earlier is None and ledger.stat().st_size:
            raise InputError(f"{ledger}: is in the way, with no {self.files.manifest.name} to resume from")
        rows = list(read_rows(ledger))
        if self.earlier and any(row.run_id != self.earlier.run_id for row in rows):
            raise InputError(f"{ledger}: holds rows of another run than {self.files.manifest}")
        return rows

    def _leave_no_trace(self) -> None:
        with suppress(OSError):
            self.files.manifest.unlink(missing_ok=True)
            if self._saved:
                self.files.workload.unlink(missing_ok=True)
            if self._is_new:
                self.files.path.unlink() if self.files.is_single_file else self.files.path.rmdir()
