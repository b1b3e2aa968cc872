import json

import pytest

from tests.support.agents import HARNESS, vague
from tests.support.records import make_run, save_run


def test_trials_are_summed_by_family_and_profiles_stay_apart(serve, run, bench, folder):
    server = serve(lambda body: vague(body) or "ok")
    for name, profile in (("baseline", "baseline"), ("shiftedx-harness", HARNESS)):
        for trial in (1, 2):
            options = f"--shiftedx-agentic-profile={profile}"
            run(server, options, lanes={"agentic": {}}, output=f"results/{name}-{trial}.jsonl")
    ledgers = sorted((folder / "results").glob("*.jsonl"))

    status, printed = bench("summarize-agentic", *ledgers, "--output", "results/agentic-trials.json")

    text = (folder / "results/agentic-trials.json").read_text()
    plain, steered = json.loads(text)["arms"]
    assert (status, plain["profile"], steered["profile"]) == (0, "baseline", HARNESS)
    assert (plain["overall"]["passed"], plain["overall"]["graded"]) == (0, 4)
    assert {name: each["passed"] for name, each in steered["families"].items()} == {
        "recovery": 0,
        "repair": 2,
    }
    assert steered["families"]["repair"]["figures"]["projected_passes"] == 2
    assert steered["overall"]["trials"]["pass_k"] == {"1": 0.5, "2": 0.5}
    assert [(trial["passed"], trial["graded"]) for trial in steered["by_trial"]] == [(1, 2), (1, 2)]
    assert "2 projected" in printed and "model and the harness together" in printed
    assert not any(raw in text + printed for raw in ("All done", "Admin port", "transcript"))


@pytest.mark.parametrize(("letters", "status"), [("PW", 0), ("PE", 11), ("PI", 10), ("SS", 1)])
def test_the_exit_status_is_the_usual_one(bench, folder, letters, status):
    save_run(make_run(agentic=letters, quality="E"), folder / "run")
    assert bench("summarize-agentic", "run")[0] == status


def test_a_runs_gate_is_left_to_summarize(bench, folder):
    run = make_run(agentic="PW")
    run.manifest.limits.min_accuracy = 0.9
    save_run(run, folder / "run")
    assert bench("summarize", "run")[0] == 1
    assert bench("summarize-agentic", "run")[0] == 0


def test_a_void_lane_shows_no_mean(bench, folder):
    silent = {"telemetry": {"tool_call_messages": 0}, "metadata": {"needs_call": True}}
    save_run(make_run(agentic="PP", row=silent), folder / "run")
    status, printed = bench("summarize-agentic", "run", "--output", "out.json")
    [arm] = json.loads((folder / "out.json").read_text())["arms"]
    assert status == 10 and "zero-tool-calls" in printed and "2/2" not in printed
    assert arm["overall"]["accuracy"] is arm["overall"]["figures"] is arm["by_trial"][0]["accuracy"] is None


def test_a_run_without_the_lane_is_refused(bench, folder):
    save_run(make_run(quality="P"), folder / "run")
    status, printed = bench("summarize-agentic", "run")
    assert status == 4 and "agentic lane" in printed


@pytest.mark.parametrize("name", ["agentic.jsonl", "manifest.json"])
def test_the_output_never_replaces_a_run(bench, folder, name):
    before = (save_run(make_run(agentic="P"), folder / "run") / name).read_bytes()
    assert bench("summarize-agentic", "run", "--output", f"run/{name}")[0] == 4
    assert (folder / "run" / name).read_bytes() == before
