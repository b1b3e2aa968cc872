"""Lists the built-in lanes, and turns a workload into its cases."""

from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from pluggy import HookRelay
from pydantic import BaseModel

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.workload import Workload

# In the order in which reports show them.
LANES = ("context", "quality", "tools", "agentic", "vision", "drift", "custom", "boundary")


def built_in_lane(name: str) -> Lane[Any] | None:
    """A lane is imported when it is asked for, so that a run pays only for what it uses."""
    return import_module(f"pytest_shiftedx.lanes.{name}").LANE if name in LANES else None


@dataclass(frozen=True)
class LanePlan:
    lane: Lane[Any]
    settings: BaseModel
    cases: list[Case]


def plan_lane(workload: Workload, name: str, source: object, hooks: HookRelay) -> LanePlan:
    """`source` names the workload's file in messages."""
    lane = hooks.pytest_shiftedx_lane(name=name)
    if lane is None:
        nearest = get_close_matches(name.lower(), LANES, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else f"the built-in ones are {', '.join(LANES)}"
        raise InputError(f"{source}: lanes.{name}: no plugin provides this lane; {hint}")
    settings = validate(lane.settings, workload.lanes[name], source, within=f"lanes.{name}")
    cases: dict[str, Case] = {}
    for case in lane.cases(settings, workload.seed):
        if cases.setdefault(case.id, case) is not case:
            raise InputError(f"{source}: lanes.{name}: more than one case has the id {case.id!r}")
    return LanePlan(lane, settings, list(cases.values()))
