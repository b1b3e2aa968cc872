"""Users' own test functions, lanes and hooks. The examples in docs/extending.md run here as they stand."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.quiz import asked, http_error, pupil

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"
OWN = """
import pytest

@pytest.mark.shiftedx(lane="trivia", critical=True)
@pytest.mark.parametrize("n", range(4))
def test_quiz(shiftedx_endpoint, n):
    assert f"a{n}" in shiftedx_endpoint.chat(f"Question {n}?").content

def test_unrelated():
    assert True
"""


def copy_example_plugin(folder):
    shutil.copy(MANUAL.with_name("examples") / "plugin.py", folder / "conftest.py")
    shutil.copy(MANUAL.with_name("examples") / "reversal_lane.py", folder)


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_test_function_leaves_rows_and_resumes(serve, run, pytester, workers):
    pytester.makepyfile(test_mine=OWN)
    cut = {"content": "a", "finish_reason": "length"}
    finished = run(serve(pupil(wrong={1}, q2=cut, q3=http_error())), "test_mine.py", *workers)
    finished.result.assert_outcomes(passed=2, failed=2, errors=1)
    rows = sorted(finished.rows, key=lambda row: row["case_id"])
    assert [row["outcome"] for row in rows] == ["pass", "wrong", "truncated", "error"]
    assert (rows[0]["case_id"], rows[0]["lane"], rows[0]["critical"]) == (
        "test_mine.py::test_quiz[0]",
        "trivia",
        True,
    )
    assert "assert 'a1' in" in rows[1]["reason"]
    server = serve(pupil())
    assert run(server, "test_mine.py", *workers).summary["arms"][0]["lanes"]["trivia"]["passed"] == 2
    assert asked(server) == [3]


def test_trials_multiply_a_test_function_without_renaming_its_case(serve, run, pytester):
    pytester.makepyfile(test_mine=OWN)
    rows = run(serve(pupil()), "test_mine.py", "--shiftedx-trials=2", "-k", "quiz and 0").rows
    assert [row["nodeid"] for row in rows] == [f"test_mine.py::test_quiz[0-t{trial}]" for trial in (1, 2)]
    assert {row["case_id"] for row in rows} == {"test_mine.py::test_quiz[0]"}


def test_an_edited_test_is_not_replayed(serve, run, pytester):
    pytester.makepyfile(test_mine=OWN)
    run(serve(pupil()), "test_mine.py")
    pytester.makepyfile(test_mine=OWN.replace('f"a{n}"', '"something else"'))
    finished = run(serve(pupil()), "test_mine.py")
    assert finished.status == 4
    assert "has changed" in finished.output


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("pass", "error"),
        ("assert False", "error"),
        ("shiftedx_endpoint.chat('Hi'); {}['key']", "error"),
        ("shiftedx_endpoint.chat('Hi'); pytest.fail('no')", "wrong"),
        ("pytest.skip('not here')", "skipped"),
        ("pytest.xfail('not yet')", "skipped"),
        ("shiftedx_endpoint.chat(Prompt.of('', 'Hi', request={'model': 'another'}))", "error"),
    ],
)
def test_only_an_answer_of_the_model_is_graded(serve, run, pytester, body, outcome):
    imports = "import pytest\nfrom pytest_shiftedx import Prompt"
    pytester.makepyfile(test_mine=f"{imports}\ndef test_it(shiftedx_endpoint): {body}")
    finished = run(serve(), "test_mine.py")
    assert [row["outcome"] for row in finished.rows] == [outcome]
    assert finished.status == (11 if outcome == "error" else 1)


def test_an_xfail_mark_changes_what_pytest_shows_and_not_the_row(serve, run, pytester):
    pytester.makepyfile(
        test_mine="""
        import pytest

        class TestQuiz:
            @pytest.mark.xfail
            def test_miss(self, shiftedx_endpoint): assert not shiftedx_endpoint.chat("Hi").content

            @pytest.mark.xfail(strict=True)
            def test_hit(self, shiftedx_endpoint): assert shiftedx_endpoint.chat("Hi").content

            @pytest.mark.xfail(run=False)
            def test_left(self, shiftedx_endpoint): assert shiftedx_endpoint.chat("Hi").content
        """
    )
    finished = run(serve(), "test_mine.py")
    finished.result.assert_outcomes(xfailed=2, failed=1)
    assert [row["outcome"] for row in finished.rows] == ["wrong", "pass", "skipped"]


UNITTEST = """
class TestIt(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def model(self, shiftedx_endpoint): self.endpoint = shiftedx_endpoint
    def test_it(self): self.assertEqual(self.endpoint.chat("Hi").content, "something else")
"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def test_it(shiftedx_endpoint, subtests): pass", "cannot use subtests"),
        (UNITTEST, "cannot be a unittest.TestCase"),
        ("exec('def test_it(shiftedx_endpoint): pass')", "has no source"),
    ],
)
def test_a_test_that_cannot_leave_a_true_row_is_refused(serve, run, pytester, source, message):
    pytester.makepyfile(test_mine=f"import pytest, unittest\n{source}")
    finished = run(serve(), "test_mine.py")
    assert finished.status == 4
    assert message in finished.output


def test_a_soft_assertion_is_a_miss(serve, run, pytester):
    pytester.makeconftest(
        """
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(call):
            report = yield
            if call.when == "call":
                report.outcome, report.longrepr = "failed", "1 check failed"
            return report
        """
    )
    pytester.makepyfile(test_mine="def test_it(shiftedx_endpoint): shiftedx_endpoint.chat('Hi')")
    [row] = run(serve(), "test_mine.py").rows
    assert (row["outcome"], row["reason"]) == ("wrong", "1 check failed")


def test_a_lanes_case_that_is_cut_off_before_its_grade_is_no_miss(serve, run, folder):
    copy_example_plugin(folder)
    lane = folder / "reversal_lane.py"
    lane.write_text(lane.read_text().replace("reversal_case.grade(reply)", "False, 'Timeout'"))
    finished = run(serve(), lanes={"reversal": {"count": 1}})
    assert ([row["outcome"] for row in finished.rows], finished.status) == (["error"], 11)


def test_a_broken_fixture_still_leaves_a_row(serve, run, pytester):
    source = (
        "import pytest\n@pytest.fixture\ndef data(): assert 0\ndef test_it(shiftedx_endpoint, data): pass"
    )
    pytester.makepyfile(test_mine=source)
    finished = run(serve(), "test_mine.py")
    assert (finished.status, finished.rows[0]["outcome"]) == (11, "error")


def test_without_an_endpoint_a_case_is_skipped(pytester, folder):
    pytester.makepyfile(test_mine=OWN)
    pytester.runpytest("--strict-markers").assert_outcomes(passed=1, skipped=4)


def test_a_run_with_no_case_does_not_exit_0(serve, run, pytester):
    pytester.makepyfile(test_mine=OWN)
    assert run(serve(), "test_mine.py", "-k", "unrelated").status == 1


def test_the_manuals_test_functions(serve, run, folder):
    [example] = re.findall("```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (folder / "test_geography.py").write_text(example)
    code = "def double(n):\n    return 2 * n"
    server = serve(lambda body: code if "double" in str(body) else "Paris")
    finished = run(server, "test_geography.py", "--shiftedx-allow-unisolated")
    assert [(row["lane"], row["outcome"]) for row in finished.rows] == [
        ("custom", "pass"),
        ("geography", "pass"),
        ("geography", "wrong"),
    ]


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_the_manuals_lane_and_observer(serve, run, folder, workers):
    copy_example_plugin(folder)
    server = serve(lambda body: body["messages"][-1]["content"].split()[-1][::-1])
    (folder / "reversal.json").write_text('{"lanes": {"reversal": {"count": 3}}}')
    finished = run(server, "--shiftedx-config=reversal.json", "--shiftedx-dialect=acme", *workers)
    assert (finished.status, server.requests[-1]["top_k"]) == (0, 0)
    assert (
        sorted(row["nodeid"] for row in finished.rows)[0] == "cases/test_reversal.py::test_reversal[word-0]"
    )
    assert sorted((folder / "seen.log").read_text().splitlines()) == [f"word-{n} pass" for n in range(3)]
