"""What a default `compare` makes of deployments that break only as they are really used."""

import itertools
import json
import re
import threading
import time

import pytest

from pytest_shiftedx import load_run
from tests.support.expert import expert
from tests.support.faults import http_error
from tests.support.llama_server import LlamaServer
from tests.support.served import write_model
from tests.support.server import FakeServer, is_probe, rough_count
from tests.support.solvers.conversation import is_conversation
from tests.support.studies import OWN, candidate, decision, events

SMALL = ("--config=pool.json", "--output=out")
GARBAGE = "ion的 ция한 rateعل ไทยment \ufffd\ufffd"


@pytest.fixture
def compare(bench, serve, folder):
    """Compare two models on servers of their own. The pool is small, and all else is the default."""

    def run(model, *options, baseline=expert, **server):
        run.servers = serve(baseline, **server), serve(model, **server)
        run.status, run.output = bench(
            "compare", *(f"{'ab'[n]}={s.url}" for n, s in enumerate(run.servers)), *SMALL, *options
        )
        run.output = " ".join(run.output.split())
        return candidate(folder)

    return run


def text_of(answer):
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def changing(change, when=lambda body: True):
    """Return a model that passes the expert's answers through `change`, where `when` holds."""
    return lambda body: change(expert(body)) if not is_probe(body) and when(body) else expert(body)


def is_deep(body):
    return rough_count(body) > 4096


def as_text(answer):
    calls = [] if isinstance(answer, str) else [each["function"] for each in answer["tool_calls"]]
    return "".join(f"<tool_call>{json.dumps(each)}</tool_call>" for each in calls) or answer


def in_its_text(change):
    def changed(answer):
        if isinstance(answer, str):
            return change(answer)
        for call in answer.get("tool_calls", []):
            arguments = json.loads(call["function"]["arguments"])
            arguments = {
                key: change(each) if isinstance(each, str) else each for key, each in arguments.items()
            }
            call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
        return answer

    return changed


def split_characters(text):
    return "".join("\ufffd\ufffd" if ord(each) > 0xFFFF else each for each in text)


def looping_late(text):
    return text[:3800] + "and then it is kept, " * 60 if len(text) > 4000 else text


def under_load(fault):
    """Return a model that gives one in four of the requests that are in flight together to `fault`."""
    flying, lock, seen = [], threading.Lock(), []

    def model(body):
        if is_probe(body) or not is_conversation(body) or len(body["messages"]) > 2:
            return expert(body)
        with lock:
            flying.append(body)
            other = flying[0] if len(flying) == 3 else None
        time.sleep(0.05)
        with lock:
            flying.remove(body)
            seen.append(body)
        return fault(other) if other else expert(body)

    return model


def forgetting_on_a_hit():
    starts = set()

    def model(body):
        start = json.dumps(body["messages"][:3])
        is_hit = len(body["messages"]) > 3 and start in starts
        starts.add(start)
        return expert(
            body | {"messages": [body["messages"][0], body["messages"][-1]]}
            if is_hit and body["messages"][-1]["role"] == "user"
            else body
        )

    return model


def last_tokens(body, tokens=2000):
    first, *rest = body["messages"]
    while len(json.dumps(rest)) > 4 * tokens and len(rest) > 1:
        rest = rest[1:]
    return body | {"messages": [first, *rest]}


def without_rules(body):
    first, *rest = body["messages"]
    return body | {"messages": [first | {"content": first["content"].partition("\n- ")[0]}, *rest]}


def has_schema(body):
    return "response_format" in body


FAULTS = {
    "garbage past 4,096 tokens": (
        lambda: changing(lambda _: GARBAGE, is_deep),
        "sound at 2,048 tokens; at 8,192 tokens it lost 28 of 28 turns; the reply holds garbage",
    ),
    "calls as text after several rounds": (
        lambda: changing(as_text, lambda body: sum("tool_calls" in each for each in body["messages"]) > 4),
        "the reply writes a tool call as text",
    ),
    "gibberish under load": (lambda: under_load(lambda _: GARBAGE), "with four requests at once it lost"),
    "the conversation lost on a cache hit": (forgetting_on_a_hit, "the prefix cache is the likely cause"),
    "broken characters": (
        lambda: changing(in_its_text(split_characters)),
        "with emoji and other scripts it lost 9 of 9 turns; the reply holds garbage or broken characters",
    ),
    "a loop late in a long reply": (
        lambda: changing(in_its_text(looping_late)),
        "with long replies it lost 9 of 9 turns; the reply loops",
    ),
    "a loop under a schema": (
        lambda: changing(lambda text: text[:-2] + "and so on, " * 99, has_schema),
        "with a JSON schema it lost 9 of 9 turns; the reply loops",
    ),
    # llama.cpp 24097
    "a schema that is ignored": (
        lambda: lambda body: expert({key: body[key] for key in body if key != "response_format"}),
        "with a JSON schema it lost 9 of 9 turns; the reply does not follow the schema",
    ),
    # Ollama 17475
    "another request's answer": (lambda: under_load(expert), "with four requests at once it lost"),
    # Ollama 14259
    "old messages dropped": (
        lambda: lambda body: expert(last_tokens(body)),
        "in earlier-fact, it lost",
    ),
    # llama.cpp 17284
    "a window that it does not tell": (
        lambda: changing(
            lambda _: http_error(400, "the request exceeds the available context size"), is_deep
        ),
        "at 8,192 tokens the conversation does not fit the server's window",
    ),
    # LibreChat 5466
    "the system message lost at depth": (
        lambda: lambda body: expert(without_rules(body) if rough_count(body) > 16000 else body),
        "at 32,768 tokens, in system-rule, it lost",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_short_cases_miss_is_rejected_for_its_reason(compare, fault):
    make, reason = FAULTS[fault]
    found = compare(make())
    assert found["status"] == "rejected", compare.output
    assert reason in found["explanation"]
    assert found["cleared_to_tokens"] is None
    assert found["pairs"] <= 24  # no more short cases were spent


def test_an_identical_candidate_is_cleared_to_32768_tokens_in_350_requests(bench, serve, folder):
    baseline, same = serve(expert), serve(expert)
    status, output = bench("compare", f"a={baseline.url}", f"b={same.url}", "--output=out")
    assert status == 0, output
    assert (
        "cleared up to 32,768 tokens of conversation, by a margin of 20 points at each depth."
        in decision(folder)["answer"]
    )
    found = candidate(folder)
    assert found["cleared_to_tokens"] == 32768
    assert [(each["tokens"], each["pairs"], each["delta"]) for each in found["depths"]] == [
        (2048, 42, 0),
        (8192, 42, 0),
        (32768, 42, 0),
    ]
    assert all(each["ci"][0] > -0.2 and each["seconds_per_turn"] for each in found["depths"])
    assert len(same.requests) <= 350
    assert 30_000 < max(map(rough_count, same.requests)) < 32768 - 128
    turns = [
        [each["messages"] for each in server.case_requests if len(each["messages"]) > 5]
        for server in (baseline, same)
    ]
    assert turns[1] == [each for each in turns[0] if each in turns[1]]
    levels = [
        row.metadata["level"] for row in load_run("out/a").rows if row.case_id.endswith("2048-system-rule-1")
    ]
    assert levels[-1] == 4
    assert bench("summarize", "out", "--output=again.json")[0] == 0
    assert (folder / "again.json").read_text() == (folder / "out" / "summary.json").read_text()


def test_a_depth_at_which_the_baseline_fails_clears_nothing_but_can_reject(compare, bench, serve, folder):
    weak = changing(lambda _: "I do not know.", is_deep)
    assert compare(weak, "--context=8192", baseline=weak)["cleared_to_tokens"] == 2048
    assert "not tested: 8,192 tokens, where the baseline passes only 0% of its turns" in compare.output
    broken = serve(changing(lambda _: GARBAGE, is_deep))
    bench("compare", f"a={compare.servers[0].url}", f"c={broken.url}", *SMALL)
    assert "at 8,192 tokens 28 of its 28 replies are faulty" in candidate(folder)["explanation"]


def test_what_the_baseline_cannot_do_is_named(compare):
    def plain(body):
        if has_schema(body):
            return http_error(400, "response_format is not supported")
        if any(len(each.get("tool_calls", [])) > 1 for each in body["messages"]):
            return http_error(500, "This model only supports single tool-calls at once!")
        return expert(body)

    assert compare(plain, "--context=2048", baseline=plain)["cleared_to_tokens"] == 2048
    assert "at each depth; not tested: parallel tool calls; a JSON schema." in compare.output


def test_a_model_with_no_tools_is_asked_conversations_without(compare):
    def count(body):
        return rough_count({"messages": body["messages"]})

    assert compare(expert, "--context=2048", count=count)["cleared_to_tokens"] == 2048
    assert "not tested: conversations with tool calls" in compare.output


def test_a_cause_that_differs_only_in_its_counts_is_told_once(compare):
    numbers = itertools.count()

    def refusing(body):
        if "tools" in body:
            return http_error(400, f"request {next(numbers)}: this model does not support tools")
        return expert(body)

    compare(refusing, "--context=0", "--margin=0.2", baseline=refusing)
    assert compare.output.count("Some cases could not be asked") == 1, compare.output


def test_conversations_keep_within_the_baselines_window(compare):
    props = {"default_generation_settings": {"n_ctx": 3000}}
    assert (
        compare(expert, "--context=8192", kind=LlamaServer, props=props, name="m")["depths"][-1]["tokens"]
        == 3000
    )
    assert max(map(rough_count, compare.servers[1].case_requests)) < 3000


def test_a_study_without_conversations_says_so_and_can_go_on_to_them(compare, bench, folder):
    assert compare(changing(lambda _: GARBAGE, is_deep), "--context=0")["depths"] == []
    assert compare.status == 0
    assert "Conversations were not tested." in compare.output
    assert not any(map(is_conversation, compare.servers[1].requests))
    before = (folder / "out/b/quality.jsonl").read_text()
    named = [f"{label}={server.url}" for label, server in zip("ab", compare.servers, strict=True)]
    assert bench("compare", *named, *SMALL, "--context=2048")[0] == 0
    assert candidate(folder)["cleared_to_tokens"] == 2048
    asked = len(load_run("out/b").rows)
    status, output = bench("compare", *named, *SMALL)
    assert status == 0, output
    assert len(load_run("out/b").rows) == asked
    assert bench("compare", *named, *SMALL, "--context=8192")[0] == 1
    assert "sound at 2,048 tokens; at 8,192" in candidate(folder)["explanation"]
    assert (folder / "out/b/quality.jsonl").read_text() == before


def test_a_server_that_we_start_takes_four_requests_in_the_same_window(bench, folder):
    models = write_model(folder / "a.gguf", "F16"), write_model(folder / "b.gguf")
    status, output = bench("compare", *models, *OWN, "--context=2048")
    assert status == 0, output
    started = [(name, *more) for event, name, _, *more in events(folder) if event == "start"]
    assert {each for each in started if each[0] == "b.gguf"} == {
        ("b.gguf", "1", "4096"),
        ("b.gguf", "4", "4096"),
    }


def test_one_flip_in_a_family_that_an_easier_level_lacks_holds_nothing_up(compare, folder):
    def model(loses):
        def answer(body):
            is_turn = is_conversation(body) and len(body["messages"]) > 5
            is_result = body["messages"][-1]["role"] == "tool"
            is_hard = is_turn and not re.search(r"port \d|parcel ZX|runs, is", str(body["messages"][-1]))
            return "No idea." if is_turn and (loses if is_result else is_hard) else expert(body)

        return answer

    sums = {"revision": 2, "per_level": 200, "levels": {"sums": [3]}}
    (folder / "pool.json").write_text(json.dumps({"lanes": {"quality": sums}}))
    found = compare(model(True), "--context=2048", "--margin=0.2", baseline=model(False))
    assert found["status"] == "cleared", compare.output
    assert {row.metadata.get("level") for row in load_run("out/a").rows if row.group} == {1, 2}


def test_workers_share_the_conversations(compare):
    found = compare(expert, "--context=4096", "--workers=2", "--margin=0.2")
    assert found["cleared_to_tokens"] == 4096, compare.output
    assert [each["pairs"] for each in found["depths"]] == [21, 21]


def test_a_baseline_that_fails_under_load_leaves_that_untested(compare):
    failing = changing(
        lambda _: http_error(500), lambda body: is_conversation(body) and len(body["messages"]) == 2
    )
    assert compare(expert, "--context=1024", baseline=failing)["status"] == "cleared", compare.output
    assert "not tested: four requests at once" in compare.output


def test_a_baseline_that_fails_at_depth_can_be_asked_less_deep(compare, bench, folder):
    compare(expert, "--context=8192", baseline=changing(lambda _: http_error(500), is_deep))
    assert compare.status == 11
    assert "at 8,192 tokens of conversation" in compare.output
    named = [f"{label}={server.url}" for label, server in zip("ab", compare.servers, strict=True)]
    status, output = bench("compare", *named, *SMALL, "--context=2048")
    assert status == 0, output


def test_a_server_that_refuses_a_budget_past_its_window_counts_each_history_once(compare):
    class Windowed(FakeServer):
        def answer_get(self, handler):
            handler.send({"data": [{"id": self.name, "max_model_len": 4096}]})

    def strict(body):
        fits = rough_count(body) + body["max_tokens"] <= 4096
        return expert(body) if fits else http_error(400, "over max_model_len")

    found = compare(strict, baseline=strict, kind=Windowed)
    assert [(each["tokens"], each["pairs"]) for each in found["depths"]] == [(1024, 42), (4096, 42)]
    deep = [body for body in compare.servers[1].requests if rough_count(body) > 2500]
    assert len({str(body["messages"][0]) for body in deep}) == 6
    assert len(deep) < 66  # 42 turns, and a few counts through the cache


def test_two_crashes_in_conversations_reject(bench, folder):
    models = (
        write_model(folder / "a.gguf", "F16"),
        write_model(folder / "b.gguf", dies_at="(Request a review from|Escalate this case to) the"),
    )
    bench("compare", *models, *OWN, "--context=1024")
    assert "takes the server down" in candidate(folder)["explanation"]


def test_a_loss_at_depth_that_cannot_yet_reject_is_told_with_a_guess(bench, serve, folder):
    def is_lost(body):
        return len(body["messages"]) > 5 and is_conversation(body) and next(turns) % 9 < 4

    def server(model, end):
        return serve(model, kind=LlamaServer, name="m", props={"model_path": end, "eos_token": end})

    baseline, turns = server(expert, "<end>"), itertools.count()
    bench("compare", f"a={baseline.url}", f"b={server(expert, '<eot>').url}", *SMALL, "--context=1024")
    baseline.close()  # so that no seventh conversation can be asked
    worse = server(changing(lambda _: "No idea.", is_lost), "</s>")
    _, output = bench("compare", "out", f"c={worse.url}", "--context=1024", "--output=next")
    found = candidate(folder, "next")
    assert found["status"] == "undecided", output
    assert re.fullmatch("at 1,024 tokens it lost .* not yet enough to reject it", found["explanation"])
    assert found["cause"]["seen"].startswith("it scores lower from 1,024 tokens of conversation")
    assert "For c, the likely cause is the end token." in decision(folder, "next")["answer"]
