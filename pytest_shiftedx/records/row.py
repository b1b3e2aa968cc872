"""A row: one attempt at one case."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pytest_shiftedx.records.base import Name, OpenRecord, Record, Share, Timestamp
from pytest_shiftedx.records.trace import Trace

Outcome = Literal["pass", "wrong", "unparsed", "truncated", "measured", "skipped", "error", "invalid"]
GRADED: frozenset[Outcome] = frozenset({"pass", "wrong", "unparsed", "truncated"})
# A resumed run replays these and asks the others again.
SETTLED: frozenset[Outcome] = GRADED | {"measured"}

Fault = Literal[
    "no-stop",
    "loop",
    "garbage",
    "template-token",
    "call-as-text",
    "call-off-schema",
    "error",
    "stall",
    "crash",
]
# What each fault says of a reply.
FAULTS: dict[Fault, str] = {
    "no-stop": "does not stop",
    "loop": "loops",
    "garbage": "holds garbage or broken characters",
    "template-token": "leaks a token of the chat template",
    "call-as-text": "writes a tool call as text",
    "call-off-schema": "makes a call that fits no tool's schema",
    "error": "ends in a server error",
    "stall": "stalls",
    "crash": "takes the server down",
}
SERVER_FAULTS: frozenset[Fault] = frozenset({"error", "stall", "crash"})
CALL_FAULTS: frozenset[Fault] = frozenset({"call-as-text", "call-off-schema"})

# Far above any measurement, and low enough for sums and ratios to stay finite.
Amount = Annotated[float, Field(ge=0, le=1e18)]
Count = Annotated[int, Field(ge=0, le=10**18)]

# Lane, case id, variant and trial. Within a run, the last row for a key stands.
RowKey = tuple[str, str, str, int]


class ToolCall(Record):
    id: str | None = None
    name: str
    arguments: str
    """The JSON text as the server sent it, never repaired."""


class TokenLogprobs(Record):
    token: str
    logprob: float
    top: dict[str, float] = {}


class Response(Record):
    content: str | None = None
    """The final answer, without reasoning."""
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    logprobs: list[TokenLogprobs] | None = None
    trace: Trace | None = Field(default=None, exclude_if=lambda trace: trace is None)


class Telemetry(OpenRecord):
    """What was not measured is null, never 0. Over several requests, times and counts are totals."""

    wall_s: Amount | None = None
    """From the sending of the attempt that was answered, to the end of the reply."""
    ttft_s: Amount | None = None
    """To the first streamed reasoning, content or tool-call text. Of several requests, the first one's."""
    first_answer_s: Amount | None = None
    """To the first streamed character of the final answer. Of several requests, the first one's."""
    decode_tok_s: Amount | None = None
    """The tokens that came after a stream's first arrival, over the time from that arrival to the last."""
    prefill_tok_s: Amount | None = None
    """Prompt tokens not reported as cached, over `ttft_s`. It includes queueing."""
    server_decode_tok_s: Amount | None = None
    """The server's own figure, from llama-server and MTPLX."""
    server_prefill_tok_s: Amount | None = None
    requested_prompt_tokens: Count | None = None
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    cached_tokens: Count | None = None
    tool_call_messages: Count | None = None
    draft_n: Count | None = None
    draft_n_accepted: Count | None = None
    drafted_by_depth: list[Count] | None = None
    accepted_by_depth: list[Count] | None = None
    copy_drafted_tokens: Count | None = None
    """Drafts that MTPLX copied from the prompt. The speed they bring is not the draft head's."""
    copy_accepted_tokens: Count | None = None
    peak_memory_bytes: Count | None = None
    active_memory_bytes: Count | None = None
    thought: bool | None = None
    """Whether the reply held reasoning, whatever was asked for."""
    warm_cache: bool | None = None
    """Whether over 16 tokens, and over a tenth of the prompt, came from the server's cache."""
    contended: bool = False
    """Whether other workers of the run shared the server."""
    workers: PositiveInt | None = None
    """How many workers shared the server, if several did."""
    wire_faults: list[str] = []
    """Departures from the OpenAI wire format that the client could read past."""


class Row(OpenRecord):
    """One attempt at one case, as a ledger holds it."""

    schema_version: Literal[1] = 1
    run_id: str
    label: str
    variant: str = "default"
    trial: PositiveInt = 1
    case_id: str
    nodeid: str | None = None
    lane: Name
    family: str | None = None
    group: str | None = None
    """Rows of a lane that share a group are one observation in every test and interval."""
    critical: bool = False
    outcome: Outcome
    passed: bool | None = None
    reason: str | None = None
    faults: list[Fault] | None = None
    """What was broken in the replies, whatever the key says. Null where they were not read for faults."""
    violation: str | None = None
    """The protocol rule that made the row invalid."""
    expected: str | None = None
    got: str | None = None
    confidence: Share | None = None
    grader_version: PositiveInt = 1
    """The version of the lane's grader that gave the outcome."""
    case_hash: str
    """Of the task, whatever the tokenizer or thinking mode."""
    request_hash: str | None = None
    """Of the bytes of the first request."""
    started_at: Timestamp | None = None
    ended_at: Timestamp | None = None
    replica: Count | None = None
    """The index, in the manifest's `endpoints`, of the server that answered."""
    response: Response | None = None
    telemetry: Telemetry
    metadata: dict[str, Any] = {}

    @model_validator(mode="after")
    def _passed_follows_outcome(self) -> Self:
        passed = self.outcome == "pass" if self.outcome in GRADED else None
        if self.passed not in (None, passed):
            raise ValueError(f"passed is {str(self.passed).lower()}, but the outcome is {self.outcome}")
        self.passed = passed
        return self

    @property
    def key(self) -> RowKey:
        return self.lane, self.case_id, self.variant, self.trial


TOO_LONG = re.compile(r"(?i)HTTP 4\d\d.*(context (size|length|window)|too long|max_model_len)")


def standing(rows: Iterable[Row]) -> list[Row]:
    """Return the last row for each key, with the server's faults from the attempts before it.

    A prompt that was too long and later answered met a larger window, so that error does not count.
    """
    last: dict[RowKey, Row] = {}
    for row in rows:
        key = row.lane, row.case_id, row.variant, row.trial
        if (earlier := last.get(key)) and earlier.outcome == "error":
            is_mended = row.outcome != "error" and TOO_LONG.search(earlier.reason or "")
            kept = [] if is_mended else _errors_of(earlier)
            own = _errors_of(row) if row.outcome == "error" else row.faults or []
            row = row.model_copy(update={"faults": [*kept, *own]}) if kept else row
        last[key] = row
    return list(last.values())


def _errors_of(row: Row) -> list[Fault]:
    return ["error"] if row.faults is None else row.faults
