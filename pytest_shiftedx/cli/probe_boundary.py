"""Send a prompt one token past the context window, which the server must refuse. Exits 10 if it answers
(silent-truncation or context-overrun), and 11 if it crashes or times out."""

import argparse
import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_shiftedx.cli.front import add_run_options, require_server, run_pytest
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.lanes.boundary import LANE
from pytest_shiftedx.records.command_results import BoundaryProbe, BoundaryResult
from pytest_shiftedx.records.files import load, write_record
from pytest_shiftedx.records.manifest import Manifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import RunFiles, load_runs
from pytest_shiftedx.records.workload import Workload, shipped_folder
from pytest_shiftedx.text import printable

_PASSED_ON = "endpoint serve local model dialect tokenizer thinking reasoning-effort timeout api-key-env"


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, _PASSED_ON.split())
    parser.add_argument("--context-window", type=int, metavar="TOKENS", help="default: the server's word")
    parser.add_argument("--include-positive", action="store_true", help="also try the longest usable prompt")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the result to this JSON file")


def run(args: argparse.Namespace) -> int:
    require_server(args)
    if len(args.endpoint or []) > 1:
        raise InputError("probe one server at a time")
    _check_output(args.output)
    with TemporaryDirectory() as scratch:
        files = RunFiles(Path(scratch, "run"))
        # pytest's report would point at a folder that is about to go.
        with redirect_stdout(io.StringIO()) as report:
            status = run_pytest(args, _arguments(args, Path(scratch, "workload.json"), files.path))
        ledger = files.ledger(LANE.name)
        if status == ExitStatus.USAGE or not (ledger.exists() and ledger.stat().st_size):
            sys.stdout.write(report.getvalue())
            return status
        result = _result(load(Manifest, files.manifest), load_runs([ledger])[0].standing_rows(), status)
    print(f"Model: {printable(result.model)}\nContext window: {result.context_window or 'unknown'}")
    for probe in result.probes:
        said = probe.reason or f"accepted all {probe.prompt_tokens} prompt tokens"
        print(f"{probe.case_id}: {probe.violation or probe.outcome}: {printable(said)}")
    if args.output:
        write_record(args.output, result)
        print(f"Wrote {printable(str(args.output))}")
    return status


def _check_output(output: Path | None) -> None:
    """The probe can take an hour, so a bad --output is refused first."""
    if output and output.is_dir():
        raise InputError(f"{output}: is a folder; --output names one JSON file")
    if output and output.is_file() and output.stat().st_size:
        try:
            load(BoundaryResult, output)
        except InputError:
            raise InputError(
                f"{output}: holds something other than a probe's result; name another file"
            ) from None


def _arguments(args: argparse.Namespace, config: Path, folder: Path) -> list[str]:
    workload = load(Workload, shipped_folder("configs") / "context-boundary-v1.json")
    workload.lanes[LANE.name]["include_positive"] = args.include_positive
    write_record(config, workload)
    arguments = [f"--shiftedx-config={config}", f"--shiftedx-output={folder}"]
    if args.context_window is not None:
        arguments.append(f"--shiftedx-declare=context_window={args.context_window}")
    return [*arguments, "-qq", "-rN", f"cases/test_{LANE.name}.py"]


def _result(manifest: Manifest, rows: list[Row], status: int) -> BoundaryResult:
    if rows[0].outcome == "skipped":
        raise InputError(str(rows[0].reason))
    probes = [
        BoundaryProbe(
            case_id=row.case_id,
            outcome=row.outcome,
            violation=row.violation,
            reason=row.reason,
            requested_prompt_tokens=row.metadata.get("tokens"),
            prompt_tokens=row.telemetry.prompt_tokens,
        )
        for row in rows
    ]
    return BoundaryResult(
        model=manifest.model,
        dialect=manifest.dialect,
        context_window=manifest.server.context_window,
        passed=status == ExitStatus.OK,
        probes=probes,
    )
