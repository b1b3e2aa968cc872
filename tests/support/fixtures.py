"""The fixtures of our own tests. The root conftest.py loads them once tests/ is collected."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import httpcore  # noqa: F401  pytester would unload it after a test, and its errors then be missed
import pytest
from hypothesis import HealthCheck, settings

from pytest_shiftedx.cli.main import main
from pytest_shiftedx.records.secrets import PREFIX
from tests.support.server import FakeServer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_typed_secrets():
    yield
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]


@pytest.fixture
def serve():
    """Start a FakeServer, or the subclass given as `kind`, for the length of the test."""
    servers = []

    def start(*args, kind=FakeServer, **kwargs):
        servers.append(kind(*args, **kwargs))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def folder(pytester, monkeypatch):
    """An empty working folder, in which pytest can run again inside this process."""
    # pytester forgets the modules that a run imported, but compiled ones cannot be imported twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_modules_under(pytester.path))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin,pytest_shiftedx.plugin")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return pytester.path


def forget_modules_under(root):
    def restore(_snapshot):
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(root)):
                del sys.modules[name]

    return restore


@dataclass
class Finished:
    """A finished pytest run, and what it left in its run folder."""

    result: pytest.RunResult
    path: Path

    @property
    def status(self):
        return int(self.result.ret)

    @property
    def output(self):
        return self.result.stdout.str() + self.result.stderr.str()

    @property
    def rows(self):
        ledgers = sorted(self.path.glob("*.jsonl"))
        return [json.loads(line) for ledger in ledgers for line in ledger.read_bytes().splitlines()]

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())


@pytest.fixture
def run(pytester, folder):
    """Run the plugin against a server. `lanes` stands for a config file with those lanes."""

    def run(server, *args, lanes=None, seed=1, output="run"):
        if lanes is not None:
            (folder / "workload.json").write_text(json.dumps({"seed": seed, "lanes": lanes}))
            args = ("--shiftedx-config=workload.json", *args)
        result = pytester.runpytest(f"--shiftedx-endpoint={server.url}", f"--shiftedx-output={output}", *args)
        return Finished(result, folder / output)

    return run


@pytest.fixture
def bench(folder, capsys):
    """Run shiftedx-bench in the working folder. Returns its exit status and all that it printed."""

    def bench(*args):
        capsys.readouterr()
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return bench
