import json

import pytest

from pytest_shiftedx.importers.inspect_ai.logs import zipfile


def sample(id, value="C", epoch=1, stop="stop", **fields):
    parts = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Four."}]
    return {
        "id": id,
        "epoch": epoch,
        "input": f"What is {id} and 2?",
        "target": "4",
        "output": {"choices": [{"message": {"role": "assistant", "content": parts}, "stop_reason": stop}]},
        "scores": {"match": {"value": value, "answer": "Four"}},
        "model_usage": {"vllm/m": {"input_tokens": 5, "input_tokens_cache_read": 20, "output_tokens": 3}},
        "started_at": "2026-03-14T15:04:05+01:00",
        "completed_at": "2026-03-14T15:04:06+01:00",
        "working_time": 0.9,
    } | fields


def log(samples, status="success", **spec):
    known = {"task": "suite/sums", "task_id": "t1", "created": "2026-03-14T15:04:00+01:00", "model": "vllm/m"}
    return {
        "status": status,
        "eval": known | spec,
        "plan": {"config": {"temperature": 0}},
        "samples": samples,
    }


def save_archive(path, document, header="header.json"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr(header, json.dumps({key: document[key] for key in document if key != "samples"}))
        for each in document["samples"]:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))


@pytest.fixture
def imported(bench, folder):
    def imported(document, *args, label="a"):
        """`document` is a log, or the path of one."""
        path = document
        if isinstance(document, dict):
            (path := folder / f"{label}.json").write_text(json.dumps(document))
        status, output = bench("import-inspect", path, "--label", label, "--output", label, *args)
        ledger = folder / label / "inspect.jsonl"
        return status, output, ledger.exists() and list(map(json.loads, ledger.read_text().splitlines()))

    return imported


def test_a_sample_becomes_a_row(imported):
    status, output, [row] = imported(log([sample(2)]))
    assert (status, row["case_id"], row["outcome"], row["got"]) == (0, "sums/2", "pass", "Four")
    assert (row["response"]["content"], row["response"]["reasoning"]) == ("Four.", "Hm.")
    assert (row["telemetry"]["prompt_tokens"], row["started_at"]) == (25, "2026-03-14T14:04:05.000Z")
    assert "Scored by scorer match: sums." in output


def test_an_archive_gives_the_same_rows_as_json(imported, folder):
    document = log([sample(1), sample(2, "I")])
    save_archive(folder / "a.eval", document)
    assert imported(folder / "a.eval") == imported(document)


def test_epochs_are_trials(imported):
    _, _, rows = imported(log([sample(1, "I", epoch=2), sample(1)], config={"epochs": 2}))
    assert [(row["trial"], row["outcome"]) for row in rows] == [(1, "pass"), (2, "wrong")]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"value": True}, "pass"),
        ({"value": "Yes"}, "pass"),
        ({"value": "1.0"}, "pass"),
        ({"value": 0}, "wrong"),
        ({"value": "N"}, "unparsed"),
        ({"value": float("nan")}, "error"),
        ({"value": "I", "stop": "max_tokens"}, "truncated"),
        ({"value": "I", "stop": "model_length"}, "error"),
        ({"value": "I", "limit": {"type": "message"}}, "truncated"),
        ({"value": "I", "limit": {"type": "time"}}, "error"),
        ({"value": "I", "error": {"message": "http://gpu-box is down"}}, "error"),
        ({"invalidation": {"author": "me"}}, "error"),
        ({"scores": None}, "error"),
        ({"scores": {"match": {"value": "I", "reason": "grader_failed"}}}, "error"),
    ],
)
def test_how_a_sample_ended_gives_its_outcome(imported, fields, outcome):
    status, _, rows = imported(log([sample(1), sample(2, **fields)]))
    assert (rows[1]["outcome"], status) == (outcome, 11 if outcome == "error" else 0)
    assert "gpu-box" not in json.dumps(rows)


def test_the_samples_that_a_killed_run_lacks_are_errors(imported, folder):
    document = log([sample(1)], "started", dataset={"sample_ids": [1, 2]})
    save_archive(folder / "a.eval", document, header="_journal/start.json")
    status, _, rows = imported(folder / "a.eval")
    assert (status, [row["outcome"] for row in rows]) == (11, ["pass", "error"])


def test_a_scorer_or_one_of_its_keys_can_be_chosen(imported):
    scores = {"match": {"value": "P"}, "rubric": {"value": {"style": 0, "facts": 1}}}
    document = log([sample(1, scores=scores)])
    status, output, _ = imported(document)
    assert status == 4 and "sample 1: the score 0.5" in output and "--pass-at" in output
    assert "--scorer also takes rubric/style, rubric/facts" in imported(document, "--pass-at=0.5")[1]
    assert imported(document, "--scorer=rubric/style")[2][0]["outcome"] == "wrong"


@pytest.mark.parametrize(
    ("question", "spec", "violations"),
    [
        ("Why?", {"model": "vllm/m-awq"}, []),
        ("How?", {}, ["unmatched-cases"]),
        ("Why?", {"model": "vllm/n", "model_generate_config": {"top_p": 0.5}}, ["confounded"]),
    ],
)
def test_runs_pair_by_their_questions_and_show_a_confound(
    imported, bench, folder, question, spec, violations
):
    imported(log([sample(1, input=[{"id": "x1", "role": "user", "content": "Why?"}])]))
    imported(log([sample(1, input=[{"id": "x2", "role": "user", "content": question}])], **spec), label="b")
    bench("summarize", "a", "b", "--baseline=a", "--output=s.json")
    assert [each["rule"] for each in json.loads((folder / "s.json").read_text())["violations"]] == violations


@pytest.mark.parametrize(
    ("second", "status", "message"),
    [
        ({"task": "products"}, 0, "2 of 2 samples"),
        ({"created": "2026-03-15T00:00:00Z"}, 0, "1.json is left out, since 2.json retried it"),
        ({"task_id": "t2"}, 4, "are both of the task sums"),
        ({"task": "products", "model": "vllm/n"}, 4, "several models"),
    ],
)
def test_a_folder_holds_one_models_tasks(imported, folder, second, status, message):
    (logs := folder / "logs").mkdir()
    (logs / "logs.json").write_text("{}")
    (logs / "1.json").write_text(json.dumps(log([sample(1)])))
    (logs / "2.json").write_text(json.dumps(log([sample(1)], **second)))
    found, output, _ = imported(logs)
    assert found == status and message in output


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"samples": []}, "is not an Inspect log"),
        (log([], "error"), "holds no scored sample; its status is error"),
        (log([sample(1, "excellent")]), 'the score "excellent" is not a number'),
        (log([sample(1, epoch=0)]), "sample 1: epoch"),
        (log([sample(1), sample(2)], config={"epochs": 1_000_000}), "more than the limit"),
    ],
)
def test_a_faulty_log_is_explained(imported, document, message):
    status, output, rows = imported(document)
    assert (status, rows) == (4, False) and "a.json" in output and message in output


def test_a_damaged_archive_is_explained(imported, folder):
    save_archive(path := folder / "a.eval", log([sample(1)]))
    whole = path.read_bytes()
    for damaged in (whole[:-30], whole[:45] + b"\0" * 20 + whole[65:]):
        path.write_bytes(damaged)
        status, output, _ = imported(path)
        assert status == 4 and "a.eval: is not a whole .eval archive" in output
