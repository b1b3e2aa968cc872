"""The package as users get it, away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.real.conftest import TOOL_MODEL, program
from tests.support.expert import expert, expert_count
from tests.support.tokenizers import saved_tokenizer

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def shared_model_cache():
    """pip needs the real HOME, so these tests do without pytester."""


def shell(*command, cwd=None):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder):
    """Install the package alone, and borrow its dependencies from this environment."""
    venv.create(folder)
    python = folder / "bin" / "python"
    shell(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)
    [site] = folder.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in shell(python, "-c", "import pytest_shiftedx as p; print(p.__file__)", cwd=folder)
    return python


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shell(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={folder}", CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_same_ids_run_in_an_empty_folder_and_in_a_repository(origin, wheel, serve, tmp_path):
    source = wheel if origin == "wheel" else f"git+{CHECKOUT.as_uri()}"
    empty, repository = tmp_path / "empty", tmp_path / "context-repository"
    empty.mkdir()
    (repository / "tests").mkdir(parents=True)
    (repository / "tests" / "test_context.py").write_text("def test_host():\n    assert False\n")
    (repository / "pytest.ini").write_text("[pytest]\ntestpaths = tests\nfilterwarnings = error\n")
    python = install(source, repository / "context-venv")

    tokenizer = saved_tokenizer(tmp_path)
    server = serve(expert, count=expert_count(tokenizer))
    options = [
        f"--shiftedx-endpoint={server.url}",
        f"--shiftedx-tokenizer={tokenizer}",
        "--shiftedx-config=demo-v1",
    ]
    listing = shell(
        sys.executable, "-m", "pytest", *options, "-k", "context", "--collect-only", "-q", cwd=CHECKOUT
    )
    ids = [line for line in listing.splitlines() if line.startswith("cases/test_context.py::")]
    assert len(ids) == 12
    for folder in (empty, repository):
        shell(python, "-m", "pytest", *options, "-k", "context", cwd=folder)
        [ledger] = folder.glob("results/*/*.jsonl")
        assert [json.loads(line)["nodeid"] for line in ledger.read_text().splitlines()] == ids
        assert "1 passed" in shell(python, "-m", "pytest", *options, ids[3], "-n2", cwd=folder)
    command = python.with_name("shiftedx-bench")
    assert "19 context cases" in shell(
        command, "plan-context", "--config", "configs/context-smoke-v1.json", cwd=empty
    )


def test_compare_decides_among_real_quants_in_an_empty_folder(wheel, quant, tmp_path):
    program("llama-server")
    command = install(wheel, tmp_path / "venv").with_name("shiftedx-bench")
    (empty := tmp_path / "empty").mkdir()
    levels = {"sums": [1]}
    pool = {"seed": 1, "lanes": {"quality": {"revision": 2, "per_level": 40, "levels": levels}}}
    (config := tmp_path / "pool.json").write_text(json.dumps(pool))
    # conda-forge's build is quick only at Q8_0, so the good candidate keeps most tensors at that.
    mixed, tensors = tmp_path / "mixed.gguf", ("--tensor-type", "attn_q=q6_k")
    shell(program("llama-quantize"), *tensors, quant("F16", TOOL_MODEL), mixed, "Q8_0")
    models = [quant("Q8_0", TOOL_MODEL), f"mixed={mixed}", quant("Q2_K", TOOL_MODEL)]
    options = [f"--config={config}", "--margin=0.4", "--context=0", "--request=max_tokens=48"]
    assert "Ship mixed" in shell(command, "compare", *models, *options, cwd=empty)
    [summary] = empty.glob("results/*/summary.json")
    broken, good = json.loads(summary.read_text())["decision"]["candidates"]
    assert (broken["status"], good["status"]) == ("rejected", "cleared")
    assert broken["kl"] > 1 > good["kl"] > 0
