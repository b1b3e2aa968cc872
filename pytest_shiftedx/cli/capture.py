"""Record an application's traffic, for `compare --cases`. Point the application at this port, and work as
usual. Everything is passed on to the server unchanged. Stop with Ctrl-C.

It listens on loopback only. It appends each finished exchange of /v1/chat/completions, /v1/messages and
/v1/responses to a file that only you can read, and stores no header or key. An exchange may have 64 MiB. If
the disk fills, the application goes on.
"""

import argparse
import asyncio
import shlex
import sys
from contextlib import closing
from urllib.parse import urlsplit

from pytest_shiftedx.capture.proxy import LOOPBACK, serve
from pytest_shiftedx.capture.recorder import Recorder
from pytest_shiftedx.cli.front import number
from pytest_shiftedx.endpoint.http.client import locate_api
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.records.files import from_home
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server that the application uses now")
    add(
        "--port",
        type=number(int, 0, 65535),
        default=8099,
        metavar="N",
        help="where to listen (default: 8099)",
    )
    add("--output", type=from_home, default="traffic.jsonl", metavar="FILE", help="(default: traffic.jsonl)")


def run(args: argparse.Namespace) -> int:
    root, api = locate_api(args.url)
    server = urlsplit(root)
    if server.port == args.port and server.hostname in (LOOPBACK, "localhost", "0.0.0.0"):
        raise InputError(f"--port {args.port}: is the server's own; name a free one")

    def say(line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    def on_ready(port: int) -> None:
        say(f"Point your application at http://{LOOPBACK}:{port}{api}, which leads to {root}{api}.")
        say(f"Recording to {args.output}. Stop with Ctrl-C.")

    with closing(Recorder(args.output, say)) as recorder:
        asyncio.run(serve(root, args.port, recorder, on_ready))
    missed = f", and {recorder.missed:,} not" if recorder.missed else ""
    say(f"Exchanges recorded: {recorder.recorded:,}{missed}. To decide on them:")
    say(f"  shiftedx-bench compare BASELINE CANDIDATE --cases {shlex.quote(str(args.output))}")
    return ExitStatus.OK
