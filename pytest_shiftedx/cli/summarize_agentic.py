"""Summarise repeated agentic trials by family. Profiles are kept apart, and no response is copied."""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.analysis.scores.agentic_trials import split_trials
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.agentic import LANE
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.runs import Run, load_runs
from pytest_shiftedx.report.agentic_trials import render_trials


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_OR_JSONL", help="run folders or ledgers")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the summary here, as JSON")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.output], args.runs)
    runs = [each for each in map(_agentic_part, load_runs(args.runs)) if each.rows]
    if not runs:
        raise InputError(f"none of the ledgers holds a row of the {LANE.name} lane")
    hooks = standalone_hooks()
    # A run's gates and its baseline are about all of its lanes, so only `summarize` checks them.
    summary = summarize(runs, hooks=hooks, limits=Limits())
    trials = split_trials(summary, runs, LANE.name, hooks)
    if args.output:
        write_record(args.output, trials)
    print(render_trials(trials, shutil.get_terminal_size((120, 24)).columns))
    return exit_status(reports_of(summary))


def _agentic_part(run: Run) -> Run:
    manifest = run.manifest and run.manifest.model_copy(update={"baseline_run_id": None})
    return replace(run, rows=[row for row in run.rows if row.lane == LANE.name], manifest=manifest)
