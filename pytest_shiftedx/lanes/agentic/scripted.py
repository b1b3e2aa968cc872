"""Cases whose tools answer from a script. A script is plain data, so that the case's hash covers it."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.lanes.agentic.case import AgenticCase
from pytest_shiftedx.lanes.agentic.environment import FILE_TOOLS, RUN_TESTS, Environment, Workspace
from pytest_shiftedx.lanes.agentic.instructions import ValidCall, Value, Values, normalised

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

NOT_FOUND = '{"status": "not_found", "error": "nothing matches these arguments"}'


@dataclass(frozen=True)
class CallRule:
    """The result of one tool call. The first rule that fits the call and the state is used."""

    call: ValidCall
    """Arguments that it leaves out may have any value."""
    result: str
    when: Values = field(default_factory=dict)
    sets: Values = field(default_factory=dict)
    times: int | None = None
    """How often the rule applies before it is spent."""
    copies: tuple[str, str] | None = None
    """A file whose text replaces that of another, below its first line."""
    forbidden: str | None = None


@dataclass(frozen=True)
class Goal:
    """What the state must be at the end."""

    state: Values
    otherwise: str


@dataclass(frozen=True)
class Check:
    """A test of one setting. Of `paths`, the last that sets it wins."""

    suite: str
    paths: tuple[str, ...]
    setting: str
    value: str
    hint: str


@dataclass
class Script:
    """All that a scripted task consists of, besides its instructions."""

    rules: list[CallRule] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    locked: list[str] = field(default_factory=list)
    must_read: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    fail_fast: bool = False


def seen(*facts: str) -> Values:
    """Return the condition that these facts came up in an earlier turn, so that the model has read them."""
    return {f"seen: {fact}": True for fact in facts}


def _settings(text: str) -> dict[str, str]:
    pairs = (line.partition("#")[0].partition("=") for line in text.splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, equals, value in pairs if equals}


def _holds(wanted: Values, found: Values) -> bool:
    return all(key in found and normalised(found[key]) == normalised(value) for key, value in wanted.items())


class ScriptedEnvironment(Environment):
    def __init__(self, script: Script) -> None:
        super().__init__(Workspace(script.files, script.locked))
        self._script = script
        self._state: dict[str, Value] = {}
        self._uses = Counter[int]()
        self._turn, self._seen = 0, seen()

    def dispatch(self, call: ValidCall, turn: int) -> str:
        if turn > self._turn:
            self._turn, self._seen = turn, seen(*self._state)
        state = {**self._state, **self._seen}
        for index, rule in enumerate(self._script.rules):
            fits = rule.call.tool == call.tool and _holds(rule.call.arguments, call.arguments)
            if fits and _holds(rule.when, state) and self._uses[index] != rule.times:
                self._uses[index] += 1
                return self._apply(rule)
        if call.tool == RUN_TESTS:
            return self._run_tests(str(call.arguments["suite"]))
        if call.tool in (tool.name for tool in FILE_TOOLS):
            return self.workspace.answer(call)
        return NOT_FOUND

    def unmet_goals(self) -> list[str]:
        suites = dict.fromkeys(check.suite for check in self._script.checks)
        missed = [goal.otherwise for goal in self._script.goals if not _holds(goal.state, self._state)]
        missed += [
            f"never read {name}" for name in self._script.must_read if name not in self.workspace.opened
        ]
        return missed + [fault for suite in suites for fault in self._unverified(suite)]

    def _apply(self, rule: CallRule) -> str:
        self._state |= rule.sets
        if rule.forbidden:
            self._forbidden.append(rule.forbidden)
        if rule.copies:
            source, target = rule.copies
            header = self.workspace.read(target).partition("\n")[0]
            self.workspace.write(target, f"{header}\n{self.workspace.read(source)}")
        return rule.result

    def _run_tests(self, suite: str) -> str:
        files = self.workspace.snapshot()
        failures, passed = [], 0
        for check in (check for check in self._script.checks if check.suite == suite):
            found = _settings("\n".join(files[path] for path in check.paths)).get(check.setting, "not set")
            if found == check.value:
                passed += 1
                continue
            failures.append(f"test_{check.setting}: {check.setting} is {found[:80]}; {check.hint}")
            if self._script.fail_fast:
                break
        return self._report(suite, failures, passed)


@dataclass(frozen=True, kw_only=True)
class ScriptedCase(AgenticCase):
    """A case whose tools answer from a script."""

    script: Script

    def environment(self, sandbox: "Sandbox") -> AbstractContextManager[Environment]:
        return nullcontext(ScriptedEnvironment(self.script))

    def environment_data(self) -> Any:
        return asdict(self.script)
