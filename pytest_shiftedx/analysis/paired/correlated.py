"""Tests on differences that come in groups, such as the turns of one conversation, which share its luck.

m values of a group count as m / (1 + (m - 1) r) independent ones, where r is their correlation. With that
weight, the evidence is a mixture of bets, as in the sequential test, and may be looked at after every group.
The weight is an approximation, whose error rates the simulation checks.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pytest_shiftedx.analysis.paired.faults import BETS

# The least that is assumed. To rule a loss out, the groups' own is taken where that is higher.
CORRELATION = 0.15
FLOOR_ALPHA, LOSS_ALPHA = 0.05, 0.004
# Each is a share of the most that can be staked, with its weight.
FLOOR_BETS = ((0.4, 0.2), (0.7, 0.5), (0.9, 0.3))

Values = Sequence[Sequence[float]]


def correlation_of(values: Values) -> float:
    """Return the correlation within the groups, by an analysis of variance, or the least that is assumed."""
    count, mean = sum(map(len, values)), mean_of(values)
    if not 1 < len(values) < count:
        return CORRELATION
    between = sum(len(group) * (fmean(group) - mean) ** 2 for group in values) / (len(values) - 1)
    total = sum((value - mean) ** 2 for group in values for value in group)
    within = (total - between * (len(values) - 1)) / (count - len(values))
    spread = between + (count / len(values) - 1) * within
    return max((between - within) / spread if spread > 1e-12 else 0, CORRELATION)


def _evidence(values: Values, mean: float, correlation: float, bets: Sequence[tuple[float, float]]) -> float:
    """Return the e-value against the claim that the values' mean is at most `mean`."""
    weights = defaultdict[float, float](float)
    for group in values:
        for value in group:
            weights[value] += 1 / (1 + (len(group) - 1) * correlation)
    logs = (
        sum(weight * math.log1p(stake * ((value + 1) / (mean + 1) - 1)) for value, weight in weights.items())
        for stake, _ in bets
    )
    return sum(share * math.exp(min(log, 100)) for log, (_, share) in zip(logs, bets, strict=True))


def is_above(values: Values, mean: float) -> bool:
    """Whether their mean is shown to be above this."""
    return _refutes(values, mean, correlation_of(values))


def interval_of(values: Values) -> tuple[float, float]:
    """Each end takes the correlation of the test that it belongs to."""
    return _lower_end(values, correlation_of(values)), -_lower_end(_negated(values), CORRELATION)


def _refutes(values: Values, mean: float, correlation: float) -> bool:
    return _evidence(values, mean, correlation, FLOOR_BETS) >= 1 / FLOOR_ALPHA


def shows_loss(values: Values) -> bool:
    return _evidence(_negated(values), 0, CORRELATION, BETS) >= 1 / LOSS_ALPHA


def _lower_end(values: Values, correlation: float) -> float:
    refuted = -1.0
    for halvings in range(20):
        refuted += 0.5**halvings * _refutes(values, refuted + 0.5**halvings, correlation)
    return refuted


def _negated(values: Values) -> Values:
    return [[-value for value in group] for group in values]


def mean_of(values: Values) -> float:
    return sum(map(sum, values)) / max(sum(map(len, values)), 1)
