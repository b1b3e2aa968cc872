import json

import pytest

from tests.support.tau2 import GREETING, SMALL_TALK, TALK, in_turn, result, results, save, say, simulation


@pytest.fixture
def imported(bench, folder):
    """Import a results document, and return the exit status, the output and the rows."""

    def imported(document, *args, label="a"):
        path = save(folder / f"{label}.json", document)
        status, output = bench("import-tau2", path, "--label", label, "--output", label, *args)
        ledger = folder / label / "agentic.jsonl"
        return status, output, ledger.exists() and list(map(json.loads, ledger.read_text().splitlines()))

    return imported


def read(path):
    return json.loads(path.read_text())


def test_a_simulation_becomes_an_agentic_row(imported, folder):
    status, output, [row] = imported(results([simulation(7)]), "--timezone", "Europe/Berlin")
    assert status == 0
    assert "1/1 passed" in output
    assert (row["case_id"], row["trial"], row["lane"], row["outcome"]) == ("7", 1, "agentic", "pass")
    assert (row["started_at"], row["ended_at"]) == ("2026-03-14T08:00:00.000Z", "2026-03-14T08:01:00.000Z")
    telemetry, counted = row["telemetry"], row["metadata"]
    assert (telemetry["wall_s"], telemetry["tool_call_messages"], telemetry["completion_tokens"]) == (
        60,
        1,
        20,
    )
    assert (counted["turns"], counted["emitted_calls"], counted["failed_calls"]) == (2, 2, 1)
    assert {path.name for path in (folder / "a").iterdir()} == {
        "agentic.jsonl",
        "manifest.json",
        "summary.json",
        "report.html",
    }


def test_times_without_a_zone_are_not_placed_silently(imported):
    assert "--timezone" in imported(results([simulation(1)]))[1]
    zoned = simulation(1, start_time="2026-03-14T09:00:00+02:00", end_time="2026-03-14T09:01:00+02:00")
    _, output, [row] = imported(results([zoned]), label="b")
    assert "--timezone" not in output
    assert row["started_at"] == "2026-03-14T07:00:00.000Z"


def test_the_simulated_users_calls_are_not_the_agents(imported):
    wrapped = {"role": "tool", "tool_messages": [result("user", error=True), result("user")]}
    unnamed = {"role": "tool", "error": True}
    talk = [GREETING, say("user", 2), wrapped, say("user", 1), unnamed, say("assistant", 1), result()]
    [row] = imported(results([simulation(1, messages=talk)]))[2]
    counted = row["metadata"]
    assert (row["telemetry"]["tool_call_messages"], counted["emitted_calls"], counted["failed_calls"]) == (
        1,
        1,
        0,
    )


def test_a_first_turn_that_is_no_greeting_counts_and_a_tasks_own_history_does_not(imported):
    document = results([simulation(1, messages=[say("assistant", 1), result()]), simulation(2, at=60)])
    document["tasks"][1]["initial_state"] = {"message_history": TALK[:5]}
    rows = imported(document)[2]
    assert [(row["metadata"]["turns"], row["metadata"]["emitted_calls"]) for row in rows] == [(1, 1), (1, 0)]


def test_a_voice_run_is_counted_from_its_ticks(imported):
    ticks = [{"user_tool_calls": [{}]}, {"agent_tool_calls": [{}, {}], "agent_tool_results": [result()] * 2}]
    [row] = imported(results([simulation(1, messages=None, ticks=ticks)]))[2]
    assert (row["telemetry"]["tool_call_messages"], row["metadata"]["turns"]) == (1, None)


@pytest.mark.parametrize(
    ("end", "reward", "outcome"),
    [
        ("agent_stop", 0.9999999, "pass"),
        (None, 1, "pass"),
        ("user_stop", 0.5, "wrong"),
        ("max_steps", None, "wrong"),
        ("too_many_errors", 1.0, "wrong"),
        ("user_stop", None, "error"),
        ("infrastructure_error", 0.0, "error"),
        ("user_error", 0.0, "error"),
        ("context_window_exceeded", 0.0, "error"),
    ],
)
def test_how_a_simulation_ended_decides_its_outcome(imported, end, reward, outcome):
    status, _, [row] = imported(results([simulation(1, reward, termination_reason=end)]))
    assert (row["outcome"], status) == (outcome, 11 if outcome == "error" else 0)


def test_errored_and_missing_simulations_stay_in_view(imported, folder):
    failed = simulation(2, None, at=60, termination_reason="infrastructure_error", messages=[])
    imported(results([simulation(1), failed], num_trials=2))
    lane = read(folder / "a/summary.json")["arms"][0]["lanes"]["agentic"]
    assert (lane["planned"], lane["graded"], lane["outcomes"]) == (4, 1, {"pass": 1, "error": 1})


def test_a_result_without_a_tool_call_is_invalid_at_full_reward(imported, bench, folder):
    user_acts = [*SMALL_TALK, say("user", 1), result("user")]
    status, output, rows = imported(results(in_turn([1, 1], messages=user_acts)))
    assert (status, [row["outcome"] for row in rows]) == (10, ["invalid", "invalid"])
    assert output.count("zero-tool-calls") == 1
    assert bench("summarize", "a", "--output", "s.json")[0] == 10
    assert read(folder / "s.json")["arms"][0]["lanes"]["agentic"]["accuracy"] is None


def test_one_silent_simulation_among_others_is_counted_and_pointed_out(imported):
    status, output, _ = imported(results([simulation(1), simulation(2, at=60, messages=SMALL_TALK)]))
    assert status == 0
    assert "2/2 passed" in output
    assert "1 of the passed simulations had no tool call" in output


def test_placeholder_times_and_unrecorded_errors_are_unknown(imported, folder):
    talk = [GREETING, say("user"), say("assistant", 1), {"role": "tool", "content": "?"}]
    status, output, rows = imported(results([simulation(n, messages=talk) for n in range(3)]))
    assert status == 10
    assert "placeholders" in output
    assert "missing-field" in output
    assert {(row["started_at"], row["telemetry"]["wall_s"]) for row in rows} == {(None, None)}
    lane = read(folder / "a/summary.json")["arms"][0]["lanes"]["agentic"]
    assert (lane["passed"], lane["agentic"]["tool_call_success"]["value"]) == (3, None)


def test_overlapping_simulations_are_marked(imported, folder):
    rows = imported(results([simulation(n, at=at) for n, at in enumerate([0, 10, 20, 80])]))[2]
    assert [row["telemetry"]["contended"] for row in rows] == [True, True, True, False]
    assert read(folder / "a/manifest.json")["concurrency"] == 3


def test_only_the_sampler_is_taken_from_llm_args(imported, folder):
    arguments = {
        "api_key": "private-key",
        "api_base": "private-address",
        "temperature": 0.5,
        "seed": "private",
        "reasoning_effort": "private",
        "extra_body": {"top_k": 20, "user": "private", "chat_template_kwargs": {"enable_thinking": False}},
    }
    output = imported(results([simulation(1)], arguments))[1]
    manifest = read(folder / "a/manifest.json")
    assert manifest["request"] == {"temperature": 0.5, "top_k": 20}
    assert manifest["variants"]["variants"][0]["thinking"] is False
    assert "private" not in output + "".join(path.read_text() for path in (folder / "a").iterdir())


@pytest.mark.parametrize("named", ["tau", "tau/results.json"])
def test_the_folder_layout_gives_the_same_rows(imported, bench, folder, named):
    simulations = in_turn([1, 0, 1])
    imported(results(simulations))
    index = [{"id": each["id"]} for each in simulations]
    save(folder / "tau/results.json", results(simulations) | {"simulations": [], "simulation_index": index})
    files = [save(folder / f"tau/simulations/{each['id']}.json", each) for each in simulations]
    assert bench("import-tau2", named, "--label", "a", "--output", "b")[0] == 0
    assert (folder / "b/agentic.jsonl").read_text() == (folder / "a/agentic.jsonl").read_text()
    files[1].unlink()
    status, output = bench("import-tau2", named, "--label", "a", "--output", "c")
    assert status == 4
    assert "sim-1-0.json" in output


def test_runs_pair_by_task_and_not_by_position(imported, bench, folder):
    imported(results(in_turn([1, 1, 0, 0])))
    newer = results(in_turn([1, 1, 0, 1], tasks=[3, 2, 1, 0]))
    newer["tasks"][0]["user_scenario"]["added_later"] = None
    imported(newer, label="b")
    assert bench("summarize", "a", "b", "--baseline", "a", "--gate=significant", "--output", "s.json")[0] == 0
    lane = read(folder / "s.json")["comparisons"][0]["lanes"]["agentic"]
    assert (lane["improvements"], lane["regressions"], lane["verdict"]) == (["2", "3"], ["1"], "inconclusive")


def test_another_simulated_user_is_a_second_thing(imported, bench):
    imported(results(in_turn([1])), "--declare", "quant=Q8_0")
    imported(results(in_turn([1]), user="another"), "--declare", "quant=Q4_K_M", label="b")
    status, output = bench("summarize", "a", "b", "--baseline", "a")
    assert status == 10
    assert "user_simulator" in output


def test_the_shipped_series_anchors_a_new_build_on_its_pinned_tasks(imported, bench):
    tasks, series = [0, 1, 2, 3, 4, 5, 6, 8, 9], ("--protocol", "protocol-series-v1")
    declare = (*series, "--declare", "quant=UD-Q4_K_M", "--declare")
    assert imported(results(in_turn([1] * 9, tasks)), *declare, "runtime_commit=3653e6d")[0] == 0
    later = results(in_turn([1] * 8 + [0], tasks, at=600))
    status, output, _ = imported(later, *declare, "runtime_commit=abcdef1", label="b")
    assert status == 10
    assert "unanchored-build" in output
    status, output = bench("summarize", "a", "b", "--baseline", "a", "--gate=significant")
    assert status == 0
    assert "accuracy delta -11.1 points over 9 cases" in output


def test_importing_again_adds_no_trials_and_never_replaces_another_run(imported):
    first = imported(results(in_turn([1, 0])))[2]
    assert imported(results(in_turn([1, 0])), "--declare", "surface=gpu")[2] == first
    status, output, rows = imported(results(in_turn([1, 1])))
    assert (status, rows) == (4, first)
    assert "already holds another run" in output


@pytest.mark.parametrize(
    ("document", "args", "message"),
    [
        ([], [], "is not a tau2-bench results file"),
        (results([]), [], "holds no simulations"),
        (results([simulation(1), simulation(1, at=60)]), [], "two simulations of task 1, trial 0"),
        (results([simulation(1, True)]), [], "simulations.0.reward_info.reward"),
        (results([simulation(1, start_time="noon")]), [], "simulations.0.start_time"),
        (results([simulation(1, end_time="2020-01-01T00:00:00")]), [], "ends before it starts"),
        (results([simulation(1, start_time="0001-01-01T00:00:00+05:00")]), [], "out of range"),
        (results([simulation("\ud800")]), [], "broken escape"),
        (results([simulation(1)]) | {"tasks": [json.loads("[" * 99 + "]" * 99)]}, [], "nested over 64"),
        (results([simulation(1)]), ["--timezone", "Mars/Olympus"], "is not a time zone"),
        (results([simulation(1)]), ["--declare", "quant"], "expected KEY=VALUE"),
        (results([simulation(1)]), ["--declare", "qant=Q4"], "qant cannot be declared; try quant"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(imported, folder, document, args, message):
    status, output, _ = imported(document, *args)
    assert status == 4
    assert message in output
    assert not (folder / "a").exists()
