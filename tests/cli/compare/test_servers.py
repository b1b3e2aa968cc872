"""How `compare` starts, probes and stops servers, and treats those that fail."""

import itertools
import json
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from pytest_shiftedx.plugin.jobs import ask_cases
from pytest_shiftedx.run.doctor import CHECKS
from tests.support.quiz import asked, http_error, pupil, wait_for
from tests.support.served import write_model
from tests.support.server import is_probe
from tests.support.studies import OWN, decision, events, statuses


def test_a_budget_ends_in_time_with_the_command_that_goes_on(bench, serve, folder):
    stuck = True

    def slow(body):
        if stuck and len(asked(server)) > 3:
            return lambda handler: handler.rfile.read(1)
        return pupil()(body)

    server = serve(slow)
    command = ("compare", f"a={serve(pupil()).url}", f"b={server.url}", *OWN)
    status, output = bench(*command, "--budget=6s")
    assert (status, decision(folder)["pick"]) == (1, None), output
    assert decision(folder)["next"].startswith("shiftedx-bench compare a=")
    stuck = False
    assert bench(*command)[0] == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_server_is_stopped_however_the_command_ends(folder, how):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf")
    start = "import sys; from pytest_shiftedx.cli.main import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", start, "compare", *models, *OWN], stdout=subprocess.DEVNULL
    ) as process:
        wait_for(lambda: (folder / "out" / "a" / "manifest.json").exists())
        process.send_signal(how)
    wait_for(lambda: events(folder)[-1][0] == "end")
    assert process.returncode == (2 if how == signal.SIGINT else -how)


def test_a_candidate_that_errs_does_not_ship_and_a_baseline_that_errs_is_at_fault(bench, serve, folder):
    good, erring = serve(pupil()), serve(pupil(**{f"q{n}": http_error(400) for n in range(0, 60, 3)}))
    assert bench("compare", f"a={good.url}", f"b={erring.url}", *OWN)[0] == 1
    [found] = decision(folder)["candidates"]
    assert (found["status"], "server error" in found["explanation"]) == ("rejected", True)
    down = serve(lambda body: "ok" if is_probe(body) else http_error())
    assert bench("compare", f"a={good.url}", f"b={down.url}", *OWN, "--output=down")[0] == 1
    assert statuses(folder, "down") == {"b": "failed"}
    assert bench("compare", f"b={erring.url}", f"a={good.url}", *OWN, "--output=other")[0] == 11
    assert statuses(folder, "other") == {"a": "untested"}


def test_the_doctors_probes_come_first_and_one_that_fails_is_noted(bench, serve, folder):
    numbers = itertools.count()
    noisy = serve(lambda body: f"Reply {next(numbers)}" if is_probe(body) else pupil()(body))
    first = serve(pupil()).url
    status, output = bench("compare", f"a={first}", f"b={noisy.url}", *OWN)
    failed = [note.partition(".")[0] for note in decision(folder)["notes"]]
    assert (status, failed) == (0, ["b fails the probe “Greedy output repeats”"]), output
    assert bench("compare", f"a={first}", f"c={serve(pupil()).url}", *OWN)[0] == 0
    assert decision(folder)["notes"] == []


def test_a_probe_that_several_fail_is_noted_once(bench, serve, folder):
    numbers = itertools.count()
    a, b = (serve(lambda body: f"Reply {next(numbers)}" if is_probe(body) else pupil()(body)) for _ in "ab")
    bench("compare", f"a={a.url}", f"b={b.url}", *OWN)
    [note] = decision(folder)["notes"]
    assert note.startswith("Each of a, b fails the probe “Greedy output repeats”. At stake")


def test_a_key_in_the_servers_arguments_reaches_no_file_or_message(bench, folder, monkeypatch):
    monkeypatch.setenv("KEY", key := "sk-0123456789abcdef")
    serve = f"--serve=echo 'key {key}' \"{key}\" {key} | tee seen; exit 1 # {{model}} {{port}}"
    status, output = bench("compare", "a/b", "c/d", serve, "--api-key-env=KEY", *OWN)
    assert (status, (folder / "seen").read_text()) == (11, f"key {key} {key} {key}\n")
    assert key not in output + "".join(path.read_text() for path in (folder / "out").rglob("*.*"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--serve=sh say {model} {port}", "--server-args=--api-key hunter2"],
        ["--serve", "API_KEY=hunter2 sh say {model} {port}"],
    ],
)
def test_a_key_that_is_only_typed_reaches_no_file_or_message(bench, folder, arguments):
    (folder / "say").write_text('echo "key $API_KEY$4" | tee seen; cat out/b/server.log >> seen; exit 1')
    status, output = bench("compare", "a/b", "c/d", *arguments, *OWN)
    assert (status, (folder / "seen").read_text().count("key hunter2")) == (11, 1)
    assert "key [redacted]" in output
    assert "hunter2" not in output + "".join(path.read_text() for path in (folder / "out").rglob("*.*"))


def test_an_interrupt_that_pytest_takes_for_a_stop_still_ends_the_study(bench, serve, folder, monkeypatch):
    def swallowing(*arguments):
        ask_cases(*arguments)
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("pytest_shiftedx.cli.compare.progress.ask_cases", swallowing)
    later = serve(pupil())
    assert bench("compare", f"a={serve(pupil()).url}", f"b={later.url}", *OWN)[0] == 2
    assert later.requests == []


def test_every_probe_of_the_doctor_is_kept_for_each_deployment(bench, serve, folder):
    server = serve(pupil())
    bench("compare", f"a={serve(pupil()).url}", f"b={server.url}", *OWN)
    bench("doctor", f"--base-url={server.url}", "--output=doctor.json")
    kept = [json.loads((folder / name / "doctor.json").read_text()) for name in ("out/a", "out/b", ".")]
    assert [list(each["probes"]) for each in kept] == [[check.name for check in CHECKS]] * 3


@pytest.mark.parametrize(("depth", "notes"), [(0, []), (3, ["b fails the probe “Speculation is active”"])])
def test_a_draft_depth_that_drafts_nothing_is_noted(bench, serve, folder, depth, notes):
    entries = [
        {"label": label, "model": serve(pupil()).url, "declare": {"mtp_depth": str(each)}}
        for label, each in (("a", 0), ("b", depth))
    ]
    (folder / "d.json").write_text(json.dumps(entries))
    bench("compare", "--deployments=d.json", "--dialect=llama.cpp", *OWN)
    assert [note.partition(".")[0] for note in decision(folder)["notes"]] == notes


def test_a_probe_that_stalls_ends_the_probing_and_not_the_study(bench, serve, folder):
    def stalls_at_images(body):
        return (lambda handler: handler.rfile.read(1)) if "image_url" in str(body) else pupil()(body)

    server = serve(stalls_at_images)
    status, output = bench("compare", f"a={serve(pupil()).url}", f"b={server.url}", *OWN, "--timeout=2")
    assert status == 0, output
    assert "b was not probed to the end: timed out" in output
    assert not any("twenty times" in str(body) for body in server.requests)  # a later probe


def test_a_server_that_a_probe_brings_down_is_started_again(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", dies_at="image_url")
    status, output = bench("compare", *models, *OWN)
    assert status == 0, output
    assert "b was not probed to the end" in output
