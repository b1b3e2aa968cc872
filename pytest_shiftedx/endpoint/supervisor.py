"""Runs a server command, and ends its whole process group once our standard input closes.

The input closes however the parent ends, SIGKILL included. This file runs as a script.
"""

import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

# A busy llama-server can outlive SIGTERM by minutes.
GRACE_S = 5
POLL_S = 0.05
PR_SET_CHILD_SUBREAPER = 36


def end_group(server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + GRACE_S
    # macOS answers PermissionError for a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            with suppress(ChildProcessError):
                if server.poll() is not None:
                    os.waitpid(-server.pid, os.WNOHANG)
            os.killpg(server.pid, 0)
            time.sleep(POLL_S)
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()


def copy_redacted(lines: Iterable[bytes], secrets: str) -> None:
    """A server may print the key that it was started with."""
    for line in lines:
        with suppress(OSError):  # a full disk must not block the server
            os.write(1, re.sub(os.fsencode(secrets), b"[redacted]", line))


def main(command: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if sys.platform == "linux":  # a container's first process may be slow to clear the shell's children away
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    secrets = os.environ.pop("SHIFTEDX_REDACT", "")
    out, err = (subprocess.PIPE, subprocess.STDOUT) if secrets else (None, None)
    server = subprocess.Popen(
        command, shell=True, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
    )
    copier = threading.Thread(target=copy_redacted, args=(server.stdout or (), secrets), daemon=True)
    copier.start()
    try:
        while server.poll() is None and not select.select([sys.stdin], [], [], POLL_S)[0]:
            pass
    finally:
        end_group(server)
        copier.join(GRACE_S)
    return server.returncode if server.returncode >= 0 else 128 - server.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
