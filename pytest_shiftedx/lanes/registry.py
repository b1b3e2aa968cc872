"""Finds lanes by name, and turns a workload into its cases."""

from collections.abc import Mapping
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

# The built-in lanes, in the order in which reports show them.
LANES = (
    "context",
    "quality",
    "tools",
    "agentic",
    "vision",
    "drift",
    "recall",
    "conversation",
    "custom",
    "boundary",
)
# The lanes that a model card lists first, or else names as not tested.
CARD_LANES = ("quality", "context", "tools", "agentic", "vision")
# The lane of the user's case file, and of test functions that name no other.
OWN_LANE = "custom"

LaneSettings = dict[str, dict[str, Any]]
# The short forced drift that `compare` starts with: one prompt of each kind.
DRIFT_CHECK: LaneSettings = {"drift": {"count": 5, "forced": {"reply_tokens": 32}}}


def built_in_lane(name: str) -> Lane[Any] | None:
    """Return a built-in lane. It is imported only now, so that a run pays only for what it uses."""
    return import_module(f"pytest_shiftedx.lanes.{name}").LANE if name in LANES else None


def find_lane(name: str, source: object, hooks: HookRelay) -> Lane[Any]:
    """Return a plugin's or a built-in lane. `source` says in the error where the name was written."""
    lane: Lane[Any] | None = hooks.pytest_shiftedx_lane(name=name)
    if lane is None:
        nearest = get_close_matches(name.lower(), LANES, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else f"the built-in ones are {', '.join(LANES)}"
        raise InputError(f"{source}: no plugin provides this lane; {hint}")
    return lane


def apply_options(
    lanes: LaneSettings, options: Mapping[str, Any], source: object, hooks: HookRelay
) -> LaneSettings:
    """Return a workload's lanes as changed by the run options that the user gave.

    The text profile drops the lanes that need images, and `Lane.options` override settings.
    """
    changed = {}
    for name, settings in lanes.items():
        lane = find_lane(name, f"{source}: lanes.{name}", hooks)
        if not (lane.needs_images and options.get("profile") == "text"):
            changed[name] = settings | {
                key: options[flag] for flag, key in lane.options.items() if flag in options
            }
    return changed


@dataclass(frozen=True)
class LanePlan:
    """A lane with its validated settings and its cases."""

    lane: Lane[Any]
    settings: BaseModel
    cases: list[Case]

    @property
    def recorded_settings(self) -> dict[str, Any]:
        """The settings as the manifest holds them."""
        return self.settings.model_dump(mode="json", exclude=set(self.lane.private_settings))

    @property
    def options(self) -> dict[str, Any]:
        """The value in force of each run option that the lane takes, whoever set it."""
        return {option: getattr(self.settings, key) for option, key in self.lane.options.items()}


def plan_lane(workload: Workload, name: str, source: object, hooks: HookRelay) -> LanePlan:
    """Make the cases of one lane of a workload. `source` names the workload's file in errors."""
    lane = find_lane(name, f"{source}: lanes.{name}", hooks)
    given = workload.lanes[name]
    if lane.own_cases:
        own = workload.lanes.get(OWN_LANE, {})
        given = given | {lane.own_cases: [*own.get("cases", []), *own.get("logged", [])]}
    settings = validate(lane.settings, given, source, within=f"lanes.{name}")
    cases: dict[str, Case] = {}
    for case in lane.cases(settings, workload.seed):
        if cases.setdefault(case.id, case) is not case:
            raise InputError(f"{source}: lanes.{name}: more than one case has the id {case.id!r}")
    left_out = set(workload.leave_out.get(name, ()))
    return LanePlan(lane, settings, [case for case in cases.values() if case.id not in left_out])
