"""The conversation lane: its cases can be solved, are frozen, and read each history once."""

import json
from itertools import pairwise

import pytest

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.conversation import ConversationSettings, make_cases
from pytest_shiftedx.lanes.registry import LANES
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.text import shared_start
from tests.support.expert import expert
from tests.support.faults import http_error
from tests.support.server import is_probe, rough_count


def cases(seed=1, **settings):
    found = make_cases(ConversationSettings(**{"count": 3, "context": 4096} | settings), seed)
    return [case for case in found if case.family != "forced-tokens"]


def body_of(prompt):
    return {"messages": prompt.messages, "tools": prompt.tools, **prompt.request}


def passes(case, model):
    answer = model(body_of(case.prompts()[0]))
    if isinstance(answer, str):
        return bool(case.grade(Reply(content=answer)))
    return bool(case.grade(Reply(tool_calls=[call["function"] for call in answer["tool_calls"]])))


@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_the_solver_passes_every_case_from_the_wire_alone(level):
    every = cases(seed=level, level=level, count=6, context=16384)
    assert [case.id for case in every if not passes(case, expert)] == []


@pytest.mark.parametrize(
    "model",
    [
        lambda body: "",
        lambda body: body["messages"][-1]["content"],
        lambda body: json.dumps(body["messages"], ensure_ascii=False),
        lambda body: "42",
    ],
    ids=["empty", "echo", "everything", "constant"],
)
@pytest.mark.parametrize("level", [1, 2])
def test_a_useless_model_passes_nothing(model, level):
    assert [case.id for case in cases(level=level) if passes(case, model)] == []


def test_the_cases_are_frozen():
    every = [case for level in (1, 2, 3, 4) for case in cases(level=level)]
    sent = [[case.hash, *map(body_of, case.prompts())] for case in every]
    assert fingerprint(sent)[:16] == "f77478a1a454bdf7"
    assert not [case.id for case in every if any(name in case.id for name in LANES)]


def test_a_history_holds_parallel_and_failing_calls_with_distinct_ids():
    *_, messages = sorted((case.prompts()[0].messages for case in cases(count=1, context=16384)), key=len)
    ids = [call["id"] for each in messages for call in each.get("tool_calls", [])]
    assert ids == [each["tool_call_id"] for each in messages if each["role"] == "tool"]
    assert len(set(ids)) == len(ids) > 50
    assert any(len(each.get("tool_calls", [])) > 1 for each in messages)
    assert any(each["content"].startswith("error") for each in messages)


def test_the_turns_of_a_conversation_read_it_once_and_end_by_going_back():
    texts = [json.dumps(case.prompts()[0].messages) for case in cases(count=1, context=16384) if case.group]
    read = sum(len(text) - shared_start(last, text) for last, text in pairwise(["", *texts]))
    assert read < 1.1 * max(map(len, texts))
    assert len(texts[-1]) < max(map(len, texts)) / 8


def test_a_run_asks_warm_but_for_the_cold_turns(run, serve):
    server = serve(expert)
    result = run(server, "--shiftedx-context=2048", lanes={"conversation": {"count": 2}})
    assert {row["outcome"] for row in result.rows} == {"pass", "measured"}
    assert max(map(rough_count, server.requests)) in range(1500, 2300)
    starts = [body["messages"][0]["content"] for body in server.case_requests if len(body["messages"]) > 5]
    assert len(set(starts)) == 4  # each conversation, and its cold twin


def test_a_busy_server_is_not_blamed_for_requests_at_once(run, serve):
    def model(body):
        is_at_once = not is_probe(body) and len(body["messages"]) == 2 and "Session" in str(body["messages"])
        return http_error(429, "busy", {"Retry-After": "0"}) if is_at_once else expert(body)

    rows = run(serve(model), lanes={"conversation": {"count": 1, "context": 1024}}).rows
    assert [row["family"] for row in rows if row["outcome"] == "skipped"] == ["at-once"]
