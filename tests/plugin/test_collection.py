import itertools
import json
import subprocess
import sys
from collections import Counter

import pytest

from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.plugin.collection import balanced_order
from tests.support.quiz import asked, nodeid, number_of, pupil, quiz

# Collection asks no server, so nothing ever connects to this address.
UNUSED = "--shiftedx-endpoint=http://127.0.0.1:1"
TWO_VARIANTS = {"parent": "cold", "variants": [{"name": "cold"}, {"name": "hot", "request": {"top_k": 5}}]}


def collected(pytester, *args):
    result = pytester.runpytest(UNUSED, "--collect-only", "-q", *args)
    assert result.ret == 0, result.stdout.str() + result.stderr.str()
    return [line for line in result.outlines if "::" in line]


def test_the_gate_has_37_cases_and_k_selects_exactly_one_lane(pytester, folder):
    files = Counter(line.partition("::")[0] for line in collected(pytester))
    sizes = {"context": 15, "quality": 10, "tools": 6, "agentic": 2, "vision": 4}
    assert files == {f"cases/test_{lane}.py": size for lane, size in sizes.items()}
    assert len(collected(pytester, "-k", "context")) == 15
    assert len(collected(pytester, "-m", "tools or vision")) == 10
    assert len(collected(pytester, "--shiftedx-profile=text")) == 33
    assert not (folder / "results").exists()


@pytest.mark.parametrize("lane", LANES)
def test_no_shipped_case_matches_another_lane(pytester, folder, lane):
    lanes = {
        "context": {"cases": [{"family": "single-fact", "tokens": 512, "position": 0.5, "query": "after"}]},
        "quality": {"count": 60},
        "tools": {"count": 30},
        "vision": {"count": 16},
        "agentic": {"set": "expanded"},
        "drift": {},
        "boundary": {},
        "recall": {"documents": 1},
        "conversation": {"count": 3},
        **quiz(1),
    }
    (folder / "all.json").write_text(json.dumps({"lanes": lanes}))
    found = collected(pytester, "--shiftedx-config=all.json", "-k", f"({lane})")
    assert {line.partition("::")[0] for line in found} == {f"cases/test_{lane}.py"}


def test_k_keeps_to_its_lane_when_a_users_id_holds_its_name(pytester, folder):
    (folder / "mine.csv").write_text("id,prompt,expected\ncontext-1,Why?,so\n")
    found = collected(pytester, "--shiftedx-cases=mine.csv", "--shiftedx-config=demo-v1", "-k", "context")
    assert found
    assert all(line.startswith("cases/test_context.py") for line in found)
    assert collected(pytester, "--shiftedx-cases=mine.csv") == [nodeid("context-1")]


def test_a_host_repository_changes_nothing(serve, run, pytester):
    pytester.makeini(
        "[pytest]\ntestpaths = tests\npython_functions = check_*\npython_files = check_*.py\n"
        "addopts = --strict-markers tests\nfilterwarnings = error"
    )
    pytester.makepyfile(**{"tests/check_host": "def check_host(): 1 / 0", "cases/test_custom": "1 / 0"})
    finished = run(serve(pupil()), lanes=quiz(2))
    assert finished.status == 0
    assert [row["nodeid"] for row in finished.rows] == [nodeid("q0"), nodeid("q1")]


def test_variants_and_trials_end_the_id(pytester, folder):
    (folder / "mine.csv").write_text("id,prompt,expected\nq,Why?,so\n")
    options = ["--shiftedx-cases=mine.csv"]
    assert collected(pytester, *options, "--shiftedx-trials=2") == [nodeid("q-t1"), nodeid("q-t2")]
    options += ["--shiftedx-variants=mtplx-parity-v1", "--shiftedx-trials=3"]
    assert len(collected(pytester, *options, nodeid("q"))) == 12
    assert collected(pytester, *options, nodeid("q-d2-t3")) == [nodeid("q-d2-t3")]


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_an_unknown_id_is_bad_usage(serve, run, workers):
    server = serve(pupil())
    finished = run(server, nodeid("q9"), *workers, lanes=quiz(2))
    assert finished.status == 4
    assert "no such case" in finished.output
    assert asked(server) == []
    assert not finished.path.exists()


def test_selecting_nothing_keeps_pytests_status_and_leaves_no_folder(serve, run):
    finished = run(serve(pupil()), "-k", "nothing", lanes=quiz(2))
    assert finished.status == 5
    assert not finished.path.exists()


def test_an_id_can_be_passed_back_from_a_subfolder(serve, pytester, folder, monkeypatch):
    pytester.makeini("[pytest]\nshiftedx_cases = mine.jsonl")
    (folder / "mine.jsonl").write_text("\n".join(map(json.dumps, quiz(3)["custom"]["cases"])))
    monkeypatch.chdir(pytester.mkdir("sub"))
    server = serve(pupil())
    assert pytester.runpytest(f"--shiftedx-endpoint={server.url}", f"../{nodeid('q1')}").ret == 0
    assert asked(server) == [1]


def test_ids_can_come_from_a_file_and_need_no_escapes(serve, run, folder):
    cases = [{"id": name, "prompt": "Question 0?", "expected": "a0"} for name in ("Küche 1", "other")]
    (folder / "ids.txt").write_text(nodeid("Küche 1"), encoding="utf-8")
    finished = run(serve(pupil()), "@ids.txt", lanes={"custom": {"cases": cases}})
    assert [row["case_id"] for row in finished.rows] == ["Küche 1"]
    assert finished.manifest["diagnostic"]


@pytest.mark.parametrize("arguments", [["--setup-plan"], ["--setup-plan", "-n2"], ["--fixtures", "-n2"]])
def test_looking_at_fixtures_asks_no_server(serve, run, arguments):
    server = serve(pupil())
    finished = run(server, *arguments, lanes=quiz(2))
    assert finished.status == 0
    assert server.requests == []
    assert not finished.path.exists()
    assert "shiftedx_endpoint" in finished.output


def test_a_stepwise_run_is_diagnostic(serve, run):
    assert run(serve(pupil(wrong={1})), "--sw", lanes=quiz(3)).manifest["diagnostic"]


def test_last_failed_asks_only_the_misses_as_a_diagnostic(serve, run):
    run(serve(pupil(wrong={1, 3})), lanes=quiz(4))
    server = serve(pupil())
    again = run(server, "--lf", lanes=quiz(4), output="again")
    assert asked(server) == [1, 3]
    assert again.manifest["diagnostic"]


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_balanced_order_favours_no_variant(count):
    orders = [balanced_order(count, block) for block in range(2 * count)]
    assert set(Counter(pair for order in orders for pair in enumerate(order)).values()) == {2}
    assert set(Counter(pair for order in orders for pair in itertools.pairwise(order)).values()) == {2}


def test_variants_take_turns_and_share_their_seeds(serve, run, folder):
    (folder / "variants.json").write_text(json.dumps(TWO_VARIANTS))
    server = serve(pupil())
    run(server, "--shiftedx-variants=variants.json", "--shiftedx-trials=2", lanes=quiz(2))
    sent = [body for body in server.requests if number_of(body) is not None]
    assert [(number_of(body), body.get("top_k") == 5) for body in sent] == [
        *[(0, False), (0, True), (1, True), (1, False)],
        *[(0, True), (0, False), (1, False), (1, True)],
    ]
    assert [body["seed"] for body in sent[::2]] == [body["seed"] for body in sent[1::2]]
    assert len({body["seed"] for body in sent}) == 4


def test_an_unrelated_run_imports_nothing_heavy(pytester, folder):
    pytester.makepyfile(
        """
        import sys

        def test_modules(request):
            assert request.config.pluginmanager.has_plugin("pytest_shiftedx.plugin")
            assert not {"numpy", "httpcore", "pydantic", "transformers", "jinja2", "PIL"} & set(sys.modules)
        """
    )
    assert subprocess.run([sys.executable, "-m", "pytest"], capture_output=True).returncode == 0
