"""Lays out the two plots of the change in score: against size or speed, and as the evidence grew.

Across, a place is a percentage of the plot's width. Down, it is in pixels, so text keeps its size on a phone.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from pytest_shiftedx.report.page.ranking import Candidate, Ranking
from pytest_shiftedx.text import excerpt, shared_start

# Labels are placed for a phone, and so have room on anything wider.
NARROWEST = 300
CHARACTER_WIDTH = 7
LONGEST_LABEL = 14
RADIUS = 10
TICK_GAP = 20
# In percent of the width.
BAR_GAP = 6

Tick = tuple[float, str]
# Left, top, right and bottom, in pixels.
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class ChangeAxis:
    """Nearly linear within the margin and logarithmic far past it, so that a ruined arm hides no other."""

    margin: float
    low: float
    high: float
    height: int

    @classmethod
    def holding(cls, changes: Iterable[float], margin: float, height: int) -> "ChangeAxis":
        values = [-1.5 * margin, 0.5 * margin, *changes]
        return cls(margin, min(values), max(values), height)

    def at(self, change: float) -> float:
        low, high, value = (math.asinh(each / self.margin) for each in (self.low, self.high, change))
        inset = RADIUS + 2
        return round(inset + (self.height - 2 * inset) * (high - value) / (high - low), 1)

    @property
    def ticks(self) -> list[Tick]:
        sizes = (self.margin, 0.2, 1, 0.1, 0.5, 0.05, 0.02, 0.01)
        ticks: list[Tick] = []
        for value in (0, *(sign * size for size in sizes for sign in (-1, 1))):
            if self.low <= value <= self.high and all(abs(self.at(value) - y) >= TICK_GAP for y, _ in ticks):
                ticks.append((self.at(value), f"{value * 100:+g}" if value else "0"))
        return ticks


@dataclass
class Point:
    x: float
    y: float
    name: str
    candidate: Candidate | None
    """None for the baseline."""
    label: tuple[int, int, str] | None = None
    """The name's offset and anchor, if there is room for it."""


@dataclass(frozen=True)
class TradeOff:
    across: str
    ticks: list[Tick]
    axis: ChangeAxis
    points: list[Point]


@dataclass(frozen=True)
class Evidence:
    candidate: Candidate
    axis: ChangeAxis
    line: str
    band: str
    """The points of an SVG polygon."""


def trade_off(ranking: Ranking) -> TradeOff | None:
    if not (candidates := [candidate for candidate in ranking.candidates if candidate.ci]):
        return None
    across, values, written = _costs(candidates, ranking.baseline_size)
    known = [value for value in values if value is not None]
    least, most = min(known), max(known)

    def at(value: float) -> float:
        return round(9 + 82 * (value - least) / (most - least), 2) if most > least else 50

    ends = [end for candidate in candidates for end in (candidate.change, *(candidate.ci or ()))]
    axis = ChangeAxis.holding(ends, ranking.margin, 280 if len(candidates) > 1 else 170)
    baseline = ranking.baselines[0] if len(ranking.baselines) == 1 else "baseline"
    names = shortened([*dict.fromkeys([*(candidate.name for candidate in candidates), baseline])])
    points = []
    for candidate, value in zip([*candidates, None], values, strict=True):
        if value is not None:
            short = excerpt(names[candidate.name if candidate else baseline], LONGEST_LABEL)
            points.append(Point(at(value), axis.at(candidate.change if candidate else 0), short, candidate))
    _spread(points)
    _place_labels(points, axis.height)
    ticks = [(at(value), written(value)) for value in round_values(least, most)] if written else []
    return TradeOff(across, ticks, axis, points)


def shortened(names: list[str]) -> dict[str, str]:
    """Return each name without the words that all of them start or end with."""
    if len(names) < 2 or max(map(len, names)) <= LONGEST_LABEL:
        return {name: name for name in names}
    words = [re.split(r"(?<=[-/ ])|(?=\.gguf$)", name) for name in names]
    start = min(shared_start(*words), min(map(len, words)) - 1)
    rests = [each[start:] for each in words]
    end = min(shared_start(*(rest[::-1] for rest in rests)), min(map(len, rests)) - 1)
    short = ("".join(rest[: len(rest) - end]).rstrip("-/ ") for rest in rests)
    return {name: each or name for name, each in zip(names, short, strict=True)}


def _costs(
    candidates: list[Candidate], baseline_size: int | None
) -> tuple[str, list[float | None], Callable[[float], str] | None]:
    """Return the axis's title, each candidate's value and then the baseline's, and how a tick is written."""
    sizes: list[float | None] = [*(candidate.size_bytes for candidate in candidates), baseline_size]
    if all(sizes[:-1]) and len(set(sizes) - {None}) > 1:
        unit, name = (1e9, "GB") if max(filter(None, sizes)) >= 1e9 else (1e6, "MB")
        return f"size, {name}", sizes, lambda value: f"{value / unit:g}"
    if all(speeds := [candidate.speed_ratio for candidate in candidates]):
        return "speed to an answer, against the baseline", [*speeds, 1], lambda value: f"{value:g}x"
    return "candidates, by rank", [*(candidate.rank for candidate in candidates), 0], None


def round_values(least: float, most: float) -> list[float]:
    if not (width := most - least):
        return [least]
    power = 10 ** math.floor(math.log10(width / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if width / (power * factor) <= 4.5)
    first, last = math.ceil((least - width / 10) / step), math.floor((most + width / 10) / step)
    return [step * number for number in range(first, last + 1)]


def _spread(points: list[Point]) -> None:
    """Move points sideways that would hide each other's bars, and keep them all within the plot."""
    ordered, gap = sorted(points, key=lambda point: point.x), min(BAR_GAP, 90 / len(points))
    for left, right in pairwise(ordered):
        right.x = round(max(right.x, left.x + gap), 2)
    ordered[-1].x = min(ordered[-1].x, 96)
    for right, left in pairwise(reversed(ordered)):
        left.x = round(min(left.x, right.x - gap), 2)


def _place_labels(points: list[Point], height: int) -> None:
    """Give each point, the best first, a place for its name that covers no point and no other name."""
    centres = [(point.x * NARROWEST / 100, point.y) for point in points]
    taken: list[Box] = [(x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS) for x, y in centres]
    for point, (x, y) in zip(points, centres, strict=True):
        width = len(point.name) * CHARACTER_WIDTH
        for dx, dy in ((15, -6), (-15, -6), (15, 13), (-15, 13), (5, -17), (-5, -17), (5, 26), (-5, 26)):
            left = x + dx - width if dx < 0 else x + dx
            box = (left, y + dy - 10, left + width, y + dy + 2)
            fits = left >= 0 and box[2] <= NARROWEST and box[3] <= height + 2
            if fits and not any(_overlap(box, other) for other in taken):
                point.label = (dx, dy, "start" if dx > 0 else "end")
                taken.append(box)
                break


def _overlap(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def evidence(ranking: Ranking) -> list[Evidence]:
    """Return a plot for each candidate of a sequential test. All have the same axis of change."""
    axis = ChangeAxis.holding((-1, 1), ranking.margin, 170)
    plots = []
    for candidate in (candidate for candidate in ranking.candidates if candidate.path):
        steps = [(round(100 * point.pairs / candidate.path[-1].pairs, 2), point) for point in candidate.path]
        line = [f"{x},{axis.at(point.delta)}" for x, point in steps]
        # Before the first case, any change is possible.
        top = [f"0,{axis.at(1)}", *(f"{x},{axis.at(point.ci[1])}" for x, point in steps)]
        bottom = [f"0,{axis.at(-1)}", *(f"{x},{axis.at(point.ci[0])}" for x, point in steps)]
        plots.append(Evidence(candidate, axis, " ".join(line), " ".join(top + bottom[::-1])))
    return plots
