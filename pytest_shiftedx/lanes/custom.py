"""The user's own cases, graded by normalised exact match."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.lanes.answers import FORM, normalise, stated_answers, unanswered
from pytest_shiftedx.lanes.case import Case, Grade, Lane
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.custom_cases import MAX_CASES, CustomCase
from pytest_shiftedx.text import excerpt

SYSTEM = (
    f"You are a JSON API that gives bare answers, never sentences. Always reply with one JSON object: {FORM}."
)
PROMPT_REVISION = "shiftedx-custom-v1"
LOOK_ALIKE = "differs from the expected one only in how its accents are encoded (Unicode NFC or NFD)"


def looks_alike(answer: str, expected: str) -> bool:
    """Whether two texts fail to match though they print the same."""
    a, b = normalise(answer), normalise(expected)
    return a != b and unicodedata.normalize("NFC", a) == unicodedata.normalize("NFC", b)


class CustomSettings(Record):
    cases: list[CustomCase] = Field(min_length=1, max_length=MAX_CASES)


@dataclass(frozen=True, kw_only=True)
class UserCase(Case):
    question: str
    expected: str

    @property
    def prompt(self) -> Prompt:
        return Prompt.of(SYSTEM, self.question)

    @property
    def tokens(self) -> int:
        return (len(SYSTEM) + len(self.question)) // 4

    def task(self) -> Any:
        return [SYSTEM, self.question, self.expected]

    def grade(self, reply: Reply) -> Grade:
        stated = stated_answers(reply.content, reply.truncated)
        answers = {normalise(each.answer) for each in stated}
        key, shown = normalise(self.expected), excerpt(self.expected)
        if len(answers) == 1:
            got, confidence, form = excerpt(stated[-1].answer), stated[-1].confidence, {"form_followed": True}
            if answers == {key}:
                return Grade("pass", None, shown, got, confidence, form)
            fault = LOOK_ALIKE if looks_alike(stated[-1].answer, key) else "is not the expected one"
            return Grade("wrong", f"the answer {fault}", shown, got, confidence, form)
        # Any text could be an answer, so prose counts only when it is the expected text and no more.
        if not reply.truncated and normalise(reply.content) == key:
            return Grade("pass", None, shown, excerpt(reply.content), metadata={"form_followed": False})
        fault = "several answers" if answers else 'no JSON object with an "answer"'
        return unanswered(reply, shown, f"the reply holds {fault}")


def make_cases(settings: CustomSettings, seed: int) -> Iterator[UserCase]:
    for case in settings.cases:
        yield UserCase(id=case.id, family="exact-match", question=case.prompt, expected=case.expected)


LANE = Lane("custom", CustomSettings, make_cases, private_settings=("cases",))
