"""Run cases against a server. This is the pytest plugin under another name: each option is
--shiftedx-OPTION there, and the run, its files and its exit status are the same."""

import argparse
from typing import Any

from pytest_shiftedx.cli.front import add_run_options, require_server, run_pytest
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.registry import LANES, find_lane

DECLARED_BY_FLAG = {
    "hf_repo": ("OWNER/NAME", "the model's Hugging Face repository"),
    "hf_revision": ("SHA", "the full commit of the model that is served"),
    "benchmark_revision": ("SHA", "the full commit of this benchmark"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add, command = parser.add_argument, parser.get_default("command")
    if command == "run-suite":
        add("--suite", required=True, metavar="LANE", help=f"one of {', '.join(LANES)}, or a plugin's")
    else:  # run-LANE is short for run-suite --suite LANE
        lane = command.removeprefix("run-")
        parser.set_defaults(suite=lane if lane in LANES else None)
    add_run_options(parser)
    add_declarations(parser)
    add("--case-id", action="append", default=[], metavar="ID", help="ask only this case, as a diagnostic")
    add("-n", "--workers", type=int, metavar="N", help="cases at once (default: one for each replica)")


def add_declarations(parser: Any) -> None:
    for key, (metavar, meaning) in DECLARED_BY_FLAG.items():
        parser.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=meaning)


def _lane_name(typed: str) -> str:
    hooks = standalone_hooks()
    name = typed if hooks.pytest_shiftedx_lane(name=typed) else typed.lower()
    find_lane(name, f"--suite {typed}", hooks)
    return name


def run(args: argparse.Namespace) -> int:
    require_server(args)
    declared = {key: value for key in DECLARED_BY_FLAG if (value := getattr(args, key)) is not None}
    arguments = [f"--shiftedx-declare={key}={value}" for key, value in declared.items()]
    if args.suite:
        name = _lane_name(args.suite)
        lane = f"cases/test_{name}.py"
        arguments += [f"{lane}::test_{name}[{case_id}]" for case_id in args.case_id] or [lane]
    else:
        arguments += [f"cases::{case_id}" for case_id in args.case_id]
    if (workers := args.workers or len(args.endpoint or [])) > 1:
        arguments.append(f"--numprocesses={workers}")
    return run_pytest(args, arguments)
