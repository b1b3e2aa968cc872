"""The tests on turns, which share the luck of their conversation."""

import numpy as np
import pytest

from pytest_shiftedx.analysis.paired.correlated import interval_of, is_above

KEPT, ONE_LOST = [0.0] * 7, [-1.0] + [0.0] * 6


@pytest.mark.parametrize(
    ("conversations", "loss", "is_ruled_out"),
    [
        ([KEPT] * 5, 0.2, False),
        ([KEPT] * 6, 0.2, True),
        ([KEPT] * 3, 0.35, True),
        ([KEPT] * 12 + [ONE_LOST], 0.2, False),
        ([KEPT] * 16 + [ONE_LOST], 0.2, True),
        ([KEPT] * 16 + [[-1.0] * 7], 0.2, False),
        ([], 0.2, False),
    ],
)
def test_a_lost_turn_calls_for_more_conversations(conversations, loss, is_ruled_out):
    assert is_above(conversations, -loss) == is_ruled_out
    assert (interval_of(conversations)[0] > -loss) == is_ruled_out


@pytest.mark.parametrize("correlation", [0.1, 0.4])
def test_a_loss_that_comes_in_whole_conversations_is_seldom_ruled_out(correlation):
    generator, size = np.random.default_rng(0), 1 / correlation - 1
    rates = generator.beta(0.2 * size, 0.8 * size, (1000, 36, 1))
    studies = (-1.0 * (generator.random((1000, 36, 7)) < rates)).tolist()
    missed = sum(any(is_above(each[:count], -0.2) for count in range(6, 37)) for each in studies)
    assert missed <= 0.05 * len(studies)
