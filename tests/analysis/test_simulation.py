from statistics import median

import numpy as np
import pytest
from scipy import stats

from pytest_shiftedx.analysis.paired.fixed import POOLED_ALPHA, FixedTest, fewest_to_clear
from pytest_shiftedx.analysis.paired.losses import COLLAPSE_ALPHA, LANES_ALPHA, RUNNING_ALPHA, WHOLE_ALPHA
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import Telemetry
from tests.analysis.test_statistics import flips
from tests.support.records import make_rows, run_of, summary_of
from tests.support.simulation import QUANT_GATE, TABLE, Scenario, coin, sampled, simulate


def test_the_tests_share_five_percent():
    assert POOLED_ALPHA + LANES_ALPHA == 0.05
    assert Limits().reject_alpha + RUNNING_ALPHA + WHOLE_ALPHA + 2 * COLLAPSE_ALPHA < 0.05


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(
    ("lanes", "chances", "trials"),
    [
        (QUANT_GATE, coin, (1, 1)),
        (QUANT_GATE, sampled, (3, 3)),
        (QUANT_GATE, sampled, (1, 3)),
        ((140, 60), sampled, (1, 1)),
    ],
)
def test_equal_arms_are_seldom_rejected(lanes, chances, trials, stop_early):
    shares, _ = simulate(Scenario(lanes, chances, 1, trials, stop_early), 100)
    assert shares["rejected"] <= 0.05


@pytest.mark.parametrize("trials", [(1, 1), (3, 3)])
def test_a_loss_at_the_margin_is_seldom_cleared(trials):
    shares, _ = simulate(Scenario((200,), sampled, 0.75 / 0.8, trials), 100)
    assert shares["cleared"] <= 0.05


@pytest.mark.parametrize("cases", [37, 72, 73, 110, 142, 500])
def test_with_losses_alone_the_exact_chance_of_a_false_clearance_is_small(cases):
    accepted = [
        losses
        for losses in range(30)
        if FixedTest(flips(0, losses, cases - losses)).change(0.05).is_within_margin
    ]
    assert sum(stats.binom.pmf(accepted, cases, 0.05)) <= 0.05
    assert bool(accepted) == (cases >= fewest_to_clear(0.05)) == (cases >= 73)


def test_five_hundred_cases_usually_clear_an_equal_arm():
    shares, _ = simulate(TABLE["Equal, 500 cases, sampled"], 40)
    assert shares["cleared"] > 0.65


def test_a_large_loss_stops_a_run_early_and_the_stopped_run_is_rejected():
    shares, stops = simulate(TABLE["20 points lost, 400 cases, sampled, early stop"], 100)
    assert len(stops) == 100
    assert shares["rejected"] == 1
    assert median(stops) < 80


def equal_arms(generator, lanes, flip_rate, group_size, request):
    """Two runs of one model. Cases of a group share their luck, and a missed tools case makes no call."""
    runs = []
    hard = {lane: generator.random(count // group_size) < 0.3 for lane, count in lanes.items()}
    for label in ("parent", "q4"):
        rows = []
        for lane in lanes:
            missed = np.repeat(hard[lane] ^ (generator.random(len(hard[lane])) < flip_rate), group_size)
            for number, row in enumerate(make_rows(["PW"[int(each)] for each in missed], lane, label=label)):
                row.family, row.group = f"f{number % 3}", str(number // group_size)
                row.metadata["needs_call"] = lane == "tools"
                row.telemetry = Telemetry(tool_call_messages=int(row.passed))
                rows.append(row)
        runs.append(run_of(rows, request=request))
    return runs


@pytest.mark.parametrize(
    ("lanes", "flip_rate", "group_size", "temperature"),
    [
        ({"context": 15, "quality": 10, "tools": 6, "vision": 4}, 0.05, 1, 0),
        ({"context": 15, "quality": 10, "tools": 6, "vision": 4}, 0.5, 1, 1),
        ({"context": 96}, 0.2, 16, 0),
    ],
    ids=["greedy", "sampled", "correlated"],
)
def test_all_the_rules_together_seldom_fail_equal_arms(lanes, flip_rate, group_size, temperature):
    generator, failures = np.random.default_rng(2), 0
    for _ in range(200):
        runs = equal_arms(generator, lanes, flip_rate, group_size, {"temperature": temperature})
        summary = summary_of(*runs, baseline="parent", gate="significant")
        [found], [gate] = summary.comparisons, summary.gates
        failures += found.status == "rejected"
        assert found.verdict != "regressed" or not gate.passed
    assert failures <= 10
