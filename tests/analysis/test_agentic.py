import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.agentic.figures import agentic_figures
from pytest_shiftedx.records.runs import Run
from tests.support.records import make_row, save_run


def row(outcome, telemetry=None, **counters):
    return make_row("a", outcome, lane="agentic", telemetry=telemetry, metadata=counters)


def test_each_figure_has_its_own_denominator():
    figures = agentic_figures(
        [
            row(
                "pass", {"wall_s": 4, "completion_tokens": 100, "decode_tok_s": 50}, turns=3, emitted_calls=2
            ),
            row("pass", {"wall_s": 6, "completion_tokens": 20, "decode_tok_s": 5}, turns=6, projected=True),
            row("wrong", {"wall_s": 20}, turns=16, emitted_calls=15, failed_calls=3, projected=True),
            row("error", {"wall_s": 7}, turns=2, emitted_calls=3, dispatched_calls=3),
            row("error", {"wall_s": None, "tool_call_messages": None}),
            row("invalid", {"wall_s": 99}, turns=1, emitted_calls=99),
        ]
    )
    ratios = figures.time_to_correct_answer_s, figures.loops_to_done, figures.tool_call_success
    assert [(each.value, each.total, each.denominator) for each in ratios] == [
        (15, 30, 2),
        (4.5, 9, 2),
        (0.85, 17, 20),
    ]
    assert (figures.graded, figures.passed, figures.errors, figures.tool_call_messages) == (3, 2, 2, 4)
    assert (figures.projections, figures.projected_passes, figures.dispatched_calls) == (2, 1, 3)
    assert (figures.wall_s, figures.decode_tok_s) == (37, 20)


@pytest.mark.parametrize(("emitted", "failed", "holds"), [(10, 1, True), (100, 11, False), (0, 0, False)])
def test_the_gate_needs_nine_valid_calls_in_ten(emitted, failed, holds):
    assert agentic_figures([row("pass", emitted_calls=emitted, failed_calls=failed)]).tool_call_gate is holds


def test_what_is_unknown_is_null():
    missed = agentic_figures([row("wrong", turns=4)])
    assert missed.time_to_correct_answer_s.value is missed.loops_to_done.value is None
    gaps = agentic_figures([row("pass", turns=2), row("pass", {"wall_s": None, "tool_call_messages": None})])
    assert gaps.time_to_correct_answer_s.value is gaps.loops_to_done.value is gaps.tool_call_messages is None


@pytest.mark.parametrize(
    ("counters", "emitted"), [({}, None), ({"turns": 2, "emitted_calls": 5, "failed_calls": None}, 5)]
)
def test_calls_that_were_not_counted_miss_no_gate(bench, folder, counters, emitted):
    rows = [row("pass", **counters)]
    figures = agentic_figures(rows)
    assert (figures.emitted_calls, figures.tool_call_gate) == (emitted, None)
    save_run(Run(rows), folder / "run")
    for command in ("summarize", "summarize-agentic"):
        status, printed = bench(command, "run")
        assert status == 0
        assert "unknown" in printed
        assert not any(words in printed for words in ("gate", "no calls", "0 emitted"))


def test_profiles_are_never_counted_together():
    with pytest.raises(InputError, match="both baseline and shiftedx-harness-v1"):
        agentic_figures([row("pass"), row("pass", agentic_control_profile="shiftedx-harness-v1")])


@pytest.mark.parametrize("counters", [{"turns": "many"}, {"failed_calls": 1}, {"emitted_calls": 10**400}])
def test_a_damaged_counter_is_named(counters):
    with pytest.raises(InputError, match="case a: metadata"):
        agentic_figures([row("pass", **counters)])
