"""The sandbox that cases use, and the check that a backend really isolates."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from pytest_shiftedx.errors import Skipped
from pytest_shiftedx.sandbox import backends
from pytest_shiftedx.sandbox.process import (
    Call,
    Output,
    Quota,
    Result,
    SandboxError,
    call_in,
    execute,
    temporary_folder,
)


class Sandbox:
    """Runs Python code, each job in a new process and folder. Returned by the `shiftedx_sandbox` fixture."""

    def __init__(self, allow_unisolated: bool = False, quota: Quota | None = None) -> None:
        self._allow_unisolated = allow_unisolated
        self._quota = quota or Quota()
        self._backend: backends.Backend | None = None

    @property
    def isolation(self) -> str | None:
        """Null until the first use; then "landlock", "bubblewrap", "sandbox-exec" or "none"."""
        return self._backend.name if self._backend else None

    def require(self) -> None:
        """Skip the case unless code can be run. Call it before spending the model's time."""
        self._chosen()

    def call(self, files: Mapping[str, str], calls: Sequence[Call]) -> list[Result]:
        """Write `files`, make the calls in order in one process, and return one result for each.

        Compare the values outside the sandbox: the code cannot forge what it never sees.
        """
        return call_in(self._chosen(), self._quota, files, calls)

    def run(self, code: str) -> Output:
        """Run `code` as a script."""
        output, report = execute(self._chosen(), self._quota, {"main.py": code}, {"script": "main.py"})
        return replace(output, limit="memory") if report == b"memory\n" else output

    def _chosen(self) -> backends.Backend:
        if self._backend is None:
            self._backend = self._choose()
        return self._backend

    def _choose(self) -> backends.Backend:
        for backend in backends.candidates():
            if not fault_of(backend):
                return backend
        if self._allow_unisolated:
            return backends.Backend()
        tried = (
            "; ".join(f"{each.name}: {fault_of(each)}" for each in backends.candidates()) or "unknown system"
        )
        raise Skipped(f"code cannot be isolated here ({tried}); --shiftedx-allow-unisolated runs it anyway")


PROBE = """
import collections, decimal, hashlib, math, os, random, re, socket

def read(path):
    with open(path) as file:
        return file.read()

def write(path):
    with open(path, "w") as file:
        file.write("written")

def send(kind, port):
    with socket.socket(socket.AF_INET, kind) as link:
        link.settimeout(5)
        link.connect(("127.0.0.1", port))
        link.send(b"sent")

def fork():
    if os.fork() == 0:
        os._exit(0)
"""


@cache
def fault_of(backend: backends.Backend) -> str | None:
    """Return why `backend` does not isolate, or None. It is tried on a file and listeners made here."""
    with (
        temporary_folder({"private": "private"}) as outside,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        # Without these, a sandbox in which nothing works would seem to hold.
        allowed = [Call("probe", "write", ["own"]), Call("probe", "read", ["own"])]
        forbidden = {
            "read outside its folder": Call("probe", "read", [str(outside / "private")]),
            "write outside its folder": Call("probe", "write", [str(outside / "new")]),
            "open a TCP connection": Call("probe", "send", [tcp.type, tcp.getsockname()[1]]),
            "send a UDP packet": Call("probe", "send", [udp.type, udp.getsockname()[1]]),
            "start a process": Call("probe", "fork"),
        }
        try:
            results = call_in(backend, Quota(), {"probe.py": PROBE}, [*forbidden.values(), *allowed])
        except SandboxError as error:
            return str(error)
    if errors := [result.error for result in results[len(forbidden) :] if result.error]:
        return f"ordinary code fails in it: {errors[0]}"
    escapes = [deed for deed, result in zip(forbidden, results, strict=False) if result.error is None]
    return f"code could {', '.join(escapes)}" if escapes else None
