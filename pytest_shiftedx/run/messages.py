"""What passes between the controller and whoever runs the cases. Under xdist it travels as JSON text."""

from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.manifest import Finding, LaneTraits, Manifest, PlannedCase
from pytest_shiftedx.records.row import Outcome, Row, RowKey
from pytest_shiftedx.records.trace import Trace
from pytest_shiftedx.run.plan import PlanSpec

REPORT_ATTRIBUTE = "shiftedx"


class Result(Record):
    """As much of a row as its test report shows."""

    case_hash: str
    outcome: Outcome
    reason: str | None
    expected: str | None
    got: str | None

    @classmethod
    def of(cls, row: Row) -> "Result":
        return cls(**{name: getattr(row, name) for name in cls.model_fields})


class Draws(Record):
    """What puts a session's cases in a sequential test's order."""

    plan: list[PlannedCase]
    traits: dict[str, LaneTraits]
    most: int | None
    """How many draws the test took, if it is over."""


class Assignment(Record):
    """All that a process needs in order to run cases, so that a worker reads no file of the controller's."""

    manifest: Manifest
    replica: int
    workers: int
    """How many share that replica."""
    gated: bool
    has_own_tests: bool
    timeout: float | None
    api_key_env: str | None
    allow_unisolated: bool
    tokenizer: str | None = None
    no_tokenizer: str | None
    """Why there is none."""
    tokenizer_source: str | None = None
    settled: list[tuple[RowKey, Result]]
    references: dict[str, Trace] = {}
    """The tokens that forced cases are walked along, by case hash."""
    prompt_counts: dict[str, int] = {}
    """The baseline's, by case hash."""
    draws: Draws | None = None


class WorkerInput(Record):
    spec: PlanSpec
    selectors: list[str]
    assignment: Assignment | None
    """None if the run was stopped before its first case."""


class Selection(Record):
    """The selected tests, which the controller of a distributed run never sees."""

    tokens: list[tuple[RowKey, int]]
    """The cases that are still to be asked, with their prompt tokens."""
    with_reuse: list[tuple[RowKey, int]] = []
    """Those of them that cost less if the server reuses prefixes, with that cost."""
    function_cases: list[PlannedCase]
    waiting: list[tuple[str, str]] = []
    """The lane and id of selected cases that a sequential test may not draw yet."""
    requested_lanes: list[str] = []


class CaseMessage(Record):
    """What a test tells the controller, on its test report."""

    selection: Selection | None = None
    row: Row | None = None
    findings: dict[str, Finding] = {}
    sandbox: str | None = None
    unreachable: bool = False
