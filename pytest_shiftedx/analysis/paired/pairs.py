"""Pairs the cases that two arms both got through."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from math import fsum
from statistics import mean

from pytest_shiftedx.analysis.arms import CaseKey, case_key, observation_key
from pytest_shiftedx.analysis.statistics import Differences
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.row import Outcome, Row
from pytest_shiftedx.records.traffic import REPLAYED


class Pair:
    """One case, with all its trials under each arm."""

    __slots__ = ("baseline", "candidate", "difference")

    def __init__(self, baseline: list[Row], candidate: list[Row]) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.difference = _difference(_passed(baseline), len(baseline), _passed(candidate), len(candidate))

    @property
    def case_id(self) -> str:
        return self.candidate[0].case_id

    @property
    def is_replayed(self) -> bool:
        return REPLAYED in self.baseline[0].metadata

    @property
    def key(self) -> CaseKey:
        return case_key(self.candidate[0])


@cache
def _difference(passed_before: int, before: int, passed_after: int, after: int) -> Fraction:
    return Fraction(passed_after, after) - Fraction(passed_before, before)


def _passed(rows: list[Row]) -> int:
    return [row.passed for row in rows].count(True)


def pass_rate(rows: list[Row]) -> float:
    return _passed(rows) / len(rows)


def by_case(rows: Iterable[Row], outcomes: frozenset[Outcome]) -> dict[CaseKey, list[Row]]:
    return grouped((row for row in rows if row.outcome in outcomes), case_key)


def pair_up(baseline: Iterable[Row], candidate: Iterable[Row], outcomes: frozenset[Outcome]) -> list[Pair]:
    """Return the pairs by id, so that nothing depends on the order in which cases ran."""
    before, after = by_case(baseline, outcomes), by_case(candidate, outcomes)
    return [
        Pair(_by_trial(before[key]), _by_trial(after[key])) for key in sorted(before.keys() & after.keys())
    ]


def _by_trial(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.trial, row.run_id)) if len(rows) > 1 else rows


def observations_of(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Return the pairs in their groups. A pair that has none stands alone."""

    def key(pair: Pair) -> tuple[str, ...]:
        return observation_key(pair.baseline[0] if pair.candidate[0].group is None else pair.candidate[0])

    return list(grouped(pairs, key).values())


def group_difference(group: Sequence[Pair]) -> Fraction:
    return group[0].difference if len(group) == 1 else mean(pair.difference for pair in group)


def differences_of(pairs: Iterable[Pair]) -> Differences:
    return Counter(map(group_difference, observations_of(pairs)))


def scores_of(pairs: Iterable[Pair]) -> tuple[float, float]:
    """Return the baseline's and the candidate's score, weighted as their difference is."""
    groups = observations_of(pairs)
    weighted = [(pair, len(group)) for group in groups for pair in group]
    return (
        fsum(_passed(pair.baseline) / len(pair.baseline) / size for pair, size in weighted) / len(groups),
        fsum(_passed(pair.candidate) / len(pair.candidate) / size for pair, size in weighted) / len(groups),
    )


def by_family(pairs: Iterable[Pair]) -> dict[str, list[Pair]]:
    families = grouped(pairs, lambda pair: pair.candidate[0].family or "")
    return {name: families[name] for name in sorted(families) if name}
