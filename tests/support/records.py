"""Builds rows, manifests and runs without a server.

parent = make_run("parent", quality="PPPW", tools="PP")
candidate = make_run("q4", quality=["PPWW", "PWWE"], declared={"quant": "Q4_K_M"})  # two trials
save_run(candidate, folder / "q4")
"""

from datetime import UTC, datetime, timedelta

from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.stored import lane_traits
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.manifest import Limits, Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run

OUTCOMES = {
    "P": "pass",
    "W": "wrong",
    "U": "unparsed",
    "T": "truncated",
    "M": "measured",
    "S": "skipped",
    "E": "error",
    "I": "invalid",
}
START = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)


def make_row(case_id="q-0", outcome="pass", *, lane="quality", label="parent", telemetry=None, **fields):
    calls = int(lane in ("tools", "agentic"))
    defaults = {
        "run_id": f"run-{label}",
        "nodeid": f"cases/test_{lane}.py::test_{lane}[{case_id}]",
        "family": "family",
        "case_hash": fingerprint([lane, case_id]),
        "started_at": START,
        "ended_at": START + timedelta(seconds=1),
        "violation": "prompt-length-mismatch" if outcome == "invalid" else None,
        "telemetry": {"wall_s": 1.0, "decode_tok_s": 40.0, "tool_call_messages": calls} | (telemetry or {}),
    }
    return Row(case_id=case_id, outcome=outcome, lane=lane, label=label, **defaults | fields)


def make_rows(letters, lane="quality", **fields):
    """Return a row for each letter of OUTCOMES, with the ids q-0, q-1 and so on. A dot is a missing row."""
    return [
        make_row(f"{lane[0]}-{number}", OUTCOMES[letter], lane=lane, **fields)
        for number, letter in enumerate(letters)
        if letter != "."
    ]


def make_manifest(rows, **fields):
    """Return a manifest that plans the cases of `rows`."""
    plan = {
        (row.lane, row.case_id): row.model_dump(include={"lane", "case_id", "case_hash", "critical", "group"})
        | {"selected": True}
        for row in rows
    }
    names = list(dict.fromkeys(row.variant for row in rows))
    defaults = {
        "run_id": rows[0].run_id,
        "label": rows[0].label,
        "model": "fake-model",
        "started_at": START,
        "ended_at": START + timedelta(minutes=1),
        "request": {"temperature": 0, "max_tokens": 4096},
        "variants": {"parent": names[0], "variants": [{"name": name} for name in names]},
        "trials": max(row.trial for row in rows),
        "workload": {
            "name": "test",
            "sha256": fingerprint(sorted(case["case_hash"] for case in plan.values())),
        },
        "lanes": lane_traits(Run(rows)),
        "plan": list(plan.values()),
    }
    return Manifest(**defaults | fields)


def run_of(rows, **manifest):
    return Run(rows, make_manifest(rows, **manifest))


def make_run(label="parent", *, run_id=None, row=None, **given):
    """Take each lane's letters, or a list of them for several trials, and any field of the manifest.

    `row` holds fields for every row. A case marked with a dot is planned but has no row.
    """
    manifest = {key: given.pop(key) for key in list(given) if key in Manifest.model_fields}
    rows, planned = [], []
    for lane, trials in given.items():
        for trial, letters in enumerate([trials] if isinstance(trials, str) else trials, 1):
            fields = {"label": label, "run_id": run_id or f"run-{label}", "trial": trial} | (row or {})
            made = make_rows(letters.replace(".", "S"), lane, **fields)
            planned += made
            rows += [each for each, letter in zip(made, letters, strict=True) if letter != "."]
    return Run(rows, make_manifest(planned, **manifest))


def save_run(run, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for lane in {row.lane for row in run.rows}:
        lines = [row.model_dump_json() + "\n" for row in run.rows if row.lane == lane]
        (folder / f"{lane}.jsonl").write_text("".join(lines))
    if run.manifest:
        (folder / "manifest.json").write_text(run.manifest.model_dump_json())
    return folder


def summary_of(*runs, baseline=None, **limits):
    limits = Limits(**{"gate_named": "gate" in limits} | limits) if limits else None
    return summarize(runs, hooks=standalone_hooks(), baseline=baseline, limits=limits)
