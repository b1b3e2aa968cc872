"""The `shiftedx_sandbox` fixture's object."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_shiftedx.errors import Skipped
from pytest_shiftedx.sandbox import backends
from pytest_shiftedx.sandbox.jobs import Call, Output, Quota, Result
from pytest_shiftedx.sandbox.process import call_in, execute
from pytest_shiftedx.sandbox.selfcheck import fault_of


class Sandbox:
    """Runs Python code, each job in a new process and a new folder."""

    def __init__(self, allow_unisolated: bool = False, quota: Quota | None = None) -> None:
        self._allow_unisolated = allow_unisolated
        self._quota = quota or Quota()
        self._backend: backends.Backend | None = None
        self._faults: dict[str, str] = {}

    @property
    def isolation(self) -> str | None:
        """Null until the first use; then "landlock", "bubblewrap", "sandbox-exec" or "none"."""
        return self._backend.name if self._backend else None

    def require(self) -> None:
        """Skip the case unless code can be run. Call it before spending the model's time."""
        self._chosen()

    def call(self, files: Mapping[str, str], calls: Sequence[Call]) -> list[Result]:
        """Write `files`, make the calls in order in one process, and return one result for each.

        Compare the values outside the sandbox: the code cannot forge what it never sees.
        """
        return call_in(self._chosen(), self._quota, files, calls)

    def run(self, code: str) -> Output:
        """Run `code` as a script."""
        output, report = execute(self._chosen(), self._quota, {"main.py": code}, {"script": "main.py"})
        return replace(output, limit="memory") if report == b"memory\n" else output

    def _chosen(self) -> backends.Backend:
        if self._backend is None:
            self._backend = self._choose()
        return self._backend

    def _choose(self) -> backends.Backend:
        for backend in backends.candidates():
            if not (fault := self._faults.get(backend.name) or fault_of(backend)):
                return backend
            self._faults[backend.name] = fault
        if self._allow_unisolated:
            return backends.Backend()
        tried = "; ".join(f"{name}: {fault}" for name, fault in self._faults.items()) or "unknown system"
        raise Skipped(f"code cannot be isolated here ({tried}); --shiftedx-allow-unisolated runs it anyway")
