import json


def test_shows_a_shipped_workload_from_any_folder(bench, folder):
    status, printed = bench(
        "plan-context", "--config", "configs/context-smoke-v1.json", "--output", "plan.json"
    )
    plan = json.loads((folder / "plan.json").read_text())
    assert status == 0
    assert "context-smoke-v1: 19 context cases, 1,511,424 prompt tokens" in printed
    assert "131,072 3 2 3 8 1,048,576" in " ".join(printed.split())
    assert plan["case_count"] == len(plan["cases"]) == 19
    assert plan["total_tokens"] == sum(case["tokens"] for case in plan["cases"]) == 1_511_424


def test_a_workload_without_the_lane_is_explained(bench):
    status, printed = bench("plan-context", "--config", "verdict-v1")
    assert status == 4
    assert "has no context lane, only quality, tools" in printed


def test_the_config_is_not_overwritten(bench, folder):
    text = json.dumps({"lanes": {"context": {"grids": [{"lengths": [512]}]}}})
    (folder / "mine.json").write_text(text)
    assert bench("plan-context", "--config", "mine.json", "--output", "./mine.json")[0] == 4
    assert (folder / "mine.json").read_text() == text


def test_shared_documents_get_both_costs(bench, folder):
    _, printed = bench("plan-context", "--config", "context-smoke-v2", "--output", "plan.json")
    plan = json.loads((folder / "plan.json").read_text())
    assert "With 384 questions on 24 shared documents, a server reads about 1,366,528 tokens" in printed
    assert "if it reuses prefixes, and 20,881,408 if not" in printed
    assert (plan["prefill_tokens"], plan["cases"][0]["group"]) == (1_366_528, "4096-doc1")
