"""Write a ledger and a manifest that are safe to publish, and that give the same scores and verdicts.

Fields are copied from an allow-list. A run whose protocol depends on a private field is refused.

- Kept: outcomes, confidences, times, token counts, speeds, memory, agentic counters, context length and
  position; the hashes of cases, workload, tokenizer and template; limits and the protocol's rules.
- Kept if it is a plain name of letters, digits and _.+-: label, variant, lane, family and case id.
- Kept if it has a known form: repository, revisions, quant, KV cache, surface, backend, runtime, build,
  sampler fields, and the names of shipped configs.
- Replaced by a digest: any other value of those two kinds, run ids, the declared model, the ids of your own
  test functions, and a label that is the end of the model's path. Whoever guesses a value can confirm it.
- Left out: responses, transcripts, expected answers, reasons, errors, request hashes, endpoints, the served
  model id, the tokenizer's source, host details, probes, rerun options and the workload's seed.

An export loses the counts of empty and identical replies, and its bootstrap intervals can move slightly.
Forced drift keeps its figures, with a salted hash for each token, but cannot be the baseline of a new
forced run. drift-v1 needs the text, so its export has no figures and fails a drift limit.

An export counts as another run, so do not summarise it with its source.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.publish.public.export import public_run, require_same_results
from pytest_shiftedx.records.files import read_bytes, refuse_overwrite, write_record, write_text
from pytest_shiftedx.records.runs import Run, RunFiles, load_manifest, load_runs
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.text import printable

_EXPORTED = re.compile(rf'"run_id": ?"{values.WITHHELD}-'.encode())


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_JSONL", help="run folders or ledgers")
    add(
        "--output",
        required=True,
        type=Path,
        metavar="FILE_OR_DIR",
        help="the public ledger, such as NAME.public.jsonl; or a folder, which gets one for each run",
    )
    add("--manifest", type=Path, metavar="FILE", help="the run's manifest (default: beside its ledger)")
    add("--manifest-output", type=Path, metavar="FILE", help="the public manifest (default: beside --output)")
    add("--label", metavar="NAME", help="the label to publish, in place of the run's own")


def run(args: argparse.Namespace) -> int:
    runs = _read(args)
    exports = [public_run(each, args.label) for each in runs]
    hooks = standalone_hooks()
    for private, public in zip(runs, exports, strict=True):
        require_same_results(private, public, hooks)
    ledgers = list(_ledger_paths(args.output, exports))
    manifests = [args.manifest_output or _manifest_beside(ledger) for ledger in ledgers]
    _protect([*ledgers, *manifests], [*args.runs, *filter(None, [args.manifest])])
    for public, ledger, manifest in zip(exports, ledgers, manifests, strict=True):
        if public.manifest:
            write_record(manifest, public.manifest)
        write_text(ledger, "".join(row.model_dump_json() + "\n" for row in public.rows))
        print("\n".join(map(printable, _account(public, ledger, manifest))))
    return ExitStatus.OK


def _read(args: argparse.Namespace) -> list[Run]:
    runs = load_runs(args.runs)
    if len(runs) > 1 and (args.manifest or args.manifest_output or RunFiles(args.output).is_single_file):
        raise InputError(
            f"these are {len(runs)} runs, each with its own manifest: give a folder as --output, "
            "without --manifest or --manifest-output, or export them one by one"
        )
    if args.manifest:
        manifest, run_id = load_manifest(args.manifest, runs[0].rows), runs[0].rows[0].run_id
        if manifest.run_id != run_id:
            raise InputError(
                f"{args.manifest}: describes the run {manifest.run_id}, but the rows are of {run_id}"
            )
        runs = [Run(runs[0].rows, manifest)]
    if args.manifest_output and not runs[0].manifest:
        raise InputError(f"{args.runs[0]}: has no manifest beside it; name one with --manifest")
    if args.label is not None:
        if values.name(args.label) != args.label:
            raise InputError("--label: may hold only letters, digits and _.+-, and no address or token")
        if len({row.label for each in runs for row in each.rows}) > 1:
            raise InputError("--label: would merge runs that have different labels; export them one by one")
    return runs


def _ledger_paths(output: Path, exports: list[Run]) -> Iterator[Path]:
    if RunFiles(output).is_single_file:
        yield output
        return
    if output.is_file() or output.suffix.lower() == ".json":
        raise InputError(f"--output: {output} must end in .jsonl, or be a folder")
    seen: Counter[str] = Counter()
    for label in (export.rows[0].label for export in exports):
        seen[label.lower()] += 1
        repeat = f".run{seen[label.lower()]}" if seen[label.lower()] > 1 else ""
        yield output / f"{label}{repeat}.public.jsonl"


def _manifest_beside(ledger: Path) -> Path:
    if ledger.stem.endswith(".public"):
        return ledger.with_name(f"{ledger.stem.removesuffix('.public')}.manifest.public.json")
    return RunFiles(ledger).manifest


def _protect(outputs: list[Path], inputs: list[Path]) -> None:
    """Only an earlier export is written over, and none is left where it would count as more of a run."""
    refuse_overwrite(outputs, inputs)
    for path in outputs:
        if (start := _start_of(path)) and not _EXPORTED.search(start):
            raise InputError(f"{path}: exists and is no earlier export; choose another")
        neighbour = _start_of(RunFiles(path.parent).manifest)
        if b'"run_id"' in neighbour and not _EXPORTED.search(neighbour):
            raise InputError(f"{path}: lies in a private run's folder; export to a clean one")


def _start_of(path: Path) -> bytes:
    """A row and a manifest both begin with their run's id."""
    return read_bytes(path)[:200] if path.is_file() else b""


def _account(public: Run, ledger: Path, manifest: Path) -> Iterator[str]:
    beside = f" and {manifest}" if public.manifest else ", without a manifest, since the run has none"
    yield f"Wrote {ledger} ({n.counted(len(public.rows), 'row')}){beside}."
    if public.manifest and manifest.resolve() not in (
        _manifest_beside(ledger).resolve(),
        RunFiles(ledger).manifest.resolve(),
        RunFiles(ledger.parent).manifest.resolve(),
    ):
        yield f"summarize finds the manifest only as {_manifest_beside(ledger)}."
    if values.is_withheld(label := public.rows[0].label):
        yield f"The label may be part of a path, so it is now {label}. Give a public one with --label."
    declared = public.manifest.declared if public.manifest else {}
    if hidden := [key for key, value in declared.items() if values.is_withheld(value)]:
        yield f"Declarations that are free text became digests: {', '.join(hidden)}."
    if any(row.outcome == "measured" and not row.response for row in public.rows):
        yield "Drift that is not forced needs text, so this export gives no drift figures and meets no limit."
