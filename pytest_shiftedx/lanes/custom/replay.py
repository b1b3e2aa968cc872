"""A turn of the user's log, as a case. Its row says what the reply does, and the analysis compares that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.lengths import within_window
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import Skipped
from pytest_shiftedx.grading.actions import action_of
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.records.traffic import REPLAYED, LoggedConversation, LoggedTurn


@dataclass(frozen=True, kw_only=True)
class ReplayedTurn(Case):
    """The history before one of the assistant's turns in a log. The baseline's reply is its key."""

    conversation: LoggedConversation = field(repr=False)
    turn: LoggedTurn

    @cached_property
    def prompt(self) -> Prompt:
        messages, tools = self.conversation.messages[: self.turn.at], self.conversation.tools
        # Some servers allow one call a reply unless they are told otherwise.
        request = ({"parallel_tool_calls": True} if tools else {}) | self.conversation.request
        return Prompt(messages, tools, request, shares_prefix=True, least_budget=self.turn.reply_tokens)

    def task(self) -> Any:
        return [REPLAYED, self.prompt.messages, self.prompt.tools, self.prompt.request]

    @cached_property
    def tokens(self) -> int:
        return self.conversation.characters(self.turn) // 4

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {REPLAYED: {}}

    def ask(self, endpoint: Endpoint) -> Reply:
        # A word is a token or more. Some servers would read all of a longer prompt, and only then cut it.
        texts = (each["content"] for each in self.prompt.messages if isinstance(each.get("content"), str))
        words = sum(len(re.findall(r"\w+", text)) for text in texts)
        if (window := endpoint.context_window) and words >= window:
            raise Skipped(f"the conversation does not fit the server's window of {window:,} tokens")
        with within_window():
            return endpoint.chat(self.prompt)

    def grade(self, reply: Reply) -> Grade:
        return Grade("measured", metadata={REPLAYED: action_of(reply, self.prompt)})
