"""Turns a portable recording of predictions into a run."""

import hashlib
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.grading.answer_kinds import normalise
from pytest_shiftedx.importers.importer import Imported, Importer, Source, build_run, new_row
from pytest_shiftedx.records.base import OpenRecord, fingerprint
from pytest_shiftedx.records.entries import Entry, NumberLiteral, Text, read_entries, validate_entries
from pytest_shiftedx.records.files import load, parse_json, read_bytes, read_text, validate
from pytest_shiftedx.records.recording import Label, Omission, Prediction, Recording, RecordingManifest
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.text import excerpt, listed

LANE = "recording"


def import_recording(path: Path, label: str) -> Imported:
    recording = read_recording(path)
    if not recording.labels:
        raise InputError(f"{path}: has no labels")
    stated = recording.manifest
    source = Source(
        tool="recording",
        model=stated.model,
        workload="recording",
        identity=[recording.model_dump_json()],
        settings={
            "logged_model": f"{stated.model} {stated.model_revision}",
            "prompting": stated.prompt_revision,
        },
        timed=False,
    )
    return build_run(source, label, rows_of(recording), [])


def rows_of(recording: Recording) -> list[Row]:
    """Return a row for each label. One with no prediction is an error, unless the recording says why."""
    results: dict[str, Prediction | Omission] = {omission.id: omission for omission in recording.omitted}
    results |= {record.id: record for record in recording.records}
    rows = []
    for id, expected in recording.labels.items():
        result = results.get(id) or Omission(id=id, reason="the recording has no prediction")
        fields = _graded(result, expected)
        rows.append(new_row(LANE, id, fingerprint([id, expected]), expected=excerpt(expected), **fields))
    return rows


def _graded(result: Prediction | Omission, expected: str) -> dict[str, Any]:
    if isinstance(result, Omission) and result.answer is None:
        outcome = result.reason.partition(":")[0]
        return {
            "outcome": outcome if outcome in ("unparsed", "truncated") else "error",
            "reason": result.reason,
        }
    answer = result.answer or ""
    fields = {
        "outcome": "pass" if normalise(answer) == normalise(expected) else "wrong",
        "got": excerpt(answer),
    }
    if isinstance(result, Omission):
        return fields
    return fields | {"confidence": result.confidence, "telemetry": {"wall_s": result.latency_ms / 1000}}


class _Partitions(OpenRecord):
    test: list[Entry]


class _AuditReceipt(OpenRecord):
    schema_version: int = Field(strict=True, ge=1, le=1)
    usable: bool = Field(strict=True)
    partitions: _Partitions


def read_recording(path: Path) -> Recording:
    value = parse_json(read_text(path), path, parse_float=NumberLiteral)
    if not isinstance(value, dict) or "records" not in value:
        what = "a scorecard, not" if isinstance(value, dict) and "calibration" in value else "not"
        raise InputError(f"{path}: is {what} a recording, which has manifest, source, labels and records")
    if isinstance(value["records"], list):
        placed = ((f"record {number}", record) for number, record in enumerate(value["records"], 1))
        value["records"] = validate_entries(Prediction, placed, path)
    return _labelled(validate(Recording, value, path), path)


def read_split_recording(predictions: str, labels: Path, manifest: Path) -> Recording:
    """`predictions` is the path as it was typed, which becomes the source."""
    parts = {
        "manifest": load(RecordingManifest, manifest),
        "source": predictions,
        "labels": {label.id: label.expected for label in read_entries(Label, labels)},
        "records": read_entries(Prediction, Path(predictions)),
    }
    _refuse_mixed_marks(Path(predictions))
    return _labelled(validate(Recording, parts, predictions), predictions)


class _Numbers(Entry):
    confidence: Text
    latency_ms: Text


def _refuse_mixed_marks(path: Path) -> None:
    """Beside decimal commas, 1.350 may be a thousand times what it seems."""
    entries = read_entries(_Numbers, path)
    dotted = [entry for entry in entries if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", entry.latency_ms)]
    if dotted and any("," in entry.confidence + entry.latency_ms for entry in entries):
        raise InputError(
            f"{path}, id '{excerpt(dotted[0].id)}': the file has decimal commas, so the point in the latency "
            f"{dotted[0].latency_ms} could mark thousands or decimals; write it without one"
        )


def _labelled(recording: Recording, place: object) -> Recording:
    if strays := [record.id for record in recording.records if record.id not in recording.labels]:
        raise InputError(f"{place}: these predictions have no label: {_quoted(strays)}")
    return recording


def check_audit(path: Path, recording: Recording) -> str:
    """Require a usable Dataset Split Auditor receipt for exactly these labels, and return its hash."""
    receipt = load(_AuditReceipt, path)
    if not receipt.usable:
        raise InputError(f"{path}: the audit found the split not usable: it leaks, or one side is empty")
    audited = {row.id for row in receipt.partitions.test}
    if differing := sorted(audited ^ recording.labels.keys()):
        raise InputError(f"{path}: the audit's test ids and the labels' ids differ in: {_quoted(differing)}")
    return hashlib.sha256(read_bytes(path)).hexdigest()


def _quoted(ids: list[str]) -> str:
    return listed((f"'{id}'" for id in ids), 5)


IMPORTER = Importer("a recording: manifest, source, labels and records", import_recording, unit="cases")
