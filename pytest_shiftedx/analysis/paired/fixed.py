"""The paired test for a number of cases that was fixed beforehand: an exact test and a score interval."""

import math
from dataclasses import dataclass
from functools import cached_property

from pytest_shiftedx.analysis.may_ship import Change
from pytest_shiftedx.analysis.statistics import (
    Z_95,
    Differences,
    as_floats,
    collapse_chance,
    mean_difference,
    score_z,
    sign_flip_tails,
)

# The chance that equal arms show a loss over all pairs. The checks on lanes have as much again.
POOLED_ALPHA = 0.025
# The count of cases that would settle a verdict does so four times in five.
Z_POWER = 0.8416


@dataclass(frozen=True)
class FixedTest:
    """The test on the differences of one or more observations."""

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

    def shows_loss_in_few(self, alpha: float) -> bool:
        """Spends half of `alpha` on small lanes: six losses in six are rare even if both sides toss coins."""
        return self.shows_loss(alpha / 2) or (
            collapse_chance(self.differences) <= alpha / 2 and self.shows_loss()
        )

    def change(self, margin: float) -> Change:
        return Change(mean_difference(self.differences), self.shows_loss(), self.z(-margin) > Z_95)

    def cases_needed(self, margin: float, group_size: float = 1) -> int:
        """Return about how many cases would settle the verdict, if they went as these did."""
        cases = round(self.differences.total() * group_size)
        nearest = max(self.z(-margin), -self.z(0))
        needed = max(math.ceil(cases * ((Z_95 + Z_POWER) / nearest) ** 2), cases + 1)
        step = 10 ** max(len(str(needed)) - 2, 0)
        return int(math.ceil(needed / step) * step)


def fewest_to_clear(margin: float) -> int:
    """Return how many observations clear a candidate that agrees with the baseline on each."""
    return math.floor(Z_95**2 * (1 - margin) / margin) + 1
