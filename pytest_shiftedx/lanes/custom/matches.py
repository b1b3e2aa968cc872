"""The ways to grade one of the user's cases: one function for each `match`."""

import json
import re
import unicodedata
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answer_kinds import QUANTITY, AnyText, choice_kind, normalise, unwrapped
from pytest_shiftedx.grading.answers import (
    grade_answer,
    is_preamble,
    read_answer,
    standing,
    texts_of,
    unanswered,
)
from pytest_shiftedx.grading.final_answer import (
    DOUBT,
    SECOND_THOUGHT,
    leads_in_with_doubt,
    marks_in,
    without_echo,
)
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.json_text import fold, json_values, same_json, without_latex
from pytest_shiftedx.lanes.custom.guesses import without_guesses, words_of
from pytest_shiftedx.records.custom_cases import CustomCase, Match, calls_in, number_in
from pytest_shiftedx.text import excerpt

LOOK_ALIKE = "differs from the expected one only in how its accents are encoded (Unicode NFC or NFD)"


@dataclass(frozen=True)
class Exchange:
    """A case, what was sent for it, and the reply."""

    case: CustomCase
    prompt: Prompt
    reply: Reply
    keys: Set[str] = frozenset()
    """The `words_of` each answer in the case's file."""

    @property
    def asked(self) -> list[str]:
        return texts_of(self.prompt)

    @property
    def expected(self) -> str:
        return excerpt(" or ".join(self.case.accepted))

    @property
    def is_exact(self) -> bool:
        """Whether the reply is an accepted text and no more. That is right even if it looks like an echo."""
        return not self.reply.truncated and normalise(self.reply.content) in map(
            normalise, self.case.accepted
        )

    def graded(self, right: bool, fault: str) -> Grade:
        got = excerpt(self.reply.content)
        return Grade("pass", None, self.expected, got) if right else Grade("wrong", fault, self.expected, got)

    def unanswered(self, holds: str) -> Grade:
        return unanswered(self.reply, self.expected, f"the reply holds {holds}")


def looks_alike(answer: str, expected: str) -> bool:
    """Whether two texts fail to match though they print the same."""
    a, b = normalise(answer), normalise(expected)
    return a != b and unicodedata.normalize("NFC", a) == unicodedata.normalize("NFC", b)


def exact_answer(exchange: Exchange) -> str:
    """Return the text that `exact` compares."""
    if exchange.is_exact:
        return exchange.reply.content
    kind = AnyText(tuple(exchange.case.accepted), bare=True)
    return "".join(list(read_answer(exchange.reply, kind, exchange.asked).found.values())[-1:])


def _exact(exchange: Exchange) -> Grade:
    if exchange.is_exact:
        return replace(exchange.graded(True, ""), metadata={"form_followed": False})
    accepted = exchange.case.accepted
    # Where we asked for the JSON form, any other text is no answer. Otherwise it is a wrong one.
    kind = AnyText(tuple(accepted), bare=exchange.case.as_written)
    if grade := grade_answer(exchange.reply, accepted, kind, exchange.asked):
        return grade
    if any(looks_alike(exact_answer(exchange), each) for each in accepted):
        return replace(grade, reason=f"the answer {LOOK_ALIKE}")
    return grade


def _number(exchange: Exchange) -> Grade:
    numbers = [format(number_in(each), "f") for each in exchange.case.accepted]
    return replace(
        grade_answer(exchange.reply, numbers, QUANTITY, exchange.asked), expected=exchange.expected
    )


def _choice(exchange: Exchange) -> Grade:
    letters = [each.strip().upper() for each in exchange.case.accepted]
    return grade_answer(exchange.reply, letters, choice_kind(exchange.case.lettered_choices), exchange.asked)


def _committed(exchange: Exchange) -> str:
    """Return the reply less any echo and all that it withdraws. A cut reply commits to nothing."""
    if exchange.is_exact:
        return exchange.reply.content
    text = "" if exchange.reply.truncated else without_echo(exchange.reply.content, exchange.asked)
    withdrawals = [turn.end() for turn in SECOND_THOUGHT.finditer(text) if turn["withdrawn"]]
    return text[max(withdrawals, default=0) :].strip()


def _final_answers(text: str) -> list[str]:
    return standing(text, [(mark.start, mark.end, mark.text) for mark in marks_in(text) if mark.final])


def _contains(exchange: Exchange) -> Grade:
    phrases = exchange.case.accepted
    if not (text := _committed(exchange)):
        return exchange.unanswered("no answer of its own")
    answers = [text]
    # What leads up to a marked answer is working, unless the mark itself is what is looked for.
    if (marks := marks_in(text)) and not any(map(marks_in, phrases)):
        if leads_in_with_doubt(text[: marks[-1].start]) or AnyText().alternatives(text[marks[-1].end :]):
            return exchange.unanswered("several answers")
        answers = _final_answers(text) or [text[marks[-1].start :]]
    if not all(any(_states(answer, phrase) for phrase in phrases) for answer in answers):
        return exchange.graded(False, "the reply does not state the expected text")
    own, question = list(map(words_of, phrases)), "".join(exchange.asked[-1:])

    def states_alone(answer: str, phrase: str) -> bool:
        return _states(without_guesses(answer, phrase, own, exchange.keys, question), phrase)

    if exchange.is_exact or all(any(states_alone(each, phrase) for phrase in phrases) for each in answers):
        return exchange.graded(True, "")
    return exchange.unanswered("several answers")


def _states(text: str, phrase: str) -> bool:
    """Whether the text holds the phrase as whole words, other than to deny it or as one of two guesses."""
    text, phrase = (normalise(unicodedata.normalize("NFC", fold(each))) for each in (text, phrase))
    text, phrase = text.replace("**", ""), phrase.replace("**", "") or phrase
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


def _regex(exchange: Exchange) -> Grade:
    def matches(answer: str) -> bool:
        spellings = set(unwrapped(answer))
        return any(re.search(pattern, each) for pattern in exchange.case.accepted for each in spellings)

    if not (text := _committed(exchange)):
        return exchange.unanswered("no answer of its own")
    found = matches(text) or all(map(matches, _final_answers(text) or [text]))
    return exchange.graded(found, "the reply does not match the pattern")


def _json(exchange: Exchange) -> Grade:
    accepted = [json.loads(each) for each in exchange.case.accepted]

    def is_right(value: Any) -> bool:
        in_form = isinstance(value, dict) and value.keys() - {"confidence"} == {"answer"}
        readings = [value, value["answer"]] if in_form else [value]
        return any(same_json(each, right) for each in readings for right in accepted)

    values = _json_values(exchange, arrays=any(isinstance(each, list) for each in accepted))
    if len(verdicts := set(map(is_right, values))) != 1:
        return exchange.unanswered("several answers" if values else "no JSON")
    return exchange.graded(verdicts.pop(), "the JSON has another value")


def _json_values(exchange: Exchange, arrays: bool) -> list[Any]:
    """Return the JSON values that the reply lets stand: all of it, or else those among its words."""
    reply = exchange.reply
    if not reply.truncated:
        with suppress(ValueError, RecursionError):
            return [json.loads(re.sub(r"\A```\w*+|```\Z", "", reply.content.strip()))]
    text = without_echo(reply.content, exchange.asked)
    if not (offers := list(json_values(text, arrays))):
        offers = list(json_values(text := without_latex(text), arrays))
    if reply.truncated and not (len(offers) == 1 and is_preamble(text[: offers[0][0]])):
        return []
    return standing(text, offers)


def _tool_call(exchange: Exchange) -> Grade:
    from pytest_shiftedx.lanes.tools.case import grade_calls
    from pytest_shiftedx.lanes.tools.grading import Calls, NoCall

    keys = [Calls(calls) if calls else NoCall() for calls in map(calls_in, exchange.case.accepted)]
    grades = [grade_calls(exchange.reply, key, exchange.prompt) for key in keys]
    return next(filter(None, grades), grades[0])


_GRADERS: dict[Match, Callable[[Exchange], Grade]] = {
    "exact": _exact,
    "number": _number,
    "choice": _choice,
    "contains": _contains,
    "regex": _regex,
    "json": _json,
    "tool-call": _tool_call,
}


def grade_exchange(exchange: Exchange) -> Grade:
    if (calls := exchange.reply.tool_calls) and exchange.case.match != "tool-call":
        made = excerpt(calls[0].name)
        return Grade("wrong", f"extra call: {made}, though the answer is text", exchange.expected, made)
    grade, kind = _GRADERS[exchange.case.match](exchange), exchange.case.graded_as
    return grade if grade or kind == exchange.case.match else _GRADERS[kind](exchange)
