"""A lane from outside the package, or of the user's own test functions, is like any other."""

import json

import pytest

from tests.support.quiz import pupil

PLUGIN = """
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from pytest_shiftedx import Case, Grade, Lane, LaneFigures, hookimpl


class Settings(BaseModel):
    count: int = 12


@dataclass(frozen=True, kw_only=True)
class Echo(Case):
    def task(self):
        return self.id

    def grade(self, reply):
        return Grade("pass" if reply.content == "ok" else "wrong", metadata={"letters": len(reply.content)})

    def check(self, endpoint):
        return self.grade(endpoint.chat(self.id))


def cases(settings, seed):
    return [Echo(id=f"e{n}", family="echo", group=f"g{n % 3}") for n in range(settings.count)]


def figures(rows, settings):
    return LaneFigures(figures={"Letters <written>": sum(row.metadata["letters"] for row in rows)})


@hookimpl
def pytest_shiftedx_lane(name):
    if name == "echo":
        return Lane(name, Settings, cases, Path(__file__).with_name("echo_test.py"), figures=figures)
"""


@pytest.fixture
def installed(pytester, folder, monkeypatch):
    site = pytester.mkdir("site")
    (site / "echo_lane.py").write_text(PLUGIN)
    (site / "echo_test.py").write_text(
        "def test_echo(echo_case, shiftedx_endpoint):\n    assert echo_case.check(shiftedx_endpoint)\n"
    )
    (about := site / "echo_lane-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: echo-lane\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[pytest_shiftedx]\necho = echo_lane\n")
    (folder / "echo.json").write_text(json.dumps({"lanes": {"echo": {}}}))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")


def test_its_own_figures_reach_the_summary_and_the_page(installed, serve, bench, folder):
    arguments = ("--suite=echo", "--config=echo.json", f"--base-url={serve().url}", "--output=run")
    status, output = bench("run-suite", *arguments)
    assert status == 0, output
    assert "Letters <written>" in output
    [arm] = json.loads((folder / "run" / "summary.json").read_text())["arms"]
    assert (arm["lanes"]["echo"]["passed"], arm["lanes"]["echo"]["figures"]) == (
        12,
        {"Letters <written>": 24},
    )
    assert "Letters &lt;written&gt;" in (folder / "run" / "report.html").read_text()
    assert "Regraded 12 rows" in bench("regrade", "run", "--output=again")[1]


def test_a_group_stays_on_one_replica(installed, serve, run, pytester):
    # Workers start with the path that this process had at first.
    pytester.makeconftest("import sys\nsys.path.append('site')")
    other = f"--shiftedx-endpoint={serve().url}"
    done = run(serve(), other, "-n2", "--shiftedx-config=echo.json", "--shiftedx-trials=2")
    assert done.status == 0, done.output
    places = {(row["group"], row["replica"]) for row in done.rows}
    assert (len(done.rows), len(places), {replica for _, replica in places}) == (24, 3, {0, 1})


OWN = """
import pytest

@pytest.mark.shiftedx(lane="{lane}")
@pytest.mark.parametrize("n", range(8))
def test_mine(shiftedx_endpoint, n):
    assert f"a{{n}}" in shiftedx_endpoint.chat(f"Question {{n}}?").content
"""


@pytest.mark.parametrize("lane", ["boundary", "agentic", "drift", "skip", "xfail"])
def test_a_lanes_name_has_no_effect(serve, run, pytester, lane):
    pytester.makepyfile(test_mine=OWN.format(lane=lane))
    good = run(serve(pupil()), "test_mine.py", "-k", lane, output="good")
    assert (good.status, good.summary["arms"][0]["lanes"][lane]["passed"]) == (0, 8)
    bad = run(
        serve(pupil(wrong=range(8))),
        "test_mine.py",
        "--shiftedx-baseline=good",
        "--shiftedx-gate=significant",
    )
    assert (bad.status, bad.summary["comparisons"][0]["verdict"]) == (1, "regressed")


def test_a_time_limit_that_fires_during_a_request_is_an_error(serve, run, pytester):
    pytester.makepyfile(
        test_slow="""
        import signal
        import pytest

        def test_two_turns(shiftedx_endpoint):
            shiftedx_endpoint.chat("Question 0?")
            before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("Timeout"))
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            try:
                shiftedx_endpoint.chat("Question 1?")
            finally:
                signal.signal(signal.SIGALRM, before)
        """
    )
    done = run(serve(pupil(q1=lambda handler: handler.rfile.read(1))), "test_slow.py")
    assert (done.status, [row["outcome"] for row in done.rows]) == (11, ["error"])
