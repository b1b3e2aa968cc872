"""The boundary lane: a prompt past the context window must be refused, and one inside it read whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, Invalid, Skipped
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.context.case import ContextCase
from pytest_shiftedx.lanes.context.settings import LONGEST
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.variants import Variant

# Bad request, too large, unprocessable. A short prompt has just been accepted, so the length is the cause.
REFUSALS = (400, 413, 422)
REPLY_ROOM = 2048
# Only the prompt's fate matters, not the answer.
REQUEST = {"max_tokens": 8}


class BoundarySettings(Record):
    include_positive: bool = False
    """Also send the longest usable prompt, which must be accepted."""


@dataclass(frozen=True, kw_only=True)
class BoundaryCase(Case):
    """A prompt just past the context window, or just inside it."""

    past: bool
    seed: int

    def task(self) -> Any:
        """Hash a document of a fixed length, since the real length depends on the deployment."""
        return [self.id, REPLY_ROOM, self._document(4096).hash]

    def build(self, tokenizer: Tokenizer, variant: Variant, window: int | None) -> Prompt:
        if window is None:
            raise Skipped(
                "the server does not tell its context window: declare it with "
                "--shiftedx-declare=context_window=TOKENS, or give probe-boundary --context-window=TOKENS"
            )
        if window > LONGEST:
            raise Skipped(f"a window of {window:,} tokens is past the limit of {LONGEST:,} for one prompt")
        length = window + 1 if self.past else window - min(REPLY_ROOM, window // 8)
        return replace(self._document(length).build(tokenizer, variant), request=REQUEST)

    def grade(self, endpoint: Endpoint, prompt: Prompt) -> Grade:
        """Send the prompt, and judge what the server does with it."""
        sizes = {"context_window": endpoint.context_window, "tokens": prompt.exact_tokens}
        try:
            refusal = self._refusal(endpoint, prompt)
        except (EndpointError, Invalid) as error:
            error.metadata |= sizes
            raise
        expected, got = "refused" if self.past else "accepted", "refused" if refusal else "accepted"
        return Grade("pass" if got == expected else "wrong", refusal, expected, got, metadata=sizes)

    def _refusal(self, endpoint: Endpoint, prompt: Prompt) -> str | None:
        """Return the server's words if it refuses. A crash or a time-out stays an error."""
        try:
            endpoint.chat(prompt)
        except EndpointError as error:
            if error.status in REFUSALS and "memory" not in str(error).lower():
                return str(error)
            raise
        # A prompt that was cut has already raised silent-truncation, by its token count.
        if self.past:
            raise Invalid(
                "context-overrun",
                f"the server read all {prompt.exact_tokens} prompt tokens and answered, although the "
                f"context window is {endpoint.context_window} tokens; it must refuse such a prompt",
            )
        return None

    def _document(self, length: int) -> ContextCase:
        return ContextCase(
            id=self.id, family="single-fact", length=length, position=0.5, query="after", seed=self.seed
        )


def make_cases(settings: BoundarySettings, seed: int) -> Iterator[BoundaryCase]:
    # The prompt that may bring the server down goes last.
    if settings.include_positive:
        yield BoundaryCase(id="inside-window", family="must-accept", past=False, seed=seed)
    yield BoundaryCase(id="past-window", family="must-refuse", past=True, seed=seed)


LANE = Lane(
    "boundary",
    BoundarySettings,
    make_cases,
    needs_tokenizer=True,
    in_verdict=False,
    generated=True,
    request=REQUEST,
)
