import json

import pytest

from pytest_shiftedx.records.protocol import load_protocol
from pytest_shiftedx.records.runs import Run, load_runs
from tests.support.records import make_run, save_run
from tests.support.reports import GPU, full_run, summary_of

# What names a run or a model, and what is made from response text.
PRIVATE = {
    "run_ids",
    "model",
    "declared",
    "workloads",
    "empty",
    "identical_outputs",
    "drift",
    "message",
    "notes",
}


def results(value):
    if isinstance(value, dict):
        return {key: results(part) for key, part in value.items() if key not in PRIVATE}
    return [results(part) for part in value] if isinstance(value, list) else value


def summarised(*paths, **options):
    return results(summary_of(*load_runs(paths), **options).model_dump(mode="json"))


@pytest.fixture
def single(folder):
    """A run in one file, with a retried row."""
    run = make_run("q4", agentic="PW", endpoints=["http://127.0.0.1:8080"], row={"reason": "/Users/ann"})
    rows = make_run("q4", agentic="E").rows + run.rows
    (folder / "agentic.jsonl").write_text("".join(row.model_dump_json() + "\n" for row in rows))
    (folder / "agentic.manifest.json").write_text(run.manifest.model_dump_json())
    return folder / "agentic.jsonl"


def test_one_ledger_is_exported_with_its_manifest(bench, folder, single):
    status, _ = bench(
        *("export-public-results", single, "--output", "public/agentic.public.jsonl"),
        *("--manifest", "agentic.manifest.json", "--manifest-output", "public/agentic.manifest.public.json"),
    )
    assert status == 0
    assert load_runs([folder / "public"])[0].manifest.label == "q4"
    assert summarised(folder / "public") == summarised(single)
    assert bench("validate-release", "--root", "public")[0] == 0


def test_a_comparison_of_exports_gives_the_same_summary(bench, folder):
    protocol = load_protocol().model_dump(mode="json")
    parent = full_run("parent", protocol=protocol, declared=GPU | {"quant": "mine"})
    candidate = full_run("q4", loss=0.25, speed=60, protocol=protocol, declared=GPU | {"quant": "Q4_K_M"})
    raw = [save_run(run, folder / run.manifest.label) for run in (parent, candidate)]
    status, printed = bench("export-public-results", *raw, "--output", "public")
    assert status == 0
    assert "no drift figures" in printed
    public = summarised(folder / "public", baseline="parent")
    assert public == summarised(*raw, baseline="parent")
    assert public["comparisons"][0]["verdict"] == "regressed"


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({"declared": {"runtime": "My  Server", "quant": "Q4_K_M"}}, []),
        ({"declared": {"runtime": "other server", "quant": "Q4_K_M"}}, ["confounded"]),
        ({"request": {"temperature": 0, "max_tokens": 4096, "lora": "/Users/ann"}}, ["confounded"]),
        ({"quality": "PI"}, ["prompt-length-mismatch"]),
        ({"quality": "PPP"}, ["unmatched-cases"]),
    ],
)
def test_violations_survive_separate_exports(bench, folder, changes, rules):
    parent = make_run("parent", quality="PP", declared={"runtime": "my server", "quant": "F16"})
    candidate = make_run("q4", **{"quality": "PW", "declared": {"quant": "Q4_K_M"}} | changes)
    for run in parent, candidate:
        bench("export-public-results", save_run(run, folder / run.manifest.label), "--output", "public")
    public = summarised(folder / "public", baseline="parent")
    assert [violation["rule"] for violation in public["violations"]] == rules


@pytest.mark.parametrize(("build", "rules"), [("1111111", ["below-minimum-build"]), ("2222222", [])])
def test_a_series_is_still_enforced_without_naming_its_models(bench, folder, build, rules):
    anchor = {"old": "1111111", "new": "2222222", "measured_at": "2026-01-01T00:00:00Z"}
    series = {
        "name": "ann",
        "quants": ["ann-mix"],
        "builds": ["1111111", "2222222"],
        "minimum_builds": {"/ann/tiny": "2222222", "ann-next": "2222222"},
        "anchors": [anchor | {"hours": 1, "pairs": 9, "delta": 0}],
        "required": {"declarations": ["host"], "row_fields": ["nodeid"]},
    }
    declared = {"quant": "Ann-Mix", "runtime_commit": build, "host": "ann"}
    protocol = load_protocol().model_dump(mode="json") | series
    save_run(make_run(quality="P", model="/ann/tiny", declared=declared, protocol=protocol), folder / "run")
    assert bench("export-public-results", "run", "--output", "p.jsonl")[0] == 0
    assert [violation["rule"] for violation in summarised(folder / "p.jsonl")["violations"]] == rules
    assert '"ann' not in (folder / "p.manifest.json").read_text().lower()


def test_an_export_that_would_hide_a_violation_is_refused(bench, folder):
    protocol = load_protocol().model_dump(mode="json") | {"required": {"row_fields": ["response"]}}
    save_run(make_run(quality="P", protocol=protocol), folder / "run")
    status, printed = bench("export-public-results", "run", "--output", "public")
    assert status == 4
    assert "other violations" in printed
    assert not (folder / "public").exists()


def test_runs_of_one_label_stay_apart_as_trials(bench, folder):
    raw = [save_run(make_run("q4", run_id=name, quality="PW"), folder / name) for name in "ab"]
    assert bench("export-public-results", *raw, "--output", "public", "--label", "mine")[0] == 0
    (arm,) = summarised(folder / "public")["arms"]
    assert (arm["label"], arm["lanes"]["quality"]["graded"]) == ("mine", 4)


def test_a_ledger_without_a_manifest_is_exported_alone(bench, folder):
    save_run(Run(make_run(quality="P").rows), folder / "run")
    assert bench("export-public-results", "run", "--output", "p.jsonl")[0] == 0
    assert json.loads((folder / "p.jsonl").read_text())["outcome"] == "pass"
    assert not (folder / "p.manifest.json").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--output", "agentic.jsonl"], "is also an input"),
        (["--output", "p.jsonl", "--manifest-output", "agentic.manifest.json"], "is no earlier export"),
        (["--output", "p.jsonl", "--manifest-output", "p.jsonl"], "another output"),
        (["--output", "other/quality.jsonl"], "is no earlier export"),
        (["--output", "other/p.jsonl"], "a private run's folder"),
        (["--output", "p.jsonl", "--manifest", "other/manifest.json"], "describes the run run-other"),
        (["other", "--output", "p.jsonl"], "these are 2 runs"),
        (["other", "--output", "public", "--label", "one"], "would merge"),
        (["--output", "public", "--label", "../up"], "--label"),
        (["--output", "p.json"], "must end in .jsonl"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_written(bench, folder, single, arguments, cause):
    save_run(make_run("other", quality="P"), folder / "other")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    status, printed = bench("export-public-results", "agentic.jsonl", *arguments)
    assert cause in printed
    assert status == 4
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_an_earlier_export_is_replaced(bench, single):
    assert [bench("export-public-results", single, "--output", "public")[0] for _ in range(2)] == [0, 0]


def test_a_real_run_with_a_secret_seed_and_private_tests_keeps_its_secrets(bench, folder, run, serve):
    seed = 2**100 + 12345
    (folder / "test_hush.py").write_text(
        "def test_hush(shiftedx_endpoint):\n    assert shiftedx_endpoint.chat('hush').content == 'no'\n"
    )
    server = serve(lambda body: '{"answer": "hush"}', name="/Users/hush/models/hush.gguf")
    options = "--shiftedx-declare=host=hush", "--shiftedx-request=user=hush"
    finished = run(server, *options, "cases", "test_hush.py", lanes={"quality": {"count": 3}}, seed=seed)
    assert {row["lane"] for row in finished.rows} == {"quality", "custom"}
    assert bench("export-public-results", "run", "--output", "public")[0] == 0
    published = "".join(path.name + path.read_text() for path in (folder / "public").iterdir())
    assert not [secret for secret in ("hush", str(seed), server.url, str(folder)) if secret in published]
    (private,), (public,) = (summarised(folder / name)["arms"] for name in ("run", "public"))
    assert public["lanes"]["quality"] == private["lanes"]["quality"]
    assert public["lanes"]["custom"]["outcomes"] == private["lanes"]["custom"]["outcomes"]
