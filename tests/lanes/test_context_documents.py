"""Many questions about one document: the prompts, the workloads, and runs with and without a cache."""

import json
import re
from collections import Counter
from itertools import groupby, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import prefill_tokens
from pytest_shiftedx.records.variants import Variant
from tests.lanes.test_context import made, shipped
from tests.lanes.test_context_prompts import KINDS, THINKING
from tests.support.server import FakeServer, is_probe
from tests.support.solvers.context import solve
from tests.support.tokenizers import counter, saved_tokenizer

TWO_DOCUMENTS = {"context": {"documents": [{"lengths": [1024], "count": 2, "questions": 3}]}}
FIRST_QUESTIONS = ["single-fact-1024-p1-doc1", "multi-hop-1024-p50-doc2"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = {kind: saved_tokenizer(tmp_path_factory.mktemp(kind), kind, thinking=True) for kind in KINDS}
    return {kind: (Tokenizer.load(path), counter(path)) for kind, path in paths.items()}


def document(length=4096, seed=1, **more):
    return made(seed, documents=[{"lengths": [length], "count": 1} | more])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2)
@given(length=st.integers(3000, 5000), seed=st.integers(0, 999), variant=st.sampled_from(THINKING))
def test_every_question_is_exact_can_be_solved_and_shares_the_document(models, kind, length, seed, variant):
    tokenizer, count = models[kind]
    switches = {"enable_thinking": variant.thinking, "reasoning_effort": variant.reasoning_effort}
    systems = set()
    for case in document(length, seed):
        prompt = case.build(tokenizer, variant)
        body = {"messages": prompt.messages} | {key: on for key, on in switches.items() if on is not None}
        assert count(body) == prompt.exact_tokens == length
        assert case.grade(Reply(content=solve(body)))
        system, user = prompt.messages
        assert (system["role"], user["role"]) == ("system", "user") and len(user["content"]) < 400
        systems.add(system["content"])
    assert len(systems) == 1


def test_the_longest_document_is_exact_and_its_evidence_lies_where_it_is_said_to(models):
    tokenizer, count = models["bpe"]
    cases = [case for case in shipped("context-release-v2") if case.group == "260096-doc1"]
    prompt = cases[3].build(tokenizer, Variant())
    assert count({"messages": prompt.messages}) == 260_096
    notes, question = (message["content"] for message in prompt.messages)
    for case in cases:
        asked = question.replace(cases[3].puzzle.question, case.puzzle.question)
        assert solve({"messages": [{"content": notes}, {"content": asked}]}) == str(case.puzzle.answer)
        assert notes.index(case.puzzle.lines[-1]) / len(notes) == pytest.approx(case.position, abs=0.01)
    assert prompt.achieved_position == pytest.approx(cases[3].position, abs=0.005)


def test_useless_models_score_nothing(models):
    cases = document()
    for case, other in zip(cases, cases[1:] + cases[:1], strict=True):
        notes, question = (message["content"] for message in case.build(models["bpe"][0], Variant()).messages)
        first, *_, last = numbers = re.findall(r"\d{3,}", notes)
        right, wrong = case.puzzle.answer, other.puzzle.answer
        replies = [
            "",
            "123456",
            notes,
            question,
            first,
            last,
            " ".join(numbers),
            f"{wrong}",
            f"{wrong} or {right}",
        ]
        assert [reply for reply in replies if case.grade(Reply(content=reply))] == []


def test_the_release_covers_the_first_one_for_a_tenth_of_the_prefill():
    old, new = shipped("context-release-v1"), shipped("context-release-v2")
    lengths, positions, families = (
        {getattr(c, axis) for c in old} for axis in ("length", "position", "family")
    )
    shared = [case for case in new if case.group]
    assert {(c.length, c.position, c.family) for c in shared} == set(product(lengths, positions, families))
    assert {(c.length, c.query) for c in new if not c.group} == set(product(lengths, ["before"]))
    assert sum(prefill_tokens(new)) <= sum(case.tokens for case in old) / 10


def test_the_smoke_workload_asks_ten_tokens_for_each_that_it_prefills():
    cases = shipped("context-smoke-v2")
    assert sum(case.tokens for case in cases) >= 10 * sum(prefill_tokens(cases))


@pytest.mark.parametrize("name", ["context-smoke-v2", "context-release-v2"])
def test_each_length_has_six_documents_or_more_whose_questions_come_in_turn(name):
    turns = [list(turn) for group, turn in groupby(shipped(name), lambda case: case.group) if group]
    assert {len(turn) for turn in turns} == {16} and len({turn[0].group for turn in turns}) == len(turns)
    assert min(Counter(turn[0].length for turn in turns).values()) >= 6


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"length": 1024}, "16 questions need a length of 2,048 or more"),
        ({"positions": [0.5]}, "there are 6; lower questions from 16"),
        ({"positions": [0.1, 0.5, 0.5]}, "positions lists 0.5 more than once"),
    ],
)
def test_questions_that_do_not_fit_are_refused(wanted, message):
    with pytest.raises(InputError, match=message):
        document(**wanted)


class Caching(FakeServer):
    """Reports as cached the share of a prompt that the one before began with, if `reuses` is set."""

    reuses, last = True, ""

    def answer_chat(self, handler, body):
        text, tokens = json.dumps(body["messages"]), self.count(body)
        shared = next((n for n, (a, b) in enumerate(zip(text, self.last, strict=False)) if a != b), 0)
        cached = self.reuses * tokens * shared // len(text)
        self.last = text
        usage = {"prompt_tokens": tokens, "completion_tokens": 1}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        answer = {"choices": [{"delta": {"content": solve(body) or "OK"}, "finish_reason": "stop"}]}
        handler.start_stream()
        for event in (answer, {"choices": [], "usage": usage}, "[DONE]"):
            handler.event(event)
        handler.chunk(b"")


@pytest.fixture
def ask(serve, run, tmp_path):
    path = saved_tokenizer(tmp_path)

    def ask(*args, kind=Caching, reuses=True, output="run"):
        server = serve(solve, kind=kind, count=counter(path))
        server.reuses = reuses
        return run(server, f"--shiftedx-tokenizer={path}", *args, lanes=TWO_DOCUMENTS, output=output), server

    return ask


@pytest.fixture
def long_run(monkeypatch):
    monkeypatch.setattr("pytest_shiftedx.run.prefill.WORTH_PROBING", 3000)


def test_only_a_cold_request_is_timed_for_prefill(ask, long_run):
    finished, _ = ask()
    assert finished.status == 0 and "reuse prefixes" not in finished.output
    assert finished.manifest["probes"]["prefix-reuse"]["answer"] == "yes"
    assert Counter(row["group"] for row in finished.rows) == {"1024-doc1": 3, "1024-doc2": 3}
    for row in finished.rows:
        timing, cold = row["telemetry"], row["case_id"] in FIRST_QUESTIONS
        assert (timing["prompt_tokens"], timing["warm_cache"]) == (1024, not cold)
        assert [timing[name] is not None for name in ("ttft_s", "prefill_tok_s")] == [cold, cold]


def test_a_server_that_hides_its_cache_gets_no_prefill_speed_and_a_short_run_no_probe(ask):
    finished, _ = ask(kind=FakeServer)
    lane = finished.summary["arms"][0]["lanes"]["context"]
    assert (lane["passed"], lane["prefill_tok_s"], lane["ttft_p50_ms"]) == (6, None, None)
    assert "prefix-reuse" not in finished.manifest["probes"]


def test_a_rerun_by_node_id_sends_the_same_bytes_and_no_probe_of_reuse(ask, long_run):
    row = ask()[0].rows[4]
    rerun, server = ask(row["nodeid"], output="again")
    [again] = rerun.rows
    assert again["request_hash"] == row["request_hash"]
    assert "Which word" not in json.dumps(list(filter(is_probe, server.requests)))


def test_a_server_that_reuses_nothing_is_told_the_cost_of_what_was_selected(ask, long_run):
    finished, _ = ask("-k", "doc2", "--shiftedx-trials=2", reuses=False)
    assert finished.status == 0
    assert "this server does not reuse prefixes (0 of a second question's" in finished.output
    assert "The run will read 6,144 prompt tokens, 2.7 times the 2,304 that it would" in finished.output


def test_reuse_that_cannot_be_seen_is_not_assumed(ask, long_run):
    assert "this server may not reuse prefixes" in ask(kind=FakeServer)[0].output


@pytest.mark.parametrize(("reuses", "tokens"), [(True, 2304), (False, 6144)])
def test_the_doctor_estimates_what_this_server_would_read(serve, bench, folder, monkeypatch, reuses, tokens):
    (folder / "small.json").write_text(json.dumps({"lanes": TWO_DOCUMENTS}))
    monkeypatch.setattr("pytest_shiftedx.cli.doctor.display.shipped_folder", lambda name: folder)
    server = serve(kind=Caching)
    server.reuses = reuses
    bench("doctor", "--base-url", server.url, "--output", "out/doctor.json")
    [estimate] = json.loads((folder / "out/doctor.json").read_text())["estimates"]
    assert estimate["prompt_tokens"] == tokens
