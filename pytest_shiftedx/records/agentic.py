"""What an agentic row records, and the figures made from such rows."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from pytest_shiftedx.records.base import OpenRecord, Record, Share
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import AgenticProfile
from pytest_shiftedx.records.row import Row

# Only a dispatched call reached a tool. A blocked one was well formed, but the harness held it back.
CallStatus = Literal["dispatched", "malformed", "blocked"]
Count = Annotated[int, Field(ge=0, le=10**9)]


class Exchange(Record):
    """A tool call, and the text that the model got back for it."""

    name: str
    arguments: str
    status: CallStatus
    result: str


class Turn(Record):
    """One reply of the model, and what followed from it. Long texts are cut."""

    reasoning: str | None = None
    content: str = ""
    calls: list[Exchange] = []
    tools_off: bool = False
    """Whether the harness forbade calls in this turn."""
    feedback: str | None = None
    """The user message that followed: the harness's state or correction, or a word on an unreadable call."""
    wall_s: NonNegativeFloat | None = None


class Transcript(Record):
    prompt: str
    turns: list[Turn] = []
    projected_answer: str | None = None
    """The final answer, where the harness took it from a tool result."""


class AgenticCounters(OpenRecord):
    """The part of a row's metadata that holds no text from a model or a tool, and may be published."""

    agentic_control_profile: AgenticProfile = "baseline"
    turns: Count | None = None
    """Replies of the model. Null where the row has no counters."""
    emitted_calls: Count = 0
    dispatched_calls: Count = 0
    failed_calls: Count | None = 0
    """Emitted calls that were malformed, unknown or left as text. In imported rows, those that erred,
    and null where the source does not say."""
    forbidden_calls: Count = 0
    blocked_duplicates: Count = 0
    blocked_stalls: Count = 0
    correction_turns: Count = 0
    projected: bool = False
    """Whether the harness, not the model, wrote the final answer."""

    @model_validator(mode="after")
    def _failed_calls_were_emitted(self) -> Self:
        if (self.failed_calls or 0) > self.emitted_calls:
            raise ValueError("failed_calls is more than emitted_calls")
        return self

    @classmethod
    def of(cls, row: Row) -> Self:
        return validate(cls, row.metadata, f"run {row.run_id}, case {row.case_id}", within="metadata")


class AgenticMetadata(AgenticCounters):
    transcript: Transcript | None = None
    """Null in imported and exported rows."""


class _AgentTiming(OpenRecord):
    agent_spans: list[tuple[NonNegativeFloat, NonNegativeFloat]] | None = None


def agent_spans(row: Row) -> list[tuple[float, float]] | None:
    """Return when an imported row's agent and its tools were at work, in seconds from the row's start."""
    return validate(
        _AgentTiming, row.metadata, f"run {row.run_id}, case {row.case_id}", "metadata"
    ).agent_spans


class Ratio(Record):
    """`total` over `denominator`. The value is null when nothing was counted or something is unknown."""

    value: NonNegativeFloat | None
    total: NonNegativeFloat | None
    denominator: NonNegativeInt
    meaning: str
    """What is divided by what, in words."""


class AgenticFigures(Record):
    """The counts and `wall_s` cover graded attempts and those that a server failure cut short.

    The counts are null if a graded row has no counters.
    """

    profile: AgenticProfile
    graded: NonNegativeInt
    passed: NonNegativeInt
    errors: NonNegativeInt

    time_to_correct_answer_s: Ratio
    loops_to_done: Ratio
    tool_call_success: Ratio
    min_tool_call_success: Share
    tool_call_gate: bool | None
    """Whether tool-call success reached its minimum, if that is known. If it did not, time and loops say
    little about the model."""

    tool_call_messages: NonNegativeInt | None
    emitted_calls: NonNegativeInt | None
    dispatched_calls: NonNegativeInt | None
    forbidden_calls: NonNegativeInt | None
    blocked_duplicates: NonNegativeInt | None
    blocked_stalls: NonNegativeInt | None
    correction_turns: NonNegativeInt | None
    projections: NonNegativeInt | None
    projected_passes: NonNegativeInt | None
    """Correct answers that the harness wrote."""
    wall_s: NonNegativeFloat | None
    decode_tok_s: NonNegativeFloat | None
    """All timed tokens over all their decode time."""
