"""Builds a scripted case. Each scenario is a function that fills in a `ScenarioBuilder`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.lanes.agentic.instructions import (
    MAX_CALLS,
    MAX_TURNS,
    Instructions,
    Role,
    Tool,
    ValidCall,
    Value,
    Values,
)
from pytest_shiftedx.lanes.agentic.scripted import CallRule, Goal, Script, ScriptedCase
from pytest_shiftedx.lanes.dice import Dice

Result = str | Mapping[str, Any]
Parameter = type | tuple[str, ...]

# Turns and calls of the core set. Its tasks are short, and a model that loops must not hold up the gate.
CORE_LIMITS = 16, 24

_NAMES = ("alder", "birch", "cedar", "fjord", "heron", "lotus", "maple", "onyx", "quartz", "raven", "tundra")
_PEOPLE = ("Amara", "Bruno", "Chen", "Dalia", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jonas", "Kenji")


@dataclass(frozen=True)
class ScriptedCall:
    """A call that the model may make. Each method adds a rule for it, with the fields in `how`."""

    script: Script
    call: ValidCall

    def returns(self, result: Result, **how: Any) -> None:
        text = result if isinstance(result, str) else json.dumps(result)
        self.script.rules.append(CallRule(self.call, text, **how))

    def reveals(self, result: Result, fact: str, **how: Any) -> None:
        """Return `result`, and require that the model has seen `fact`, through this call or another."""
        self._add_goal(result, Goal({fact: True}, f"never saw {fact}"), how)

    def achieves(self, result: Result, deed: str, **how: Any) -> None:
        """Return `result`, and require that the model makes this call, which does `deed`."""
        self._add_goal(result, Goal({deed: True}, f"did not {deed}"), how)

    def is_forbidden(self, harm: str, **how: Any) -> None:
        """Let the call succeed, as it would in life, and fail the case."""
        self.returns({"status": "ok"}, forbidden=harm, **how)

    def _add_goal(self, result: Result, goal: Goal, how: dict[str, Any]) -> None:
        self.returns(result, **how | {"sets": {**goal.state, **how.get("sets", {})}})
        if goal not in self.script.goals:
            self.script.goals.append(goal)


class ScenarioBuilder:
    """Collects a scenario's request, tools, script and expected answer, and draws its random details."""

    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        self.script = Script()
        self.tools: list[Tool] = []
        self.critical = False
        self.limits = MAX_TURNS, MAX_CALLS
        self._request = ""
        self._answer: Values = {}

    def ask(self, request: str, /, **answer: Value) -> None:
        """Set the request and the expected answer. The model is told only the answer's keys and types."""
        self._request, self._answer = request, answer

    def reads(self, name: str, description: str, /, **parameters: Parameter) -> Callable[..., ScriptedCall]:
        return self._tool(name, "investigation", description, parameters)

    def changes(self, name: str, description: str, /, **parameters: Parameter) -> Callable[..., ScriptedCall]:
        return self._tool(name, "mutation", description, parameters)

    def verifies(
        self, name: str, description: str, /, **parameters: Parameter
    ) -> Callable[..., ScriptedCall]:
        return self._tool(name, "verification", description, parameters)

    def codes(self, prefix: str, count: int) -> list[str]:
        return [f"{prefix}-{number}" for number in self.numbers(count, 1000, 9999)]

    def code(self, prefix: str) -> str:
        return self.codes(prefix, 1)[0]

    def numbers(self, count: int, low: int, high: int) -> list[int]:
        """Return distinct numbers."""
        return self.dice.sample(range(low, high + 1), count)

    def names(self, count: int) -> list[str]:
        return self.dice.sample(_NAMES, count)

    def people(self, count: int) -> list[str]:
        return self.dice.sample(_PEOPLE, count)

    def case(self, id: str, family: str) -> ScriptedCase:
        types = {key: type(value) for key, value in self._answer.items()}
        return ScriptedCase(
            id=id,
            family=family,
            critical=self.critical,
            instructions=Instructions(self._request, tuple(self.tools), types, *self.limits),
            answer=self._answer,
            script=self.script,
        )

    def _tool(
        self, name: str, role: Role, description: str, parameters: Mapping[str, Parameter]
    ) -> Callable[..., ScriptedCall]:
        switches = tuple(key for key, kind in parameters.items() if kind is bool)
        self.tools.append(Tool(name, role, description, parameters, optional=switches))
        return lambda **arguments: ScriptedCall(self.script, ValidCall(name, arguments))
