"""What a run will ask: the workload with the options folded in, its variants and its trials."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import key_of, shuffled
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import (
    LANES,
    OWN_LANE,
    LanePlan,
    LaneSettings,
    apply_options,
    find_lane,
    plan_lane,
)
from pytest_shiftedx.records.base import Record, fingerprint
from pytest_shiftedx.records.case_sources import CaseFile, read_case_file
from pytest_shiftedx.records.files import load, validate
from pytest_shiftedx.records.manifest import LaneTraits, PlannedCase, WorkloadFacts
from pytest_shiftedx.records.runs import RunFiles
from pytest_shiftedx.records.traffic import REPLAYED, LoggedConversation
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload, find_config, load_workload
from pytest_shiftedx.run.settings import SWITCH_STATE, Settings, flag

DEFAULT_CONFIG = "quant-gate-v1"
DEFAULT_EFFORT = "medium"
# Beside a sequential test on generated cases, so many of the user's own are asked, and every critical one.
MOST_OWN_CHECKS = 200
# The reserve, which is asked as it is needed, goes up to so many cases in all, or of a family.
MOST_OWN_CASES, MOST_OF_A_FAMILY = 2000, 40


class PlanSpec(Record):
    """What a plan is made from. It names no file, so a worker on another machine makes the same plan."""

    source: str
    workload: Workload
    variants: VariantSet
    trials: int
    notices: list[str] = []
    """What the user should know of how the files were read."""
    limit: int | None = None
    in_draws: bool = False
    """Whether a sequential test draws the cases."""
    only: set[tuple[str, str]] | None = None
    """The lanes and ids of the cases that become tests, if not all do."""
    on_request: Workload | None = None
    """Lanes that are planned only if one of the user's test functions takes their cases."""


class Plan:
    """The lanes of a run, each with the cases that the run may ask."""

    def __init__(self, spec: PlanSpec, hooks: HookRelay) -> None:
        self.spec = spec.model_copy(deep=True)
        self._hooks = hooks
        self._reserve: set[tuple[str, str]] = set()
        self._whole = {
            name: plan_lane(spec.workload, name, spec.source, hooks) for name in spec.workload.lanes
        }
        self.lanes = {name: self._limited(name) for name in self._whole}

    def request(self, name: str) -> LanePlan | None:
        """Return a lane, planning it now if it is on request."""
        spare, workload = self.spec.on_request, self.spec.workload
        if name not in self.lanes and spare and name in spare.lanes:
            workload.name, workload.seed, workload.lanes[name] = spare.name, spare.seed, spare.lanes[name]
            self._whole[name] = plan_lane(spare, name, self.spec.source, self._hooks)
            self.lanes[name] = self._limited(name)
        return self.lanes.get(name)

    def _limited(self, name: str) -> LanePlan:
        whole = self._whole[name]
        cases = whole.cases[: self.spec.limit]
        has_pool = any(each.lane.generated and each.lane.traits.can_be_drawn for each in self._whole.values())
        if self.spec.in_draws and whole.lane.by_depth:  # the test asks what each depth needs
            cases = whole.cases
            self._reserve.update((name, case.id) for case in cases)
        elif self.spec.in_draws and has_pool and not whole.lane.generated:
            kept, families = set[str](), Counter[str | None]()
            replayed = {case.id for case in cases if REPLAYED in case.metadata}  # a sample already
            for group in shuffled(planned_case(name, case) for case in cases if case.id not in replayed):
                is_check = len(kept) < MOST_OWN_CHECKS
                if len(kept) < MOST_OWN_CASES or any(
                    families[case.family] < MOST_OF_A_FAMILY for case in group
                ):
                    kept.update(case.case_id for case in group)
                    families.update(case.family for case in group)
                    self._reserve.update(
                        (name, case.case_id) for case in group if not (is_check or case.critical)
                    )
            cases = [case for case in cases if case.critical or case.id in kept or case.id in replayed]
        return replace(whole, cases=cases)

    def to_ask(self, lane: LanePlan) -> list[Case]:
        only = self.spec.only
        return [case for case in lane.cases if only is None or (lane.lane.name, case.id) in only]

    @property
    def needs_tokenizer(self) -> bool:
        return any(each.lane.needs_tokenizer for each in self.lanes.values())

    def observations(self, chosen: list[str] | None, baseline: Iterable[PlannedCase] = ()) -> int:
        """Return how many cases or groups of the chosen lanes a test can rest on, whatever the limit."""
        lanes = [each for name, each in self._whole.items() if name in (chosen or [name])]
        lanes = [each for each in lanes if each.lane.in_verdict and each.lane.scored]
        if self.spec.in_draws:
            lanes = [each for each in lanes if each.lane.generated and not each.lane.is_check] or lanes
        cases, known = (
            [(each.lane.name, case) for each in lanes for case in each.cases],
            set(map(key_of, baseline)),
        )
        # Arms that share no case break a rule of the protocol, whose message says more.
        shared = [(lane, case) for lane, case in cases if (lane, case.id, case.hash) in known] or cases
        return len({(lane, case.group is None, case.group or case.id) for lane, case in shared})

    def planned_cases(self) -> list[PlannedCase]:
        cases = ((name, case) for name, lane in self.lanes.items() for case in lane.cases)
        return [planned_case(name, case, (name, case.id) in self._reserve) for name, case in cases]

    def hashes(self) -> dict[tuple[str, str], str]:
        """Return the hash of every case of the workload by its lane and id, whatever the limit."""
        return {(name, case.id): case.hash for name, lane in self._whole.items() for case in lane.cases}

    def traits(self) -> dict[str, LaneTraits]:
        return {name: each.lane.traits_under(each.recorded_settings) for name, each in self.lanes.items()}

    def workload_facts(self) -> WorkloadFacts:
        workload = self.spec.workload
        settings = {name: lane.settings.model_dump(mode="json") for name, lane in self.lanes.items()}
        return WorkloadFacts(
            name=workload.name,
            sha256=fingerprint([workload.seed, settings, *filter(None, [workload.leave_out])]),
            lanes={name: lane.recorded_settings for name, lane in self.lanes.items()},
        )


def planned_case(lane: str, case: Case, reserve: bool = False) -> PlannedCase:
    return PlannedCase(
        lane=lane,
        case_id=case.id,
        case_hash=case.hash,
        critical=case.critical,
        family=case.family,
        group=case.group,
        depth=case.depth,
        reserve=reserve,
        selected=False,
    )


def read_spec(
    settings: Settings,
    with_lanes: bool,
    hooks: HookRelay,
    config: Workload | None = None,
    own: CaseFile | None = None,
) -> PlanSpec:
    """Without lanes, only the user's own test functions run, under the workload's request fields.

    `config` and `own` take the place of the files that the settings name.
    """
    is_named, source = bool(settings.config or config), config.name if config else ""
    if config is None:
        path = find_config(settings.config or DEFAULT_CONFIG)
        source, config = str(path), load_workload(path)
    workload = config.model_copy()
    if not (is_named or (with_lanes and not settings.cases)):
        source, workload = str(settings.cases or source), Workload(name=OWN_LANE, lanes={})
    workload.request = DEFAULT_REQUEST | workload.request | settings.request
    variants = _variants(settings)
    _refuse_misspelt_lanes(variants, [*LANES, *workload.lanes], settings.variants)
    if settings.cases and not own:
        own = read_case_file(settings.cases, settings.match, settings.column)
        stored = RunFiles(settings.output).workload if settings.output and own.logged else None
        if earlier := logged_in(load(Workload, stored) if stored and stored.exists() else config):
            own = own.sampled(earlier)
    workload.lanes = _lanes(workload, settings, own, source, hooks) if with_lanes else {}
    if not with_lanes:
        config.lanes = _lanes(config, settings, own, source, hooks)
    return PlanSpec(
        source=source,
        workload=workload,
        variants=variants,
        trials=settings.trials,
        notices=[own.description] if own else [],
        limit=settings.limit,
        in_draws=settings.limits.sequential,
        on_request=None if with_lanes else config,
    )


def with_default_thinking(variants: VariantSet, has_switch: bool | None) -> VariantSet:
    """Thinking that nobody set is on where the model has the switch. An effort goes with thinking only."""

    def resolved(variant: Variant) -> Variant:
        thinking = variant.thinking
        if thinking is None and (has_switch or variant.reasoning_effort):
            thinking = True
        effort = (variant.reasoning_effort or DEFAULT_EFFORT) if thinking else None
        return variant.model_copy(update={"thinking": thinking, "reasoning_effort": effort})

    return variants.model_copy(update={"variants": [resolved(variant) for variant in variants.variants]})


def _lanes(
    workload: Workload, settings: Settings, own: CaseFile | None, source: str, hooks: HookRelay
) -> LaneSettings:
    given = {key: getattr(settings, key) for key in settings.model_fields_set}
    given |= {"context": settings.limits.context} if settings.limits.context else {}
    lanes = apply_options(workload.lanes, given, source, hooks)
    if not own:
        return lanes
    cases, logged = ([each.model_dump() for each in found] for found in (own.cases, own.logged))
    others = [find_lane(name, source, hooks) for name in lanes if name != OWN_LANE]
    # A workload of drift alone takes the prompts, and replays none.
    if (
        logged
        and others
        and workload.name != OWN_LANE
        and all(lane.own_cases and not lane.scored for lane in others)
    ):
        cases, logged = cases or [{key: each[key] for key in ("messages", "tools")} for each in logged], []
    elif own.unused and not own.keyed and "expected" not in {*own.columns, *settings.column}:
        raise InputError(
            f"{own.description}. Name the answers with --shiftedx-column=expected=NAME, or replay the "
            "prompts without any: --shiftedx-column=expected=none"
        )
    return lanes | {OWN_LANE: {"cases": cases} | ({"logged": logged} if logged else {})}


def logged_in(workload: Workload) -> list[LoggedConversation]:
    """Return the sample of a log that a stored workload holds."""
    entries = workload.lanes.get(OWN_LANE, {}).get("logged", [])
    return [validate(LoggedConversation, each, workload.name) for each in entries]


def _variants(settings: Settings) -> VariantSet:
    if settings.variants:
        variants = load(VariantSet, find_config(settings.variants))
    else:
        variants = VariantSet(name="default", variants=[Variant()])
    asked = {"thinking": SWITCH_STATE[settings.thinking], "reasoning_effort": settings.reasoning_effort}
    for variant in variants.variants:
        for key, value in asked.items():
            if value is None:
                continue
            if getattr(variant, key) not in (None, value) or (value and variant.thinking is False):
                raise InputError(
                    f"{flag(key)}={getattr(settings, key)} disagrees with the variant {variant.name} of "
                    f"{settings.variants}, which has {_thinking_of(variant)}"
                )
            setattr(variant, key, value)
        if shared := variant.request.keys() & settings.request.keys():
            raise InputError(f"--shiftedx-request sets {min(shared)}, and so does the variant {variant.name}")
    return variants


def _refuse_misspelt_lanes(variants: VariantSet, known: list[str], source: str | None) -> None:
    """Any other name may be a lane of the user's own test functions."""
    for lane in [*variants.lane_parents, *(lane for each in variants.variants for lane in each.skip_lanes)]:
        if lane not in known and (nearest := get_close_matches(lane.lower(), known, n=1, cutoff=0.8)):
            raise InputError(f"{source}: there is no lane {lane}; did you mean {nearest[0]}?")


def _thinking_of(variant: Variant) -> str:
    if variant.thinking is False:
        return "thinking off"
    return f"thinking on, at {variant.reasoning_effort or DEFAULT_EFFORT} effort"
