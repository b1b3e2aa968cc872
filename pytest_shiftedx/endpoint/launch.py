"""Starts a model server for the length of a run. Run as a module, it is `transformers serve`."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.errors import EndpointError, InputError, Unreachable
from pytest_shiftedx.records.secrets import pattern_of, typed_secrets, without_secrets

LOOPBACK = "127.0.0.1"
# Long enough to download a large model first.
START_DEADLINE_S = 3600
LOG_LINES = 15
# By default, llama-server keeps 8 GiB of old prompts, and a copy of a hybrid model's state for each
# of the last 32 forced tokens. Neither changes a reply, and together they can push a model out of memory.
SMALL_CACHES = {"LLAMA_ARG_CACHE_RAM": "0", "LLAMA_ARG_CTX_CHECKPOINTS": "4"}
# At this level its log says where the model lies. The second name is that of older builds.
LOG_LEVEL = {"LLAMA_ARG_LOG_VERBOSITY": "4", "LLAMA_LOG_VERBOSITY": "4"}


def transformers_command(model: str) -> str:
    if not all(map(find_spec, ("torch", "fastapi", "uvicorn"))):
        raise InputError("--shiftedx-local needs the `local` extra: install the package as '.[local]'")
    serve = [sys.executable, "-m", "pytest_shiftedx.endpoint.launch", model]
    return f"{shlex.join(serve)} --host {LOOPBACK} --port {{port}}"


class LaunchedServer:
    """A server that we started. It ends with `close`, or when this process does."""

    def __init__(self, command: str, log: Path | None = None) -> None:
        if "{port}" not in command:
            raise InputError("--shiftedx-serve: the command must hold {port}, where the server's port goes")
        command = without_secrets(command)
        with socket.create_server((LOOPBACK, 0)) as placeholder:
            self._port = placeholder.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._log = log.open("a+b") if log else tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._log_start = self._log.seek(0, os.SEEK_END)
        supervisor = Path(__file__).with_name("supervisor.py")
        # In a session of its own, so that Ctrl-C cannot end the supervisor before the server.
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", supervisor, command.replace("{port}", str(self._port))],
            env=SMALL_CACHES
            | LOG_LEVEL
            | dict(os.environ)
            | {"SHIFTEDX_REDACT": pattern_of(typed_secrets())},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid = self._supervisor.pid

    @property
    def has_ended(self) -> bool:
        return self._supervisor.poll() is not None

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_DEADLINE_S
        while not self.is_ready():
            if (status := self._supervisor.poll()) is not None:
                raise Unreachable(f"the server ended with status {status} before it answered")
            if time.monotonic() > deadline:
                raise Unreachable(f"the server did not answer at {self.url} in {START_DEADLINE_S} s")
            time.sleep(0.1)

    def gpu_share(self) -> float | None:
        """Return how much of the model llama-server says that it put on a GPU."""
        found = re.findall(r"(\S+) model buffer size = +(\d+\.\d+)", self.log_start())
        on_gpu = sum(float(size) for name, size in found if not re.search("CPU|Host|AMX", name))
        return round(on_gpu / total, 2) if (total := sum(float(size) for _, size in found)) else None

    def log_start(self) -> str:
        return os.pread(self._log.fileno(), 1 << 20, self._log_start).decode(errors="replace")

    def log_tail(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - 8192, 0))
        return "\n".join(self._log.read().decode(errors="replace").splitlines()[-LOG_LINES:])

    def close(self) -> None:
        self._supervisor.communicate()
        self._log.close()

    def is_ready(self) -> bool:
        """llama-server opens its port early, and answers 503 while the model loads."""
        with closing(Client(self.url, retry=False)) as client:
            try:
                return client.page("/v1/models").status != 503
            except EndpointError:
                return False


def _serve_with_transformers(arguments: list[str]) -> None:
    import torch
    from transformers.cli.transformers import app

    # Most checkpoints are bfloat16, which most processors can only emulate, several times slower.
    precision = [] if torch.accelerator.is_available() else ["--dtype=float32"]
    app(["serve", *arguments, *precision])


if __name__ == "__main__":
    _serve_with_transformers(sys.argv[1:])
