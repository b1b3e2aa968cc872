import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_shiftedx.analysis.scores.energy import energy_of
from pytest_shiftedx.records.power_log import Meter, PowerLog
from tests.support import tau2
from tests.support.records import START, make_row, run_of, save_run

T = START.timestamp()


def row(start, end, outcome="pass", **fields):
    times = {"started_at": START + timedelta(seconds=start), "ended_at": START + timedelta(seconds=end)}
    return make_row(f"q-{start}-{end}", outcome, **times | fields)


def meter(seconds=range(101), watts=lambda second: 3600):
    """At 3600 W, a second costs one Wh."""
    return Meter([T + second for second in seconds], [watts(second) for second in seconds], 3)


def energy(rows, *meters):
    return energy_of(rows, PowerLog(list(meters) or [meter()], []))


def test_each_figure_has_its_denominator():
    found = energy([row(0, 10), row(5, 20, "wrong"), row(50, 60, "error"), row(70, 90, "skipped")])
    assert (found.wh, found.tasks, found.correct) == (30, 3, 1)
    assert (found.wh_per_task, found.wh_per_correct_answer, found.agent_only_wh) == (10, 30, None)
    assert energy([row(0, 10, "wrong")]).wh_per_correct_answer is None


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)).map(sorted), min_size=1, max_size=8))
def test_overlaps_count_once_on_a_rising_load(halves):
    covered = {half for start, end in halves for half in range(start, end)}
    rows = [row(start / 2, end / 2) for start, end in halves]
    found = energy(rows, meter(watts=lambda second: 3600 * second))
    assert found.wh == pytest.approx(sum((half / 2 + 0.25) / 2 for half in covered))


def test_devices_add_up():
    assert energy([row(0, 10)], meter(), meter(range(0, 101, 2), lambda second: 1800)).wh == 15


@pytest.mark.parametrize(
    ("rows", "meters", "why"),
    [
        ([row(0, 100)], [meter([*range(40), *range(60, 101)])], "21 s of the 100 s"),
        ([row(41, 42)], [meter([*range(40), *range(50, 101)])], "a gap of 11 s"),
        ([row(-1, 10)], [], "the log covers"),
        ([row(90, 101)], [], "the log covers"),
        ([row(0, 10)], [meter(), meter([])], "has no reading"),
        ([row(0, 10), row(10, 20, ended_at=None)], [], "has no start and end"),
    ],
)
def test_a_gap_makes_the_figure_unknown(rows, meters, why):
    found = energy(rows, *meters)
    assert (found.wh, found.wh_per_task, found.wh_per_correct_answer) == (None, None, None)
    assert why in found.notes[0]


def test_a_few_gaps_give_a_figure_that_states_them():
    found = energy([row(0, 100)], meter([second for second in range(101) if second % 30 not in (21, 22, 23)]))
    assert found.wh == 100
    assert "12 s of the 100 s in which cases ran lie in gaps" in found.notes[0]


def test_each_power_column_is_added(bench, folder):
    save_run(run_of([row(0, 10)]), folder / "a")
    (folder / "plug.csv").write_text(
        "time,cpu,gpu,fan\n" + "".join(f"{T + n},360,3240,9\n" for n in range(11))
    )
    bench(
        "summarize",
        "a",
        "--power-log=plug.csv",
        "--power-column=cpu",
        "--power-column=GPU",
        "--output=s.json",
    )
    assert json.loads((folder / "s.json").read_text())["arms"][0]["energy"]["wh"] == 10


def test_a_gap_between_rows_or_a_short_one_does_no_harm():
    assert energy([row(0, 39), row(50, 60)], meter([*range(40), *range(50, 101)])).wh == 49
    assert energy([row(0, 100)], meter([*range(40), *range(42, 101)])).wh == 100


@pytest.mark.parametrize(("second_start", "whole", "agent"), [(60, 120, 80), (30, 90, None)])
def test_agent_only_energy_needs_one_simulation_at_a_time(bench, folder, second_start, whole, agent):
    tau2.save(folder / "r.json", tau2.results([tau2.simulation(1), tau2.simulation(2, 0, at=second_start)]))
    bench("import-tau2", "r.json", "--label", "a", "--output", "a", "--timezone", "+05:00")
    lines = [f"{tau2.START + timedelta(seconds=second)},3600" for second in range(0, 130, 10)]
    (folder / "plug.csv").write_text("\n".join(["time,watts", *lines]))
    status, output = bench(
        "summarize", "a", "--power-log", "plug.csv", "--power-timezone=+05:00", "--output=s.json"
    )
    found = json.loads((folder / "s.json").read_text())["arms"][0]["energy"]
    assert (status, found["wh"], found["agent_only_wh_per_correct_answer"]) == (0, whole, agent)
    assert "Wh" in output


@pytest.mark.parametrize(
    ("step", "options", "wh"), [(60, [], 600), (300, [], None), (300, ["--power-max-gap=300"], 600)]
)
def test_a_slow_logger_needs_the_users_word(bench, folder, step, options, wh):
    save_run(run_of([row(0, 600)]), folder / "a")
    (folder / "plug.csv").write_text("time,watts\n" + "".join(f"{T + n},3600\n" for n in range(0, 601, step)))
    bench("summarize", "a", "--power-log=plug.csv", "--output=s.json", *options)
    assert json.loads((folder / "s.json").read_text())["arms"][0]["energy"]["wh"] == wh


@pytest.mark.parametrize(("start", "noted"), [(5, True), (10, False)])
def test_arms_that_ran_at_once_are_pointed_out(bench, folder, start, noted):
    save_run(run_of([row(0, 10), row(start, 20, variant="d1")]), folder / "a")
    (folder / "plug.csv").write_text("time,watts\n" + "".join(f"{T + n},1\n" for n in range(21)))
    assert ("overlap for 5 s" in bench("summarize", "a", "--power-log=plug.csv")[1]) == noted
