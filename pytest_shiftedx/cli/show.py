"""Print one case of a run: its question, and the reply and grade of each variant and trial."""

import argparse
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from textwrap import indent

from pytest_shiftedx.cli.front import add_run_options, known_workloads
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.stored import stored_cases
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import load_run
from pytest_shiftedx.text import printable, printable_lines

UNKNOWN = "(not stored; if the run had a config or a case file, name it with --config or --cases)"
FORCED = "(none: it was forced along the baseline's tokens; the report shows where they part)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="a run folder or ledger")
    parser.add_argument("case_id", metavar="CASE_ID", help="the case's id, or its node id")
    add_run_options(parser, only=("config", "cases"))


def run(args: argparse.Namespace) -> int:
    hooks, source = standalone_hooks(), load_run(args.source)
    rows = [row for row in source.standing_rows() if args.case_id in (row.case_id, row.nodeid)]
    if not rows:
        nearest = get_close_matches(args.case_id, {row.case_id for row in source.rows}, n=1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"{args.source}: has no row of the case {args.case_id}{hint}")
    cases = stored_cases(source, hooks, {row.lane for row in rows}, known_workloads(args, hooks))
    for key in dict.fromkeys(row.key[:2] for row in rows):
        print(printable(f"{key[1]} ({key[0]})"))
        question = cases[key].describe() if key in cases else rows[0].metadata.get("question") or UNKNOWN
        print(_block("Question", str(question)))
        for row in (row for row in rows if row.key[:2] == key):
            print("", *_answer(row), sep="\n")
    return ExitStatus.OK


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
