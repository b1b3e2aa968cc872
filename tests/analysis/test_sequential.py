import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.analysis.paired.draws import Draws, with_draws
from pytest_shiftedx.analysis.paired.sequential import evidence_path, first_decision
from pytest_shiftedx.study.pilot import PoolFamily, choose_mix
from tests.support.records import make_run
from tests.support.study_simulation import Candidate, pilot, simulate


@pytest.mark.parametrize("flips", [0.05, 0.1])
def test_one_of_four_candidates_at_the_margin_is_seldom_cleared(flips):
    assert simulate(Candidate(flips, -0.05), 4, 120)[0] <= 0.05


@pytest.mark.parametrize(("flips", "most_pairs"), [(0, 123), (0.04, 216), (0.1, 393)])
def test_an_equal_candidate_is_seldom_rejected_and_soon_cleared(flips, most_pairs):
    _, rejected, pairs, baseline = simulate(Candidate(flips, 0), 4, 250)
    assert (rejected <= 0.05, pairs <= most_pairs, baseline <= 1.3 * pairs) == (True, True, True)


@pytest.mark.parametrize(
    ("flips", "change", "most_pairs"), [(0.2, -0.1, 121), (0.3, -0.2, 47), (0.6, -0.6, 11)]
)
def test_a_bad_candidate_is_soon_rejected(flips, change, most_pairs):
    _, rejected, pairs, _ = simulate(Candidate(flips, change), 1, 400)
    assert (rejected > 0.98, pairs <= most_pairs) == (True, True)


def test_the_pilot_finds_a_mix_that_is_neither_perfect_nor_hopeless():
    generator = np.random.default_rng(0)
    assert all(0.4 < pilot(generator).mean() < 0.9 for _ in range(20))


def test_the_pilot_keeps_every_skill_that_the_model_has():
    skills = {"perfect": "a", "mixed": "a", "only": "b", "hopeless": "c"}
    families = {name: PoolFamily("lane", skill, range(1, 6)) for name, skill in skills.items()}
    top = [(5, True)] * 4
    results = {"perfect": top, "only": top, "mixed": [(3, True), (4, False)], "hopeless": [(1, False)] * 4}
    assert [(part.family, part.level) for part in choose_mix(families, results) if part.share] == [
        ("mixed", 3),
        ("only", 5),
    ]


@given(st.lists(st.sampled_from([0] * 12 + [-1, -0.5, 1]), min_size=1, max_size=200))
def test_the_interval_agrees_with_the_decision(differences):
    result = first_decision(differences, 0.1, 2)
    low, high = evidence_path(differences[: result.pairs], 2)[-1].ci
    assert (low >= -0.1 - 1e-6) == (result.status == "cleared") or result.status == "rejected"
    assert high < 1e-6 or result.status != "rejected"


def draws_over(before, after, group_size=1):
    """Return the test and the candidate's rows. Each arm has a string of letters for each trial."""
    baseline, candidate = make_run(mine=before), make_run("q4", mine=after, limits={"margin": 0.2})
    for number, case in enumerate(candidate.manifest.plan):
        case.group = str(number // group_size)
    candidate.manifest.plan = with_draws(candidate.manifest.plan, {})
    return Draws(candidate.manifest, baseline.rows, len(before)), candidate.rows


@given(st.lists(st.text("PPPPPWE", min_size=40, max_size=40), min_size=1, max_size=2), st.randoms())
def test_the_order_in_which_rows_arrive_does_not_matter(trials, random):
    results = []
    for shuffle in (False, True):
        test, rows = draws_over(["P" * 40], trials, group_size=2)
        for row in random.sample(rows, len(rows)) if shuffle else rows:
            test.observe(row)
            test.result()
        results.append(test.result())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("letter", "group_size", "status", "pairs"),
    [("P", 1, "cleared", 20), ("P", 5, "undecided", 12), ("E", 1, "undecided", 60)],
)
def test_a_group_is_one_draw_and_an_error_decides_nothing(letter, group_size, status, pairs):
    test, rows = draws_over(["P" * 60], [letter * 60], group_size)
    for row in rows:
        test.observe(row)
    assert (test.result().status, test.result().pairs) == (status, pairs)
