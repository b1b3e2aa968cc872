import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from pytest_shiftedx.analysis.paired.fixed import FixedTest
from pytest_shiftedx.analysis.statistics import (
    bootstrap,
    collapse_chance,
    paired_interval,
    percentile,
    sign_flip_tails,
    wilson,
)

counts = st.integers(0, 60)
quick = settings(max_examples=40)


def flips(gains, losses, ties):
    return +Counter({Fraction(1): gains, Fraction(-1): losses, Fraction(0): ties})


@quick
@given(counts, counts)
def test_wilson_agrees_with_scipy(passed, failed):
    total = passed + failed + 1
    for count in (passed, total):
        expected = stats.binomtest(count, total).proportion_ci(method="wilson")
        assert wilson(count / total, total) == pytest.approx(tuple(expected), abs=1e-12)


@quick
@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=45), st.sampled_from([0.5, 0.95]))
def test_percentile_is_the_nearest_rank(values, share):
    assert percentile(values, share) == np.percentile(values, share * 100, method="inverted_cdf")


def test_percentile_of_nothing_is_null():
    assert percentile([], 0.5) is None


@pytest.mark.parametrize(
    ("gains", "losses"), [(0, 1), (0, 6), (0, 8), (6, 3), (5, 5), (30, 52), (400, 500), (9800, 10200)]
)
def test_p_value_is_the_exact_mcnemar_test(gains, losses):
    expected = stats.binomtest(gains, gains + losses).pvalue
    assert FixedTest(flips(gains, losses, 7)).p_value == pytest.approx(expected, rel=1e-9)


def test_p_value_without_a_flip_is_one():
    assert FixedTest(flips(0, 0, 7)).p_value == 1


def test_an_overwhelming_loss_has_a_tiny_p_value_that_is_not_zero():
    assert 0 < FixedTest(flips(0, 5000, 0)).p_value < 1e-20


@settings(max_examples=25)
@given(st.lists(st.fractions(-1, 1, max_denominator=4), min_size=2, max_size=8))
def test_sign_flips_agree_with_scipys_permutation_test(differences):
    twelfths = [int(12 * value) for value in differences]
    expected = [
        stats.permutation_test([twelfths], np.sum, permutation_type="samples", alternative=side).pvalue
        for side in ("less", "greater")
    ]
    assert sign_flip_tails(Counter(differences)) == pytest.approx(expected)


def tango_z(gains, losses, total, delta):
    """Tango's statistic, from the closed form of its constrained estimate."""
    linear = -gains - losses + (2 * total - gains + losses) * delta
    root = math.sqrt(max(linear**2 + 8 * total * losses * delta * (1 - delta), 0))
    loss_rate = (root - linear) / (4 * total)
    return (gains - losses - total * delta) / math.sqrt(total * (2 * loss_rate + delta * (1 - delta)))


@quick
@given(counts, counts, st.integers(1, 400))
def test_paired_interval_is_tangos(gains, losses, ties):
    total = gains + losses + ties
    mean = (gains - losses) / total
    z = stats.norm.ppf(0.975)
    low = optimize.brentq(lambda d: tango_z(gains, losses, total, d) - z, -1 + 1e-9, mean - 1e-9)
    high = optimize.brentq(lambda d: tango_z(gains, losses, total, d) + z, mean + 1e-9, 1 - 1e-9)
    assert paired_interval(flips(gains, losses, ties)) == pytest.approx((low, high), abs=1e-7)


@pytest.mark.parametrize(
    ("differences", "interval"),
    [((0, 0, 10), (-0.2775, 0.2775)), ((0, 6, 0), (-1, -0.2193)), ((6, 0, 0), (0.2193, 1))],
)
def test_paired_interval_does_not_collapse(differences, interval):
    assert paired_interval(flips(*differences)) == pytest.approx(interval, abs=1e-4)


def test_paired_interval_of_many_per_case_means_nears_students():
    thirds = np.random.RandomState(0).randint(-3, 4, 3000)
    expected = stats.ttest_1samp(thirds / 3, 0).confidence_interval()
    found = paired_interval(Counter(Fraction(int(value), 3) for value in thirds))
    assert found == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize(("gains", "losses", "ties"), [(0, 6, 0), (1, 4, 5), (30, 70, 60)])
def test_collapse_chance_is_the_tail_between_two_coins(gains, losses, ties):
    total = gains + losses + ties
    expected = stats.binom.cdf(total + gains - losses, 2 * total, 0.5)
    assert collapse_chance(flips(gains, losses, ties)) == pytest.approx(expected)


@pytest.mark.parametrize("count", [60, 3000])
def test_bootstrap_agrees_with_scipy_and_repeats(count):
    values = np.random.RandomState(0).normal(size=count)
    expected = stats.bootstrap([values], np.mean, method="percentile", n_resamples=2000, random_state=1)
    found = bootstrap([(value, 1) for value in values])
    assert found == pytest.approx(tuple(expected.confidence_interval), abs=0.3 * expected.standard_error)
    assert found == bootstrap([(value, 1) for value in values])


def test_bootstrap_of_one_cluster_is_null():
    assert bootstrap([(1.0, 1)]) is None
