"""The paired test that may be looked at after every case, so that a run can stop as soon as it knows.

Looking at an ordinary interval again and again finds a result by chance. So two e-processes run on the
differences, candidate minus baseline, which lie between -1 and 1. Each is a mixture of bets against one claim
about their mean. If the claim is true, the chance that the process ever reaches 1 / alpha is at most alpha
(Ville's inequality). One claim is "it loses the margin or more", and the other "it loses nothing".

The test reads draws in their order, and waits at the first that is not yet answered, so the order in which
workers finish does not matter.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_shiftedx.analysis.may_ship import Change, loses_too_much, status_of
from pytest_shiftedx.analysis.paired.draws import Answers, Key, Order
from pytest_shiftedx.records.decision import EvidencePoint, SequentialResult
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import Row

# Shared equally among the candidates of one comparison. The bound is nearly tight, so it is kept under 5%.
CLEAR_ALPHA = 0.045
# For a test that stops only to reject, since the fixed test follows it. The variants share it.
EARLY_STOP_ALPHA = 0.02
# The best stake is near 1 for arms that hardly differ, and falls as more cases flip both ways.
STAKES = np.array([0.15, 0.35, 0.5, 0.65, 0.8, 0.97])
LOG_WEIGHTS = np.log(np.array([1, 4, 4, 4, 3, 3]) / 19)
PATH_POINTS = 40
MOST_PAIRS = 10**6

Floats = NDArray[np.float64]


class SequentialTest:
    """One candidate's test, as far as it has come. Later pairs cannot change where it stopped.

    Under `limits.stop_early` it stops only to reject. `limits.candidates` share the chance of error.
    """

    def __init__(self, order: Order, baseline: Answers, candidate: Answers, limits: Limits) -> None:
        self._order, self._margin = order, limits.margin
        self._clear_alpha = CLEAR_ALPHA / limits.candidates
        self._reject_alpha = (
            EARLY_STOP_ALPHA / limits.candidates if limits.stop_early else limits.reject_alpha
        )
        places, bounds, self.drawn = [], [], 0
        for draw in order.draws:
            if baseline.has_all(draw) and candidate.has_all(draw):
                if found := _bounds_of_draw(draw, baseline, candidate):
                    places.append(self.drawn)
                    bounds.append(found)
            elif baseline.has_all(draw) or not limits.stop_early:
                break
            self.drawn += 1
        lows, highs = np.array(bounds, dtype=float).reshape(-1, 2).T
        estimates = np.cumsum(highs) / np.arange(1, len(highs) + 1)
        loss = _log_evidence(-highs, 0) >= -math.log(self._reject_alpha)
        within = _log_evidence(lows, -self._margin) >= -math.log(self._clear_alpha)
        within &= not limits.stop_early
        stops = np.flatnonzero(within | loses_too_much(loss, estimates, self._margin))
        self.is_over = bool(len(stops))
        last = int(stops[0]) if self.is_over else len(bounds) - 1
        self.drawn = places[last] + 1 if self.is_over else self.drawn
        """How far along its order the test has come."""
        self._lows, self._highs = lows[: last + 1], highs[: last + 1]
        self.change = Change(estimates[last], bool(loss[last]), bool(within[last])) if bounds else Change()

    def cases(self) -> list[Key]:
        return [key for draw in self._order.draws[: self.drawn] for key in draw]

    def pairs_left(self) -> int | None:
        """Return about how many more pairs would decide, if they went as these did, or all agreed."""
        sample = self._lows if len(self._lows) else np.zeros(1)
        ways = [(sample, -self._margin, self._clear_alpha)]
        if sample.mean() < -self._margin:
            ways.append((-sample, 0, self._reject_alpha))
        needed = [_pairs_to_refute(*way, beyond=len(self._lows)) for way in ways]
        return min(filter(None, needed), default=None)

    def result(self) -> SequentialResult:
        """Return the test's figures, with the interval that held as the pairs came in."""
        result = SequentialResult(
            status=status_of(self.change, self._margin),
            pairs=len(self._lows),
            drawn=self.drawn,
            available=len(self._order.draws),
            pairs_left=None if self.is_over else self.pairs_left(),
        )
        if result.pairs:
            pairs = np.unique(np.linspace(result.pairs, 1, PATH_POINTS).round().astype(int))
            lower = _lower_ends(self._lows, pairs, self._clear_alpha)
            upper = -_lower_ends(-self._highs, pairs, self._reject_alpha)
            result.path = [
                EvidencePoint(pairs=int(number), delta=self._lows[:number].mean(), ci=(low, high))
                for number, low, high in zip(pairs, lower, upper, strict=True)
            ]
            result.delta, result.ci = result.path[-1].delta, result.path[-1].ci
        return result


def fewest_to_clear(margin: float, candidates: int = 1) -> int | None:
    """Return how many draws clear a candidate that agrees with the baseline on each."""
    return _pairs_to_refute(np.zeros(1), -margin, CLEAR_ALPHA / candidates, beyond=0)


def _bounds_of_draw(draw: list[Key], baseline: Answers, candidate: Answers) -> tuple[float, float] | None:
    """A case that cannot apply to the baseline is no part of the comparison."""
    bounds = [
        _bounds(baseline.rows[key], candidate.rows[key])
        for key in draw
        if any(row.outcome != "skipped" for row in baseline.rows[key])
    ]
    if len(bounds) > 1:
        return fmean(low for low, _ in bounds), fmean(high for _, high in bounds)
    return bounds[0] if bounds else None


def _bounds(before: list[Row], after: list[Row]) -> tuple[float, float]:
    """Return the least and the most that a case's difference can be.

    A row without a grade may have gone either way, so it helps neither to clear nor to reject.
    """
    if len({row.grader_version for row in before + after if row.passed is not None}) > 1:
        return -1, 1
    old, new = [row.passed for row in before], [row.passed for row in after]
    known = new.count(True) / len(new) - old.count(True) / len(old)
    return known - old.count(None) / len(old), known + new.count(None) / len(new)


def _log_gains(differences: Floats, mean: ArrayLike) -> Floats:
    """Return what each stake gains on each difference, betting that the mean is above `mean`."""
    gains: Floats = np.log1p(((differences + 1) / np.add(mean, 1) - 1)[..., None] * STAKES)
    return gains


def _mixed(log_products: Floats) -> Floats:
    mixed: Floats = np.logaddexp.reduce(log_products + LOG_WEIGHTS, axis=-1)
    return mixed


def _log_evidence(differences: Floats, mean: float) -> Floats:
    """Return the log e-value after each difference, against the claim that their mean is at most `mean`."""
    return _mixed(np.cumsum(_log_gains(differences, mean), axis=0))


def shows_any_loss(differences: Sequence[float], alpha: float) -> bool:
    """Whether "it loses nothing" is refuted. The order of the differences does not matter."""
    return bool(differences and _log_evidence(-np.asarray(differences), 0)[-1] >= -math.log(alpha))


def _lower_ends(differences: Floats, pairs: NDArray[np.int_], alpha: float) -> Floats:
    """Return the largest mean that is refuted, after each of these numbers of pairs."""
    values, kinds = np.unique(differences, return_inverse=True)
    counts = np.array([np.bincount(kinds[:number], minlength=len(values)) for number in pairs], dtype=float)
    refuted, step = np.full(len(counts), -1.0), 1.0
    for _ in range(30):
        gains = _log_gains(values, (refuted + step)[:, None])
        refuted += step * (_mixed(np.einsum("pv,pvs->ps", counts, gains)) >= -math.log(alpha))
        step /= 2
    return refuted


def _pairs_to_refute(sample: Floats, mean: float, alpha: float, beyond: int) -> int | None:
    """Return after how many more differences like the sample's "the mean is at most this" is refuted."""
    growth = _log_gains(sample, mean).mean(axis=0)

    def is_refuted(more: int) -> bool:
        return bool(_mixed((more + beyond) * growth) >= -math.log(alpha))

    more = bisect_left(range(MOST_PAIRS), True, lo=1, key=is_refuted)
    return more if more < MOST_PAIRS else None
