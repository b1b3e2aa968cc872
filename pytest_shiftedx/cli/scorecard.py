"""Score a recording: accuracy, coverage, calibration and latency. Give either one recording, or
--predictions, --labels and --manifest.

A recording is a JSON object with these keys. No text in `manifest` or `source` may be blank.

- manifest: model, model_revision, prompt_revision, hardware and confidence_method
- source: where the numbers come from
- labels: the right answer for each id
- records: objects with a unique id that has a label, an answer, a confidence from 0 to 1 and latency_ms

An answer is correct if it equals its label but for letter case and whitespace. Accuracy is over all labels,
and coverage is the share of them with a record. dataset_sha256 is the SHA-256 of `labels` as JSON with
sorted keys, no spaces and ASCII escapes. It does not cover prompts, and a baseline with another is refused.
Differences from a baseline have no interval: for a verdict, import both recordings.

A miss of --min-accuracy exits 1, where the Local Model Evaluation Harness exits 2. A receipt for
--dataset-audit must be `usable`, and its test ids must be exactly those of the labels.
"""

import argparse
import sys
from pathlib import Path

from pytest_shiftedx.analysis.scores.recordings import compare, score
from pytest_shiftedx.cli.front import number
from pytest_shiftedx.cli.outputs import protect_inputs
from pytest_shiftedx.errors import ExitStatus, InputError
from pytest_shiftedx.importers.recording import check_audit, read_recording, read_split_recording
from pytest_shiftedx.lanes.custom.matches import LOOK_ALIKE, looks_alike
from pytest_shiftedx.records.files import write_text
from pytest_shiftedx.records.recording import Recording, Scorecard, ScorecardComparison
from pytest_shiftedx.text import excerpt


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", nargs="?", type=Path, metavar="RECORDING", help="manifest, source, labels and records")
    add("--predictions", metavar="FILE", help="id, answer, confidence and latency_ms, as JSONL, JSON or CSV")
    add("--labels", type=Path, metavar="FILE", help="id and expected, as JSONL, JSON or CSV")
    add("--manifest", type=Path, metavar="FILE", help="the model, prompt and hardware, as JSON")
    add("--output", type=Path, metavar="FILE", help="write the scorecard here (default: print it)")
    add("--html", type=Path, metavar="FILE", help="also write a page with the reliability diagram")
    add("--baseline", type=Path, metavar="RECORDING", help="compare with a recording of the same labels")
    add("--min-accuracy", type=number(float, 0, 1), default=0, metavar="X", help="exit 1 below this accuracy")
    add("--dataset-audit", type=Path, metavar="FILE", help="require this Dataset Split Auditor receipt")


def run(args: argparse.Namespace) -> int:
    recording = _read(args)
    inputs = (args.recording, args.predictions, args.labels, args.manifest, args.baseline, args.dataset_audit)
    protect_inputs([args.output, args.html], inputs)
    card = score(recording)
    if args.dataset_audit:
        card.dataset_audit_sha256 = check_audit(args.dataset_audit, recording)
    if args.baseline:
        card.comparison = _against(card, args.baseline)
    text = card.model_dump_json(indent=2, exclude_unset=True)
    if args.output:
        write_text(args.output, text + "\n")
    if args.html:
        from pytest_shiftedx.report.html import render_scorecard_html

        write_text(args.html, render_scorecard_html(card))
    print(_digest(card) if args.output else text)
    _explain_misses(recording)
    if card.accuracy < args.min_accuracy:
        print(f"accuracy {card.accuracy:g} is below --min-accuracy {args.min_accuracy:g}", file=sys.stderr)
        return ExitStatus.FAILED
    return ExitStatus.OK


def _read(args: argparse.Namespace) -> Recording:
    parts = (args.predictions, args.labels, args.manifest)
    if args.recording and not any(parts):
        return read_recording(args.recording)
    if all(parts) and not args.recording:
        return read_split_recording(*parts)
    raise InputError("give either a recording, or all of --predictions, --labels and --manifest")


def _against(card: Scorecard, path: Path) -> ScorecardComparison:
    baseline = score(read_recording(path))
    theirs, ours = baseline.manifest.dataset_sha256, card.manifest.dataset_sha256
    if theirs != ours:
        raise InputError(
            f"{path}: has other labels (dataset fingerprint {theirs[:12]}, not {ours[:12]}); "
            "a baseline must be a recording of the same cases"
        )
    return compare(card, baseline)


def _explain_misses(recording: Recording) -> None:
    if kept := sum(omission.answer is not None for omission in recording.omitted):
        print(f"answers that count as wrong because they came with no confidence: {kept}", file=sys.stderr)
    if alike := [r.id for r in recording.records if looks_alike(r.answer, recording.labels[r.id])]:
        print(
            f"counted as wrong, since the answer {LOOK_ALIKE}: {excerpt(', '.join(alike))}", file=sys.stderr
        )


def _digest(card: Scorecard) -> str:
    text = f"{card.correct}/{card.total} correct ({card.accuracy:.1%}), coverage {card.coverage:.1%}"
    if card.measured_predictions:
        text += f", ECE {card.calibration.ece:.4f}, p50 {card.p50_ms:.0f} ms, p95 {card.p95_ms:.0f} ms"
    if change := card.comparison:
        text += f"\nagainst the baseline: accuracy {change.accuracy_delta:+.4f}"
        text += f", coverage {change.coverage_delta:+.4f}"
        if change.p95_delta_ms is not None:
            text += f", ECE {change.ece_delta:+.4f}, p95 {change.p95_delta_ms:+.0f} ms"
    return text
