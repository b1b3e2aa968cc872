"""A paired test that stays valid after every case, and stops in either direction.

Two e-processes run on the differences, candidate minus baseline, which lie between -1 and 1. Each is a
mixture of bets against one claim about their mean. If the claim is true, the chance that the process ever
reaches 1 / alpha is at most alpha (Ville's inequality), however often it is looked at.

- The candidate is cleared once "it loses the margin or more" is refuted.
- It is rejected once "it loses nothing" is refuted, and the loss so far is larger than the margin.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_shiftedx.records.decision import EvidencePoint, SequentialResult

# Shared equally among the candidates of one comparison. The bound is nearly tight, so it is kept under 5%.
CLEAR_ALPHA = 0.045
# Under 5%, since a candidate's other checks can reject it too.
REJECT_ALPHA = 0.04
# The best stake is near 1 for arms that hardly differ, and falls as more cases flip both ways.
STAKES = np.array([0.15, 0.35, 0.5, 0.65, 0.8, 0.97])
LOG_WEIGHTS = np.log(np.array([1, 4, 4, 4, 3, 3]) / 19)
PATH_POINTS = 40

Floats = NDArray[np.float64]


def _log_gains(differences: Floats, mean: ArrayLike) -> Floats:
    """Return what each stake gains on each difference, betting that the mean is above `mean`."""
    gains: Floats = np.log1p(((differences + 1) / np.add(mean, 1) - 1)[..., None] * STAKES)
    return gains


def _mixed(log_wealth: Floats) -> Floats:
    mixed: Floats = np.logaddexp.reduce(log_wealth + LOG_WEIGHTS, axis=-1)
    return mixed


def log_evidence(differences: Floats, mean: float) -> Floats:
    """Return the log e-value after each difference, against the claim that their mean is at most `mean`."""
    return _mixed(np.cumsum(_log_gains(differences, mean), axis=0))


def shows_any_loss(differences: Sequence[float], alpha: float) -> bool:
    """Whether "it loses nothing" is refuted. The order of the differences does not matter."""
    return bool(differences) and log_evidence(-np.asarray(differences), 0)[-1] >= -math.log(alpha)


def first_decision(
    lows: Sequence[float], margin: float, candidates: int = 1, highs: Sequence[float] | None = None
) -> SequentialResult:
    """Return the status, and the pairs that it took. Later differences cannot change a decision.

    Each difference lies between its low and its high. The two are equal where both arms were graded.
    """
    least, most = np.asarray(lows, dtype=float), np.asarray(lows if highs is None else highs, dtype=float)
    cleared = log_evidence(least, -margin) >= math.log(candidates / CLEAR_ALPHA)
    past_margin = np.cumsum(most) < -margin * np.arange(1, len(most) + 1) - 1e-9
    rejected = (log_evidence(-most, 0) >= -math.log(REJECT_ALPHA)) & past_margin
    if not (cleared | rejected).any():
        return SequentialResult(pairs=len(least))
    first = int(np.argmax(cleared | rejected))
    return SequentialResult(status="rejected" if rejected[first] else "cleared", pairs=first + 1)


def evidence_path(
    lows: Sequence[float], candidates: int = 1, highs: Sequence[float] | None = None
) -> list[EvidencePoint]:
    """Return the mean of the lows and its interval as the pairs came in. It holds at all points at once."""
    if not len(lows):
        return []
    least, most = np.asarray(lows, dtype=float), np.asarray(lows if highs is None else highs, dtype=float)
    pairs = np.unique(np.linspace(len(least), 1, PATH_POINTS).round().astype(int))
    lower = _lower_ends(least, pairs, CLEAR_ALPHA / candidates)
    upper = -_lower_ends(-most, pairs, REJECT_ALPHA)
    return [
        EvidencePoint(pairs=int(number), delta=least[:number].mean(), ci=(low, high))
        for number, low, high in zip(pairs, lower, upper, strict=True)
    ]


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


def pairs_left(differences: Sequence[float], margin: float, candidates: int = 1) -> int | None:
    """Return about how many more pairs would decide, if they went as these did, or all agreed if none did."""
    found = np.asarray(differences, dtype=float)
    sample = found if len(found) else np.zeros(1)
    ways = [(1, -margin, CLEAR_ALPHA / candidates)] + [(-1, 0, REJECT_ALPHA)] * bool(sample.mean() < -margin)
    totals = np.unique(np.geomspace(1, 10**6, 2000).astype(int)) + len(found)
    needed = []
    for sign, mean, alpha in ways:
        growth = _log_gains(sign * sample, mean).mean(axis=0)
        needed += list(totals[_mixed(np.outer(totals, growth)) >= -math.log(alpha)][:1])
    return int(min(needed)) - len(found) if needed else None


def next_block(drawn: int, left: int | None) -> int:
    """Return how many more cases to ask of the baseline before the servers are swapped again.

    Blocks grow, so that swaps are few. They shrink again near a decision, since whatever the baseline
    answers beyond it is wasted.
    """
    most = max(24, drawn // 2)
    return most if left is None else min(max(left, 12, drawn // 10), most)
