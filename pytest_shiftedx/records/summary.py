"""A summary: the scores and verdicts that follow from rows and manifests. It holds no response text."""

from typing import Literal

from pydantic import Field

from pytest_shiftedx.records.agentic import AgenticFigures
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.conversation import Reach
from pytest_shiftedx.records.decision import STANDINGS, Decision, OwnScore, SequentialResult, Status
from pytest_shiftedx.records.manifest import Declaration, LaneTraits, Limits
from pytest_shiftedx.records.power_log import Energy
from pytest_shiftedx.records.protocol import Anchor
from pytest_shiftedx.records.row import Outcome
from pytest_shiftedx.records.traffic import Traffic

Verdict = Literal["regressed", "non-inferior", "inconclusive"]
ObstacleKind = Literal[
    "regressed",  # a loss is shown, over all pairs or in one lane
    "own-critical",  # a case that the user marked critical regressed
    "own-cases",  # a loss on the user's cases that repeats bear out
    "traffic",  # too many replayed turns changed
    "unrepeated",  # one that has had no repeats
    "faults",  # more broken replies or server errors than the baseline has
    "floor",  # a family or a depth is not shown to keep enough of the score
    "window",  # the context window is smaller than is needed
    "lane-at-zero",
    "collapse",  # of a lane or a family
    "critical",  # a built-in critical case regressed
    "limit",  # of speed, drift or accuracy
    "unchecked-limit",  # one that the evidence shows neither met nor missed
    "violation",
    "missing",  # evidence that was asked for and did not come
    "partial",  # evidence that was not asked for, or that neither arm could give
    "insensitive",  # the comparison could not have shown a loss
    "inconclusive",
    "unverified",  # the arms are not known to be comparable, or to differ at all
]
# The two ends of a 95% interval.
Interval = tuple[float, float]
# Arms think differently if their shares of replies with a thought lie at least this far apart.
THINKING_GAP = 0.25


class Violation(Record):
    """A broken protocol rule, as a summary reports it."""

    rule: str
    message: str
    """The evidence and the way out."""
    arm: str | None = None
    """The name of the arm that it is about; null is every arm."""
    lane: str | None = None
    """The lane whose scores it voids. Without one, scores stand but nothing is promotable."""
    baseline: str | None = None
    """Set when it voids the comparison of `arm` with this arm, and leaves the scores of both standing."""


class Bin(Record):
    bin: int
    count: int
    confidence: float
    accuracy: float
    gap: float


class Calibration(Record):
    """`ece` is the mean gap between stated confidence and accuracy, in equal bins. It is noisy and biased
    upwards on a few dozen answers, so no verdict uses it."""

    ece: float
    bins: list[Bin]
    """Those that are not empty."""
    bin_count: int
    coverage: float
    """The share of graded answers that came with a confidence."""
    source: Literal["self-reported"] = "self-reported"


class Tally(Record):
    graded: int
    passed: int
    accuracy: float | None


class Length(Tally):
    tokens: int
    ungraded: int
    """Rows that ended as error, invalid or skipped."""


class Cell(Length):
    position: float


class ContextFigures(Record):
    threshold: float
    effective_length: int | None
    """The longest length at which it and all shorter ones reach the threshold. One miss can move it, and a
    length with no graded row ends it."""
    lengths: list[Length]
    grid: list[Cell]
    worst_cell: Cell | None
    """The length and position with the lowest accuracy."""


class Trials(Record):
    """The noise floor, over the cases that were graded more than once."""

    cases: int
    pass_k: dict[int, float]
    """For each k, the chance that k trials of a case all pass."""
    flip_rate: float
    """The chance that two trials of a case disagree. Identical deployments differ on about this share."""


class Acceptance(Record):
    drafted: int
    accepted: int
    rate: float | None


class Speculation(Acceptance):
    by_depth: list[Acceptance] = []
    """From the first draft position on. Empty where the server gives totals only."""
    copied: Acceptance | None = None
    """Drafts that MTPLX copied from the prompt. Their speed-up is not the draft head's doing."""


class Performance(Record):
    """Speeds are medians. First token and prefill come from the cold rows, where there are any."""

    p50_ms: float | None = None
    """Wall time, by nearest rank."""
    p95_ms: float | None = None
    ttft_p50_ms: float | None = None
    decode_tok_s: float | None = None
    prefill_tok_s: float | None = None
    warm_rows: int = 0
    warm_p50_ms: float | None = None
    cold_p50_ms: float | None = None
    contended_rows: int = 0
    peak_memory_bytes: int | None = None
    speculation: Speculation | None = None


class LaneFigures(Record):
    """The figures that a lane makes of its own rows. Every report shows them."""

    figures: dict[str, int | float | str | None] = {}
    """Values under the headings that reports give them."""
    context: ContextFigures | None = None
    """Accuracy by prompt length and position."""
    agentic: AgenticFigures | None = None
    """Turns and calls of tasks that take several."""


class LaneSummary(LaneFigures, Performance):
    traits: LaneTraits = Field(default_factory=LaneTraits)
    planned: int
    """Cases times trials."""
    graded: int
    passed: int
    accuracy: float | None
    """Passed over graded."""
    ci: Interval | None
    """Wilson's, over observations, so trials never narrow it. Unequal sizes use Kish's effective count."""
    outcomes: dict[Outcome, int]
    calibration: Calibration | None = None
    tool_call_messages: int | None = None
    cases: int = 0
    """Different cases among the graded rows."""
    empty: int | None = None
    """Graded replies with neither text nor a call; null where responses were not kept."""
    without_thought: int = 0
    """Graded replies that held no reasoning, though thinking was on."""
    retries: int = 0
    """Rows that a later row replaced."""
    missing: int = 0
    """Selected cases, times trials, that have no row or ended as error or invalid."""
    partial: bool = False
    """Fewer were graded or measured than planned."""
    void: bool = False
    """A violation took its means away."""
    left_out: str | None = None
    """Why the variant file leaves this lane out."""
    families: dict[str, Tally] = {}
    trials: Trials | None = None
    energy: Energy | None = None


class ArmSummary(Record):
    label: str
    variant: str
    name: str
    """What comparisons, violations and gates call it."""
    run_ids: list[str] = []
    model: str | None = None
    workloads: list[str] = []
    declared: dict[Declaration, str] = {}
    agentic_profile: str = "baseline"
    diagnostic: bool = False
    partial: bool = False
    stopped_early: bool = False
    lanes: dict[str, LaneSummary]
    lanes_not_run: list[str] = []
    """Lanes of the workload that have no row."""
    lanes_missing: list[str] = []
    """Those of them that were selected."""
    performance: Performance = Field(default_factory=Performance)
    """Over all lanes."""
    energy: Energy | None = None


class Divergence(Record):
    """How far the candidate's token probabilities are from the baseline's, over some prompts."""

    prompts: int
    positions: int = 0
    """Tokens compared. Unless they were forced, those up to and including each prompt's first divergence."""
    missing_positions: int = 0
    """Tokens that should have been compared, but for which an arm gave no logprobs."""
    top1_agreement: float | None = None
    top1_ci: Interval | None = None
    kl: float | None = None
    """Mean KL(baseline, candidate) in nats a token, from the top tokens of each arm: a lower bound."""
    kl_ci: Interval | None = None
    kl_median: float | None = None
    kl_p99: float | None = None


class WorstPosition(Record):
    """One position and its text. A public export has no text."""

    case_id: str
    position: int
    """The number of the token, from 1."""
    kl: float
    context: str | None = None
    """The end of the reply before it."""
    baseline_token: str | None = None
    candidate_token: str | None = None
    baseline_probability: float
    """Of the baseline's likeliest token."""
    candidate_probability: float | None = None
    """Of that same token. Null if the candidate does not list it."""


class Drift(Divergence):
    """How far the candidate's greedy output is from the baseline's. Without logprobs, text alone."""

    identical: int
    identical_ci: Interval
    baseline_tokens: int | None = None
    """The tokens of the baseline's replies. Null unless the workload is a forced one."""
    out_of_reach: int = 0
    """Those of them that the candidate's runtime cannot be asked about. They count neither way."""
    forced_prompts: int = 0
    """Prompts on which both arms were on the same tokens throughout."""
    kl_with_missing: float | None = None
    """The mean if each missing position had the highest KL that one can. A limit is held against this."""
    kinds: dict[str, Divergence] = {}
    worst: list[WorstPosition] = []
    notes: list[str] = []
    """What kept prompts from being forced, and other causes of drift than the weights."""
    missing_prompts: int = 0
    """Prompts that the baseline measured and the candidate did not."""
    cut_short: int = 0
    """Prompts compared on their first token at most, since a server did not list all of their tokens."""
    first_divergence: dict[str, int] = {}
    """For each prompt that diverged, the number of the token, from 1."""
    median_first_divergence: float | None = None


class Paired(Record):
    """Differences are candidate minus baseline; ratios are above 1 where the candidate is faster."""

    pairs: int = 0
    """Cases that both arms graded."""
    observations: int = 0
    """The independent draws among them: a group of cases is one."""
    delta: float | None = None
    """The mean difference. A pair's is the candidate's mean over its trials minus the baseline's."""
    ci: Interval | None = None
    """The score interval, which is Tango's with one trial. Ten agreeing pairs still give ±28 points."""
    bootstrap_ci: Interval | None = None
    """The percentile interval of 2,000 seeded resamples, of 400 bundles past 400 cases. It has no width when
    all pairs agree, so no verdict uses it."""
    p_value: float | None = None
    """The exact two-sided sign-flip test, which is McNemar's with one trial. It is not adjusted for lanes, is
    approximate with unequal trials, and is an upper bound under 1e-30."""
    verdict: Verdict = "inconclusive"
    cases_needed: int | None = None
    """About how many cases, in all, would settle an inconclusive verdict four times in five."""
    zero_regression_gate: bool = False
    speed_pairs: int = 0
    speed_ratio: float | None = None
    """The geometric mean of paired decode speeds."""
    speed_ci: Interval | None = None
    prefill_ratio: float | None = None
    prefill_ci: Interval | None = None
    wall_ratio: float | None = None
    wall_ci: Interval | None = None
    token_ratio: float | None = None
    """The candidate's output tokens over the baseline's."""
    time_to_correct_ratio: float | None = None
    """The candidate's time for each correct answer over the baseline's. Above 1, it takes longer."""
    untimed_pairs: int = 0
    """Pairs that are in no decode ratio."""
    empty_replies: int = 0
    """Pairs in which the candidate said nothing and the baseline did."""
    marked_timings: int = 0
    """Cases in the ratios that both arms timed with a warm cache, or both under contention."""
    unlike_timings: int = 0
    """Cases left out of the ratios because the arms differed in cache, workers, placement or time."""
    partial: bool = False


class Side(Record):
    """One arm's figures, on the paired cases alone."""

    accuracy: float | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    tool_call_messages: int | None = None
    errors: int = 0
    """In the whole lane: a row that ended in error is in no pair."""


class FamilyChange(Record):
    pairs: int
    baseline: float
    candidate: float
    """Each arm's score on the pairs."""


class LaneComparison(Paired):
    baseline: str
    """The comparison's baseline, unless the variant file gives this lane another parent."""
    baseline_side: Side = Field(default_factory=Side)
    candidate_side: Side = Field(default_factory=Side)
    improvements: list[str] = []
    regressions: list[str] = []
    critical_regressions: list[str] = []
    nodeids: dict[str, str] = {}
    """For each case that flipped, the candidate's node id."""
    unpaired: int = 0
    """Cases that only one arm, or neither, got through."""
    missing: int = 0
    """Selected cases that an arm did not finish, or that the candidate alone refused."""
    unlike_graders: int = 0
    """Cases that are in no pair, since their rows were graded by different versions of the grader."""
    families: dict[str, FamilyChange] = {}
    identical_outputs: int | None = None
    """Pairs with the very same answer, right or wrong; null where responses were not kept. Speculation can
    change greedy text without changing the grade."""
    ece_delta: float | None = None
    void: bool = False
    drift: Drift | None = None


class Obstacle(Record):
    """One reason why a candidate may not ship, or not yet."""

    kind: ObstacleKind
    text: str
    rejects: bool = False
    """Whether it speaks against the candidate. Otherwise, too little speaks for it."""


class Thinking(Record):
    """In how many of the paired replies each arm thought, conversations aside."""

    pairs: int
    baseline: int
    candidate: int

    @property
    def differs(self) -> bool:
        return abs(self.baseline - self.candidate) >= THINKING_GAP * self.pairs

    @property
    def finding(self) -> str:
        return (
            f"thinks in {self.candidate:,} of {self.pairs:,} replies, and the baseline in {self.baseline:,}"
        )


class Comparison(Reach, Paired):
    """Its own figures pool the pairs of all lanes: they are a test, and no score."""

    baseline: str
    candidate: str
    status: Status = "undecided"
    """Whether the candidate may ship. It is cleared if the interval's lower end is above minus the margin and
    every check holds. It is rejected if a loss is shown and its estimate is past the margin, or if a check
    fails."""
    promotable: bool | None = None
    """True if it is cleared, false if it is rejected, and else null."""
    reasons: list[str] = []
    """Why it is not cleared, with the gravest first."""
    obstacles: list[Obstacle] = []
    """The reasons, each with its kind."""
    explanation: str = ""
    """The verdict in a sentence."""
    notes: list[str] = []
    speed_notes: list[str] = []
    """What the speed ratios leave out, and what their intervals do not cover."""
    named_baseline: bool = True
    """False for a variant that is compared with its parent unasked."""
    varied: list[str] = []
    undeclared: list[str] = []
    across_surfaces: bool = False
    margin: float = 0.05
    min_speedup: float | None = None
    sequential: SequentialResult | None = None
    """Set if the cases were drawn by a sequential test, whose `delta` and `ci` are then the comparison's."""
    own: OwnScore | None = None
    traffic: Traffic | None = None
    thinking: Thinking | None = None
    without_floor: list[str] = []
    """The families of which the baseline passes too little for a floor."""
    lanes: dict[str, LaneComparison]

    @property
    def standing(self) -> str:
        return STANDINGS[self.status]

    @property
    def drift(self) -> Drift | None:
        return next((lane.drift for lane in self.lanes.values() if lane.drift), None)


class GateResult(Record):
    name: str
    passed: bool
    message: str


class Summary(Record):
    """The scores, comparisons and any decision, as `summary.json` holds them."""

    schema_version: Literal[1] = 1
    decision: Decision | None = None
    """Set in the summary of a `compare` folder."""
    arms: list[ArmSummary]
    comparisons: list[Comparison] = []
    violations: list[Violation] = []
    anchors: list[Anchor] = []
    """What was measured between the pinned builds that these arms ran on."""
    gates: list[GateResult] = []
    limits: Limits = Field(default_factory=Limits)
    notes: list[str] = []

    def arm(self, name: str) -> ArmSummary:
        return next(arm for arm in self.arms if arm.name == name)
