"""The distance between two arms at one position, from the top tokens of each, and over many positions."""

import math
from collections.abc import Sequence

from pytest_shiftedx.analysis.statistics import bootstrap, percentile, wilson
from pytest_shiftedx.records.summary import Divergence

Top = dict[str, float]
# Servers round their logprobs, so a rest smaller than this is not known.
LEAST_REST = 1e-6
# In 16 bits, the rounded log of the softmax's sum moves all of a position's logprobs alike, by up to 1/8.
LARGEST_OFFSET = 1 / 8


def least_kl(baseline: Top, candidate: Top) -> float:
    """Return the least KL(baseline, candidate) that the two lists of top tokens allow.

    A token that the candidate does not list has at most the smallest probability that it does list. What the
    candidate has left is shared among such tokens, and all that the baseline does not list, as the baseline
    shares its own, as far as that cap allows.
    """
    p, q = _chances(baseline), _chances(candidate)
    if _is_coarse(baseline) or _is_coarse(candidate):
        p, q = _on_one_scale(p, q)
    shared = [(chance, q[token]) for token, chance in p.items() if token in q]
    rest = max(1 - math.fsum(p.values()), LEAST_REST)
    left = max(1 - math.fsum(q.values()), LEAST_REST) + math.fsum(q[token] for token in q if token not in p)
    missing = sorted(chance for token, chance in p.items() if token not in q)
    rest, cap = rest + math.fsum(missing), min(q.values(), default=1)
    while missing and missing[-1] * left > cap * rest:
        shared.append((missing[-1], cap))
        rest, left = max(rest - missing.pop(), LEAST_REST), left - cap
    shared.append((rest, left))
    totals = [math.fsum(side) for side in zip(*shared, strict=True)]
    terms = math.fsum(one * math.log(one / other) for one, other in shared)
    return max(terms / totals[0] + math.log(totals[1] / totals[0]), 0.0)


def _is_coarse(top: Top) -> bool:
    """Whether the logprobs were worked out in 16 bits: most fit in 11 bits, or they add up to too much."""
    scaled = [math.frexp(logprob)[0] * 2**11 for logprob in top.values()]
    fitting = sum(abs(each - round(each)) < 0.011 for each in scaled)  # a ledger keeps six digits
    return 2 * fitting > len(top) + 1 or math.fsum(_chances(top).values()) > 1.001


def _on_one_scale(p: Top, q: Top) -> tuple[Top, Top]:
    """Give the shared tokens the same total in both lists, as far as rounding can explain the difference."""

    def scaled(chances: Top, factor: float) -> Top:
        factor = min(factor, 1 / (math.fsum(chances.values()) or 1))
        return {token: chance * factor for token, chance in chances.items()}

    shared = p.keys() & q.keys()
    if not shared:
        return p, q
    most = math.exp(2 * LARGEST_OFFSET)
    ratio = math.fsum(p[token] for token in shared) / math.fsum(q[token] for token in shared)
    factor = min(1, 1 / math.fsum(p.values()))
    return scaled(p, factor), scaled(q, factor * min(max(ratio, 1 / most), most))


def _chances(top: Top) -> dict[str, float]:
    return {token: math.exp(min(max(logprob, -100), 0)) for token, logprob in top.items()}


def set_kl(figures: Divergence, prompts: Sequence[Sequence[float]]) -> None:
    """Set the figures from each prompt's KL at each position. The interval resamples whole prompts."""
    values = [kl for prompt in prompts for kl in prompt]
    figures.positions = len(values)
    if values:
        figures.kl = math.fsum(values) / len(values)
        figures.kl_ci = bootstrap([(math.fsum(prompt), len(prompt)) for prompt in prompts if prompt])
        figures.kl_median, figures.kl_p99 = percentile(values, 0.5), percentile(values, 0.99)


def set_agreement(figures: Divergence, prompts: Sequence[tuple[int, int]]) -> None:
    """Set the figures from each prompt's positions with the same likeliest token, and all its positions."""
    if positions := sum(size for _, size in prompts):
        figures.top1_agreement = sum(agreed for agreed, _ in prompts) / positions
        # Resampling prompts gives no width when none diverged, so it is never let below Wilson's.
        low, high = wilson(figures.top1_agreement, positions)
        ends = bootstrap([prompt for prompt in prompts if prompt[1]]) or (low, high)
        figures.top1_ci = min(low, ends[0]), max(high, ends[1])
