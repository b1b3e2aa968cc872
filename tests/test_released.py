"""What the first release promised: its names, its workloads and its runs. Never write their files again."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import pytest_shiftedx
from pytest_shiftedx import load_run, summarize
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.run.plan import Plan, read_spec
from pytest_shiftedx.run.settings import make_settings
from tests.support.expert import expert
from tests.support.quiz import asked
from tests.support.served import missing
from tests.support.studies import decision

DATA = Path(__file__).parent / "data"
NAMES = """
    AgenticCase BoundaryCase Breach Call Case ContextCase ConversationCase Dialect Dice DriftCase Endpoint
    EndpointError Evidence ForcedCase Grade InputError Invalid Lane LaneFigures Prompt QualityCase RecallCase
    ReplayedTurn Reply Row Rule RuleEntry Run Sandbox Skipped Summary Tokenizer ToolsCase UserCase Variant
    Violation VisionCase hookimpl load_run play summarize
"""
# The start of each workload's hash, and of a hash of its cases' ids and hashes.
WORKLOADS = {
    "context-boundary-v1": ("5d97585ca222fa38", "e68103b87546cd41"),
    "context-max-window-v1": ("168b561e88b78753", "97f5071ee804141e"),
    "context-release-v1": ("b22bf0bb60c31a40", "8f0b60e4a02c4cb8"),
    "context-smoke-v1": ("fe94f1c64f17b4a9", "55f95bf631692160"),
    "demo-v1": ("28b4fa98a4131be1", "d7b783ef900b937c"),
    "drift-v1": ("2b02f7a1af075968", "1c9fa0136e7461f4"),
    "quant-gate-v1": ("45e5fd792d0373a6", "e71d07a6c5a5cd59"),
    "suites-release-v1": ("c82bee5cefb66b28", "2f1c0c14777f8403"),
    "suites-smoke-v1": ("c84a2bbde70a2d2c", "f68262163112f6cc"),
    "verdict-v1": ("dade19f6c939016f", "72955e7a3abd4600"),
}
MIXED = ("--shiftedx-config=w.json", "--shiftedx-cases=own.csv")


def test_the_public_names():
    assert pytest_shiftedx.__all__ == NAMES.split()
    assert all(getattr(pytest_shiftedx, name) for name in NAMES.split())


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_keeps_its_hash_and_its_cases(name):
    hooks = standalone_hooks()
    plan = Plan(read_spec(make_settings({"config": name}), True, hooks), hooks)
    cases = fingerprint([[case.lane, case.case_id, case.case_hash] for case in plan.planned_cases()])
    assert (plan.workload_facts().sha256[:16], cases[:16]) == WORKLOADS[name]


def test_a_real_run_opens_whole(bench, folder):
    assert bench("summarize", DATA / "run-v1", "--output", "summary.json", "--html", "report.html")[0] == 0
    [arm] = json.loads((folder / "summary.json").read_text())["arms"]
    scores = {name: (lane["passed"], lane["graded"], lane["planned"]) for name, lane in arm["lanes"].items()}
    assert scores == {"context": (4, 12, 12), "quality": (0, 4, 4)}
    assert arm["model"] == "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    """Real runs of four quants of granite-4.0-350m on llama-server."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(DATA / "granite.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "granite"


def test_real_quants_are_ordered_by_drift_and_the_broken_one_has_regressed(granite, bench):
    summary = summarize(granite)
    found = {each.candidate: each for each in summary.comparisons}
    drifts = [found[name].lanes["drift"].drift.kl for name in ("Q8_0", "Q4_K_M", "Q2_K")]
    assert drifts == pytest.approx([0.004, 0.21, 2.65], rel=0.03)
    assert [found[name].verdict for name in ("Q8_0", "Q4_K_M", "Q2_K")] == [
        "inconclusive",
        *["regressed"] * 2,
    ]
    assert summary.arm("BF16").lanes["tools"].passed == 17
    assert summary.arm("Q2_K").lanes["tools"].accuracy is None
    [violation] = summary.violations
    assert violation.rule == "zero-tool-calls"
    assert "the model is the cause" in violation.message
    status, output = bench("summarize", granite / "drift-BF16", granite / "drift-Q2_K", "--max-drift=0.1")
    assert status == 1
    assert "KL 2.649 is above 0.1" in output


def test_a_stored_run_shows_its_questions_and_is_regraded(granite, bench, folder):
    status, output = bench("show", granite / "acc-Q8_0", "tools-nested-05")
    assert status == 0
    assert "user: " in output
    status, output = bench("regrade", granite / "acc-Q8_0", "--output", "again")
    assert status == 0
    assert "Regraded 82 rows" in output
    before, after = load_run(granite / "acc-Q8_0"), load_run(folder / "again")
    assert [row.response for row in before.rows] == [row.response for row in after.rows]
    assert ({row.grader_version for row in before.rows}, {row.grader_version for row in after.rows}) == (
        {1},
        {2},
    )


@pytest.fixture
def unfinished(folder):
    """A run that was killed at the second of its three own cases, with its config and its case file."""
    shutil.copytree(DATA / "unfinished-v1", folder, dirs_exist_ok=True)


def test_an_unfinished_run_resumes(unfinished, serve, run):
    server = serve(expert)
    done = run(server, *MIXED)
    assert done.status == 0, done.output
    assert (asked(server), len(server.case_requests), len(done.rows)) == ([1, 2], 2, 17)


def test_a_run_serves_as_a_baseline(unfinished, serve, run):
    options = "--shiftedx-baseline=run", "--shiftedx-label=new", "--shiftedx-gate=significant"
    done = run(serve(expert), *MIXED, *options, output="new")
    [comparison] = done.summary["comparisons"]
    pairs = {name: (lane["pairs"], lane["observations"]) for name, lane in comparison["lanes"].items()}
    assert done.status == 0, done.output
    assert pairs == {
        "quality": (4, 4),
        "tools": (4, 4),
        "agentic": (2, 2),
        "vision": (2, 1),
        "drift": (2, 2),
        "custom": (1, 1),
    }


@pytest.fixture
def studies(folder):
    """One study by commit 655a853: finished, killed at its last candidate, and killed in its pilot."""
    with tarfile.open(DATA / "studies.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def ledgers(path):
    return {each.relative_to(path): each.read_bytes() for each in path.rglob("*.jsonl")}


def figures(found):
    keys = ("label", "status", "pairs", "cases", "ci", "tokens")
    return found["pick"], [[each[key] for key in keys] for each in found["candidates"]]


def test_a_finished_study_opens_with_the_same_rows_and_decision(studies, bench, folder):
    before, rows = json.loads((folder / "finished/summary.json").read_text()), ledgers(folder / "finished")
    assert bench("summarize", "finished", "--output=again.json")[0] == 0
    after = json.loads((folder / "again.json").read_text())
    assert after["arms"] == before["arms"]
    assert figures(after["decision"]) == figures(before["decision"])
    assert ledgers(folder / "finished") == rows


@pytest.mark.parametrize("name", ["finished", "unfinished", "in-pilot"])
def test_a_study_goes_on_to_the_same_decision_and_asks_nothing_twice(studies, bench, serve, folder, name):
    expected, before = decision(folder, "finished"), ledgers(folder / name)
    servers = {"base": serve(expert), "bad": serve(missing(0.6)), "good": serve(missing(0.02))}
    for path in (folder / name).rglob("*.json"):
        text = path.read_text()
        for port, server in enumerate(servers.values(), 18101):
            text = text.replace(f"http://127.0.0.1:{port}", server.url)
        path.write_text(text)
    named = (f"{label}={server.url}" for label, server in servers.items())
    command = ("compare", *named, "--config=pool.json", "--margin=0.2", f"--output={name}")
    status, output = bench(*command, "--context=0")
    assert status == 0, output
    found, after = decision(folder, name), ledgers(folder / name)
    assert [each["status"] for each in found["candidates"]] == ["rejected", "cleared"]
    assert found["mix"] == expected["mix"]
    assert name == "in-pilot" or figures(found) == figures(expected)
    for path, rows in after.items():
        assert rows.startswith(before.get(path, b""))
        cases = [json.loads(line)["case_id"] for line in rows.splitlines()]
        assert len(cases) == len(set(cases))
    if name == "finished":
        assert bench(*command)[0] == 0
        assert decision(folder, name)["candidates"][1]["cleared_to_tokens"] == 32768
        assert all(ledgers(folder / name)[path] == rows for path, rows in after.items())
