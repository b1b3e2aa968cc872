"""What each candidate broke: the families that lost most, and drift by kind of text."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_shiftedx.analysis.paired.forced_drift import HIGHEST_KL
from pytest_shiftedx.records.row import FAULTS, Fault
from pytest_shiftedx.records.summary import Comparison, Drift, WorstPosition
from pytest_shiftedx.report.page.cases import link
from pytest_shiftedx.report.page.ranking import Candidate, Ranking

MOST_FAMILIES = 5
# Where the axis of drift starts.
LEAST_KL = 1e-4


@dataclass(frozen=True)
class FamilyLoss:
    name: str
    lane: str
    pairs: int
    before: float
    after: float
    link: str


@dataclass(frozen=True)
class KindDrift:
    name: str
    kl: float
    share: float
    """Of a logarithmic axis that is the same for every candidate."""
    link: str


@dataclass(frozen=True)
class Losses:
    candidate: Candidate
    families: list[FamilyLoss]
    more_families: int
    unscored: dict[str, int]
    """The cases lost in each lane that a violation left without a score."""
    is_graded: bool
    drift: Drift | None
    kinds: list[KindDrift]
    worst: WorstPosition | None
    faults: list[tuple[str, str, int]]
    """Each fault of its replies, in words too, with the number of cases."""


def losses_of(ranking: Ranking, faults: Mapping[str, Counter[Fault]]) -> list[Losses]:
    return [
        _losses(each, each.comparison, faults.get(each.name, Counter()))
        for each in ranking.candidates
        if each.comparison
    ]


def _losses(candidate: Candidate, comparison: Comparison, faults: Counter[Fault]) -> Losses:
    families = sorted(_families(comparison), key=lambda each: (each.after - each.before) * each.pairs)
    lanes, drift = comparison.lanes.items(), comparison.drift
    return Losses(
        candidate,
        families[:MOST_FAMILIES],
        len(families[MOST_FAMILIES:]),
        {name: len(lane.regressions) for name, lane in lanes if lane.void},
        any(lane.delta is not None for _, lane in lanes),
        drift,
        sorted(_kinds(comparison), key=lambda kind: -kind.kl),
        next((each for each in drift.worst if each.context is not None), None) if drift else None,
        [(fault, FAULTS[fault], count) for fault, count in faults.most_common(MOST_FAMILIES)],
    )


def _families(comparison: Comparison) -> Iterator[FamilyLoss]:
    for name, lane in comparison.lanes.items():
        for family, change in lane.families.items():
            if change.candidate < change.baseline - 1e-9:
                cases = link(arm=comparison.candidate, kind="regressed", lane=name, family=family)
                yield FamilyLoss(family, name, change.pairs, change.baseline, change.candidate, cases)


def _kinds(comparison: Comparison) -> Iterator[KindDrift]:
    for name, lane in comparison.lanes.items():
        kinds = lane.drift.kinds.items() if lane.drift else ()
        for kind, kl in ((kind, each.kl) for kind, each in kinds if each.kl is not None):
            share = math.log(max(kl / LEAST_KL, 1), HIGHEST_KL / LEAST_KL)
            yield KindDrift(kind, kl, share, link(arm=comparison.candidate, lane=name, family=kind))
