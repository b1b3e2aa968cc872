"""Score runs, and compare them with a baseline. Gates and limits default to those in the runs' manifests.

Where the runs' limits differ, the strictest holds. Without a baseline or a gate, wrong answers exit 0.
--baseline takes a label, a variant, LABEL/VARIANT or a run id. Runs are put together like this:

- One label and the same cases: further trials, unless they repeat a sampling seed.
- One label and other lanes: one arm with all the lanes.
- One label, but another model, sampler or declaration: refused, unless one's run id is the baseline.
- Other agentic profiles, or a diagnostic rerun: separate arms.
- Several labels with variants: a baseline label pairs each variant with its namesake, and a baseline
  variant pairs within each label.
- Other workloads: unmatched-cases, unless --common-subset is given.

Given a folder of `compare`, it gives the decision again.

Energy from --power-log includes idle draw. The log is a CSV with a header: a smart plug's export, a Home
Assistant history, or that of `nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv`, which covers
the GPUs alone.

- Time is a date with a time of day, or Unix time. Without an offset, an hour that the clocks repeat is left
  out.
- Power is in W, kW or mW, with no thousands separator. An empty cell, [N/A] or unavailable is no reading.
- A column index, uuid, entity_id or device tells devices apart, and their power is added up.
"""

import argparse
from pathlib import Path
from typing import get_args

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.analysis.limits import declared_limits
from pytest_shiftedx.analysis.paired.matchups import cited_baseline
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.cli.front import add_run_options, number
from pytest_shiftedx.cli.outputs import print_summary, protect_inputs
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.clock import DateOrder, find_zone
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.power_log import PowerLog, read_power_log
from pytest_shiftedx.records.protocol import load_protocol
from pytest_shiftedx.records.runs import load_runs
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.run.regrade import with_one_grader
from pytest_shiftedx.study.folder import StudyFolder

LIMITS = ("gate", "margin", "min-accuracy", "min-speedup", "max-drift", "common-subset")
COMPARING = ("gate", "min_speedup", "max_drift", "common_subset")
# With any of these, the runs of a `compare` folder are summarised like any others.
AMENDING = ("baseline", "protocol", "power_log")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_JSONL", help="run folders or ledgers")
    add("--baseline", metavar="NAME", help="a label or variant (default: the run that the others cite)")
    add("--protocol", metavar="NAME_OR_PATH", help="the rules in force")

    add = parser.add_argument_group("files to write").add_argument
    add("--output", type=Path, metavar="FILE", help="the summary, as JSON")
    add("--html", type=Path, metavar="FILE", help="the report, as one page")
    add("--markdown", type=Path, metavar="FILE", help="a short summary for a CI job page")

    add_run_options(parser, LIMITS, parser.add_argument_group("gates and limits"))

    add = parser.add_argument_group("energy").add_argument
    add("--power-log", type=Path, metavar="FILE", help="a CSV of time and watts")
    add("--power-column", action="append", metavar="NAME", help="a column of power; repeat it to add several")
    add("--power-timezone", metavar="ZONE", help="the zone of times that name none (default: this machine's)")
    add("--power-dates", choices=get_args(DateOrder), help="how to read a date such as 03/04/2026")
    add("--power-max-gap", type=number(float, 0.001), metavar="SECONDS", help="the longest gap to bridge")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.output, args.html, args.markdown], [*args.runs, args.power_log, args.protocol])
    hooks = standalone_hooks()
    folder = StudyFolder(args.runs[0])
    chosen = _chosen_limits(args)
    is_as_it_stands = len(args.runs) == 1 and not any(
        [*chosen.values(), *(getattr(args, key) for key in AMENDING)]
    )
    if is_as_it_stands and (study := folder.study()):
        summary, runs = folder.summary(study, hooks)
        write_results(summary, runs, json=args.output, html=args.html, markdown=args.markdown)
        print_summary(summary)
        return exit_status(reports_of(summary))
    runs, baseline = with_one_grader(load_runs(args.runs), hooks), args.baseline
    if baseline is None:
        runs, baseline = cited_baseline(runs)
    summary = summarize(
        runs,
        hooks=hooks,
        baseline=baseline,
        limits=declared_limits(runs, baseline).model_copy(update=chosen),
        protocol=load_protocol(args.protocol) if args.protocol else None,
        power=_power_log(args),
    )
    if not summary.comparisons and (idle := [key for key in COMPARING if key in chosen]):
        raise InputError(f"{_flag(idle[0])} needs a comparison: name a label or variant with --baseline")
    write_results(summary, runs, json=args.output, html=args.html, markdown=args.markdown)
    print_summary(summary)
    return exit_status(reports_of(summary))


def _chosen_limits(args: argparse.Namespace) -> dict[str, object]:
    given = {
        each.key: value
        for each in args.run_options
        if (value := getattr(args, each.key)) not in (None, False)
    }
    if args.gate:
        given |= {"gate": args.gate.lower(), "gate_named": True}
    return {key: getattr(validate(Limits, {key: value}, _flag(key)), key) for key, value in given.items()}


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _power_log(args: argparse.Namespace) -> PowerLog | None:
    if not args.power_log:
        if given := [
            key for key, value in vars(args).items() if key.startswith("power_") and value is not None
        ]:
            raise InputError(f"{_flag(given[0])} needs --power-log")
        return None
    return read_power_log(
        args.power_log,
        zone=find_zone(args.power_timezone) if args.power_timezone else None,
        date_order=args.power_dates,
        columns=args.power_column or (),
        max_gap_s=args.power_max_gap,
    )
