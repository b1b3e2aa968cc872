"""What `compare` decided: which deployment to ship, and the evidence about each."""

from typing import Literal

from pydantic import Field

from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.conversation import Reach
from pytest_shiftedx.records.setup import Cause
from pytest_shiftedx.records.traffic import Traffic

Status = Literal["cleared", "rejected", "undecided"]
# In a study, a candidate may also have no comparison, or one that it could not finish.
CandidateStatus = Literal["cleared", "rejected", "undecided", "untested", "failed"]
# Each status in the words that every report uses, from the best to the worst.
STANDINGS: dict[CandidateStatus, str] = {
    "cleared": "may ship",
    "undecided": "may not ship yet",
    "untested": "not tested",
    "rejected": "may not ship",
    "failed": "failed to run",
}


class EvidencePoint(Record):
    """The change in score after so many pairs, with the interval that held then."""

    pairs: int
    delta: float
    ci: tuple[float, float]


class SequentialResult(Record):
    """Where a sequential test stands. A pair is one case, or one group, that both arms answered."""

    status: Status = "undecided"
    """Of the test alone. The checks and limits can still keep a cleared candidate from shipping."""
    pairs: int = 0
    drawn: int = 0
    """How far along its order the test has come. A case that was not graded is drawn, but is no pair."""
    available: int = 0
    """The length of the order. A study adds to it as it needs."""
    delta: float | None = None
    ci: tuple[float, float] | None = None
    """Valid whenever the test stops. Each end is wrong at most 5% of the time."""
    baseline_score: float | None = None
    candidate_score: float | None = None
    pairs_left: int | None = None
    """About how many more pairs would decide, if they went as these did."""
    path: list[EvidencePoint] = []
    """How the evidence grew, thinned to a few dozen points. The last is the result."""


class OwnScore(Record):
    """The user's own cases that both arms answered, and how many each passed."""

    cases: int
    baseline: float
    candidate: float
    repeated: int = 0
    """The cases that flipped and were asked again."""
    lost: list[str] = []
    """Those of them that the candidate firmly loses. The others are borderline, or gained."""


class ScoreChange(Record):
    """The candidate's score less the baseline's, over a number of cases that was fixed beforehand."""

    pairs: int
    delta: float
    ci: tuple[float, float]
    """A 95% interval."""


class Placement(ScoreChange):
    """What a candidate loses on the first cases of the test, which are the same for all candidates."""

    recovery: float | None = None
    by_skill: dict[str, ScoreChange] = {}


class Tokens(Record):
    """What a deployment's rows cost, the pilot's and retried ones included."""

    prompt: int = 0
    cached: int = 0
    """The part of `prompt` that the server says it did not compute again."""
    completion: int = 0


class DeploymentResult(Record):
    label: str
    size_bytes: int | None = None
    memory_bytes: int | None = None
    """What its server took, on all devices, at `memory_window`."""
    memory_is_estimate: bool = False
    """Whether that is llama.cpp's estimate, for a deployment that did not run."""
    memory_window: int | None = None
    """The context window of all its workers together, in tokens."""
    quant: str | None = None
    sha256: list[str] = []
    """Of each file of the weights, in order. Empty until the deployment is first served."""
    build: str | None = None
    decode_tok_s: float | None = None
    cases: int = 0
    """Every case that it answered: the pilot, the checks and the test."""
    tokens: Tokens = Field(default_factory=Tokens)


class CandidateResult(Reach, DeploymentResult):
    status: CandidateStatus
    reasons: list[str] = []
    """Why it is not cleared. Empty if it is."""
    explanation: str = ""
    """The status's main reason, in a few words."""
    cause: Cause | None = None
    """Of a rejection, or of a loss at some depth that leaves it undecided."""
    pairs: int = 0
    """Those that the sequential test used. The figures down to `path` are made of them."""
    delta: float | None = None
    """Null over few pairs, and where the test stopped for a loss, which overstates it."""
    ci: tuple[float, float] | None = None
    """Valid whenever the test stops. Each end is wrong at most 5% of the time."""
    recovery: float | None = None
    """Its score over the baseline's, on the same cases."""
    path: list[EvidencePoint] = []
    placed: Placement | None = None
    """With --all, and for the best that fits. It then gives the figures above, unless it is cleared."""
    own: OwnScore | None = None
    traffic: Traffic | None = None
    speed_ratio: float | None = None
    wall_ratio: float | None = None
    """The baseline's time to an answer over its own."""
    kl: float | None = None
    kl_ci: tuple[float, float] | None = None
    top1_agreement: float | None = None


class MixPart(Record):
    """One family of cases, and what the pilot made of it."""

    lane: str
    family: str
    skill: str | None = None
    level: int | None = None
    share: float = 0
    """Of the cases that the test draws from. 0 if it is left out."""
    pilot_passed: int = 0
    pilot_asked: int = 0
    left_out: str | None = None
    """Why."""


class Decision(Record):
    baseline: str
    model: str | None = None
    """What the baseline's file calls its model."""
    pick: str | None = None
    fit_bytes: int | None = None
    best_fit: str | None = None
    """With --fit: the pick, or else the baseline if it fits, or else the best candidate that does."""
    next: str | None = None
    """The command that goes on, if going on can change anything."""
    candidates: list[CandidateResult]
    """The most wanted first."""
    answer: str = ""
    """The decision in one sentence."""
    advice: list[str] = []
    """What to do next."""
    baseline_result: DeploymentResult
    baseline_fault: str | None = None
    """Why the baseline could not be used, if it could not."""
    baseline_failed: bool = False
    """Whether that is because it would not start or answer. Otherwise it broke the protocol."""
    margin: float = 0.05
    prefer: Literal["size", "speed", "order", "largest"] = "order"
    workload: str = ""
    mix: list[MixPart] = []
    """What the margin refers to: the mean score over these families."""
    notes: list[str] = []
