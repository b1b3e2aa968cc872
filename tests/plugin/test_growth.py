"""Limits, selections and runs that grow; and what a run folder can tell without its inputs."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_shiftedx import load_run, summarize
from tests.support.expert import expert
from tests.support.quiz import asked, pupil, questions, quiz

CASES = Path(__file__).parents[2] / "cases"


def write_cases(folder, count):
    (folder / "own.json").write_text(json.dumps(questions(count)))
    return "--shiftedx-cases=own.json"


def test_raising_the_limit_asks_only_what_is_new(serve, run):
    server = serve(pupil())
    for limit, planned in ((2, 2), (5, 5), (3, 5), (99, 8)):
        done = run(server, f"--shiftedx-limit={limit}", lanes=quiz(8))
        lane = done.summary["arms"][0]["lanes"]["custom"]
        assert (done.status, lane["planned"], lane["partial"]) == (0, planned, False)
    assert asked(server) == list(range(8))


def test_cases_added_to_the_file_resume_the_run(serve, run, folder):
    server = serve(pupil())
    statuses = [run(server, write_cases(folder, count)).status for count in (2, 4, 3)]
    assert (statuses, asked(server)) == ([0, 0, 4], [0, 1, 2, 3])


def test_a_limited_candidate_is_compared_on_its_cases(serve, run):
    run(serve(pupil()), "--shiftedx-label=a", lanes=quiz(9), output="a")
    done = run(
        serve(pupil()),
        "--shiftedx-baseline=a",
        "--shiftedx-limit=4",
        "--shiftedx-gate=significant",
        lanes=quiz(9),
    )
    [found] = done.summary["comparisons"]
    assert (done.status, found["pairs"], found["partial"]) == (0, 4, False)


@pytest.mark.parametrize("workers", [(), ("-n2",)])
def test_a_selection_is_judged_on_what_was_selected(serve, run, bench, folder, workers):
    run(serve(pupil()), "--shiftedx-label=a", lanes=quiz(12), output="a")
    gate = ("--shiftedx-baseline=a", "--shiftedx-gate=zero-regression")
    assert run(serve(pupil()), *gate, "-k", "q1", *workers, lanes=quiz(12)).status == 0
    assert bench("summarize", "a", "run")[0] == 0
    ledger = folder / "run" / "custom.jsonl"
    ledger.write_text(ledger.read_text().partition("\n")[2])
    assert bench("summarize", "a", "run")[0] == 1


def test_runs_with_default_labels_are_summarised_as_the_second_compared_them(serve, run, bench, folder):
    run(serve(pupil()), lanes=quiz(8), output="a")
    done = run(
        serve(pupil(wrong=range(8))),
        "--shiftedx-baseline=a",
        "--shiftedx-gate=significant",
        lanes=quiz(8),
        output="b",
    )
    assert bench("summarize", "a", "b", "--output", "again.json")[0] == done.status == 1
    assert json.loads((folder / "again.json").read_text()) == done.summary
    assert summarize(load_run("a"), "b").model_dump(mode="json") == done.summary


@pytest.mark.parametrize(("count", "status"), [(80, 0), (20, 4)])
def test_the_promotable_gate(serve, run, count, status):
    run(serve(pupil()), lanes=quiz(count), output="a")
    done = run(serve(pupil()), "--shiftedx-baseline=a", "--shiftedx-gate=promotable", lanes=quiz(count))
    assert (done.status, "MAY SHIP" in done.output) == (status, not status)


def test_show_works_after_the_case_file_has_gone(serve, run, bench, folder):
    run(serve(pupil(q1='{"answer": "\x1b[31mred"}')), write_cases(folder, 2))
    (folder / "own.json").unlink()
    status, output = bench("show", "run", "q1")
    assert status == 0
    assert all(part in output for part in ("Question 1?", r"\x1b[31mred", "expected: a1"))
    status, output = bench("show", "run", "q11")
    assert status == 4
    assert "did you mean q1?" in output


def as_graded_before(path, **fields):
    """Make a run look as if an older grader had failed every reply."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    old = {"grader_version": 1, "outcome": "unparsed", "passed": False} | fields
    path.write_text("".join(json.dumps(row | old) + "\n" for row in rows))


def test_regrade_leaves_the_original_alone_and_says_what_it_could_not_do(serve, run, bench, folder, pytester):
    pytester.makepyfile(
        test_own="def test_own(shiftedx_endpoint):\n    assert shiftedx_endpoint.chat('Hi').content"
    )
    run(serve(expert), "cases", "test_own.py", lanes={"tools": {"count": 3}})
    as_graded_before(ledger := folder / "run" / "tools.jsonl")
    before = ledger.read_bytes()
    status, output = bench("regrade", "run", "--output", "new")
    assert (status, ledger.read_bytes()) == (0, before)
    assert "tools: 3 from unparsed to pass" in output
    assert "1 custom rows cannot be regraded" in output
    assert bench("regrade", "run", "--output", "run")[0] == 4


def test_a_change_of_grader_is_not_taken_for_a_change_of_model(serve, run, bench, folder):
    for label in "ab":
        run(serve(pupil()), f"--shiftedx-label={label}", lanes=quiz(8), output=label)
    as_graded_before(folder / "b" / "custom.jsonl")
    summary = summarize("a", "b", baseline="a")
    assert summary.comparisons[0].delta == 0
    assert "8 rows of b were graded again" in summary.notes[0]
    as_graded_before(folder / "b" / "custom.jsonl", response=None)
    [found] = summarize("a", "b", baseline="a").comparisons
    assert found.pairs == 0
    assert found.promotable is None
    assert "shiftedx-bench regrade" in found.reasons[0]


@pytest.mark.parametrize("workers", [(), ("-n2",)])
def test_a_copy_of_a_lanes_file_runs_in_a_users_project(serve, run, folder, workers):
    shutil.copy(CASES / "test_tools.py", folder / "test_mine.py")
    server = serve(expert)
    for _ in range(2):
        done = run(server, "test_mine.py", *workers)
        assert done.status == 0, done.output
        assert {name: lane["passed"] for name, lane in done.summary["arms"][0]["lanes"].items()} == {
            "tools": 6
        }
    assert len(server.case_requests) == 6


@pytest.mark.parametrize("name", ["report.html", "summary.json", "custom.jsonl"])
def test_a_users_own_file_is_never_overwritten(serve, run, folder, name):
    (folder / "run").mkdir()
    (folder / "run" / name).write_text('{"mine": true}')
    done = run(serve(pupil()), lanes=quiz(1))
    assert done.status == 4
    assert name in done.output
    assert [path.read_text() for path in done.path.iterdir()] == ['{"mine": true}']


def test_stray_files_block_nothing(serve, run, bench, folder):
    (folder / "run").mkdir()
    (folder / "run" / "._custom.jsonl").write_bytes(b"\x00\x05\x16\x07Mac OS X")
    (folder / "run" / "questions.jsonl").write_text('{"prompt": "mine"}\n')
    assert [run(serve(pupil()), lanes=quiz(count)).status for count in (1, 2)] == [0, 0]
    assert bench("summarize", "run")[0] == 0


def test_a_disk_that_is_already_full_leaves_the_run_incomplete(serve, run, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    done = run(serve(pupil()), lanes=quiz(1))
    assert done.status == 11
    assert "No space left on device" in done.output


def test_a_whole_number_may_be_written_with_a_point(serve, run):
    server = serve(pupil())
    assert run(server, "--shiftedx-request=max_tokens=8192.0", lanes=quiz(1)).status == 0
    assert repr(server.case_requests[0]["max_tokens"]) == "8192"
