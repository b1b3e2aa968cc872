"""The lane's section of a workload: single cases, grids of them, and shared documents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import lcm, prod
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from pytest_shiftedx.lanes.context.case import ContextCase, Query, SharedCase
from pytest_shiftedx.lanes.context.document import TOKENS_PER_FACT
from pytest_shiftedx.lanes.context.families import FAMILIES, Family
from pytest_shiftedx.lanes.context.shared_document import SharedDocument
from pytest_shiftedx.records.base import Record, Share

SHORTEST, LONGEST = 512, 1 << 24
MAX_CASES = 20_000
MAX_QUESTIONS = 32
Length = Annotated[int, Field(ge=SHORTEST, le=LONGEST)]
_ANY_CASE = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)
FamilyName = Annotated[Family, _ANY_CASE]
QueryName = Annotated[Query, _ANY_CASE]


class Single(Record):
    """One case, with a document of its own."""

    family: FamilyName
    tokens: Length
    position: Share = 0.5
    query: QueryName = "after"

    def as_grid(self) -> "Grid":
        return Grid(
            lengths=[self.tokens], positions=[self.position], families=[self.family], queries=[self.query]
        )


class Grid(Record):
    """One case for every combination."""

    lengths: list[Length] = Field(min_length=1)
    positions: list[Share] = Field(default=[0.1, 0.5, 0.9], min_length=1)
    families: list[FamilyName] = Field(default=list(FAMILIES), min_length=1)
    queries: list[QueryName] = Field(default=["after"], min_length=1)
    repeats: int = Field(default=1, ge=1, le=MAX_CASES)
    """Each repeat has its own seed: another document and another answer."""

    def axes(self) -> tuple[Sequence[Any], ...]:
        return self.lengths, self.positions, self.families, self.queries, range(1, self.repeats + 1)


class Documents(Record):
    """Documents that are each asked many questions, so that a server reads them only once."""

    lengths: list[Annotated[int, Field(ge=2 * SHORTEST, le=LONGEST)]] = Field(min_length=1)
    count: int = Field(default=6, ge=1, le=MAX_CASES)
    """Documents at each length. Each is one observation, however many questions it has."""
    questions: int = Field(default=16, ge=1, le=MAX_QUESTIONS)
    positions: list[Share] = Field(default=[0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99], min_length=1)
    families: list[FamilyName] = Field(default=list(FAMILIES), min_length=1)

    @model_validator(mode="after")
    def _questions_fit(self) -> Self:
        for name, values in (("positions", self.positions), ("families", self.families)):
            if repeated := [value for value, times in Counter(values).items() if times > 1]:
                raise ValueError(f"{name} lists {repeated[0]} more than once")
        if self.questions > (pairs := len(self.families) * len(self.positions)):
            raise ValueError(
                f"each question needs its own pair of family and position, and there are {pairs}; "
                f"lower questions from {self.questions}, or list more positions"
            )
        if min(self.lengths) < (needed := self.questions * TOKENS_PER_FACT):
            raise ValueError(
                f"{self.questions} questions need a length of {needed:,} or more, not {min(self.lengths):,}"
            )
        return self

    def questions_of(self, number: int) -> tuple[tuple[Family, float], ...]:
        """Return the family and position of each question of a document, which is numbered from 1.

        Both change at every step. The documents of a length go through all pairs before any comes again.
        """
        families, positions = len(self.families), len(self.positions)
        period = lcm(families, positions)
        steps = range((number - 1) * self.questions, number * self.questions)
        return tuple(
            (self.families[step % families], self.positions[(step + step // period) % positions])
            for step in (step % (families * positions) for step in steps)
        )


class ContextSettings(Record):
    """The `context` section of a workload."""

    cases: list[Single] = []
    grids: list[Grid] = []
    # Left out when empty, so that a workload without documents keeps its hash.
    documents: list[Documents] = Field(default=[], exclude_if=lambda documents: not documents)
    critical: list[str] = []
    """The ids of the cases that a candidate must not lose."""
    threshold: float = Field(default=0.85, gt=0, le=1)
    """The accuracy that a length needs in order to count towards the effective context length."""

    @model_validator(mode="after")
    def _makes_cases(self) -> Self:
        count = len(self.cases) + sum(prod(map(len, grid.axes())) for grid in self.grids)
        count += sum(len(each.lengths) * each.count * each.questions for each in self.documents)
        if not 1 <= count <= MAX_CASES:
            raise ValueError(
                f"cases, grids and documents must make from 1 to {MAX_CASES:,} cases, not {count:,}"
            )
        if self.critical:
            ids = [case.id for case in make_cases(self, 0)]
            if unknown := set(self.critical).difference(ids):
                raise ValueError(f"critical: no case has the id {min(unknown)!r}; ids look like {ids[0]!r}")
        return self


def make_cases(settings: ContextSettings, seed: int) -> list[ContextCase]:
    """Return the cases shortest first, so that a run meets its faults while they are cheap."""
    cases = [*_shared_cases(settings, seed), *_single_cases(settings, seed)]
    return sorted(cases, key=lambda case: case.length)


def _shared_cases(settings: ContextSettings, seed: int) -> Iterator[SharedCase]:
    critical, numbers = set(settings.critical), Counter[int]()
    for each in settings.documents:
        for length, _ in product(each.lengths, range(each.count)):
            numbers[length] += 1
            number = numbers[length]
            document = SharedDocument(seed, length, number, each.questions_of(number))
            for index, (family, position) in enumerate(document.questions):
                name = f"{family}-{length}-p{position * 100:g}-doc{number}"
                yield SharedCase(
                    id=name,
                    family=family,
                    critical=name in critical,
                    group=f"{length}-doc{number}",
                    length=length,
                    position=position,
                    query="after",
                    seed=seed,
                    document=document,
                    index=index,
                )


def _single_cases(settings: ContextSettings, seed: int) -> Iterator[ContextCase]:
    grids = [*(single.as_grid() for single in settings.cases), *settings.grids]
    cells = [cell for grid in grids for cell in product(*grid.axes())]
    critical = set(settings.critical)
    for length, position, family, query, repeat in cells:
        name = f"{family}-{length}-p{position * 100:g}-{query}" + (f"-r{repeat}" if repeat > 1 else "")
        yield ContextCase(
            id=name,
            family=family,
            critical=name in critical,
            length=length,
            position=position,
            query=query,
            seed=seed,
        )
