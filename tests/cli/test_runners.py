"""The run-* commands, and the whole release procedure through the installed command."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plugin.test_collection import TWO_VARIANTS
from tests.support.expert import expert, expert_count
from tests.support.fixtures import Finished
from tests.support.mtplx import MtplxServer
from tests.support.quiz import asked, pupil, questions, quiz
from tests.support.tokenizers import saved_tokenizer

MODEL_SHA, BENCHMARK_SHA = "1a" * 20, "2b" * 20


def installed(line, status=0):
    command = [Path(sys.executable).with_name("shiftedx-bench"), *shlex.split(line)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Warning" not in done.stdout + done.stderr


def test_the_journey_from_the_gate_to_the_model_card(serve, pytester):
    folder = pytester.path
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    (folder / "conftest.py").write_text("1 / 0")
    tokenizer = saved_tokenizer(folder)

    def damaged(body):
        is_first_long_case = 60_000 < expert_count(tokenizer)(body) < 70_000
        return "It is not there." if is_first_long_case else expert(body)

    for label, model, status in (("parent", expert, 0), ("candidate", damaged, 1)):
        server = serve(model, count=expert_count(tokenizer))
        installed(
            f"run-quant-gate --tokenizer {tokenizer} --base-url {server.url}/v1 --model fake-model "
            f"--hf-repo owner/{label} --hf-revision {MODEL_SHA} --benchmark-revision {BENCHMARK_SHA} "
            f"--profile vision --label {label} --output-dir results/{label} --allow-unisolated",
            status,
        )
    lanes = Finished(None, folder / "results/parent").summary["arms"][0]["lanes"]
    passed = {"context": 15, "quality": 10, "tools": 6, "agentic": 2, "vision": 4}
    assert {name: lane["passed"] for name, lane in lanes.items()} == passed

    ledgers = " ".join(map(str, sorted(folder.glob("results/*/*.jsonl"))))
    installed(f"summarize {ledgers} --baseline parent --output private.json", status=1)
    installed("export-public-results results/parent results/candidate --output public")
    installed("summarize public --baseline parent --output exported.json", status=1)
    private, exported = (
        json.loads((folder / name).read_text()) for name in ("private.json", "exported.json")
    )
    for summary in (private, exported):
        [comparison] = summary["comparisons"]
        assert (comparison["verdict"], comparison["zero_regression_gate"]) == ("inconclusive", False)
        assert [len(lane["regressions"]) for lane in comparison["lanes"].values()] == [1, 0, 0, 0, 0]

    (folder / "card.md").write_text("# A model\n")
    installed(
        "render-model-card --run-dir results/candidate --readme card.md --output public/README.md "
        f"--variant candidate --profile vision --model-repo owner/candidate --model-revision {MODEL_SHA} "
        f"--benchmark-revision {BENCHMARK_SHA} --host 'a laptop, 64 GiB' --runtime 'fake 1.0' "
        "--kv-cache off --mtp-depth 3 --max-window-status not-run"
    )
    card = (folder / "public/README.md").read_text()
    assert card.startswith("# A model\n")
    assert "14/15" in card
    installed("validate-release --root public")
    installed("validate-release --root results", status=1)


@pytest.mark.parametrize("suite", ["quality", "tools", "vision", "agentic"])
def test_run_suite_runs_one_lane_into_one_file(serve, bench, folder, suite):
    server = serve(expert)
    status, _ = bench(
        *("run-suite", "--suite", suite, "--config", "configs/suites-smoke-v1.json", "--allow-unisolated"),
        *("--base-url", f"{server.url}/v1", "--model", "fake-model", "--output", f"results/{suite}.jsonl"),
    )
    assert status == 0
    assert {row["lane"] for row in Finished(None, folder / "results").rows} == {suite}


def test_run_suite_passes_on_variants_streaming_and_the_agentic_options(serve, bench, folder):
    common = ["run-suite", "--config=suites-smoke-v1", f"--base-url={serve(expert, kind=MtplxServer).url}"]
    bench(*common, "--suite=tools", "--variants=configs/mtplx-parity-v1.json", "--output=parity", "--stream")
    parity = Finished(None, folder / "parity")
    assert [arm["variant"] for arm in parity.summary["arms"]] == ["ar", "d1", "d2", "d3"]
    assert parity.manifest["stream"]
    options = ["--agentic-set=expanded", "--agentic-control-profile=shiftedx-harness-v1", "--thinking=on"]
    assert bench(*common, "--suite=agentic", *options, "--output=agents")[0] == 0
    rows = Finished(None, folder / "agents").rows
    assert [row["metadata"]["agentic_control_profile"] for row in rows] == ["shiftedx-harness-v1"] * 30


@pytest.mark.parametrize("command", [["run-quant-gate"], ["run-suite", "--suite=custom"]])
def test_a_case_id_makes_a_diagnostic_run(serve, bench, folder, command):
    (folder / "quiz.json").write_text(json.dumps(questions(3)))
    server = serve(pupil())
    arguments = [*command, f"--base-url={server.url}", "--cases=quiz.json", "--output=run"]
    assert bench(*arguments, "--case-id=q7")[0] == 4
    assert bench(*arguments, "--case-id=q1")[0] == 0
    assert asked(server) == [1]
    assert Finished(None, folder / "run").manifest["diagnostic"]


def test_a_chosen_lane_is_judged_alone_and_a_filtered_workload_is_partial(serve, bench, run, folder):
    lanes = quiz(80) | {"tools": {"count": 2}}
    (folder / "variants.json").write_text(json.dumps(TWO_VARIANTS))
    server, variants = serve(pupil()), "--shiftedx-variants=variants.json"
    [filtered] = run(server, variants, "-k", "custom", lanes=lanes).summary["comparisons"]
    assert (filtered["verdict"], filtered["status"]) == ("non-inferior", "undecided")

    options = ["--config=workload.json", "--variants=variants.json", f"--base-url={server.url}"]
    bench("run-suite", "--suite=custom", *options, "--output=chosen")
    bench("export-public-results", "chosen", "--output=public")
    bench("summarize", "public", "--output=public/summary.json")
    for name in ("chosen", "public"):
        [chosen] = Finished(None, folder / name).summary["comparisons"]
        assert chosen["promotable"] is True
        assert "The runs were of chosen lanes, so this says nothing of tools." in chosen["notes"]


def test_a_lane_that_the_workload_lacks_is_bad_usage(serve, bench):
    status, output = bench("run-context", "--config=suites-smoke-v1", f"--base-url={serve().url}")
    assert status == 4
    assert "no such case in suites-smoke-v1: cases/test_context.py" in output


def test_a_runner_needs_a_server(bench):
    status, output = bench("run-context")
    assert status == 4
    assert "--base-url, --serve or --local" in output
