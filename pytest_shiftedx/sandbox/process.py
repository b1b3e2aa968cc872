"""Runs one job in a child process and a temporary folder, holds it to its quota, and reads its results."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from pydantic_core import from_json

from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.sandbox.backends import CHILD, PYTHON, Backend
from pytest_shiftedx.text import excerpt

Limit = Literal["time", "memory", "output", "file size"]


@dataclass(frozen=True)
class Quota:
    """What one job may use. Code is judged by processor time, which a busy host does not stretch."""

    cpu_s: int = 5
    wall_s: float = 60
    memory_bytes: int = 512 << 20
    output_bytes: int = 1 << 20
    file_bytes: int = 16 << 20
    """For one file, and for the whole folder."""
    files: int = 500


@dataclass(frozen=True)
class Call:
    """A function to call in the sandbox, with arguments that are JSON values."""

    module: str
    function: str
    args: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """The result of a `Call`: its value as JSON, or else why there is none."""

    value: Any = None
    error: str | None = None


@dataclass(frozen=True)
class Output:
    """What a script printed, and how it ended."""

    stdout: str
    stderr: str
    status: int
    """The exit status; negative for the signal that ended the code."""
    limit: Limit | None = None


@contextmanager
def temporary_folder(files: Mapping[str, str]) -> Iterator[Path]:
    for name in files:
        if not Path(name).parts or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name!r} does not name a file inside the sandbox's folder")
    temporary = tempfile.TemporaryDirectory(prefix="shiftedx-", ignore_cleanup_errors=True)
    folder = Path(temporary.name).resolve()
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode(errors="replace"))
        yield folder
    finally:
        try:
            temporary.cleanup()
        except RecursionError:  # folders nested deeper than Python can follow
            subprocess.run(["rm", "-rf", folder], check=False)


def exceeds_file_quota(folder: Path, quota: Quota) -> bool:
    files = size = 0
    waiting = [str(folder)]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:  # the job is still changing them
            for entry in entries:
                files += 1
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                else:
                    size += entry.stat(follow_symlinks=False).st_size
                if files > quota.files or size > quota.file_bytes:
                    return True
    return False


# macOS refuses a limit on address space, so there the parent watches resident memory.
KERNEL_LIMITS_MEMORY = sys.platform == "linux"
TICK_S, STARTUP_S = 0.1, 120
READY = b"ready\n"
LIMIT_BY_SIGNAL: dict[int, Limit] = {
    signal.SIGXCPU: "time",
    signal.SIGKILL: "time",
    signal.SIGALRM: "time",
    signal.SIGXFSZ: "file size",
}


class SandboxError(EndpointError):
    """The sandbox failed, not the code in it: the case is an `error`, and is not graded."""


def execute(
    backend: Backend, quota: Quota, files: Mapping[str, str], task: dict[str, Any]
) -> tuple[Output, bytes]:
    """Return how the job ended, and what the child reported."""
    address_space = quota.memory_bytes if KERNEL_LIMITS_MEMORY else None
    job = task | asdict(quota) | backend.restrictions() | {"address_space": address_space}
    try:
        with temporary_folder(files) as folder, ExitStack() as stack:
            child = Child(backend.wrapper(folder), folder, job, stack)
            limit = child.watch(quota)
    except OSError as error:
        raise SandboxError(f"the sandbox could not run: {error}") from None
    stdout, stderr = (data[: quota.output_bytes].decode(errors="replace") for data in child.printed)
    status = backend.status(child.process.returncode)
    if not child.report.startswith(READY):
        cause = stderr.strip().rpartition("\n")[2] or f"exit status {status}"
        raise SandboxError(f"the sandbox could not start: {excerpt(cause)}")
    if limit is None and status == -signal.SIGKILL and child.age < quota.cpu_s:
        raise SandboxError("the sandbox was killed from outside; the host may be short of memory")
    output = Output(stdout, stderr, status, limit or LIMIT_BY_SIGNAL.get(-status))
    return output, bytes(child.report.removeprefix(READY))


def _environment() -> dict[str, str]:
    """Return what the interpreter needs as it starts. The child empties its environment before the job."""
    # With a fixed hash seed, code that leans on the order of a set gets the same grade in every run.
    settings = {"PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "1"}
    return settings | {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


def _resident_bytes(pid: int) -> int:
    listed = subprocess.run(["/bin/ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=False)
    return 1024 * int(listed.stdout.strip() or 0)


class Child:
    """A running job. Closing `stack` ends its whole process group."""

    def __init__(self, wrapper: list[str], folder: Path, job: dict[str, Any], stack: ExitStack) -> None:
        self.folder = folder
        self.printed = bytearray(), bytearray()
        self.report = bytearray()
        self.pipes = stack.enter_context(selectors.DefaultSelector())
        self.started_at = time.monotonic()
        with ExitStack() as handed_over, tempfile.TemporaryFile() as stdin:
            stdout, stderr, report = (
                handed_over.enter_context(self._pipe(data, stack)) for data in (*self.printed, self.report)
            )
            stdin.write(json.dumps(job).encode())
            stdin.seek(0)
            self.process = subprocess.Popen(
                [*wrapper, PYTHON, "-sSPB", "-Xutf8", "-u", CHILD, str(report.fileno())],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[report.fileno()],
                cwd=folder,
                env=_environment(),
                start_new_session=True,
            )
            stack.callback(self._end)

    @property
    def age(self) -> float:
        return time.monotonic() - self.started_at

    def _pipe(self, data: bytearray, stack: ExitStack) -> IO[bytes]:
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        self.pipes.register(reading, selectors.EVENT_READ, data)
        return os.fdopen(writing, "wb")

    def _end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses if only a zombie is left
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _listen(self) -> bool:
        """Take in what arrives within one tick. Return whether there may be more."""
        if not self.pipes.get_map():
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(TICK_S)
            return self.process.returncode is None
        ended = self.process.poll() is not None
        events = self.pipes.select(0 if ended else TICK_S)
        for pipe, _ in events:
            if data := os.read(pipe.fd, 1 << 16):
                pipe.data.extend(data)
            else:
                self.pipes.unregister(pipe.fd)
        return bool(events) or not ended

    def watch(self, quota: Quota) -> Limit | None:
        """Wait until the job ends or passes a limit that the kernel does not enforce."""
        deadline, next_look, started = STARTUP_S + self.age, TICK_S, False
        while self._listen():
            if self.report and not started:
                deadline, started = self.age + quota.wall_s, True
            if max(sum(map(len, self.printed)), len(self.report)) > quota.output_bytes:
                return "output"
            if self.age < next_look or self.process.poll() is not None:
                continue
            next_look = self.age + TICK_S
            if self.age > deadline:
                return "time"
            if exceeds_file_quota(self.folder, quota):
                return "file size"
            if not KERNEL_LIMITS_MEMORY and _resident_bytes(self.process.pid) > quota.memory_bytes:
                return "memory"
        return None


def call_in(backend: Backend, quota: Quota, files: Mapping[str, str], calls: Sequence[Call]) -> list[Result]:
    task = {"calls": [[call.module, call.function, call.args] for call in calls]}
    output, report = execute(backend, quota, files, task)
    results = [_result(line) for line in report.split(b"\n", len(calls))[:-1]]
    if output.limit:
        unfinished = Result(error=f"the code went over its {output.limit} limit")
    else:
        unfinished = Result(error=f"the code exited with status {output.status} before it returned")
    return results + [unfinished] * (len(calls) - len(results))


def _result(line: bytes) -> Result:
    try:
        reported = from_json(line, allow_inf_nan=False)
    except ValueError:
        reported = None
    match reported:
        case {"error": str(error)}:
            return Result(error=excerpt(error, 300))
        case {"value": value}:
            return Result(value)
    return Result(error="the result cannot be read as JSON")
