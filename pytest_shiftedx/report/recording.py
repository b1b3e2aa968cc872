"""A recording's scorecard, in the tables of every other report."""

from pytest_shiftedx.analysis.scores.calibration import BIN_COUNT
from pytest_shiftedx.analysis.statistics import wilson
from pytest_shiftedx.records.recording import Scorecard
from pytest_shiftedx.records.summary import Calibration
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.scores import SHARES
from pytest_shiftedx.report.tables import Cell, Line, Table, tabulate


def tables(card: Scorecard) -> list[Table]:
    keys = {"Model": card.manifest.model, "Surface": card.manifest.hardware}
    interval = wilson(card.accuracy, card.total) if card.total else None
    scores: dict[str, Cell | str] = {
        "Correct": n.fraction(card.correct, card.total),
        "Accuracy": n.percent(card.accuracy),
        "95% interval": Cell(n.span(interval, n.percent), plot=SHARES.plot(card.accuracy, interval)),
        "Coverage": n.percent(card.coverage),
        "p50": n.duration(card.p50_ms),
        "p95": n.duration(card.p95_ms),
    }
    legend = "Accuracy with its Wilson interval. A label without a prediction counts as wrong."
    found = tabulate("Scores", [Line(keys, scores)], legend=legend)
    if change := card.comparison:
        changes = {
            "Accuracy, points": n.points(change.accuracy_delta),
            "Coverage, points": n.points(change.coverage_delta),
            "ECE": n.ece(change.ece_delta, "+"),
            "p95": "" if change.p95_delta_ms is None else f"{change.p95_delta_ms:+,.0f} ms",
        }
        legend = (
            "This recording minus the baseline, on the same labels. These are differences, not a verdict."
        )
        found += tabulate("Against the baseline", [Line(keys, changes)], legend=legend)
    return found


def diagram(card: Scorecard) -> tuple[str, str, Calibration, str]:
    """The confidence is whatever the recording's manifest says it is."""
    calibration = Calibration(
        ece=card.calibration.ece, bins=card.calibration.bins, bin_count=BIN_COUNT, coverage=card.coverage
    )
    return card.manifest.model, card.manifest.hardware, calibration, card.manifest.confidence_method


def terms(card: Scorecard) -> dict[str, str]:
    stated = {key: str(value) for key, value in card.manifest.model_dump().items()}
    audit = {"dataset_audit_sha256": card.dataset_audit_sha256} if card.dataset_audit_sha256 else {}
    return stated | {"source": card.source} | audit
