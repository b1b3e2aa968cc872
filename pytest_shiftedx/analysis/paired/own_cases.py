"""The checks on the user's own cases, which are too few for a test of the mean and matter the most.

A case that flips may only be a borderline one. So it is asked again of both arms, sampled, and the checks go
by what is lost in those repeats.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_shiftedx.analysis.arms import case_key, distinct_draws
from pytest_shiftedx.analysis.paired.faults import scored_as
from pytest_shiftedx.analysis.paired.fixed import FixedTest
from pytest_shiftedx.analysis.paired.floors import FEWEST_PASSES, floor_share
from pytest_shiftedx.analysis.paired.losses import CRITICAL_FALL, GradedLane, critical_flips, fall, repeats
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, differences_of, pair_up, pass_rate
from pytest_shiftedx.lanes.registry import OWN_LANE
from pytest_shiftedx.records.decision import OwnScore
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.summary import Obstacle
from pytest_shiftedx.text import excerpt, listed

REPEATS = 8
FEWEST_REPEATS = 4
# A loss in the repeats is firm if it is so many standard errors.
FIRM_Z = 2
# Repeats are sampled, so they cannot excuse a first loss that is less likely than this.
FIRST_LOSS_ALPHA = 0.02


@dataclass(frozen=True)
class _Scope:
    """Some cases, and the net loss among them that a candidate may not reach."""

    name: str
    lane: GradedLane
    pairs: list[Pair]
    limit: float

    @property
    def flips(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.difference]


class OwnCases:
    """`baseline` and `candidate` are each arm's repeats."""

    def __init__(
        self, lanes: Sequence[GradedLane], baseline: list[Row], candidate: list[Row], limits: Limits
    ) -> None:
        keyed = (
            replace(lane, pairs=[pair for pair in lane.pairs if not pair.is_replayed]) if lane.own else lane
            for lane in lanes
        )
        self._lanes, self._limits = [lane for lane in keyed if lane.pairs and not lane.void], limits
        self._rows = baseline, candidate
        scored = [scored_as(row, False) if row.faults else row for row in candidate]  # errors too
        self._repeats = {pair.key: pair for pair in pair_up(baseline, scored, GRADED)}

    def to_repeat(self) -> list[Pair]:
        """Return the flips that a check waits for, whether or not they have been repeated."""
        flips = [pair for _, pair in self._unsure_critical()]
        for scope in self._scopes():
            losses = sum(-pair.difference for pair in scope.flips if pair.difference < 0)
            flips += scope.flips if losses >= scope.limit or not scope.lane.is_drawn else []
        return [pair for pair in dict.fromkeys(flips) if not _has_trials(pair)]

    def checks(self) -> Iterator[Obstacle]:
        how = "" if self._limits.repeats else f"; use compare, or --shiftedx-trials={REPEATS} for both arms"
        for scope in self._scopes():
            settled = list(map(self._settled, scope.flips))
            found = f"{scope.name} {fall(scope.pairs, scope.lane)}"
            is_lost = sum(-pair.difference for pair in scope.flips) >= scope.limit
            if None not in settled and _is_firm_loss(list(filter(None, settled)), scope.limit):
                text = f"{found}, and repeats bear that out: {listed(self._lost(scope.pairs), 3)}"
                yield Obstacle(kind="own-cases", text=text, rejects=True)
            elif is_lost and None in settled:
                yield Obstacle(kind="unrepeated", text=f"{found}, and no repeats tell that from chance{how}")
            elif is_lost and FixedTest(differences_of(scope.pairs)).shows_loss(FIRST_LOSS_ALPHA):
                text = f"{found}, which is too much for chance, though sampled repeats do not bear it out"
                yield Obstacle(kind="own-cases", text=text)
        for name in self.too_few():
            yield Obstacle(
                kind="unrepeated", text=f"the cases of {name} that are not yet asked could hide a loss"
            )
        for lane, pair in self._unsure_critical():
            if (again := self._settled(pair)) is None:
                text = f"the critical case {excerpt(pair.case_id)} was lost, perhaps by chance{how}"
                yield Obstacle(kind="unrepeated", text=text)
            elif again.difference <= -CRITICAL_FALL:
                text = f"a critical case regressed: {excerpt(pair.case_id)}"
                yield Obstacle(kind="own-critical" if lane.own else "critical", text=text, rejects=True)
        if self._limits.repeats and (
            waiting := {each.case_id for side in (0, 1) for each in self.waiting(side)}
        ):
            text = f"cases that flipped are yet to be repeated: {listed(sorted(waiting), 3)}"
            yield Obstacle(kind="unrepeated", text=text)

    def too_few(self) -> list[str]:
        """Return the lanes of which only a sample was asked, and one that leaves room for a loss."""
        samples = (each for each in self._lanes if each.own and each.is_whole and any(each.unasked.values()))
        margin = self._limits.margin
        return [
            each.name
            for each in samples
            if not FixedTest(differences_of(each.pairs)).change(margin).is_within_margin
        ]

    def waiting(self, side: int) -> list[Pair]:
        """Return the flips that the baseline, which is side 0, or the candidate has yet to repeat."""
        counts = Counter(map(case_key, self._rows[side]))
        return [each for each in self.to_repeat() if counts[each.key] < REPEATS]

    def score(self) -> OwnScore | None:
        if not (pairs := [pair for lane in self._lanes if lane.own for pair in lane.pairs]):
            return None
        return OwnScore(
            cases=len(pairs),
            baseline=sum(pass_rate(pair.baseline) for pair in pairs),
            candidate=sum(pass_rate(pair.candidate) for pair in pairs),
            repeated=sum(bool(pair.difference and self._settled(pair)) for pair in pairs),
            lost=self._lost(pairs),
        )

    def _lost(self, pairs: list[Pair]) -> list[str]:
        settled = (self._settled(pair) for pair in pairs if pair.difference)
        return [pair.case_id for pair in settled if pair and _is_firm_loss([pair], 0)]

    def _settled(self, pair: Pair) -> Pair | None:
        again = self._repeats.get(pair.key, pair)
        return again if _has_trials(again) else None

    def _scopes(self) -> Iterator[_Scope]:
        """Cases that are the test itself are judged by it, and a family with cases to spare by its floor."""
        margin = self._limits.margin
        for lane in (each for each in self._lanes if each.own):
            if lane.is_whole and (self._limits.sequential or len(self._lanes) > 1):
                name = "your cases" if lane.name == OWN_LANE else lane.name
                yield _Scope(name, lane, lane.pairs, margin * len(lane.pairs) + 1e-9)
            for family, pairs in by_family(lane.pairs).items():
                passes = sum(pass_rate(pair.baseline) for pair in pairs)
                if passes >= FEWEST_PASSES and not lane.unasked.get(family) and len(pairs) < len(lane.pairs):
                    limit = (1 - floor_share(margin)) * passes - 1e-9
                    yield _Scope(f"the family {excerpt(family)} of {lane.name}", lane, pairs, limit)

    def _unsure_critical(self) -> Iterator[tuple[GradedLane, Pair]]:
        for lane in self._lanes:
            for pair in critical_flips(lane.pairs):
                if pair.difference <= -CRITICAL_FALL and not repeats(pair, lane.sampled):
                    yield lane, pair


def _has_trials(pair: Pair) -> bool:
    return all(len(distinct_draws(rows)) >= FEWEST_REPEATS for rows in (pair.baseline, pair.candidate))


def _is_firm_loss(pairs: list[Pair], limit: float) -> bool:
    loss, variance = float(sum(-pair.difference for pair in pairs)), 0.0
    for pair in pairs:
        rate = pass_rate(pair.baseline + pair.candidate)
        variance += rate * (1 - rate) * (1 / len(pair.baseline) + 1 / len(pair.candidate))
    return loss >= limit and loss > FIRM_Z * math.sqrt(variance)
