"""The user's own cases, each graded as its `match` says."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field, field_validator

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.lanes.answer_kinds import QUANTITY, AnyText, choice_kind, normalise, unwrapped
from pytest_shiftedx.lanes.answers import (
    FORM,
    GRADER_VERSION,
    grade_answer,
    is_preamble,
    read_answer,
    standing,
    texts_of,
    unanswered,
)
from pytest_shiftedx.lanes.case import Case, Grade, Lane
from pytest_shiftedx.lanes.final_answer import (
    DOUBT,
    SECOND_THOUGHT,
    leads_in_with_doubt,
    marks_in,
    without_echo,
)
from pytest_shiftedx.lanes.json_text import fold, json_values, same_json, without_latex
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.custom_cases import MAX_CASES, CustomCase, Match, calls_in, number_in
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import LaneFigures
from pytest_shiftedx.text import excerpt

SYSTEM = (
    f"You are a JSON API that gives bare answers, never sentences. Always reply with one JSON object: {FORM}."
)
CHOOSE = "Answer with the letter of one choice."
PROMPT_REVISION = "shiftedx-custom-v1"
LOOK_ALIKE = "differs from the expected one only in how its accents are encoded (Unicode NFC or NFD)"
SAME_NUMBER = "is the expected number in another spelling, which --shiftedx-match=number accepts"


def looks_alike(answer: str, expected: str) -> bool:
    """Whether two texts fail to match though they print the same."""
    a, b = normalise(answer), normalise(expected)
    return a != b and unicodedata.normalize("NFC", a) == unicodedata.normalize("NFC", b)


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
    def as_written(self) -> bool:
        """Whether nothing of ours is added: the case is an application's, or says itself how to reply."""
        row = self.row
        return bool(row.system or row.messages or row.tools) or row.match not in ("exact", "number", "choice")

    @property
    def prompt(self) -> Prompt:
        messages, tools = self.row.conversation, self.row.tools
        if self.as_written:
            # Some servers allow one call a reply unless they are told otherwise.
            return Prompt(messages, tools, {"parallel_tool_calls": True} if tools else {})
        return Prompt.of(SYSTEM, messages[-1]["content"] + f"\n\n{CHOOSE}" * (self.row.match == "choice"))

    @property
    def tokens(self) -> int:
        return sum(map(len, [*texts_of(self.prompt), *map(json.dumps, self.row.tools)])) // 4

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"needs_call": all(map(calls_in, self.row.accepted))} if self.row.match == "tool-call" else {}

    def task(self) -> Any:
        row = self.row
        if row.match == "exact" and len(row.accepted) == 1 and not self.as_written:
            return [SYSTEM, self.question, self.expected]
        return [self.prompt.messages, row.tools, row.match, row.accepted]

    def grade(self, reply: Reply) -> Grade:
        if reply.tool_calls and self.row.match != "tool-call":
            made = excerpt(reply.tool_calls[0].name)
            return Grade("wrong", f"extra call: {made}, though the answer is text", self._shown, made)
        return _GRADERS[self.row.match](self, reply)

    def exact_answer(self, reply: Reply) -> str:
        """Return the text that `exact` compares."""
        if self._is_exactly(reply):
            return reply.content
        found = read_answer(reply, AnyText(tuple(self.row.accepted), bare=True), texts_of(self.prompt)).found
        return "".join(list(found.values())[-1:])

    @property
    def _shown(self) -> str:
        return excerpt(" or ".join(self.row.accepted))

    def _is_exactly(self, reply: Reply) -> bool:
        return not reply.truncated and normalise(reply.content) in map(normalise, self.row.accepted)

    def _exact(self, reply: Reply) -> Grade:
        accepted = self.row.accepted
        # Such a reply is right even if it looks like an echo or a wrapping.
        if self._is_exactly(reply):
            return Grade("pass", None, self._shown, excerpt(reply.content), metadata={"form_followed": False})
        grade = grade_answer(
            reply, accepted, AnyText(tuple(accepted), self.as_written), texts_of(self.prompt)
        )
        if grade:
            return grade
        if any(looks_alike(self.exact_answer(reply), each) for each in accepted):
            return replace(grade, reason=f"the answer {LOOK_ALIKE}")
        if None not in map(number_in, accepted) and self._number(reply):
            return replace(
                grade, reason=f"the answer {SAME_NUMBER}", metadata={**grade.metadata, "same_number": True}
            )
        return grade

    def _number(self, reply: Reply) -> Grade:
        numbers = [str(number_in(each)) for each in self.row.accepted]
        return replace(grade_answer(reply, numbers, QUANTITY, texts_of(self.prompt)), expected=self._shown)

    def _choice(self, reply: Reply) -> Grade:
        letters = [each.strip().upper() for each in self.row.accepted]
        return grade_answer(reply, letters, choice_kind(self.row.lettered_choices), texts_of(self.prompt))

    def _committed(self, reply: Reply) -> tuple[str, list[str]]:
        """Return the reply less any echo and all that it withdraws, and the answers that it firmly marks."""
        text = without_echo(reply.content, texts_of(self.prompt))
        if self._is_exactly(reply) or reply.truncated:
            return "" if reply.truncated else reply.content, []
        text = text[
            max((turn.end() for turn in SECOND_THOUGHT.finditer(text) if turn["withdrawn"]), default=0) :
        ]
        return text, standing(
            text, [(mark.start, mark.end, mark.text) for mark in marks_in(text) if mark.final]
        )

    def _contains(self, reply: Reply) -> Grade:
        text, marked = self._committed(reply)
        about_the_form = any(map(marks_in, self.row.accepted))
        # Working may lead up to a label such as "the answer is", and more of the answer may follow it.
        labels = [] if about_the_form else marks_in(text)
        rest = text[labels[-1].start :] if labels else text
        answers = [rest] if about_the_form or not marked else marked
        if labels and (
            leads_in_with_doubt(text[: labels[-1].start]) or AnyText().alternatives(text[labels[-1].end :])
        ):
            return unanswered(reply, self._shown, "the reply holds several answers")
        found = all(any(_states(answer, phrase) for phrase in self.row.accepted) for answer in answers)
        return self._searched(reply, text, found, "the reply does not state the expected text")

    def _regex(self, reply: Reply) -> Grade:
        text, marked = self._committed(reply)

        def matches(answer: str) -> bool:
            return any(
                re.search(pattern, each) for pattern in self.row.accepted for each in set(unwrapped(answer))
            )

        found = matches(text) or (bool(marked) and all(map(matches, marked)))
        return self._searched(reply, text, found, "the reply does not match the pattern")

    def _searched(self, reply: Reply, text: str, found: bool, reason: str) -> Grade:
        if not text.strip():
            return unanswered(
                reply, self._shown, "the reply only repeats the prompt, or withdraws its answer"
            )
        return Grade(
            "pass" if found else "wrong", None if found else reason, self._shown, excerpt(reply.content)
        )

    def _json(self, reply: Reply) -> Grade:
        accepted = [json.loads(each) for each in self.row.accepted]
        values = _json_answers(
            reply, texts_of(self.prompt), arrays=any(isinstance(each, list) for each in accepted)
        )

        def is_right(value: Any) -> bool:
            inner = (
                [value["answer"]]
                if isinstance(value, dict) and value.keys() - {"confidence"} == {"answer"}
                else []
            )
            return any(same_json(each, right) for each in (value, *inner) for right in accepted)

        verdicts = set(map(is_right, values))
        if len(verdicts) != 1:
            return unanswered(
                reply, self._shown, f"the reply holds {'several answers' if values else 'no JSON'}"
            )
        got = excerpt(json.dumps(values[-1], ensure_ascii=False))
        return (
            Grade("pass", None, self._shown, got)
            if verdicts == {True}
            else Grade("wrong", "the JSON has another value", self._shown, got)
        )

    def _tool_call(self, reply: Reply) -> Grade:
        from pytest_shiftedx.lanes.tools.case import grade_calls
        from pytest_shiftedx.lanes.tools.grading import Calls, NoCall

        keys = [Calls(calls) if calls else NoCall() for calls in map(calls_in, self.row.accepted)]
        grades = [grade_calls(reply, key, self.prompt) for key in keys]
        return next(filter(None, grades), grades[0])


_GRADERS: dict[Match, Callable[[UserCase, Reply], Grade]] = {
    "exact": UserCase._exact,
    "number": UserCase._number,
    "choice": UserCase._choice,
    "contains": UserCase._contains,
    "regex": UserCase._regex,
    "json": UserCase._json,
    "tool-call": UserCase._tool_call,
}


def _states(text: str, phrase: str) -> bool:
    """Whether the text holds the phrase as whole words, other than to deny it or as one of two guesses."""
    text, phrase = (
        normalise(unicodedata.normalize("NFC", fold(each)).replace("**", "")) for each in (text, phrase)
    )
    start = r"(?<![a-z0-9])(?<![0-9][.,](?=[0-9]))" if re.match("[a-z0-9]", phrase) else ""
    end = r"(?![a-z0-9])(?!(?<=[0-9])[.,][0-9])" if re.match("[a-z0-9]", phrase[-1:]) else ""
    for found in re.finditer(start + re.escape(phrase) + end, text):
        before, after = text[max(found.start() - 60, 0) : found.start()], text[found.end() : found.end() + 60]
        denied = re.search(r"(?:\bnot|n't|\bor|\bruled out)(?: be)?[ \"'(]*+\Z", before)
        unsure = re.match(r"[ \"'),.]*+(?:or|maybe|perhaps|(?:though|but) it m\w++ be|is not|isn't)\b", after)
        second_guess = DOUBT.search(re.split(r"[.!?] ", before)[-1][-20:]) and re.search(r"[.,] ", before)
        if not (denied or unsure or second_guess):
            return True
    return False


def _json_answers(reply: Reply, asked: Sequence[str], arrays: bool) -> list[Any]:
    """Return the JSON values that the reply lets stand: all of it, or else those among its words."""
    if not reply.truncated:
        with suppress(ValueError, RecursionError):
            return [json.loads(re.sub(r"\A```\w*+|```\Z", "", reply.content.strip()))]
    text = without_echo(reply.content, asked)
    if not (offers := list(json_values(text, arrays))):
        offers = list(json_values(text := without_latex(text), arrays))
    if reply.truncated and not (len(offers) == 1 and is_preamble(text[: offers[0][0]])):
        return []
    return standing(text, offers)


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
