"""A quality case is a question with one answer, or an exercise whose answer is a function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answer_kinds import NUMBER, Kind
from pytest_shiftedx.grading.answers import FORM, grade_answer
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.quality.exercise import CODE_FORM, Exercise

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

SYSTEM = "You solve problems exactly. You may work a problem out before you answer."
ANSWER_FORM = f"Give your final answer in JSON: {FORM}."


@dataclass(frozen=True)
class Question:
    """A problem with one right answer."""

    text: str
    answer: int | str
    kind: Kind = NUMBER

    @property
    def key(self) -> Any:
        return self.answer

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade:
        return grade_answer(reply, str(self.answer), self.kind, [self.text])


class Problem(Protocol):
    """A question, a code exercise or a writing task."""

    @property
    def text(self) -> str: ...

    @property
    def key(self) -> Any:
        """What a right reply is checked against, as a JSON value."""

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade: ...


@dataclass(frozen=True, kw_only=True)
class QualityCase(Case):
    """A generated problem with one right answer, or a function to write."""

    kind: str
    level: int
    problem: Problem

    @property
    def runs_code(self) -> bool:
        return isinstance(self.problem, Exercise)

    @property
    def prompt(self) -> Prompt:
        if isinstance(self.problem, Exercise):
            return Prompt.of(SYSTEM, f"{self.problem.with_example}\n\n{CODE_FORM}")
        return Prompt.of(SYSTEM, f"{self.problem.text}\n\n{ANSWER_FORM}")

    @property
    def tokens(self) -> int:
        return 60 + len(self.problem.text) // 3

    @property
    def metadata(self) -> dict[str, Any]:
        return {"kind": self.kind, "level": self.level}

    def task(self) -> Any:
        return [self.prompt.messages, self.problem.key]

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade:
        return self.problem.grade(reply, sandbox)
