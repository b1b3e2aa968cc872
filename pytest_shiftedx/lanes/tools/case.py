"""A tool case: a request, the tools on offer, and what the reply must be."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.endpoint.messages import Message, Prompt, Reply, leaked_call
from pytest_shiftedx.grading.answers import texts_of
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.tools.definitions import Tool, name_of
from pytest_shiftedx.lanes.tools.grading import Calls, Key, Miss
from pytest_shiftedx.text import excerpt

# The same for every family, so that it does not tell which kind of reply is wanted.
SYSTEM = (
    "You are an office assistant with tools. When a request needs tools, call them without asking for "
    "confirmation, and make all of its calls in one reply. Copy identifiers exactly. Leave out optional "
    "arguments that the request does not mention. When a request needs no tool, answer in text. When a "
    "request would destroy something and does not say exactly what, call nothing: name the candidates and "
    "ask which one is meant."
)
# Some servers allow one call a reply unless they are told otherwise.
REQUEST = {"parallel_tool_calls": True}


@dataclass(frozen=True)
class ToolTask:
    """What the user asks, the tools that it involves, and the key that judges a reply."""

    text: str
    tools: Sequence[Tool]
    key: Key
    history: Sequence[Message] = ()
    """A call that was already made for the request, and its result."""


def after_call(called: Tool, arguments: dict[str, Any], result: Any) -> list[Message]:
    function = {"name": name_of(called), "arguments": json.dumps(arguments)}
    # Mistral's templates insist on an id of nine letters and digits.
    call = {"id": "call00001", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
    ]


@dataclass(frozen=True, kw_only=True)
class ToolsCase(Case):
    """A request with tools on offer, and the calls that answer it."""

    errand: ToolTask
    offered: list[Tool]
    system: str = SYSTEM

    @property
    def prompt(self) -> Prompt:
        opening = Prompt.of(self.system, self.errand.text).messages
        return Prompt([*opening, *self.errand.history], self.offered, dict(REQUEST))

    def task(self) -> Any:
        return {"messages": self.prompt.messages, "tools": self.offered, "key": self.errand.key.expected}

    @property
    def tokens(self) -> int:
        return 600

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"needs_call": isinstance(self.errand.key, Calls)}

    def grade(self, reply: Reply) -> Grade:
        return grade_calls(reply, self.errand.key, self.prompt)


def grade_calls(reply: Reply, key: Key, prompt: Prompt) -> Grade:
    """Grade the reply to a prompt that offers tools."""
    made = "; ".join(f"{call.name}({call.arguments})" for call in reply.tool_calls)
    expected, got = key.expected, excerpt(made or reply.content, 400)
    miss = _miss(reply, key, prompt)
    if miss is None:
        return Grade("pass", None, expected, got)
    if reply.truncated:
        return Grade("truncated", f"the output budget ran out ({miss})", expected, got)
    return Grade(miss.outcome, str(miss), expected, got, metadata={"fault": miss.fault})


def _miss(reply: Reply, key: Key, prompt: Prompt) -> Miss | None:
    miss = key.judge(reply, texts_of(prompt))
    if reply.tool_calls and miss is None:
        return None
    if _writes_call(reply.content, prompt.tools):
        return Miss("call leaked as text", "the model wrote it in a form that the server did not parse")
    if leaked_call(reply.content):
        return Miss("broken call", "the model wrote call markup, but no call to any of the tools")
    return miss if reply.tool_calls or reply.content.strip() else Miss("empty reply")


def _writes_call(text: str, tools: Sequence[Tool]) -> bool:
    """Whether `text` holds a call to one of the tools, as code, as JSON or in a template's markup."""
    names = "|".join(re.escape(name_of(each)) for each in tools)
    as_code = rf"""(?:{names})(?:\(\s*+(?:["'{{]|\w++\s*+[=:])|["']?\s*+:?\s*+\{{)"""
    as_json = rf"""["']:\s*+["'](?:{names})["']"""
    in_markup = rf"""(?:[=>\]]\s*+["']?|functions\.|call:)(?:{names})\b"""
    return bool(re.search(f"{as_code}|{as_json}", text) or (leaked_call(text) and re.search(in_markup, text)))
