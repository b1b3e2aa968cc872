"""The checks for a loss that the mean score would hide: in a lane, in a family or in a critical case.

With trials, a critical case has regressed once its pass rate falls by 0.8, and under sampling both sides need
two trials.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from pytest_shiftedx.analysis.arms import distinct_draws
from pytest_shiftedx.analysis.may_ship import loses_too_much
from pytest_shiftedx.analysis.paired.faults import fault_checks
from pytest_shiftedx.analysis.paired.fixed import FixedTest
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, differences_of, scores_of
from pytest_shiftedx.analysis.statistics import collapse_chance, mean_difference, sign_flip_tails
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import SERVER_FAULTS
from pytest_shiftedx.records.summary import Obstacle, ObstacleKind
from pytest_shiftedx.text import excerpt, listed

# The chance that a lane of equal arms shows a loss, which the lanes share. Where a run may stop at any case,
# the test that stops it has most of that, and a lane is tested while it runs and once it is whole.
LANES_ALPHA = 0.025
RUNNING_ALPHA, WHOLE_ALPHA = 0.001, 0.004
# The same for a collapse. The lanes share it, and so do the families.
COLLAPSE_ALPHA = 0.002
# Under greedy decoding, losing every one of so many observations is always a collapse.
FEWEST_ALL_LOST = 5
FEWEST_PASSES_LOST = 4
CRITICAL_FALL = Fraction(4, 5)


@dataclass(frozen=True)
class GradedLane:
    """The cases of one lane that both arms graded."""

    name: str
    pairs: list[Pair]
    sampled: bool
    is_whole: bool
    """Whether these are all of its cases. A lane that a sequential test draws from never is."""
    own: bool = False
    """Whether the cases, and so their critical marks, are the user's."""
    void: bool = False
    is_drawn: bool = False
    is_pool: bool = False
    """Whether it can have as many cases of a family as it takes."""
    unasked: Mapping[str, int] = field(default_factory=dict)
    """How many planned cases of each family are in no pair."""


def losses(lanes: Sequence[GradedLane], limits: Limits) -> Iterator[Obstacle]:
    yield from fault_checks([pair for lane in lanes for pair in lane.pairs])
    for kind, text in _losses(lanes, limits):
        yield Obstacle(kind=kind, text=text, rejects=True)


def _losses(lanes: Sequence[GradedLane], limits: Limits) -> Iterator[tuple[ObstacleKind, str]]:
    families = {lane.name: by_family(lane.pairs) for lane in lanes}
    count = sum(map(len, families.values()))
    for lane in lanes:
        if not _has_loss(lane.pairs):
            continue
        if critical := [pair.case_id for pair in critical_flips(lane.pairs) if repeats(pair, lane.sampled)]:
            yield "own-critical" if lane.own else "critical", f"a critical case regressed: {listed(critical)}"
        passes = sum(any(row.passed for row in pair.baseline) for pair in lane.pairs)
        is_at_zero = not any(row.passed for pair in lane.pairs for row in pair.candidate)
        if has_regressed(lane, lanes, limits):
            yield "regressed", f"{lane.name} {fall(lane.pairs, lane)}"
        elif is_at_zero and passes >= FEWEST_PASSES_LOST and not lane.sampled:
            yield "lane-at-zero", f"{lane.name} {fall(lane.pairs, lane)}"
        elif _has_collapsed(lane.pairs, len(lanes), lane.sampled):
            yield "collapse", f"{lane.name} {fall(lane.pairs, lane)}"
        for family, pairs in families[lane.name].items():
            if len(pairs) < len(lane.pairs) and not is_at_zero and _has_collapsed(pairs, count, lane.sampled):
                yield "collapse", f"the family {excerpt(family)} of {lane.name} {fall(pairs, lane)}"


def has_regressed(lane: GradedLane, lanes: Sequence[GradedLane], limits: Limits) -> bool:
    """Whether one of the lanes shows a loss on its own evidence, with an estimate past the margin."""
    differences = differences_of(lane.pairs)
    if not loses_too_much(True, mean_difference(differences), limits.margin):
        return False
    if not limits.may_stop:
        return FixedTest(differences).shows_loss_in_few(LANES_ALPHA / len(lanes))
    from pytest_shiftedx.analysis.paired.sequential import shows_any_loss  # it needs numpy

    return shows_any_loss(list(map(float, differences.elements())), RUNNING_ALPHA / len(lanes)) or (
        lane.is_whole
        and FixedTest(differences).shows_loss(WHOLE_ALPHA / sum(each.is_whole for each in lanes))
    )


def critical_flips(pairs: list[Pair]) -> list[Pair]:
    lost = (pair for pair in pairs if pair.difference.numerator < 0)
    return [pair for pair in lost if pair.candidate[0].critical or pair.baseline[0].critical]


def repeats(pair: Pair, sampled: bool) -> bool:
    """Whether a case was lost often enough to tell that from sampling, or from one error."""
    has_trials = all(len(distinct_draws(rows)) > 1 for rows in (pair.baseline, pair.candidate))
    may_be_chance = sampled or any(SERVER_FAULTS.intersection(row.faults or ()) for row in pair.candidate)
    return pair.difference <= -CRITICAL_FALL and (has_trials or not may_be_chance)


def _has_loss(pairs: list[Pair], fewest: int = 1) -> bool:
    return sum(pair.difference.numerator < 0 for pair in pairs) >= fewest


def _has_collapsed(pairs: list[Pair], among: int, sampled: bool) -> bool:
    """Whether a lane or a family lost half its score, and more than equal arms do in one of so many."""
    if not _has_loss(pairs, FEWEST_ALL_LOST):  # fewer are within chance
        return False
    before, after = scores_of(pairs)
    if after > before / 2:
        return False
    differences = differences_of(pairs)
    lost_all = differences[Fraction(-1)] == differences.total() >= FEWEST_ALL_LOST
    chance = min(collapse_chance(differences), sign_flip_tails(differences)[0])
    return (lost_all and not sampled) or chance <= COLLAPSE_ALPHA / among


def fall(pairs: list[Pair], lane: GradedLane) -> str:
    if lane.void:
        return f"lost {sum(pair.difference < 0 for pair in pairs)} cases"
    if pairs and all(pair.is_replayed for pair in pairs):
        return f"had {sum(pair.difference < 0 for pair in pairs):,} of {len(pairs):,} turns changed"
    before = [row.passed for pair in pairs for row in pair.baseline]
    after = [row.passed for pair in pairs for row in pair.candidate]
    return f"fell from {before.count(True)}/{len(before)} to {after.count(True)}/{len(after)}"
