"""The six families of question. Each generates puzzles about the given towns.

The first puzzles are asked and the others are distractors, so only the question tells which lines matter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pytest_shiftedx.lanes.context.words import BUILDINGS, DOORS, TRADES
from pytest_shiftedx.lanes.dice import Dice

T = TypeVar("T")
Family = Literal["single-fact", "multi-key", "latest-value", "multi-hop", "aggregation", "non-literal"]
_CODES = range(100_000, 1_000_000)


@dataclass(frozen=True)
class Puzzle:
    """Some lines of a document, a question about them, and its answer."""

    lines: list[str]
    """The last line is the evidence whose position is set. The others are scattered."""
    question: str
    answer: int
    in_order: bool = False
    """The other lines must come before the last."""
    working: tuple[int, ...] = ()
    """Numbers that a reply may show on its way to the answer."""
    superseded: tuple[int, ...] = ()
    """Numbers that a reply may recount once it has said which is the latest."""


def _distinct(dice: Dice, items: Sequence[T]) -> Iterator[T]:
    """Shuffle lazily, since most cases take only a few."""
    moved: dict[int, int] = {}
    for first in range(len(items)):
        chosen = dice.between(first, len(items) - 1)
        yield items[moved.get(chosen, chosen)]
        moved[chosen] = moved.get(first, first)


def _sites(dice: Dice, towns: Sequence[str]) -> Iterator[str]:
    return (f"the {town} {dice.pick(BUILDINGS)}" for town in _distinct(dice, towns))


def _single_fact(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    for site, code in zip(_sites(dice, towns), _distinct(dice, _CODES), strict=False):
        yield Puzzle([f"The code for {site} is {code}."], f"What is the code for {site}?", code)


def _multi_key(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    codes = _distinct(dice, _CODES)
    for twin in _distinct(dice, range(0, len(towns), 2)):
        building, doors = dice.pick(BUILDINGS), dice.sample(DOORS, 2)
        keys = [
            f"the {door} door of the {town} {building}" for town in towns[twin : twin + 2] for door in doors
        ]
        facts = [(key, next(codes)) for key in dice.shuffled(keys)]
        asked, answer = facts[-1]
        lines = [f"The code for {key} is {code}." for key, code in facts]
        yield Puzzle(lines, f"What is the code for {asked}?", answer)


def _latest_value(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    codes = _distinct(dice, _CODES)
    for site in _sites(dice, towns):
        history = [next(codes) for _ in range(3)]
        lines = [f"The code for {site} was changed to {code}." for code in history]
        question = f"The notes run from oldest to newest. What is the latest code for {site}?"
        yield Puzzle(lines, question, history[-1], in_order=True, superseded=tuple(history[:-1]))


def _multi_hop(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    sites = _sites(dice, towns)
    for first, second, third, code in zip(sites, sites, sites, _distinct(dice, _CODES), strict=False):
        lines = [
            f"The code for {first} is the same as for {second}.",
            f"The code for {second} is the same as for {third}.",
            f"The code for {third} is {code}.",
        ]
        yield Puzzle(lines, f"What is the code for {first}?", code)


def _aggregation(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    for site in _sites(dice, towns):
        loads = dice.sample(range(251, 1000), 4)  # so that the total is longer than any load
        lines = [f"A truck brought {load} bricks to {site}." for load in loads]
        question = f"How many bricks in total did all the trucks bring to {site}?"
        yield Puzzle(lines, question, sum(loads), working=tuple(loads))


def _non_literal(dice: Dice, towns: Sequence[str]) -> Iterator[Puzzle]:
    for trade, code in zip(_distinct(dice, list(TRADES)), _distinct(dice, _CODES), strict=False):
        question = f"Which number belongs to the person who {TRADES[trade]}?"
        yield Puzzle([f"The {trade} holds ticket {code}."], question, code)


FAMILIES: dict[Family, Callable[[Dice, Sequence[str]], Iterator[Puzzle]]] = {
    "single-fact": _single_fact,
    "multi-key": _multi_key,
    "latest-value": _latest_value,
    "multi-hop": _multi_hop,
    "aggregation": _aggregation,
    "non-literal": _non_literal,
}
