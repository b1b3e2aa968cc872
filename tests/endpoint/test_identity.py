"""Which model answered: through routers and aliases, during a run, and at its resume or rerun."""

import pytest

from tests.support.endpoints import deployment_of
from tests.support.llama_server import LlamaServer

ONE_CASE = {"custom": {"cases": [{"id": "a", "prompt": "Say ok.", "expected": "ok"}]}}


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
