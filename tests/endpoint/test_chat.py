import hashlib
import json

import pytest

from pytest_shiftedx.endpoint.messages import leaked_call
from pytest_shiftedx.errors import Invalid
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import endpoint_of
from tests.support.faults import raw


def call(arguments, call_id=None):
    return {"id": call_id, "function": {"name": "f", "arguments": arguments}}


@pytest.mark.parametrize("stream", [True, False])
def test_the_sampler_is_explicit_and_the_hash_names_the_first_request(serve, stream):
    server = serve()
    endpoint = endpoint_of(server, stream=stream, seed=7, request={"top_p": 0.9})
    replies = [endpoint.chat("one"), endpoint.chat("two")]
    sent = server.requests[0]
    assert (
        endpoint.request_hash == hashlib.sha256(json.dumps(sent, separators=(",", ":")).encode()).hexdigest()
    )
    assert [message["role"] for message in sent.pop("messages")] == ["system", "user"]
    assert sent.pop("stream_options", None) == ({"include_usage": True} if stream else None)
    assert sent == {
        "model": "fake-model",
        "temperature": 0,
        "top_p": 0.9,
        "max_tokens": 4096,
        "seed": 7,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "stream": stream,
    }
    assert endpoint.replies == replies
    assert (replies[0].telemetry.ttft_s is not None) == stream


@pytest.mark.parametrize(
    ("content", "reasoning", "answer"),
    [
        ("Perhaps 12.</think>15", "Perhaps 12.", "15"),
        ("<think>Lyon? No.</think>\n\nNice", "Lyon? No.", "Nice"),
        ("<think>\n\n</think>\n\n15", None, "15"),
        ("<think>It could be 15", "It could be 15", ""),
        ("[THINK]12[/THINK]15", "12", "15"),
        ("<|channel|>analysis<|message|>12<|channel|>final<|message|>15", "12", "15"),
        ("  I think 15 ", None, "  I think 15 "),
    ],
)
def test_thinking_in_the_content_is_never_the_answer(serve, content, reasoning, answer):
    reply = endpoint_of(serve(lambda body: content)).chat("?")
    assert (reply.reasoning, reply.content, reply.telemetry.thought) == (
        reasoning,
        answer,
        reasoning is not None,
    )


@pytest.mark.parametrize(("thinking", "answer"), [(True, ""), (False, "It could be 15, but")])
def test_a_thought_cut_short_with_no_tags_is_no_answer(serve, thinking, answer):
    server = serve(
        lambda body: {"content": "It could be 15, but", "reasoning_content": "", "finish_reason": "length"}
    )
    reply = endpoint_of(server, variant=Variant(thinking=thinking)).chat("?")
    assert (reply.content, reply.truncated) == (answer, True)


@pytest.mark.parametrize(("written", "truncated"), [(7, False), (8, True), (10, True), (600, False)])
def test_reaching_the_cap_is_truncation_whatever_the_finish_reason(serve, written, truncated):
    choice = {"message": {"tool_calls": [call('{"id')]}, "finish_reason": "tool_calls"}
    server = serve(lambda body: raw({"choices": [choice], "usage": {"completion_tokens": written}}))
    assert endpoint_of(server, request={"max_tokens": 8}).chat("?").truncated == truncated


def test_reasoning_with_thinking_off_is_not_counted(serve):
    endpoint = endpoint_of(
        serve(lambda body: {"reasoning_content": "First I will"}), variant=Variant(thinking=False)
    )
    with pytest.raises(Invalid, match="asked for thinking off") as raised:
        endpoint.chat("?")
    assert (raised.value.rule, endpoint.replies[0].telemetry.thought) == ("variant-not-applied", True)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_history_is_one_that_servers_take(serve, name):
    calls = [call({"a": 1}, "x"), call('{"a":', "x"), call("")]
    endpoint = endpoint_of(serve(lambda body: {name: "Hm", "tool_calls": calls}))
    first, second = (endpoint.assistant_message(endpoint.chat("?")) for _ in range(2))
    assert set(first) == {"role", "content", "tool_calls", name}
    arguments = [json.loads(made["function"]["arguments"]) for made in first["tool_calls"]]
    assert arguments == [{"a": 1}, {}, {}]
    assert len({made["id"] for turn in (first, second) for made in turn["tool_calls"]}) == 6
    assert endpoint.replies[0].tool_calls[1].arguments == '{"a":'


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call><function=lookup_parcel><parameter=id>P7</parameter></function>",
        '<tool_call>{"name":"wipe_disk",',
        "[TOOL_CALLS]wipe_disk[ARGS]{}",
        "<|python_tag|>wipe_disk()",
        '```json\n{\n  "name": "wipe_disk",\n  "parameters": {}}\n```',
        "<minimax:tool_call>",
    ],
)
def test_leaked_call(text):
    assert leaked_call(text)


@pytest.mark.parametrize(
    "text", ["", "No tool call is needed.", '{"name": "Ada", "age": 36}', "f(x) < function of y"]
)
def test_prose_is_no_leaked_call(text):
    assert not leaked_call(text)
