"""A manifest: the contract under which a run's rows were made."""

import re
from difflib import get_close_matches
from typing import Any, Literal, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pytest_shiftedx.records.base import Name, Record, Share, Timestamp
from pytest_shiftedx.records.secrets import Command
from pytest_shiftedx.records.variants import Variant, VariantSet

Declaration = Literal[
    "model",
    "hf_repo",
    "hf_revision",
    "benchmark_revision",
    "quant",
    "kv_cache",
    "surface",
    "backend",
    "runtime",
    "runtime_commit",
    "mtp_depth",
    "host",
    "host_memory",
    "runtime_features",
    "concurrent_workloads",
    "context_window",
]
Profile = Literal["auto", "text", "vision"]
AgenticSet = Literal["core", "expanded", "repo"]
AgenticProfile = Literal["baseline", "shiftedx-harness-v1"]
ThinkingVariable = Literal["thinking", "thinking_budget", "thinking_mode", "reasoning", "disable_reasoning"]
Gate = Literal["significant", "non-inferior", "zero-regression", "promotable"]


class PlannedCase(Record):
    lane: Name
    case_id: str
    case_hash: str
    critical: bool = False
    family: str | None = None
    group: str | None = None
    depth: PositiveInt | None = Field(default=None, exclude_if=lambda depth: depth is None)
    """The tokens of its conversation."""
    reserve: bool = False
    """Whether a sequential test asks it only if its family's floor needs it."""
    selected: bool | None = None
    """False if no session of the run set out to ask it, as with -k. Null where that was not recorded."""
    draw: NonNegativeInt | None = None
    """Its group's place in the order of a sequential test. Null if the test does not draw it."""

    @property
    def is_always_asked(self) -> bool:
        return self.critical or (self.draw is None and not self.reserve)


class LaneTraits(Record):
    """What is special about a lane, as its `Lane` says. The defaults fit the user's own test functions."""

    title: str | None = None
    needs_tokenizer: bool = False
    needs_images: bool = False
    expects_tool_calls: bool = False
    multi_turn: bool = False
    in_verdict: bool = True
    scored: bool = True
    is_check: bool = False
    by_depth: bool = Field(default=False, exclude_if=lambda by_depth: not by_depth)
    generated: bool = False
    request: dict[str, Any] = {}

    @property
    def can_be_drawn(self) -> bool:
        """Whether a sequential test may draw from the lane."""
        return self.in_verdict and self.scored and not self.is_check


class WorkloadFacts(Record):
    name: str
    sha256: str
    """Covers the seed, the lanes' settings and the user's own cases."""
    lanes: dict[Name, dict[str, Any]] = {}
    """Each lane's settings, with its defaults filled in."""


class Adjustments(Record):
    """How requests are fitted to what the server and its chat template take."""

    length_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    least_output_tokens: PositiveInt = 1
    """The smallest output budget that the server takes. It lengthens probes."""
    fixed_fields: dict[str, Any] = {}
    """Request fields that always have this value. Null leaves the field out."""
    system_in_user_turn: bool = False
    thinking_variables: list[ThinkingVariable] = []
    """The template's names for the thinking switch, where that is not enable_thinking."""
    pinned_date: dict[str, str] = {}
    """The template variables that are given a fixed day, in the place of today."""
    model_name: str | None = None
    """The name that requests carry, where the model's own would load it again without its adapter."""

    def changes(self) -> list[str]:
        """Return, in words, each way in which the requests depart from what a case asks for."""
        found = [
            f"{name} is left out" if value is None else f"{name} is always {value}"
            for name, value in sorted(self.fixed_fields.items())
        ]
        if self.length_field != "max_tokens":
            found.append(f"max_tokens is sent as {self.length_field}")
        if self.system_in_user_turn:
            found.append("the system message joins the user's turn")
        return found


class ServerFacts(Record):
    """What the server said of itself. Null is unknown."""

    model_listed: bool | None = None
    """Whether the server lists the model that was asked for. If not, its identity is only declared."""
    served_model: str | None = None
    """The name in the server's replies, which may be another than the one that it lists."""
    build: str | None = None
    context_window: PositiveInt | None = None
    template_sha256: str | None = None
    template_has_date: bool | None = None
    """Whether the chat template can write today's date into a prompt."""
    weights: str | None = None
    """A digest or description that changes with the loaded weights."""
    weights_path: str | None = None
    """The file or folder that the server loaded, as it names it. A public export leaves it out."""
    weights_type: str | None = None
    """The weights' type in the server's words, such as BF16 or Q4_K - Medium."""
    adapters: list[str] | None = None
    """The adapters that are applied, each with its scale."""
    penalties: dict[str, float] | None = None
    """The penalties that the server applies unless a request turns them off."""
    thinking_switch: bool | None = None
    effort_levels: list[str] | None = None
    """The reasoning efforts that the model's template takes, lowest first."""
    default_effort: str | None = None
    vision: bool | None = None
    kv_cache: str | None = None
    gpu_share: Share | None = None
    """How much of the model lies on a GPU."""
    adjustments: Adjustments | None = None
    """Null in runs that did not record them, and so made none."""

    @property
    def adjusted(self) -> Adjustments:
        return self.adjustments or Adjustments()

    def adjust(self, **changes: Any) -> None:
        self.adjustments = self.adjusted.model_copy(update=changes)


def same_path(one: str, other: str) -> bool:
    """Whether two paths can name one file, as when a server is started again from another folder."""
    shorter, longer = sorted(
        ([part for part in re.split(r"[/\\]", path) if part.strip(".")] for path in (one, other)), key=len
    )
    return longer[len(longer) - len(shorter) :] == shorter


class TokenizerFacts(Record):
    source: str
    sha256: str
    template_sha256: str


class Finding(Record):
    """The result of a probe."""

    answer: Literal["yes", "no", "unknown"]
    evidence: str


class Limits(Record):
    """The gates and thresholds, fixed before the run."""

    min_accuracy: Share | None = None
    gate: Gate = "promotable"
    gate_named: bool = False
    """Whether the user named the gate. It then holds between variants too, with no baseline."""
    margin: float = Field(default=0.05, gt=0, lt=1)
    min_speedup: PositiveFloat | None = None
    max_drift: NonNegativeFloat | None = None
    context: NonNegativeInt | None = None
    """The longest conversation that the user needs, in tokens. Null or 0 needs the baseline's window."""
    depths: list[PositiveInt] | None = None
    """The depths of conversation that a study demands. Null is those that are planned."""
    common_subset: bool = False
    stop_early: bool = False
    sequential: bool = False
    candidates: int = Field(default=1, ge=1, le=1000)
    """How many candidates share the 5% chance that a sequential test clears a bad one."""
    reject_alpha: float = Field(default=0.025, gt=0, lt=0.05)
    """The chance that it rejects an equal one. Half of 5%, since the other checks can reject it too."""
    repeats: bool = False
    """Whether both arms can be asked a case again, to settle a flip."""

    @property
    def may_stop(self) -> bool:
        """Whether a run under these limits ends once it has asked enough."""
        return self.sequential or self.stop_early

    def decides(self, has_baseline: bool) -> bool:
        """Whether a run under these limits passes or fails as a whole."""
        return has_baseline or self.gate_named or bool(self.min_accuracy)


class Manifest(Record):
    schema_version: Literal[1] = 1
    run_id: str
    label: str
    source: Name = "pytest"
    """The importer, for a run that another tool made."""
    unrecorded_fields: list[Literal["started_at", "ended_at"]] = []
    """The fields of a row that the source never records. The protocol does not require them."""
    diagnostic: bool = False
    """Cases were picked by id. Such a run is never merged with others."""
    started_at: Timestamp | None = None
    ended_at: Timestamp | None = None
    """Null while the run is going, and after it was killed."""
    stopped_early: bool = False
    commands: list[Timestamp] = []
    """When each `compare` command that asked this run began. No timings are paired across one."""

    model: str
    dialect: str | None = None
    endpoints: list[str] = []
    server: ServerFacts = Field(default_factory=ServerFacts)
    declared: dict[Declaration, str] = {}
    tokenizer: TokenizerFacts | None = None

    request: dict[str, Any] = {}
    """The sampler and the output budget."""
    variants: VariantSet
    """With each variant's thinking settings as they were sent."""
    trials: PositiveInt = 1
    limit: PositiveInt | None = None
    """The plan holds only so many cases of each lane."""
    stream: bool | None = None
    concurrency: PositiveInt = 1
    """The most workers that ran at once."""
    profile: Profile = "auto"
    agentic_set: AgenticSet = "core"
    agentic_profile: AgenticProfile = "baseline"

    limits: Limits = Field(default_factory=Limits)
    baseline_run_id: str | None = None
    regraded_from: str | None = None
    """The id of the run whose replies this one holds, graded again."""
    protocol: dict[str, Any] | None = None
    """The whole protocol file in force, so that a summary can be made again without it."""
    probes: dict[str, Finding] = {}
    sandbox: str | None = None
    """The isolation under which model-written code ran."""
    versions: dict[str, str] = {}
    rerun_options: list[Command] = []
    """The pytest options that ask one of these cases again."""

    workload: WorkloadFacts
    lanes: dict[Name, LaneTraits] | None = None
    """The traits of the workload's lanes. Null in runs that did not record them."""
    chosen_lanes: list[Name] | None = None
    """The lanes that were asked for by their files or by --suite. Null is the whole workload."""
    plan: list[PlannedCase]
    """Every case of the workload up to `limit`, whether or not it was selected."""

    def is_sampled(self, variant: Variant) -> bool:
        request = self.request | variant.request
        return bool(request.get("temperature") != 0 and request.get("top_k") != 1)

    @property
    def start_command(self) -> str | None:
        """The option that started the server, if the run did."""
        starts = ("--shiftedx-serve=", "--shiftedx-local=")
        return next((each for each in self.rerun_options if each.startswith(starts)), None)

    @property
    def chosen_plan(self) -> list[PlannedCase]:
        return [case for case in self.plan if case.lane in (self.chosen_lanes or [case.lane])]

    @property
    def limits_of_a_variant(self) -> Limits:
        """The limits, with each variant as a candidate that shares the chance of error."""
        candidates = self.limits.candidates * len(self.variants.variants)
        return self.limits.model_copy(update={"candidates": candidates})


_FORMS = {
    "surface": ("GPU|NPU|CPU", "GPU, NPU or CPU"),
    "context_window": ("[1-9][0-9]{0,8}", "a number of tokens, in digits alone"),
    "mtp_depth": ("[0-9]{1,3}", "a whole number"),
}


def read_pairs(entries: list[str]) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries]
    for key, equals, _ in pairs:
        if not (key.strip() and equals):
            raise ValueError(f"expected KEY=VALUE, not {key + equals!r}")
    return {key.strip(): value.strip() for key, _, value in pairs}


def read_declarations(entries: list[str]) -> dict[str, str]:
    declared = {key.lower().replace("-", "_"): value for key, value in read_pairs(entries).items()}
    if "surface" in declared:
        declared["surface"] = declared["surface"].upper()
    for key, value in declared.items():
        if key not in (known := get_args(Declaration)):
            nearest = get_close_matches(key, known, n=1) or known
            raise ValueError(f"{key} cannot be declared; try {', '.join(nearest)}")
        pattern, form = _FORMS.get(key, (".+", "one line of text"))
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{key} must be {form}, not {value!r}")
    return declared
