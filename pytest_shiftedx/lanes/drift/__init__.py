"""Short prompts with no right answer. Their greedy tokens show how far two deployments lie apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.lanes.case import Case, Grade, Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.drift.prompts import PROMPTS, fill
from pytest_shiftedx.records.base import Record

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pytest_shiftedx.endpoint.chat import Endpoint

SYSTEM = "Answer directly, with no preamble."
GREEDY = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "max_tokens": 24}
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


@dataclass(frozen=True, kw_only=True)
class DriftCase(Case):
    text: str

    def task(self) -> Any:
        return {"system": SYSTEM, "text": self.text, "request": GREEDY | LOGPROBS}

    @property
    def tokens(self) -> int:
        return 50

    def ask(self, endpoint: Endpoint) -> Reply:
        """Ask greedily, whatever the run's sampler, and with logprobs unless the server refuses them."""
        greedy = {name: NEUTRAL[name] for name in endpoint.request if name in NEUTRAL} | GREEDY
        try:
            return endpoint.chat(Prompt.of(SYSTEM, self.text, request=greedy | LOGPROBS))
        except EndpointError as error:
            if error.status not in (400, 422, 501) and "logprob" not in str(error).lower():
                raise
        return endpoint.chat(Prompt.of(SYSTEM, self.text, request=greedy | dict.fromkeys(LOGPROBS)))

    def grade(self, reply: Reply) -> Grade:
        return Grade("measured", None if reply.logprobs else "no logprobs: only the text can be compared")


class DriftSettings(Record):
    count: int = Field(default=len(PROMPTS), ge=1, le=10_000, strict=True)


def make_cases(settings: DriftSettings, seed: int) -> Iterator[DriftCase]:
    asked: set[str] = set()
    for index in range(settings.count):
        lap, place = divmod(index, len(PROMPTS))
        family, template = list(PROMPTS.items())[place]
        dice = Dice(seed, "drift", family, lap)
        while (text := fill(template, dice)) in asked:
            pass
        asked.add(text)
        yield DriftCase(id=f"drift-{family}-{lap + 1:02}", family=family, text=text)


LANE = Lane("drift", DriftSettings, make_cases, title="Drift", generated=True, request=GREEDY)
