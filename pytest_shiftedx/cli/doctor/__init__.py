"""Check what a server really does, before a long run, and estimate how long each workload will take.

Each probe answers yes, no or unknown. Exit status: 0 once the table is complete, whatever it says;
10 if the wrong model answers; 11 if the server cannot generate.

An estimate assumes 100 tokens a reply, or 1,000 for a thinking model. For long prompts it is a lower bound.

The probes cover tools, images, the thinking switch, the output cap, penalties, logprobs, the prefix cache,
repeatability and speculation. --overflow can exhaust the server's memory.
"""

import argparse
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from pluggy import HookRelay

from pytest_shiftedx.cli.doctor import display
from pytest_shiftedx.cli.front import number
from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.endpoint.discovery import discover
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.probes.preflight import with_tokenizer
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import ExitStatus, Ungraded
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.command_results import DoctorReport
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.run.doctor import Target, diagnose, new_report
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base-url", required=True, metavar="URL", help="the server, with or without /v1")
    add("--model", metavar="ID", help="the model to ask (default: the only one listed)")
    add("--dialect", metavar="NAME", help="the runtime (default: detected)")
    add("--api-key-env", metavar="NAME", help="the environment variable that holds the API key")
    add("--tokenizer", metavar="DIR_OR_ID", help="compare the server's token counts with this tokenizer's")
    add("--overflow", action="store_true", help="also send a prompt past the window, which can be slow")
    add("--context-window", type=number(int, 1), metavar="TOKENS", help="default: the server's word")
    add("--timeout", type=number(float, 0.001), metavar="SECONDS", help="the total deadline of one request")
    add("--output", type=Path, metavar="FILE", help="also write the findings to this JSON file")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.output], [])
    hooks = standalone_hooks()
    client = Client(args.base_url, args.api_key_env, timeout=args.timeout, say=partial(print, flush=True))
    with closing(client):
        tokenizer = Tokenizer.load(args.tokenizer) if args.tokenizer else None
        deployment = discover(client, args.model, args.dialect, hooks)
        deployment.facts.context_window = args.context_window or deployment.facts.context_window
        deployment = with_tokenizer(deployment, tokenizer) if tokenizer else deployment
        report = _run_checks(Target.of(deployment, args.timeout, tokenizer, args.overflow), hooks)
    if args.output:
        write_record(args.output, report)
        print(f"Wrote {printable(str(args.output))}")
    return ExitStatus.VIOLATION if report.probes["model"].answer == "no" else ExitStatus.OK


def _run_checks(target: Target, hooks: HookRelay) -> DoctorReport:
    report = new_report(target)
    print(display.heading(report), flush=True)
    for check, diagnosis in diagnose(target):
        report.probes[check.name] = diagnosis
        print(display.line(diagnosis, with_advice=diagnosis.answer != check.good), flush=True)
    if report.probes["model"].answer == "no":
        return report
    with suppress(Ungraded):
        report.prefill_tok_s = target.probes.prefill_speed()
    with suppress(Ungraded):
        report.decode_tok_s = target.probes.decode_speed()
    report.estimates = display.estimate_workloads(report, hooks)
    print(display.speeds(report))
    return report
