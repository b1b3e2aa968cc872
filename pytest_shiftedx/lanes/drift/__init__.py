"""Prompts with no right answer. Their greedy tokens show how far two deployments lie apart.

The user's own conversations are forced along their recorded assistant turns, as the baseline's template
writes them: up to four with tool calls, whole (to 512 tokens, as the kind own-call), and four without.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import EndpointError, Skipped
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.drift.prompts import PROMPTS, fill
from pytest_shiftedx.lanes.drift.texts import KINDS, long_prompt, own_prompt, recorded_turns
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.traffic import PROSE, LoggedConversation

SYSTEM = "Answer directly, with no preamble."
GREEDY = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
UNFORCED_LENGTH = {"max_tokens": 24}
# mlx-lm gives at most 11.
LOGPROBS = {"logprobs": True, "top_logprobs": 10}
# Not every server knows these, so each is undone only if the run sets it. None leaves a field out.
NEUTRAL: dict[str, Any] = {
    "top_k": 1,
    "min_p": 0,
    "typical_p": 1,
    "repeat_penalty": 1,
    "repetition_penalty": 1,
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "mirostat": 0,
    "dynatemp_range": 0,
    "samplers": None,
    "logit_bias": None,
    "stop": None,
    "generation_config": None,
    "post_sampling_probs": None,
}


# The rounds of all kinds from one long prompt to the next.
LONG_PROMPT_EVERY = 5
# A recorded call may come after a long text, and its arguments come last.
RECORDED_CALL_TOKENS = 512
PROSE_TURNS, LONGEST_PROSE_PROMPT = 5, 100_000


def _greedy(endpoint: Endpoint) -> dict[str, Any]:
    return {name: NEUTRAL[name] for name in endpoint.request if name in NEUTRAL} | GREEDY


@dataclass(frozen=True, kw_only=True)
class DriftCase(Case):
    """A prompt whose reply and logprobs are recorded, to compare with another arm's own reply."""

    text: str

    def task(self) -> Any:
        return {"system": SYSTEM, "text": self.text, "request": GREEDY | UNFORCED_LENGTH | LOGPROBS}

    @property
    def tokens(self) -> int:
        return 50

    def ask(self, endpoint: Endpoint) -> Reply:
        """Ask greedily, whatever the run's sampler, and with logprobs unless the server refuses them."""
        greedy = _greedy(endpoint) | UNFORCED_LENGTH
        try:
            return endpoint.chat(Prompt.of(SYSTEM, self.text, request=greedy | LOGPROBS))
        except EndpointError as error:
            if error.status not in (400, 422, 501) and "logprob" not in str(error).lower():
                raise
        return endpoint.chat(Prompt.of(SYSTEM, self.text, request=greedy | dict.fromkeys(LOGPROBS)))

    def grade(self, reply: Reply) -> Grade:
        return Grade("measured", None if reply.logprobs else "no logprobs: only the text can be compared")


@dataclass(frozen=True, kw_only=True)
class ForcedCase(Case):
    """The baseline writes a reply, and every other arm gives its logprobs along those same tokens.

    If the prompt ends in a turn of the assistant's, that is the reply.
    """

    prompt: Prompt
    reply_tokens: int

    def task(self) -> Any:
        return {"messages": self.prompt.messages, "tools": self.prompt.tools, "forced": self.reply_tokens}

    @property
    def tokens(self) -> int:
        return len(json.dumps([self.prompt.messages, self.prompt.tools], ensure_ascii=False)) // 3

    def ask(self, endpoint: Endpoint) -> Reply:
        window = endpoint.context_window
        if window and self.tokens + self.reply_tokens > window:
            raise Skipped(f"a prompt of about {self.tokens:,} tokens does not fit the window of {window:,}")
        return self.trace(endpoint)

    def trace(self, endpoint: Endpoint) -> Reply:
        return endpoint.trace(
            replace(self.prompt, request=_greedy(endpoint) | {"max_tokens": self.reply_tokens})
        )

    def grade(self, reply: Reply) -> Grade:
        why = reply.trace and reply.trace.fallback
        return Grade("measured", f"not forced: {why}" if why else None)


class Forcing(Record):
    reply_tokens: int = Field(default=64, ge=1, le=1024, strict=True)
    """The most tokens that the baseline writes for one prompt."""
    long_prompts: list[Annotated[int, Field(ge=64, le=1 << 17, strict=True)]] = Field(
        default=[], max_length=64
    )
    """Roughly the tokens of each long prompt."""


class DriftSettings(Record):
    count: int = Field(default=len(PROMPTS), ge=1, le=10_000, strict=True)
    """How many prompts are generated. The user's own come on top."""
    forced: Forcing | None = Field(default=None, exclude_if=lambda forced: forced is None)
    """Without it, each arm writes its own reply, and they are compared until they differ."""
    own: SkipJsonSchema[list[dict[str, Any]]] = Field(default=[], exclude=True)


def make_cases(settings: DriftSettings, seed: int) -> Iterator[Case]:
    if settings.forced is None:
        return _unforced_cases(settings, seed)
    return _forced_cases(settings, settings.forced, seed)


def _unforced_cases(settings: DriftSettings, seed: int) -> Iterator[DriftCase]:
    asked: set[str] = set()
    for index in range(settings.count):
        lap, place = divmod(index, len(PROMPTS))
        family, template = list(PROMPTS.items())[place]
        dice = Dice(seed, "drift", family, lap)
        while (text := fill(template, dice)) in asked:
            pass
        asked.add(text)
        yield DriftCase(id=f"drift-{family}-{lap + 1:02}", family=family, text=text)


def _forced_cases(settings: DriftSettings, forcing: Forcing, seed: int) -> Iterator[ForcedCase]:
    """Yield the kinds in turn, so that the first few cases are a fair mix. Each round has one own prompt."""
    # In the file's order, so that adding to its end changes no case.
    own = (entry for entry in settings.own if "turns" not in entry)
    for kind, turn, prompt in islice(_rounds(forcing, seed), settings.count):
        yield ForcedCase(
            id=f"drift-{kind}-{turn + 1:02}", family=kind, prompt=prompt, reply_tokens=forcing.reply_tokens
        )
        if kind == next(iter(KINDS)) and (entry := next(own, None)):
            yield from _own_cases(f"drift-own-{turn + 1:02}", own_prompt(entry), forcing.reply_tokens)

    yield from islice(_prose_cases(settings, forcing.reply_tokens), PROSE_TURNS)


def _prose_cases(settings: DriftSettings, reply_tokens: int) -> Iterator[ForcedCase]:
    """A log's prose has no other measure. Each turn costs a prefill, so very long ones are passed over."""
    for logged in (LoggedConversation(**entry) for entry in settings.own if "turns" in entry):
        for turn in [each for each in logged.turns if each.family == PROSE][:1]:
            if logged.characters(turn) <= LONGEST_PROSE_PROMPT:
                prompt = Prompt(logged.messages[: turn.at], logged.tools)
                yield ForcedCase(
                    id=f"drift-{turn.id}", family="own", prompt=prompt, reply_tokens=reply_tokens
                )


def _own_cases(id: str, prompt: Prompt, reply_tokens: int) -> Iterator[ForcedCase]:
    if not (turns := recorded_turns(prompt)):
        yield ForcedCase(id=id, family="own", prompt=prompt, reply_tokens=reply_tokens)
    for each in turns:
        calls = each.messages[-1].get("tool_calls")
        yield ForcedCase(
            id=f"{id}-turn-{len(each.messages):02}",
            family="own-call" if calls else "own",
            prompt=each,
            reply_tokens=max(reply_tokens, RECORDED_CALL_TOKENS) if calls else reply_tokens,
        )


def _rounds(forcing: Forcing, seed: int) -> Iterator[tuple[str, int, Prompt]]:
    for turn in count():
        for kind, make in KINDS.items():
            yield kind, turn, make(Dice(seed, "drift", kind, turn), turn)
        place, since = divmod(turn, LONG_PROMPT_EVERY)
        if not since and place < len(forcing.long_prompts):
            dice = Dice(seed, "drift", "long-prompt", place)
            yield "long-prompt", place, long_prompt(dice, forcing.long_prompts[place])


def _max_tokens(settings: Mapping[str, Any]) -> int:
    forced = settings.get("forced") or {}
    return int(forced.get("reply_tokens", UNFORCED_LENGTH["max_tokens"]))


LANE = Lane(
    "drift",
    DriftSettings,
    make_cases,
    title="Drift",
    scored=False,
    generated=True,
    request=GREEDY,
    max_tokens=_max_tokens,
    own_cases="own",
)
