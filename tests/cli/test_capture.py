"""What an application sees through `capture`, and what is recorded."""

import gzip
import json
import resource
import threading

import httpx
import openai
import pytest

from pytest_shiftedx.records.case_sources import read_case_file
from tests.support import faults
from tests.support.quiz import wait_for
from tests.support.server import FakeServer
from tests.support.traffic import TOOLS, capturing, track

KEY = "sk-a-key-that-must-not-be-stored"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Track order 7."}]}
CHAT = "/v1/chat/completions"


class AnyRoute(FakeServer):
    def answer_post(self, handler, body):
        self.requests.append(body)
        self.headers.append(handler.headers)
        self.answer_chat(handler, body)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "traffic.jsonl"


def records(log):
    return [json.loads(line) for line in log.read_bytes().splitlines()]


def post(url, body=BODY, **options):
    return httpx.post(url, json=body, trust_env=False, **options)


def test_a_streamed_call_is_recorded_whole_with_no_key_and_survives_a_kill(serve, log):
    server = serve(lambda body: track(7))
    with capturing(f"{server.url}/v1", log) as proxy:
        client = openai.OpenAI(
            base_url=f"{proxy.url}/v1", api_key=KEY, http_client=httpx.Client(trust_env=False)
        )
        said = [{"role": "user", "content": f"My key is {KEY}."}]
        stream = client.chat.completions.create(
            model="m",
            messages=said,
            tools=TOOLS,
            stream=True,
            extra_body={"api_key": "x", "mcp_servers": [{"authorization_token": "inner"}]},
        )
        assert next(iter(stream)).choices[0].delta.tool_calls[0].function.name == "track_parcel"
        list(stream)
        proxy.kill()
    [record] = records(log)
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}" and server.requests[0]["messages"] == said
    assert (
        KEY not in log.read_text() and "api_key" not in record["request"] and "inner" not in log.read_text()
    )
    assert record["response"]["choices"][0]["message"]["tool_calls"] == track(7)["tool_calls"]
    assert record["response"]["usage"]["prompt_tokens"] and log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("answer", "recorded"),
    [
        ("héllo", 1),
        (faults.http_error(429, headers={"Retry-After": "3"}), 0),
        (faults.http_error(307, headers={"Location": "/elsewhere"}), 0),
        (faults.raw(b"\xff not JSON"), 0),
        (
            lambda handler: handler.send(
                gzip.compress(b'{"choices": []}', mtime=0), headers={"Content-Encoding": "gzip"}
            ),
            1,
        ),
    ],
)
def test_the_application_gets_the_servers_own_reply(serve, log, answer, recorded):
    server = serve(lambda body: answer)
    with capturing(server.url, log) as proxy:
        direct, through = (post(url + CHAT) for url in (server.url, proxy.url))
        assert httpx.get(f"{proxy.url}/v1/models", trust_env=False).json()["data"][0]["id"] == "fake-model"
    assert (through.status_code, through.content) == (direct.status_code, direct.content)
    assert {(name, value) for name, value in direct.headers.items() if name != "date"} <= set(
        through.headers.items()
    )
    assert len(records(log)) == recorded


def test_a_stream_passes_as_it_comes_and_either_side_can_hang_up(serve, log):
    hung_up = threading.Event()
    first = faults.delta({"content": "data: [DONE]"})
    answers = [faults.events(first, lambda handler: (faults.stall(handler), hung_up.set()))]
    answers += [faults.events(first, faults.hang_up), faults.hang_up]
    with capturing(serve(lambda body: answers.pop(0)).url, log) as proxy:
        with httpx.stream("POST", proxy.url + CHAT, json=BODY, trust_env=False) as reply:
            assert b"DONE" in next(reply.iter_raw())
        assert hung_up.wait(20)
        for _ in range(2):
            with pytest.raises(httpx.RemoteProtocolError):
                post(proxy.url + CHAT)
    assert records(log) == []


def test_anthropics_messages_and_openais_responses_become_the_same_turn(serve, log):
    use = {"type": "tool_use", "id": "t1", "name": "track_parcel", "input": {}}
    pieces = [{"type": "input_json_delta", "partial_json": each} for each in ('{"ord', 'er": 7}')]
    anthropic = faults.events(
        {"type": "message_start", "message": {"type": "message", "role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": use},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in pieces),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    )
    item = {"type": "function_call", "call_id": "t1", "name": "track_parcel", "arguments": '{"order": 7}'}
    responses = faults.events(
        {"type": "response.completed", "response": {"object": "response", "output": [item]}}
    )
    function = TOOLS[0]["function"]
    with capturing(
        serve(lambda body: responses if "input" in body else anthropic, kind=AnyRoute).url, log
    ) as proxy:
        tools = [{"name": function["name"], "input_schema": function["parameters"]}]
        post(f"{proxy.url}/v1/messages?beta=true", BODY | {"system": "Be brief.", "tools": tools})
        tools = [{"type": "function"} | function]
        post(
            f"{proxy.url}/v1/responses",
            {"instructions": "Be brief.", "input": "Track order 7.", "tools": tools},
        )
    assert [each["response"].get("content") for each in records(log)] == [
        [use | {"input": {"order": 7}}],
        None,
    ]
    [logged] = read_case_file(log).logged
    assert logged.messages == [{"role": "system", "content": "Be brief."}, *BODY["messages"]]
    assert logged.tools == TOOLS[:1] and [turn.family for turn in logged.turns] == ["track_parcel()"]


def test_a_full_disk_does_not_break_the_application_or_the_file(serve, log):
    log.write_text('{"request": {}, "response": {}}\n{"request": {"mess')
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    with capturing(serve().url, log, **full) as proxy:
        assert [post(proxy.url + CHAT).status_code for _ in range(6)] == [200] * 6
    assert 2 <= len(records(log)) < 7 and proxy.said.count("not recorded") == 1
    assert log.stat().st_mode & 0o777 == 0o600


def test_it_answers_only_under_this_machines_names(serve, log):
    with capturing(serve().url, log) as proxy:
        assert proxy.url.startswith("http://127.0.0.1:")
        assert post(proxy.url + CHAT, headers={"Host": "pages.example"}).status_code == 403
        assert post(proxy.url + CHAT, headers={"Host": "host.docker.internal:8099"}).status_code == 200
        wait_for(lambda: records(log))


def test_another_file_and_a_port_that_is_taken_are_refused(bench, serve, folder):
    server = serve()
    (folder / "notes.txt").write_text("mine")
    status, output = bench("capture", server.url, "--output=notes.txt")
    assert (
        status == 4
        and "is no file of captured traffic" in output
        and (folder / "notes.txt").read_text() == "mine"
    )
    status, output = bench("capture", server.url, "--port", serve().url.rpartition(":")[2])
    assert status == 4 and "cannot listen there" in output
