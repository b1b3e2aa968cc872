import json
from xml.etree import ElementTree

import pytest

from tests.support.quiz import asked, http_error, nodeid, number_of, pupil, quiz

CUT_OFF = {"content": "Let me think", "finish_reason": "length"}


def junit(folder):
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {case.get("name"): next((child.tag for child in case), "passed") for case in cases}


def test_a_good_run_leaves_its_files_and_a_scorecard(serve, run):
    finished = run(
        serve(pupil(), name="models/demo-q4.gguf"), "--shiftedx-declare=Surface=gpu", lanes=quiz(2)
    )
    assert finished.status == 0
    names = {path.name for path in finished.path.iterdir()}
    assert names == {"custom.jsonl", "manifest.json", "summary.json", "report.html", "stored-workload.json"}
    manifest, row = finished.manifest, finished.rows[0]
    assert (manifest["model"], manifest["label"]) == ("models/demo-q4.gguf", "demo-q4")
    assert manifest["request"] == {"temperature": 0, "top_p": 1, "max_tokens": 4096}
    assert manifest["declared"] == {"surface": "GPU"}
    assert manifest["started_at"] <= row["started_at"] <= row["ended_at"] <= manifest["ended_at"]
    assert "Question" not in json.dumps(manifest)
    assert (row["outcome"], row["passed"], row["confidence"]) == ("pass", True, 0.9)
    assert (row["run_id"], row["variant"], row["trial"]) == (manifest["run_id"], "default", 1)
    assert row["telemetry"]["cached_tokens"] is None
    assert finished.summary["arms"][0]["lanes"]["custom"]["accuracy"] == 1
    finished.result.stdout.fnmatch_lines(["*= shiftedx =*", "*custom*2/2*", "run: run", "*2 passed*"])


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_the_terminal_junit_and_the_ledger_agree(serve, run, folder, workers):
    model = pupil(wrong={1}, q2="Hmm.", q3=CUT_OFF, q4=http_error())
    finished = run(serve(model), "--junitxml=junit.xml", *workers, lanes=quiz(5))
    assert finished.status == 11
    finished.result.assert_outcomes(passed=1, failed=3, errors=1)
    assert {row["case_id"]: (row["outcome"], row["passed"]) for row in finished.rows} == {
        "q0": ("pass", True),
        "q1": ("wrong", False),
        "q2": ("unparsed", False),
        "q3": ("truncated", False),
        "q4": ("error", None),
    }
    shown = ["passed", "failure", "failure", "failure", "error"]
    assert junit(folder) == {f"test_custom[q{n}]": tag for n, tag in enumerate(shown)}


def test_a_failure_is_a_few_lines_of_harmless_text(serve, run):
    finished = run(serve(pupil(q0=json.dumps({"answer": "\x1b[2Jb\ud800"}))), lanes=quiz(1))
    assert finished.status == 1
    finished.result.stdout.fnmatch_lines(
        ["wrong: *", "expected: a0", "got:      \\x1b[[]2Jb*"], consecutive=True
    )
    assert "\x1b" not in finished.output
    assert "assert" not in finished.output
    assert "traceback" not in finished.output


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_x_stops_at_the_first_miss_and_still_sums_up(serve, run, workers):
    finished = run(serve(pupil(wrong=range(50))), "-x", *workers, lanes=quiz(50))
    assert finished.status == 1
    lane = finished.summary["arms"][0]["lanes"]["custom"]
    assert lane["planned"] == 50
    assert lane["graded"] == len(finished.rows) < 10


@pytest.mark.parametrize(
    ("least", "status", "tag"), [("0", 0, "passed"), ("0.75", 0, "passed"), ("0.8", 1, "failure")]
)
def test_a_declared_gate_decides(serve, run, folder, least, status, tag):
    finished = run(
        serve(pupil(wrong={1})), f"--shiftedx-min-accuracy={least}", "--junitxml=junit.xml", lanes=quiz(4)
    )
    assert finished.status == status
    assert finished.result.parseoutcomes()["xfailed"] == 1
    assert [shown for name, shown in junit(folder).items() if name.startswith("gate")] == [tag]


def test_errors_outrank_a_gate_that_passes(serve, run):
    model = pupil(**{f"q{n}": http_error() for n in range(1, 20)})
    finished = run(serve(model), "--shiftedx-min-accuracy=0", lanes=quiz(20))
    assert finished.status == 11
    assert finished.summary["arms"][0]["lanes"]["custom"]["graded"] == 1


def test_a_violation_outranks_errors_and_is_a_report_of_its_own(serve, run, folder):
    server = serve(pupil(q0=http_error()), count=lambda body: 20)
    finished = run(server, "--junitxml=junit.xml", lanes=quiz(1) | {"tools": {"count": 2}})
    assert finished.status == 10
    assert junit(folder)["protocol[tools-dropped]"] == "failure"
    assert {row["outcome"] for row in finished.rows if row["lane"] == "tools"} == {"invalid"}


def test_a_run_that_graded_nothing_does_not_exit_0(serve, run):
    finished = run(serve(count=lambda body: 20), "--shiftedx-min-accuracy=0", lanes={"vision": {"count": 2}})
    assert {row["outcome"] for row in finished.rows} == {"skipped"}
    assert finished.status == 1


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_dead_endpoint_is_one_message(serve, run, folder, workers):
    server = serve()
    server.close()
    finished = run(server, "--junitxml=junit.xml", *workers, lanes=quiz(300))
    assert finished.status == 11
    assert junit(folder) == {"endpoint": "error"}
    assert server.url in finished.output
    assert not finished.path.exists()


def test_an_endpoint_that_dies_stops_the_run(serve, run):
    def dying(body):
        if number_of(body) != 2:
            return pupil()(body)
        server.close()
        return lambda handler: setattr(handler, "close_connection", True)

    server = serve(dying)
    finished = run(server, lanes=quiz(300))
    assert finished.status == 11
    assert [row["outcome"] for row in finished.rows][:3] == ["pass", "pass", "error"]
    assert len(finished.rows) <= 4
    assert "resume with --shiftedx-output=run" in finished.output


def test_a_baseline_under_the_same_label_is_still_told_apart(serve, run):
    run(serve(pupil()), lanes=quiz(12), output="before")
    finished = run(
        serve(pupil(wrong=range(10))),
        "--shiftedx-baseline=before",
        "--shiftedx-gate=significant",
        lanes=quiz(12),
    )
    assert finished.status == 1
    [comparison] = finished.summary["comparisons"]
    assert (comparison["verdict"], comparison["candidate"]) == ("regressed", "fake-model")
    assert finished.result.parseoutcomes()["xfailed"] == 10
    assert nodeid("q0") in finished.output


def test_an_unmatched_baseline_is_refused_before_any_request(serve, run):
    run(serve(pupil()), lanes=quiz(3), output="before")
    server = serve(pupil())
    against = "--shiftedx-baseline=before", "--shiftedx-gate=significant"
    finished = run(server, *against, lanes=quiz(4))
    assert (finished.status, server.requests) == (10, [])
    assert "unmatched-cases" in finished.output
    assert run(server, *against, "--shiftedx-common-subset", lanes=quiz(4)).status == 0


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_stop_early_ends_a_run_that_has_regressed(serve, run, workers):
    run(serve(pupil()), *workers, lanes=quiz(80), output="before")
    server = serve(pupil(wrong=range(0, 80, 2)))
    finished = run(server, "--shiftedx-baseline=before", "--shiftedx-stop-early", *workers, lanes=quiz(80))
    assert finished.status == 1
    assert len(asked(server)) < 60
    assert finished.manifest["stopped_early"]
    assert finished.summary["comparisons"][0]["verdict"] == "regressed"


def test_the_key_reaches_the_server_and_nothing_else(serve, run, monkeypatch):
    key = "sk-" + "q7Zr" * 8
    monkeypatch.setenv("DEMO_KEY", key)

    def echo(handler):
        handler.send({"error": {"message": f"bad {handler.headers['Authorization']}"}}, 400)

    finished = run(
        serve(pupil(q0=echo, q1=f"It is {key}")), "--shiftedx-api-key-env=DEMO_KEY", "-l", lanes=quiz(2)
    )
    assert "bad Bearer" in finished.rows[0]["reason"]
    assert not any(
        key in text for text in [finished.output, *(path.read_text() for path in finished.path.iterdir())]
    )


def test_the_debugger_opens_in_the_test_that_missed(serve, run, pytester):
    pytester.syspathinsert()
    pytester.makepyfile(
        debugger="""
        def pytest_exception_interact(call):
            print("reply:", call.excinfo.traceback[-1].locals["reply"].content)
        """
    )
    finished = run(serve(lambda body: "A miss"), "-pdebugger", lanes=quiz(1))
    assert "reply: A miss" in finished.output


def test_runxfail_shows_a_gated_miss_like_any_other(serve, run):
    finished = run(serve(pupil(wrong={0})), "--runxfail", "--shiftedx-min-accuracy=0", lanes=quiz(1))
    assert "expected: a0" in finished.output
