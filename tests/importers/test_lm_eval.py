import json

import pytest

STAMP = "2026-03-14T15-04-05.123456"


def sample(doc_id, **fields):
    return {
        "doc_id": doc_id,
        "doc": {"question": f"What is {doc_id} and 1?"},
        "target": str(doc_id + 1),
        "arguments": {"gen_args_0": {"arg_0": f"Q: What is {doc_id} and 1?\nA:", "arg_1": {"until": ["Q:"]}}},
        "resps": [[" It is 1."]],
        "filtered_resps": ["1"],
        "filter": "none",
        "metrics": ["exact_match"],
        "doc_hash": "ab",
        "exact_match": 1.0,
    } | fields


def scored(*scores):
    return [sample(doc_id, exact_match=score) for doc_id, score in enumerate(scores)]


def save(folder, samples, shots=0, count=None, stamp=STAMP, **model_args):
    folder.mkdir(parents=True, exist_ok=True)
    results = {
        "config": {
            "model": "hf",
            "model_args": {"pretrained": "org/model", "dtype": "bfloat16"} | model_args,
        },
        "configs": {"sums": {"num_fewshot": shots, "generation_kwargs": {"temperature": 0.0}}},
        "n-samples": {"sums": {"effective": count or len({each["doc_id"] for each in samples})}},
        "higher_is_better": {"sums": {"perplexity": False}},
        "date": 1773500645.0,
        "total_evaluation_time_seconds": "12.5",
    }
    (folder / f"results_{stamp}.json").write_text(json.dumps(results))
    (folder / f"samples_sums_{stamp}.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in samples))


@pytest.fixture
def imported(bench, folder):
    def imported(samples, *args, label="a", **settings):
        save(folder / f"{label}-logs" / "org__model", samples, **settings)
        status, output = bench("import-lm-eval", f"{label}-logs", "--label", label, "--output", label, *args)
        ledger = folder / label / "lm-eval.jsonl"
        return status, output, ledger.exists() and list(map(json.loads, ledger.read_text().splitlines()))

    return imported


@pytest.fixture
def compared(bench, folder):
    def compared():
        status, _ = bench("summarize", "a", "b", "--baseline=a", "--output=s.json")
        summary = json.loads((folder / "s.json").read_text())
        return status, summary["comparisons"][0], [violation["rule"] for violation in summary["violations"]]

    return compared


def test_a_document_becomes_a_row(imported):
    status, output, [row] = imported([sample(0)])
    assert (status, row["case_id"], row["family"], row["outcome"]) == (0, "sums/0", "sums", "pass")
    assert (row["expected"], row["got"], row["response"]["content"]) == ("1", "1", " It is 1.")
    assert row["metadata"]["question"] == "Q: What is 0 and 1?\nA:"
    assert "Scored by metric exact_match: sums." in output


def test_runs_pair_by_document_and_not_by_position(imported, compared):
    imported(scored(1, 0, 1))
    imported(scored(1, 1, 0)[::-1], label="b", load_in_4bit=True)
    _, comparison, violations = compared()
    lane = comparison["lanes"]["lm-eval"]
    assert (lane["improvements"], lane["regressions"], violations) == (["sums/1"], ["sums/2"], [])


def test_documents_that_differ_are_refused(imported, compared):
    imported(scored(1, 1))
    imported([sample(0), sample(1, doc={"question": "Another?"})], label="b")
    status, _, violations = compared()
    assert (status, violations) == (10, ["unmatched-cases"])


@pytest.mark.parametrize(
    ("settings", "violations"),
    [
        ({"pretrained": "org/model-4bit", "load_in_4bit": True}, []),
        ({"load_in_4bit": True, "shots": 5}, ["confounded"]),
        ({"pretrained": "org/other", "shots": 5}, ["confounded"]),
    ],
)
def test_the_protocol_sees_what_the_logs_say_of_the_model(imported, compared, settings, violations):
    imported(scored(1, 1))
    imported(scored(1, 1), label="b", **settings)
    assert compared()[2] == violations


def test_the_filter_and_metric_are_named_and_can_be_chosen(imported):
    both = {"metrics": ["perplexity", "bleu", "exact_match", "near"], "perplexity": -3.5, "bleu": ["a", "b"]}
    samples = [
        sample(0, filter="strict", exact_match=0.0, near=0, **both),
        sample(0, filter="loose", near=1, **both),
    ]
    _, output, [row] = imported(samples)
    assert row["outcome"] == "wrong"
    assert "exact_match (--metric also takes near), filter strict (--filter also takes loose)" in output
    _, _, [other] = imported(samples, "--filter=loose", "--metric=acc,near")
    assert other["outcome"] == "pass" and other["case_hash"] != row["case_hash"]


def test_a_partial_score_needs_a_threshold(imported):
    status, output, _ = imported(scored(1, 0.6, 0.4))
    assert status == 4 and "line 2, exact_match: the score 0.6" in output and "--pass-at" in output
    assert [row["outcome"] for row in imported(scored(1, 0.6, 0.4), "--pass-at=0.5")[2]] == [
        "pass",
        "pass",
        "wrong",
    ]


@pytest.mark.parametrize("score", [None, float("nan")])
def test_a_document_without_a_score_is_an_error(imported, score):
    status, _, rows = imported(scored(1, score))
    assert (status, rows[1]["outcome"]) == (11, "error")


@pytest.mark.parametrize(
    ("samples", "args", "settings", "message"),
    [
        (scored(1, 1), [], {"count": 3}, "holds 2 of the 3 documents"),
        ([sample(0), sample(0)], [], {}, "line 2: doc_id 0 is there twice"),
        ([sample(0) | {"doc_id": "x"}], [], {}, "line 1: doc_id"),
        ([sample(0, metrics=["bleu"], bleu=["a", "b"])], [], {}, "has no metric that scores each document"),
        (scored(1), ["--metric=acc"], {}, "has no metric acc; choose from exact_match"),
        ([], [], {}, "holds no samples"),
    ],
)
def test_a_faulty_log_is_explained(imported, samples, args, settings, message):
    status, output, rows = imported(samples, *args, **settings)
    assert (status, rows) == (4, False) and message in output


def test_one_of_several_evaluations_must_be_named(imported, bench, folder):
    logs = folder / "a-logs" / "org__model"
    save(logs, scored(0), stamp="2026-03-15T01-02-03.000001")
    status, output, _ = imported(scored(1))
    assert status == 4 and "holds 2 evaluations" in output
    for name in (f"results_{STAMP}.json", f"samples_sums_{STAMP}.jsonl"):
        assert "1/1 passed" in bench("import-lm-eval", logs / name, "--label=a", "--output=a")[1]


def test_logs_without_samples_name_the_flag(bench, folder):
    save(folder / "logs", scored(1))
    (folder / "logs" / f"samples_sums_{STAMP}.jsonl").unlink()
    assert "--log_samples" in bench("import-lm-eval", "logs", "--label=a", "--output=a")[1]


def test_no_key_or_address_is_copied(imported, folder):
    assert imported(scored(1), api_key="sk-secret", base_url="http://gpu-box:8080")[0] == 0
    written = "".join(path.read_text() for path in (folder / "a").iterdir())
    assert "sk-secret" not in written and "gpu-box" not in written
