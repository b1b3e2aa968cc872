"""What `compare` decides, for each way of naming deployments."""

import hashlib
import json

import pytest

from pytest_shiftedx import load_run
from tests.support.mtplx import MtplxServer
from tests.support.quiz import pupil, questions
from tests.support.served import missing, write_model
from tests.support.studies import OWN, QUICK, decision, events, statuses


def test_the_smallest_that_clears_is_picked_with_one_server_at_a_time(bench, folder):
    write_model(folder / "m-BF16.gguf", "BF16", 8000)
    write_model(folder / "m-Q8_0.gguf", "Q8_0", 4000)
    write_model(folder / "m-Q6_K.gguf", "Q6_K", 3000)
    write_model(folder / "m-Q3_K_M.gguf", "Q3_K_M", 2000, crashes=True)
    write_model(folder / "m-Q2_K.gguf", "Q2_K", 1000, wrong=1)
    (folder / "README.md").write_bytes(b"# Mine\r\n")
    command = ("compare", "m-BF16.gguf", *sorted(path.name for path in folder.glob("m-*.gguf")), *QUICK)
    status, output = bench(*command, "--card=README.md")
    assert status == 0, output
    assert "Ship Q6_K" in output
    assert statuses(folder) == {"Q2_K": "rejected", "Q3_K_M": "failed", "Q6_K": "cleared", "Q8_0": "untested"}
    found = decision(folder)
    assert "unknown tensor type" in found["candidates"][1]["reasons"][0]
    assert "unknown tensor type" in (folder / "out" / "Q3_K_M" / "server.log").read_text()
    assert [event for event, *_ in events(folder)] == ["start", "end"] * (len(events(folder)) // 2)

    baseline, picked = load_run("out/BF16"), load_run("out/Q6_K")
    assert picked.manifest.declared == {"quant": "Q6_K", "model": "Demo", "kv_cache": "f16"}
    assert len({row.key for row in baseline.rows}) == len(baseline.rows) < 2 * len(picked.rows)
    pilot = {
        row.case_hash for place in (folder / "out/BF16/pilot").glob("*/") for row in load_run(place).rows
    }
    assert (len(pilot), pilot & {case.case_hash for case in baseline.manifest.plan}) == (15, set())

    card = (folder / "README.md").read_bytes()
    assert card.startswith(b"# Mine\r\n")
    assert hashlib.sha256((folder / "m-Q6_K.gguf").read_bytes()).hexdigest().encode() in card
    assert str(folder).encode() not in card

    assert bench("summarize", "out", "--output=again.json")[0] == 0
    assert (folder / "again.json").read_text() == (folder / "out" / "summary.json").read_text()
    before = events(folder)
    assert (bench(*command)[0], events(folder)) == (0, before)


def test_a_case_of_a_study_is_rerun_by_its_node_id(bench, folder, pytester):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    run = load_run("out/b")
    outcomes = pytester.runpytest(*run.manifest.rerun_options, run.rows[0].nodeid).parseoutcomes()
    assert (outcomes.get("failed"), outcomes.get("passed")) == (1, None)


def test_a_critical_case_of_ones_own_rejects_before_the_test(bench, serve, folder):
    (folder / "own.json").write_text(
        json.dumps([each | {"critical": each["id"] == "q7"} for each in questions(9)])
    )
    broken = serve(lambda body: "no" if "Question 7" in str(body) else missing(0)(body))
    assert (
        bench("compare", f"a={serve(missing(0)).url}", f"b={broken.url}", *QUICK, "--cases=own.json")[0] == 1
    )
    [found] = decision(folder)["candidates"]
    assert found["status"] == "rejected"
    assert found["pairs"] == 0
    assert "q7" in found["reasons"][0]


def test_deployments_that_differ_in_their_cache_are_asked_conversations(bench, folder):
    write_model(folder / "m.gguf")
    (folder / "d.csv").write_text(
        "Label;Model;Server args\nfull;m.gguf;\nq4;m.gguf;-ctk q4_0\nq8;m.gguf;-ctk q8_0\n"
    )
    status, output = bench("compare", "--deployments=d.csv", *OWN)
    assert (status, statuses(folder)) == (0, {"q4": "rejected", "q8": "cleared"}), output
    assert "it lost 15 of 15 turns, from 2,048 tokens on" in decision(folder)["candidates"][0]["explanation"]


def test_variants_are_compared_with_their_parent(bench, serve, folder):
    server = serve(lambda body: pupil(wrong=range(60) if body["depth"] == 3 else ())(body), kind=MtplxServer)
    status, output = bench(
        "compare", server.url, "--variants=mtplx-parity-v1", "--stream=off", "--prefer=speed", *OWN
    )
    assert (status, statuses(folder)) == (0, {"d3": "rejected", "d2": "cleared", "d1": "undecided"}), output


def test_a_copy_of_the_baseline_is_not_cleared(bench, folder):
    assert bench("compare", write_model(folder / "a.gguf"), write_model(folder / "b.gguf"), *OWN)[0] == 1
    assert decision(folder)["next"] is None
    assert "a copy" in decision(folder)["candidates"][0]["explanation"]


def test_the_cases_that_would_settle_it_are_counted_as_cases_and_not_groups(bench, serve, folder):
    grouped = [each | {"group": f"g{number // 3}"} for number, each in enumerate(questions(30))]
    (folder / "own.json").write_text(json.dumps(grouped))
    bench("compare", f"a={serve(pupil()).url}", f"b={serve(pupil(wrong=[1])).url}", *OWN)
    assert decision(folder)["candidates"][0]["explanation"].endswith("about 42 more would settle it")


@pytest.mark.parametrize("limit", ["--min-speedup=1.1", "--max-drift=0.1"])
def test_a_limit_that_cannot_be_measured_neither_clears_nor_rejects(bench, serve, folder, limit):
    servers = (f"{label}={serve(pupil()).url}" for label in "ab")
    status, output = bench("compare", *servers, *OWN, "--stream=off", limit)
    assert status == 1, output
    assert statuses(folder) == {"b": "undecided"}
    assert "is not met" in output
    assert decision(folder)["next"] is None
    assert "a limit is unchecked" in output
    assert "Mend the" in output


def test_a_limit_that_cannot_be_measured_hides_none_that_is_missed(bench, serve, folder):
    servers = (f"{label}={serve(pupil(wrong=range(20))).url}" for label in "ab")
    bench("compare", *servers, *OWN, "--max-drift=0.1", "--min-accuracy=0.99")
    assert statuses(folder) == {"b": "rejected"}


def test_the_card_names_a_llama_cpp_build(bench, folder):
    command = (
        "compare",
        write_model(folder / "a.gguf", "F16"),
        write_model(folder / "b.gguf", wrong=1),
        *OWN,
    )
    bench(*command)
    for path in folder.glob("out/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["server"]["build"] = "b9222-ffed315"
        path.write_text(json.dumps(manifest))
    bench(*command, "--card=README.md")
    assert "b9222-ffed315" in (folder / "README.md").read_text()
