import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_shiftedx.endpoint.http.assembly import Assembler
from pytest_shiftedx.endpoint.logprobs import piece_text, read_logprobs
from pytest_shiftedx.endpoint.timing import measure
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.row import Response
from tests.support.endpoints import WIRE
from tests.support.faults import FILLER, delta

STOP = delta({}, "stop")
USAGE = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}


def sse(*events, end="\n\n"):
    texts = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {text}{end}" for text in texts).encode()


def assemble(*chunks):
    assembler = Assembler()
    for chunk in chunks:
        assembler.feed(chunk, 1.0)
    return assembler.finish()


def whole(message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()


def call(arguments, name=None, **more):
    return delta({"tool_calls": [{"function": {"name": name, "arguments": arguments}} | more]})


def calls_of(completion):
    return [(found.name, found.arguments) for found in completion.tool_calls]


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n", "\r\r", "\n"])
def test_any_line_ending(end):
    assert assemble(b"\xef\xbb\xbf" + sse(delta({"content": "a"}), STOP, "[DONE]", end=end)).content == "a"


def test_event_on_several_lines_among_other_fields():
    lines = (
        b'event: message\nid: 1\n: hi\ndata:{"choices":[{"delta":\ndata: {"content":"a\xe2\x80\xa8b"}}]}\n\n'
    )
    assert assemble(lines + sse(STOP)).content == "a\u2028b"


@pytest.mark.parametrize("choices", [{"choices": []}, {"choices": None}, {}])
def test_usage_after_the_finish_is_kept(choices):
    assert assemble(sse(STOP, choices | USAGE, {"usage": None})).extras["usage"] == USAGE["usage"]


@pytest.mark.parametrize("names", [["reasoning"], ["reasoning_content"], ["reasoning_content", "reasoning"]])
def test_reasoning_is_read_once_under_either_name(names):
    found = assemble(sse(delta(dict.fromkeys(names, "6 times 7")), delta({"content": "42"}), STOP))
    assert (found.reasoning, found.reasoning_field, found.content) == ("6 times 7", names[0], "42")


def test_filler_gives_neither_identity_nor_first_token():
    found = assemble(sse(FILLER, delta({"content": "a"}) | {"model": "real"}, STOP))
    assert (found.model, len(found.arrivals)) == ("real", 1)


@pytest.mark.parametrize(
    ("index", "fault"), [({"index": 0}, "call-index-shared"), ({}, "call-index-missing")]
)
@pytest.mark.parametrize("ids", [("a", "b"), (None, None), ("same", "same")])
def test_calls_that_share_or_lack_an_index_stay_apart(index, fault, ids):
    first, second = call('{"n":1}', "ping", id=ids[0], **index), call('{"n":2}', "ping", id=ids[1], **index)
    found = assemble(sse(first, second, STOP, "[DONE]"))
    assert calls_of(found) == [("ping", '{"n":1}'), ("ping", '{"n":2}')]
    assert found.faults == {fault, "calls-finished-as-stop"}


def test_interleaved_fragments_are_joined_and_never_repaired():
    fragments = [
        call("", "go", index=0, id="a"),
        call('{"city":', "go", index=1, id="b"),
        call('{"city":"Os', index=0),
        call('"Lima"}', "go", index=1, id="b"),
    ]
    assert calls_of(assemble(sse(*fragments, STOP))) == [("go", '{"city":"Os'), ("go", '{"city":"Lima"}')]


def test_arguments_as_an_object_become_text():
    found = assemble(whole({"tool_calls": [{"function": {"name": "f", "arguments": {"id": "P7"}}}] * 2}))
    assert calls_of(found) == [("f", '{"id": "P7"}')] * 2
    assert "arguments-not-a-string" in found.faults


def test_surrogates_are_paired_or_replaced():
    pieces = [delta({"content": piece}) for piece in ("\ud83d", "\ude00", " \ud800")]
    assert assemble(sse(*pieces, STOP)).content == "😀 \ufffd"


@pytest.mark.parametrize(
    ("body", "message", "status"),
    [
        (b'data: {"error":{"code":400,"message":"too long"}}\n\n', "too long", 400),
        (b'error: {"code":400,"message":"too long"}\n\n', "too long", 400),
        (b'{"error":{"message":"too long"}}', "too long", None),
        (b'{"object":"error","message":"too long","code":400}', "too long", 400),
        (b'event: error\ndata: {"message":"too long"}\n\n', "too long", None),
        (sse(delta({"content": "a"})) + b'{"error":"too long"}\n' + sse(STOP), "too long", None),
        (sse(STOP, {"error": "too long"}), "too long", None),
        (sse("[DONE]"), "ended before", None),
        (sse(delta({"content": "15"}), "[DONE]"), "ended before", None),
        (sse(delta({"content": "15"}, "abort")), "abort", None),
        (sse(delta({"content": "1"}), '{"choi', STOP), "not valid JSON", None),
        (b"", "no message", None),
        (b"[]", "not a JSON object", None),
        (b'{"choices":[]}', "no message", None),
        (b'{"choices":[{"finish_reason":"stop"}]}', "no message", None),
        (whole({"content": 42}), "not text", None),
        (whole({"tool_calls": "ping"}), "not a list", None),
        (whole({"tool_calls": [{}] * 1025}), "limit of 1,024 tool calls", None),
        (whole({"content": "a" * 4_000_001}), "limit of 4,000,000 characters", None),
        (b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", "limit of 64 levels", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_failures_under_http_200(body, message, status):
    with pytest.raises(EndpointError, match=message) as raised:
        assemble(body)
    assert raised.value.status == status


def test_nesting_at_the_limit_is_read():
    assert assemble(whole({"content": "a"})[:-1] + b',"a":' + b"[" * 63 + b"]" * 63 + b"}").content == "a"


@pytest.mark.parametrize(
    "absurd", [-1, 0, True, "9", 1.5, 1e300, 10**400, float("nan"), [9]], ids=lambda v: str(v)[:9]
)
def test_absurd_counts_are_unknown(absurd):
    found = assemble(sse(STOP, {"usage": {"prompt_tokens": absurd, "completion_tokens": absurd}}))
    seen = measure(found, None, {})
    assert (seen.prompt_tokens, seen.completion_tokens) == (None, None)


def test_logprobs_keep_partial_characters_apart_and_add_up_twins():
    def entry(data, logprob):
        return {"token": "\ufffd", "bytes": data, "logprob": logprob}

    top = [entry([0xE2], -2.0), entry([0xC3], -3.0), entry([0xC3], -3.0), entry([65], None)]
    (token,) = read_logprobs([entry([0xE2], -2.0) | {"top_logprobs": top}], str)
    assert token.top == {"\\xe2": -2.0, "\\xc3": pytest.approx(-2.30685, abs=1e-5)}
    assert [piece_text(piece) for piece in ("ĠcafÃ©", "Ċ", "▁the")] == [" café", "\n", " the"]


text = st.text(st.characters(), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | text
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)


def shaped(**fields):
    return st.fixed_dictionaries({}, optional={name: value | anything for name, value in fields.items()})


def several(items):
    return st.lists(items, min_size=1, max_size=2)


small = st.integers(0, 2)
fragments = shaped(index=small, id=text, function=shaped(name=text, arguments=text))
messages = shaped(content=text, reasoning=text, tool_calls=several(fragments))
logprobs = shaped(content=several(shaped(token=text, logprob=st.floats(), bytes=several(st.integers()))))
choices = shaped(delta=messages, message=messages, finish_reason=st.just("stop"), logprobs=logprobs)
events = shaped(
    choices=several(choices), model=text, usage=shaped(prompt_tokens=small, completion_tokens=small)
)
ends = st.sampled_from(["\n\n", "\r\n\r\n", "\r", "\n"])
streams = st.builds(lambda found, end: sse(*found, STOP, end=end), st.lists(events, max_size=3), ends)
captures = st.sampled_from(sorted(WIRE.glob("*/*stream*.txt"))).map(
    lambda path: path.read_bytes().split(b"\n\n", 1)[1]
)
scraps = st.sampled_from(
    [b"\r", b"\n", b"data:", b"[DONE]", b"error:", b"{", b'"', b"\xef\xbb\xbf", "é😀".encode()]
)


@st.composite
def damaged(draw, sources):
    data = draw(sources)
    place = draw(st.integers(0, len(data)))
    return data[:place] + draw(scraps | st.binary(max_size=4)) + data[place + draw(small) :]


def outcome(*chunks):
    """Return the completion, having checked that a row can hold it, or else the error."""
    try:
        found = assemble(*chunks)
    except EndpointError as error:
        return str(error)
    read = {"logprobs": read_logprobs(found.logprobs, piece_text), "tool_calls": found.tool_calls}
    Response(
        content=found.content, reasoning=found.reasoning, finish_reason=found.finish_reason, **read
    ).model_dump_json()
    measure(found, 0, {}).model_dump_json()
    return repr(replace(found, faults=sorted(found.faults)))  # as text, since NaN differs from itself


@settings(max_examples=60)
@pytest.mark.parametrize(
    "bodies",
    [
        streams,
        events.map(lambda event: json.dumps(event).encode()),
        damaged(captures),
        st.lists(scraps | st.binary(max_size=4) | st.just(sse(STOP))).map(b"".join),
    ],
    ids=["streams", "documents", "damaged-captures", "scraps"],
)
@given(st.data())
def test_any_bytes_in_any_chunks_give_one_reply_or_one_endpoint_error(bodies, data):
    body = data.draw(bodies)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=8))), len(body)]
    expected = outcome(body)
    assert outcome(*(body[start:end] for start, end in pairwise(cuts))) == expected
    assert outcome(b"", *(bytes([byte]) for byte in body)) == expected
