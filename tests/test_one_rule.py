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
from pytest_shiftedx.study.folder import StudyFolder
from pytest_shiftedx.study.loop import State, next_step
from pytest_shiftedx.study.loop import tests_of as candidate_tests
from tests.support.expert import expert
from tests.support.quiz import asked, pupil, questions, quiz
from tests.support.records import make_run, save_run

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
    statuses = [
        comparison["status"],
        {True: "cleared", False: "rejected", None: "undecided"}[comparison["promotable"]],
        STATUS_BY_WORDS[page[1]],
        STATUS_BY_WORDS[re.search(WORDS, (folder / "out.markdown").read_text().lower())[1]],
        re.search("cleared|rejected|undecided", terminal.getvalue())[0],
        *(each["status"] for each in (summary["decision"] or {}).get("candidates", [])),
    ]
    return statuses, [exit_status == 0, *(gate["passed"] for gate in summary["gates"])]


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
    folder, statuses, passes = tmp_path_factory.mktemp("runs"), set(), set()
    for name, given_as in {"run": {}, "import": {"source": "lm-eval"}, "early": {"stop_early": True}}.items():
        paths = stored(folder / name, cases, has_critical, **given_as)
        [comparison] = summarize(*paths).comparisons
        if not comparison.sequential:  # else the run would have stopped, on the other interval
            said = said_by_summarize(folder, *paths)
            statuses |= {comparison.status, *said[0]}
            passes |= set(said[1])
    [status] = statuses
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
