"""The agentic lane: tasks of several turns, with tools whose results decide the answer.

A forbidden call, a wrong end state or an answer without evidence fails. `repeats` draws new names and numbers
for the same situations, so a verdict speaks of those alone.
"""

from collections.abc import Callable, Iterator

from pydantic import Field

from pytest_shiftedx.grading.answers import GRADER_VERSION
from pytest_shiftedx.lanes.agentic.builder import ScenarioBuilder
from pytest_shiftedx.lanes.agentic.case import AgenticCase
from pytest_shiftedx.lanes.agentic.figures import agentic_figures
from pytest_shiftedx.lanes.agentic.scenarios import parallel, recovery, repair, safety, stale, status
from pytest_shiftedx.lanes.agentic.scenarios.repositories import REPOSITORIES
from pytest_shiftedx.lanes.case import Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.manifest import AgenticSet
from pytest_shiftedx.records.summary import LaneFigures

_CORE = {"repair": repair.CORE_SCENARIOS, "recovery": recovery.CORE_SCENARIOS}
_EXPANDED = {
    "stale": stale.SCENARIOS,
    "status": status.SCENARIOS,
    "repair": repair.SCENARIOS,
    "recovery": recovery.SCENARIOS,
    "parallel": parallel.SCENARIOS,
    "safety": safety.SCENARIOS,
}


class AgenticSettings(Record):
    set: AgenticSet = "core"
    repeats: int = Field(default=1, ge=1, le=100)
    """How many cases to make of each scenario, each with its own details."""


def cases(settings: AgenticSettings, seed: int) -> Iterator[AgenticCase]:
    for repeat in range(1, settings.repeats + 1):
        if settings.set == "repo":
            for repository in REPOSITORIES:
                id = _id("repo", repository, repeat)
                yield repository(Dice(seed, "agentic", id)).case(id)
            continue
        for family, scenarios in (_CORE if settings.set == "core" else _EXPANDED).items():
            for scenario in scenarios:
                id = _id("core" if settings.set == "core" else family, scenario, repeat)
                scenario(builder := ScenarioBuilder(Dice(seed, "agentic", id)))
                yield builder.case(id, family)


def _id(prefix: str, scenario: Callable[..., object], repeat: int) -> str:
    return f"{prefix}-{scenario.__name__.replace('_', '-')}" + (f".{repeat}" if repeat > 1 else "")


LANE = Lane(
    "agentic",
    AgenticSettings,
    cases,
    title="Agentic",
    expects_tool_calls=True,
    multi_turn=True,
    generated=True,
    grader_version=GRADER_VERSION,
    options={"agentic_set": "set"},
    figures=lambda rows, settings: LaneFigures(agentic=agentic_figures(rows)),
)
