"""Tests on differences that come in groups, such as the turns of one conversation, which share its luck.

The evidence is a bet, as in the sequential test, and may be looked at after every group. The allowances for
correlation are approximations, whose error rates the simulation checks.

A sound deployment's changes are scattered, but a broken one loses whole conversations. So to show a loss we
allow for the correlation that a sound quant was seen to have, and to rule one out for a larger one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from pytest_shiftedx.analysis.paired.faults import BETS

SOUND_CORRELATION, BROKEN_CORRELATION = 0.3, 0.5
FLOOR_ALPHA, LOSS_ALPHA = 0.05, 0.004
# A group's mean varies little, so nearly all is staked on it. The chance of no loss adds to this alpha.
GROUP_STAKE, GROUP_ALPHA = 0.99, 0.035
# For the interval's upper end. Each is a share of the most that can be staked, with its weight.
UPPER_BETS = ((0.4, 0.2), (0.7, 0.5), (0.9, 0.3))

Values = Sequence[Sequence[float]]


def is_above(values: Values, mean: float) -> bool:
    """Whether their mean is shown to be above this.

    Once a value is lost, each group is one observation, which holds at any correlation.
    """
    if all(value >= 0 for group in values for value in group):
        return _chance_of_no_loss(values, -mean) <= FLOOR_ALPHA
    return sum(_log_gain(fmean(group), mean, GROUP_STAKE) for group in values) >= -math.log(GROUP_ALPHA)


def _chance_of_no_loss(values: Values, loss: float) -> float:
    """Return the beta-binomial chance that nothing is lost, where each value is lost at this rate."""
    size = 1 / BROKEN_CORRELATION - 1
    return math.prod(1 - loss * size / (size + kept) for group in values for kept in range(len(group)))


def shows_loss(values: Values) -> bool:
    return _evidence(_negated(values), 0, BETS) >= 1 / LOSS_ALPHA


def interval_of(values: Values) -> tuple[float, float]:
    """Each end takes the correlation of the test that it belongs to."""
    negated = _negated(values)
    upper = -_highest(lambda mean: _evidence(negated, mean, UPPER_BETS) >= 1 / FLOOR_ALPHA)
    return _highest(partial(is_above, values)), upper


def _evidence(values: Values, mean: float, bets: Sequence[tuple[float, float]]) -> float:
    """Return the e-value against a mean of at most `mean`, where m values count as m / (1 + (m - 1) r)."""
    weights = defaultdict[float, float](float)
    for group in values:
        for value in group:
            weights[value] += 1 / (1 + (len(group) - 1) * SOUND_CORRELATION)
    logs = (
        sum(weight * _log_gain(value, mean, stake) for value, weight in weights.items()) for stake, _ in bets
    )
    return sum(share * math.exp(min(log, 100)) for log, (_, share) in zip(logs, bets, strict=True))


def _log_gain(value: float, mean: float, stake: float) -> float:
    return math.log1p(stake * ((value + 1) / (mean + 1) - 1))


def _highest(is_refuted: Callable[[float], bool]) -> float:
    refuted = -1.0
    for halvings in range(20):
        refuted += 0.5**halvings * is_refuted(refuted + 0.5**halvings)
    return refuted


def _negated(values: Values) -> Values:
    return [[-value for value in group] for group in values]


def mean_of(values: Values) -> float:
    return sum(map(sum, values)) / max(sum(map(len, values)), 1)
