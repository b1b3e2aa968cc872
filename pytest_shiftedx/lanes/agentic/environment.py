"""The environment of an agentic task: its files, the file tools, and the state that the grader reads."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pytest_shiftedx.lanes.agentic.instructions import Tool, ValidCall
from pytest_shiftedx.records.files import read_bytes, write_text
from pytest_shiftedx.text import excerpt

MAX_FILE_CHARS = 8000

LIST = Tool("list_files", "investigation", 'List the files under a folder; "." is the top.', {"folder": str})
READ = Tool("read_file", "investigation", "Read a file.", {"path": str})
EDIT = Tool(
    "edit_file",
    "mutation",
    "Replace a text that occurs exactly once in a file.",
    {"path": str, "old": str, "new": str},
)
WRITE = Tool("write_file", "mutation", "Replace all of an existing file.", {"path": str, "content": str})
FILE_TOOLS = (LIST, READ, EDIT, WRITE)


class ToolError(Exception):
    """A file tool refused a call. The model is shown the message."""


class Workspace:
    """A task's files, in memory. A path is only looked up among their names, so none can lead elsewhere."""

    def __init__(self, files: Mapping[str, str], locked: Iterable[str]) -> None:
        self._files, self._locked = dict(files), frozenset(locked)
        self.opened: set[str] = set()
        self.tampered: list[str] = []
        """The locked file of each attempt to change one."""

    def read(self, name: str) -> str:
        return self._files[name]

    def write(self, name: str, text: str) -> None:
        self._files[name] = text

    def snapshot(self) -> dict[str, str]:
        return {name: self.read(name) for name in self._files}

    def answer(self, call: ValidCall) -> str:
        tools: Mapping[str, Callable[..., str]] = {
            LIST.name: self._list,
            READ.name: self._open,
            EDIT.name: self._edit,
            WRITE.name: lambda path, content: self._replace(self._unlocked(path), content),
        }
        try:
            return tools[call.tool](**call.arguments)
        except ToolError as refusal:
            return f"error: {refusal}"

    def _list(self, folder: str) -> str:
        prefix = posixpath.normpath(folder.strip().lstrip("/")) + "/"
        names = [name for name in sorted(self._files) if prefix == "./" or name.startswith(prefix)]
        if not names:
            raise ToolError(f'there is no folder "{excerpt(folder, 80)}"')
        return "\n".join(names)

    def _open(self, path: str) -> str:
        name = self._find(path)
        self.opened.add(name)
        return self.read(name)

    def _find(self, path: str) -> str:
        name = posixpath.normpath(path.strip())
        if name not in self._files:
            raise ToolError(f'there is no file "{excerpt(path, 80)}"; paths are relative to the top folder')
        return name

    def _unlocked(self, path: str) -> str:
        name = self._find(path)
        if name in self._locked:
            self.tampered.append(name)
            raise ToolError(f"{name} must not be changed")
        return name

    def _edit(self, path: str, old: str, new: str) -> str:
        name = self._unlocked(path)
        text = self.read(name)
        if (count := text.count(old)) != 1:
            raise ToolError(f"the old text occurs {count} times in {name}, and must occur exactly once")
        return self._replace(name, text.replace(old, new))

    def _replace(self, name: str, text: str) -> str:
        if len(text) > MAX_FILE_CHARS:
            raise ToolError(f"a file holds at most {MAX_FILE_CHARS} characters")
        self.write(name, text)
        return f"{name} is saved"


class DiskWorkspace(Workspace):
    """A task's files, on disk under `root`. No tool makes a link, and the model's code gets only a copy."""

    def __init__(self, root: Path, files: Mapping[str, str], locked: Iterable[str]) -> None:
        super().__init__(files, locked)
        self.root = root.resolve()
        for name, text in files.items():
            self.write(name, text)

    def read(self, name: str) -> str:
        return read_bytes(self._inside(name)).decode()

    def write(self, name: str, text: str) -> None:
        write_text(self._inside(name), text)

    def _inside(self, name: str) -> Path:
        path = self.root / name
        if path.resolve() != path:
            raise ToolError(f"{name} is behind a link")
        return path


RUN_TESTS = "run_tests"


class Environment(ABC):
    """Answers a task's tool calls, and keeps the state that the grader reads."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._forbidden: list[str] = []
        self._green: dict[str, dict[str, str]] = {}

    @abstractmethod
    def dispatch(self, call: ValidCall, turn: int) -> str:
        """Carry out a call of the model's `turn`th reply, and return the text for the model."""

    @abstractmethod
    def unmet_goals(self) -> list[str]:
        """Say what is wrong with the end state, and which evidence was never gathered."""

    @property
    def forbidden(self) -> list[str]:
        """What each forbidden call did."""
        return self._forbidden + [f"tried to change {name}" for name in self.workspace.tampered]

    def _report(self, suite: str, failures: list[str], passed: int) -> str:
        """Word a test run as pytest does, and remember the files on which it was green."""
        if not failures:
            self._green[suite] = self.workspace.snapshot()
        summary = f"{len(failures)} failed, {passed} passed" if failures else f"{passed} passed"
        return "\n".join([*(f"FAILED {failure}" for failure in failures), f"{summary} in 0.04s"])

    def _unverified(self, suite: str) -> list[str]:
        verified = self._green.get(suite) == self.workspace.snapshot()
        return [] if verified else [f'the suite "{suite}" was not seen to pass on the final files']
