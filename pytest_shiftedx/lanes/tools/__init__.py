"""The tools lane: one turn of tool use. Revision 1 is here, and revision 2 in `pool`."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import Field, RootModel, model_validator

from pytest_shiftedx.grading.answers import GRADER_VERSION
from pytest_shiftedx.lanes.case import Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.pool import MAX_CASES
from pytest_shiftedx.lanes.tools import arguments, calls, no_call
from pytest_shiftedx.lanes.tools.case import ToolsCase, ToolTask
from pytest_shiftedx.lanes.tools.definitions import with_distractors
from pytest_shiftedx.lanes.tools.pool import ToolsPool, pool_cases
from pytest_shiftedx.records.base import Record

# Families take turns, as do the scenarios of each, so that a small count covers the most ground.
FAMILIES: dict[str, list[Callable[[Dice], ToolTask]]] = {
    "single": [no_call.named_target, calls.restock, calls.thermostat],
    "refusal": [no_call.unnamed_target],
    "nested": [arguments.shipment, arguments.meeting, arguments.order],
    "parallel": [calls.parcels, calls.raffle, calls.chores],
    "result": [calls.receipt, calls.ticket, calls.shortfall],
    "literal": [arguments.door_pin, arguments.setting, arguments.release],
    "lookalike": [calls.subscription, calls.invoice, calls.payment],
    "no-call": [no_call.iso_date, no_call.spoken_digits, no_call.joined_code],
}
# The first case of each. A deployment that loses one cannot be trusted with tools.
CRITICAL = ("single", "refusal", "result")


class ToolsSettings(Record):
    count: int = Field(default=30, ge=1, le=MAX_CASES, strict=True)


def make_cases(settings: ToolsSettings, seed: int) -> Iterator[ToolsCase]:
    asked: set[str] = set()
    for index in range(settings.count):
        lap, place = divmod(index, len(FAMILIES))
        family, scenarios = list(FAMILIES.items())[place]
        dice = Dice(seed, "tools", family, lap)
        while (task := scenarios[lap % len(scenarios)](dice)).text in asked:
            pass
        asked.add(task.text)
        yield ToolsCase(
            id=f"tools-{family}-{lap + 1:02}",
            family=family,
            critical=lap == 0 and family in CRITICAL,
            errand=task,
            offered=with_distractors(task.tools, dice),
        )


class ToolsSection(RootModel[ToolsSettings | ToolsPool]):
    """The lane's section of a workload. Only the pool's has a `revision`."""

    @model_validator(mode="before")
    @classmethod
    def _by_revision(cls, section: dict[str, Any]) -> Record:
        return (ToolsPool if "revision" in section else ToolsSettings).model_validate(section)


def _cases(settings: ToolsSection, seed: int) -> Iterator[ToolsCase]:
    chosen = settings.root
    return pool_cases(chosen, seed) if isinstance(chosen, ToolsPool) else make_cases(chosen, seed)


LANE = Lane(
    "tools",
    ToolsSection,
    _cases,
    title="Tool calling",
    expects_tool_calls=True,
    generated=True,
    grader_version=GRADER_VERSION,
)
