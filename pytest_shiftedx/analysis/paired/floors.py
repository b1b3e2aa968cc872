"""The floor of each family: a candidate must be shown to keep over a share of the baseline's score there.

As in the sequential test, the evidence is a mixture of bets, which may be looked at after every case. One
claim is "it keeps no more than the share", and the other "the baseline passes enough for that to matter".
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from pytest_shiftedx.analysis.arms import observation_key
from pytest_shiftedx.analysis.paired.losses import GradedLane, fall
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, observations_of, pass_rate
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import Obstacle
from pytest_shiftedx.text import excerpt, listed

# The share at the default margin or a smaller one. It falls to nearly nothing at the wide one.
SHARE, DEFAULT_MARGIN, WIDE_MARGIN, LEAST_SHARE = 0.4, 0.05, 0.2, 0.02
LEAST_FAMILY_SCORE = 0.3
# One of the user's cases is no family. If it must not be lost, they mark it critical.
FEWEST_PASSES = 2
# With the pilot's chance of leaving such a family out, these make under 5%.
FLOOR_ALPHA, WEAK_ALPHA = 1 / 30, 0.01
# Each is a share of the most that can be staked, with its weight. Four cases that are kept show the floor.
FLOOR_BETS = ((0.25, 0.04), (0.5, 0.06), (0.93, 0.9))
WEAK_BETS = ((0.5, 0.5), (0.85, 0.5))


def floor_share(margin: float) -> float:
    return min(max(SHARE * (WIDE_MARGIN - margin) / (WIDE_MARGIN - DEFAULT_MARGIN), LEAST_SHARE), SHARE)


@dataclass(frozen=True)
class Floor:
    """One family's floor, as far as the evidence goes."""

    pairs: Sequence[Pair]
    baseline: Sequence[Row]
    """All the baseline's graded rows of the family, in a pair or not."""
    share: float

    @cached_property
    def baseline_scores(self) -> list[float]:
        return [pass_rate(rows) for rows in grouped(self.baseline, observation_key).values()]

    @cached_property
    def passes_needed(self) -> int:
        """How many more of the baseline's passes the candidate must keep. It is 0 once the floor is shown."""
        gains = [
            fmean(pass_rate(pair.candidate) / self.share - pass_rate(pair.baseline) for pair in group)
            for group in observations_of(self.pairs)
        ]
        return self._passes_after(gains)

    @property
    def is_weak(self) -> bool:
        """Whether the baseline is shown to pass too little for the family to need a floor."""
        gains = [(LEAST_FAMILY_SCORE - score) / (1 - LEAST_FAMILY_SCORE) for score in self.baseline_scores]
        return _refutes(_logs(gains, WEAK_BETS), WEAK_ALPHA)

    @property
    def is_open(self) -> bool:
        return bool(self.passes_needed) and not self.is_weak

    @property
    def could_be_shown(self) -> bool:
        """Whether the baseline passes enough of the pairs for a copy of it to have shown the floor."""
        scores = [fmean(pass_rate(pair.baseline) for pair in group) for group in observations_of(self.pairs)]
        gains = [score / self.share - score for score in scores]
        return not self._passes_after(gains) and fmean(scores) >= LEAST_FAMILY_SCORE

    def _passes_after(self, gains: list[float]) -> int:
        logs, step, passes = _logs(gains, FLOOR_BETS), 1 / self.share - 1, 0
        while not _refutes(logs, FLOOR_ALPHA):
            logs = [log + math.log1p(stake * step) for log, (stake, _) in zip(logs, FLOOR_BETS, strict=True)]
            passes += 1
        return passes


def floors_of(lane: GradedLane, baseline: Iterable[Row], margin: float) -> dict[str, Floor]:
    """Return the floor of each family. `baseline` has that arm's rows of the lane."""
    pairs = by_family(lane.pairs)
    rows = grouped((row for row in baseline if row.passed is not None), lambda row: row.family)
    families = sorted({*pairs, *lane.unasked})
    return {name: Floor(pairs.get(name, []), rows.get(name, []), floor_share(margin)) for name in families}


def floor_checks(
    lanes: Sequence[GradedLane], baseline: Mapping[str, list[Row]], margin: float
) -> tuple[list[Obstacle], list[str]]:
    """Return what the open floors lack, and the families that have none.

    One of the user's families that has been asked whole is no sample, and is judged as it stands.
    """
    lacking, without = [], []
    for lane in (each for each in lanes if not each.void):
        for name, floor in floors_of(lane, baseline.get(lane.name, []), margin).items():
            has_more = lane.is_pool or lane.unasked.get(name)
            if floor.is_open and (has_more or (not lane.own and floor.could_be_shown)):
                lacking.append(f"{excerpt(name)} ({fall(list(floor.pairs), lane).removeprefix('fell ')})")
            elif floor.passes_needed and (
                has_more or not lane.own or sum(floor.baseline_scores) < FEWEST_PASSES
            ):
                without.append(name)
    text = (
        f"too few cases show that it keeps over {floor_share(margin):.0%} of the score in {listed(lacking)}"
    )
    return [Obstacle(kind="floor", text=text)] if lacking else [], without


def _logs(gains: list[float], bets: Iterable[tuple[float, float]]) -> list[float]:
    """No gain is under -1, so no bet can lose all that it has."""
    return [math.log(weight) + sum(math.log1p(stake * gain) for gain in gains) for stake, weight in bets]


def _refutes(logs: list[float], alpha: float) -> bool:
    return sum(math.exp(min(log, 100)) for log in logs) >= 1 / alpha
