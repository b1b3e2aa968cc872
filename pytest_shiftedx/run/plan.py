"""What a run will ask: the workload with the options folded in, its variants and its trials."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import LANES
from pytest_shiftedx.lanes.registry import OWN_LANE, LanePlan, plan_lane
from pytest_shiftedx.records.base import Record, fingerprint
from pytest_shiftedx.records.case_files import CaseFile, read_case_file
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.manifest import PlannedCase, WorkloadFacts
from pytest_shiftedx.records.variants import Variant, VariantSet
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload, find_config
from pytest_shiftedx.run.settings import SWITCH_STATE, Settings, flag

DEFAULT_CONFIG = "quant-gate-v1"
DEFAULT_EFFORT = "medium"


class PlanSpec(Record):
    """What a plan is made from. It names no file, so a worker on another machine makes the same plan."""

    source: str
    workload: Workload
    variants: VariantSet
    trials: int
    cheap_first: bool
    notices: list[str] = []
    """What the user should know of how the files were read."""


@dataclass(frozen=True)
class Plan:
    spec: PlanSpec
    lanes: dict[str, LanePlan]

    def planned_cases(self) -> list[PlannedCase]:
        return [
            PlannedCase(
                lane=name, case_id=case.id, case_hash=case.hash, critical=case.critical, group=case.group
            )
            for name, lane in self.lanes.items()
            for case in lane.cases
        ]

    def workload_facts(self) -> WorkloadFacts:
        workload = self.spec.workload
        lanes = {name: lane.settings.model_dump(mode="json") for name, lane in self.lanes.items()}
        sha256 = fingerprint([workload.seed, lanes])
        lanes.get("custom", {}).pop("cases", None)  # prompts are not stored
        return WorkloadFacts(name=workload.name, sha256=sha256, lanes=lanes)


def make_plan(spec: PlanSpec, hooks: HookRelay) -> Plan:
    workload = spec.workload
    lanes = {name: plan_lane(workload, name, spec.source, hooks) for name in workload.lanes}
    if (
        OWN_LANE in lanes
        and not lanes[OWN_LANE].cases
        and not any(each.lane.own_cases for each in lanes.values())
    ):
        raise InputError(
            f"{'; '.join(spec.notices) or f'{spec.source}: no answers'}. Name the answers with "
            "--shiftedx-column=expected=NAME, or measure drift with --shiftedx-config=drift-v2"
        )
    return Plan(spec, lanes)


def read_spec(settings: Settings, with_lanes: bool) -> PlanSpec:
    """Without lanes, only the user's own test functions run, under the config's request fields."""
    if settings.config or (with_lanes and not settings.cases):
        path = find_config(settings.config or DEFAULT_CONFIG)
        source, workload = str(path), load(Workload, path)
        if "name" not in workload.model_fields_set:
            workload.name = path.stem
    else:
        source, workload = str(settings.cases), Workload(name="custom", lanes={})
    workload.request = DEFAULT_REQUEST | workload.request | settings.request
    variants = _variants(settings)
    _refuse_misspelt_lanes(variants, [*LANES, *workload.lanes], settings.variants)
    own = read_case_file(settings.cases, settings.match, settings.column) if settings.cases else None
    workload.lanes = _lanes(workload, settings, own) if with_lanes else {}
    return PlanSpec(
        source=source,
        workload=workload,
        variants=variants,
        trials=settings.trials,
        cheap_first=settings.limits.stop_early,
        notices=[own.description] if own else [],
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


def _lanes(workload: Workload, settings: Settings, own: CaseFile | None) -> dict[str, dict[str, Any]]:
    lanes = dict(workload.lanes)
    if settings.profile == "text":
        lanes.pop("vision", None)
    if "agentic" in lanes and "agentic_set" in settings.model_fields_set:
        lanes["agentic"] = lanes["agentic"] | {"set": settings.agentic_set}
    if own:
        lanes["custom"] = {"cases": [case.model_dump() for case in own.cases]}
    return lanes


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
