"""Grade a run's stored replies again with this version's graders, without the model, and write the result
as a new run. The original is left alone.

With --cases, each reply is graded by that file's key for the same question, so a key can be corrected."""

import argparse
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pluggy import HookRelay

from pytest_shiftedx.analysis.gates import exit_status, reports_of
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.cli.front import add_run_options, known_workloads
from pytest_shiftedx.cli.outputs import print_summary
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.custom import UserCase
from pytest_shiftedx.lanes.registry import OWN_LANE, plan_lane
from pytest_shiftedx.records.base import fingerprint, grouped
from pytest_shiftedx.records.files import load, read_bytes, write_bytes, write_record
from pytest_shiftedx.records.manifest import PlannedCase
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.runs import Run, RunWriter, load_run
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.run.finish import write_results
from pytest_shiftedx.run.plan import Plan, PlanSpec
from pytest_shiftedx.run.regrade import Regraded, regrade
from pytest_shiftedx.text import listed, printable

Entry = TypeVar("Entry", Row, PlannedCase)
_READING = ("--shiftedx-match", "--shiftedx-column")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="a run folder or ledger")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the new run's folder")
    add_run_options(parser, only=("config", "cases", "match", "column", "allow-unisolated"))


def run(args: argparse.Namespace) -> int:
    hooks, source = standalone_hooks(), load_run(args.source)
    if source.manifest is None or source.files is None:
        raise InputError(f"{args.source}: has no manifest, so its cases are unknown")
    with closing(RunWriter(args.output)) as writer:
        if writer.earlier:
            raise InputError(f"{args.output}: already holds a run; name another output")
        writer.refuse_overwrite({row.lane for row in source.rows})
        options = grouped(source.manifest.rerun_options, lambda option: option.partition("=")[0])
        if args.cases:  # the file is read as the run read its own
            match, column = ([each.partition("=")[2] for each in options.get(flag, [])] for flag in _READING)
            args.match, args.column = args.match or "".join(match), args.column or column
        known, workload, changed = known_workloads(args, hooks), None, list[str]()
        if args.cases and source.files.workload.exists():
            source, workload, changed = _with_keys_of(known[0], source, hooks)
            assert source.manifest
            read = [f"--shiftedx-cases={args.cases}", *(f"--shiftedx-column={each}" for each in args.column)]
            read += [f"--shiftedx-match={args.match}"] if args.match else []
            others = (flag for flag in options if flag not in ("--shiftedx-cases", *_READING))
            source.manifest.rerun_options = [*(each for flag in others for each in options[flag]), *read]
            known = [workload]
        result = regrade(source, hooks, allow_unisolated=args.allow_unisolated, known=known)
        if changed:
            result.left[OWN_LANE, f"{args.cases} does not ask their questions as they were asked"] = changed
        assert source.manifest and source.files
        renamed = {"run_id": uuid.uuid4().hex}
        manifest = source.manifest.model_copy(update=renamed | {"regraded_from": source.manifest.run_id})
        writer.save(manifest)
        if workload:
            write_record(writer.files.workload, workload)
        elif source.files.workload.exists():
            write_bytes(writer.files.workload, read_bytes(source.files.workload))
        for row in result.run.rows:
            writer.append(row.model_copy(update=renamed))
        runs = [Run(writer.rows, manifest, writer.files)]
        summary = summarize(runs, hooks=hooks)
        write_results(summary, runs, json=writer.files.summary, html=writer.files.report)
    print_summary(summary)
    print("", *map(printable, [*_account(result), f"run: {args.output}"]), sep="\n")
    return exit_status(reports_of(summary))


def _with_keys_of(given: Workload, source: Run, hooks: HookRelay) -> tuple[Run, Workload, list[str]]:
    """Return the run and its workload as if they had had these keys, and the cases that were not found.

    A case is known by its question, since its hash, and perhaps its id, change with its key.
    """
    assert source.manifest and source.files
    workload = load(Workload, source.files.workload)
    if OWN_LANE not in workload.lanes:
        raise InputError(f"--cases: {source.files.path} was asked no case file")
    before, after = (
        [case for case in plan_lane(each, OWN_LANE, each.name, hooks).cases if isinstance(case, UserCase)]
        for each in (workload, given)
    )
    unused, new = grouped(after, _question), dict[str, UserCase]()
    ids = {case.id for case in before}
    for case in before:
        alike = unused.get(_question(case), [])
        found = [each for each in alike if each.id == case.id] or [
            each for each in alike if each.id not in ids
        ]
        if found:
            new[case.id] = found[0]
            alike.remove(found[0])
    entries = workload.lanes[OWN_LANE]["cases"]
    corrected = [new[each["id"]].row.model_dump() if each.get("id") in new else each for each in entries]
    workload.lanes[OWN_LANE] |= {"cases": corrected}

    def updated(entry: Entry) -> Entry:
        if entry.lane != OWN_LANE or not (case := new.get(entry.case_id)):
            return entry
        fields = {"case_id": case.id, "case_hash": case.hash, "critical": case.critical, "group": case.group}
        if isinstance(entry, Row):
            nodeid = entry.nodeid and entry.nodeid.replace(f"[{entry.case_id}", f"[{case.id}")
            fields |= {"family": case.family, "nodeid": nodeid}
        return entry.model_copy(update=fields)

    spec = PlanSpec(source=workload.name, workload=workload, variants=source.manifest.variants, trials=1)
    facts = {"workload": Plan(spec, hooks).workload_facts(), "plan": list(map(updated, source.manifest.plan))}
    run = replace(
        source, rows=list(map(updated, source.rows)), manifest=source.manifest.model_copy(update=facts)
    )
    return run, workload, [case.id for case in before if case.id not in new]


def _question(case: UserCase) -> str:
    return fingerprint([case.prompt.messages, case.prompt.tools])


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
