"""Write a complete run's scores into a model card, between its shiftedx-bench markers.

The block holds each lane's score and the conditions of the run, and no reply. Without markers it goes at
the end. Every other byte stays. --host, --runtime, --kv-cache and --mtp-depth fill in what the manifest
lacks, and are marked as declared. Nothing is written if:

- the run is diagnostic or unfinished, has a violation, or has a row that is missing, skipped, invalid,
  unplanned or an error;
- a revision is not a full commit SHA, or anything given here disagrees with the manifest;
- the card would show a token, a user's path or a loopback URL, or its markers are damaged.

For the maximum window, run context-max-window-v1 apart, with the same revisions, and name it with
--max-window-run. It counts in no score, and may use another KV cache. The statuses passed and failed need
host_memory, runtime_features and concurrent_workloads declared. host-limited needs an error or no row, and
not-run needs no attempt.
"""

import argparse
import sys
from pathlib import Path
from typing import get_args

from pytest_shiftedx.cli.front import number
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.publish.card.block import marker_problem, render_block, with_block
from pytest_shiftedx.publish.card.checks import FLAGS, PROVENANCE, problems
from pytest_shiftedx.publish.card.evidence import CardRuns, Claims, WindowStatus, gather
from pytest_shiftedx.records.files import read_bytes, write_bytes
from pytest_shiftedx.records.runs import load_runs
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run-dir", required=True, type=Path, metavar="RUN", help="the run's folder, or its one ledger")
    add("--readme", required=True, type=Path, metavar="FILE", help="the card as it is now")
    add("--output", required=True, type=Path, metavar="FILE", help="the card to write, which may be that")
    add("--variant", metavar="NAME", help="a label, a variant or LABEL/VARIANT (default: the only arm)")
    add(
        "--profile", required=True, type=str.lower, choices=("text", "vision"), help="text has no vision lane"
    )

    add = parser.add_argument_group("provenance, which the run must have recorded").add_argument
    add("--model-repo", required=True, metavar="OWNER/NAME", help="the public repository")
    add("--model-revision", required=True, metavar="SHA", help="the full commit of the served weights")
    add("--benchmark-revision", required=True, metavar="SHA", help="the full commit of this benchmark")

    add = parser.add_argument_group("shown as declared, if the run did not record them").add_argument
    add("--host", metavar="TEXT", help="the machine and its memory")
    add("--runtime", metavar="TEXT", help="the server and its version")
    add("--kv-cache", metavar="TEXT", help="the KV cache's quantisation, such as off or q8")
    add("--mtp-depth", type=number(int, 0), metavar="N", help="the speculation depth; 0 is none")

    add = parser.add_argument_group("the maximum window").add_argument
    add(
        "--max-window-status",
        type=str.lower,
        choices=get_args(WindowStatus),
        help="passed and failed need a row of 260,096 tokens (default: what the rows say)",
    )
    add("--max-window-run", type=Path, metavar="RUN", help="a run of context-max-window-v1")


def run(args: argparse.Namespace) -> int:
    if args.output.resolve().suffix.lower() in (".json", ".jsonl", ".html"):
        raise InputError(f"--output: {args.output} is named like a file of a run, not like a card")
    claims, card = _claims(args), read_bytes(args.readme)
    window_runs = load_runs([args.max_window_run]) if args.max_window_run else []
    evidence = gather(load_runs([args.run_dir]), window_runs, claims, standalone_hooks())
    found = list(dict.fromkeys(problems(evidence, claims)))
    if fault := marker_problem(card):
        found.append(f"{args.readme}: {fault}")
    if found:
        lines = [
            f"shiftedx-bench {args.command}: error: no card was written; {n.counted(len(found), 'problem')}:"
        ]
        print("\n".join([*lines, *(f"  - {printable(problem)}" for problem in found)]), file=sys.stderr)
        return _status(evidence)
    write_bytes(args.output, with_block(card, render_block(evidence, claims)))
    print(printable(f"Wrote {args.output}."))
    return ExitStatus.OK


def _claims(args: argparse.Namespace) -> Claims:
    given = {key: getattr(args, flag[2:].replace("-", "_")) for key, flag in FLAGS.items()}
    texts = {key: str(value).strip() for key, value in given.items() if value is not None}
    declared = {key: value for key, value in texts.items() if value or key in PROVENANCE}
    return Claims(args.variant, args.profile, declared, args.max_window_status)


def _status(evidence: CardRuns) -> ExitStatus:
    if evidence.main.violations or evidence.window.violations:
        return ExitStatus.VIOLATION
    has_errors = any(row.outcome == "error" for row in evidence.main.arm.all_rows)
    return ExitStatus.INCOMPLETE if has_errors else ExitStatus.USAGE
