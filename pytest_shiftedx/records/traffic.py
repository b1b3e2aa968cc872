"""The turns of the user's logs that are replayed, and what a candidate did with them."""

import json
import re
from typing import Any

from pytest_shiftedx.records.base import Record

# The families of turns whose logged reply is no call. One that is has the family `NAME()`.
ANSWER, PROSE, UNANSWERED = "answer", "prose", "request"
# In a key, or in what a reply does, this stands for any text.
ANY_TEXT = "<any>"
# The row of a replayed turn has this key in its metadata.
REPLAYED = "replayed"
LEAST_REPLY_TOKENS, MOST_REPLY_TOKENS = 1024, 8192
IMAGE_CHARACTERS = 3000


class LoggedTurn(Record):
    id: str
    at: int
    """How many messages come before it."""
    family: str
    critical: bool = False
    reply_tokens: int = LEAST_REPLY_TOKENS
    """The least output budget, which leaves room for a few times the logged reply."""


class LoggedConversation(Record):
    """A history, up to the last of its turns that are replayed."""

    group: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    request: dict[str, Any] = {}
    """The application's request fields that shape a reply, such as `response_format`."""
    turns: list[LoggedTurn]

    def characters(self, turn: LoggedTurn) -> int:
        text = json.dumps([self.messages[: turn.at], self.tools], ensure_ascii=False)
        text, images = re.subn(r'"data:image/[^"]*+"', "", text)
        return len(text) + images * IMAGE_CHARACTERS


class TrafficPart(Record):
    """The turns at which the baseline calls one tool, or those of one depth."""

    name: str
    turns: int
    changed: int


class Traffic(Record):
    """What a candidate did with the replayed turns that both arms answered."""

    turns: int = 0
    """Those at which the baseline makes a call, or gives a label, a number or JSON."""
    conversations: int = 0
    changed: list[str] = []
    """Those at which the candidate is faulty, or does what the baseline never does."""
    ties: list[str] = []
    """The turns at which it differs, but does what the baseline also does when it is sampled."""
    unsettled: list[str] = []
    """The turns at which it differs, and the baseline has not been sampled."""
    prose: int = 0
    """The turns that the baseline answers in prose. They can reject a candidate, and never help it."""
    prose_changed: list[str] = []
    """Those at which the candidate makes a call, or says nothing."""
    not_judged: dict[str, list[str]] = {}
    """The turns that are no evidence, by cause."""
    by_tool: list[TrafficPart] = []
    by_depth: list[TrafficPart] = []
