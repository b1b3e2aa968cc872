"""The files that plan-context, probe-boundary, doctor and summarize-agentic write."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from pytest_shiftedx.records.agentic import AgenticFigures
from pytest_shiftedx.records.base import Record, Timestamp
from pytest_shiftedx.records.manifest import Declaration, Finding, ServerFacts
from pytest_shiftedx.records.row import Outcome
from pytest_shiftedx.records.summary import Interval, Tally, Trials, Violation


class PlannedPrompt(Record):
    case_id: str
    family: str
    tokens: int
    position: float
    query: str
    critical: bool
    case_hash: str
    group: str | None = None
    """The document, if other cases ask about it too."""


class ContextPlan(Record):
    schema_version: Literal[1] = 1
    workload: str
    case_count: int
    total_tokens: int
    """Prompt tokens, for one variant and one trial."""
    prefill_tokens: int | None = None
    """Roughly how many of them a server reads if it reuses prefixes."""
    cases: list[PlannedPrompt]


class BoundaryProbe(Record):
    case_id: str
    outcome: Outcome
    violation: str | None
    reason: str | None
    requested_prompt_tokens: int | None
    prompt_tokens: int | None
    """The server's count. Null if it refused."""


class BoundaryResult(Record):
    schema_version: Literal[1] = 1
    model: str
    dialect: str | None
    context_window: int | None
    passed: bool
    probes: list[BoundaryProbe]


class Diagnosis(Finding):
    question: str
    corrupts: str
    """What goes wrong in a run if the answer is the bad one."""
    fix: str


class Estimate(Record):
    """For one variant and one trial."""

    workload: str
    cases: NonNegativeInt
    prompt_tokens: NonNegativeInt
    """Those that this server must read: a shared prefix counts once, if the server reuses it."""
    seconds: NonNegativeFloat | None
    cases_past_window: NonNegativeInt | None


class DoctorReport(Record):
    schema_version: Literal[1] = 1
    checked_at: Timestamp
    endpoint: str
    dialect: str
    model: str
    server: ServerFacts
    probes: dict[str, Diagnosis]
    prefill_tok_s: PositiveFloat | None = None
    decode_tok_s: PositiveFloat | None = None
    estimates: list[Estimate] = []


class Group(Tally):
    """Some of an arm's rows. A violation that voids the lane takes the means away."""

    cases: int
    outcomes: dict[Outcome, int]
    ci: Interval | None
    trials: Trials | None
    figures: AgenticFigures | None


class TrialTally(Tally):
    run_id: str
    trial: int


class ArmTrials(Record):
    label: str
    variant: str
    name: str
    profile: str
    declared: dict[Declaration, str]
    diagnostic: bool
    planned: int
    partial: bool
    void: bool
    overall: Group
    families: dict[str, Group]
    by_trial: list[TrialTally]


class AgenticTrials(Record):
    schema_version: Literal[1] = 1
    arms: list[ArmTrials]
    violations: list[Violation]
