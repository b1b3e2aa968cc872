"""Every front gives a comparison the same status, whatever asked for it."""

import json
import re
from contextlib import redirect_stdout
from io import StringIO

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_shiftedx import summarize
from pytest_shiftedx.analysis.paired.draws import Order, with_draws
from pytest_shiftedx.cli.main import main
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.publish.card.comparison import render_comparison
from pytest_shiftedx.records.runs import load_run
from pytest_shiftedx.records.study import Study
from pytest_shiftedx.run.baseline import DECIDING_WORKLOADS
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings
from pytest_shiftedx.study.evidence import State
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.next_step import next_step
from pytest_shiftedx.study.next_step import tests_of as candidate_tests
from tests.support.expert import expert
from tests.support.quiz import asked, pupil, questions, quiz
from tests.support.records import make_run, save_run
from tests.support.studies import OWN, POOL, statuses

HOOKS, MARGIN = standalone_hooks(), 0.15
STATUS_BY_WORDS = {"may ship": "cleared", "may not ship": "rejected", "may not ship yet": "undecided"}
WORDS = "(may not ship yet|may not ship|may ship)"
# Each case's outcome on the baseline and on the candidate, which loses none, a few or most.
CASES = st.sampled_from([0, 1, 3, 30]).flatmap(
    lambda lost: st.lists(
        st.sampled_from(["PP"] * 16 + ["WW", "WP"] + ["PW"] * lost), min_size=30, max_size=90
    )
)
STUDY = Study(baseline={"label": "parent"}, candidates=[{"label": "q4"}], margin=MARGIN)


def stored(folder, cases, has_critical, source="pytest", **limits):
    runs = []
    for label, letters in zip(("parent", "q4"), zip(*cases, strict=True), strict=True):
        run = make_run(label, mine="".join(letters), source=source)
        run.rows[0].critical = run.manifest.plan[0].critical = has_critical
        run.manifest.plan = with_draws(run.manifest.plan, {})
        runs.append(run)
    runs[1].manifest.baseline_run_id = runs[0].manifest.run_id
    runs[1].manifest.limits = runs[1].manifest.limits.model_copy(update={"margin": MARGIN} | limits)
    return [save_run(run, folder / run.manifest.label) for run in runs]


def said_by_summarize(folder, *paths):
    """Return the status as each output of the command gives it, and whether each passes the candidate."""
    with redirect_stdout(StringIO()) as terminal:
        outputs = [f"--{name}={folder}/out.{name}" for name in ("output", "html", "markdown")]
        exit_status = main(["summarize", *map(str, paths), *outputs])
    summary = json.loads((folder / "out.output").read_text())
    [comparison] = summary["comparisons"]
    page = re.search(f'class="pill">{WORDS}<', (folder / "out.html").read_text())
    said = [
        comparison["status"],
        {True: "cleared", False: "rejected", None: "undecided"}[comparison["promotable"]],
        STATUS_BY_WORDS[page[1]],
        STATUS_BY_WORDS[re.search(WORDS, (folder / "out.markdown").read_text().lower())[1]],
        re.search("cleared|rejected|undecided", terminal.getvalue())[0],
        *(each["status"] for each in (summary["decision"] or {}).get("candidates", [])),
    ]
    return said, [exit_status == 0, *(gate["passed"] for gate in summary["gates"])]


@settings(max_examples=25)
@given(CASES, st.booleans())
@example(["PP"] * 60, False)
@example(["PW"] + ["PP"] * 59, True)
@example(["PP"] * 10, False)
def test_every_front_agrees_on_the_sequential_interval(tmp_path_factory, cases, has_critical):
    folder = tmp_path_factory.mktemp("study")
    paths = stored(folder, cases, has_critical, sequential=True)
    status = summarize(*paths).comparisons[0].status
    gate_statuses, gate_passes = said_by_summarize(folder, *paths)
    StudyFolder(folder).save(STUDY)
    study_statuses, study_passes = said_by_summarize(folder, folder)
    card = render_comparison(STUDY, *StudyFolder(folder).summary(STUDY, HOOKS))
    runs = {path.name: load_run(path) for path in paths}
    state = State(runs, {"q4": Order.of(runs["q4"].manifest.plan, {})})
    [test] = candidate_tests(STUDY, state, HOOKS)

    assert {*gate_statuses, *study_statuses, test.status} == {status}
    assert re.search(r"\| q4 .*?(cleared|rejected|undecided)", card)[1] == status
    assert {*gate_passes, *study_passes, test.is_cleared()} == {status == "cleared"}
    assert test.is_rejected() == (status == "rejected")
    assert next_step(STUDY, state, HOOKS) is None


@settings(max_examples=25)
@given(CASES, st.booleans())
@example(["PP"] * 60, False)
@example(["PW"] + ["PP"] * 59, True)
@example(["PP"] * 10, False)
def test_every_front_agrees_on_the_fixed_interval(tmp_path_factory, cases, has_critical):
    folder, found, passes = tmp_path_factory.mktemp("runs"), set(), set()
    for name, given_as in {"run": {}, "import": {"source": "lm-eval"}, "early": {"stop_early": True}}.items():
        paths = stored(folder / name, cases, has_critical, **given_as)
        [comparison] = summarize(*paths).comparisons
        if not comparison.sequential:  # else the run would have stopped, on the other interval
            said = said_by_summarize(folder, *paths)
            found |= {comparison.status, *said[0]}
            passes |= set(said[1])
    [status] = found
    assert passes == {status == "cleared"}


@pytest.mark.parametrize(
    ("wrong", "status"), [(range(0, 500, 50), "cleared"), (range(0, 500, 5), "rejected")], ids=["2%", "20%"]
)
def test_a_candidate_ships_or_not_however_it_is_asked(serve, run, bench, folder, wrong, status):
    run(serve(pupil()), "--shiftedx-label=parent", lanes=quiz(500), output="parent")
    server, exit_status = serve(pupil(wrong=wrong)), int(status != "cleared")
    for option in ("--shiftedx-gate=promotable", "--shiftedx-sequential", "--shiftedx-stop-early"):
        done = run(server, "--shiftedx-baseline=parent", "--shiftedx-label=new", option, output=option[2:])
        assert done.summary["comparisons"][0]["status"] == status
        assert done.status == exit_status
    assert bench("compare", "parent", f"new={server.url}", "--output=study")[0] == exit_status
    assert summarize(folder / "study").comparisons[0].status == status


@pytest.mark.parametrize("options", [["--shiftedx-limit=40"], ["-k", "q1"]], ids=["limit", "selection"])
def test_with_no_gate_named_only_a_cleared_candidate_passes(serve, run, options):
    run(serve(pupil()), "--shiftedx-label=parent", lanes=quiz(100), output="parent")
    done = run(serve(pupil()), "--shiftedx-baseline=parent", "--shiftedx-label=new", *options)
    assert done.summary["comparisons"][0]["status"] == "undecided"
    assert done.status == 1
    assert "GATE PASSED" not in done.output
    assert run(serve(pupil()), "--shiftedx-baseline=parent", "--shiftedx-label=new").status == 0


def test_the_workload_is_the_baselines(serve, run, folder):
    (folder / "own.json").write_text(json.dumps(questions(80)))
    options = "--shiftedx-cases=own.json", "--shiftedx-request=max_tokens=99"
    run(serve(pupil()), "--shiftedx-label=parent", *options, output="parent")
    (folder / "own.json").unlink()
    server = serve(pupil())
    assert run(server, "--shiftedx-baseline=parent", "--shiftedx-label=new").status == 0
    assert asked(server) == list(range(80))
    assert {body["max_tokens"] for body in server.case_requests} == {99}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "needs 73.\nRun both deployments with --shiftedx-config=verdict-v1"),
        (["--shiftedx-gate=non-inferior"], "needs 73."),
        (["--shiftedx-sequential"], "needs 85."),
        (["--shiftedx-margin=0.005"], "--shiftedx-config=verdict-v2"),
    ],
)
def test_a_gate_that_could_never_pass_is_refused_before_anything_is_asked(serve, run, options, words):
    run(serve(expert), "--shiftedx-label=parent", lanes={"tools": {"count": 6}}, output="parent")
    server = serve(expert)
    done = run(server, "--shiftedx-baseline=parent", "--shiftedx-label=new", *options)
    assert done.status == 4
    assert words in done.output
    assert server.requests == []
    assert not done.path.exists()


@pytest.mark.parametrize(("name", "cases"), DECIDING_WORKLOADS.items())
def test_the_workloads_that_the_refusal_names_are_large_enough(name, cases):
    assert Plan(read_spec(make_settings({"config": name}), True, HOOKS), HOOKS).observations(None) == cases


@pytest.mark.parametrize(("margin", "status"), [(0.01, "undecided"), (0.15, "cleared"), (0.3, "cleared")])
def test_another_margin_is_held_against_the_sequential_interval(bench, folder, margin, status):
    paths = stored(folder, ["PP"] * 60, False, sequential=True)
    assert bench("summarize", *paths, f"--margin={margin}", "--output=s.json")[0] == int(status != "cleared")
    [found] = json.loads((folder / "s.json").read_text())["comparisons"]
    assert found["status"] == status
    assert (found["ci"][0] > -margin) == (status == "cleared")


def test_a_later_candidate_changes_an_earlier_ones_status_everywhere(serve, bench, folder):
    (folder / "own.json").write_text(json.dumps(questions(20)))
    named = [
        f"{label}={serve(pupil(wrong=wrong)).url}"
        for label, wrong in (("a", ()), ("b", ()), ("c", range(20)))
    ]
    assert bench("compare", *named[:2], *OWN)[0] == 0
    assert bench("compare", *named, *OWN)[0] == 1
    assert statuses(folder)["b"] == "undecided"
    assert json.loads((folder / "out/b/summary.json").read_text())["comparisons"][0]["status"] == "undecided"
    assert bench("summarize", "out/a", "out/b")[0] == 1


@pytest.mark.parametrize("part", ["--shiftedx-limit=15", "cases/test_quality.py"])
def test_a_baseline_that_was_asked_a_part_is_compared_on_that_part(serve, run, bench, part):
    run(serve(expert), "--shiftedx-label=parent", part, lanes=POOL["lanes"], output="parent")
    against = "--shiftedx-baseline=parent", "--shiftedx-label=new", "--shiftedx-margin=0.2"
    for name, options in {"fixed": [], "drawn": ["--shiftedx-sequential"]}.items():
        done = run(serve(expert), *against, *options, output=name)
        assert done.status == 0, done.output
    status, output = bench("compare", "parent", f"new={serve(expert).url}", "--margin=0.2")
    assert status == 0, output


def test_only_the_cases_that_the_baseline_has_count_towards_a_gate(serve, run):
    run(serve(pupil()), "--shiftedx-label=parent", "--shiftedx-limit=20", lanes=quiz(100), output="parent")
    done = run(serve(pupil()), "--shiftedx-baseline=parent", lanes=quiz(100))
    assert done.status == 4
    assert "there are 20 independent cases" in done.output


def test_a_run_that_did_not_inherit_its_workload_resumes_with_its_own(serve, run, folder):
    (folder / "own.json").write_text(json.dumps(questions(80)))
    server, own = serve(expert), "--shiftedx-cases=own.json"
    run(server, "--shiftedx-label=parent", own, lanes={"tools": {"count": 2}}, output="parent")
    run(server, own)
    done = run(server, own, "--shiftedx-baseline=parent", "--shiftedx-common-subset")
    assert done.status == 0, done.output


def test_a_run_that_could_have_stopped_and_did_not_meets_the_same_gate(bench, folder):
    for name, limits in {"plain": {}, "early": {"stop_early": True}}.items():
        runs = make_run(quality="P" * 80), make_run("q4", quality="W" * 5 + "P" * 75, limits=limits)
        for run in runs:
            for row in run.rows[:5]:
                row.family = "lost"
        paths = [save_run(run, folder / name / run.manifest.label) for run in runs]
        status, output = bench("summarize", *paths, "--baseline=parent", "--gate=significant", "--margin=0.2")
        assert "Status: rejected" in output
        assert status == 0
