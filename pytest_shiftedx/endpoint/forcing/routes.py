"""The three ways to get logprobs along given tokens: in one prefill, id by id, or from raw text."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pytest_shiftedx.endpoint.dialect import Fields
from pytest_shiftedx.endpoint.forcing.spelling import LOST, spell_bytes, spell_from
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.requester import Requester, default_deadline
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, InputError
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.trace import TracedToken, Vocabulary

# The logprobs of the likeliest tokens at one position, by the tokens' names.
Top = dict[str, float]
MOST_TOP = 100
SAMPLE = "Quarterly résumé: 1234567 def __init__(self):\n\t雨の図書館 библиотека مكتبة."
_CHAT_ONLY = """
    messages tools tool_choice parallel_tool_calls response_format chat_template_kwargs reasoning_effort
    enable_thinking max_tokens max_completion_tokens logprobs top_logprobs stream_options cache_prompt seed
"""
_TOP_LIMIT = re.compile(r"logprobs.*(?:max allowed:|limit of) (\d{1,3})\b")
# A text route generates this many tokens at a time, and more while the two arms agree.
SHORTEST_STEP, LONGEST_STEP = 4, 32


class NoRoute(Exception):
    """The server cannot be walked along these tokens. The message says why."""


class Route(ABC):
    """Asks one prompt of one runtime, outside its chat route."""

    most_top: int = MOST_TOP

    def __init__(self, requester: Requester, tokenizer: Callable[[], Tokenizer]) -> None:
        self.requester, self.tokenizer = requester, tokenizer
        self._client = requester.deployment.runtime_client()
        self.prompt_tokens: int | None = None

    def open(self, prompt: Prompt) -> None:
        """Apply the chat template to the prompt that later calls continue."""
        request = self.requester.prepare(prompt)
        self.chat: Fields = json.loads(request.body) | {"stream": False}
        self.chat.pop("stream_options", None)
        self.fields = {name: value for name, value in self.chat.items() if name not in _CHAT_ONLY.split()}
        self._seconds = self.requester.timeout or default_deadline(request)
        self._render()

    def post(self, path: str, body: Fields) -> Any:
        return self._client.post(path, body, self.requester.deployment.dialect.headers, self._seconds)

    def render_locally(self) -> str:
        try:
            tokenizer = self.tokenizer()
        except InputError as error:
            raise NoRoute(
                f"the server does not show its prompts, and no tokenizer is at hand ({error})"
            ) from None
        return tokenizer.render(
            self.chat["messages"], self.requester.template_variant, self.chat.get("tools")
        )

    @abstractmethod
    def _render(self) -> None: ...

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def write(self, count: int) -> list[TracedToken]:
        """Return at most `count` greedy tokens."""

    @abstractmethod
    def follow(self, tokens: Sequence[TracedToken]) -> list[Top]:
        """Return the logprobs before each of the tokens, empty where the route cannot get there."""


class IdRoute(Route):
    """A route that takes token ids."""

    def _render(self) -> None:
        self.prompt = self.prompt_ids()
        self.prompt_tokens = len(self.prompt)

    @abstractmethod
    def prompt_ids(self) -> list[int]: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return the text's ids, with no start token."""

    def vocabulary(self) -> Vocabulary:
        once, twice = self.encode(SAMPLE), self.encode(SAMPLE * 2)
        return Vocabulary(count=len(twice) - len(once), ids_sha256=fingerprint(twice[len(once) :]))

    def encode_reply(self, text: str) -> list[int]:
        """SentencePiece puts a space before a text's first word, so the reply is not put first."""
        lead = self.encode("\0")
        ids = self.encode("\0" + text)
        return ids[len(lead) :] if ids[: len(lead)] == lead else self.encode(text)

    def ids_of(self, tokens: Sequence[TracedToken]) -> list[int]:
        if len(known := [token.id for token in tokens if token.id is not None]) == len(tokens):
            return known
        # No position depends on the last token, so any id can stand for it.
        ids = self.encode_reply("".join(token.text for token in tokens))
        if len(ids) != len(tokens):
            ids = [*self.encode_reply("".join(token.text for token in tokens[:-1])), self.prompt[-1]]
        if len(ids) != len(tokens):
            raise NoRoute("the baseline gave no token ids, and its text is split otherwise here")
        return ids


class PrefillRoute(IdRoute):
    """Gets the logprobs of a whole reply from one prefill."""

    @abstractmethod
    def generate(self, count: int) -> tuple[str, list[int] | None]:
        """Return a greedy reply's text, and its ids if the server gives them."""

    @abstractmethod
    def score(self, ids: list[int]) -> list[tuple[str, Top]]:
        """Return the name of each token that follows the prompt, and the logprobs before it."""

    def vocabulary(self) -> Vocabulary:
        names = [name for name, _ in self._scored(self.encode_reply("The sky is blue"))]
        return super().vocabulary().model_copy(update={"keeps_spaces": " " in "".join(names)})

    def write(self, count: int) -> list[TracedToken]:
        text, ids = self.generate(count)
        ids = (ids or self.encode_reply(text))[:count]
        scored = self._scored(ids)
        names = [name for name, _ in scored]
        texts = list(spell_from(names, text))
        texts += names[len(texts) :]
        return [
            TracedToken(text=text, id=id, top=top)
            for text, id, (_, top) in zip(texts, ids, scored, strict=True)
        ]

    def follow(self, tokens: Sequence[TracedToken]) -> list[Top]:
        return [top for _, top in self._scored(self.ids_of(tokens))]

    def _scored(self, ids: list[int]) -> list[tuple[str, Top]]:
        try:
            scored = self.score(ids) if ids else []
        except EndpointError as error:
            if not (limit := _TOP_LIMIT.search(str(error))) or not 1 < int(limit[1]) < self.most_top:
                raise
            self.most_top = int(limit[1])
            return self._scored(ids)
        if len(scored) != len(ids):
            raise NoRoute("the server gives no logprobs for a prompt's tokens")
        return scored


class StepRoute(IdRoute):
    """Sends one more id with each request. The prefix cache makes that one decoding step a position."""

    @abstractmethod
    def step(self, ids: list[int]) -> tuple[int, str, Top]:
        """Return the likeliest next token's id and name, and the logprobs."""

    @abstractmethod
    def ends(self, ids: list[int]) -> bool:
        """Whether the likeliest next token ends the reply."""

    def write(self, count: int) -> list[TracedToken]:
        steps: list[tuple[int, str, Top]] = []
        while len(steps) < count:
            before = [id for id, _, _ in steps]
            steps.append(self.step(before))
            if re.fullmatch(r"(<[^<>]+>)?", steps[-1][1]) and self.ends(before):
                break
        texts = spell_bytes([name for _, name, _ in steps])
        return [
            TracedToken(text=text, id=id, top=top) for text, (id, _, top) in zip(texts, steps, strict=True)
        ]

    def follow(self, tokens: Sequence[TracedToken]) -> list[Top]:
        ids = self.ids_of(tokens)
        return [self.step(ids[:place])[2] for place in range(len(ids))]


@dataclass(frozen=True)
class Generated:
    prompt_tokens: int | None
    tokens: list[TracedToken]
    """Those that the server listed, up to the first gap."""
    stopped: bool


class TextRoute(Route):
    """Generates a few tokens at a time, and after a divergence goes on from the given text.

    A step counts only if the server's count shows that it split that text into as many tokens as were given.
    """

    def _render(self) -> None:
        self.prompt, self.prompt_tokens = self.prompt_text(), None

    @abstractmethod
    def prompt_text(self) -> str: ...

    @abstractmethod
    def generate(self, text: str, count: int) -> Generated: ...

    def vocabulary(self) -> Vocabulary:
        once, twice = (self.generate(text, 1).prompt_tokens for text in (SAMPLE, SAMPLE * 2))
        if once is None or twice is None:
            raise NoRoute("the server does not count a raw prompt's tokens")
        return Vocabulary(count=twice - once)

    def write(self, count: int) -> list[TracedToken]:
        tokens: list[TracedToken] = []
        while len(tokens) < count and (step := self._after(tokens, count - len(tokens))) and step.tokens:
            tokens += step.tokens
            if step.stopped:
                break
        # No arm can be asked to go on from half a character.
        for before, token in pairwise(tokens):
            token.top = token.top if before.text else {}
        return tokens[:count]

    def follow(self, tokens: Sequence[TracedToken]) -> list[Top]:
        tops: list[Top] = []
        size = SHORTEST_STEP
        while (start := len(tops)) < len(tokens):
            step = self._after(tokens[:start], max(min(size, len(tokens) - start), SHORTEST_STEP))
            agreed = 0
            for given, own in zip(tokens[start:], step.tokens if step else [], strict=False):
                tops.append(own.top)
                if not (given.text and own.text == given.text):
                    break
                agreed += 1
            if len(tops) == start:
                tops.append({})
            size = min(size * 2, LONGEST_STEP) if agreed == size else SHORTEST_STEP
        return tops

    def _after(self, tokens: Sequence[TracedToken], count: int) -> Generated | None:
        if tokens and not (tokens[-1].text and self.prompt_tokens):
            return None
        step = self.generate(self.prompt + "".join(token.text for token in tokens), count)
        if not tokens:
            self.prompt_tokens = step.prompt_tokens
        return step if step.prompt_tokens == (self.prompt_tokens or 0) + len(tokens) else None


def likeliest(top: Top) -> str:
    return max(top, key=top.__getitem__)


def distinct(name: str, id: object) -> str:
    """Return a name that tells apart tokens with no text, or with text that the server has lost."""
    return f"<#{id}>" if not name or LOST in name else name
