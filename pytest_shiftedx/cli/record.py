"""Ask your own cases and write a portable recording, which `scorecard` reads. The run is kept beside
it, so that a bad reply or a crash loses nothing.

The cases must be plain and exact, and are asked at temperature 0. An answer without a confidence is listed
under `omitted` and counts as wrong, so the scorecard's accuracy can be below the run's. After an error,
give the kept run to --run, and only what is missing is asked.
"""

import argparse
import itertools
import sys
from pathlib import Path

from pytest_shiftedx.analysis.scores.recordings import to_recording
from pytest_shiftedx.cli.front import add_run_options, run_pytest
from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.lanes.custom import LANE, PROMPT_REVISION, CustomSettings, UserCase, keyed_cases
from pytest_shiftedx.records.case_sources import read_case_file
from pytest_shiftedx.records.files import refuse_overwrite, validate, write_record
from pytest_shiftedx.records.recording import Recording, RecordingManifest
from pytest_shiftedx.records.runs import RunFiles, load_runs
from pytest_shiftedx.text import excerpt, printable

PASSED_ON = ("dialect", "thinking", "reasoning-effort", "request", "stream", "timeout", "api-key-env")
MOST_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cases", type=Path, metavar="CASES", help="id, prompt and expected, as JSON, JSONL or CSV")
    add("--endpoint", "--base-url", required=True, metavar="URL", help="an OpenAI-compatible server")
    add("--model", required=True, metavar="ID", help="the served model")
    add("--revision", required=True, metavar="TEXT", help="the model's revision, for the manifest")
    add("--hardware", required=True, metavar="TEXT", help="what the server runs on, for the manifest")
    add("--output", required=True, type=Path, metavar="FILE", help="write the recording here")
    add(
        "--run",
        dest="run_folder",
        type=Path,
        metavar="DIR",
        help="the run folder; an existing run is resumed (default: a new one beside the output)",
    )
    add_run_options(parser, PASSED_ON)


def run(args: argparse.Namespace) -> int:
    cases, manifest = _cases(args.cases), _manifest(args)
    files = RunFiles(args.run_folder or _new_folder(args.output))
    kept = [files.path, files.manifest, files.summary, files.report, files.ledger(LANE.name)]
    refuse_overwrite([args.output, *dict.fromkeys(kept)], [args.cases])
    protect_inputs([args.output], [])
    status = run_pytest(args, _arguments(args, files.path))
    if status in (ExitStatus.USAGE, ExitStatus.VIOLATION) or not files.ledgers():
        return status
    [asked] = load_runs([files.path])
    if all(row.passed is None for row in asked.rows):
        return status  # an earlier recording is worth more than an empty one
    recording = to_recording(cases, asked.standing_rows(), manifest, "measured by shiftedx-bench record")
    write_record(args.output, recording)
    print(printable(f"recording: {args.output} ({len(recording.records)} of {len(cases)} cases)"))
    _warn_of_omissions(recording)
    if status != ExitStatus.OK:
        print(printable(f"to ask the missing cases, repeat this with --run={files.path}"), file=sys.stderr)
    return status


def _cases(path: Path) -> list[UserCase]:
    cases = list(keyed_cases(validate(CustomSettings, {"cases": read_case_file(path).cases}, path)))
    if not cases:
        raise InputError(f"{path}: has no expected answers")
    for case in cases:
        if case.row.match != "exact" or len(case.row.accepted) > 1 or case.row.as_written:
            raise InputError(
                f"{path}: {case.id}: a recording holds plain prompts with one exact answer each; "
                "run other cases with --shiftedx-cases"
            )
    return cases


def _manifest(args: argparse.Namespace) -> RecordingManifest:
    fields = {
        "model": args.model,
        "model_revision": args.revision,
        "prompt_revision": PROMPT_REVISION,
        "hardware": args.hardware,
        "confidence_method": "model self-report",
    }
    return validate(RecordingManifest, fields, "the recording's manifest")


def _new_folder(output: Path) -> Path:
    """Never an earlier run's: the weights behind a model's name may have changed since."""
    suffixes = itertools.chain([".run"], (f".run-{number}" for number in itertools.count(2)))
    paths = (output.parent / (output.stem + suffix) for suffix in suffixes)
    return next(path for path in paths if not path.exists() and path != output)


def _arguments(args: argparse.Namespace, folder: Path) -> list[str]:
    return [
        f"--shiftedx-endpoint={args.endpoint}",
        f"--shiftedx-model={args.model}",
        f"--shiftedx-cases={args.cases}",
        "--shiftedx-match=exact",  # as a recording is scored
        f"--shiftedx-output={folder}",
        # Declared, so that the run cannot be resumed under another revision or on other hardware.
        f"--shiftedx-declare=hf_revision={args.revision}",
        f"--shiftedx-declare=host={args.hardware}",
        "--shiftedx-min-accuracy=0",
        f"cases/test_{LANE.name}.py",
    ]


def _warn_of_omissions(recording: Recording) -> None:
    if recording.omitted:
        count = len(recording.omitted)
        print(f'left out, counted as wrong and listed under "omitted": {count}', file=sys.stderr)
    for omission in recording.omitted[:MOST_SHOWN]:
        print(f"  {omission.id}: {excerpt(omission.reason)}", file=sys.stderr)
