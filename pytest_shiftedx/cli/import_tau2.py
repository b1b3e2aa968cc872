"""Turn tau2-bench results into a run of agentic rows, so that the same verdicts, rules and report apply."""

import argparse
from contextlib import closing
from pathlib import Path

from pytest_shiftedx.analysis.gates import exit_status
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.importers.tau2 import LANE, import_tau2
from pytest_shiftedx.records.agentic import AgenticCounters
from pytest_shiftedx.records.clock import find_zone
from pytest_shiftedx.records.files import refuse_overwrite, validate, write_record, write_text
from pytest_shiftedx.records.manifest import Manifest, read_declarations
from pytest_shiftedx.records.protocol import DEFAULT_PROTOCOL, load_protocol
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run, RunWriter
from pytest_shiftedx.report.html import render_html
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a results file, or a folder with results.json and simulations",
    )
    add("--label", required=True, metavar="NAME", help="names the deployment that played the agent")
    add("--output", required=True, type=Path, metavar="DIR", help="the run folder, or one .jsonl file")
    add(
        "--declare",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="what the file cannot tell, such as model, quant, surface, backend or runtime_commit",
    )
    add(
        "--timezone", metavar="ZONE", help="the zone of the machine that ran tau2-bench (default: this one's)"
    )
    add("--protocol", default=DEFAULT_PROTOCOL, metavar="NAME_OR_PATH", help="the rules in force")


def run(args: argparse.Namespace) -> int:
    label = args.label.strip()
    if not label or not label.isprintable():
        raise InputError("--label: must be one line of text")
    protocol = load_protocol(args.protocol)
    imported = import_tau2(args.file, label, find_zone(args.timezone) if args.timezone else None)
    stated = {"declared": _declarations(args.declare), "protocol": protocol.model_dump(mode="json")}
    manifest = validate(Manifest, dict(imported.manifest) | stated, "--declare")
    runs = [Run(imported.rows, manifest)]
    summary = summarize(runs, hooks=standalone_hooks())
    with closing(RunWriter(args.output)) as writer:
        files = writer.files
        if writer.earlier and writer.earlier.run_id != manifest.run_id:
            raise InputError(
                f"{args.output}: already holds another run, {writer.earlier.label}; name a new place"
            )
        refuse_overwrite([files.ledger(LANE), files.manifest, files.summary, files.report], [args.file])
        writer.save(manifest)
        writer.earlier = manifest
        write_text(files.ledger(LANE), "".join(f"{row.model_dump_json()}\n" for row in imported.rows))
        write_record(files.summary, summary)
        write_text(files.report, render_html(summary, runs))
    violations = [f"Violation {violation.rule}: {violation.message}" for violation in summary.violations]
    lines = [*_counts(imported.rows, manifest), *imported.notes, *violations, f"Wrote {args.output}"]
    print("\n".join(map(printable, lines)))
    return exit_status(summary, summary.gates)


def _declarations(entries: list[str]) -> dict[str, str]:
    try:
        return read_declarations(entries)
    except ValueError as error:
        raise InputError(f"--declare: {error}") from None


def _counts(rows: list[Row], manifest: Manifest) -> list[str]:
    counters = [AgenticCounters.of(row) for row in rows]
    graded = [row for row in rows if row.outcome in GRADED]
    errors = sum(row.outcome == "error" for row in rows)
    figures: dict[str, list[float | None]] = {
        "agent turns": [counted.turns for counted in counters],
        "tool-call messages": [row.telemetry.tool_call_messages for row in rows],
        "calls": [counted.emitted_calls for counted in counters],
        "tool errors": [counted.failed_calls for counted in counters],
        "summed seconds": [row.telemetry.wall_s for row in rows],
    }
    totals = (
        f"{name} {'not recorded' if None in values else round(sum(filter(None, values)), 3)}"
        for name, values in figures.items()
    )
    passed = sum(row.outcome == "pass" for row in graded)
    return [
        f"{manifest.label}, {manifest.workload.name}: {len(rows)} of {len(manifest.plan) * manifest.trials} "
        f"simulations, {passed}/{len(graded)} passed, {errors} in error",
        ", ".join(totals),
    ]
