"""A few rounds of the simulation, which would show a gross fault. docs/checked.md has the rates."""

import pytest

from tests.support.study_simulation import Candidate, simulate


@pytest.mark.parametrize("flips", [0.05, 0.1])
def test_a_candidate_at_the_margin_is_seldom_cleared(flips):
    cleared, *_ = simulate(Candidate(flips, -0.05), 1, 40)
    assert cleared <= 0.1


@pytest.mark.parametrize(("flips", "most_pairs"), [(0, 85), (0.04, 170), (0.1, 320)])
def test_an_equal_candidate_is_seldom_rejected_and_soon_cleared(flips, most_pairs):
    _, rejected, pairs, baseline = simulate(Candidate(flips, 0), 1, 40)
    assert rejected <= 0.05
    assert pairs <= most_pairs
    assert baseline <= 1.3 * pairs


@pytest.mark.parametrize(
    ("flips", "change", "most_pairs"), [(0.2, -0.1, 150), (0.3, -0.2, 60), (0.6, -0.6, 12)]
)
def test_a_bad_candidate_is_soon_rejected(flips, change, most_pairs):
    _, rejected, pairs, _ = simulate(Candidate(flips, change), 1, 40)
    assert rejected >= 0.95
    assert pairs <= most_pairs
