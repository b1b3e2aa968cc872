"""What `compare` makes of a log that has no keys."""

import json

import pytest

from pytest_shiftedx import load_run
from tests.support.faults import http_error
from tests.support.served import write_model
from tests.support.studies import candidate, decision, events
from tests.support.traffic import PROSE, call, clerk, exchange, track, write_log

ALONE = ("--config=none", "--margin=0.2")
BESIDE_A_POOL = ("--config=pool.json", "--context=0", "--margin=0.2")


@pytest.fixture
def compare(bench, serve, folder):
    def run(model, *options, baseline=clerk()):  # noqa: B008
        run.servers = serve(baseline), serve(model)
        run.again = lambda: again(options)
        return run.again()

    def again(options):
        named = (f"{'ab'[n]}={each.url}" for n, each in enumerate(run.servers))
        run.status, output = bench("compare", *named, "--cases=log.jsonl", "--output=out", *options)
        run.output = " ".join(output.split())
        return candidate(folder)

    return run


def only(kind, reply, every=1):
    return clerk(lambda verb, order, _: reply if verb == kind and order % every == 0 else None)


@pytest.mark.parametrize("options", [ALONE, BESIDE_A_POOL])
def test_a_candidate_that_does_the_same_in_other_words_is_cleared(compare, folder, options):
    write_log(folder / "log.jsonl", tracks=40, refunds=5, chats=6)
    reworded = {"Chat": "We open at nine from Monday to Friday, so do come by."}
    found = compare(
        clerk(lambda verb, order, _: track(order, "a query") if verb == "Track" else reworded.get(verb)),
        *options,
    )
    assert found["status"] == "cleared", compare.output
    assert found["traffic"]["changed"] == [] and found["traffic"]["prose"] == 6
    assert "turns of your traffic it changed 0; not judged: 6 of prose." in compare.output
    assert not any("999999" in json.dumps(body) for server in compare.servers for body in server.requests)
    assert sum(row.case_id.startswith("drift-turn") for row in load_run("out/b").rows) == 5


@pytest.mark.parametrize("options", [ALONE, BESIDE_A_POOL])
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (only("Track", track(-1), every=2), "changed"),
        (only("Refund", PROSE), "refund_parcel"),
        (only("Chat", call("refund_parcel", order=1)), "answers in prose, it changed"),
        (only("Chat", "and so on, " * 99), "loops"),
    ],
    ids=["other arguments", "a lost tool", "a call where none belongs", "faulty prose"],
)
def test_a_candidate_that_changes_turns_is_rejected(compare, folder, options, model, reason):
    write_log(folder / "log.jsonl", tracks=60, refunds=6, chats=6)
    found = compare(model, *options)
    assert found["status"] == "rejected", compare.output
    assert reason in found["explanation"]


def test_a_turn_at_which_the_baseline_wavers_is_a_tie(compare, bench, folder):
    write_log(folder / "log.jsonl", tracks=40)
    wavering = clerk(lambda _, order, is_sampled: track(-1) if is_sampled and order % 2 == 0 else None)
    found = compare(only("Track", track(-1), every=2), *ALONE, baseline=wavering)
    assert found["status"] == "cleared", compare.output
    ties = found["traffic"]["ties"]
    assert ties and len(load_run("out/a").repeats) == 8 * len(ties) and not load_run("out/b").repeats
    assert "A tie: the baseline also does this" in (folder / "out" / "report.html").read_text()
    status, output = bench("show", "out", ties[0])
    request = json.loads(output.partition("Request to a:\n")[2].splitlines()[0])
    assert status == 0 and request in compare.servers[0].requests and '"order": -1' in output
    assert bench("summarize", "out", "--output=again.json")[0] == 0
    assert (folder / "again.json").read_text() == (folder / "out" / "summary.json").read_text()


def test_a_label_that_looks_like_small_talk_is_compared(compare, folder):
    write_log(folder / "log.jsonl", chats=60)
    screening = clerk(lambda _, order, is_sampled: "SPAM" if order % 3 else "OK")
    assert compare(only("Chat", "SPAM"), *ALONE, baseline=screening)["status"] == "rejected"


def test_a_server_error_is_a_changed_turn(compare, folder):
    write_log(folder / "log.jsonl", tracks=30, refunds=4)
    found = compare(only("Refund", http_error(500)), *BESIDE_A_POOL)
    assert found["status"] != "cleared" and len(found["traffic"]["changed"]) == 4


def test_faults_of_the_baseline_offset_the_candidates_in_any_order(compare, folder):
    def looping(orders):
        return clerk(
            lambda verb, order, _: "and so on, " * 99 if verb == "Chat" and order in orders else None
        )

    write_log(folder / "log.jsonl", tracks=30, chats=8)
    assert compare(looping({5, 6, 7}), *ALONE, baseline=looping({1, 2, 3}))["status"] == "cleared", (
        compare.output
    )


def test_a_sample_that_fails_is_asked_again_by_a_later_command(compare, folder):
    write_log(folder / "log.jsonl", tracks=12)
    sampled = [http_error(500)]
    wavering = clerk(lambda _, order, is_sampled: sampled[-1] if is_sampled else None)
    found = compare(only("Track", track(-1), every=12), *BESIDE_A_POOL, baseline=wavering)
    assert found["status"] == "undecided" and len(found["traffic"]["unsettled"]) == 1
    sampled.append(track(-1))
    assert compare.again()["status"] == "cleared", compare.output


def test_a_fluent_but_useless_candidate_is_not_cleared_on_prose(compare, folder):
    write_log(folder / "log.jsonl", chats=40)
    found = compare(only("Chat", "What a fine question that is, and I thank you for it."), *ALONE)
    assert found["status"] == "undecided" and "prose, which is not judged" in found["explanation"]
    assert "The log is too small to decide alone: it has 0 turns" in compare.output
    assert decision(folder)["next"] is None


def test_a_small_log_is_named_at_the_start_and_the_study_goes_on_when_it_has_grown(compare, folder):
    write_log(folder / "log.jsonl", tracks=8)
    assert compare(clerk(), *ALONE)["status"] == "undecided"
    assert "8 conversations, and clearing takes 20 conversations or more" in compare.output
    write_log(folder / "log.jsonl", tracks=300)
    assert compare.again()["status"] == "cleared", compare.output
    assert sum(case.lane == "custom" for case in load_run("out/a").manifest.plan) == 200


def test_more_of_the_log_is_drawn_while_the_test_is_undecided(compare, folder):
    write_log(folder / "log.jsonl", tracks=260)
    found = compare(clerk(), "--config=none", "--margin=0.02")
    assert (found["status"], found["pairs"]) == ("cleared", 215), compare.output


def test_turns_that_are_longer_than_the_window_are_counted_and_named(compare, folder):
    write_log(folder / "log.jsonl", tracks=30, refunds=3)
    small = only("Refund", http_error(400, "the request exceeds the available context size"))
    found = compare(small, *BESIDE_A_POOL, baseline=small)
    assert found["status"] == "cleared", compare.output
    assert "not judged: 3 longer than the window" in compare.output
    assert "3 turns longer than the window: turn-" in compare.output


def test_a_candidate_that_alone_refuses_long_turns_is_rejected(compare, folder):
    write_log(folder / "log.jsonl", tracks=30, chats=3)
    found = compare(only("Chat", http_error(400, "the request exceeds the available context size")), *ALONE)
    assert found["status"] == "rejected" and "did not take" in found["explanation"]


def test_a_server_that_we_start_gets_the_window_of_the_log_and_the_card_none_of_its_words(bench, folder):
    records = [exchange(f"Question {n}?", track(n)) for n in range(25)]
    records.append(exchange("Question 25? " + "Larkspur " * 8000, PROSE))
    (folder / "log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf")
    status, output = bench("compare", *models, "--cases=log.jsonl", "--output=out", "--card=card.md", *ALONE)
    assert status == 0, output
    assert "-c 32768" in json.loads((folder / "out" / "compare.json").read_text())["baseline"]["command"]
    assert events(folder) and (folder / "out").stat().st_mode & 0o777 == 0o700
    label = decision(folder)["pick"]
    assert bench("export-public-results", f"out/{label}", "--output=public/b.jsonl")[0] == 0
    published = [folder / "card.md", *(folder / "public").iterdir()]
    assert not any(
        word in path.read_text() for path in published for word in ("Larkspur", "parcel", "Question")
    )


def test_a_gate_on_a_stored_baseline_counts_what_differs_against_the_candidate(run, serve, folder):
    write_log(folder / "log.jsonl", tracks=100, chats=4)
    first = run(serve(clerk()), "--shiftedx-cases=log.jsonl", "--shiftedx-label=a", output="a")
    assert first.status == 0 and {row["outcome"] for row in first.rows} == {"measured"}
    same = run(serve(clerk()), "--shiftedx-baseline=a", "--shiftedx-label=b", output="b")
    assert same.status == 0, same.output
    other = run(
        serve(only("Track", track(-1), every=5)), "--shiftedx-baseline=a", "--shiftedx-label=c", output="c"
    )
    [found] = other.summary["comparisons"]
    assert (other.status, found["status"], found["verdict"]) == (1, "undecided", "inconclusive")
