"""The tests on turns, which share the luck of their conversation."""

import numpy as np
import pytest

from pytest_shiftedx.analysis.paired.correlated import interval_of, is_above, shows_loss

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
    rates = generator.beta(0.2 * size, 0.8 * size, (1000, 48, 1))
    studies = (-1.0 * (generator.random((1000, 48, 7)) < rates)).tolist()
    missed = sum(any(is_above(each[:count], -0.2) for count in range(6, 49)) for each in studies)
    assert missed <= 0.05 * len(studies)


def test_changes_that_go_both_ways_in_whole_conversations_seldom_show_a_loss():
    generator, size = np.random.default_rng(0), 1 / 0.3 - 1
    rates = generator.dirichlet(np.array([0.15, 0.7, 0.15]) * size, (1000, 36)).cumsum(axis=-1)
    studies = ((generator.random((1000, 36, 7, 1)) > rates[:, :, None, :2]).sum(axis=-1) - 1.0).tolist()
    shown = sum(any(shows_loss(each[:count]) for count in (6, 9, 13, 19, 28, 36)) for each in studies)
    assert shown <= 0.004 * len(studies)
