"""Mistakes in the arguments of `compare`, and changes that would mix two studies."""

import json

import pytest

from tests.support.quiz import pupil, questions
from tests.support.served import missing, write_model
from tests.support.studies import OWN, POOL, QUICK, statuses


def test_pytest_options_in_the_environment_do_not_reach_a_study(bench, serve, folder, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-x -k unit")
    base, bad = serve(pupil()), serve(pupil(wrong=range(0, 60, 2)))
    assert bench("compare", f"a={base.url}", f"b={bad.url}", *OWN)[0] == 1
    assert statuses(folder) == {"b": "rejected"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.gguf"], "at least one candidate"),
        (["a=http://127.0.0.1:9", "b=http://127.0.0.1:9/v1/"], "at least one candidate"),
        (["a.gguf", "nowhere.gguf"], "no such file"),
        (["pool.json.gguf", "a.gguf"], "not a GGUF file"),
        (["a.gguf", "part-00001-of-00002.gguf"], "part-00002-of-00002.gguf is missing"),
        (["a.gguf", "some-model"], "--serve"),
        (["x=a.gguf", "x=b.gguf"], "two deployments are labelled x"),
        (["a.gguf", "b.gguf", "--serve=serve {model}"], "{port}"),
        (["a.gguf", "b.gguf", "--budget=30"], "with its unit"),
        (["a.gguf", "b.gguf", "--margin=5"], "--margin"),
        (["a.gguf", "b.gguf", "--config=none"], "--cases"),
        (["a.gguf", "b.gguf", "--config=verdict-v9"], "did you mean"),
        (["a.gguf", "b.gguf", "--config=drift-v2"], "drift alone"),
        (["a.gguf", "b.gguf", "--cases=nowhere.csv"], "nowhere.csv"),
        (["a.gguf", "b.gguf", "--trials=none"], "trials"),
        (["a.gguf", "http://127.0.0.1:9", "--prefer=size"], "not known"),
        (["a.gguf", "http://127.0.0.1:9", "--card=README.md"], "no hash"),
        (["a.gguf", "--deployments=two.json"], "confounded"),
    ],
)
def test_a_mistake_is_refused_before_any_model_loads(bench, folder, arguments, message):
    write_model(folder / "a.gguf", "F16")
    write_model(folder / "b.gguf")
    write_model(folder / "part-00001-of-00002.gguf")
    (folder / "pool.json.gguf").write_text("{}")
    (folder / "two.json").write_text(
        json.dumps([{"name": "c", "model": "b.gguf", "server_args": ["-ctk", "q8_0"]}])
    )
    status, output = bench("compare", *arguments)
    assert status == 4, output
    assert message in output
    assert not (folder / "servers.log").exists() and not (folder / "results").exists()


def test_a_folder_is_not_mixed_with_another_study(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    bench("compare", *models, *OWN)
    status, output = bench("compare", *models, *OWN, "--margin=0.3")
    assert status == 4
    assert "margin: 0.2 against 0.3" in output


def test_a_config_that_was_edited_is_another_study(bench, serve, folder):
    command = ("compare", f"a={serve(missing(0)).url}", f"b={serve(missing(1)).url}", *QUICK)
    assert bench(*command)[0] == 1
    (folder / "pool.json").write_text(json.dumps(POOL | {"seed": 4}))
    status, output = bench(*command)
    assert status == 4, output
    assert "hash of the workload" in output


def test_a_decision_does_not_outlive_the_cases_that_it_was_made_on(bench, serve, folder):
    command = ("compare", f"a={serve(pupil()).url}", f"b={serve(pupil()).url}", *OWN)
    assert bench(*command)[0] == 0
    (folder / "own.json").write_text(json.dumps([each | {"expected": "new"} for each in questions(60)]))
    status, output = bench(*command)
    assert status == 4, output
    assert "cases have changed" in output


def test_cases_that_a_plain_run_never_got_are_a_mistake_and_reject_nothing(bench, serve, run, folder):
    run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old")
    (folder / "own.json").write_text(json.dumps(questions(61)))
    status, output = bench("compare", "run", f"new={serve(pupil()).url}", "--cases=own.json")
    assert status == 4, output
    assert "changed since old answered them: q60" in output
