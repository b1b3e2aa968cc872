"""The three ways to get logprobs along given tokens: in one prefill, id by id, or from raw text."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from statistics import median
from typing import Any

from pytest_shiftedx.endpoint.dialect import Fields
from pytest_shiftedx.endpoint.forcing.spelling import LOST, spell_bytes, spell_from
from pytest_shiftedx.endpoint.logprobs import read_logprobs
from pytest_shiftedx.endpoint.messages import Message, Prompt
from pytest_shiftedx.endpoint.requester import Requester, default_deadline
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.endpoint.values import at, objects
from pytest_shiftedx.errors import EndpointError, InputError
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.trace import TracedToken, Vocabulary, is_irregular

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
# In nats. One request, asked twice of one server with no cache, stays well within this.
PROXY_TOLERANCE = 0.05


class NoRoute(Exception):
    """The server cannot be walked along these tokens. The message says why."""


class Route(ABC):
    """Asks one prompt of one runtime, outside its chat route."""

    most_top: int = MOST_TOP
    prompt: Sequence[Any]
    """The rendered prompt, as text or as ids."""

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

    def is_changed_by_proxy(self) -> bool:
        """llama-swap can rewrite chat requests, but passes those for the runtime's own routes untouched."""
        deployment = self.requester.deployment
        if self._client is deployment.client:
            return False
        body, tops = self.chat | {"logprobs": True, "top_logprobs": 10}, []
        for client in (deployment.client, self._client):
            reply = client.post("/v1/chat/completions", body, deployment.dialect.headers, self._seconds)
            choice = next(iter(objects(at(reply, "choices"))), None)
            listed = read_logprobs(objects(at(choice, "logprobs", "content")))
            tops.append(listed[0].top if listed else {})
        moves = [abs(logprob - tops[0].get(name, -100)) for name, logprob in tops[1].items()]
        return median(moves or [0]) > PROXY_TOLERANCE

    def _rendered_turn(self, prompt: Prompt, turn: Message) -> Any:
        """Return what the template makes of a turn, by rendering the chat with it and with a placeholder.

        Servers continue or refuse a last turn of the assistant's, so another follows it.
        """

        def render(*more: Message) -> Sequence[Any]:
            self.open(replace(prompt, messages=[*prompt.messages, *more]))
            return self.prompt

        def both(*after: Message) -> tuple[Sequence[Any], Sequence[Any]]:
            return render({"role": "assistant", "content": "~"}, *after), render(turn, *after)

        opening = render()
        try:
            blank, whole = both({"role": "user", "content": "Go on."})
        except (EndpointError, InputError):
            # Some templates let nothing but its result follow a call.
            if not (calls := turn.get("tool_calls")):
                raise
            blank, whole = both(
                *({"role": "tool", "tool_call_id": c.get("id"), "content": "ok"} for c in calls)
            )
        # The opening of a new turn may hold an empty thought, which earlier turns lose.
        start = len(opening) if whole[: len(opening)] == opening else _alike(whole, blank)
        return whole[start : len(whole) - _alike(whole[start:][::-1], blank[start:][::-1])]

    def render_locally(self) -> str:
        try:
            tokenizer = self.tokenizer()
        except InputError as error:
            raise NoRoute(
                f"the server does not show its prompts, and no tokenizer is at hand ({error})"
            ) from None
        messages = [_for_template(message) for message in self.chat["messages"]]
        return tokenizer.render(messages, self.requester.template_variant, self.chat.get("tools"))

    @abstractmethod
    def _render(self) -> None: ...

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def write(self, count: int) -> list[TracedToken]:
        """Return at most `count` greedy tokens."""

    @abstractmethod
    def recite(self, prompt: Prompt, turn: Message, count: int) -> list[TracedToken]:
        """Open the prompt, and return at most `count` tokens of the turn that was recorded after it."""

    @abstractmethod
    def follow(self, tokens: Sequence[TracedToken]) -> Sequence[Top | None]:
        """Return the logprobs before each of the tokens, or None where the route never has any."""


class IdRoute(Route):
    """A route that takes token ids."""

    prompt: list[int]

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
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def score(self, ids: list[int]) -> list[tuple[str, Top]]:
        """Return the name of each token that follows the prompt, and the logprobs before it."""

    def vocabulary(self) -> Vocabulary:
        names = [name for name, _ in self._scored(self.encode_reply("The sky is blue"))]
        return super().vocabulary().model_copy(update={"keeps_spaces": " " in "".join(names)})

    def write(self, count: int) -> list[TracedToken]:
        text, ids = self.generate(count)
        return self._tokens((ids or self.encode_reply(text))[:count], text)

    def recite(self, prompt: Prompt, turn: Message, count: int) -> list[TracedToken]:
        ids = self._rendered_turn(prompt, turn)[:count]
        self.open(prompt)
        return self._tokens(ids, self.decode(ids))

    def _tokens(self, ids: list[int], text: str) -> list[TracedToken]:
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
        """Whether the last of the ids, which was the likeliest there, ends the reply."""

    @abstractmethod
    def names(self) -> dict[int, str]:
        """Return the name of each of the prompt's tokens."""

    def recite(self, prompt: Prompt, turn: Message, count: int) -> list[TracedToken]:
        ids, names = self._rendered_turn(prompt, turn)[:count], self.names()
        self.open(prompt)
        texts = spell_bytes([names.get(id, "") for id in ids])
        return [
            TracedToken(text=text, id=ids[place], top=self.step(ids[:place])[2])
            for place, text in enumerate(texts)
        ]

    def write(self, count: int) -> list[TracedToken]:
        steps: list[tuple[int, str, Top]] = []
        while len(steps) < count:
            steps.append(self.step([id for id, _, _ in steps]))
            if re.fullmatch(r"(<[^<>]+>)?", steps[-1][1]) and self.ends([id for id, _, _ in steps]):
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

    prompt: str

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

    def recite(self, prompt: Prompt, turn: Message, count: int) -> list[TracedToken]:
        """The server splits no text for us. Its top tokens suggest each, and its count corrects that."""
        text = self._rendered_turn(prompt, turn)
        self.open(prompt)
        tokens: list[TracedToken] = []
        while True:
            done = "".join(token.text for token in tokens)
            step = self.generate(self.prompt + done, 1)
            self.prompt_tokens = self.prompt_tokens or step.prompt_tokens
            counted = (step.prompt_tokens or 0) - (self.prompt_tokens or 0)
            if done and counted < 1:
                return []
            while len(tokens) > counted:
                joined = tokens.pop().text
                tokens[-1].text += joined
            if more := counted - len(tokens):
                last, tokens[-1].text = tokens[-1].text, ""
                tokens += [TracedToken(text=each) for each in [*[""] * (more - 1), last]]
            if done == text or len(tokens) >= count:
                return tokens
            rest, top = text[len(done) :], step.tokens[0].top if step.tokens else {}
            listed = max((name for name in top if rest.startswith(name)), key=len, default="")
            tokens.append(
                TracedToken(text=listed or re.findall(r"(?s) ?[A-Za-z]+|<[^<>\s]+>|.", rest)[0], top=top)
            )

    def follow(self, tokens: Sequence[TracedToken]) -> list[Top | None]:
        tops: list[Top | None] = []
        size, withheld = SHORTEST_STEP, -2
        while (start := len(tops)) < len(tokens):
            step = self._after(tokens[:start], max(min(size, len(tokens) - start), SHORTEST_STEP))
            agreed = 0
            for given, own in zip(tokens[start:], step.tokens if step else [], strict=False):
                tops.append(own.top)
                if not (given.text and own.text == given.text):
                    break
                agreed += 1
            if len(tops) == start:
                text = tokens[start].text
                is_hidden = not step or is_irregular(text)
                if step and not (is_hidden or text.isascii() or step.stopped):
                    # Ollama lists nothing for half a character. A sound model prefers one only now and then.
                    is_hidden, withheld = withheld != start - 1, start
                tops.append(None if is_hidden else {})
            size = min(size * 2, LONGEST_STEP) if agreed == size else SHORTEST_STEP
        return tops

    def _after(self, tokens: Sequence[TracedToken], count: int) -> Generated | None:
        if tokens and not (tokens[-1].text and self.prompt_tokens):
            return None
        step = self.generate(self.prompt + "".join(token.text for token in tokens), count)
        if not tokens:
            self.prompt_tokens = step.prompt_tokens
        return step if step.prompt_tokens == (self.prompt_tokens or 0) + len(tokens) else None


def _for_template(message: Message) -> Message:
    """Servers hand a call's arguments to the template as an object, and no null as content."""
    message = deepcopy(message) | {"content": message.get("content") or ""}
    for call in message.get("tool_calls") or []:
        with suppress(KeyError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message


def _alike(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return the length of the start that the two share."""
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def likeliest(top: Top) -> str:
    return max(top, key=top.__getitem__)


def distinct(name: str, id: object) -> str:
    """Return a name that tells apart tokens with no text, or with text that the server has lost."""
    return f"<#{id}>" if not name or LOST in name else name
