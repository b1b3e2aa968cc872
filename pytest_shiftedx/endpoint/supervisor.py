"""Runs a server command, and ends its whole process group once our standard input closes.

The input closes however the parent ends, SIGKILL included. This file runs as a script.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

# A busy llama-server can outlive SIGTERM by minutes.
GRACE_S = 5
POLL_S = 0.05


def end_group(server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + GRACE_S
    # macOS answers PermissionError for a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            server.poll()
            os.killpg(server.pid, 0)
            time.sleep(POLL_S)
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()


def main(command: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    server = subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, process_group=0)
    try:
        while server.poll() is None and not select.select([sys.stdin], [], [], POLL_S)[0]:
            pass
    finally:
        end_group(server)
    return server.returncode if server.returncode >= 0 else 128 - server.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
