"""How well self-reported confidence matches being right."""

from collections.abc import Sequence
from statistics import fmean

from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.summary import Bin, Calibration

BIN_COUNT = 5


def calibrate(answers: Sequence[tuple[float | None, bool]]) -> Calibration | None:
    """Take each answer's confidence and whether it was right. One without a confidence lowers coverage."""
    known = ((confidence, right) for confidence, right in answers if confidence is not None)
    binned = grouped(known, lambda answer: min(int(answer[0] * BIN_COUNT), BIN_COUNT - 1))
    if not binned:
        return None
    bins = [_bin(index, binned[index]) for index in sorted(binned)]
    stated = sum(each.count for each in bins)
    ece = sum(each.count * each.gap for each in bins) / stated
    return Calibration(ece=ece, bins=bins, bin_count=BIN_COUNT, coverage=stated / len(answers))


def _bin(index: int, answers: list[tuple[float, bool]]) -> Bin:
    confidence = fmean(confidence for confidence, _ in answers)
    accuracy = fmean(right for _, right in answers)
    gap = abs(confidence - accuracy)
    return Bin(bin=index, count=len(answers), confidence=confidence, accuracy=accuracy, gap=gap)
