"""Scores a recording, and makes one from the custom lane's rows."""

from collections.abc import Iterable, Sequence

from pytest_shiftedx.analysis.scores.calibration import calibrate
from pytest_shiftedx.analysis.statistics import percentile
from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.importers.recording import rows_of
from pytest_shiftedx.lanes.custom import UserCase
from pytest_shiftedx.lanes.custom.matches import Exchange, exact_answer
from pytest_shiftedx.records.recording import (
    Omission,
    Prediction,
    Recording,
    RecordingManifest,
    Scorecard,
    ScorecardCalibration,
    ScorecardComparison,
    ScorecardManifest,
)
from pytest_shiftedx.records.row import Row


def score(recording: Recording) -> Scorecard:
    records, total = recording.records, len(recording.labels)
    answers = [(row.confidence, bool(row.passed)) for row in rows_of(recording) if row.confidence is not None]
    correct = sum(right for _, right in answers)
    calibration = calibrate(answers)
    latencies = [record.latency_ms for record in records]
    manifest = recording.manifest.model_dump() | {"dataset_sha256": recording.dataset_sha256}
    return Scorecard(
        schema_version=1,
        manifest=ScorecardManifest.model_validate(manifest),
        correct=correct,
        total=total,
        accuracy=correct / total if total else 0,
        coverage=len(records) / total if total else 0,
        calibration=ScorecardCalibration(
            ece=calibration.ece if calibration else 0, bins=calibration.bins if calibration else []
        ),
        p50_ms=percentile(latencies, 0.5),
        p95_ms=percentile(latencies, 0.95),
        measured_predictions=len(records),
        source=recording.source,
    )


def compare(current: Scorecard, baseline: Scorecard) -> ScorecardComparison:
    now, before = current.p95_ms, baseline.p95_ms
    return ScorecardComparison(
        accuracy_delta=current.accuracy - baseline.accuracy,
        coverage_delta=current.coverage - baseline.coverage,
        ece_delta=current.calibration.ece - baseline.calibration.ece,
        p95_delta_ms=None if now is None or before is None else now - before,
    )


def to_recording(
    cases: Sequence[UserCase], rows: Iterable[Row], manifest: RecordingManifest, source: str
) -> Recording:
    by_id = {row.case_id: row for row in rows}
    results = [_prediction(case, by_id.get(case.id)) for case in cases]
    return Recording(
        manifest=manifest,
        source=source,
        labels={case.id: case.expected for case in cases},
        records=[result for result in results if isinstance(result, Prediction)],
        omitted=[result for result in results if isinstance(result, Omission)],
    )


def _prediction(case: UserCase, row: Row | None) -> Prediction | Omission:
    """The format has no place for a prediction without a confidence, and none is made up."""
    id = case.id
    if row is None:
        return Omission(id=id, reason="the run ended before this case")
    if row.outcome not in ("pass", "wrong") or row.response is None or row.telemetry.wall_s is None:
        return Omission(id=id, reason=f"{row.outcome}: {row.reason}")
    # The row's `got` is only an excerpt.
    answer = exact_answer(Exchange(case.row, case.prompt, Reply(content=row.response.content or "")))
    answer = answer.encode(errors="backslashreplace").decode()
    if row.confidence is None:
        return Omission(id=id, reason="the answer came with no confidence from 0 to 1", answer=answer)
    latency = round(row.telemetry.wall_s * 1000, 3)
    return Prediction(id=id, answer=answer, confidence=row.confidence, latency_ms=latency)
