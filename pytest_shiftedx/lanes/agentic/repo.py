"""Cases that repair a small repository. The model's code runs in the sandbox, without the expected values.

The tools reach only the repository's own files, of up to 8,000 characters. A repair counts only if the
tests were seen to pass on the final files. Hidden examples are checked after the final answer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.grading.json_text import same_json
from pytest_shiftedx.lanes.agentic.case import AgenticCase
from pytest_shiftedx.lanes.agentic.environment import FILE_TOOLS, RUN_TESTS, DiskWorkspace, Environment
from pytest_shiftedx.lanes.agentic.instructions import (
    MAX_CALLS,
    MAX_TURNS,
    Instructions,
    Tool,
    ValidCall,
    Values,
)
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

TESTS = "tests/test_examples.py"
_SUITE = "all"
_TOOLS = (*FILE_TOOLS, Tool(RUN_TESTS, "verification", "Run a suite of tests.", {"suite": (_SUITE,)}))

# A call's arguments, and what it must return.
Example = tuple[list[Any], Any]


@dataclass(frozen=True)
class Repository:
    complaint: str
    files: Mapping[str, str]
    module: str
    function: str
    """The entry point that every test calls."""
    visible: Sequence[Example]
    hidden: Sequence[Example]

    def spell(self, arguments: list[Any]) -> str:
        return f"{self.function}({', '.join(map(repr, arguments))})"

    def test_file(self) -> str:
        tests = (
            f"\n\ndef test_{number}():\n    assert {self.spell(arguments)} == {expected!r}\n"
            for number, (arguments, expected) in enumerate(self.visible, 1)
        )
        return f"from {self.module} import {self.function}\n" + "".join(tests)

    def case(self, id: str) -> RepoCase:
        request = (
            f"{self.complaint} Find the bug in this Python repository and fix it, so that the code does what "
            "README.md says for any input. Do not change the tests. Run them after your last change. "
            'Report the status, "passed" or "failed", and the number of tests that pass in the end.'
        )
        instructions = Instructions(request, _TOOLS, {"status": str, "tests": int}, MAX_TURNS, MAX_CALLS)
        answer: Values = {"status": "passed", "tests": len(self.visible)}
        return RepoCase(id=id, family="repo", instructions=instructions, answer=answer, repository=self)


class RepoEnvironment(Environment):
    def __init__(self, repository: Repository, root: Path, sandbox: Sandbox) -> None:
        super().__init__(DiskWorkspace(root, {**repository.files, TESTS: repository.test_file()}, [TESTS]))
        self._repository, self._sandbox = repository, sandbox

    def dispatch(self, call: ValidCall, turn: int) -> str:
        if call.tool != RUN_TESTS:
            return self.workspace.answer(call)
        failures = self._failures(self._repository.visible)
        return self._report(_SUITE, failures, len(self._repository.visible) - len(failures))

    def unmet_goals(self) -> list[str]:
        if unverified := self._unverified(_SUITE):
            return unverified
        hidden = self._repository.hidden
        failures = self._failures(hidden)
        return [f"{len(failures)} of {len(hidden)} hidden tests fail"] if failures else []

    def _failures(self, examples: Sequence[Example]) -> list[str]:
        from pytest_shiftedx import sandbox

        repository = self._repository
        sources = {name: self.workspace.read(name) for name in repository.files}
        calls = [sandbox.Call(repository.module, repository.function, arguments) for arguments, _ in examples]
        results = zip(examples, self._sandbox.call(sources, calls), strict=True)
        return [
            f"test_{number}: {repository.spell(arguments)} should be {expected!r}, "
            f"but gave {result.error or excerpt(repr(result.value))}"
            for number, ((arguments, expected), result) in enumerate(results, 1)
            if result.error or not same_json(result.value, expected)
        ]


@dataclass(frozen=True, kw_only=True)
class RepoCase(AgenticCase):
    repository: Repository

    @contextmanager
    def environment(self, sandbox: Sandbox) -> Iterator[Environment]:
        sandbox.require()
        with TemporaryDirectory(prefix="shiftedx-repo-") as root:
            yield RepoEnvironment(self.repository, Path(root), sandbox)

    def environment_data(self) -> Any:
        return asdict(self.repository)
