"""Grade a run's stored replies again with this version's graders, without the model, and write the result
as a new run. The original is left alone."""

import argparse
import uuid
from contextlib import closing
from pathlib import Path

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.cli.front import add_run_options, known_workloads
from pytest_shiftedx.cli.outputs import print_summary
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.files import read_bytes, write_bytes
from pytest_shiftedx.records.runs import Run, RunWriter, load_run
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.run.regrade import Regraded, regrade
from pytest_shiftedx.text import listed, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="a run folder or ledger")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the new run's folder")
    add_run_options(parser, only=("config", "cases", "allow-unisolated"))


def run(args: argparse.Namespace) -> int:
    hooks, source = standalone_hooks(), load_run(args.source)
    if source.manifest is None or source.files is None:
        raise InputError(f"{args.source}: has no manifest, so its cases are unknown")
    with closing(RunWriter(args.output)) as writer:
        if writer.earlier:
            raise InputError(f"{args.output}: already holds a run; name another output")
        writer.refuse_overwrite({row.lane for row in source.rows})
        known = known_workloads(args, hooks)
        result = regrade(source, hooks, allow_unisolated=args.allow_unisolated, known=known)
        renamed = {"run_id": uuid.uuid4().hex}
        manifest = source.manifest.model_copy(update=renamed | {"regraded_from": source.manifest.run_id})
        writer.save(manifest)
        if source.files.workload.exists():
            write_bytes(writer.files.workload, read_bytes(source.files.workload))
        for row in result.run.rows:
            writer.append(row.model_copy(update=renamed))
        runs = [Run(writer.rows, manifest, writer.files)]
        summary = summarize(runs, hooks=hooks)
        write_results(summary, runs, json=writer.files.summary, html=writer.files.report)
    print_summary(summary)
    print("", *map(printable, [*_account(result), f"run: {args.output}"]), sep="\n")
    return exit_status(reports_of(summary))


def _account(result: Regraded) -> list[str]:
    changed = {key: count for key, count in sorted(result.changes.items()) if key[1] != key[2]}
    return [
        f"Regraded {result.changes.total():,} rows, and {sum(changed.values()):,} changed.",
        *(
            f"  {lane}: {count:,} from {before} to {after}"
            for (lane, before, after), count in changed.items()
        ),
        *(
            f"{len(ids):,} {lane} rows cannot be regraded, and keep their grade ({listed(ids, 3)}): {cause}."
            for (lane, cause), ids in result.left.items()
        ),
    ]
