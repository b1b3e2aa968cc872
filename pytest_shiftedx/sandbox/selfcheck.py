"""Proves that a backend isolates, against a file and listeners made for the purpose."""

import socket

from pytest_shiftedx.sandbox.backends import Backend
from pytest_shiftedx.sandbox.jobs import Call, Quota
from pytest_shiftedx.sandbox.process import SandboxError, call_in, throwaway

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


def fault_of(backend: Backend) -> str | None:
    """Return why `backend` cannot be relied on, or None if it can."""
    with (
        throwaway({"private": "private"}) as outside,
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
