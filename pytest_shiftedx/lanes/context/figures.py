"""The context lane by length and by position of the evidence."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import Cell, ContextFigures, LaneFigures, Length

DEFAULT_THRESHOLD = 0.85


def context_figures(rows: Sequence[Row], settings: Mapping[str, Any]) -> LaneFigures:
    by_length: dict[int, list[Row]] = {}
    by_cell: dict[tuple[int, float], list[Row]] = {}
    for row in rows:
        if tokens := int(_number(row.metadata.get("tokens")) or row.telemetry.requested_prompt_tokens or 0):
            by_length.setdefault(tokens, []).append(row)
            if (position := _number(row.metadata.get("position"))) is not None:
                by_cell.setdefault((tokens, position), []).append(row)
    if not by_length:
        return LaneFigures()
    threshold = _number(settings.get("threshold")) or DEFAULT_THRESHOLD
    lengths = [_length(tokens, by_length[tokens]) for tokens in sorted(by_length)]
    grid = [Cell(position=key[1], **dict(_length(key[0], by_cell[key]))) for key in sorted(by_cell)]
    reached = list(takewhile(lambda each: each.accuracy is not None and each.accuracy >= threshold, lengths))
    figures = ContextFigures(
        threshold=threshold,
        effective_length=reached[-1].tokens if reached else None,
        lengths=lengths,
        grid=grid,
        worst_cell=min((cell for cell in grid if cell.graded), key=_badness, default=None),
    )
    return LaneFigures(context=figures)


def _number(value: Any) -> float | None:
    """Metadata is free JSON, and a user's own test may put anything there."""
    return value if type(value) in (int, float) and 0 <= value < 1e12 else None


def _length(tokens: int, rows: list[Row]) -> Length:
    graded = sum(row.passed is not None for row in rows)
    passed = sum(row.passed is True for row in rows)
    accuracy = passed / graded if graded else None
    return Length(tokens=tokens, graded=graded, passed=passed, accuracy=accuracy, ungraded=len(rows) - graded)


def _badness(cell: Cell) -> tuple[float, int, int]:
    """Among equally bad cells, the one with more misses comes first, then the shorter one."""
    return cell.passed / cell.graded, cell.passed - cell.graded, cell.tokens
