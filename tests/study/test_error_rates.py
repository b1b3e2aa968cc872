"""A few rounds of the simulation, which would show a gross fault. docs/checked.md has the rates."""

import pytest

from tests.support import conversation_simulation
from tests.support.conversation_simulation import Deep
from tests.support.study_simulation import Candidate, simulate


@pytest.mark.parametrize("flips", [0.05, 0.1])
def test_a_candidate_at_the_margin_is_seldom_cleared(flips):
    cleared, *_ = simulate(Candidate(flips, -0.05), 1, 20)
    assert cleared <= 0.1


@pytest.mark.parametrize(
    ("candidate", "most_cases"),
    [(Candidate(0), 128), (Candidate(0.1), 360), (Candidate(0.1, own=(2, 0)), 360)],
    ids=str,
)
def test_an_equal_candidate_is_seldom_rejected_and_soon_cleared(candidate, most_cases):
    cleared, _, cases, baseline = simulate(candidate, 1, 20)
    assert cleared >= 0.9
    assert cases <= most_cases
    assert baseline <= 1.3 * cases


@pytest.mark.parametrize(
    "candidate", [Candidate(0, one_family=(0.99, 0.4)), Candidate(0.1, own=(2, 3))], ids=str
)
def test_a_loss_that_the_mean_hides_is_seldom_cleared(candidate):
    assert simulate(candidate, 1, 20)[0] <= 0.1


@pytest.mark.parametrize(
    ("flips", "change", "most_pairs"), [(0.2, -0.1, 180), (0.3, -0.2, 60), (0.6, -0.6, 12)]
)
def test_a_bad_candidate_is_soon_rejected(flips, change, most_pairs):
    _, rejected, pairs, _ = simulate(Candidate(flips, change), 1, 20)
    assert rejected >= 0.95
    assert pairs <= most_pairs


def test_an_equal_candidate_is_cleared_in_conversations():
    cleared, _, requests, _ = conversation_simulation.simulate(Deep(0.1), 10)
    assert cleared >= 0.8
    assert requests <= 700


def test_a_loss_at_one_depth_is_seldom_cleared():
    assert conversation_simulation.simulate(Deep(0, loses_at=8192), 10)[0] <= 0.1
