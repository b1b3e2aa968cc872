"""Stored answers count only for the deployment that gave them."""

import json
from contextlib import closing

import pytest

from pytest_shiftedx.records.runs import FolderLock
from tests.support.llama_server import LlamaServer
from tests.support.quiz import asked, pupil, questions, quiz
from tests.support.served import write_model
from tests.support.studies import OWN, candidate, events, statuses

JUNK = pupil(wrong=range(999))


def earlier_rows(place):
    return [
        json.loads(line) for path in place.rglob("custom.jsonl") for line in path.read_text().splitlines()
    ]


def moved(server, serve):
    return serve(JUNK, kind=LlamaServer)


def other_weights(server, serve):
    server.model, server.props["model_path"] = JUNK, "other.gguf"
    return server


def other_window(server, serve):
    server.props["default_generation_settings"] = {"n_ctx": 512}
    return server


def silently_worse(server, serve):
    server.model = pupil(wrong=range(0, 999, 2))
    return server


CHANGES = [moved, other_weights, other_window, silently_worse]


@pytest.mark.parametrize("change", CHANGES)
def test_a_cleared_label_that_now_has_another_server_is_asked_anew(bench, serve, folder, change):
    base = f"a={serve(pupil(), kind=LlamaServer, props={'model_path': 'a.gguf'}).url}"
    server = serve(pupil(), kind=LlamaServer)
    assert bench("compare", base, f"b={server.url}", *OWN)[0] == 0
    rows = earlier_rows(folder / "out" / "b")
    status, output = bench("compare", base, f"b={change(server, serve).url}", *OWN)
    assert (status, statuses(folder)) == (1, {"b": "rejected"}), output
    assert earlier_rows(folder / "out" / "earlier") == rows


def test_a_server_that_is_the_same_is_asked_only_a_few_cases_again(bench, serve, folder):
    servers = serve(pupil()), serve(pupil())
    command = "compare", f"a={servers[0].url}", f"b={servers[1].url}", *OWN
    assert bench(*command)[0] == 0
    before = [len(asked(each)) for each in servers]
    assert bench(*command)[0] == 0
    assert [len(asked(each)) for each in servers] == [count + 12 for count in before]
    assert not (folder / "out" / "earlier").exists()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_that_has_lost_one_family_of_many_is_asked_anew(bench, serve, folder, workers):
    cases = [each | {"family": f"f{number // 4}"} for number, each in enumerate(questions(64))]
    (folder / "own.json").write_text(json.dumps(cases))
    server = serve(pupil())
    command = "compare", f"a={serve(pupil()).url}", f"b={server.url}", *OWN, "--margin=0.07", f"-n{workers}"
    assert bench(*command)[0] == 0
    server.model = pupil(wrong=range(60, 64))
    assert bench(*command)[0] == 1


def test_a_server_whose_wording_varies_is_the_same(bench, serve, folder):
    server = serve(lambda body: pupil()(body).replace("0.9", f"0.{len(server.requests)}"))
    command = "compare", f"a={serve(pupil()).url}", f"b={server.url}", *OWN
    assert [bench(*command)[0], bench(*command)[0]] == [0, 0]
    assert not (folder / "out" / "earlier").exists()


def test_a_cleared_server_that_is_gone_is_not_shipped_and_keeps_its_rows(bench, serve, folder):
    base, server = f"a={serve(pupil()).url}", serve(pupil())
    assert bench("compare", base, f"b={server.url}", *OWN)[0] == 0
    assert (bench("compare", base, "b=http://127.0.0.1:9", *OWN)[0], statuses(folder)) == (1, {"b": "failed"})
    assert bench("compare", base, f"b={server.url}", *OWN)[0] == 0
    assert not (folder / "out" / "earlier").exists()


def test_a_baseline_that_got_better_is_asked_anew(bench, serve, folder):
    base = serve(pupil(wrong=range(0, 60, 4)))
    command = "compare", f"a={base.url}", f"b={serve(pupil(wrong=range(0, 60, 4))).url}", *OWN
    assert bench(*command)[0] == 0
    base.model = pupil()
    assert bench(*command)[0] == 1
    assert all(row["passed"] for row in earlier_rows(folder / "out" / "a"))


@pytest.mark.parametrize("change", ["build", "library", "arguments", "environment", "weights"])
def test_a_started_server_that_changed_is_asked_anew(bench, folder, monkeypatch, change):
    command = ["compare", write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf"), *OWN]
    assert bench(*command)[0] == 0
    program, starts = folder / "bin" / "llama-server", len(events(folder))
    if change == "build":
        program.write_text(program.read_text().replace('"$@"', '"$@" --broken'))
    elif change == "library":
        program.with_name("libggml-cpu.so").write_text("new")
    elif change == "arguments":
        command.append("--server-args=--broken")
    elif change == "environment":
        monkeypatch.setenv("LLAMA_ARG_BROKEN", "1")
    else:
        write_model(folder / "b.gguf", wrong=1)
    assert (bench(*command)[0] == 0) == (change == "library")
    assert len(events(folder)) > starts
    assert earlier_rows(folder / "out" / "earlier")


@pytest.mark.parametrize("change", CHANGES)
def test_a_gate_whose_folder_is_kept_asks_another_server_anew(run, serve, folder, change):
    base = serve(pupil(), kind=LlamaServer, props={"model_path": "a.gguf"})
    run(base, lanes=quiz(30), output="base")
    server, gate = serve(pupil(), kind=LlamaServer), ("--shiftedx-baseline=base", "--shiftedx-margin=0.2")
    assert [run(server, *gate).status, run(server, *gate).status] == [0, 0]
    assert not (folder / "run" / "earlier").exists()
    assert run(change(server, serve), *gate).status == 1
    assert len(earlier_rows(folder / "run" / "earlier")) == 30


def test_a_folder_in_use_is_refused_with_nothing_touched(bench, serve, folder):
    command = "compare", f"a={serve(lambda _: None).url}", f"b={serve(pupil()).url}", *OWN
    bench("compare", "a=http://127.0.0.1:9", *command[2:])
    before = {path: path.read_bytes() for path in (folder / "out").rglob("*.json")}
    with closing(FolderLock(folder / "out")):
        status, output = bench(*command)
    assert (status, "another run is writing here" in output) == (4, True)
    assert {path: path.read_bytes() for path in (folder / "out").rglob("*.json")} == before


@pytest.mark.parametrize("label", ["summary.json", "Earlier"])
def test_a_label_that_names_a_file_of_the_study_is_refused_first(bench, serve, folder, label):
    assert bench("compare", f"a={serve(pupil()).url}", f"{label}={serve(pupil()).url}", *OWN)[0] == 4
    assert not (folder / "out").exists()


def test_a_stored_baseline_whose_server_changed_is_not_asked_more(bench, serve, folder):
    base = serve(pupil())
    assert bench("compare", f"a={base.url}", f"b={serve(pupil()).url}", *OWN)[0] == 0
    base.model = JUNK
    args = "out", f"c={serve(pupil()).url}", "--margin=0.08", "--output=second"
    assert bench("compare", *args)[0] == 1
    assert candidate(folder, "second")["status"] == "undecided"
    assert all(row["passed"] for row in earlier_rows(folder / "second" / "a"))
