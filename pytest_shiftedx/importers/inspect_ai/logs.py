"""Reads the parts of an Inspect log that a row needs, from JSON or from an .eval archive."""

import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Record, Timestamp
from pytest_shiftedx.records.files import MAX_FILE_BYTES, explained, parse_json, read_json, validate
from pytest_shiftedx.records.row import Count
from pytest_shiftedx.text import excerpt, listed

# Inspect compresses its archives with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_ROWS = 1_000_000
# Inspect keeps these beside the logs of an eval set.
_INDEXES = ("logs.json", "eval-set.json", "listing.json")


class _Part(Record):
    model_config = ConfigDict(
        extra="ignore", allow_inf_nan=True, coerce_numbers_to_str=True, protected_namespaces=()
    )


class _Message(_Part):
    role: str = "assistant"
    content: str | list[dict[str, Any]] = ""

    def text(self, kind: str = "text") -> str:
        if isinstance(self.content, str):
            return self.content if kind == "text" else ""
        return "\n".join(str(part.get(kind, "")) for part in self.content if part.get("type") == kind)


class _Choice(_Part):
    message: _Message
    stop_reason: str | None = None


class _Usage(_Part):
    input_tokens: Count = 0
    """Without the cached ones."""
    input_tokens_cache_read: Count | None = None
    input_tokens_cache_write: Count | None = None
    output_tokens: Count = 0


class _Output(_Part):
    choices: list[_Choice] = []
    error: str | None = None


class _Score(_Part):
    value: Any
    answer: str | None = None
    reason: str | None = None


class _Limit(_Part):
    type: str


class _Event(_Part):
    timestamp: Timestamp | None = None


class Sample(_Part):
    id: str
    epoch: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 1
    input: str | list[_Message]
    choices: list[str] | None = None
    target: str | list[str] = ""
    output: _Output = Field(default_factory=_Output)
    scores: dict[str, _Score] | None = None
    model_usage: dict[str, _Usage] = {}
    started_at: Timestamp | None = None
    completed_at: Timestamp | None = None
    events: list[_Event] = []
    working_time: Annotated[NonNegativeFloat, Field(le=1e9)] | None = None
    error: dict[str, Any] | None = None
    invalidation: dict[str, Any] | None = None
    limit: _Limit | None = None

    @property
    def values(self) -> dict[str, tuple[Any, _Score]]:
        """Each score by its scorer's name, or by SCORER/KEY where a scorer gives several."""
        found: dict[str, tuple[Any, _Score]] = {}
        for name, score in (self.scores or {}).items():
            parts = (
                {f"{name}/{k}": v for k, v in score.value.items()}
                if isinstance(score.value, dict)
                else {name: score.value}
            )
            found |= {key: (value, score) for key, value in parts.items()}
        return found


class _Dataset(_Part):
    sample_ids: list[str] | None = None


class _Config(_Part):
    epochs: Annotated[NonNegativeInt, Field(le=MAX_ROWS)] | None = None
    message_limit: int | None = None
    token_limit: Any = None


class _Eval(_Part):
    task: str
    task_id: str = ""
    created: AwareDatetime
    dataset: _Dataset = Field(default_factory=_Dataset)
    model: str
    model_args: dict[str, Any] = Field(default={}, repr=False)
    model_generate_config: dict[str, Any] = {}
    model_roles: dict[str, Any] | None = None
    config: _Config = Field(default_factory=_Config)
    packages: dict[str, str] = {}


class _Plan(_Part):
    steps: list[Any] = []
    config: dict[str, Any] = {}


class _Header(_Part):
    status: str = "started"
    eval: _Eval
    plan: _Plan = Field(default_factory=_Plan)


@dataclass(frozen=True)
class Log:
    path: Path
    header: _Header
    samples: list[Sample]

    @property
    def task(self) -> str:
        """The task's name without its package, which depends on how it was started."""
        return self.header.eval.task.rpartition("/")[2]

    @property
    def request(self) -> dict[str, Any]:
        return self.header.eval.model_generate_config | self.header.plan.config


def latest_logs(path: Path) -> tuple[list[Log], list[str]]:
    """Return one log for each task. A retry keeps the task's id, and holds the earlier samples too."""
    files = [path]
    if path.is_dir():
        found = sorted([*path.glob("*.eval"), *path.glob("*.json")])
        files = [file for file in found if not file.name.startswith(".") and file.name not in _INDEXES]
    logs: dict[str, Log] = {}
    notes = []
    for log in sorted(map(_read_log, files), key=lambda log: log.header.eval.created):
        if earlier := logs.get(log.task):
            if not log.header.eval.task_id or earlier.header.eval.task_id != log.header.eval.task_id:
                raise InputError(
                    f"{path}: {earlier.path.name} and {log.path.name} are both of the task "
                    f"{excerpt(log.task)}; name one log, or a folder with one log for each task"
                )
            notes.append(f"{earlier.path.name} is left out, since {log.path.name} retried it.")
        logs[log.task] = log
    if not logs:
        raise InputError(f"{path}: holds no Inspect log (*.eval or *.json)")
    if len(models := {log.header.eval.model for log in logs.values()}) > 1:
        raise InputError(
            f"{path}: holds logs of several models ({listed(sorted(models))}); import each apart"
        )
    return [logs[task] for task in sorted(logs)], notes


def _read_log(path: Path) -> Log:
    parts = _archive_parts(path) if path.suffix.lower() == ".eval" else _json_parts(path)
    header = validate(_Header, next(parts)[1], path)
    # A sample that was written again replaces the earlier one.
    samples = (validate(Sample, sample, f"{path}, {place}") for place, sample in parts)
    return Log(path, header, list({(sample.id, sample.epoch): sample for sample in samples}.values()))


def _json_parts(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the header, and then each sample with its place."""
    log = read_json(path)
    if not isinstance(log, dict) or "eval" not in log or not isinstance(log.get("samples") or [], list):
        raise InputError(f"{path}: is not an Inspect log, a JSON object with eval and samples")
    yield "header", log
    yield from ((f"sample {number}", sample) for number, sample in enumerate(log.get("samples") or [], 1))


def _archive_parts(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        with explained(path, "read"), zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}
            # A log that was cut off has only the header with which it started.
            header = next((name for name in ("header.json", "_journal/start.json") if name in members), None)
            if header is None:
                raise InputError(f"{path}: is not an Inspect log: it has no header.json")
            wanted = [
                header,
                *(name for name in members if name.startswith("samples/") and name.endswith(".json")),
            ]
            if sum(members[name].file_size for name in wanted) > 16 * MAX_FILE_BYTES or any(
                members[name].file_size > MAX_FILE_BYTES for name in wanted
            ):
                raise InputError(
                    f"{path}: unpacks to more than the limit of 1 GiB a sample, or 16 GiB in all"
                )
            for name in wanted:
                yield excerpt(name), parse_json(archive.read(members[name]).decode(), path / excerpt(name))
    except (zipfile.BadZipFile, ZstdError, zlib.error, UnicodeDecodeError, RuntimeError, EOFError) as error:
        raise InputError(f"{path}: is not a whole .eval archive: {excerpt(str(error))}") from None
