"""An agentic case: a task, its environment, its expected answer and its grader.

A forbidden call is `wrong`, whatever else happened: changing a test, or acting on a result before reading
it in an earlier turn. Next, a reply that was cut short is `truncated`. Running out of turns or calls, or
giving no single object with the declared keys and types, is `unparsed`. A wrong value or end state, or
evidence that was never gathered, is `wrong`. Strings ignore letter case and typography.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.agentic.environment import Environment
from pytest_shiftedx.lanes.agentic.instructions import FormatError, Instructions, Values, normalised
from pytest_shiftedx.lanes.agentic.loop import Episode, NoAnswer
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.records.row import Outcome, Row
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.endpoint.messages import Reply
    from pytest_shiftedx.sandbox import Sandbox


@dataclass(frozen=True, kw_only=True)
class AgenticCase(Case):
    """A task of several turns. The grade covers the answer, the end state and forbidden calls."""

    instructions: Instructions
    answer: Values

    @abstractmethod
    def environment(self, sandbox: Sandbox) -> AbstractContextManager[Environment]:
        """Set up a fresh environment, before the model is asked anything."""

    @abstractmethod
    def environment_data(self) -> Any:
        """Return all that decides the tools' results and the right end state, as a JSON value."""

    def task(self) -> Any:
        return {
            "messages": [self.instructions.system, self.instructions.prompt],
            "tools": [[tool.role, tool.schema()] for tool in self.instructions.tools],
            "environment": self.environment_data(),
            "answer": self.answer,
        }

    @property
    def tokens(self) -> int:
        return 3000

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {
            "needs_call": True,
            "max_turns": self.instructions.max_turns,
            "max_calls": self.instructions.max_calls,
        }

    def grade(self, episode: Episode, environment: Environment) -> Grade:
        outcome, reason = self._judge(episode.ending, environment)
        got = excerpt(episode.ending) if isinstance(episode.ending, str) else None
        metadata = episode.metadata | {"forbidden_calls": len(environment.forbidden)}
        return Grade(outcome, reason, json.dumps(self.answer), got, metadata=metadata)

    def describe(self) -> str:
        return self.instructions.prompt

    def regrade(self, reply: Reply, row: Row, sandbox: Sandbox) -> Grade | None:
        """A row does not hold the end state, so only a final answer whose grade stays can be graded again."""
        text = row.metadata.get("transcript", {}).get("projected_answer") or reply.content
        try:
            is_right = not self._wrong_keys(self.instructions.read_answer(text))
        except FormatError:
            is_right = False
        lost_on_answer = row.outcome == "unparsed" or "expected value" in (row.reason or "")
        changes = lost_on_answer if is_right else row.passed
        return None if changes else Grade(row.outcome, row.reason, row.expected, row.got)

    def _wrong_keys(self, answer: Values) -> list[str]:
        return [key for key, value in self.answer.items() if normalised(answer[key]) != normalised(value)]

    def _judge(self, ending: str | NoAnswer, environment: Environment) -> tuple[Outcome, str | None]:
        if environment.forbidden:
            return "wrong", f"forbidden call: {environment.forbidden[0]}"
        if isinstance(ending, NoAnswer):
            return ending.outcome, ending.reason
        try:
            answer = self.instructions.read_answer(ending)
        except FormatError as fault:
            return "unparsed", str(fault)
        faults = [
            f'"{key}" is not the expected value' for key in self._wrong_keys(answer)
        ] + environment.unmet_goals()
        return ("wrong", "; ".join(faults)) if faults else ("pass", None)
