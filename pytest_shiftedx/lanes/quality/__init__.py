"""The quality lane: generated questions and code exercises. Revision 1 is here, and revision 2 in `pool`."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import Field, RootModel, field_validator, model_validator

from pytest_shiftedx.grading.answers import GRADER_VERSION
from pytest_shiftedx.lanes.case import Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.pool import MAX_CASES, new_problem
from pytest_shiftedx.lanes.quality import algorithm, machines, pipelines, reasoning, transformation
from pytest_shiftedx.lanes.quality.case import Problem, QualityCase
from pytest_shiftedx.lanes.quality.pool import QualityPool, pool_cases
from pytest_shiftedx.records.base import Record

# Kinds alternate, so that a small count covers them all. The easiest families come first.
FAMILIES: dict[str, tuple[str, Callable[[Dice, int], Problem]]] = {
    "records": ("transformation", transformation.records),
    "arithmetic": ("reasoning", reasoning.arithmetic),
    "sorting": ("transformation", transformation.sorting),
    "relations": ("reasoning", reasoning.relations),
    "code-pipeline": ("code", pipelines.pipeline),
    "routes": ("algorithm", algorithm.routes),
    "calendar": ("reasoning", reasoning.calendar),
    "tracing": ("algorithm", algorithm.tracing),
    "code-machine": ("code", machines.machine),
    "letters": ("transformation", transformation.letters),
    "lineup": ("reasoning", reasoning.lineup),
    "knapsack": ("algorithm", algorithm.knapsack),
    "radix": ("transformation", transformation.radix),
    "remainders": ("algorithm", algorithm.remainders),
}
# A deployment that loses the first level-1 case of one of these is broken, not unlucky.
CRITICAL = ("records", "arithmetic", "relations", "code-pipeline")


class QualitySettings(Record):
    count: int = Field(default=50, ge=1, le=MAX_CASES, strict=True)
    levels: list[Literal[1, 2, 3]] = Field(default=[1, 2, 3], min_length=1)
    families: list[str] = Field(default=list(FAMILIES), min_length=1)

    @field_validator("levels")
    @classmethod
    def _ascending(cls, levels: list[int]) -> list[int]:
        return sorted(set(levels))

    @field_validator("families")
    @classmethod
    def _known(cls, families: list[str]) -> list[str]:
        if unknown := [family for family in families if family not in FAMILIES]:
            raise ValueError(f"there is no family {unknown[0]!r}; choose from {', '.join(FAMILIES)}")
        return [family for family in FAMILIES if family in families]


def make_cases(settings: QualitySettings, seed: int) -> Iterator[QualityCase]:
    """A case depends on the seed and its id alone, whichever families and levels are asked for."""
    made = Counter[tuple[str, int]]()
    asked: set[str] = set()
    for index in range(settings.count):
        lap, place = divmod(index, len(settings.families))
        family, level = settings.families[place], settings.levels[(lap + place) % len(settings.levels)]
        made[family, level] += 1
        number = made[family, level]
        kind, make = FAMILIES[family]
        problem = new_problem(make, Dice(seed, "quality", family, level, number), level, asked, family)
        yield QualityCase(
            id=f"quality-{family}-l{level}-{number:02}",
            family=family,
            critical=family in CRITICAL and level == number == 1,
            kind=kind,
            level=level,
            problem=problem,
        )


class QualitySection(RootModel[QualitySettings | QualityPool]):
    """The lane's section of a workload. Only the pool's has a `revision`."""

    @model_validator(mode="before")
    @classmethod
    def _by_revision(cls, section: dict[str, Any]) -> Record:
        return (QualityPool if "revision" in section else QualitySettings).model_validate(section)


def _cases(settings: QualitySection, seed: int) -> Iterator[QualityCase]:
    chosen = settings.root
    return pool_cases(chosen, seed) if isinstance(chosen, QualityPool) else make_cases(chosen, seed)


LANE = Lane("quality", QualitySection, _cases, title="Quality", generated=True, grader_version=GRADER_VERSION)
