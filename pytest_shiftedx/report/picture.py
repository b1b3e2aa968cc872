"""The picture to post: each candidate's change in score and its drift, against its memory, as a PNG."""

import io
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_shiftedx.records.decision import CandidateResult, Decision, DeploymentResult
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.page.plots import ChangeAxis, round_values, shortened
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

PICTURE = "shiftedx-comparison.png"
# In points. Each is drawn as so many pixels, and the picture is then halved, which smooths its lines.
WIDTH, HEIGHT, SCALE = 900, 700, 4
LEFT, RIGHT = 70, 870
CHANGE_TOP, CHANGE_HEIGHT, DRIFT_TOP, DRIFT_HEIGHT = 104, 290, 434, 170
LEAST_DRIFT = 1e-5
TEXT, FAINT, RULE, PAST = "#171b23", "#5d6675", "#e2e5ea", "#f5f6f8"
COLOURS = {"cleared": "#12713f", "rejected": "#bb2730", "undecided": "#8a5700"}
# Where something starts and ends across, and how far down it lies.
Span = tuple[float, float, float]


@dataclass
class _Canvas:
    draw: "ImageDraw"

    def text(
        self, x: float, y: float, text: str, size: int = 13, colour: str = FAINT, anchor: str = "lm"
    ) -> None:
        self.draw.text((x * SCALE, y * SCALE), text, colour, anchor=anchor, font_size=size * SCALE)

    def line(self, *ends: float, colour: str = RULE, width: float = 1) -> None:
        self.draw.line([each * SCALE for each in ends], colour, round(width * SCALE))

    def circle(self, x: float, y: float, radius: float, outline: str, fill: str | None = None) -> None:
        self.draw.circle((x * SCALE, y * SCALE), radius * SCALE, fill, outline, 2 * SCALE)

    def point(self, x: float, y: float, interval: Sequence[float], colour: str, is_marked: bool) -> None:
        if interval:
            self.line(x, interval[0], x, interval[1], colour=colour, width=2)
        for end in interval:
            self.line(x - 4, end, x + 4, end, colour=colour, width=2)
        self.circle(x, y, 5.5, colour, colour)
        if is_marked:
            self.circle(x, y, 11, colour)


def picture_of(decision: Decision, without: Collection[str] = ()) -> bytes | None:
    """Return None unless several candidates are placed, and their memory or their size is known."""
    placed = [each for each in decision.candidates if each.placed and each.label not in without]
    by_memory = all(each.memory_bytes for each in placed)
    if len(placed) < 2 or not (by_memory or all(each.size_bytes for each in placed)):
        return None
    from PIL import Image, ImageDraw

    def cost(each: DeploymentResult) -> int:
        return (each.memory_bytes if by_memory else each.size_bytes) or 0

    image = Image.new("RGB", (WIDTH * SCALE, HEIGHT * SCALE), "white")
    canvas, placed = _Canvas(ImageDraw.Draw(image)), sorted(placed, key=cost)
    costs = [cost(each) for each in (*placed, decision.baseline_result) if cost(each)]
    least, most = min(costs), max(costs)

    def across(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (
            0.09 + 0.82 * (value - least) / (most - least) if most > least else 0.5
        )

    # Intervals at one place would hide each other.
    places: list[float] = []
    for each in placed:
        places.append(max(across(cost(each)), places[-1] + 9 if places else 0))
    baseline = across(cost(decision.baseline_result)) if cost(decision.baseline_result) else None
    _draw_changes(canvas, decision, placed, places, baseline)
    _draw_drift(canvas, decision, placed, places)
    for value in round_values(least, most):
        if LEFT <= across(value) <= RIGHT:
            canvas.text(across(value), DRIFT_TOP + DRIFT_HEIGHT + 16, n.size(round(value)), anchor="mm")
    window = f" at a window of {placed[0].memory_window:,} tokens" if placed[0].memory_window else ""
    title = f"Memory{window}" if by_memory else "File size"
    canvas.text((LEFT + RIGHT) / 2, DRIFT_TOP + DRIFT_HEIGHT + 40, title, 14, TEXT, "mm")
    _draw_words(canvas, decision, placed)
    file = io.BytesIO()
    image.reduce(2).save(file, "PNG")
    return file.getvalue()


def _marked(decision: Decision) -> str | None:
    return decision.pick or decision.best_fit


def _draw_changes(
    canvas: _Canvas,
    decision: Decision,
    placed: Sequence[CandidateResult],
    places: Sequence[float],
    baseline: float | None,
) -> None:
    ends = [end for each in placed if each.placed for end in each.placed.ci]
    axis = ChangeAxis.holding(ends, decision.margin, CHANGE_HEIGHT)

    def down(change: float) -> float:
        return CHANGE_TOP + axis.at(change)

    past = LEFT, down(-decision.margin), RIGHT, CHANGE_TOP + CHANGE_HEIGHT
    canvas.draw.rectangle([each * SCALE for each in past], PAST)
    _draw_axis(
        canvas,
        CHANGE_TOP,
        f"Change in score against {decision.baseline}, points (compressed far from 0)",
        axis.ticks,
    )
    canvas.line(LEFT, down(0), RIGHT, down(0), colour=FAINT)
    for dash in range(LEFT, RIGHT, 10):
        canvas.line(dash, past[1], dash + 5, past[1], colour=TEXT)
    names = shortened(list(dict.fromkeys([decision.baseline, *(each.label for each in placed)])))
    points = [(names[decision.baseline], baseline, down(0))] if baseline else []
    bars: list[Span] = []
    if baseline:
        canvas.circle(baseline, down(0), 5.5, FAINT, "white")
    for each, x in zip(placed, places, strict=True):
        assert each.placed
        y, colour = down(each.placed.delta), COLOURS.get(each.status, FAINT)
        canvas.point(x, y, list(map(down, each.placed.ci)), colour, each.label == _marked(decision))
        points.append((names[each.label], x, y))
        top, bottom = sorted(round(down(end)) for end in each.placed.ci)
        bars += [(x - 3, x + 3, along) for along in range(top, bottom, 10)]
    _draw_names(canvas, points, bars)


def _draw_names(canvas: _Canvas, points: Sequence[tuple[str, float, float]], bars: list[Span]) -> None:
    """Put each name beside its point, or as near above or below as there is room."""
    taken = [(x - 8, x + 8, y) for _, x, y in points] + bars
    for name, x, y in points:
        name = excerpt(name, 18).replace("…", "...")
        width = canvas.draw.textlength(name, font_size=14 * SCALE) / SCALE
        spots = [
            (left, y + lift) for lift in (-11, 11, -26, 26, -41, 41) for left in (x + 13, x - 13 - width)
        ]
        free = (
            (left, top)
            for left, top in spots
            if LEFT < left < WIDTH - width
            if not any(
                left < end and start < left + width and abs(top - other) < 15 for start, end, other in taken
            )
        )
        left, top = next(free, spots[0])
        taken.append((left, left + width, top))
        canvas.text(left, top, name, 14, TEXT)


def _draw_drift(
    canvas: _Canvas, decision: Decision, placed: Sequence[CandidateResult], places: Sequence[float]
) -> None:
    values = [value for each in placed if each.kl is not None for value in (each.kl, *(each.kl_ci or ()))]
    powers = [math.log10(max(value, LEAST_DRIFT)) for value in values]
    low = math.floor(min(powers, default=0))
    high = max(math.ceil(max(powers, default=0)), low + 1)

    def down(kl: float) -> float:
        return DRIFT_HEIGHT * (high - math.log10(max(kl, LEAST_DRIFT))) / (high - low)

    ticks = [(down(10**power), f"{10**power:.{max(-power, 0)}f}") for power in range(low, high + 1) if values]
    _draw_axis(canvas, DRIFT_TOP, "Drift: KL in nats a token" if values else "Drift was not measured", ticks)
    for each, x in zip(placed, places, strict=True):
        if each.kl is not None:
            y, *interval = (DRIFT_TOP + down(value) for value in (each.kl, *(each.kl_ci or ())))
            canvas.point(x, y, interval, COLOURS.get(each.status, FAINT), each.label == _marked(decision))


def _draw_axis(canvas: _Canvas, top: float, title: str, ticks: Sequence[tuple[float, str]]) -> None:
    canvas.text(LEFT, top - 16, title, 14, TEXT)
    for y, text in ticks:
        canvas.line(LEFT, top + y, RIGHT, top + y)
        canvas.text(LEFT - 8, top + y, text, anchor="rm")


def _draw_words(canvas: _Canvas, decision: Decision, placed: Sequence[CandidateResult]) -> None:
    headline = f"{decision.pick} may ship" if decision.pick else "No candidate may ship"
    if decision.best_fit not in (None, decision.pick, decision.baseline):
        headline = f"{decision.best_fit} is the best that fits in {n.limit(decision.fit_bytes)}"
    model = f"{decision.model}: " if decision.model and decision.model.isascii() else ""
    canvas.text(LEFT, 32, excerpt(model + headline, 70).replace("…", "..."), 22, TEXT)
    x = float(LEFT)
    for status in (status for status in COLOURS if any(each.status == status for each in placed)):
        canvas.circle(x + 5, 61, 5, COLOURS[status], COLOURS[status])
        canvas.text(x + 16, 61, status)
        x += 100
    canvas.text(x, 61, f"The dashed line is the margin of {decision.margin * 100:g} points.")
    cases = min(each.placed.pairs for each in placed if each.placed)
    canvas.text(
        LEFT, HEIGHT - 22, f"{cases:,} cases each. Bars are 95% intervals. Measured with pytest-shiftedx.", 12
    )
