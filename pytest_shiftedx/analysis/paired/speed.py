"""Paired speed ratios, and whether they show a speed-up. Only like timings are set against each other."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise
from statistics import fmean, median

from pytest_shiftedx.analysis.arms import Arm
from pytest_shiftedx.analysis.paired.pairs import Pair, observations_of, pass_rate
from pytest_shiftedx.analysis.scores.performance import is_warm
from pytest_shiftedx.analysis.statistics import bootstrap
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.records.summary import Comparison, Interval, Paired

# Whether the cache was warm, and how many workers shared the server.
Conditions = tuple[bool, int]
COLD_AND_ALONE: Conditions = (False, 1)
# For each observation, the logarithms of its cases' ratios.
Logs = list[list[float]]
# A ratio that is this many times the median, or as far below it, is put down to a pause, if it is rare.
PAUSE_FACTOR = 2
PAUSE_SHARE = 0.05
FEWEST_FOR_A_PAUSE = 8
# Answers count as taking longer once they do by more than this share, and by more than a network's jitter.
WALL_TOLERANCE = 0.05
JITTER_MS = 20
# Load and heat may have changed over a longer pause than this.
LONGEST_PAUSE = timedelta(minutes=30)
# Quants differ in the size of the embeddings, which stay on the CPU.
LIKE_PLACEMENT = 0.1


class Sittings:
    """Tells which timings of two arms can be set against each other.

    A sitting ends with a long pause, and with each `compare` command. Unlike placements share none.
    """

    def __init__(self, baseline: Arm, candidate: Arm) -> None:
        rows = (row for arm in (baseline, candidate) for row in arm.all_rows)
        spans = sorted((row.started_at, row.ended_at or row.started_at) for row in rows if row.started_at)
        starts = [start for (_, end), (start, _) in pairwise(spans) if start - end > LONGEST_PAUSE]
        self._starts = sorted([*starts, *(each for run in candidate.manifests for each in run.commands)])
        shares = [
            arm.manifests[0].server.gpu_share if arm.manifests else None for arm in (baseline, candidate)
        ]
        known = [share for share in shares if share is not None]
        self.placements = known if len(known) == 2 and abs(known[0] - known[1]) > LIKE_PLACEMENT else None
        """Each arm's share on a GPU, if they are unlike."""

    def share(self, pair: Pair) -> bool:
        before, after = (
            {row.started_at and bisect_right(self._starts, row.started_at) for row in rows}
            for rows in (pair.baseline, pair.candidate)
        )
        return bool(before & after) and not self.placements


@dataclass
class Speeds:
    """The timings of some pairs. Ratios are of speeds, candidate over baseline."""

    decode: Logs = field(default_factory=list)
    prefill: Logs = field(default_factory=list)
    wall: Logs = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    tokens: list[tuple[float, float]] = field(default_factory=list)
    seconds: list[tuple[float, float]] = field(default_factory=list)
    passes: list[tuple[float, float]] = field(default_factory=list)
    """The baseline's and the candidate's, for each case. `passes` has the cases that `seconds` has."""


def speeds_of(pairs: Iterable[Pair], sittings: Sittings | None = None) -> Speeds:
    speeds = Speeds()
    for group in observations_of(pairs):
        for logs in (speeds.decode, speeds.prefill, speeds.wall):
            logs.append([])
        for pair in group:
            _add(speeds, pair, sittings is None or sittings.share(pair))
    return speeds


def _add(speeds: Speeds, pair: Pair, is_close: bool) -> None:
    if any(row.response and row.response.trace for row in pair.candidate):  # being forced is not writing
        return
    speeds.counts["pairs"] += 1
    if any(map(is_empty, pair.baseline + pair.candidate)):  # saying nothing is quick
        speeds.counts["empty"] += not any(map(is_empty, pair.baseline))
        return
    counts = [
        _values([row.telemetry for row in rows], "completion_tokens")
        for rows in (pair.baseline, pair.candidate)
    ]
    if all(counts):
        speeds.tokens.append((fmean(counts[0]), fmean(counts[1])))
    if not is_close:
        speeds.counts["apart"] += 1
        return
    old, new = grouped(pair.baseline, conditions_of), grouped(pair.candidate, conditions_of)
    cleanest = min(old.keys() & new.keys(), default=None)
    if cleanest is None:
        speeds.counts["unlike"] += 1
        return
    before, after = ([row.telemetry for row in side[cleanest]] for side in (old, new))
    speeds.counts["marked"] += cleanest != COLD_AND_ALONE
    speeds.counts["cache unknown"] += any(_cache_is_unknown(each) for each in before + after)
    speeds.decode[-1] += _log_ratio(before, after, "decode_tok_s", "server_decode_tok_s")
    speeds.prefill[-1] += _log_ratio(before, after, "prefill_tok_s", "server_prefill_tok_s")
    speeds.wall[-1] += (wall := _log_ratio(after, before, "wall_s"))  # less time is more speed
    if wall and pair.baseline[0].passed is not None:
        speeds.seconds.append((fmean(_values(before, "wall_s")), fmean(_values(after, "wall_s"))))
        speeds.passes.append((pass_rate(pair.baseline), pass_rate(pair.candidate)))


def is_empty(row: Row) -> bool:
    reply = row.response
    return bool(
        reply and not (reply.trace or (reply.content or "").strip() or reply.reasoning or reply.tool_calls)
    )


def _cache_is_unknown(timing: Telemetry) -> bool:
    return timing.cached_tokens is None and timing.warm_cache is None


def set_speeds(figures: Paired, lanes: Sequence[Speeds]) -> None:
    decode = [logs for lane in lanes for logs in lane.decode]
    counts = sum((lane.counts for lane in lanes), Counter[str]())
    figures.speed_pairs = sum(map(len, decode))
    figures.speed_ratio, figures.speed_ci = _with_interval(decode)
    figures.prefill_ratio, figures.prefill_ci = _with_interval(
        [logs for lane in lanes for logs in lane.prefill]
    )
    figures.wall_ratio, figures.wall_ci = _with_interval([logs for lane in lanes for logs in lane.wall])
    figures.token_ratio = _ratio_of_totals([both for lane in lanes for both in lane.tokens])
    seconds = _ratio_of_totals([both for lane in lanes for both in lane.seconds])
    passes = _ratio_of_totals([both for lane in lanes for both in lane.passes])
    figures.time_to_correct_ratio = _exp(math.log(seconds) - math.log(passes)) if seconds and passes else None
    figures.untimed_pairs = counts["pairs"] - counts["apart"] - figures.speed_pairs
    figures.empty_replies = counts["empty"]
    figures.marked_timings = counts["marked"]
    figures.unlike_timings = counts["unlike"] + counts["apart"]


def speed_notes(comparison: Comparison, lanes: Sequence[Speeds], sittings: Sittings) -> Iterator[str]:
    if shares := sittings.placements:
        yield f"No speed ratio: {shares[0]:.0%} of the baseline lay on a GPU, and {shares[1]:.0%} of this."
    elif count := sum(lane.counts["apart"] for lane in lanes):
        yield f"Left out of the speed ratios as timed far apart: {count} of the cases."
    if count := sum(lane.counts["unlike"] for lane in lanes):
        yield (
            f"Left out of the speed ratios as unlike timings: {count} of the cases. "
            "One arm had a warm cache, or another number of workers."
        )
    if count := comparison.marked_timings:
        yield f"Timed with a warm cache or under contention in both arms: {count} of the cases."
    if comparison.wall_ratio and any(lane.counts["cache unknown"] for lane in lanes):
        yield "A server does not report its cache, which may be behind the prefill and wall ratios."


def check_speed(comparison: Comparison, least: float) -> tuple[bool | None, str]:
    """Say whether the candidate is shown to be so much faster. None means that the timings cannot tell."""
    ratio, interval = comparison.speed_ratio, comparison.speed_ci
    unmet = f"the speed threshold of {least:g}x is not met"
    if ratio is None:
        return None, f"{unmet}: no case has like decode timings in both arms, taken close together"
    found = f"decode speed is {ratio:.3f}x the baseline's"
    if ratio < least:
        return False, f"{found}, short of {least:g}x"
    if missing := sum(lane.missing for lane in comparison.lanes.values()):
        return None, f"{unmet}: {missing:,} of the cases did not finish"
    if comparison.empty_replies:
        return False, f"{unmet}: {comparison.empty_replies:,} of the candidate's replies are empty"
    if comparison.speed_pairs <= comparison.untimed_pairs:
        pairs = comparison.speed_pairs + comparison.untimed_pairs
        return None, f"{unmet}: only {comparison.speed_pairs:,} of {pairs:,} pairs have like decode timings"
    if interval is None:
        return None, f"{unmet}: one timed case gives no interval"
    if interval[0] <= 1 and interval[0] < least:
        return None, f"{found}, but its interval reaches down to {interval[0]:.2f}x"
    # A threshold under 1 allows a slower candidate.
    slowest = min(least, 1) * (1 - WALL_TOLERANCE)
    if comparison.token_ratio and ratio / comparison.token_ratio < slowest:
        return False, f"{found}, but answers take longer: they have {comparison.token_ratio:.2f}x the tokens"
    waits = (
        (lane.candidate_side.p50_ms or 0) - (lane.baseline_side.p50_ms or 0)
        for lane in comparison.lanes.values()
    )
    if (
        comparison.wall_ratio
        and comparison.wall_ci
        and comparison.wall_ci[1] < slowest
        and max(waits) > JITTER_MS
    ):
        return False, f"{found}, but answers take {1 / comparison.wall_ratio:.2f}x as long"
    return True, f"{found}, at least {least:g}x"


def conditions_of(row: Row) -> Conditions:
    return is_warm(row.telemetry), row.telemetry.workers or 1 + row.telemetry.contended


def _log_ratio(baseline: list[Telemetry], candidate: list[Telemetry], *measures: str) -> list[float]:
    """Use the first measure that both arms have, if any: our clock is never set against a server's."""
    for measure in measures:
        if (before := _values(baseline, measure)) and (after := _values(candidate, measure)):
            return [fmean(map(math.log, after)) - fmean(map(math.log, before))]
    return []


def _values(timings: Iterable[Telemetry], measure: str) -> list[float]:
    return [value for each in timings if (value := getattr(each, measure))]


def _ratio_of_totals(cases: Sequence[tuple[float, float]]) -> float | None:
    before, after = (math.fsum(case[side] for case in cases) for side in (0, 1))
    return _exp(math.log(after) - math.log(before)) if before and after else None


def geometric_mean(observations: Logs) -> float | None:
    logs = [log for logs in observations for log in logs]
    return _exp(fmean(logs)) if logs else None


def _with_interval(observations: Logs) -> tuple[float | None, Interval | None]:
    low, high = _usual_range([log for logs in observations for log in logs])
    clipped = [[min(max(log, low), high) for log in logs] for logs in observations if logs]
    ends = bootstrap([(math.fsum(logs), len(logs)) for logs in clipped])
    return geometric_mean(clipped), ends and (_exp(ends[0]), _exp(ends[1]))


def _usual_range(logs: list[float]) -> Interval:
    """Return the range that a rare outlier is pulled into, so that one pause does not move the mean."""
    if len(logs) >= FEWEST_FOR_A_PAUSE:
        middle = median(logs)
        usual = [log for log in logs if abs(log - middle) < math.log(PAUSE_FACTOR)]
        if len(logs) - len(usual) <= max(1, PAUSE_SHARE * len(logs)):
            return min(usual), max(usual)
    return -math.inf, math.inf


def _exp(log: float) -> float:
    """Rounded, so that 44 against 40 tokens a second meets a threshold of 1.1."""
    return float(f"{math.exp(min(max(log, -700), 700)):.12g}")
