"""Turns paired differences into verdicts.

Equal arms are called `regressed` at most 5% of the time, anywhere in a comparison. Half of that goes to the
test of all pairs together. The other half is shared by the lanes, and by early stopping if it was declared.

So a lane can have a p under 0.05 and not be `regressed`. Each lane spends half of its part on a test for
small lanes: six losses in six have a chance of 1/4096 even if both sides toss coins.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from pytest_shiftedx.analysis.paired.pairs import Pair, differences_of, group_difference, observations_of
from pytest_shiftedx.analysis.statistics import (
    Z_95,
    Differences,
    as_floats,
    collapse_chance,
    score_z,
    sign_flip_tails,
)
from pytest_shiftedx.records.summary import Verdict

POOLED_ALPHA = 0.025
LANES_ALPHA = 0.025
EARLY_STOP_ALPHA = 0.02
# A collapse stops a candidate whatever the verdict. The lanes share this chance, and so do the families.
COLLAPSE_ALPHA = 0.002
# Under greedy decoding, losing every one of so many observations is always a collapse.
FEWEST_ALL_LOST = 5
# The check on the user's own cases beside a sequential test: while it runs, and once it is whole.
CHECK_ALPHAS = 0.001, 0.004
# The count of cases that would settle a verdict does so four times in five.
Z_POWER = 0.8416


@dataclass(frozen=True)
class PairedTest:
    """The tests on the differences of one or more observations."""

    differences: Differences

    @cached_property
    def _tails(self) -> tuple[float, float]:
        return sign_flip_tails(self.differences)

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * min(self._tails))

    def z(self, delta: float) -> float:
        return score_z(as_floats(self.differences), delta)

    def shows_loss(self, alpha: float = POOLED_ALPHA) -> bool:
        # Arms with unequal numbers of trials have skewed differences, for which only the interval allows.
        return self._tails[0] <= alpha and self.z(0) < -Z_95

    def shows_collapse(self, alpha: float) -> bool:
        return self.shows_loss(alpha / 2) or (
            collapse_chance(self.differences) <= alpha / 2 and self.shows_loss()
        )

    def verdict(self, regressed: bool, margin: float) -> Verdict:
        if regressed:
            return "regressed"
        return "non-inferior" if self.z(-margin) > Z_95 else "inconclusive"

    def cases_needed(self, margin: float, group_size: float = 1) -> int:
        """Return about how many cases would settle the verdict, if they went as these did."""
        cases = round(self.differences.total() * group_size)
        nearest = max(self.z(-margin), -self.z(0))
        needed = max(math.ceil(cases * ((Z_95 + Z_POWER) / nearest) ** 2), cases + 1)
        step = 10 ** max(len(str(needed)) - 2, 0)
        return int(math.ceil(needed / step) * step)


@dataclass(frozen=True)
class Judgement:
    pooled: PairedTest
    overall: Verdict
    lanes: dict[str, Verdict]
    collapsed: list[str]
    """The lanes that regressed on their own evidence, if the pairs of all lanes together did not."""


def judge(lanes: Mapping[str, PairedTest], margin: float, stop_early: bool) -> Judgement:
    """A lane is `regressed` only where the whole is, so that more lanes bring no more false alarms."""
    pooled = PairedTest(sum((lane.differences for lane in lanes.values()), Counter()))
    pooled_loss = pooled.shows_loss()
    alpha = (LANES_ALPHA - (EARLY_STOP_ALPHA if stop_early else 0)) / len(lanes)
    lost = [
        name
        for name, lane in lanes.items()
        if (lane.shows_loss() if pooled_loss else lane.shows_collapse(alpha))
    ]
    return Judgement(
        pooled,
        overall=pooled.verdict(pooled_loss or bool(lost), margin),
        lanes={name: lane.verdict(name in lost, margin) for name, lane in lanes.items()},
        collapsed=[] if pooled_loss else lost,
    )


def has_collapsed(differences: Differences, among: int, sampled: bool) -> bool:
    """Whether a lane or a family, one of `among`, lost more than equal arms ever do in one of so many."""
    lost_all = differences[Fraction(-1)] == differences.total() >= FEWEST_ALL_LOST
    chance = min(collapse_chance(differences), sign_flip_tails(differences)[0])
    return (lost_all and not sampled) or chance <= COLLAPSE_ALPHA / among


def stopped_calling(calls_lost: int, by_chance: bool) -> bool:
    """Whether a candidate that never called a tool has regressed.

    Where replies are sampled or cases are drawn, a few misses can come by chance.
    """
    return calls_lost >= (FEWEST_ALL_LOST if by_chance else 1)


def fails_check(pairs: list[Pair], is_whole: bool, among: int) -> bool:
    """Whether a lane that is a check shows a loss, beside a sequential test on other cases."""
    from pytest_shiftedx.analysis.paired.sequential import shows_any_loss

    running, whole = (alpha / among for alpha in CHECK_ALPHAS)
    return shows_any_loss([float(group_difference(group)) for group in observations_of(pairs)], running) or (
        is_whole and PairedTest(differences_of(pairs)).shows_loss(whole)
    )
