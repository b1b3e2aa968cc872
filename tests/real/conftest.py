"""Real models on real servers. llama-server and ollama come from PATH; in CI they must be there."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from docs.examples.make_gguf import write_gguf
from tests.support.fixtures import Finished

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOL_MODEL = "ibm-granite/granite-4.0-350m"


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


@pytest.fixture(scope="session")
def quant(tmp_path_factory):
    """Return the GGUF file of a model's quantisation, made at first use."""
    folder = tmp_path_factory.mktemp("gguf")

    def quant(name, model=MODEL):
        path = folder / f"{model.partition('/')[2]}-{name}.gguf"
        if path.exists():
            return path
        if name == "F16":
            write_gguf(model, path)
        else:
            command = [program("llama-quantize"), quant("F16", model), path, name]
            subprocess.run(command, check=True, capture_output=True)
        return path

    return quant


@pytest.fixture
def llama(quant):
    """Return the option that starts llama-server."""

    def llama(name="Q8_0", extra="", model=MODEL):
        command = f"{program('llama-server')} -m {quant(name, model)} --alias demo -c 4608 -np 1 {extra}"
        return f"--shiftedx-serve={command} --host 127.0.0.1 --port {{port}}"

    return llama


@pytest.fixture
def real_run(pytester):
    """Run the installed plugin in a process of its own, as report-only."""

    def real_run(*args, lanes=None, output="run"):
        if lanes:
            workload = {"seed": 1, "request": {"max_tokens": 24}, "lanes": lanes}
            (pytester.path / "workload.json").write_text(json.dumps(workload))
            args = ("--shiftedx-config=workload.json", *args)
        options = [f"--shiftedx-output={output}", "--shiftedx-min-accuracy=0"]
        return Finished(pytester.run(sys.executable, "-m", "pytest", *options, *args), pytester.path / output)

    return real_run


@pytest.fixture(autouse=True)
def shared_model_cache(pytester, monkeypatch):
    """pytester moves HOME, and with it the cache of downloaded models."""
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
