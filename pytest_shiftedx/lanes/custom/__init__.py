"""The user's own cases: those with keys, each graded as its `match` says, and the turns of their logs."""

import json
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import Field

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answers import FORM, GRADER_VERSION, texts_of
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.custom.guesses import words_of
from pytest_shiftedx.lanes.custom.matches import Exchange, grade_exchange
from pytest_shiftedx.lanes.custom.replay import ReplayedTurn
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.custom_cases import MAX_CASES, CustomCase, calls_in
from pytest_shiftedx.records.traffic import LoggedConversation

SYSTEM = (
    f"You are a JSON API that gives bare answers, never sentences. Always reply with one JSON object: {FORM}."
)
CHOOSE = "Answer with the letter of one choice."
PROMPT_REVISION = "shiftedx-custom-v1"


class CustomSettings(Record):
    cases: list[CustomCase] = Field(default=[], max_length=MAX_CASES)
    logged: list[LoggedConversation] = Field(default=[], exclude_if=lambda logged: not logged)
    """The turns of the user's logs that are replayed."""


@dataclass(frozen=True, kw_only=True)
class UserCase(Case):
    """One row of a case file."""

    row: CustomCase
    keys: Set[str] = field(default=frozenset(), repr=False, compare=False)
    """The answers of the whole file, which a reply may not list as guesses."""

    @property
    def question(self) -> str:
        return "".join(texts_of(self.prompt)[-1:])

    @property
    def expected(self) -> str:
        return self.row.accepted[0]

    @cached_property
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
        row = self.row
        if row.match == "exact" != row.plain_kind:
            return {"graded_as": row.graded_as}
        return {"needs_call": all(map(calls_in, row.accepted))} if row.match == "tool-call" else {}

    def task(self) -> Any:
        row = self.row
        if row.match == "exact" and len(row.accepted) == 1 and not row.as_written:
            return [SYSTEM, self.question, self.expected]
        return [self.prompt.messages, row.tools, row.match, row.accepted]

    def ask(self, endpoint: Endpoint) -> Reply:
        return endpoint.chat(self.prompt)

    def grade(self, reply: Reply) -> Grade:
        return grade_exchange(Exchange(self.row, self.prompt, reply, self.keys))


def make_cases(settings: CustomSettings, seed: int) -> Iterator[UserCase | ReplayedTurn]:
    yield from keyed_cases(settings)
    for each in settings.logged:
        for turn in each.turns:
            yield ReplayedTurn(
                id=turn.id,
                family=turn.family,
                critical=turn.critical,
                group=each.group,
                conversation=each,
                turn=turn,
            )


def keyed_cases(settings: CustomSettings) -> Iterator[UserCase]:
    keys = {words_of(key) for row in settings.cases if row.match == "contains" for key in row.accepted}
    for row in filter(lambda row: row.accepted, settings.cases):
        family = row.family or f"{row.match}-match"
        yield UserCase(
            id=str(row.id), family=family, critical=row.critical, group=row.group, row=row, keys=keys
        )


# This lane's own rules have changed once more than the answer reader.
LANE = Lane(
    "custom",
    CustomSettings,
    make_cases,
    private_settings=("cases", "logged"),
    grader_version=GRADER_VERSION + 1,
)
