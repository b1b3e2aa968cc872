import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_shiftedx.records.runs import Run
from tests.support.records import START, make_run, save_run

ROW_FIELDS = (
    "schema_version run_id label variant trial case_id nodeid lane family critical outcome passed reason"
)
ROW_FIELDS += " confidence case_hash request_hash started_at ended_at response telemetry metadata"


@pytest.fixture
def runs(folder):
    save_run(make_run("parent", quality="P" * 20, tools="PPP"), folder / "parent")
    save_run(make_run("q4", quality="W" + "P" * 19, tools="PPP"), folder / "q4")
    return "parent", "q4"


def written(folder, name="out.json"):
    return json.loads((folder / name).read_text())


def test_it_prints_the_scorecard_and_writes_each_file(bench, runs, folder):
    files = "--output", "out.json", "--html", "out.html", "--markdown", "out.md"
    status, output = bench("summarize", *runs, "--baseline", "parent", *files)
    (comparison,) = written(folder)["comparisons"]
    expected = {"baseline": "parent", "candidate": "q4", "verdict": "inconclusive", "status": "undecided"}
    assert status == 1
    assert comparison.items() >= (expected | {"zero_regression_gate": False}).items()
    expected = {"pairs": 20, "delta": -0.05, "p_value": 1, "improvements": [], "regressions": ["q-0"]}
    assert comparison["lanes"]["quality"].items() >= (expected | {"speed_ratio": 1}).items()
    for text in (output, (folder / "out.html").read_text(), (folder / "out.md").read_text()):
        assert "inconclusive" in text.lower()


def test_ledgers_give_the_same_bytes_as_their_folders(bench, runs, folder):
    ledgers = [f"{run}/{lane}.jsonl" for run in runs for lane in ("tools", "quality")]
    bench("summarize", *runs, "--baseline", "parent", "--output", "one.json")
    bench("summarize", *ledgers, "q4", "--baseline", "parent", "--output", "two.json")
    assert (folder / "one.json").read_bytes() == (folder / "two.json").read_bytes()


def test_rows_with_only_the_contracts_fields_are_compared(bench, folder):
    for label, letters in (("parent", "P" * 8), ("q4", "W" * 8)):
        rows = make_run(label, quality=letters).rows
        lines = [row.model_dump_json(include=set(ROW_FIELDS.split()), exclude_none=True) for row in rows]
        (folder / f"{label}.jsonl").write_text("\n".join(lines))
    status, output = bench("summarize", "parent.jsonl", "q4.jsonl", "--baseline", "parent")
    assert status == 1
    assert "regressed" in output.lower()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", 0),
        ("--min-accuracy 0.96", 1),
        ("--baseline parent --gate zero-regression", 1),
        ("--baseline parent --gate non-inferior", 1),
        ("--baseline parent --gate non-inferior --margin 0.3", 0),
        ("--baseline parent --min-speedup 1.1", 1),
        ("--baseline parent --max-drift 0", 1),
    ],
)
def test_gates_decide_the_exit_status(bench, runs, options, expected):
    assert bench("summarize", *runs, *options.split())[0] == expected


def test_other_workloads_are_a_violation_unless_the_subset_is_asked_for(bench, runs, folder):
    save_run(make_run("short", quality="PPP"), folder / "short")
    status, output = bench("summarize", "parent", "short", "--baseline", "parent")
    assert status == 10
    assert "unmatched-cases" in output
    assert (
        bench(
            "summarize", "parent", "short", "--baseline", "parent", "--common-subset", "--gate=significant"
        )[0]
        == 0
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline f16", "none of the labels (parent, q4)"),
        ("--gate significant", "--gate needs a comparison"),
        ("--max-drift 0.1", "--max-drift needs a comparison"),
        ("--min-accuracy 90", "--min-accuracy"),
        ("--margin nan", "--margin"),
        ("--power-timezone UTC", "needs --power-log"),
        ("--output q4/quality.jsonl", "ledger or manifest"),
        ("--html q4/manifest.json", "ledger or manifest"),
        ("--output same --markdown same", "another output"),
        ("--power-log watts.csv --output watts.csv", "also an input"),
    ],
)
def test_bad_usage_is_explained_and_loses_nothing(bench, runs, folder, options, message):
    before = {path: path.read_bytes() for path in folder.rglob("*.json*")}
    status, output = bench("summarize", *runs, *options.split())
    assert status == 4, output
    assert message in output
    assert {path: path.read_bytes() for path in folder.rglob("*.json*")} == before


def test_a_speed_next_to_nothing_still_has_a_ratio(bench, folder):
    for label, speed in (("fast", 40), ("stuck", 5e-324)):
        save_run(make_run(label, quality="PP", row={"telemetry": {"decode_tok_s": speed}}), folder / label)
    status, output = bench("summarize", "fast", "stuck", "--baseline", "fast", "--gate=significant")
    assert status == 0
    assert "0.00x" in output


def test_a_power_log_gives_each_arm_and_lane_its_energy(bench, runs, folder):
    start = int(START.timestamp())
    (folder / "watts.csv").write_text("time,watts\n" + "".join(f"{start + n},360\n" for n in range(3)))
    assert bench("summarize", "q4", "--power-log", "watts.csv", "--output", "out.json")[0] == 0
    (arm,) = written(folder)["arms"]
    assert (arm["energy"]["wh"], arm["energy"]["correct"]) == (pytest.approx(0.1), 22)
    assert arm["lanes"]["tools"]["energy"]["tasks"] == 3


def test_a_summary_without_a_comparison_needs_no_numpy(folder):
    save_run(Run(make_run(quality="PW").rows), folder / "run")
    code = (
        "from pytest_shiftedx.cli.main import *; main(['summarize', 'run']); sys.exit('numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0
    assert "quality" in done.stdout


def test_the_manuals_ci_step_writes_the_job_page_when_the_gate_fails(folder):
    save_run(make_run(quality="P" * 9), folder / "results" / "parent")
    save_run(make_run("q4", quality="W" * 9, baseline_run_id="run-parent"), folder / "results" / "candidate")
    pages = "".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").rglob("*.md"))
    [step] = [block for block in re.findall(r"```sh\n(.*?)```", pages, re.DOTALL) if "STEP_SUMMARY" in block]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", step], env=os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "page.md"}
    )
    assert done.returncode == 1
    assert "May not ship" in (folder / "page.md").read_text()
