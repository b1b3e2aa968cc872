import json
import resource
import signal
import threading

import pytest

from pytest_shiftedx.endpoint.http.client import Key
from tests.support.faults import stall
from tests.support.fixtures import Finished
from tests.support.quiz import (
    asked,
    http_error,
    nodeid,
    number_of,
    pupil,
    questions,
    quiz,
    start_pytest,
    wait_for,
)
from tests.support.server import is_probe
from tests.support.tokenizers import PLAIN, counter, saved_tokenizer


def options(server, folder, count):
    (folder / "quiz.json").write_text(json.dumps(questions(count)))
    return [f"--shiftedx-endpoint={server.url}", "--shiftedx-cases=quiz.json", "--shiftedx-output=run"]


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_only_missing_and_errored_cases_are_asked_again(serve, run, workers):
    first = run(serve(pupil(wrong={1}, q2=http_error())), "-k", "not q3", lanes=quiz(4))
    before = (first.path / "custom.jsonl").read_bytes()
    server = serve(pupil())
    second = run(server, *workers, lanes=quiz(4))
    assert sorted(asked(server)) == [2, 3]
    second.result.assert_outcomes(passed=3, failed=1)
    assert second.status == 1
    assert (second.path / "custom.jsonl").read_bytes().startswith(before)
    lane = second.summary["arms"][0]["lanes"]["custom"]
    assert (lane["graded"], lane["passed"], lane["retries"]) == (4, 3, 1)


def test_an_error_left_outside_the_selection_keeps_the_run_incomplete(serve, run):
    run(serve(pupil(q0=http_error())), lanes=quiz(2))
    finished = run(serve(pupil()), "-k", "q1", lanes=quiz(2))
    assert finished.status == 11
    finished.result.assert_outcomes(passed=1, errors=1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("--shiftedx-label=other", "label"),
        ("--shiftedx-request=temperature=0.7", "sampler temperature: 0 against 0.7"),
        ("--shiftedx-thinking=off", "thinking"),
        ("--shiftedx-declare=quant=Q4_K_M", "declared quant"),
        ("--shiftedx-margin=0.2", "margin"),
        ("--shiftedx-stream=off", "stream"),
        ("--shiftedx-agentic-profile=shiftedx-harness-v1", "agentic profile"),
    ],
)
def test_another_contract_is_refused(serve, run, change, named):
    first = run(serve(pupil()), "-k", "q0", lanes=quiz(2))
    before = {path: path.read_bytes() for path in first.path.iterdir()}
    server = serve(pupil())
    second = run(server, change, lanes=quiz(2))
    assert (second.status, asked(server)) == (4, [])
    assert named in second.output
    assert {path: path.read_bytes() for path in first.path.iterdir()} == before


def test_another_model_or_workload_is_refused(serve, run):
    run(serve(pupil()), lanes=quiz(2))
    assert 'model: "fake-model" against "other"' in run(serve(pupil(), name="other"), lanes=quiz(2)).output
    assert "workload: its cases have changed: q1" in run(serve(pupil()), lanes=quiz(1)).output


def test_another_chat_template_is_refused(serve, run, folder):
    lanes = {
        "context": {"cases": [{"family": "single-fact", "tokens": 512, "position": 0.5, "query": "after"}]}
    }
    for name, status in (("one", 1), ("two", 4)):
        tokenizer = saved_tokenizer(folder / name, template=name + PLAIN)
        finished = run(serve(count=counter(tokenizer)), f"--shiftedx-tokenizer={tokenizer}", lanes=lanes)
        assert finished.status == status
    assert "chat template: " in finished.output


@pytest.mark.parametrize("failing_sitting", [0, 1])
def test_a_thinking_probe_that_fails_in_one_sitting_changes_nothing(serve, run, failing_sitting):
    def count(body):
        return 20 + bool(body.get("chat_template_kwargs", {}).get("enable_thinking"))

    def flaky(body):
        return http_error() if is_probe(body) and "chat_template_kwargs" in body else pupil()(body)

    servers = [serve(flaky if sitting == failing_sitting else pupil(), count=count) for sitting in range(3)]
    for number, server in enumerate(servers):
        finished = run(server, "-k", f"q{number}", lanes=quiz(3))
        assert finished.status == 0
    switches = [body.get("chat_template_kwargs") for server in servers for body in server.case_requests]
    assert (
        switches == [{"enable_thinking": True, "reasoning_effort": "medium"} if failing_sitting else None] * 3
    )
    assert finished.manifest["probes"]["thinking-switch"]["answer"] == "yes"


def test_a_plugin_that_reruns_failures_gets_no_second_answer(serve, run, pytester):
    pytester.makeconftest(
        """
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item, nextitem):
            runtestprotocol(item, log=True, nextitem=nextitem)
        """
    )
    server = serve(pupil(wrong={1}))
    finished = run(server, lanes=quiz(2))
    assert asked(server) == [0, 1]
    assert [row["outcome"] for row in finished.rows] == ["pass", "wrong"]


@pytest.mark.parametrize("baseline", ["run", "run/custom.jsonl"])
def test_a_run_is_not_its_own_baseline(serve, run, baseline):
    run(serve(pupil()), lanes=quiz(2))
    finished = run(serve(pupil()), f"--shiftedx-baseline={baseline}", lanes=quiz(2))
    assert finished.status == 4
    assert "both the baseline and the output" in finished.output


def test_declarations_that_the_protocol_requires_need_not_be_repeated(serve, run, folder):
    protocol = {"name": "strict", "extends": "protocol-v1", "required": {"declarations": ["quant"]}}
    (folder / "strict.json").write_text(json.dumps(protocol))
    strict = "--shiftedx-protocol=strict.json"
    assert run(serve(pupil()), strict, lanes=quiz(2)).status == 10
    assert run(serve(pupil()), strict, "--shiftedx-declare=quant=Q4_0", "-k", "q0", lanes=quiz(2)).status == 0
    finished = run(serve(pupil()), strict, lanes=quiz(2))
    assert (finished.status, finished.manifest["declared"]) == (0, {"quant": "Q4_0"})


def test_more_trials_extend_a_run(serve, run):
    run(serve(pupil()), lanes=quiz(2))
    server = serve(pupil())
    finished = run(server, "--shiftedx-trials=2", lanes=quiz(2))
    assert asked(server) == [0, 1]
    assert finished.summary["arms"][0]["lanes"]["custom"]["graded"] == 4


def test_a_rerun_by_id_cannot_improve_a_score(serve, run, folder, bench):
    first = run(serve(pupil(wrong={1})), lanes=quiz(2))
    before = first.rows
    assert run(serve(pupil()), nodeid("q1"), lanes=quiz(2)).status == 0
    [rerun] = folder.glob("run-rerun-*")
    assert first.rows == before
    assert Finished(None, rerun).manifest["diagnostic"]
    bench("summarize", "run", rerun, "--output", "both.json")
    arms = json.loads((folder / "both.json").read_text())["arms"]
    assert [(arm["diagnostic"], arm["lanes"]["custom"]["accuracy"]) for arm in arms] == [
        (False, 0.5),
        (True, 1),
    ]


def test_a_diagnostic_run_stays_so_until_its_workload_is_complete(serve, run):
    assert run(serve(pupil()), nodeid("q1"), lanes=quiz(3)).manifest["diagnostic"]
    assert run(serve(pupil()), "-k", "q0", lanes=quiz(3)).manifest["diagnostic"]
    assert not run(serve(pupil()), lanes=quiz(3)).manifest["diagnostic"]


def test_a_single_file_run_resumes(serve, run, folder):
    run(serve(pupil()), "-k", "q0", lanes=quiz(2), output="out/a.b.jsonl")
    server = serve(pupil())
    run(server, lanes=quiz(2), output="out/a.b.jsonl")
    assert asked(server) == [1]
    names = {path.name for path in (folder / "out").iterdir()}
    assert names == {
        "a.b.jsonl",
        "a.b.manifest.json",
        "a.b.summary.json",
        "a.b.stored-workload.json",
        "a.b.report.html",
    }


def test_without_an_output_each_run_gets_a_new_folder(serve, pytester, folder):
    arguments = options(serve(pupil(), name="../up"), folder, 1)[:2]
    for _ in range(2):
        pytester.runpytest(*arguments, "--shiftedx-label=../q 4")
    assert [path.name[:4] for path in (folder / "results").iterdir()] == ["q-4-", "q-4-"]


def test_a_file_that_is_not_ours_is_never_appended_to(serve, run, folder):
    (folder / "mine.jsonl").write_text('{"id": 1}\n')
    assert run(serve(pupil()), lanes=quiz(1), output="mine.jsonl").status == 4
    assert (folder / "mine.jsonl").read_text() == '{"id": 1}\n'


@pytest.mark.parametrize("kept", [0, 1, 40, -1])
def test_a_row_torn_at_any_byte_costs_that_row_alone(serve, run, kept):
    ledger = run(serve(pupil()), lanes=quiz(3)).path / "custom.jsonl"
    *whole, last = ledger.read_bytes().splitlines(keepends=True)
    ledger.write_bytes(b"".join(whole) + last[:kept])
    server = serve(pupil())
    finished = run(server, lanes=quiz(3))
    assert asked(server) == ([] if kept == -1 else [2])
    assert [row["case_id"] for row in finished.rows] == ["q0", "q1", "q2"]


def test_rows_with_other_line_ends_are_never_taken_for_a_torn_one(serve, run):
    ledger = run(serve(pupil()), "-k", "not q2", lanes=quiz(3)).path / "custom.jsonl"
    ledger.write_bytes(saved := ledger.read_bytes().replace(b"\n", b"\r"))
    assert run(serve(pupil()), lanes=quiz(3)).status == 4
    assert ledger.read_bytes() == saved


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"telemetry": {"wall_s": 1e308}}, "telemetry.wall_s"),
        ({"telemetry": {"prompt_tokens": 10**400}}, "telemetry.prompt_tokens"),
        ({"ended_at": "9999-12-31T23:59:59-12:00"}, "ended_at: the year 9999"),
    ],
)
def test_an_absurd_value_in_a_row_is_named(serve, run, bench, change, named):
    finished = run(serve(pupil()), lanes=quiz(1))
    (finished.path / "custom.jsonl").write_text(json.dumps(finished.rows[0] | change) + "\n")
    status, output = bench("summarize", "run")
    assert status == 4
    assert f"custom.jsonl, line 1: is not a row: {named}" in output


def test_a_damaged_row_in_the_middle_is_named(serve, run):
    ledger = run(serve(pupil()), lanes=quiz(3)).path / "custom.jsonl"
    ledger.write_text(ledger.read_text().replace('"case_id":"q1"', '"case_id":'))
    finished = run(serve(pupil()), lanes=quiz(3))
    assert finished.status == 4
    assert "custom.jsonl, line 2" in finished.output


@pytest.mark.parametrize(("signum", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 2)])
def test_a_killed_run_holds_its_folder_until_it_dies_and_then_resumes(
    serve, pytester, folder, signum, status
):
    released = threading.Event()
    server = serve(lambda body: (number_of(body) != 3 or released.wait(60)) and pupil()(body))
    arguments = options(server, folder, 6)
    with start_pytest(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for(lambda: 3 in asked(server))
        rival = pytester.runpytest(*arguments)
        process.send_signal(signum)
        process.communicate()
    released.set()
    assert (rival.ret, process.returncode) == (4, status)
    assert "another run is writing" in rival.stderr.str()
    assert pytester.runpytest(*arguments).ret == 0
    assert asked(server) == [0, 1, 2, 3, 3, 4, 5]
    assert len(Finished(None, folder / "run").rows) == 6


def test_the_whole_traceback_of_an_interrupted_run_holds_no_key(serve, folder, monkeypatch):
    monkeypatch.setenv("DEMO_KEY", key := "sk-" + "q7Zr" * 8)
    server = serve(pupil(q0=stall))
    arguments = [*options(server, folder, 1), "--shiftedx-api-key-env=DEMO_KEY", "--full-trace", "-l", "-vv"]
    with start_pytest(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for(lambda: asked(server))
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert "headers = {" in output
    assert key[:10] not in output + repr(Key("DEMO_KEY").headers)


def test_a_full_disk_stops_the_run_with_a_ledger_that_resumes(serve, pytester, folder):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (36_000, 36_000))

    server = serve(pupil())
    arguments = options(server, folder, 60)
    with start_pytest(*arguments, preexec_fn=small_disk) as process:
        output = process.stdout.read()
    assert process.returncode == 11
    assert "custom.jsonl: cannot be written" in output
    assert "Traceback" not in output
    assert pytester.runpytest(*arguments).ret == 0
    assert len(asked(server)) == 61
    assert len(Finished(None, folder / "run").rows) == 60


def test_an_unwritable_output_is_refused_before_any_request(serve, run, folder):
    (folder / "file").touch()
    server = serve(pupil())
    finished = run(server, lanes=quiz(1), output="file/run")
    assert (finished.status, server.requests) == (4, [])
    assert "cannot be written" in finished.output
