"""What a server takes is learnt once, used for every request, recorded, and compared between arms."""

import json
import re

import pytest

from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.probes.preflight import run_preflight
from pytest_shiftedx.errors import Invalid
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import ONE_CASE, as_first_released, deployment_of, endpoint_of
from tests.support.faults import http_error
from tests.support.llama_server import LlamaServer
from tests.support.server import FakeServer
from tests.support.tokenizers import PLAIN, counter, saved_tokenizer

CONTEXT = {
    "context": {"cases": [{"family": "single-fact", "tokens": 512, "position": 0.5, "query": "after"}]}
}
NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
)


def notes(finished):
    return " ".join(finished.summary["comparisons"][0]["notes"])


@pytest.mark.parametrize(
    ("given", "api"),
    [
        ("/v3", "/v3"),
        ("/v3/chat/completions", "/v3"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/api/paas/v4/models", "/api/paas/v4"),
        ("/openai/deployments/demo/chat/completions", "/openai/deployments/demo"),
        ("/v2/v1", "/v2/v1"),
    ],
)
def test_an_api_under_another_path(serve, run, given, api):
    class Mounted(FakeServer):
        def answer_get(self, handler):
            handler.path = re.sub(f"^{api}", "/v1", handler.path) if handler.path.startswith(api) else ""
            super().answer_get(handler)

        def answer_post(self, handler, body):
            handler.path = re.sub(f"^{api}", "/v1", handler.path) if handler.path.startswith(api) else ""
            super().answer_post(handler, body)

    server = serve(kind=Mounted)
    server.url += given
    done = run(server, lanes=ONE_CASE)
    assert done.status == 0
    assert (
        Client(done.manifest["endpoints"][0]).listing_url == Client(server.url).listing_url
    )  # as workers do


def reasoning_api(body):
    """Refuses as OpenAI's reasoning models do: one field at a time."""
    if "max_tokens" in body:
        return http_error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if body["max_completion_tokens"] < 16:
        return http_error(400, "Invalid 'max_completion_tokens': integer below minimum value.")
    if body.get("temperature", 1) != 1:
        return http_error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return http_error(400, "Unknown name 'seed'.") if "seed" in body else "ok"


@pytest.mark.parametrize(("options", "temperature"), [([], None), (["--shiftedx-request=temperature=1"], 1)])
def test_cases_and_probes_keep_to_what_the_server_takes(serve, run, options, temperature):
    server = serve(reasoning_api)
    done = run(server, *options, lanes=ONE_CASE | {"tools": {"count": 1}, "drift": {"count": 1}})
    outcomes = {row["lane"]: row["outcome"] for row in done.rows}
    assert outcomes == {"custom": "pass", "tools": "wrong", "drift": "skipped"}
    assert done.manifest["probes"]["tools"]["answer"] == "yes"
    adjustments = done.manifest["server"]["adjustments"]
    assert adjustments["fixed_fields"] == {"temperature": temperature, "seed": None}
    assert server.case_requests[0]["max_completion_tokens"] == 4096
    assert "max_tokens is sent as max_completion_tokens" in done.output


def test_the_doctor_keeps_to_it_too(serve, bench):
    status, output = bench("doctor", "--base-url", serve(reasoning_api).url)
    assert status == 0 and "the probe failed" not in output
    assert re.search("Requests are taken as they are +no +seed is left out", output)


def test_a_setting_of_the_user_s_own_is_never_dropped(serve, run):
    done = run(serve(reasoning_api), "--shiftedx-request=temperature=0.6", lanes=ONE_CASE)
    assert done.status == 4 and "temperature cannot be 0.6" in done.output


def test_a_refusal_that_quotes_the_whole_request_costs_only_the_refused_field(serve):
    server = serve(lambda body: http_error(422, json.dumps(body)[-300:]) if "seed" in body else "ok")
    assert run_preflight(deployment_of(server), {}, None)[0].facts.adjusted.changes() == ["seed is left out"]


def test_one_mishap_changes_nothing(serve):
    mishaps = [http_error(500, "Internal Server Error")]
    server = serve(lambda body: mishaps.pop() if mishaps else "ok")
    assert run_preflight(deployment_of(server), {}, None)[0].facts.adjusted.changes() == []


def refusing_system(refusal):
    return lambda body: refusal if body["messages"][0]["role"] == "system" else "ok"


@pytest.mark.parametrize(
    "refusal",
    [
        http_error(400, "System role not supported"),
        http_error(404, "Conversation roles must alternate user/assistant/user/assistant/..."),
        http_error(500, "Internal Server Error"),
    ],
)
def test_with_no_system_role_its_text_joins_the_user_s_turn(serve, run, refusal):
    server = serve(refusing_system(refusal))
    done = run(server, lanes=ONE_CASE)
    assert (done.status, done.manifest["server"]["adjustments"]["system_in_user_turn"]) == (0, True)
    [message] = server.case_requests[0]["messages"]
    assert message["role"] == "user" and message["content"].index("\nSay ok.") > 0


@pytest.mark.parametrize(
    "template", [NO_SYSTEM + PLAIN, PLAIN.replace("in messages", "in messages if message.role != 'system'")]
)
def test_lengths_are_exact_with_no_system_role(serve, run, folder, template):
    tokenizer = saved_tokenizer(folder, template=template)
    server = serve(count=counter(tokenizer))
    [row] = run(server, f"--shiftedx-tokenizer={tokenizer}", lanes=CONTEXT).rows
    assert (row["violation"], row["telemetry"]["prompt_tokens"]) == (None, 512)
    assert [message["role"] for message in server.case_requests[0]["messages"]] == ["user"]


def test_a_change_to_the_requests_is_a_difference_between_arms_and_sessions(serve, run, bench):
    plain, folding = serve(), serve(refusing_system(http_error(400, "System role not supported")))
    run(plain, "--shiftedx-label=F16", "--shiftedx-declare=quant=F16", lanes=ONE_CASE, output="parent")
    options = (
        "--shiftedx-label=Q4",
        "--shiftedx-declare=quant=Q4",
        "--shiftedx-baseline=parent",
        "--shiftedx-gate=significant",
    )
    done = run(folding, *options, lanes=ONE_CASE)
    assert done.status == 10 and "for Q4 alone, the system message joins" in " ".join(done.output.split())
    refused = run(folding, "--shiftedx-label=F16", lanes=ONE_CASE, output="parent")
    assert refused.status == 4 and "how requests are changed" in refused.output


def test_a_baseline_that_left_a_penalty_on_still_serves_and_is_noted(serve, run):
    server = serve(
        kind=LlamaServer, props={"default_generation_settings": {"params": {"presence_penalty": 1.5}}}
    )
    as_first_released(run(server, "--shiftedx-label=old", lanes=ONE_CASE, output="parent"))
    done = run(server, "--shiftedx-baseline=parent", "--shiftedx-gate=significant", lanes=ONE_CASE)
    assert (done.status, server.case_requests[-1]["presence_penalty"]) == (0, 0)
    assert "sets presence_penalty 1.5" in notes(done)
    assert "undo the server's presence_penalty 1.5" in done.manifest["probes"]["sampler"]["evidence"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("4f1c2a9e-7b1d-4c58-9d0e-3a6f5b8c7d21", False),
        ("call_1234", False),
        ("Ab3dE6gH9", True),
        ("functions.f:0", True),
    ],
)
def test_call_ids_are_ones_that_every_template_takes(serve, given, kept):
    call = {"id": given, "function": {"name": "f", "arguments": "{}"}}
    endpoint = endpoint_of(serve(lambda body: {"tool_calls": [call]}))
    [made] = endpoint.assistant_message(endpoint.chat("?"))["tool_calls"]
    assert made["id"] == (given if kept else "c00000000")


LLAMA_3_DATE = (
    "{% if not date_string is defined %}{% set date_string = strftime_now('%d %b %Y') %}{% endif %}"
)


@pytest.mark.parametrize("dialect", ["llama.cpp", "vllm"])
def test_a_date_that_a_request_can_set_is_pinned(serve, run, folder, dialect):
    template = LLAMA_3_DATE + "Today is {{ date_string }}." + PLAIN
    tokenizer = saved_tokenizer(folder, template=template)
    server = serve(kind=LlamaServer, count=counter(tokenizer), props={"chat_template": template})
    options = f"--shiftedx-tokenizer={tokenizer}", f"--shiftedx-dialect={dialect}"
    [row] = run(server, *options, lanes=CONTEXT).rows
    assert (row["violation"], row["telemetry"]["prompt_tokens"]) == (None, 512)
    assert server.case_requests[0]["chat_template_kwargs"] == {"date_string": "26 Jul 2024"}


@pytest.mark.parametrize(("template", "noted"), [("{{ strftime_now('%Y') }}", True), (LLAMA_3_DATE, False)])
def test_any_other_date_is_noted_when_the_days_differ(serve, run, template, noted):
    server = serve(kind=LlamaServer, props={"chat_template": template})
    parent = run(server, "--shiftedx-label=old", lanes=ONE_CASE, output="parent")
    [row] = parent.rows
    (parent.path / "custom.jsonl").write_text(json.dumps(row | {"started_at": "2025-03-04T10:00:00Z"}) + "\n")
    assert (
        "2025-03-04 for old"
        in notes(run(server, "--shiftedx-baseline=parent", "--shiftedx-gate=significant", lanes=ONE_CASE))
    ) == noted


SWITCHES = [
    ("{% if thinking is defined and not thinking %}</think>{% endif %}", "thinking", False),
    ("{% if thinking_budget == 0 %}<seed:think></seed:think>{% endif %}", "thinking_budget", 0),
    ("{% if thinking_mode == 'disabled' %}</mm:think>{% endif %}", "thinking_mode", "disabled"),
]


@pytest.mark.parametrize("dialect", ["llama.cpp", "vllm"])
@pytest.mark.parametrize(("switch", "name", "off"), SWITCHES)
def test_a_thinking_switch_under_another_name(serve, run, folder, dialect, switch, name, off):
    tokenizer = saved_tokenizer(folder, template=PLAIN + switch)
    server = serve(kind=LlamaServer, count=counter(tokenizer), props={"chat_template": PLAIN + switch})
    options = f"--shiftedx-tokenizer={tokenizer}", f"--shiftedx-dialect={dialect}", "--shiftedx-thinking=off"
    done = run(server, *options, lanes=CONTEXT)
    assert (done.manifest["server"]["thinking_switch"], done.rows[0]["violation"]) == (True, None)
    assert server.case_requests[0]["chat_template_kwargs"] == {"enable_thinking": False, name: off}


@pytest.mark.parametrize(("thought_tokens", "works"), [(30, True), (500, None)])
def test_a_switch_that_swaps_one_token_is_found_or_unknown(serve, thought_tokens, works):
    def glm(body):
        if not body.get("chat_template_kwargs", {}).get("enable_thinking"):
            return "OK"
        cut = {"content": "The user", "finish_reason": "length"}
        return cut if body["max_tokens"] < thought_tokens else "The user wants OK.</think>OK"

    server = serve(glm, count=lambda body: 20)
    assert run_preflight(deployment_of(server), {}, None)[0].facts.thinking_switch is works


def test_thinking_off_is_not_recorded_of_a_model_that_thinks_in_its_content(serve):
    with pytest.raises(Invalid, match="asked for thinking off"):
        endpoint_of(serve(lambda body: "<think>Hm</think>ok"), variant=Variant(thinking=False)).chat("?")
