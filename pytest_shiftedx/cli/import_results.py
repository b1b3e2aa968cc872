"""Turn another tool's results into a run folder, so that summarize, the gates and the report work on them.

It says which score it used. Runs pair by task and document, and documents that differ are refused. The model,
precision, backend, sampler, prompting and grader are carried over, so changing two is `confounded`. Where
names are only aliases, give both imports --declare model=NAME. API keys and addresses are never copied.

- lm-eval: run it with --log_samples. It records no finish reasons or timings. Missing documents are refused,
  and metrics of a corpus, such as BLEU, cannot be paired.
- Inspect: epochs are trials. A log may have 16 GiB unpacked, and a million samples a task.
- tau2-bench: its times have no zone, so give --timezone. A run that broke off is an `error`, where tau2-bench
  scores 0.
- A recording: a label with no prediction is an `error`.
"""

import argparse
from collections import Counter
from contextlib import closing
from importlib import import_module
from pathlib import Path

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.importers import IMPORTERS
from pytest_shiftedx.importers.importer import Importer
from pytest_shiftedx.records.files import refuse_overwrite, validate, write_text
from pytest_shiftedx.records.manifest import Manifest, read_declarations
from pytest_shiftedx.records.protocol import DEFAULT_PROTOCOL, load_protocol
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run, RunWriter
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    importer = _importer(parser.get_default("command"))
    add = parser.add_argument
    add("file", type=Path, metavar="PATH", help=importer.path_help)
    add("--label", required=True, metavar="NAME", help="names the deployment that answered")
    add("--output", required=True, type=Path, metavar="DIR", help="the run folder, or one .jsonl file")
    add("--declare", action="append", default=[], metavar="KEY=VALUE", help="what the file cannot tell")
    for option in importer.options:
        add(f"--{option.name.replace('_', '-')}", type=option.parse, metavar=option.metavar, help=option.help)
    add("--protocol", default=DEFAULT_PROTOCOL, metavar="NAME_OR_PATH", help="the rules in force")


def run(args: argparse.Namespace) -> int:
    label = args.label.strip()
    if not label or not label.isprintable():
        raise InputError("--label: must be one line of text")
    protocol = load_protocol(args.protocol)
    importer = _importer(args.command)
    given = {o.name: value for o in importer.options if (value := getattr(args, o.name)) is not None}
    imported = importer.read(args.file, label, **given)
    stated = {"declared": _declarations(args.declare), "protocol": protocol.model_dump(mode="json")}
    manifest = validate(Manifest, dict(imported.manifest) | stated, "--declare")
    runs = [Run(imported.rows, manifest)]
    summary = summarize(runs, hooks=standalone_hooks())
    with closing(RunWriter(args.output)) as writer:
        files, ledger = writer.files, writer.files.ledger(imported.rows[0].lane)
        if writer.earlier and writer.earlier.run_id != manifest.run_id:
            raise InputError(
                f"{args.output}: already holds another run, {writer.earlier.label}; name a new place"
            )
        refuse_overwrite([ledger, files.manifest, files.summary, files.report], [args.file])
        writer.refuse_overwrite([imported.rows[0].lane])
        writer.save(manifest)
        writer.earlier = manifest
        write_text(ledger, "".join(f"{row.model_dump_json()}\n" for row in imported.rows))
        write_results(summary, runs, json=files.summary, html=files.report)
    violations = [f"Violation {violation.rule}: {violation.message}" for violation in summary.violations]
    lines = [
        _counts(imported.rows, manifest, importer.unit),
        *imported.notes,
        *violations,
        f"Wrote {args.output}",
    ]
    print("\n".join(map(printable, lines)))
    return exit_status(reports_of(summary))


def _importer(command: str) -> Importer:
    module, _ = IMPORTERS[command.removeprefix("import-")]
    importer: Importer = import_module(f"pytest_shiftedx.importers.{module}").IMPORTER
    return importer


def _declarations(entries: list[str]) -> dict[str, str]:
    try:
        return read_declarations(entries)
    except ValueError as error:
        raise InputError(f"--declare: {error}") from None


def _counts(rows: list[Row], manifest: Manifest, unit: str) -> str:
    outcomes = Counter(row.outcome for row in rows)
    planned, graded = len(manifest.plan) * manifest.trials, sum(outcomes[outcome] for outcome in GRADED)
    return (
        f"{manifest.label}, {manifest.workload.name}: {len(rows)} of {planned} {unit}, "
        f"{outcomes['pass']}/{graded} passed, {outcomes['error']} in error"
    )
