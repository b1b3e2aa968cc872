"""Show a workload's context cases and what they cost in prompt tokens. Needs no server and no tokenizer."""

import argparse
from collections import Counter
from pathlib import Path

from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.case import prefill_tokens
from pytest_shiftedx.lanes.context import LANE
from pytest_shiftedx.lanes.registry import plan_lane
from pytest_shiftedx.records.command_results import ContextPlan, PlannedPrompt
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.workload import Workload, find_config
from pytest_shiftedx.report.numbers import counted
from pytest_shiftedx.run.plan import DEFAULT_CONFIG
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", default=DEFAULT_CONFIG, metavar="NAME_OR_PATH", help="a workload (default: %(default)s)")
    add("--output", type=Path, metavar="FILE", help="also write every case to this JSON file")


def run(args: argparse.Namespace) -> int:
    path = find_config(args.config)
    protect_inputs([args.output], [path])
    plan = plan_of(load(Workload, path), path)
    print(table(plan))
    if args.output:
        write_record(args.output, plan)
        print(f"Wrote {printable(str(args.output))}")
    return ExitStatus.OK


def plan_of(workload: Workload, path: Path) -> ContextPlan:
    if LANE.name not in workload.lanes:
        raise InputError(f"{path}: lanes: has no context lane, only {', '.join(workload.lanes) or 'none'}")
    cases = plan_lane(workload, LANE.name, path, standalone_hooks()).cases
    return ContextPlan(
        workload=workload.name,
        case_count=len(cases),
        total_tokens=sum(case.tokens for case in cases),
        prefill_tokens=sum(prefill_tokens(cases)),
        cases=[
            PlannedPrompt(
                case_id=case.id,
                family=case.family,
                critical=case.critical,
                case_hash=case.hash,
                group=case.group,
                **case.metadata,
            )
            for case in cases
        ],
    )


def _costs(plan: ContextPlan) -> list[str]:
    """Say what the shared documents save, if there are any."""
    groups = [case.group for case in plan.cases if case.group]
    shared = f"{counted(len(groups), 'question')} on {counted(len(set(groups)), 'shared document')}"
    both = f"about {plan.prefill_tokens:,} tokens if it reuses prefixes, and {plan.total_tokens:,} if not"
    return [f"With {shared}, a server reads {both}."] if groups else []


def _tally(label: str, counts: Counter[str]) -> str:
    return f"{label}: {', '.join(f'{name} {count}' for name, count in counts.items())}"


def table(plan: ContextPlan) -> str:
    """Count the cases by length and position."""
    cells = Counter((case.tokens, case.position) for case in plan.cases)
    positions = sorted({position for _, position in cells})
    rows = [["length", *(f"{position * 100:g}%" for position in positions), "cases", "tokens"]]
    for length in sorted({length for length, _ in cells}):
        counts = [cells[length, position] for position in positions]
        totals = [str(sum(counts)), f"{sum(counts) * length:,}"]
        rows.append([f"{length:,}", *(str(count or "-") for count in counts), *totals])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cases = counted(plan.case_count, "context case")
    lines = [
        f"{printable(plan.workload)}: {cases}, {plan.total_tokens:,} prompt tokens a variant and trial",
        *_costs(plan),
        "",
        *("  ".join(map(str.rjust, row, widths)) for row in rows),
        "",
        _tally("Families", Counter(case.family for case in plan.cases)),
        _tally("Query", Counter(case.query for case in plan.cases)),
        f"Critical: {', '.join(case.case_id for case in plan.cases if case.critical) or 'none'}",
    ]
    return "\n".join(lines)
