import json
import subprocess

import pytest

from pytest_shiftedx.endpoint.launch import LaunchedServer
from tests.real.conftest import MODEL, TOOL_MODEL, program

FAMILIES = ["single-fact", "multi-key", "latest-value", "multi-hop", "aggregation", "non-literal"]


def context_lane(*cases):
    listed = [
        {"family": family, "tokens": tokens, "position": 0.5, "query": "after"} for family, tokens in cases
    ]
    return {"context": {"cases": listed}}


def lengths(finished):
    timings = [row["telemetry"] for row in finished.rows if row["lane"] == "context"]
    return [(timing["requested_prompt_tokens"], timing["prompt_tokens"]) for timing in timings]


def test_transformers_serve_counts_exact_lengths(real_run):
    lanes = context_lane(("single-fact", 512), ("multi-key", 1024))
    finished = real_run(f"--shiftedx-local={MODEL}", lanes=lanes)
    assert (finished.status, finished.manifest["dialect"]) == (0, "transformers")
    assert lengths(finished) == [(512, 512), (1024, 1024)]


def test_llama_server_counts_every_family_and_refuses_overflow(real_run, llama):
    lanes = context_lane(*((family, 512) for family in FAMILIES), ("single-fact", 2048)) | {"boundary": {}}
    finished = real_run(llama(), f"--shiftedx-tokenizer={MODEL}", lanes=lanes)
    assert finished.status == 0
    assert finished.manifest["dialect"] == "llama.cpp"
    assert lengths(finished) == [(512, 512)] * 6 + [(2048, 2048)]
    assert finished.summary["arms"][0]["lanes"]["boundary"]["accuracy"] == 1


@pytest.fixture
def small_ollama(quant, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    monkeypatch.setenv("OLLAMA_NO_CLOUD", "1")
    (tmp_path / "Modelfile").write_text(
        f"FROM {quant('Q8_0')}\nPARAMETER num_ctx 768\nPARAMETER num_thread 2\n"
    )
    server = LaunchedServer(f"OLLAMA_HOST=127.0.0.1:{{port}} {program('ollama')} serve")
    try:
        server.wait_until_ready()
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        subprocess.run(
            [program("ollama"), "create", "smollm2"], cwd=tmp_path, check=True, capture_output=True
        )
        yield server.url
    finally:
        server.close()


def test_ollama_is_caught_truncating(real_run, small_ollama):
    lanes = context_lane(("single-fact", 512), ("single-fact", 1024))
    finished = real_run(f"--shiftedx-endpoint={small_ollama}", f"--shiftedx-tokenizer={MODEL}", lanes=lanes)
    assert finished.status == 10
    assert lengths(finished) == [(512, 512), (1024, 768)]
    assert [violation["rule"] for violation in finished.summary["violations"]] == ["silent-truncation"]


def test_a_template_without_tools_is_caught_dropping_them(real_run, llama):
    dropped = real_run(llama(), lanes={"tools": {"count": 1}})
    assert dropped.status == 10
    assert [violation["rule"] for violation in dropped.summary["violations"]] == ["tools-dropped"]


def test_a_model_that_calls_tools_passes_the_tools_lane(real_run, llama):
    options = llama(model=TOOL_MODEL), "--shiftedx-request=max_tokens=96"
    finished = real_run(*options, lanes={"tools": {"count": 2}})
    assert (finished.status, finished.summary["violations"]) == (0, [])
    passed = [row for row in finished.rows if row["outcome"] == "pass" and row["response"]["tool_calls"]]
    assert passed, [(row["case_id"], row["reason"]) for row in finished.rows]


def drift_of(finished):
    return finished.summary["comparisons"][0]["lanes"]["drift"]["drift"]


def test_unforced_drift_tells_a_quant_from_a_rerun(real_run, llama):
    lanes = {"drift": {"count": 3}}
    assert real_run(llama(), "--shiftedx-label=parent", lanes=lanes, output="parent").status == 0
    drifts = []
    for name in ("Q8_0", "Q2_K"):
        options = [f"--shiftedx-label={name}", "--shiftedx-baseline=parent"]
        finished = real_run(llama(name), *options, lanes=lanes, output=name)
        assert finished.status == 0
        drifts.append(drift_of(finished)["kl"])
    assert 0 == drifts[0] < drifts[1], json.dumps(drifts)


# Chat, a tool call, code, and Chinese, in which this model writes halves of characters.
FORCED = {"drift": {"count": 4, "forced": {"reply_tokens": 16}}}


def test_forced_drift_compares_every_token_of_every_quant(real_run, llama):
    assert real_run(llama(), "--shiftedx-label=parent", lanes=FORCED, output="parent").status == 0
    drifts = []
    for name in ("Q8_0", "Q2_K"):
        options = [f"--shiftedx-label={name}", "--shiftedx-baseline=parent"]
        drift = drift_of(real_run(llama(name), *options, lanes=FORCED, output=name))
        assert (drift["forced_prompts"], drift["positions"]) == (4, drift["baseline_tokens"])
        drifts.append(drift["kl"])
    assert drifts[0] < 1e-5 and drifts[1] > 0.02, json.dumps(drifts)


def test_ollama_is_forced_along_llama_servers_tokens(real_run, llama, small_ollama):
    assert real_run(llama(), "--shiftedx-label=parent", lanes=FORCED, output="parent").status == 0
    drift = drift_of(
        real_run(f"--shiftedx-endpoint={small_ollama}", "--shiftedx-baseline=parent", lanes=FORCED)
    )
    assert drift["forced_prompts"] == 4
    assert drift["positions"] > 0.7 * drift["baseline_tokens"]
    assert drift["kl"] < 0.02


def test_a_speculative_run_records_its_acceptance(real_run, llama, quant):
    drafting = f"-md {quant('Q8_0')} --spec-type draft-simple --spec-draft-n-max 3"
    finished = real_run(llama(extra=drafting), lanes={"quality": {"count": 2, "levels": [1]}})
    speculation = finished.summary["arms"][0]["lanes"]["quality"]["speculation"]
    assert 0 < speculation["accepted"] <= speculation["drafted"]
