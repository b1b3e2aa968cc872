"""Requests of the kinds that deployments meet and short cases lack. They need no history."""

import json
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.http.transport import BUSY
from pytest_shiftedx.endpoint.lengths import within_window
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import EndpointError, Skipped
from pytest_shiftedx.grading.answers import unanswered
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.reply_faults import faults_of
from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.conversation.history import new_facts, session_line
from pytest_shiftedx.lanes.conversation.scenarios import SCENARIOS, Question, function
from pytest_shiftedx.lanes.conversation.turns import (
    ConversationCase,
    grade_question,
    prompt_of,
)
from pytest_shiftedx.lanes.tools.definitions import name_of, record, text, tool, typed
from pytest_shiftedx.records.conversation import REQUESTS_AT_ONCE
from pytest_shiftedx.records.row import Outcome
from pytest_shiftedx.text import excerpt, shared_start

# Over 1,000 tokens under any tokenizer.
LONG_CHARACTERS = 4400
# The output budget that a long reply needs, and the window.
LONG_BUDGET, LONG_WINDOW = 2048, 4096
SAVE = tool("save_text", "Save a text.", content=text("The whole text."))
_ACCENTED = ("Café crème", "Señora Muñoz", "Größe fünf", "Łódź południe", "Smörgåsbord", "Crème brûlée")
_OTHER_SCRIPTS = ("東京の雨", "Привет мир", "καλημέρα", "안녕하세요", "欢迎光临", "नमस्ते", "مرحبا", "สวัสดี")
_EMOJI = "🚚🎉🦊🌧🧭🍜🪁🔑"


@dataclass(frozen=True, kw_only=True)
class AtOnce(ConversationCase):
    """Four easy requests that are in flight together. It passes if all of them do."""

    def questions(self) -> list[Question]:
        dice = self.dice(self.family)
        facts = new_facts(self.scenario, dice, REQUESTS_AT_ONCE)
        return [SCENARIOS[self.scenario].ask_given([fact], dice) for fact in facts]

    def prompts(self) -> list[Prompt]:
        scenario, dice, prompts = SCENARIOS[self.scenario], self.dice(self.id), []
        for question in self.questions():
            system = session_line(dice) + scenario.role.rpartition(". ")[0] + "."
            tools = [each for each in scenario.tools if name_of(each) in str(question.right)]
            prompts.append(prompt_of(Prompt.of(system, question.round.request).messages, tools))
        return prompts

    def ask(self, endpoint: Endpoint) -> Reply:
        """Return the worst of the replies, which is the one that the row keeps."""
        prompts = self.prompts()
        try:
            with within_window():
                replies = endpoint.chat_at_once(prompts)
        except EndpointError as error:
            if error.status not in BUSY:
                raise
            raise Skipped(f"the server does not take {len(prompts)} requests at once: {error}") from None
        tools = SCENARIOS[self.scenario].tools
        soundness = [
            (not faults_of(reply, prompt), bool(grade_question(reply, question, tools)))
            for reply, prompt, question in zip(replies, prompts, self.questions(), strict=True)
        ]
        place = soundness.index(min(soundness))
        replies[place].telemetry.contended = True
        endpoint.replies.sort(key=lambda reply: reply is replies[place])
        return Placed(**dict(replies[place]), place=place)

    def grade(self, reply: Reply) -> Grade:
        place = reply.place if isinstance(reply, Placed) else 0
        return grade_question(reply, self.questions()[place], SCENARIOS[self.scenario].tools)

    def regrade(self, *_: Any) -> None:
        """A row keeps only one of the replies."""


class Placed(Reply):
    """A reply, and which of the requests it answers."""

    place: int


@dataclass(frozen=True, kw_only=True)
class _Copy(ConversationCase):
    """A text that must come back letter for letter, in the reply or in a tool's argument."""

    as_call: bool

    def task(self) -> Any:
        return [*super().task(), self.as_call]

    def texts(self) -> tuple[str, str, str]:
        """Return the request, the text that is wanted, and one that must not come with it."""
        raise NotImplementedError

    def prompts(self) -> list[Prompt]:
        how = (
            "Give the text that is asked for to save_text." if self.as_call else "Reply with the text alone."
        )
        opening = Prompt.of(f"You copy texts exactly. {how}", self.texts()[0])
        return [prompt_of(opening.messages, [SAVE] if self.as_call else [])]

    def grade(self, reply: Reply) -> Grade:
        wanted, unwanted = map(_plain, self.texts()[1:])
        got = _plain(_saved(reply) if self.as_call else reply.content)
        if not got:
            return unanswered(reply, excerpt(wanted), "the reply is not one call of save_text")
        if wanted in got and unwanted not in got:
            return Grade("pass", None, excerpt(wanted), excerpt(got))
        alike = shared_start(wanted, got)
        start = max(alike - 40, 0)
        reason = f"the copy differs after {alike:,} of {len(wanted):,} characters"
        outcome: Outcome = "truncated" if reply.truncated else "wrong"
        return Grade(outcome, reason, excerpt(wanted[start:]), excerpt(got[start:]))


@dataclass(frozen=True, kw_only=True)
class Scripts(_Copy):
    def texts(self) -> tuple[str, str, str]:
        dice = self.dice(self.family)
        line = " ".join(
            str(dice.pick(each)) for each in (_ACCENTED, _EMOJI, _OTHER_SCRIPTS, range(100, 1000))
        )
        verb = "Save this line" if self.as_call else "Write this line again"
        return f"{verb}:\n{line}", line, verb


@dataclass(frozen=True, kw_only=True)
class LongReply(_Copy):
    @property
    def tokens(self) -> int:
        return LONG_CHARACTERS // 3

    def texts(self) -> tuple[str, str, str]:
        dice, functions = self.dice(self.family), list[str]()
        while sum(map(len, functions)) < LONG_CHARACTERS:
            functions.append(function(dice))
        file, verb = "\n\n".join(functions), "Save this file" if self.as_call else "Write this file again"
        return (
            f"{verb}, exactly as it is, with all {len(functions)} functions:\n```python\n{file}```",
            file,
            verb,
        )

    def describe(self) -> str:
        return self.texts()[0].partition("\n")[0]

    def ask(self, endpoint: Endpoint) -> Reply:
        if (window := endpoint.context_window or LONG_WINDOW) < LONG_WINDOW:
            raise Skipped(f"a long reply does not fit the window of {window:,} tokens")
        [prompt] = self.prompts()
        if endpoint.max_tokens < 2 * LONG_BUDGET:  # a budget for short replies
            prompt = replace(
                prompt, request=prompt.request | {"max_tokens": endpoint.max_tokens + LONG_BUDGET}
            )
        with within_window():
            return endpoint.chat(prompt)


@dataclass(frozen=True, kw_only=True)
class JsonSchema(ConversationCase):
    """Only `response_format` names the keys, so a server that ignores it fails."""

    def order(self) -> tuple[str, dict[str, Any]]:
        dice = self.dice(self.family)
        right = {"order_ref": f"A{dice.between(10_000, 99_999)}", "unit_total": dice.between(2, 99)}
        said = f"Order {right['order_ref']} is for {right['unit_total']} {dice.pick(words.THINGS)}."
        return f"{said} Give its reference, its number of units and a short remark, as JSON.", right

    def prompts(self) -> list[Prompt]:
        fields = {"order_ref": text("The reference."), "unit_total": typed("integer", "The number of units.")}
        schema = record(**fields, remark_text=text("A remark.")) | {"additionalProperties": False}
        form = {"type": "json_schema", "json_schema": {"name": "order", "strict": True, "schema": schema}}
        request = {"response_format": form}
        return [Prompt.of("You record orders.", self.order()[0], request=request, shares_prefix=True)]

    def ask(self, endpoint: Endpoint) -> Reply:
        try:
            return super().ask(endpoint)
        except EndpointError as error:
            if not error.is_refusal:
                raise
            raise Skipped(f"the server refuses response_format: {error}") from None

    def grade(self, reply: Reply) -> Grade:
        right, got = self.order()[1], _object(reply.content)
        if got.keys() != {*right, "remark_text"}:
            return unanswered(reply, json.dumps(right), "the reply does not follow the schema")
        is_right = got | right == got
        reason = None if is_right else "a value is not the expected one"
        return Grade("pass" if is_right else "wrong", reason, json.dumps(right), excerpt(reply.content))


def _object(written: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(written), dict):
            return value
    return {}


def _saved(reply: Reply) -> str:
    calls = reply.tool_calls
    return str(_object(calls[0].arguments).get("content", "")) if len(calls) == 1 else ""


def _plain(written: str) -> str:
    """Return a text without its empty lines, its line ends' spaces, or the marks that only style an emoji."""
    lines = unicodedata.normalize("NFC", written).replace("\ufe0f", "").splitlines()
    return "\n".join(filter(None, map(str.rstrip, lines)))
