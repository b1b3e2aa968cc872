import ssl
import time

import pytest

from pytest_shiftedx.endpoint.http import transport
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.requester import Requester, default_deadline
from pytest_shiftedx.errors import EndpointError, InputError, Unreachable
from tests.support import faults
from tests.support.endpoints import deployment_of, endpoint_of
from tests.support.faults import delta, events, http_error

KEY = "sk-test/0123456789abcdef"
ANSWER = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
USAGE = {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "PAUSES", (0.001,) * len(transport.PAUSES))


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    return "MY_KEY"


def in_turn(*answers):
    queue = list(answers)
    return lambda body: queue.pop(0)


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1/models"])
@pytest.mark.parametrize("root", ["http://127.0.0.1:8000", "https://[::1]/proxy"])
def test_url_is_normalised(root, tail):
    assert Client(f" {root}{tail}\n").url == root


def test_url_may_leave_out_its_scheme():
    assert Client("Localhost:8000/v1").url == "http://localhost:8000"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "ftp://localhost",
        "http://",
        "http://localhost:99999",
        "http://[::1",
        "http://a b",
        "http://a..b",
        "http://me:hunter2@localhost",
        "http://localhost?key=hunter2",
    ],
)
def test_bad_url_is_refused_without_its_secret(url):
    with pytest.raises(InputError) as raised:
        Client(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", faults.QUICK_FAULTS)
def test_a_fault_is_one_error_and_the_next_request_works(serve, name):
    server = serve(in_turn("a", "b", faults.FAULTS[name], "c"))
    endpoint = endpoint_of(server)
    assert [endpoint.chat("?").content for _ in "ab"] == ["a", "b"]
    with pytest.raises(EndpointError) as raised:
        endpoint.chat("?")
    assert not isinstance(raised.value, Unreachable)
    assert str(raised.value).isprintable()
    assert endpoint.chat("?").content == "c"


@pytest.mark.parametrize("name", faults.SLOW_FAULTS)
def test_the_deadline_is_total(serve, name):
    server = serve(lambda body: faults.FAULTS[name])
    with pytest.raises(EndpointError, match=r"deadline of 0\.15 s"):
        endpoint_of(server, timeout=0.15).chat("?")
    assert len(server.requests) <= 1


def test_the_default_deadline_grows_with_prompt_and_budget(serve):
    requester = Requester(deployment_of(serve()))

    def deadline(tokens, budget):
        prompt = Prompt.of("s", "u", exact_tokens=tokens, request={"max_tokens": budget})
        return default_deadline(requester.prepare(prompt))

    assert [deadline(100, 100), deadline(260_000, 100), deadline(100, 4000)] == [410, 26_400, 4310]


@pytest.mark.parametrize("ending", [faults.stall, faults.ticks, faults.reset])
@pytest.mark.parametrize("done", [["[DONE]"], []])
def test_a_finished_reply_survives_a_stream_that_never_ends(serve, ending, done):
    server = serve(lambda body: events(delta({"content": "ok"}, "stop"), USAGE, *done, 0.05, ending))
    assert endpoint_of(server, timeout=30).chat("?").telemetry.prompt_tokens == 9


@pytest.mark.parametrize(
    ("status", "asked"), [(429, 4), (503, 4), (400, 1), (408, 1), (500, 1), (502, 1), (507, 1)]
)
def test_only_busy_is_retried_and_not_for_ever(serve, status, asked):
    server = serve(lambda body: http_error(status))
    with pytest.raises(EndpointError) as raised:
        endpoint_of(server).chat("?")
    assert (raised.value.status, len(server.requests)) == (status, asked)


@pytest.mark.parametrize(
    ("asked", "waited"), [("2", 2), ("9999", 30), ("nan", 0.001), ("-1", 0.001), ("soon", 0.001)]
)
def test_retry_after_is_followed_within_bounds(serve, monkeypatch, asked, waited):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server = serve(in_turn(http_error(429, headers={"Retry-After": asked}), "ok"))
    assert (endpoint_of(server).chat("?").content, pauses) == ("ok", [waited])


def test_no_retry_waits_past_the_deadline(serve):
    server = serve(lambda body: http_error(503, headers={"Retry-After": "25"}))
    with pytest.raises(EndpointError, match="HTTP 503"):
        endpoint_of(server, timeout=20).chat("?")
    assert len(server.requests) == 1


def test_a_dead_server_is_unreachable(serve):
    server = serve()
    endpoint = endpoint_of(server)
    server.close()
    with pytest.raises(Unreachable, match=f"cannot connect to {server.url}"):
        endpoint.chat("?")


def test_the_connection_is_used_again(serve, monkeypatch):
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 60)
    ports = set()

    def answer(handler):
        ports.add(handler.client_address[1])
        events(delta({"content": "ok"}, "stop"), "[DONE]")(handler)

    monkeypatch.setattr("pytest_shiftedx.endpoint.http.client.CLOSING_SECONDS", 60)
    endpoint = endpoint_of(serve(lambda body: answer))
    assert ([endpoint.chat("?").content for _ in range(3)], len(ports)) == (["ok"] * 3, 1)


def test_a_server_that_hangs_up_after_each_reply_loses_no_case(serve):
    def answer(handler):
        handler.send(ANSWER)
        time.sleep(0.03)  # the next request is on its way by now
        faults.hang_up(handler)

    server = serve(lambda body: answer)
    endpoint = endpoint_of(server)
    assert ([endpoint.chat("?").content for _ in range(4)], len(server.requests)) == (["ok"] * 4, 4)


def test_the_environment_and_redirects_lead_nowhere_else(serve, monkeypatch):
    other = serve()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    monkeypatch.delattr(ssl, "create_default_context")
    server = serve(lambda body: http_error(307, headers={"Location": f"{other.url}/v1/chat/completions"}))
    with pytest.raises(EndpointError, match="not followed"):
        endpoint_of(server).chat("?")
    assert (len(server.requests), other.requests) == (1, [])


@pytest.mark.parametrize("padding", [0, 480])
def test_the_key_is_sent_and_kept_out_of_errors(serve, key, padding):
    server = serve(lambda body: http_error(500, "x" * padding + KEY))
    with pytest.raises(EndpointError) as raised:
        endpoint_of(server, key=key).chat("?")
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY[:6] not in str(raised.value)


def test_the_key_is_kept_out_of_replies_even_in_pieces(serve, key):
    def piece(text):
        fields = {
            "content": text,
            "reasoning": text,
            "tool_calls": [{"index": 0, "function": {"arguments": text}}],
        }
        return {"choices": [{"delta": fields, "logprobs": {"content": [{"token": text, "logprob": -1}]}}]}

    server = serve(lambda body: events(piece(KEY[:9]), piece(KEY[9:]), delta({}, KEY)))
    reply = endpoint_of(server, key=key).chat("?")
    assert reply.content == reply.reasoning == reply.tool_calls[0].arguments == "[redacted]"
    assert KEY[:9] not in reply.model_dump_json()


def test_a_placeholder_key_does_not_spoil_answers(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", "none")
    endpoint = endpoint_of(serve(in_turn("none", http_error(401, "bad key none"))), key="MY_KEY")
    assert endpoint.chat("?").content == "none"
    with pytest.raises(EndpointError, match=r"bad key \[redacted\]"):
        endpoint.chat("?")


def test_a_bad_key_is_explained_without_showing_it(monkeypatch):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\nX: y")
    for variable, cause in [
        ("NOT_SET", "NOT_SET.* not set"),
        (KEY, "not set"),
        ("TWO_LINES", "cannot carry"),
    ]:
        with pytest.raises(InputError, match=cause) as raised:
            Client("localhost", variable)
        assert KEY not in str(raised.value)
