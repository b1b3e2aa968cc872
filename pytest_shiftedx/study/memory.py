"""The memory that a deployment takes: measured while its server runs, or estimated by llama.cpp before."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from pytest_shiftedx.endpoint.launch import LaunchedServer
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.study import Deployment
from pytest_shiftedx.study import hub

# What llama-server takes beside the buffers that it counts: its program, its vocabulary and its threads.
PROCESS_BYTES = 64 << 20
# The rest is the system's.
USABLE_SHARE = 0.9
ESTIMATE_SECONDS = 60
_BREAKDOWN = re.compile(r"memory breakdown \[MiB\].*\n((?:.*\| +- .*\n)+)(?!.*\| +- ).*\n")
_ON_A_DEVICE = re.compile(r"(\d+) = +\d+ \+ +\d+ \+ +\d+")
_GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri")


def measure(server: LaunchedServer, deployment: Deployment) -> int | None:
    """Return what the server's processes hold now. A GPU's memory is known only by llama-server's count."""
    if share := server.gpu_share():
        return _counted(server)
    with suppress(psutil.Error):
        processes, port = psutil.Process(server.pid).children(recursive=True), urlsplit(server.url).port
        # A container's server is no process of ours.
        is_ours = any(each.laddr.port == port for process in processes for each in process.net_connections())
        held = sum(process.memory_info().rss for process in processes)
        if (
            is_ours
            and 2 * held > (deployment.size_bytes or 0)
            and (share == 0 or not _may_use_gpu(processes))
        ):
            return held
    return None


def _may_use_gpu(processes: list[psutil.Process]) -> bool:
    if sys.platform != "linux":
        return True
    return any(each.path.startswith(_GPU_FILES) for process in processes for each in process.memory_maps())


def _counted(server: LaunchedServer) -> int | None:
    """llama-server lists each device's model, context and compute buffers before it loads anything."""
    table = _BREAKDOWN.search(server.log_start())
    return (sum(map(int, _ON_A_DEVICE.findall(table[1]))) << 20) + PROCESS_BYTES if table else None


def estimate(deployment: Deployment) -> int | None:
    """Return what llama-server expects to take. Of a file on the hub, only the header is downloaded."""
    command = deployment.command or ""
    if not command.startswith("llama-server "):
        return None
    if all(hub.path_of(each).exists() for each in deployment.hub):
        return _estimate(command, *(each.modified_ns for each in deployment.files))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, Path(each.name).name) for each in deployment.hub]
        for path, each in zip(paths, deployment.hub, strict=True):
            with explained(path, "written"), hub.head_of(each).open("rb") as head, path.open("wb") as padded:
                padded.write(head.read(hub.LONGEST_HEAD))
                padded.truncate(each.size)  # the hole takes no room
        named = (shlex.quote(str(each)) for each in (hub.path_of(deployment.hub[0]), paths[0]))
        return _estimate(command.replace(next(named), next(named)))


@cache
def _estimate(command: str, *_versions: int) -> int | None:
    deadline = time.monotonic() + ESTIMATE_SECONDS
    with closing(LaunchedServer(f"{command} --fit on --verbosity 4")) as server:
        while not (_counted(server) or server.has_ended or server.is_ready() or time.monotonic() > deadline):
            time.sleep(0.02)
        return _counted(server)


def of_this_machine() -> int:
    """Return the memory that a model can have here. A Mac's GPU has none of its own."""
    listing = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [shutil.which("llama-server") or "", "--list-devices"]
        listing = subprocess.run(command, capture_output=True, timeout=ESTIMATE_SECONDS).stdout.decode(
            "latin-1"
        )
    gpus = re.findall(r"(?m)^ +(?!Metal|MTL)\S+: .*\((\d+) MiB, \d+ MiB free\)", listing)
    return round(USABLE_SHARE * (psutil.virtual_memory().total + (sum(map(int, gpus)) << 20)))
