"""Lays out the plots of score and of time against the depth of a conversation, for both arms.

As in the other plots, a place is a percentage across, and in pixels down.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.page.plots import Tick, round_values
from pytest_shiftedx.report.page.ranking import Candidate, Ranking

HEIGHT, INSET = 140, 8
Points = list[tuple[float, float]]


@dataclass(frozen=True)
class DepthPlot:
    title: str
    across: list[Tick]
    down: list[Tick]
    baseline: Points
    candidate: Points
    height: int = HEIGHT


def depth_plots(ranking: Ranking) -> list[tuple[Candidate, list[DepthPlot]]]:
    found = []
    for candidate in ranking.candidates:
        if depths := [
            each for each in (candidate.comparison.depths if candidate.comparison else []) if each.pairs
        ]:
            tokens = [each.tokens for each in depths]
            scores = [(each.baseline_score, each.candidate_score) for each in depths]
            seconds = [(each.baseline_seconds_per_turn, each.seconds_per_turn) for each in depths]
            plots = [_plot("Score", tokens, scores, 1, "{:.0%}".format)]
            if longest := max(value or 0 for both in seconds for value in both):
                plots.append(_plot("Seconds a turn", tokens, seconds, longest * 1.15, "{:g}".format))
            found.append((candidate, plots))
    return found


def _plot(
    title: str,
    tokens: Sequence[int],
    values: Sequence[tuple[float | None, float | None]],
    top: float,
    written: Callable[[float], str],
) -> DepthPlot:
    """The axis of tokens is logarithmic, since each depth is four times the last."""
    width = math.log(tokens[-1] / tokens[0])
    places = [round(12 + 76 * math.log(each / tokens[0]) / width, 2) if width else 50 for each in tokens]

    def down(value: float) -> float:
        return round(INSET + (HEIGHT - 2 * INSET) * (1 - value / top), 1)

    baseline, candidate = (
        [(x, down(value)) for x, value in zip(places, arm, strict=True) if value is not None]
        for arm in zip(*values, strict=True)
    )
    ticks = [(down(value), written(value)) for value in round_values(0, top) if 0 <= value <= top]
    return DepthPlot(title, list(zip(places, map(n.count, tokens), strict=True)), ticks, baseline, candidate)
