"""The frozen workloads, the settings, and the lane as a user runs it."""

import json
import re
from collections import Counter

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.context.families import FAMILIES
from pytest_shiftedx.lanes.registry import LANES, plan_lane
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.files import load
from pytest_shiftedx.records.workload import Workload, find_config
from tests.support.solvers.context import solve
from tests.support.tokenizers import counter, saved_tokenizer

SHORT = {"context": {"grids": [{"lengths": [512], "positions": [0.5]}]}}
ONE = {"context": {"cases": [{"family": "single-fact", "tokens": 1024}]}}


def cases_of(workload):
    return plan_lane(workload, "context", "workload.json", standalone_hooks()).cases


def shipped(name):
    return cases_of(load(Workload, find_config(name)))


def made(seed=1, **settings):
    return cases_of(Workload(seed=seed, lanes={"context": settings}))


@pytest.fixture
def ask(serve, run, tmp_path):
    """Run the lane against a model on a server that counts tokens properly."""

    def ask(model, *args, lanes=SHORT, count=lambda tokens: tokens, thinking=False):
        path = saved_tokenizer(tmp_path, thinking=thinking)
        tokens = counter(path)
        server = serve(
            lambda body: model(body) if solve(body) else "OK", count=lambda body: count(tokens(body))
        )
        return run(server, f"--shiftedx-tokenizer={path}", *args, lanes=lanes), list(
            filter(solve, server.requests)
        )

    return ask


@pytest.mark.parametrize(
    ("name", "count", "tokens", "pinned"),
    [
        ("quant-gate-v1", 15, 372_736, "b3c935d985969da6"),
        ("context-smoke-v1", 19, 1_511_424, "c4160a64f5bfb771"),
        ("context-release-v1", 312, 39_518_208, "ee7222786135d49a"),
        ("context-max-window-v1", 1, 260_096, "77c1bf89c2a278d1"),
        ("context-smoke-v2", 388, 20_881_408, "d41e43886084032f"),
        ("context-release-v2", 712, 53_286_912, "8044137ad3b10786"),
        ("demo-v1", 12, 9216, "ed36a32446107eaa"),
    ],
)
def test_shipped_workloads_are_frozen(name, count, tokens, pinned):
    cases = shipped(name)
    assert (len(cases), sum(case.tokens for case in cases)) == (count, tokens)
    assert len({case.hash for case in cases}) == count
    assert not [case.id for case in cases for lane in LANES if lane in case.id]
    assert fingerprint([[case.id, case.critical, case.hash] for case in cases])[:16] == pinned


def test_the_gate_covers_every_family_position_and_placement():
    cases = shipped("quant-gate-v1")
    assert Counter(case.tokens for case in cases) == {4096: 3, 16_384: 10, 65_536: 1, 131_072: 1}
    assert {case.family for case in cases} == set(FAMILIES)
    assert {case.position for case in cases} == {0.1, 0.5, 0.9}
    assert {case.query for case in cases} == {"before", "after"}
    assert sum(case.critical for case in cases) == 3


def test_the_release_has_the_whole_grid_at_the_longest_length():
    longest = [case for case in shipped("context-release-v1") if case.tokens == 260_096]
    assert len({(case.family, case.position, case.query) for case in longest}) == 6 * 7 * 2


def test_a_grid_is_the_product_of_its_lists_and_joins_single_cases():
    grid = {"lengths": [2048, 512], "positions": [0.125], "families": ["multi-hop"], "queries": ["before"]}
    single = {"family": "Aggregation", "tokens": 1024}
    cases = made(grids=[grid | {"repeats": 2}], cases=[single], critical=["aggregation-1024-p50-after"])
    assert [(case.id, case.critical) for case in cases] == [
        ("multi-hop-512-p12.5-before", False),
        ("multi-hop-512-p12.5-before-r2", False),
        ("aggregation-1024-p50-after", True),
        ("multi-hop-2048-p12.5-before", False),
        ("multi-hop-2048-p12.5-before-r2", False),
    ]
    assert len({case.puzzle.answer for case in cases}) == 5


def test_a_case_depends_on_the_seed_and_not_on_its_neighbours():
    single = {"family": "multi-key", "tokens": 4096}
    [alone], [reseeded] = made(cases=[single]), made(seed=2, cases=[single])
    assert alone.hash in [case.hash for case in made(grids=[{"lengths": [512, 4096]}])]
    assert alone.id == reseeded.id
    assert alone.hash != reseeded.hash


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "must make from 1 to 20,000 cases, not 0"),
        ({"grids": [{"lengths": [512] * 999, "repeats": 20_000}]}, "not 359,640,000"),
        ({"grids": [{"lengths": [10]}]}, r"grids\.0\.lengths\.0: .* 512"),
        ({"grids": [{"lengths": [512], "positions": [50]}]}, r"grids\.0\.positions\.0: .* 1"),
        ({"grids": [{"lengths": [512, 512]}]}, "more than one case has the id"),
        ({"cases": [{"family": "needle", "tokens": 512}]}, r"cases\.0\.family: .*'single-fact'"),
        ({"grids": [{"lengths": [512]}], "critical": ["first"]}, "critical: no case has the id 'first'"),
    ],
)
def test_bad_settings_name_the_place_and_the_cause(settings, message):
    with pytest.raises(InputError, match=rf"^workload\.json: lanes\.context.*{message}"):
        made(**settings)


@pytest.mark.parametrize("thinking", ["on", "off"])
def test_the_solver_passes_every_family(ask, thinking):
    finished, _ = ask(lambda body: f"It is {solve(body)}.", f"--shiftedx-thinking={thinking}", thinking=True)
    assert finished.status == 0, finished.output
    assert [(row["family"], row["outcome"]) for row in finished.rows] == [(name, "pass") for name in FAMILIES]
    for row in finished.rows:
        assert row["telemetry"]["prompt_tokens"] == row["telemetry"]["requested_prompt_tokens"] == 512
        achieved = pytest.approx(0.5, abs=0.15)
        assert row["metadata"] == {
            "tokens": 512,
            "position": 0.5,
            "query": "after",
            "achieved_position": achieved,
        }


def numbers_in(body):
    return re.findall(r"\d{3,}", body["messages"][-1]["content"])


MODELS = {
    "empty": lambda body: "",
    "echoing": lambda body: body["messages"][-1]["content"],
    "constant": lambda body: "123456",
    "hedging": lambda body: f"{solve(body)} or {int(solve(body)) + 1}",
    "listing": lambda body: "\n".join([*numbers_in(body), solve(body)]),
    "first number": lambda body: numbers_in(body)[0],
    "cut off": lambda body: {"content": f"It may be {solve(body)}, but", "finish_reason": "length"},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_does_not_do_the_task_scores_nothing(ask, name):
    finished, _ = ask(MODELS[name])
    assert (finished.status, [row["passed"] for row in finished.rows]) == (1, [False] * 6)


def test_a_right_answer_to_a_cut_prompt_is_not_counted(ask):
    finished, _ = ask(solve, lanes=ONE, count=lambda tokens: min(tokens, 512))
    [row] = finished.rows
    assert (finished.status, row["outcome"], row["violation"]) == (10, "invalid", "silent-truncation")


def test_no_long_prompt_is_sent_with_the_wrong_tokenizer(ask):
    finished, asked = ask(solve, count=lambda tokens: tokens + 1)
    assert (finished.status, asked) == (10, [])


@pytest.mark.parametrize(("window", "budget"), [(3072, 2048), (9000, 4096), (1024, 4096)])
def test_the_output_budget_keeps_within_a_window_that_holds_the_prompt(ask, window, budget):
    finished, [request] = ask(solve, f"--shiftedx-declare=context_window={window}", lanes=ONE)
    assert request["max_tokens"] == budget, json.dumps(finished.rows)


def test_a_window_with_no_room_to_answer_is_not_blamed_on_the_model(ask):
    finished, asked = ask(solve, "--shiftedx-declare=context_window=1030", lanes=ONE)
    [row] = finished.rows
    assert (row["outcome"], asked) == ("skipped", [])
    assert "leaves only 6 for the reply" in row["reason"]
