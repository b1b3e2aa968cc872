"""Say which deployment to ship. The most wanted candidate is tried first, and the first one that is shown
to be no worse than the baseline by the margin is picked. The same command again goes on where it stopped.

Exit status: 0 with a pick, 1 without; 10 or 11 if the baseline is at fault.

OWNER/REPO stands for a repository's quants on the Hugging Face hub. Named first, it gives the baseline too:
its most precise file that fits this machine. A file is downloaded only when it is tested.

A command takes up to 64 deployments. Each worker gets a window of --context, or of 4,096 tokens at least,
unless the server's arguments set one. Without --context it is 16,384, or what a log needs. Name a split GGUF
file by any one of its parts. A projector that a glob brings in is left out. The quant, the model, the KV
cache type and the draft depth are read from the file and the server's arguments. An ordinary run's folder can
be the baseline too, but then only the cases that it has answered can be drawn.

--card needs every deployment to be a file, and writes nothing while a candidate can still be decided. Reasons
stay off the card, and so do the figures of a run with an error or a violation, unless it is placed and
only calls no tool. With --all, the card shows a picture, which is written beside it.
"""

import argparse
import os
import re
import shlex
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import get_args

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.cli.compare.progress import TerminalFront, within
from pytest_shiftedx.cli.front import add_run_options, number, seconds
from pytest_shiftedx.cli.outputs import print_summary
from pytest_shiftedx.cli.runners import DECLARED_BY_FLAG, add_declarations
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.options import OPTIONS
from pytest_shiftedx.publish.card.block import marker_problem, with_block
from pytest_shiftedx.publish.card.comparison import (
    card_picture,
    problems_after,
    problems_before,
    render_comparison,
)
from pytest_shiftedx.records.files import from_home, read_bytes, write_bytes
from pytest_shiftedx.records.runs import FolderLock
from pytest_shiftedx.records.study import Preference, Study
from pytest_shiftedx.report.causes import explain_command
from pytest_shiftedx.report.picture import PICTURE
from pytest_shiftedx.study.driver import Driver
from pytest_shiftedx.study.request import DEFAULT_POOL, read_request
from pytest_shiftedx.study.settings import StudySettings
from pytest_shiftedx.text import printable

_LEADING = ("cases", "config", "margin", "output")
# `compare` sets these itself, for each deployment.
_SET_HERE = "endpoint serve local label baseline gate common-subset stop-early sequential expect-model"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s BASELINE CANDIDATE... [options]"
    add = parser.add_argument
    add(
        "deployment",
        nargs="*",
        metavar="[LABEL=]WHAT",
        help="a .gguf file, OWNER/REPO[:QUANT], ollama:NAME:TAG, a URL, URL#MODEL or a model for --serve; "
        "the baseline may be an earlier folder or a pack",
    )
    add(
        "--cases",
        metavar="FILE",
        help="your own cases, or logs of your traffic: a check that can reject a candidate",
    )
    add(
        "--config", metavar="NAME|none", help=f"the workload (default: {DEFAULT_POOL}); none is --cases alone"
    )
    add("--margin", metavar="X", help="the loss of score that you accept (default: 0.05)")
    add("--budget", type=seconds, metavar="30m", help="end within this time, decided or not")
    add(
        "--prefer",
        type=str.lower,
        choices=get_args(Preference),
        help="what to try first (default: size, or largest with --fit)",
    )
    add(
        "--fit",
        type=_bytes,
        metavar="16GB",
        help="leave out what takes more memory, and name the best of the rest",
    )
    add("--all", action="store_true", help="test every candidate, and plot what each loses")
    add("--output", "--output-dir", metavar="DIR", help="the folder of the runs (default: under results/)")
    add("--card", type=from_home, metavar="README.md", help="write the table into this model card")
    add = parser.add_argument_group("servers").add_argument
    add("--server-args", metavar="ARGS", help="further arguments of each server: --server-args='-ngl 99'")
    add("--serve", metavar="COMMAND", help="start this for each model; {model} and {port} are filled in")
    add("--deployments", metavar="FILE", help="named deployments, each with its own server arguments")
    add(
        "-n", "--workers", type=number(int, 1, 256), default=1, metavar="N", help="cases at once (default: 1)"
    )
    group = parser.add_argument_group("as for any run")
    others = [each.name for each in OPTIONS if each.name not in (*_SET_HERE.split(), *_LEADING)]
    add_run_options(parser, others, group)
    add_declarations(group)
    parser.set_defaults(run_options=[each for each in OPTIONS if each.name in (*others, *_LEADING)])


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+|,\d\d?)?)\s*([mgt])(i?)b?", text.strip().lower())
    unit = found and (1024 if found[3] else 1000) ** ("mgt".index(found[2]) + 2)
    if found and unit and (size := round(float(found[1].replace(",", ".")) * unit)):
        return int(size)
    raise argparse.ArgumentTypeError("must be a size with its unit, such as 800MB, 16GB or 23.5GiB")


def _settings(args: argparse.Namespace) -> StudySettings:
    options = {each.key: value for each in args.run_options if (value := getattr(args, each.key))}
    flags = [f"{key}={value}" for key in DECLARED_BY_FLAG if (value := getattr(args, key))]
    return StudySettings(
        named=args.deployment,
        listed=args.deployments,
        serve=args.serve,
        server_args=args.server_args or "",
        workers=args.workers,
        prefer=args.prefer,
        try_all=args.all,
        fit=args.fit,
        declare=[*options.pop("declare", []), *flags],
        **{key: options.pop(key, None) for key in ("model", "config", "variants", "output", "margin")},
        options=options,
        command=shlex.join(["shiftedx-bench", *args.arguments]),
    )


def run(args: argparse.Namespace) -> int:
    # Meant for the user's own tests. A -k or -x in it would change which cases are asked.
    os.environ.pop("PYTEST_ADDOPTS", None)
    started, hooks = time.monotonic(), standalone_hooks()
    request = read_request(_settings(args), hooks)
    study, folder = request.study, request.folder
    if args.card:
        _check_card(args.card, study)
    with closing(FolderLock(folder.path)):
        request.begin()
        for notice in request.notices:
            print(notice, file=sys.stderr)
        front = TerminalFront(args.workers)
        with within(started, args.budget, front):
            Driver(study, request.pool, request.own, folder, front, hooks).run()
        summary, runs = folder.summary(study, hooks)
        folder.write_results(summary, runs, hooks)
    print_summary(summary)
    print("", printable(f"report: {folder.path / 'report.html'}"), sep="\n")
    assert summary.decision
    if not summary.decision.pick and (command := explain_command(summary.decision, folder.path)):
        print(printable(f"the smallest request that fails: {command}"))
    if args.card and (problems := list(problems_after(summary.decision))):
        print(f"No card was written: {problems[0]}.")
    elif args.card:
        if picture := card_picture(summary):
            write_bytes(args.card.with_name(PICTURE), picture)
        write_bytes(
            args.card, with_block(_card(args.card), render_comparison(study, summary, runs, bool(picture)))
        )
        print(printable(f"card: {args.card}"))
    return (
        ExitStatus.INTERRUPTED
        if front.is_interrupted and not front.is_out_of_time
        else exit_status(reports_of(summary))
    )


def _card(path: Path) -> bytes:
    return read_bytes(path) if path.exists() else b""


def _check_card(path: Path, study: Study) -> None:
    if path.suffix.lower() in (".json", ".jsonl", ".html", ".gguf", ".csv", ".tsv"):
        raise InputError(f"--card: {path} is not named like a model card")
    if fault := marker_problem(_card(path)):
        raise InputError(f"{path}: {fault}")
    if problems := list(problems_before(study)):
        raise InputError(f"--card: {'; '.join(problems)}")
