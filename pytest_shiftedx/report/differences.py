"""The tables of how a candidate differs from its baseline."""

import math
from collections.abc import Iterator

from pytest_shiftedx.records.summary import Comparison, LaneComparison, Paired, Summary
from pytest_shiftedx.report import numbers as n
from pytest_shiftedx.report.tables import (
    Axis,
    Cell,
    Line,
    Table,
    Tone,
    labelled,
    marked_name,
    surface_of,
    tabulate,
)

VERDICT_TONES: dict[str, Tone] = {"regressed": "bad", "non-inferior": "good", "inconclusive": "warn"}


def surfaces_of(summary: Summary, baseline: str, candidate: str) -> str:
    old, new = surface_of(summary.arm(baseline)), surface_of(summary.arm(candidate))
    return old if old == new else f"{new} against {old}"


def by_lane(summary: Summary) -> Iterator[tuple[dict[str, str], Comparison, LaneComparison]]:
    for name in dict.fromkeys(name for comparison in summary.comparisons for name in comparison.lanes):
        for comparison in summary.comparisons:
            if lane := comparison.lanes.get(name):
                keys = {
                    "Lane": name,
                    "Candidate": marked_name(summary.arm(comparison.candidate)),
                    "Baseline": marked_name(summary.arm(lane.baseline)),
                    "Surface": surfaces_of(summary, lane.baseline, comparison.candidate),
                }
                yield keys, comparison, lane


def delta_tables(summary: Summary) -> list[Table]:
    # Pairs without a delta were measured, not graded.
    graded = [(keys, each, lane) for keys, each, lane in by_lane(summary) if lane.ci or not lane.pairs]
    ends = [end for _, comparison, lane in graded for end in (*(lane.ci or ()), -comparison.margin)]
    axis = Axis.around(0, ends)
    lines = [
        Line(keys, _delta(lane, axis, comparison.margin), list(_remarks(summary, comparison, keys["Lane"])))
        for keys, comparison, lane in graded
    ]
    legend = (
        "Candidate minus baseline, in percentage points, on the cases that both graded. "
        "The solid line is no change, and the dashed line the margin. p is exact and two-sided."
    )
    return tabulate("Paired accuracy", lines, legend=legend)


def _delta(lane: LaneComparison, axis: Axis, margin: float) -> dict[str, Cell | str]:
    tone = "bad" if lane.void else VERDICT_TONES[lane.verdict]
    return {
        "Verdict": Cell("void" if lane.void else lane.verdict, tone),
        "Points": n.points(lane.delta),
        "95% interval": Cell(n.span(lane.ci, n.points), plot=axis.plot(lane.delta, lane.ci, -margin)),
        "p": n.p_value(lane.p_value),
        "Pairs": n.count(lane.pairs),
    }


def _remarks(summary: Summary, comparison: Comparison, name: str) -> Iterator[str]:
    lane = comparison.lanes[name]
    old, new = lane.baseline_side, lane.candidate_side
    if old.accuracy is not None and new.accuracy is not None:
        yield f"from {n.percent(old.accuracy)} to {n.percent(new.accuracy)}"
        yield f"{len(lane.improvements):,} improved, {len(lane.regressions):,} regressed"
    elif lane.void and lane.pairs:
        yield f"no score, but {len(lane.regressions):,} regressed"
    if lane.identical_outputs is not None:
        yield f"{lane.identical_outputs:,} identical"
    if lane.critical_regressions:
        yield f"{len(lane.critical_regressions):,} critical"
    if (
        lane.verdict == "inconclusive"
        and lane.ci
        and lane.ci[1] < 0
        and not (lane.void or comparison.sequential)
    ):
        yield "points to a loss, but too few cases changed to be sure"
    if lane.observations != lane.pairs:
        yield n.counted(lane.observations, "group")
    if lane.empty_replies:
        yield f"{lane.empty_replies:,} empty in the candidate alone"
    if lane.partial or lane.unpaired:
        yield "partial" + (f": {lane.unpaired:,} unpaired" if lane.unpaired else "")
    if old.errors or new.errors:
        yield f"errors: {old.errors:,} in the baseline, {new.errors:,} in the candidate"
    scores = [summary.arm(arm).lanes.get(name) for arm in (lane.baseline, comparison.candidate)]
    if lane.pairs and any(score and score.traits.expects_tool_calls for score in scores):
        counts = (n.count(side.tool_call_messages) or "unknown" for side in (old, new))
        yield f"tool_call_messages from {' to '.join(counts)}"
    yield labelled("ECE {} (self-reported)", n.ece(lane.ece_delta, "+"))


def speed_tables(summary: Summary) -> list[Table]:
    timed = [
        (keys, comparison, lane)
        for keys, comparison, lane in by_lane(summary)
        if lane.speed_ratio or lane.prefill_ratio or lane.wall_ratio or lane.unlike_timings
    ]
    ends = [
        end for _, each, lane in timed for end in (lane.speed_ratio, *(lane.speed_ci or ()), each.min_speedup)
    ]
    axis = Axis.around(0, map(_log, ends))
    lines = [
        Line(keys, _speed(lane, axis, comparison.min_speedup), list(_timings(lane)))
        for keys, comparison, lane in timed
    ]
    legend = (
        "Geometric means of paired ratios. Above 1, and right of the solid line, the candidate is faster."
    )
    return tabulate("Paired speed", lines, legend=legend)


def _log(ratio: float | None) -> float | None:
    return math.log(ratio) if ratio else None


def _speed(lane: Paired, axis: Axis, threshold: float | None) -> dict[str, Cell | str]:
    interval = lane.speed_ci and (math.log(lane.speed_ci[0]), math.log(lane.speed_ci[1]))
    plot = axis.plot(_log(lane.speed_ratio), interval, _log(threshold))
    return {
        "Decode": n.ratio(lane.speed_ratio),
        "95% interval": Cell(n.span(lane.speed_ci, n.ratio), plot=plot),
        "Prefill": n.ratio(lane.prefill_ratio),
        "Wall": n.ratio(lane.wall_ratio),
    }


def _timings(lane: LaneComparison) -> Iterator[str]:
    old, new = lane.baseline_side, lane.candidate_side
    for name, before, after in (("p50", old.p50_ms, new.p50_ms), ("p95", old.p95_ms, new.p95_ms)):
        if before is not None and after is not None:
            yield f"{name} from {n.span((before, after), n.duration)}"
    if lane.marked_timings:
        yield f"{lane.marked_timings:,} warm or concurrent in both arms"
    if lane.unlike_timings:
        yield f"{lane.unlike_timings:,} left out as unlike timings"
