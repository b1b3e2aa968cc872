import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.analysis.paired.draws import Answers, Order, key_of
from pytest_shiftedx.analysis.paired.sequential import SequentialTest, fewest_to_clear
from pytest_shiftedx.records.manifest import Limits
from tests.support.records import make_rows, make_run


def sequential(before, after, group_size=1, **limits):
    """Each arm is a string of letters, or a list of them for several trials. Cases are drawn in order."""
    baseline, candidate = make_run(mine=before), make_run("q4", mine=after)
    cases = list(map(key_of, candidate.manifest.plan))
    order = Order([], [cases[start : start + group_size] for start in range(0, len(cases), group_size)])
    answers = (Answers(run.rows, run.manifest.trials) for run in (baseline, candidate))
    return SequentialTest(order, *answers, Limits(**limits))


@given(st.lists(st.sampled_from(["PPP"] * 12 + ["PWW", "PPW", "WPP"]), min_size=1, max_size=200))
def test_the_interval_agrees_with_the_status(cases):
    before, *after = map("".join, zip(*cases, strict=True))
    result = sequential(before, after, margin=0.1, candidates=2).result()
    low, high = result.ci
    assert (low >= -0.1 - 1e-6) == (result.status == "cleared") or result.status == "rejected"
    assert result.status != "rejected" or (high < 1e-6 and result.delta < -0.1)


@given(st.text("PPPPPWE.", min_size=40, max_size=40), st.integers(0, 40))
def test_rows_after_a_gap_or_after_the_stop_change_nothing(letters, kept):
    whole = sequential("P" * 40, letters, 2, margin=0.3)
    part = sequential("P" * 40, letters[: max(kept, 2 * whole.drawn)].ljust(40, "."), 2, margin=0.3)
    assert part.result() == whole.result()


@pytest.mark.parametrize(
    ("letter", "group_size", "status", "pairs"),
    [("P", 1, "cleared", 20), ("P", 5, "undecided", 12), ("E", 1, "undecided", 60)],
)
def test_a_group_is_one_draw_and_an_error_decides_nothing(letter, group_size, status, pairs):
    result = sequential("P" * 60, letter * 60, group_size, margin=0.2).result()
    assert result.status == status
    assert result.pairs == pairs


@pytest.mark.parametrize(("margin", "candidates", "draws"), [(0.05, 1, 85), (0.05, 4, 117), (0.2, 1, 20)])
def test_a_copy_of_the_baseline_is_cleared_after_the_fewest_draws(margin, candidates, draws):
    assert fewest_to_clear(margin, candidates) == draws
    assert sequential("P" * 200, "P" * 200, margin=margin, candidates=candidates).drawn == draws


@pytest.mark.parametrize(
    ("before", "after", "stop"),
    [
        ("P" * 60, "W" * 60, 8),
        ("P" * 60, ["W" * 60] * 3, 8),
        ("." * 5 + "P" * 55, "W" * 60, 13),
        ("P" * 200, "P" * 200, None),
        ("P" * 60, "E" * 60, None),
        ("W" * 60, "P" * 60, None),
        ("P" * 4, ["WWWW"] * 3, None),
    ],
)
def test_stopping_early_is_the_same_test_which_stops_only_to_reject(before, after, stop):
    test = sequential(before, after, stop_early=True)
    assert (test.drawn if test.is_over else None) == stop
    assert test.result().status == ("rejected" if stop else "undecided")


def test_a_case_with_another_hash_is_no_pair():
    before, after = make_rows("P" * 60), make_rows("W" * 60, case_hash="another")
    order = Order([], [[key_of(row)] for row in after])
    test = SequentialTest(order, Answers(before, 1), Answers(after, 1), Limits(stop_early=True))
    assert test.result().pairs == 0
