"""A portable recording of predictions, and its scorecard. Both follow the Local Model Evaluation Harness."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.base import Record, fingerprint
from pytest_shiftedx.records.entries import Entry, Filled, NumberLiteral, Text, read_entries, validate_entries
from pytest_shiftedx.records.files import load, parse_json, read_bytes, read_text, validate
from pytest_shiftedx.records.summary import Bin
from pytest_shiftedx.text import listed


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    if isinstance(value, str) and re.fullmatch(r"[0-9]+,[0-9]+", value):
        if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", value):
            raise ValueError(f"the comma in {value} could mark thousands or decimals; write it without one")
        return value.replace(",", ".")
    return value


class RecordingManifest(Record):
    """Other keys are kept."""

    model_config = ConfigDict(extra="allow")

    model: Filled
    model_revision: Filled
    prompt_revision: Filled
    hardware: Filled
    confidence_method: Filled


class Label(Entry):
    expected: Filled


class Prediction(Entry):
    answer: Text
    confidence: Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
    latency_ms: Annotated[float, Field(ge=0), BeforeValidator(_number)]


class Omission(Record):
    """A case that gave no prediction. It counts as wrong and lowers coverage."""

    id: str
    reason: str
    answer: str | None = None
    """An answer that came without a usable confidence."""


class Recording(Record):
    model_config = ConfigDict(extra="ignore")

    manifest: RecordingManifest
    source: Filled
    labels: dict[str, Text]
    """The expected answer for each id."""
    records: list[Prediction]
    omitted: list[Omission] = []

    @property
    def dataset_sha256(self) -> str:
        return fingerprint(self.labels)


class ScorecardManifest(RecordingManifest):
    dataset_sha256: str


class ScorecardCalibration(Record):
    ece: float
    bins: list[Bin]


class ScorecardComparison(Record):
    """This recording minus the baseline."""

    accuracy_delta: float
    coverage_delta: float
    ece_delta: float
    p95_delta_ms: float | None


class Scorecard(Record):
    schema_version: Literal[1]
    manifest: ScorecardManifest
    correct: int
    total: int
    """The number of labels: a missing prediction is wrong."""
    accuracy: float
    coverage: float
    calibration: ScorecardCalibration
    p50_ms: float | None
    p95_ms: float | None
    measured_predictions: int
    source: str
    dataset_audit_sha256: str | None = None
    """Left out of the file unless it was asked for, as is `comparison`."""
    comparison: ScorecardComparison | None = None


class _Partitions(Record):
    model_config = ConfigDict(extra="ignore")

    test: list[Entry]


class _AuditReceipt(Record):
    model_config = ConfigDict(extra="ignore")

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
    return _labelled(validate(Recording, parts, predictions), predictions)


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
