"""Draws generated cases from families with graded levels: revision 2 of a lane's settings.

A case is a function of the seed, its family, its level and its index, whatever else is asked for.
Its `metadata`, and so its rows, have its `level` and its `skill`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.workload import Workload

LEVELS = (1, 2, 3, 4, 5)
MAX_PER_LEVEL = 5_000
MAX_CASES = 100_000
MAX_REPEATS = 200


class Worded(Protocol):
    @property
    def text(self) -> str: ...


Problem = TypeVar("Problem", bound=Worded)
Level = Annotated[int, Field(ge=LEVELS[0], le=LEVELS[-1], strict=True)]


@dataclass(frozen=True)
class Family(Generic[Problem]):
    """One kind of problem, which `make` writes at any level."""

    skill: str
    make: Callable[[Dice, int], Problem]


class PoolSettings(Record):
    """Which levels of which families to draw, and how many of each. A lane's subclass has the families."""

    families: ClassVar[Mapping[str, Family[Any]]]

    revision: Literal[2]
    per_level: int = Field(default=20, ge=1, le=MAX_PER_LEVEL, strict=True)
    levels: dict[str, Annotated[list[Level], Field(min_length=1)]] = Field(default={}, min_length=1)
    """Every level of every family, unless it is given."""

    @field_validator("levels")
    @classmethod
    def _known_and_in_order(cls, levels: dict[str, list[int]]) -> dict[str, list[int]]:
        if unknown := [name for name in levels if name not in cls.families]:
            raise ValueError(f"there is no family {unknown[0]!r}; choose from {', '.join(cls.families)}")
        return {name: sorted(set(levels[name])) for name in cls.families if name in levels}

    @model_validator(mode="after")
    def _complete_and_bounded(self) -> Self:
        self.levels = self.levels or {name: list(LEVELS) for name in self.families}
        if (count := self.per_level * sum(map(len, self.levels.values()))) > MAX_CASES:
            raise ValueError(f"that is {count:,} cases, and a lane holds at most {MAX_CASES:,}")
        return self


@dataclass(frozen=True)
class Drawn(Generic[Problem]):
    """One problem of the pool, and where it stands in it."""

    id: str
    family: str
    skill: str
    level: int
    problem: Problem


def draw(settings: PoolSettings, seed: int) -> Iterator[Drawn[Any]]:
    """Families take turns and levels rotate, so that the first N cases are a fair mix for any N."""
    turns = [
        (name, levels[(lap + place) % len(levels)])
        for lap in range(len(LEVELS))
        for place, (name, levels) in enumerate(settings.levels.items())
        if lap < len(levels)
    ]
    for index in range(1, settings.per_level + 1):
        for name, level in turns:
            family = settings.families[name]
            made, asked = _made_so_far(family, seed, name, level)
            if len(made) < index:
                made.append(
                    new_problem(family.make, Dice(seed, "pool", name, level, index), level, asked, name)
                )
            yield Drawn(case_id(name, level, index), name, family.skill, level, made[index - 1])


@lru_cache(maxsize=256)
def _made_so_far(family: Family[Problem], seed: int, name: str, level: int) -> tuple[list[Problem], set[str]]:
    """The problems and their texts. A study plans its pool again as it grows, and some are slow to make."""
    return [], set()


def case_id(family: str, level: int, index: int) -> str:
    return f"{family}-l{level}-{index:04}"


def index_of(case_id: str) -> int:
    return int(case_id.rpartition("-")[2])


def new_problem(
    make: Callable[[Dice, int], Problem], dice: Dice, level: int, asked: set[str], family: str
) -> Problem:
    """Return a problem whose text is not yet in `asked`, and add it."""
    for _attempt in range(MAX_REPEATS):
        if (problem := make(dice, level)).text not in asked:
            asked.add(problem.text)
            return problem
    raise InputError(
        f"{family} has run out of different cases at level {level}; ask for fewer, or add families or levels"
    )


def is_pool(section: Mapping[str, Any]) -> bool:
    """Whether a lane's settings list the levels of its families."""
    return section.get("revision") == 2 and "levels" in section


def pool_levels(workload: Workload) -> dict[str, list[int]]:
    """Return the levels that a workload lists for each family. No two lanes share a family's name."""
    sections = filter(is_pool, workload.lanes.values())
    return {name: levels for section in sections for name, levels in section["levels"].items()}


def with_levels(workload: Workload, chosen: Mapping[str, Sequence[int]], per_level: int) -> Workload:
    """Return the workload with only these levels of the families that it lists, and `per_level` of each.

    A lane that is left with no family is dropped. A lane that lists none stays as it is.
    """
    lanes = {}
    for lane, section in workload.lanes.items():
        if not is_pool(section):
            lanes[lane] = section
        elif levels := {name: list(chosen[name]) for name in section["levels"] if chosen.get(name)}:
            lanes[lane] = section | {"levels": levels, "per_level": per_level}
    return workload.model_copy(update={"lanes": lanes})
