"""The user's own cases, each graded as its `match` says."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answers import FORM, GRADER_VERSION, texts_of
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.custom.matches import Exchange, grade_exchange
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.custom_cases import MAX_CASES, CustomCase, calls_in
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import LaneFigures

SYSTEM = (
    f"You are a JSON API that gives bare answers, never sentences. Always reply with one JSON object: {FORM}."
)
CHOOSE = "Answer with the letter of one choice."
PROMPT_REVISION = "shiftedx-custom-v1"


class CustomSettings(Record):
    cases: list[CustomCase] = Field(min_length=1, max_length=MAX_CASES)

    @field_validator("cases")
    @classmethod
    def _have_answers(cls, cases: list[CustomCase]) -> list[CustomCase]:
        lacking = [case.id for case in cases if not case.accepted]
        if 0 < len(lacking) < len(cases):
            raise ValueError(f"{lacking[0]} has no expected answer, but other cases have one")
        return cases


@dataclass(frozen=True, kw_only=True)
class UserCase(Case):
    """One row of a case file."""

    row: CustomCase

    @property
    def question(self) -> str:
        return "".join(texts_of(self.prompt)[-1:])

    @property
    def expected(self) -> str:
        return self.row.accepted[0]

    @property
    def prompt(self) -> Prompt:
        messages, tools = self.row.conversation, self.row.tools
        if self.row.as_written:
            # Some servers allow one call a reply unless they are told otherwise.
            return Prompt(messages, tools, {"parallel_tool_calls": True} if tools else {})
        question = messages[-1]["content"]
        return Prompt.of(SYSTEM, f"{question}\n\n{CHOOSE}" if self.row.match == "choice" else question)

    @cached_property
    def tokens(self) -> int:
        return sum(map(len, [*texts_of(self.prompt), *map(json.dumps, self.row.tools)])) // 4

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"needs_call": all(map(calls_in, self.row.accepted))} if self.row.match == "tool-call" else {}

    def task(self) -> Any:
        row = self.row
        if row.match == "exact" and len(row.accepted) == 1 and not row.as_written:
            return [SYSTEM, self.question, self.expected]
        return [self.prompt.messages, row.tools, row.match, row.accepted]

    def grade(self, reply: Reply) -> Grade:
        return grade_exchange(Exchange(self.row, self.prompt, reply))


def make_cases(settings: CustomSettings, seed: int) -> Iterator[UserCase]:
    """Prompts without answers make no cases here. Another lane may take them."""
    for row in filter(lambda row: row.accepted, settings.cases):
        family = row.family or f"{row.match}-match"
        yield UserCase(id=str(row.id), family=family, critical=row.critical, group=row.group, row=row)


def _figures(rows: Sequence[Row], settings: Mapping[str, Any]) -> LaneFigures:
    misses = sum(row.metadata.get("same_number") is True for row in rows)
    return LaneFigures(figures={"Misses that --shiftedx-match=number would pass": misses} if misses else {})


LANE = Lane(
    "custom",
    CustomSettings,
    make_cases,
    private_settings=("cases",),
    grader_version=GRADER_VERSION,
    figures=_figures,
)
