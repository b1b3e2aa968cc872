"""Which model answered: through routers and aliases, during a run, and at its resume or rerun."""

import json

import pytest

from pytest_shiftedx.endpoint import confirmation
from pytest_shiftedx.endpoint.probes.preflight import run_preflight
from pytest_shiftedx.errors import InputError
from tests.support.endpoints import (
    ONE_CASE,
    TWO_CASES,
    RoutedServer,
    as_first_released,
    deployment_of,
    listing,
)
from tests.support.faults import http_error, raw
from tests.support.llama_server import LlamaServer, LlamaSwap
from tests.support.server import is_probe

SERVED = "Demo-8B-Q4_K_M.gguf"


@pytest.mark.parametrize("router", [False, True])
def test_llama_server_tells_its_weights_also_as_a_router(serve, router):
    facts = deployment_of(serve(kind=LlamaServer, router=router, name="org/demo:F16")).facts
    assert (facts.weights_path, facts.weights_type) == ("/home/ada/models/demo-F16.gguf", "F16")
    assert (facts.weights, facts.context_window) == ("1000 parameters in 2000 bytes", 32768)


@pytest.mark.parametrize("router", [False, True])
def test_a_resume_refuses_other_weights_of_the_same_size(serve, run, router):
    server = serve(kind=LlamaServer, router=router)
    assert run(server, lanes=ONE_CASE).status == 0
    as_it_was = server.props
    for change in ({"model_path": "/home/ada/tuned/demo-F16.gguf"}, {"model_ftype": "BF16"}):
        server.props = as_it_was | change
        refused = run(server, lanes=ONE_CASE)
        assert refused.status == 4 and next(iter(change.values())) in refused.output
    server.props = as_it_was | {"model_path": "../models/demo-F16.gguf"}
    assert run(server, lanes=ONE_CASE).status == 0


def test_a_resume_refuses_a_server_that_lost_its_adapter(serve, run):
    server = serve(kind=LlamaServer, adapters=[{"path": "tune.gguf", "scale": 1.0}])
    run(server, lanes=ONE_CASE)
    server.adapters[0]["scale"] = 0.0
    refused = run(server, lanes=ONE_CASE)
    assert refused.status == 4 and 'adapters: ["tune.gguf at 1"] against []' in refused.output


def test_a_public_export_holds_the_type_of_the_weights_but_no_path(serve, run, bench, folder):
    run(serve(kind=LlamaServer, adapters=[{"path": "/home/ada/tune.gguf", "scale": 1}]), lanes=ONE_CASE)
    status, output = bench("export-public-results", "run", "--output", "public")
    assert status == 0, output
    text = "".join(file.read_text() for file in (folder / "public").rglob("*") if file.is_file())
    assert '"weights_type": "F16"' in text and "/ada/" not in text and ".gguf" not in text


def test_llama_swap_is_seen_through(serve, run):
    done = run(serve(kind=LlamaSwap, name=SERVED), lanes=ONE_CASE)
    facts = done.manifest["server"]
    assert (done.status, done.manifest["model"], done.manifest["dialect"]) == (0, "demo-q4", "llama.cpp")
    assert (facts["served_model"], facts["weights_type"]) == (SERVED, "F16")


@pytest.mark.parametrize(
    ("first", "later"),
    [(SERVED, "Demo-8B-Q8_0.gguf"), (SERVED, "demo-q4"), ("demo-q4-2025-01-01", "demo-q4-2025-06-01")],
)
def test_an_alias_is_no_fault_until_another_name_answers(serve, run, first, later):
    def model(body):
        server.name = later if "ok, b" in str(body) else server.name
        return "ok"

    server = serve(model, kind=RoutedServer, routes=listing("demo-q4"), name=first)
    done = run(server, lanes=TWO_CASES)
    assert (done.status, [row["violation"] for row in done.rows]) == (10, [None, "wrong-model"])
    refused = run(server, lanes=TWO_CASES)
    assert refused.status == 4 and f'"{first}" against "{later}"' in refused.output


def test_a_reply_from_another_listed_model_is_no_alias(serve):
    server = serve(kind=RoutedServer, routes=listing("demo-q4", "demo-q8"), name="demo-q8")
    with pytest.raises(InputError, match="'demo-q8' answered"):
        run_preflight(deployment_of(server, "demo-q4"), {}, None)


def test_weights_that_change_under_one_name_are_caught_during_the_run(serve, run, monkeypatch):
    def model(body):
        if "ok, b" in str(body):
            server.props["model_path"] = "demo-BF16.gguf"
        return "ok"

    monkeypatch.setattr(confirmation, "WATCH_SHARE", 1)
    server = serve(model, kind=LlamaServer)
    done = run(server, lanes=TWO_CASES)
    assert (done.status, [row["violation"] for row in done.rows]) == (10, [None, "wrong-model"])
    assert "from demo-F16.gguf to demo-BF16.gguf" in done.rows[1]["reason"]


def test_a_rerun_notices_another_model_on_the_port(serve, run, pytester):
    server = serve(kind=LlamaServer)
    done = run(server, lanes=ONE_CASE)
    nodeid = done.rows[0]["nodeid"]
    command = [*done.manifest["rerun_options"], nodeid]
    assert (pytester.runpytest(*command).ret, run(server, nodeid, lanes=ONE_CASE).status) == (0, 0)
    server.props["model_path"], asked = "demo-Q2_K.gguf", len(server.case_requests)
    for refused in (pytester.runpytest(*command), run(server, nodeid, lanes=ONE_CASE).result):
        assert refused.ret == 4
        refused.stderr.fnmatch_lines(["*another model answers*", "*demo-Q2_K.gguf*"])
    assert len(server.case_requests) == asked


def mlx(serve, *cached, started):
    """mlx-lm, whose `started` model is the only one to get its adapter. Each name stands for a logprob."""

    def model(body):
        logprob = started if body["model"] == "default_model" else -1.0
        if logprob is None:
            return http_error(404, "a model path has to be given")
        token = {"token": "ok", "logprob": logprob}
        logprobs = {"content": [token | {"top_logprobs": [token]}]}
        choice = {"message": {"content": "ok"}, "finish_reason": "stop", "logprobs": logprobs}
        return raw({"model": body["model"], "choices": [choice]})

    routes = listing(*cached, headers={"Access-Control-Allow-Methods": "*"})
    return serve(model, kind=RoutedServer, routes=routes)


@pytest.mark.parametrize(
    ("cached", "started", "asked"),
    [
        (["org/base"], -0.2, "default_model"),
        (["org/base", "org/other"], -1.0, "default_model"),
        (["org/base"], None, "org/base"),
        (["org/base", "/models/other"], -0.2, "org/base"),
    ],
)
def test_mlx_is_asked_for_a_hub_model_as_it_was_started(serve, run, cached, started, asked):
    server = mlx(serve, *cached, started=started)
    done = run(server, "--shiftedx-model=org/base", lanes=ONE_CASE)
    assert (done.status, done.manifest["model"], server.case_requests[0]["model"]) == (0, "org/base", asked)


def test_mlx_is_refused_where_an_adapter_cannot_be_told_from_another_model(serve, run):
    server = mlx(serve, "org/base", "org/other", started=-0.2)
    done = run(server, "--shiftedx-model=org/base", lanes=ONE_CASE)
    assert (done.status, server.case_requests) == (4, [])
    assert "Name the model default_model" in done.output


def test_a_run_of_the_first_release_resumes_as_it_began(serve, run):
    penalised = {"default_generation_settings": {"params": {"presence_penalty": 1.5}}}
    template = {"chat_template": "{% if date_string is defined %}{% endif %}{{ thinking_budget }}"}
    server = serve(lambda body: "ok" if is_probe(body) else http_error(500), kind=LlamaServer)
    server.props |= penalised | template
    first = run(server, "--shiftedx-dialect=llama.cpp", lanes=ONE_CASE)
    as_first_released(first)
    old = first.manifest
    old["server"]["thinking_switch"] = False
    old["variants"]["variants"][0] |= {"thinking": None, "reasoning_effort": None}
    (first.path / "manifest.json").write_text(json.dumps(old))
    server.model = lambda body: "ok"
    for _ in range(2):
        resumed = run(server, lanes=ONE_CASE)
        assert resumed.status == 0, resumed.output
    assert not {"presence_penalty", "chat_template_kwargs"} & set(server.case_requests[-1])
