"""Real models on real servers. llama-server and ollama come from PATH; in CI they must be there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HUB_CACHE

from tests.real.conversion import write_gguf
from tests.support.fixtures import Finished

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


@pytest.fixture(scope="session")
def checkpoint():
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))


@pytest.fixture(scope="session")
def quant(checkpoint, tmp_path_factory):
    """Return the GGUF file of a quantisation, made at first use."""
    folder = tmp_path_factory.mktemp("gguf")
    write_gguf(checkpoint, folder / "F16.gguf")

    def quant(name):
        path = folder / f"{name}.gguf"
        if not path.exists():
            subprocess.run(
                [program("llama-quantize"), folder / "F16.gguf", path, name], check=True, capture_output=True
            )
        return path

    return quant


@pytest.fixture
def llama(quant):
    """Return the option that starts llama-server."""

    def llama(name="Q8_0", extra=""):
        command = f"{program('llama-server')} -m {quant(name)} --alias smollm2 -c 4608 -np 1 {extra}"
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
