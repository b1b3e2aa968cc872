"""A portable recording of predictions, and its scorecard. Both follow the Local Model Evaluation Harness."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from pytest_shiftedx.records.base import OpenRecord, Record, fingerprint
from pytest_shiftedx.records.entries import Entry, Filled, Text
from pytest_shiftedx.records.summary import Bin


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
    latency_ms: Annotated[float, Field(ge=0, le=1e18), BeforeValidator(_number)]


class Omission(Record):
    """A case that gave no prediction. It counts as wrong and lowers coverage."""

    id: str
    reason: str
    answer: str | None = None
    """An answer that came without a usable confidence."""


class Recording(OpenRecord):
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
