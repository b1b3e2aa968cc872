"""Summarise repeated agentic trials by family. Profiles are kept apart, and no response is copied."""

import argparse
import shutil
from pathlib import Path

from pytest_shiftedx.analysis.scores.agentic_trials import summarize_trials
from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import ExitStatus
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.agentic import LANE
from pytest_shiftedx.records.command_results import AgenticTrials
from pytest_shiftedx.records.files import write_record
from pytest_shiftedx.records.runs import load_runs
from pytest_shiftedx.report.agentic_trials import render_trials


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_OR_JSONL", help="run folders or ledgers")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the summary here, as JSON")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.output], args.runs)
    trials = summarize_trials(load_runs(args.runs), LANE.name, standalone_hooks())
    if args.output:
        write_record(args.output, trials)
    print(render_trials(trials, shutil.get_terminal_size((120, 24)).columns))
    return _exit_status(trials)


def _exit_status(trials: AgenticTrials) -> ExitStatus:
    if trials.violations:
        return ExitStatus.VIOLATION
    if any("error" in arm.overall.outcomes for arm in trials.arms):
        return ExitStatus.INCOMPLETE
    return ExitStatus.OK if any(arm.overall.graded for arm in trials.arms) else ExitStatus.FAILED
