"""Comparisons from the first request to the exit status, through the real plugin."""

import json

import pytest

from tests.support.mtplx import MtplxServer
from tests.support.quiz import asked, number_of, pupil, quiz
from tests.support.solvers import drift, vision

PARITY = "--shiftedx-variants=mtplx-parity-v1"
UNSTREAMED = "--shiftedx-stream=off"


def able(body):
    return pupil()(body) if number_of(body) is not None else drift.solve(body) or vision.solve(body) or "ok"


def wrong_at_depth_three(body):
    return pupil(wrong=range(8) if body["depth"] == 3 else ())(body)


def test_mtplx_depths_are_compared_with_ar_and_vision_with_d1(run, serve, bench, folder):
    lanes = quiz(4) | {"vision": {"count": 2}, "drift": {"count": 2}}
    done = run(serve(able, kind=MtplxServer), PARITY, UNSTREAMED, "--shiftedx-margin=0.5", lanes=lanes)
    assert done.status == 0, done.output
    arms, comparisons = done.summary["arms"], done.summary["comparisons"]
    assert [(arm["variant"], arm["partial"]) for arm in arms] == [
        (name, False) for name in ("ar", "d1", "d2", "d3")
    ]
    assert [(each["baseline"], each["speed_ratio"], each["promotable"]) for each in comparisons] == [
        ("ar", 1.5, True),
        ("ar", 2, True),
        ("ar", 2.5, True),
    ]
    d1, _, d3 = comparisons
    assert "vision" not in d1["lanes"]
    assert (d3["lanes"]["vision"]["baseline"], d3["lanes"]["vision"]["pairs"]) == ("d1", 2)
    assert (d3["varied"], d3["lanes"]["drift"]["drift"]["identical"]) == (["variant"], 2)
    assert arms[0]["performance"]["speculation"] is None
    assert [depth["rate"] for depth in arms[3]["performance"]["speculation"]["by_depth"]] == [
        7 / 8,
        5 / 8,
        3 / 8,
    ]
    assert bench("summarize", "run", "--output", "again.json")[0] == 0
    assert json.loads((folder / "again.json").read_text()) == done.summary


@pytest.mark.parametrize(("option", "status"), [("min-accuracy=0", 0), ("gate=significant", 1)])
def test_a_depth_that_regresses_fails_a_named_gate(run, serve, bench, option, status):
    server = serve(wrong_at_depth_three, kind=MtplxServer)
    done = run(server, PARITY, UNSTREAMED, f"--shiftedx-{option}", lanes=quiz(8))
    assert [each["verdict"] == "regressed" for each in done.summary["comparisons"]] == [False, False, True]
    assert done.status == bench("summarize", "run")[0] == status


def test_a_depth_that_was_not_applied_has_no_score(run, serve):
    done = run(serve(pupil(), kind=MtplxServer, depth_cap=2), PARITY, UNSTREAMED, lanes=quiz(2))
    assert (done.status, {each["rule"] for each in done.summary["violations"]}) == (
        10,
        {"variant-not-applied"},
    )
    assert [arm["lanes"]["custom"]["accuracy"] for arm in done.summary["arms"]] == [1, 1, 1, None]
    assert [each["promotable"] for each in done.summary["comparisons"]] == [None, None, False]


def test_a_regressed_candidate_is_stopped_early(run, serve, bench, folder):
    run(serve(pupil()), "--shiftedx-label=parent", lanes=quiz(80), output="parent")
    server = serve(pupil(wrong=range(80)))
    done = run(
        server, "--shiftedx-label=q2", "--shiftedx-baseline=parent", "--shiftedx-stop-early", lanes=quiz(80)
    )
    (comparison,) = done.summary["comparisons"]
    assert (done.status, comparison["verdict"], comparison["partial"]) == (1, "regressed", True)
    assert len(asked(server)) == 8
    assert bench("summarize", "parent", "run", "--baseline", "parent", "--output", "again.json")[0] == 1
    assert json.loads((folder / "again.json").read_text()) == done.summary
