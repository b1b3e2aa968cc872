import json

import pytest

from tests.support.records import make_run, save_run

FACTS = ["model", "model_revision", "prompt_revision", "hardware", "confidence_method"]
RECORDING = {"manifest": dict.fromkeys(FACTS, "x"), "source": "x", "labels": {"a": "b"}, "records": []}


@pytest.mark.parametrize("output", ["run/agentic.jsonl", "run/manifest.json", "link.json", "run"])
@pytest.mark.parametrize(
    "command",
    [
        "plan-context",
        "scorecard recording.json",
        "summarize run",
        "summarize-agentic run",
        "make-holdout --template=drift-v1 --release-id=one --master-key-env=HOLDOUT_KEY",
    ],
)
def test_no_command_writes_over_a_run(bench, folder, monkeypatch, command, output):
    monkeypatch.setenv("HOLDOUT_KEY", "k" * 32)
    (folder / "recording.json").write_text(json.dumps(RECORDING))
    run = save_run(make_run(agentic="P"), folder / "run")
    (folder / "link.json").symlink_to(run / "agentic.jsonl")
    before = {path: path.read_bytes() for path in run.iterdir()}
    status, printed = bench(*command.split(), "--output", output)
    assert status == 4
    assert f"error: {output}: " in printed
    assert {path: path.read_bytes() for path in run.iterdir()} == before
