"""A server's failure is never the model's miss."""

from contextlib import nullcontext

import pytest

from pytest_shiftedx.endpoint.http import client, transport
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.errors import EndpointError, Invalid
from tests.support.endpoints import ONE_CASE, RoutedServer, endpoint_of
from tests.support.faults import delta, events, http_error, raw


@pytest.mark.parametrize(
    ("content", "tokens", "is_error"),
    [
        ("[Generation error: out of memory]", 0, True),
        ("[Generation error: out of memory]", None, True),
        ("The answer is\n[Generation error: [METAL] out of memory]", 3, True),
        ("RuntimeError: CUDA out of memory", 0, True),
        ("Error: the sum is not 7", 8, False),
        ("42", 0, False),
    ],
)
def test_an_error_written_as_the_reply(serve, content, tokens, is_error):
    choice = {"message": {"content": content}, "finish_reason": "stop"}
    server = serve(lambda body: raw({"choices": [choice], "usage": {"completion_tokens": tokens}}))
    with pytest.raises(EndpointError, match="out of memory") if is_error else nullcontext():
        assert endpoint_of(server).chat("?").content == content


@pytest.mark.parametrize(("reported", "cut"), [(2050, True), (7000, False), (9000, False)])
@pytest.mark.parametrize("in_parts", [False, True])
def test_a_cut_prompt_is_caught_with_no_known_window(serve, reported, cut, in_parts):
    text = "word " * 7540
    prompt = Prompt.of("s", [{"type": "text", "text": text}] if in_parts else text)
    endpoint = endpoint_of(serve(count=lambda body: reported))
    with pytest.raises(Invalid, match=r"7541 words.*2050 tokens.*truncation") if cut else nullcontext():
        assert endpoint.chat(prompt).content == "ok"


def test_a_server_that_is_loading_is_waited_for(serve, run, monkeypatch):
    monkeypatch.setattr(transport, "PAUSES", ())
    monkeypatch.setattr(client, "LOADING_PAUSE", 0.001)
    loading = http_error(503, "Loading model")
    listings, chats = [loading] * 20, [loading] * 20

    def models(handler):
        (listings.pop() if listings else raw({"data": [{"id": "fake-model"}]}))(handler)

    server = serve(
        lambda body: chats.pop() if chats else "ok", kind=RoutedServer, routes={"/v1/models": models}
    )
    done = run(server, lanes=ONE_CASE)
    assert (done.status, done.output.count("is still loading its model; waiting")) == (0, 2)


def test_the_wait_ends_at_the_deadline(serve, run, monkeypatch):
    monkeypatch.setattr(transport, "PAUSES", ())
    monkeypatch.setattr(client, "LOADING_PAUSE", 0.1)
    with pytest.raises(EndpointError, match=r"Loading model|timed out"):
        endpoint_of(serve(lambda body: http_error(503, "Loading model")), timeout=0.5).chat("?")
    server = serve(kind=RoutedServer, routes={"/v1/models": http_error(503, "Loading model")})
    done = run(server, "--shiftedx-timeout=0.3", lanes=ONE_CASE)
    assert done.status == 11 and "is not ready (HTTP 503: Loading model)" in done.output


@pytest.mark.parametrize(("dialect", "streams"), [("llama.cpp", [False]), ("openai", [True, False])])
def test_logprobs_cover_the_tokens_that_a_stream_leaves_out(serve, dialect, streams):
    def model(body):
        tokens = ["4"] if body["stream"] else ["<think>", "</think>", "4"]
        logprobs = {"logprobs": {"content": [{"token": token, "logprob": -0.1} for token in tokens]}}
        choice = delta({"content": "4"}, "length")["choices"][0] | {"message": {"content": "4"}} | logprobs
        reply = {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
        return events(reply, "[DONE]") if body["stream"] else raw(reply)

    server = serve(model)
    reply = endpoint_of(server, dialect=dialect).chat(Prompt.of("s", "u", request={"logprobs": True}))
    assert (len(reply.logprobs), [body["stream"] for body in server.requests]) == (3, streams)
