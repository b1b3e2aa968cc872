"""A trace: the tokens of one greedy reply, with an arm's likeliest tokens at each position.

A trace takes about 1.8 kB a token in a ledger.
"""

import re

from pydantic import Field

from pytest_shiftedx.records.base import Record

CHAT_ROUTE = "chat"
# A special token or part of a character, which each runtime writes in its own way.
_IRREGULAR = re.compile(r"^(<[^<>]+>)?\Z|\\x[89a-f][0-9a-f]|\ufffd")


class Vocabulary(Record):
    """How a server splits one fixed text."""

    count: int
    ids_sha256: str | None = None
    """Null on a route that takes text."""
    keeps_spaces: bool = True
    """False if the server names a token without its leading space."""

    def is_like(self, other: "Vocabulary") -> bool:
        digests = {self.ids_sha256, other.ids_sha256} - {None}
        return (self.count, self.keeps_spaces) == (other.count, other.keeps_spaces) and len(digests) < 2


class TracedToken(Record):
    text: str
    """What the token adds to the reply. Parts of characters add nothing until the last of them."""
    id: int | None = None
    top: dict[str, float] = {}
    """This arm's logprobs, given the tokens before this one. Empty where they could not be had."""
    out_of_reach: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether the route has no logprobs here whatever the weights, as inside a character."""


class Trace(Record):
    route: str
    """The dialect whose route gave the logprobs, or `chat`."""
    forced: bool = False
    """Whether the arm was walked along another's tokens. If not, it wrote them."""
    fallback: str | None = None
    """Why the route is `chat`."""
    vocabulary: Vocabulary | None = None
    prompt_tokens: int | None = None
    salt: str
    """Made by the arm that wrote the tokens, and handed on. A public export hashes the tokens with it."""
    hashed: bool = False
    tokens: list[TracedToken] = []

    def without_logprobs(self) -> "Trace":
        tokens = [TracedToken(text=token.text, id=token.id) for token in self.tokens]
        return self.model_copy(update={"tokens": tokens})


def is_irregular(name: str) -> bool:
    """Whether another runtime may have another name for this token."""
    return _IRREGULAR.search(name) is not None
