"""Recognising a runtime, the requests before a run, and what each runtime is sent."""

import json

import pytest

from pytest_shiftedx import hookspecs
from pytest_shiftedx.endpoint.dialect import Dialect
from pytest_shiftedx.endpoint.dialects import DIALECTS
from pytest_shiftedx.endpoint.discovery import discover
from pytest_shiftedx.endpoint.http import client, transport
from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.probes.preflight import run_preflight
from pytest_shiftedx.errors import InputError, Invalid, Skipped, Unreachable
from pytest_shiftedx.hooks import register_extensions
from pytest_shiftedx.lanes.drift import DriftCase
from pytest_shiftedx.records.variants import Variant
from tests.support import faults
from tests.support.endpoints import RoutedServer, captured, deployment_of, endpoint_of, listing
from tests.support.faults import delta, events, http_error, raw

LLAMA = {"/v1/models": captured("llama-server/models"), "/props": captured("llama-server/props")}
OLLAMA = {
    "/v1/models": captured("ollama/models"),
    "/api/ps": captured("ollama/api-ps"),
    "/api/show": {"capabilities": ["completion"], "parameters": "repeat_penalty                 1.1"},
}
MLX_HEADERS = {"Access-Control-Allow-Methods": "*"}


def echoing(body):
    choice = {"message": {"content": "ok"}, "finish_reason": "stop"}
    return raw({"model": body["model"], "choices": [choice], "usage": {"prompt_tokens": 9}})


@pytest.mark.parametrize(
    ("routes", "named", "dialect", "model", "window"),
    [
        (LLAMA, None, "llama.cpp", "smollm2", 1024),
        (OLLAMA, "smollm2", "ollama", "smollm2", None),
        ({"/v1/models": captured("mlx-lm/models")}, None, "mlx-lm", "smollm2-135M-f32", None),
        ({"/v1/models": captured("mlx-lm/models-no-hub-cache-dir")}, None, "mlx-lm", "default_model", None),
        (listing("a/cached", "/models/q4", headers=MLX_HEADERS), None, "mlx-lm", "/models/q4", None),
        (
            {"/v1/models": captured("transformers-serve/models")},
            None,
            "transformers",
            "SmolLM2-135M-Instruct",
            None,
        ),
        (listing("q", owned_by="vllm", max_model_len=8192), None, "vllm", "q", 8192),
        (listing("q", context_length="huge"), None, "openai", "q", None),
        ({}, "q", "openai", "q", None),
        ({"/v1/models": faults.reset}, "q", "openai", "q", None),
        ({"/v1/models": faults.server_error}, "q", "openai", "q", None),
        ({"/v1/models": {"data": [None, {"id": 5}]}}, "q", "openai", "q", None),
    ],
)
def test_the_runtime_is_recognised_without_generating(serve, routes, named, dialect, model, window):
    server = serve(kind=RoutedServer, routes=routes)
    found = deployment_of(server, named)
    assert (found.dialect.name, found.model, found.facts.context_window) == (dialect, model, window)
    assert server.requests == []


def test_llama_server_tells_its_facts(serve):
    facts = deployment_of(serve(kind=RoutedServer, routes=LLAMA)).facts
    assert (facts.build, facts.weights) == ("b1-3c585b3", "134515008 parameters in 143025408 bytes")
    assert (facts.model_listed, facts.thinking_switch, facts.vision) == (True, False, False)


def test_ollama_tells_its_window_once_loaded_and_hides_a_penalty(serve):
    server = serve(kind=RoutedServer, routes=OLLAMA, name="smollm2")
    settled, stream, findings = run_preflight(deployment_of(server, "smollm2"), {}, None)
    assert (settled.facts.context_window, settled.facts.thinking_switch, stream) == (4096, False, True)
    assert (findings["sampler"].answer, len(server.requests)) == ("no", 1)


@pytest.mark.parametrize(
    ("routes", "dialect", "error", "message"),
    [
        ({}, None, InputError, "lists no model"),
        (listing("a", "b"), None, InputError, "several models.*a, b"),
        ({}, "llama", InputError, r"no dialect called 'llama'.*llama\.cpp"),
        ({"/v1/models": http_error(401)}, None, InputError, "HTTP 401.*api-key-env"),
        ({"/v1/models": http_error(503, "Loading model")}, None, Unreachable, "not ready.*Loading model"),
        ({"/v1/models": faults.stall}, None, Unreachable, "does not answer"),
    ],
)
def test_discovery_explains_what_stops_it(serve, monkeypatch, routes, dialect, error, message):
    monkeypatch.setattr(transport, "PAUSES", ())
    monkeypatch.setattr(client, "LOADING_SECONDS", 0)
    if faults.stall in routes.values():
        monkeypatch.setattr(client, "PAGE_SECONDS", 0.1)
    with pytest.raises(error, match=message):
        deployment_of(serve(kind=RoutedServer, routes=routes), dialect=dialect)


def test_a_key_refused_only_for_chat_is_bad_input_too(serve):
    with pytest.raises(InputError, match="HTTP 403"):
        run_preflight(deployment_of(serve(lambda body: http_error(403))), {}, None)


@pytest.mark.parametrize(
    ("streamed", "asked", "stream"),
    [
        ("ok", None, True),
        ("ok", False, False),
        (events(delta({"content": "ok"}, "stop")), None, False),
        (events(delta({"content": "ok"}, "stop")), True, True),
        (http_error(400), None, False),
    ],
)
def test_streams_are_used_if_they_carry_usage(serve, streamed, asked, stream):
    server = serve(lambda body: streamed if body["stream"] else "ok")
    assert run_preflight(deployment_of(server), {}, asked)[1] is stream
    assert len(server.requests) <= 5 and {body["max_tokens"] for body in server.requests} == {1}


def test_one_mishap_does_not_turn_streams_off(serve):
    mishaps = [faults.server_error]
    assert run_preflight(deployment_of(serve(lambda body: mishaps.pop() if mishaps else "ok")), {}, None)[1]


@pytest.mark.parametrize(("fault", "timeout"), [(faults.server_error, None), (faults.stall, 0.1)])
def test_failing_probes_leave_everything_unknown(serve, fault, timeout):
    settled, _, findings = run_preflight(deployment_of(serve(lambda body: fault)), {}, None, timeout)
    assert ({finding.answer for finding in findings.values()}, settled.facts.thinking_switch) == (
        {"unknown"},
        None,
    )


@pytest.mark.parametrize(("dialect", "stream"), [("openai", False), ("llama.cpp", True)])
def test_when_nothing_answers_the_runtime_decides_on_streams(serve, dialect, stream):
    server = serve(lambda body: faults.server_error)
    assert run_preflight(deployment_of(server, dialect=dialect), {}, None)[1] is stream


def switch(body):
    return body.get("chat_template_kwargs", {}).get("enable_thinking")


@pytest.mark.parametrize(
    ("model", "count", "works"),
    [
        (lambda body: "ok", lambda body: 20 + 4 * (switch(body) is False), True),
        (lambda body: "<think>" if switch(body) else "ok", lambda body: 20, True),
        (lambda body: "ok", lambda body: 20, False),
        (lambda body: {"reasoning": "Hm"}, lambda body: 20, False),
        (lambda body: "ok" if switch(body) is None else http_error(422), lambda body: 20, False),
        (lambda body: "ok" if switch(body) is None else faults.server_error, lambda body: 20, None),
    ],
)
def test_the_thinking_switch_is_probed(serve, model, count, works):
    assert run_preflight(deployment_of(serve(model, count=count)), {}, None)[0].facts.thinking_switch is works


def test_the_wrong_model_stops_the_run(serve):
    with pytest.raises(InputError, match="'demo-q4', but 'demo-q8' answered"):
        run_preflight(deployment_of(serve(name="demo-q8"), "demo-q4"), {}, None)
    with pytest.raises(InputError, match="answers to any name"):
        run_preflight(deployment_of(serve(echoing, name="demo-q8"), "demo-q4"), {}, None)


def test_an_unlisted_alias_is_verified_by_a_made_up_name(serve):
    server = serve(lambda body: echoing(body) if body["model"] == "alias" else http_error(404))
    assert run_preflight(deployment_of(server, "alias"), {}, None)[2]["model"].answer == "yes"


@pytest.mark.parametrize("dialect", ["mlx-lm", "transformers"])
def test_a_server_that_would_fetch_a_made_up_model_is_never_sent_one(serve, dialect):
    server = serve(echoing)
    assert run_preflight(deployment_of(server, "other", dialect), {}, None)[2]["model"].answer == "unknown"
    assert {body["model"] for body in server.requests} <= {"other", "default_model"}


@pytest.mark.parametrize(
    ("asked", "served", "same"),
    [
        ("smollm2", "smollm2:latest", True),
        ("Org/Model", "org/model@main", True),
        ("q4", "/models/q4.gguf", True),
        ("./models/q4", "/srv/models/q4", True),
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("smollm2:q4", "smollm2:q8", False),
        ("demo", "demo-q8", False),
        ("one/model", "other/model", False),
    ],
)
def test_same_model(asked, served, same):
    assert Dialect().same_model(asked, served) is same


TEMPLATE = {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "xhigh"}}
EFFORT = {"reasoning_effort": "xhigh"}
OFF = {"presence_penalty": 0, "frequency_penalty": 0}


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [
        ("openai", TEMPLATE | EFFORT | OFF),
        (
            "llama.cpp",
            TEMPLATE
            | EFFORT
            | OFF
            | {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "cache_prompt": False}
            | {"dry_multiplier": 0, "xtc_probability": 0, "typical_p": 1, "top_n_sigma": -1}
            | {"dynatemp_range": 0, "mirostat": 0},
        ),
        (
            "vllm",
            TEMPLATE | OFF | {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "skip_special_tokens": False},
        ),
        ("mlx-lm", TEMPLATE | OFF | EFFORT | {"top_k": 0, "min_p": 0, "repetition_penalty": 0}),
        (
            "transformers",
            TEMPLATE | EFFORT | {"generation_config": '{"do_sample": false, "repetition_penalty": 1.0}'},
        ),
        ("ollama", OFF | {"reasoning_effort": "high"}),
    ],
)
def test_each_runtime_is_sent_its_own_fields(serve, dialect, extra):
    server = serve()
    endpoint = endpoint_of(server, dialect=dialect, stream=False, variant=Variant(thinking=True, **EFFORT))
    endpoint.chat("?"), endpoint.chat("?")
    salts = {body.pop("cache_salt", None) for body in server.requests}
    assert len(salts) == (2 if dialect == "vllm" else 1)
    sent = {name: value for name, value in server.requests[0].items() if name not in ("model", "messages")}
    assert sent == {"temperature": 0, "top_p": 1, "max_tokens": 4096, "stream": False} | extra


def test_fields_are_translated(serve):
    server = serve()
    endpoint_of(
        server, dialect="transformers", request={"temperature": 1, "top_k": 20, "repeat_penalty": 2}
    ).chat("?")
    endpoint_of(server, dialect="llama.cpp", request={"repetition_penalty": 2, "cache_prompt": True}).chat(
        "?"
    )
    endpoint_of(server, dialect="ollama", variant=Variant(thinking=False)).chat("?")
    transformers, llama, ollama = server.requests
    assert json.loads(transformers["generation_config"]) == {
        "do_sample": True,
        "top_k": 20,
        "repetition_penalty": 2,
    }
    assert not {"top_k", "repeat_penalty", "repetition_penalty"} & set(transformers)
    assert (llama["repeat_penalty"], llama["cache_prompt"], ollama["reasoning_effort"]) == (2, True, "none")


def test_mlx_keeps_its_adapter_and_gives_logprobs(serve):
    server = serve(echoing, kind=RoutedServer, routes=listing("/models/q4", headers=MLX_HEADERS))
    endpoint_of(server).chat(Prompt.of("s", "u", request={"logprobs": True, "top_logprobs": 20}))
    assert [server.requests[0][name] for name in ("model", "stream", "top_logprobs")] == [
        "default_model",
        False,
        11,
    ]


@pytest.mark.parametrize(
    ("dialect", "field"),
    [
        ("ollama", "top_k"),
        ("transformers", "cache_prompt"),
        ("llama.cpp", "speculative.n_max"),
        ("mtplx", "min_p"),
    ],
)
def test_a_field_that_would_have_no_effect_is_refused_before_any_request(serve, dialect, field):
    server = serve()
    with pytest.raises(InputError, match=f"request field {field} cannot be set"):
        run_preflight(deployment_of(server, dialect=dialect), {field: 1}, None)
    with pytest.raises(Invalid, match=f"sets {field}") as raised:
        endpoint_of(server, dialect=dialect, variant=Variant(request={field: 1})).chat("?")
    assert (raised.value.rule, server.requests) == ("variant-not-applied", [])


@pytest.mark.parametrize("temperature", [0, 1])
def test_mlx_misnames_the_chosen_token(serve, temperature):
    rivals = [{"token": "As", "logprob": -7.5}, {"token": "The", "logprob": -0.02}]
    answer = {"content": "The", "logprobs": {"content": [rivals[0] | {"top_logprobs": rivals}]}}
    endpoint = endpoint_of(serve(lambda body: answer), dialect="mlx-lm", request={"temperature": temperature})
    chosen = [(token.token, token.logprob) for token in endpoint.chat("?").logprobs or []]
    assert chosen == ([] if temperature else [("The", -0.02)])


def test_ollama_is_not_asked_to_make_a_plain_model_think(serve):
    server = serve(kind=RoutedServer, routes=OLLAMA, name="smollm2")
    with pytest.raises(Invalid, match="cannot be asked to think"):
        endpoint_of(server, model="smollm2", variant=Variant(thinking=True)).chat("?")
    endpoint_of(server, model="smollm2", variant=Variant(thinking=False)).chat("?")
    assert ["reasoning_effort" in body for body in server.requests] == [False]


class Acme(Dialect):
    name = "acme"

    @classmethod
    def recognises(cls, listing, client):
        return listing.is_owned_by("vllm")

    @staticmethod
    @pytest.hookimpl
    def pytest_shiftedx_dialects():
        return [Acme]


def test_a_plugin_s_dialect_is_asked_before_ours(serve):
    manager = pytest.PytestPluginManager()
    manager.add_hookspecs(hookspecs)
    register_extensions(manager)
    manager.register(Acme)
    server = serve(kind=RoutedServer, routes=listing("q", owned_by="vllm"))
    assert discover(client.Client(server.url), None, None, manager.hook).dialect.name == "acme"


def test_a_repeat_on_ollama_is_marked_warm_though_it_does_not_say_so(serve):
    endpoint = endpoint_of(serve(), dialect="ollama")
    seen = [endpoint.chat(text).telemetry for text in ("one", "one", "two")]
    assert ([each.warm_cache for each in seen], seen[1].prefill_tok_s) == ([None, True, None], None)


def test_a_case_that_needs_a_field_the_runtime_ignores_is_skipped(serve):
    with pytest.raises(Skipped, match="sets top_k"):
        endpoint_of(serve(), dialect="ollama").chat(Prompt.of("s", "u", request={"top_k": 1}))


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_drift_can_be_measured_on_every_runtime(serve, dialect):
    case = DriftCase(id="one", family="prose", text="Go on.")
    assert case.grade(case.ask(endpoint_of(serve(), dialect=dialect.name))).outcome == "measured"


@pytest.mark.parametrize(
    ("version", "parameters", "answer"),
    [
        ("0.24.0", "", "no"),
        ("0.32.10", "presence_penalty 1.5", "yes"),
        ("0.33.0-rc1", "repeat_penalty 1.1", "no"),
        ("0.0.0", "", "unknown"),
    ],
)
def test_ollama_s_own_penalty_depends_on_its_release(serve, version, parameters, answer):
    routes = OLLAMA | {"/api/version": {"version": version}, "/api/show": {"parameters": parameters}}
    server = serve(kind=RoutedServer, routes=routes, name="smollm2")
    settled, _, findings = run_preflight(deployment_of(server, "smollm2"), {}, None)
    assert (findings["sampler"].answer, server.requests[0]["presence_penalty"]) == (answer, 0)
    assert settled.facts.penalties == ({"presence_penalty": 1.5} if "presence" in parameters else {})
