"""LM Studio and SGLang, on servers that answer as their documentation and source say."""

import pytest

from pytest_shiftedx.endpoint.probes.preflight import run_preflight
from pytest_shiftedx.records.variants import Variant
from tests.support.endpoints import (
    ONE_CASE,
    RoutedServer,
    as_first_released,
    deployment_of,
    endpoint_of,
    listing,
)


def lm_studio(serve, loaded=True):
    instance = {"id": "qwen/demo", "config": {"context_length": 4096}}
    demo = {
        "type": "llm",
        "key": "qwen/demo",
        "format": "gguf",
        "size_bytes": 6548927017,
        "quantization": {"name": "Q4_K_M", "bits_per_weight": 4},
        "max_context_length": 262144,
        "loaded_instances": [instance] if loaded else [],
        "capabilities": {"vision": True, "reasoning": {"allowed_options": ["off", "on"]}},
    }
    embedding = {"type": "embedding", "key": "embed", "loaded_instances": [{"id": "embed"}]}
    routes = listing("qwen/demo", "idle", "embed", owned_by="organization_owner")
    routes["/api/v1/models"] = {"models": [{"type": "llm", "key": "idle"}, embedding, demo]}

    def model(body):
        demo["loaded_instances"] = [instance]
        return "ok"

    return serve(model, kind=RoutedServer, routes=routes, name="qwen/demo")


def sglang(serve, prefix=""):
    routes = listing("demo", owned_by="sglang", max_model_len=40960) | {
        f"/{prefix}server_info": {"version": "0.5.9", "quantization": "awq", "kv_cache_dtype": "fp8_e5m2"},
        f"/{prefix}model_info": {"model_path": "org/demo-awq", "weight_version": "default"},
    }
    return serve(kind=RoutedServer, routes=routes, name="demo")


def test_lm_studio_tells_its_loaded_model(serve):
    found = deployment_of(lm_studio(serve))
    facts = found.facts
    assert (found.dialect.name, found.model, facts.context_window) == ("lm-studio", "qwen/demo", 4096)
    assert (facts.weights_type, facts.thinking_switch, facts.vision) == ("Q4_K_M", True, True)


def test_lm_studio_tells_its_window_once_a_request_has_loaded_the_model(serve):
    found = deployment_of(lm_studio(serve, loaded=False), "qwen/demo")
    assert (found.facts.context_window, run_preflight(found, {}, None)[0].facts.context_window) == (
        None,
        4096,
    )


@pytest.mark.parametrize(("thinking", "effort"), [(True, "medium"), (False, "none")])
def test_lm_studio_s_switch_is_the_effort(serve, thinking, effort):
    server = lm_studio(serve)
    endpoint_of(server, variant=Variant(thinking=thinking)).chat("?")
    [sent] = server.requests
    assert (sent["reasoning_effort"], sent["repeat_penalty"]) == (effort, 1)
    assert "chat_template_kwargs" not in sent


@pytest.mark.parametrize("prefix", ["", "get_"])
def test_sglang_tells_its_facts_and_is_kept_from_its_cache(serve, prefix):
    server = sglang(serve, prefix)
    found = deployment_of(server)
    facts = found.facts
    assert (found.dialect.name, facts.build, facts.context_window) == ("sglang", "0.5.9", 40960)
    assert (facts.weights_path, facts.weights_type, facts.kv_cache) == ("org/demo-awq", "awq", "fp8_e5m2")
    endpoint = endpoint_of(server)
    endpoint.chat("?"), endpoint.chat("?")
    assert len({body["cache_salt"] for body in server.requests}) == 2


def test_a_run_that_began_before_its_runtime_had_a_dialect_resumes(serve, run):
    server = sglang(serve)
    as_first_released(run(server, "--shiftedx-dialect=openai", lanes=ONE_CASE))
    for _ in range(2):
        done = run(server, lanes=ONE_CASE)
        assert (done.status, done.manifest["dialect"]) == (0, "openai")
