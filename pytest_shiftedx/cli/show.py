"""Print one case: its question, its exact request, and the reply and grade of each variant and trial.

Name a study's folder to see the replies of all its deployments.
"""

import argparse
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from textwrap import indent

from pluggy import HookRelay

from pytest_shiftedx.cli.front import add_run_options, known_workloads
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import load_runs
from pytest_shiftedx.run.requests import first_request
from pytest_shiftedx.text import printable, printable_lines

UNKNOWN = "(not stored; if the run had a config or a case file, name it with --config or --cases)"
INEXACT = " (not byte for byte: its budget was cut to the window, or it was forced or never sent)"
FORCED = "(none: it was forced along the baseline's tokens; the report shows where they part)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="a run folder, a ledger or a study's folder")
    parser.add_argument("case_id", metavar="CASE_ID", help="the case's id, or its node id")
    add_run_options(parser, only=("config", "cases"))


def run(args: argparse.Namespace) -> int:
    hooks, runs = standalone_hooks(), load_runs([args.source])
    runs.sort(key=lambda run: bool(run.manifest and run.manifest.baseline_run_id))
    found = [
        (run, row) for run in runs for row in run.standing_rows() if args.case_id in (row.case_id, row.nodeid)
    ]
    if not found:
        nearest = get_close_matches(args.case_id, {row.case_id for run in runs for row in run.rows}, n=1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"{args.source}: has no row of the case {args.case_id}{hint}")
    known = known_workloads(args, hooks)
    for key, answers in grouped(found, lambda each: each[1].key[:2]).items():
        print(printable(f"{key[1]} ({key[0]})"))
        source, first = answers[0]
        case = stored_cases(source, hooks, [first.lane], known).get(key)
        print(_block("Question", str(case.describe() if case else first.metadata.get("question") or UNKNOWN)))
        if case and source.manifest and source.manifest.dialect:
            print(_request(source.manifest, first, case, hooks))
        for _, row in answers:
            print("", *_answer(row), sep="\n")
    return ExitStatus.OK


def _request(manifest: Manifest, row: Row, case: Case, hooks: HookRelay) -> str:
    try:
        body, is_exact = first_request(manifest, row, case, hooks)
    except InputError as error:
        return _block("Request", f"(it cannot be made again: {error})")
    return _block(f"Request to {row.label}" + ("" if is_exact else INEXACT), body)


def _answer(row: Row) -> Iterator[str]:
    yield printable(f"{row.label}, variant {row.variant}, trial {row.trial}")
    if reply := row.response:
        calls = [f"{call.name}({call.arguments})" for call in reply.tool_calls]
        if reply.reasoning:
            yield _block("Reasoning", reply.reasoning)
        nothing = FORCED if reply.trace and reply.trace.forced else "(empty)"
        yield _block("Reply", "\n".join(filter(None, [reply.content, *calls])) or nothing)
    details = {"why": row.reason, "expected": row.expected, "got": row.got}
    yield _block(
        "Grade", "\n".join([row.outcome, *(f"{name}: {text}" for name, text in details.items() if text)])
    )


def _block(title: str, text: str) -> str:
    return f"{title}:\n{indent(printable_lines(text), '  ')}"
