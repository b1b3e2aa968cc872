"""Finds GGUF files on the Hugging Face hub by name, and downloads them into its standard cache.

The hub's own client starts a killed download again, so we keep the partial file and ask for the rest.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import explained, validate
from pytest_shiftedx.records.pack import PACK_SUFFIX
from pytest_shiftedx.records.study import HubFile
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.study import gguf_files
from pytest_shiftedx.text import excerpt, listed

_NAME = re.compile(
    r"(?P<host>(?:https?://)?(?:hf|huggingface)\.co/)?(?P<repo>[A-Za-z0-9][\w.-]*/\w[\w.-]*)"
    r"(?::(?P<tag>[\w./+-]+)|/(?P<pack>[\w./+-]+\.shiftedx))?/?",
    re.ASCII | re.IGNORECASE,
)
FIRST_HEAD_BYTES, LONGEST_HEAD = 1 << 20, 256 << 20
# A download is given up after so many tries in a row that brought nothing.
MOST_TRIES = 3


class HubName(NamedTuple):
    repo: str
    tag: str | None
    """A quant, or the path of a file."""
    has_host: bool

    @property
    def is_pack(self) -> bool:
        return (self.tag or "").lower().endswith(PACK_SUFFIX)


def hub_name(text: str) -> HubName | None:
    """Read OWNER/REPO[:QUANT]. What ends like a file is a mistyped path, unless it names the hub."""
    found = _NAME.fullmatch(text)
    if not found or (not found["host"] and found["repo"].lower().endswith((".gguf", PACK_SUFFIX))):
        return None
    return HubName(found["repo"], found["tag"] or found["pack"], bool(found["host"]))


class Hub:
    """`pinned` are the files that an earlier command found. Their repositories keep that revision."""

    def __init__(self, pinned: Sequence[HubFile] = ()) -> None:
        self._pinned = pinned
        self.files: list[HubFile] = []
        """Those of each repository that was named."""
        self.notes: list[str] = []

    def models(self, name: HubName) -> list[list[HubFile]]:
        """Return the parts of the named quant, or of every model in the repository."""
        files = {each.name: each for each in self._listing(name.repo)}
        firsts = [each for each in files if gguf_files.part_names(each)[0] == each and _is_gguf(each)]
        # In some repositories every model has a companion's word in its name.
        names = [each for each in firsts if not gguf_files.has_companion_name(each)] or [
            each for each in firsts if not gguf_files.is_companion(Path(each), None, Path(each))
        ]
        if not names:
            raise InputError(f"{name.repo}: holds no GGUF model; say how to serve it with --serve")
        if name.tag:
            pattern = re.compile(rf"(^|[-./]){re.escape(name.tag)}([.-]|$)", re.IGNORECASE)
            if not (matches := list(filter(pattern.search, names))):
                known = ("".join(gguf_files.quant_in_name(Path(each)) or each) for each in names)
                where = " in the cache" if self.notes else ""
                raise InputError(f"{name.repo}: has no {name.tag}{where}; it has {listed(known, 64)}")
            names = matches[:1]
        parts = list(map(gguf_files.part_names, names))
        if name.tag and (missing := [each for each in parts[0] if each not in files]):
            raise InputError(f"{name.repo}: lacks {missing[0]}, which is a part of {name.tag}")
        return [[files[each] for each in model] for model in parts if files.keys() >= set(model)]

    def pack(self, name: HubName) -> Path:
        packs = [each for each in self._listing(name.repo) if not _is_gguf(each.name)]
        if not (found := next((each for each in packs if each.name == name.tag), None)):
            known = listed(each.name for each in packs) or "no pack"
            raise InputError(f"{name.repo}: has no {name.tag}; it has {known}")
        require_room([found])
        download(found)
        return path_of(found)

    def _listing(self, repo: str) -> list[HubFile]:
        if not any(each.repo == repo for each in self.files):
            self.files += [each for each in self._pinned if each.repo == repo] or self._look_up(repo)
        return [each for each in self.files if each.repo == repo]

    def _look_up(self, repo: str) -> list[HubFile]:
        from huggingface_hub import HfApi
        from huggingface_hub.hf_api import RepoFile

        try:
            with _explained(repo):
                revision = HfApi().repo_info(repo, timeout=30).sha
                entries = list(HfApi().list_repo_tree(repo, recursive=True, revision=revision))
        except HubUnreachable as error:
            if not (cached := _cached(repo)):
                raise InputError(f"{error}. It is no path here either, and is not in the cache") from None
            self.notes.append(f"Only the cached files of {repo} were seen, since the hub was not reached.")
            return cached
        return [
            validate(
                HubFile,
                {"repo": repo, "revision": revision, "name": each.path, "size": each.size}
                | {"blob": each.lfs.sha256 if each.lfs else each.blob_id},
                f"{repo}, {excerpt(each.path)}",
            )
            for each in entries
            if isinstance(each, RepoFile) and _is_wanted(each.path)
        ]


class HubUnreachable(InputError):
    """The hub gave no answer, as against refusing."""


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _is_wanted(name: str) -> bool:
    return _is_gguf(name) or name.lower().endswith(PACK_SUFFIX)


def _cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def _folder(repo: str) -> Path:
    return _cache() / f"models--{repo.replace('/', '--')}"


def path_of(file: HubFile) -> Path:
    """Return where the file lies once it is downloaded."""
    return _folder(file.repo) / "snapshots" / file.revision / file.name


def _blob(file: HubFile) -> Path:
    return _folder(file.repo) / "blobs" / str(file.blob)


def _partial(file: HubFile) -> Path:
    return _blob(file).with_suffix(".incomplete")


def _cached(repo: str) -> list[HubFile]:
    """Return the files of the revision that was last added to."""
    snapshots = sorted((_folder(repo) / "snapshots").glob("*/"), key=lambda each: -each.stat().st_mtime_ns)
    for snapshot in snapshots:
        paths = [each for each in sorted(snapshot.rglob("*")) if _is_wanted(each.name) and each.is_file()]
        found = [
            {"name": path.relative_to(snapshot).as_posix(), "size": path.stat().st_size} for path in paths
        ]
        if found:
            return [
                validate(HubFile, each | {"repo": repo, "revision": snapshot.name}, snapshot)
                for each in found
            ]
    return []


def bytes_to_download(files: Sequence[HubFile]) -> int:
    missing = (each for each in files if not (path_of(each).exists() or _blob(each).exists()))
    return sum(each.size - _size(_partial(each)) for each in missing)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def require_room(files: Sequence[HubFile]) -> None:
    place = next(each for each in (_cache(), *_cache().parents) if each.exists())
    if (needed := bytes_to_download(files)) > (free := shutil.disk_usage(place).free):
        raise InputError(
            f"{_cache()}: has room for {n.size(free)}, and {n.size(needed)} may have to be downloaded; "
            "name fewer quants, give --fit, or set HF_HOME to a larger disk"
        )


def head_of(file: HubFile) -> Path:
    """Return a local file that begins as this one does, to the end of its GGUF header."""
    if whole := next(filter(Path.exists, (path_of(file), _blob(file))), None):
        return whole
    with _opened(file) as partial:
        while not gguf_files.has_whole_header(_partial(file)) and partial.tell() < min(
            file.size, LONGEST_HEAD
        ):
            _extend(file, partial, min(max(2 * partial.tell(), FIRST_HEAD_BYTES), file.size))
    return _partial(file)


def download(file: HubFile, show: Callable[[int], None] = lambda _: None) -> None:
    """Download what is missing of the file, and check its hash. `show` is told the bytes so far."""
    from huggingface_hub import hf_hub_download

    if path_of(file).exists():
        return
    with _opened(file) as partial:
        if not _blob(file).exists():
            _extend(file, partial, file.size, show)
            partial.seek(0)
            if file.sha256 not in (None, hashlib.file_digest(partial, "sha256").hexdigest()):
                _partial(file).unlink()
                raise InputError(
                    f"{file}: the download is broken, since it does not have the hub's SHA-256. "
                    "It was removed, and the same command downloads it again"
                )
            _partial(file).replace(_blob(file))
        _partial(file).unlink(missing_ok=True)
    with _explained(file):
        hf_hub_download(file.repo, file.name, revision=file.revision, cache_dir=_cache())  # it links the blob
    # Other tools find a cached file by its branch.
    if not (branch := _folder(file.repo) / "refs" / "main").exists():
        with explained(branch, "written"):
            branch.parent.mkdir(exist_ok=True)
            branch.write_text(file.revision)


@contextmanager
def _opened(file: HubFile) -> Iterator[BufferedRandom]:
    """Open the partial file at its end, once no other command is writing it."""
    with explained(_partial(file), "written"):
        _partial(file).parent.mkdir(parents=True, exist_ok=True)
        with _partial(file).open("a+b") as partial:
            fcntl.flock(partial, fcntl.LOCK_EX)
            partial.seek(0, os.SEEK_END)
            yield partial


def _extend(
    file: HubFile, partial: BufferedRandom, end: int, show: Callable[[int], None] = lambda _: None
) -> None:
    tries = 0
    while (start := partial.tell()) < end:
        try:
            for piece in _pieces(file, start, end):
                partial.write(piece)
                show(partial.tell())
            if partial.tell() < end:
                raise HubUnreachable(
                    f"{file}: the download is broken, since it ends at byte {partial.tell():,}"
                )
        except HubUnreachable:
            tries = 0 if partial.tell() > start else tries + 1
            if tries == MOST_TRIES:
                raise
    partial.flush()


def _pieces(file: HubFile, start: int, end: int) -> Iterator[bytes]:
    from huggingface_hub import constants, get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

    url = hf_hub_url(file.repo, file.name, revision=file.revision)
    headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    request = get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    )
    with _explained(file), request as response:
        hf_raise_for_status(response)
        place = start if response.status_code == 206 else 0  # a mirror may send the whole file
        for piece in response.iter_bytes():
            yield piece[max(start - place, 0) : end - place]
            if (place := place + len(piece)) >= end:
                return


@contextmanager
def _explained(what: object) -> Iterator[None]:
    """The client's own messages may hold a signed URL, so none is passed on."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{what}: is gated; accept its terms on the hub, and put your token in HF_TOKEN"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{what}: is no path here, and no repository on the hub; if it is private, set HF_TOKEN"
        ) from None
    except errors.OfflineModeIsEnabled:
        raise HubUnreachable(f"{what}: cannot be fetched, since HF_HUB_OFFLINE is set") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        kind = HubUnreachable if status >= 500 or status == 429 else InputError
        raise kind(f"{what}: the hub answers HTTP {status}") from None
    except Exception as error:  # which library's it is depends on the client's version
        raise HubUnreachable(
            f"{what}: the hub's answer broke off or did not come ({type(error).__name__})"
        ) from None
