"""The order in which a sequential test asks its cases: the checks, then the draws.

A draw is one case or one group.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from pytest_shiftedx.records.base import fingerprint, grouped
from pytest_shiftedx.records.manifest import LaneTraits, PlannedCase
from pytest_shiftedx.records.row import Row

# A case's lane, id and hash.
Key = tuple[str, str, str]
_OWN = LaneTraits()


def key_of(case: PlannedCase | Row) -> Key:
    return case.lane, case.case_id, case.case_hash


def shuffled(cases: Iterable[PlannedCase]) -> list[list[PlannedCase]]:
    """Return the cases in their groups, in an order that is random and depends on the cases alone."""
    groups = grouped(cases, lambda case: (case.lane, case.group is None, case.group or case.case_id))
    return sorted(groups.values(), key=lambda group: fingerprint(min(map(key_of, group))))


def with_draws(
    plan: Sequence[PlannedCase], traits: Mapping[str, LaneTraits], like: Iterable[PlannedCase] = ()
) -> list[PlannedCase]:
    """Return the plan with the draws numbered. Those that have a number keep it, and new ones follow.

    New ones come in the order of their draws in `like`, and else at random. The test draws from the generated
    lanes, or else from the user's own. Other lanes are checks.
    """
    scored = [case for case in plan if traits.get(case.lane, _OWN).can_be_drawn]
    drawn = [case for case in scored if traits.get(case.lane, _OWN).generated] or scored
    first = max((case.draw + 1 for case in plan if case.draw is not None), default=0)
    known = {(case.lane, case.group): case.draw for case in drawn if case.group and case.draw is not None}
    places = {key_of(case): case.draw for case in like if case.draw is not None}
    new = shuffled(case for case in drawn if case.draw is None)
    new.sort(key=lambda group: places.get(key_of(group[0]), math.inf))
    numbered = {
        key_of(case): case.model_copy(update={"draw": known.get((case.lane, case.group or ""), number)})
        for number, group in enumerate(new, first)
        for case in group
    }
    return [numbered.get(key_of(case), case) for case in plan]


@dataclass(frozen=True)
class Order:
    checks: list[Key]
    """Asked first, and whole: cases that are only measured, critical ones, and those that are not drawn."""
    draws: list[list[Key]]
    families: dict[tuple[str, str], list[list[Key]]] = field(default_factory=dict)
    """For each lane and family, the cases that are asked only as needed: its draws, or its reserve."""
    reserve: list[Key] = field(default_factory=list)
    conversations: list[PlannedCase] = field(default_factory=list)
    """The cases that are judged by depth, in the order that reads each history once."""

    @classmethod
    def of(cls, plan: Sequence[PlannedCase], traits: Mapping[str, LaneTraits]) -> Self:
        """Return the order of a plan's selected cases."""
        cases = [case for case in with_draws(plan, traits) if case.selected is not False]
        conversations = [case for case in cases if traits.get(case.lane, _OWN).by_depth]
        cases = [case for case in cases if not traits.get(case.lane, _OWN).by_depth]
        checks = [
            *(case for case in cases if not traits.get(case.lane, _OWN).scored),
            *(case for case in cases if case.critical),
            *(
                case
                for group in shuffled(case for case in cases if case.draw is None and not case.reserve)
                for case in group
            ),
        ]
        numbered = grouped((case for case in cases if case.draw is not None), lambda case: case.draw or 0)
        draws = [numbered[number] for number in sorted(numbered)]
        reserve = shuffled(case for case in cases if case.reserve)
        families: dict[tuple[str, str], list[list[Key]]] = {}
        for group in (*draws, *reserve):
            for family in {case.family for case in group if case.family}:
                families.setdefault((group[0].lane, family), []).append(list(map(key_of, group)))
        return cls(
            list(dict.fromkeys(map(key_of, checks))),
            [list(map(key_of, group)) for group in draws],
            families,
            [key_of(case) for group in reserve for case in group],
            conversations,
        )

    @cached_property
    def keys(self) -> set[Key]:
        return {*self.cases(), *self.reserve}

    def cases(self, draws: int | None = None) -> list[Key]:
        """Return the checks and the first so many draws, or all."""
        return list(dict.fromkeys([*self.checks, *(key for draw in self.draws[:draws] for key in draw)]))


class Answers:
    """One arm's standing rows, by case."""

    def __init__(self, rows: Iterable[Row], trials: int) -> None:
        self.rows = grouped(rows, key_of)
        self._whole = {key for key, found in self.rows.items() if len(found) >= trials}

    def has_all(self, cases: Iterable[Key]) -> bool:
        """Whether each trial of these cases has a row, whatever its outcome."""
        return self._whole.issuperset(cases)
