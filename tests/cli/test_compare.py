import hashlib
import itertools
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_shiftedx import load_run
from pytest_shiftedx.cli.front import run_plugin
from tests.support.mtplx import MtplxServer
from tests.support.quiz import asked, http_error, pupil, questions, wait_for
from tests.support.served import missing, write_model
from tests.support.server import is_probe

LEVELS = [1, 2, 3, 4, 5]
POOL = {
    "seed": 3,
    "lanes": {
        "quality": {"revision": 2, "per_level": 8, "levels": {"sums": LEVELS, "lookup": LEVELS}},
        "tools": {"revision": 2, "per_level": 8, "levels": {"call-arguments": LEVELS}},
    },
}
QUICK = ("--config=pool.json", "--margin=0.2", "--output=out")
OWN = ("--config=none", "--cases=own.json", "--margin=0.2", "--output=out")


@pytest.fixture(autouse=True)
def files(folder, monkeypatch):
    (folder / "pool.json").write_text(json.dumps(POOL))
    (folder / "own.json").write_text(json.dumps(questions(60)))
    (folder / "bin").mkdir()
    checkout = Path(__file__).parents[2]
    script = f'#!/bin/sh\nPYTHONPATH="{checkout}" exec "{sys.executable}" -m tests.support.served "$@"\n'
    (folder / "bin" / "llama-server").write_text(script)
    (folder / "bin" / "llama-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")


def decision(folder, name="out"):
    return json.loads((folder / name / "summary.json").read_text())["decision"]


def statuses(folder, name="out"):
    return {each["label"]: each["status"] for each in decision(folder, name)["candidates"]}


def events(folder):
    return [line.split() for line in (folder / "servers.log").read_text().splitlines()]


def test_the_smallest_that_clears_is_picked_with_one_server_at_a_time(bench, folder):
    write_model(folder / "m-BF16.gguf", "BF16", 8000)
    write_model(folder / "m-Q8_0.gguf", "Q8_0", 4000)
    write_model(folder / "m-Q6_K.gguf", "Q6_K", 3000)
    write_model(folder / "m-Q3_K_M.gguf", "Q3_K_M", 2000, crashes=True)
    write_model(folder / "m-Q2_K.gguf", "Q2_K", 1000, wrong=1)
    (folder / "README.md").write_bytes(b"# Mine\r\n")
    command = ("compare", "m-BF16.gguf", *sorted(path.name for path in folder.glob("m-*.gguf")), *QUICK)
    status, output = bench(*command, "--card=README.md")
    assert (status, "Ship Q6_K" in output) == (0, True), output
    assert statuses(folder) == {"Q2_K": "rejected", "Q3_K_M": "failed", "Q6_K": "cleared", "Q8_0": "untested"}
    found = decision(folder)
    assert "unknown tensor type" in found["candidates"][1]["reasons"][0]
    assert "unknown tensor type" in (folder / "out" / "Q3_K_M" / "server.log").read_text()
    assert [event for event, *_ in events(folder)] == ["start", "end"] * (len(events(folder)) // 2)

    baseline, picked = load_run("out/BF16"), load_run("out/Q6_K")
    assert picked.manifest.declared == {"quant": "Q6_K", "model": "Demo", "kv_cache": "f16"}
    assert len({row.key for row in baseline.rows}) == len(baseline.rows) < 2 * len(picked.rows)
    pilot = {
        row.case_hash for place in (folder / "out/BF16/pilot").glob("*/") for row in load_run(place).rows
    }
    assert (len(pilot), pilot & {case.case_hash for case in baseline.manifest.plan}) == (15, set())

    card = (folder / "README.md").read_bytes()
    assert card.startswith(b"# Mine\r\n")
    assert hashlib.sha256((folder / "m-Q6_K.gguf").read_bytes()).hexdigest().encode() in card
    assert str(folder).encode() not in card

    assert bench("summarize", "out", "--output=again.json")[0] == 0
    assert (folder / "again.json").read_text() == (folder / "out" / "summary.json").read_text()
    before = events(folder)
    assert (bench(*command)[0], events(folder)) == (0, before)


def test_a_case_of_a_study_is_rerun_by_its_node_id(bench, folder, pytester):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    run = load_run("out/b")
    outcomes = pytester.runpytest(*run.manifest.rerun_options, run.rows[0].nodeid).parseoutcomes()
    assert (outcomes.get("failed"), outcomes.get("passed")) == (1, None)


def test_pytest_options_in_the_environment_do_not_reach_a_study(bench, serve, folder, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-x -k unit")
    base, bad = serve(pupil()), serve(pupil(wrong=range(0, 60, 2)))
    assert bench("compare", f"a={base.url}", f"b={bad.url}", *OWN)[0] == 1
    assert statuses(folder) == {"b": "rejected"}


def test_urls_are_tried_in_order_and_a_finished_folder_is_a_later_baseline(bench, serve, folder):
    servers = [serve(pupil()), serve(pupil(wrong=range(0, 60, 2))), serve(pupil()), serve(pupil())]
    base, bad, good, later = (
        f"{label}={server.url}#fake-model" for label, server in zip("abcd", servers, strict=True)
    )
    assert bench("compare", base, bad, good, later, *OWN)[0] == 0
    assert (statuses(folder), servers[3].requests) == ({"b": "rejected", "c": "cleared", "d": "untested"}, [])
    assert bench("compare", base, bad, good, later, *OWN, "--all")[0] == 0
    assert (decision(folder)["pick"], statuses(folder)["d"]) == ("c", "cleared")
    assert bench("compare", "out/a", later, "--margin=0.1", "--output=next")[0] == 0
    numbers = asked(servers[0])[1:]  # after the drift's one own prompt
    assert len(numbers) == len(set(numbers)) > len(asked(servers[2]))


def test_a_study_of_files_is_a_later_baseline(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    status, output = bench("compare", "out", write_model(folder / "c.gguf"), "--margin=0.2", "--output=next")
    assert (status, "Ship c" in output) == (0, True), output


def test_a_later_study_gets_a_folder_of_its_own_unless_it_names_the_first(bench, folder):
    options = "--config=pool.json", "--margin=0.2"
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *options)[0] == 1
    [first] = folder.glob("results/*")
    later = ("compare", first, write_model(folder / "c.gguf"), "--margin=0.2")
    assert bench(*later)[0] == bench(*later)[0] == 0
    assert (len(list(folder.glob("results/*"))), statuses(folder, first)) == (2, {"b": "rejected"})
    assert (bench(*later, f"--output={first}")[0], statuses(folder, first)) == (0, {"c": "cleared"})


def test_another_stored_run_with_the_same_label_is_another_baseline(bench, serve, run):
    for output in ("one", "two"):
        run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old", output=output)
    rest = f"new={serve(pupil()).url}", "--margin=0.2", "--output=out"
    assert bench("compare", "one", *rest)[0] == 0
    status, output = bench("compare", "two", *rest)
    assert (status, "has another run as its baseline" in output) == (4, True)


def test_a_plain_run_is_a_baseline_that_is_not_asked_again(bench, serve, run, folder):
    run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old")
    status, output = bench("compare", "run", f"new={serve(pupil()).url}", "--margin=0.2", "--output=out")
    assert (status, decision(folder)["pick"]) == (0, "new"), output


def test_when_the_cases_run_out_it_says_so_and_added_cases_go_on(bench, serve, folder):
    (folder / "own.json").write_text(json.dumps(questions(8)))
    command = ("compare", f"a={serve(pupil()).url}", f"b={serve(pupil()).url}", *OWN)
    status, output = bench(*command)
    assert (status, decision(folder)["next"], "The cases ran out" in output) == (1, None, True)
    (folder / "own.json").write_text(json.dumps(questions(60)))
    assert bench(*command)[0] == 0


def test_a_critical_case_of_ones_own_rejects_before_the_test(bench, serve, folder):
    (folder / "own.json").write_text(
        json.dumps([each | {"critical": each["id"] == "q7"} for each in questions(9)])
    )
    broken = serve(lambda body: "no" if "Question 7" in str(body) else missing(0)(body))
    assert (
        bench("compare", f"a={serve(missing(0)).url}", f"b={broken.url}", *QUICK, "--cases=own.json")[0] == 1
    )
    [found] = decision(folder)["candidates"]
    assert (found["status"], found["pairs"], "q7" in found["reasons"][0]) == ("rejected", 0, True)


def test_deployments_that_differ_in_their_cache_get_a_check_on_long_prompts(bench, folder):
    write_model(folder / "m.gguf")
    (folder / "d.csv").write_text(
        "Label;Model;Server args\nfull;m.gguf;\nq4;m.gguf;-ctk q4_0\nq8;m.gguf;-ctk q8_0\n"
    )
    status, output = bench("compare", "--deployments=d.csv", *OWN)
    assert (status, statuses(folder)) == (0, {"q4": "rejected", "q8": "cleared"}), output
    assert "recall" in decision(folder)["candidates"][0]["explanation"]


def test_variants_are_compared_with_their_parent(bench, serve, folder):
    server = serve(lambda body: pupil(wrong=range(60) if body["depth"] == 3 else ())(body), kind=MtplxServer)
    status, output = bench(
        "compare", server.url, "--variants=mtplx-parity-v1", "--stream=off", "--prefer=speed", *OWN
    )
    assert (status, statuses(folder)) == (0, {"d3": "rejected", "d2": "cleared", "d1": "undecided"}), output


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


def test_a_candidate_that_errs_has_failed_and_a_baseline_that_errs_is_at_fault(bench, serve, folder):
    good, erring = serve(pupil()), serve(pupil(**{f"q{n}": http_error(400) for n in range(0, 60, 3)}))
    assert bench("compare", f"a={good.url}", f"b={erring.url}", *OWN)[0] == 1
    [found] = decision(folder)["candidates"]
    assert (found["status"], found["delta"], found["recovery"]) == ("failed", 0, 1)
    assert bench("compare", f"b={erring.url}", f"a={good.url}", *OWN, "--output=other")[0] == 11
    assert statuses(folder, "other") == {"a": "untested"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.gguf"], "at least one candidate"),
        (["a=http://127.0.0.1:9", "b=http://127.0.0.1:9/v1/"], "at least one candidate"),
        (["a.gguf", "nowhere.gguf"], "no such file"),
        (["pool.json.gguf", "a.gguf"], "not a GGUF file"),
        (["a.gguf", "part-00001-of-00002.gguf"], "part-00002-of-00002.gguf is missing"),
        (["a.gguf", "owner/model"], "--serve"),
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
    assert (status, message in output) == (4, True), output
    assert not (folder / "servers.log").exists() and not (folder / "results").exists()


def test_a_folder_is_not_mixed_with_another_study_or_another_file(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    bench("compare", *models, *OWN)
    status, output = bench("compare", *models, *OWN, "--margin=0.3")
    assert (status, "margin: 0.2 against 0.3" in output) == (4, True)
    write_model(folder / "b.gguf", wrong=0)
    status, output = bench("compare", *models, *OWN)
    assert (status, "has changed" in output) == (4, True)


def test_a_config_that_was_edited_is_another_study(bench, serve, folder):
    command = ("compare", f"a={serve(missing(0)).url}", f"b={serve(missing(1)).url}", *QUICK)
    assert bench(*command)[0] == 1
    (folder / "pool.json").write_text(json.dumps(POOL | {"seed": 4}))
    status, output = bench(*command)
    assert (status, "hash of the config" in output) == (4, True), output


def test_the_doctors_probes_come_first_and_one_that_fails_is_noted(bench, serve, folder):
    numbers = itertools.count()
    noisy = serve(lambda body: f"Reply {next(numbers)}" if is_probe(body) else pupil()(body))
    status, output = bench("compare", f"a={serve(pupil()).url}", f"b={noisy.url}", *OWN)
    failed = [note.partition(".")[0] for note in decision(folder)["notes"]]
    assert (status, failed) == (0, ["b fails the probe “Greedy output repeats”"]), output


def test_a_copy_of_the_baseline_is_not_cleared(bench, folder):
    assert bench("compare", write_model(folder / "a.gguf"), write_model(folder / "b.gguf"), *OWN)[0] == 1
    assert (decision(folder)["next"], "a copy" in decision(folder)["candidates"][0]["explanation"]) == (
        None,
        True,
    )


def test_a_key_in_the_servers_arguments_reaches_no_file_or_message(bench, folder, monkeypatch):
    monkeypatch.setenv("KEY", key := "sk-0123456789abcdef")
    serve = f"--serve=echo 'key {key}' \"{key}\" {key} | tee seen; exit 1 # {{model}} {{port}}"
    status, output = bench("compare", "a/b", "c/d", serve, "--api-key-env=KEY", *OWN)
    assert (status, (folder / "seen").read_text()) == (11, f"key {key} {key} {key}\n")
    assert key not in output + "".join(path.read_text() for path in (folder / "out").rglob("*.*"))


def test_a_pilot_that_got_only_errors_is_asked_again(bench, serve):
    is_down = True
    base = serve(lambda body: http_error(400) if is_down and not is_probe(body) else missing(0)(body))
    command = ("compare", f"a={base.url}", f"b={serve(missing(0)).url}", *QUICK)
    assert bench(*command)[0] == 11
    is_down = False
    assert bench(*command)[0] == 0


def test_an_error_of_the_baseline_past_the_first_block_is_mended(bench, serve, folder):
    is_down = True
    base = serve(lambda body: http_error(400) if is_down and len(asked(base)) > 30 else pupil()(body))
    good, bad = (f"{label}={serve(pupil(wrong=range(count))).url}" for label, count in (("b", 0), ("c", 60)))
    assert bench("compare", f"a={base.url}", good, *OWN, "--margin=0.1")[0] == 11
    is_down = False
    assert bench("compare", f"a={base.url}", bad, good, *OWN, "--margin=0.1")[0] == 0


def test_a_candidate_that_joins_after_cases_were_added_is_decided(bench, serve, folder):
    base, bad, good = (
        f"{label}={serve(pupil(wrong=wrong)).url}"
        for label, wrong in (("a", ()), ("b", range(99)), ("c", ()))
    )
    assert bench("compare", base, bad, *OWN)[0] == 1
    (folder / "own.json").write_text(json.dumps(questions(90)))
    assert bench("compare", base, bad, good, *OWN)[0] == 0


def test_a_decision_does_not_outlive_the_cases_that_it_was_made_on(bench, serve, folder):
    command = ("compare", f"a={serve(pupil()).url}", f"b={serve(pupil()).url}", *OWN)
    assert bench(*command)[0] == 0
    status, output = bench(*command)
    assert (status, "Nothing was asked" in output) == (0, True)
    (folder / "own.json").write_text(json.dumps([each | {"expected": "new"} for each in questions(60)]))
    status, output = bench(*command)
    assert (status, "cases have changed" in output) == (4, True), output


def test_a_stored_baseline_whose_file_was_replaced_is_not_served(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    write_model(folder / "a.gguf", "F16", wrong=1)
    before = len(events(folder))
    bench("compare", "out", write_model(folder / "c.gguf"), "--margin=0.1", "--output=next")
    assert {name for _, name, _ in events(folder)[before:]} == {"c.gguf"}


def test_the_cases_that_would_settle_it_are_counted_as_cases_and_not_groups(bench, serve, folder):
    grouped = [each | {"group": f"g{number // 3}"} for number, each in enumerate(questions(30))]
    (folder / "own.json").write_text(json.dumps(grouped))
    bench("compare", f"a={serve(pupil()).url}", f"b={serve(pupil(wrong=[1])).url}", *OWN)
    assert decision(folder)["candidates"][0]["explanation"].endswith("about 42 more would settle it")


def test_an_interrupt_that_pytest_takes_for_a_stop_still_ends_the_study(bench, serve, folder, monkeypatch):
    def swallowing(*arguments):
        status = run_plugin(*arguments)
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return status

    monkeypatch.setattr("pytest_shiftedx.cli.compare.progress.run_plugin", swallowing)
    later = serve(pupil())
    assert bench("compare", f"a={serve(pupil()).url}", f"b={later.url}", *OWN)[0] == 2
    assert later.requests == []


def test_cases_that_were_added_for_one_candidate_do_not_reject_the_next(bench, serve, folder):
    (folder / "own.json").write_text(json.dumps(questions(8)))
    command = ("compare", *(f"{label}={serve(pupil()).url}" for label in "abc"), *OWN)
    assert bench(*command)[0] == 1
    (folder / "own.json").write_text(json.dumps(questions(60)))
    assert (bench(*command)[0], statuses(folder)) == (0, {"b": "cleared", "c": "undecided"})
    assert (bench(*command, "--all")[0], statuses(folder)) == (0, {"b": "cleared", "c": "cleared"})


def test_cases_that_a_plain_run_never_got_are_a_mistake_and_reject_nothing(bench, serve, run, folder):
    run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old")
    (folder / "own.json").write_text(json.dumps(questions(61)))
    status, output = bench("compare", "run", f"new={serve(pupil()).url}", "--cases=own.json")
    assert (status, "changed since old answered them: q60" in output) == (4, True), output


def test_a_baseline_that_cut_a_prompt_short_is_asked_again_once_it_is_mended(bench, serve, folder):
    window, long = 2050, {"id": "long", "prompt": "word " * 8000, "expected": "a", "critical": True}
    (folder / "own.json").write_text(json.dumps([*questions(60), long]))
    base = serve(pupil(), count=lambda body: min(len(str(body["messages"])) // 4, window))
    command = ("compare", f"a={base.url}", f"b={serve(pupil()).url}", *OWN)
    assert bench(*command)[0] == 10
    window = 32768
    assert bench(*command)[0] == 0


def test_an_error_in_the_pilot_gets_another_try_before_it_counts_as_a_miss(bench, serve, folder):
    errors = [http_error(400)]
    base = serve(lambda body: errors.pop() if errors and not is_probe(body) else missing(0)(body))
    bench("compare", f"a={base.url}", f"b={serve(missing(1)).url}", *QUICK)
    assert [part["pilot_passed"] for part in decision(folder)["mix"]] == [5, 5, 5]
