"""An earlier folder as the baseline of `compare`."""

import json
import zlib
from collections import Counter

import pytest

from pytest_shiftedx import load_run
from tests.support.expert import expert
from tests.support.quiz import pupil
from tests.support.served import write_model
from tests.support.studies import OWN, POOL, QUICK, decision, events, family_finder, statuses


def test_urls_are_tried_in_order_and_a_finished_folder_is_a_later_baseline(bench, serve, folder):
    servers = [serve(pupil()), serve(pupil(wrong=range(0, 60, 2))), serve(pupil()), serve(pupil())]
    base, bad, good, later = (
        f"{label}={server.url}#fake-model" for label, server in zip("abcd", servers, strict=True)
    )
    assert bench("compare", base, bad, good, later, *OWN)[0] == 0
    assert (statuses(folder), servers[3].requests) == ({"b": "rejected", "c": "cleared", "d": "untested"}, [])
    assert bench("compare", "out/a", later, "--margin=0.1", "--output=next")[0] == 0
    rows = load_run("next/a").rows
    assert len(rows) == len({row.key for row in rows}) > len(load_run("out/a").rows)
    assert bench("compare", base, bad, good, later, *OWN, "--all")[0] == 0
    assert (decision(folder)["pick"], statuses(folder)["d"]) == ("c", "cleared")


def test_a_study_of_files_is_a_later_baseline(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    status, output = bench(
        "compare", "out", write_model(folder / "c.gguf"), "--margin=0.2", "--trials=1", "--output=next"
    )
    assert status == 0, output
    assert "Ship c" in output


def test_a_stored_baseline_takes_its_own_config_and_no_other(bench, serve, folder):
    (folder / "pool.json").write_text(json.dumps(POOL | {"name": "three-families"}))
    a, b = (f"{label}={serve(expert, name=label).url}" for label in "ab")
    assert bench("compare", a, b, *QUICK)[0] == 0
    later = "compare", "out/a", b, *QUICK, "--output=next"
    assert bench(*later)[0] == 0
    assert "the baseline was asked three-families" in bench(*later, "--config=verdict-v2")[1]
    (folder / "pool.json").write_text(json.dumps(POOL | {"name": "three-families", "seed": 4}))
    status, output = bench(*later, "--output=third")
    assert (status, "pool.json has changed" in output) == (4, True), output


def test_a_stored_baseline_is_served_with_as_many_slots_as_the_candidate(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    earlier = len(events(folder))
    later = write_model(folder / "c.gguf"), "--margin=0.1", "--workers=2", "--output=next"
    assert bench("compare", "out", *later)[0] == 0
    assert {(each[1], *each[3:]) for each in events(folder)[earlier:]} == {
        (name, "2", "32768") for name in ("a.gguf", "c.gguf")
    }
    assert decision(folder, "next")["baseline_result"]["memory_window"] == 32768


def test_once_the_test_is_over_only_the_families_with_open_floors_are_asked(bench, serve, folder):
    family_of = family_finder(folder / "out" / "workload.json")

    def model(body):
        is_hard = family_of(body) == "sums" and zlib.crc32(json.dumps(body["messages"]).encode()) % 3
        return "No idea." if is_hard else expert(body)

    a, b, c = (f"{label}={serve(model, name=label).url}" for label in "abc")
    assert bench("compare", a, b, "--context=0", "--margin=0.02", "--output=out")[0] == 0
    assert bench("compare", "out", c, "--context=0", "--output=next")[0] == 0
    asked = Counter(row.family for row in load_run("next/c").rows)
    assert asked.pop("sums") > 7 and max(asked.values()) <= 6


def test_a_later_study_gets_a_folder_of_its_own_unless_it_names_the_first(bench, folder):
    options = "--config=pool.json", "--margin=0.2"
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *options)[0] == 1
    [first] = folder.glob("results/*")
    later = ("compare", first, write_model(folder / "c.gguf"), "--margin=0.2")
    for _ in range(2):
        status, output = bench(*later)
        assert status == 0, output
    assert (len(list(folder.glob("results/*"))), statuses(folder, first)) == (2, {"b": "rejected"})
    assert (bench(*later, f"--output={first}")[0], statuses(folder, first)) == (0, {"c": "cleared"})


def test_another_stored_run_with_the_same_label_is_another_baseline(bench, serve, run):
    for output in ("one", "two"):
        run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old", output=output)
    rest = f"new={serve(pupil()).url}", "--margin=0.2", "--output=out"
    assert bench("compare", "one", *rest)[0] == 0
    status, output = bench("compare", "two", *rest)
    assert status == 4
    assert "has another run as its baseline" in output


def test_a_plain_run_is_a_baseline_that_is_not_asked_again(bench, serve, run, folder):
    run(serve(pupil()), "--shiftedx-cases=own.json", "--shiftedx-label=old")
    status, output = bench("compare", "run", f"new={serve(pupil()).url}", "--margin=0.2", "--output=out")
    assert (status, decision(folder)["pick"]) == (0, "new"), output


def test_a_stored_baseline_whose_file_was_replaced_is_not_served(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *OWN)[0] == 1
    write_model(folder / "a.gguf", "F16", wrong=1)
    before = len(events(folder))
    bench("compare", "out", write_model(folder / "c.gguf"), "--margin=0.1", "--output=next")
    assert {name for _, name, *_ in events(folder)[before:]} == {"c.gguf"}


@pytest.mark.parametrize(
    ("option", "change"),
    [
        ("--cases=own.json", "own cases: none against some"),
        ("--trials=2", "trials: unset against 2"),
        ("--request=temperature=1", "{'temperature': 1}"),
    ],
)
def test_asking_it_otherwise_is_refused_before_any_model_loads(bench, folder, option, change):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf", wrong=1)
    assert bench("compare", *models, *QUICK)[0] == 1
    before = events(folder)
    status, output = bench("compare", "out", write_model(folder / "c.gguf"), option, "--output=next")
    assert status == 4, output
    assert "out: was asked otherwise" in output
    assert change in output
    assert events(folder) == before
    assert not (folder / "next").exists()


def test_another_cache_needs_a_baseline_that_has_conversations_or_can_answer(bench, folder):
    first = write_model(folder / "a.gguf")
    bench("compare", first, write_model(folder / "b.gguf", wrong=1), *OWN)
    first.rename(folder / "c.gguf")
    status, output = bench("compare", "out", "c.gguf", "--server-args=-ctk q4_0", "--output=next")
    assert status == 4
    assert "holds no conversations" in output
