import re
import shlex

import pytest

from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.power_log import Meter, PowerLog
from pytest_shiftedx.report.terminal import render_terminal
from tests.support.records import START, make_run
from tests.support.reports import GPU, full_run, summary_of


def shown(*runs, width=80, colour=False, **options):
    return render_terminal(summary_of(*runs, **options), width=width, colour=colour)


def words(text):
    return " ".join(text.split())


def test_a_lane_has_its_counts_interval_latency_and_speed():
    text = words(shown(make_run("q4", quality="PPPPPPPPWTE", declared=GPU, row={"confidence": 0.9})))
    assert "Scores: q4 (partial), GPU / Metal" in text
    assert "quality 8/10 80.0% 49.0 to 94.3% 1.00 s 1.00 s 40.0" in text
    assert "partial: 10 of 11 planned; 1 truncated; 1 error; ECE 0.1000 (self-reported)" in text


def test_tool_and_agentic_means_stand_beside_their_tool_call_messages():
    text = words(shown(make_run(tools="PPW", agentic="PW")))
    assert re.search(
        r"tools 2/3 66.7% .* tool_call_messages 3 agentic 1/2 50.0% .* tool_call_messages 2", text
    )


@pytest.mark.parametrize(("old", "new", "counts"), [("P" * 88, "P" * 6, "6 to 6"), ("PP", "PPWP", "2 to 2")])
def test_tool_call_messages_are_compared_over_the_shared_cases(old, new, counts):
    runs = make_run("a", tools=old.ljust(88, ".")), make_run("b", tools=new.ljust(88, "."))
    assert f"tool_call_messages from {counts}" in words(shown(*runs, baseline="a", width=200))


def test_the_context_grid_has_its_worst_cell_and_the_counts_behind_its_effective_length():
    text = words(shown(full_run("q4", loss=0.25)))
    assert "Tokens 10% 50% 90% All 4,096 2/2 1/2 0/2 3/6" in text
    assert "Effective length: none (threshold 85%; 3/6 at 4,096, 4/6 at 16,384, 6/6 at 65,536)" in text
    assert "Worst cell: 0/2 at 4,096 tokens, position 90%" in text


@pytest.mark.parametrize("label", ["q4", "Qwen3-27B-Instruct-UD-Q4_K_XL-with-a-long-name"])
@pytest.mark.parametrize("width", [60, 80])
def test_everything_fits_the_width_and_no_figure_is_lost(label, width):
    runs = full_run("parent"), full_run(label, loss=0.25, speed=60)
    narrow, wide = (shown(*runs, baseline="parent", width=each) for each in (width, 160))
    assert max(map(len, narrow.splitlines())) <= width
    assert set(re.findall(r"\d[\d.,/]*\d", wide)) <= set(re.findall(r"\d[\d.,/]*\d", narrow))
    assert narrow.isascii()


def test_a_comparison_gives_its_verdict_what_was_varied_and_node_ids_to_paste():
    parent = make_run("parent", tools="PPPPPP", declared={"quant": "F16"})
    text = shown(parent, make_run("q4", tools="WWWWWW", declared={"quant": "Q4_K_M"}), baseline="parent")
    assert "MAY NOT SHIP q4 against parent (surface and backend undeclared)" in text
    assert "Varied: quant F16 to Q4_K_M" in text
    assert re.search(r"Undeclared: .*kv_cache", text)
    assert "Status: rejected" in text
    pasted = shlex.split(text.partition("6 regressions:")[2].partition("\n\n")[0])
    assert pasted == [f"cases/test_tools.py::test_tools[t-{number}]" for number in range(6)]


def test_an_inconclusive_verdict_says_how_many_cases_would_settle_it():
    runs = make_run("parent", quality="PPPPPPPPWW"), make_run("q4", quality="PPPPPPWWWW")
    text = words(shown(*runs, baseline="parent"))
    assert re.search(r"MAY NOT SHIP YET .* inconclusive.* About [\d,]+ cases would settle it", text)
    assert "Status: undecided" in text


def test_a_void_lane_shows_no_score_and_the_way_out_comes_last():
    text = shown(make_run(context="PPI"))
    assert "void" in text
    assert "2/2" not in text
    assert "100.0%" not in text
    assert re.match(r"VIOLATION prompt-length-mismatch .* Way out: Pass", words(text.split("\n\n")[-1]))


def test_a_table_that_mixes_surfaces_has_a_surface_column():
    npu = make_run("b", quality="PP", declared={"surface": "NPU", "backend": "XDNA"})
    text = words(shown(make_run("a", quality="PW", declared=GPU), npu, width=160))
    assert "Lane Arm Surface Passed" in text
    assert "quality a GPU / Metal 1/2" in text
    assert "quality b NPU / XDNA 2/2" in text


def test_diagnostic_and_harness_runs_are_marked():
    harness = {"agentic_control_profile": "shiftedx-harness-v1", "turns": 2}
    run = make_run(
        agentic="P", diagnostic=True, agentic_profile="shiftedx-harness-v1", row={"metadata": harness}
    )
    text = words(shown(run))
    assert "parent (shiftedx-harness-v1, diagnostic)" in text
    assert "the model and the harness together" in text


def test_trials_show_the_noise_floor():
    assert "quality 4 2 50.0% 25.0%" in words(shown(make_run(quality=["PPPW", "PPWW"])))


def test_energy_is_in_watt_hours_over_its_denominator_or_unknown():
    start = START.timestamp()
    log = PowerLog([Meter([start - 1, start + 2], [3600, 3600], max_gap_s=5)], [])
    assert "quality 1.00 Wh 0.250 Wh over 4 0.500 Wh over 2" in words(
        shown(make_run(quality="PPWW"), power=log)
    )
    late = PowerLog([Meter([start + 50, start + 51], [3600, 3600], max_gap_s=5)], [])
    assert "quality unknown unknown over 4" in words(shown(make_run(quality="PPWW"), power=late))


def test_text_from_outside_cannot_command_the_terminal():
    hostile = "a\x1b[2J\x07\u202e"
    runs = (
        make_run("p", quality="PI"),
        make_run(hostile, quality="WI", row={"reason": hostile, "nodeid": hostile}),
    )
    assert all(line.isprintable() for line in shown(*runs, baseline="p").split("\n"))


@pytest.mark.parametrize("colour", [False, True])
def test_text_from_outside_is_not_markup(colour):
    label = "[red]a[/b]:smile:"
    text = shown(make_run("p", quality="P"), make_run(label, quality="W"), width=160, colour=colour)
    assert f"quality  {label}" in text


def test_colour_adds_nothing_but_colour():
    runs = full_run("parent"), full_run("q4", loss=0.25)
    coloured = shown(*runs, baseline="parent", colour=True)
    assert "\x1b[1;31mMAY NOT SHIP" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == shown(*runs, baseline="parent")


def test_a_collapsed_bootstrap_is_not_shown_and_a_gate_does_not_repeat_the_verdict():
    text = words(
        shown(
            make_run("a", quality="PPP"),
            make_run("b", quality="PPP"),
            baseline="a",
            limits=Limits(gate="significant"),
        )
    )
    assert "bootstrap" not in text
    assert text.count("would settle it") == 1
    assert text.endswith("GATE PASSED significant b against a: inconclusive, and it may not ship yet")
