"""The checks on conversations: a floor at each depth, and a test of each way of asking.

Turns of one conversation share its luck, so m of them count as m / (1 + (m - 1) r) independent ones, where r
is their correlation. With that weight, the evidence is a mixture of bets, as in the sequential test, and may
be looked at after every conversation.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from statistics import fmean, median
from typing import TypeVar

from pytest_shiftedx.analysis.paired.draws import Answers, Key, key_of
from pytest_shiftedx.analysis.paired.drift import drift_of
from pytest_shiftedx.analysis.paired.faults import BETS, described, scored_as
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, pass_rate
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.conversation import (
    AT_ONCE,
    COLD,
    CONDITIONS,
    FIRST_CONVERSATIONS,
    MOST_CONVERSATIONS,
    DepthResult,
    Reach,
    cold_twin,
)
from pytest_shiftedx.records.manifest import Limits, PlannedCase
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.summary import Obstacle
from pytest_shiftedx.text import excerpt, listed

# The least that is assumed. To clear a depth, its own turns' is taken where that is higher.
CORRELATION = 0.15
# A depth's margin is so much wider than the test's, or than the default one.
WIDER_MARGIN, DEFAULT_MARGIN = 0.15, 0.05
FLOOR_ALPHA, LOSS_ALPHA = 0.04, 0.004
FLOOR_BETS = ((0.4, 0.2), (0.7, 0.5), (0.9, 0.3))
LEAST_BASELINE = 0.5
# One family of turns may lose this share at one depth.
FAMILY_MARGIN = 0.5
# A depth is reached if the server counts this share of it. The rest is room for the reply.
LEAST_COUNTED = 0.6
FEWEST_TO_REJECT, MOST_TWINS = 3, 3

Values = Sequence[Sequence[float]]
AnyScope = TypeVar("AnyScope", bound="Scope")


def depth_margin(margin: float) -> float:
    return round(min(max(margin, DEFAULT_MARGIN) + WIDER_MARGIN, 0.95), 9)


@dataclass(frozen=True)
class Scope:
    """Turns that are judged together: those of a depth, of one family there, or of one way of asking."""

    name: str
    cases: list[list[PlannedCase]]
    """By conversation."""
    baseline: Answers
    candidate: Answers
    fewest: int
    """The conversations that must be asked."""
    margin: float
    """More are asked while the net loss is past this."""
    least_loss: float
    """A loss that is shown rejects if it is past this."""
    depth: int | None = None

    @cached_property
    def keys(self) -> list[list[Key]]:
        return [list(map(key_of, group)) for group in self.cases]

    @cached_property
    def answered(self) -> int:
        """How many conversations both arms have answered, from the first."""
        return sum(1 for _ in takewhile(self._is_answered, self.keys))

    def _is_answered(self, keys: list[Key]) -> bool:
        if not (self.baseline.has_all(keys) and self.candidate.has_all(keys)):
            return False
        return all(row.outcome != "error" for key in keys for row in self.candidate.rows[key])

    @cached_property
    def groups(self) -> list[list[Pair]]:
        whole = filter(self._is_answered, self.keys)
        return list(filter(None, (list(filter(None, map(self._pair, keys))) for keys in whole)))

    def _pair(self, key: Key) -> Pair | None:
        """What the candidate alone refuses is lost, but no server has to take several requests at once."""
        before = [row for row in self.baseline.rows[key] if row.outcome in GRADED]
        after = [
            row if row.outcome in GRADED else scored_as(row, False)
            for row in self.candidate.rows[key]
            if row.outcome in GRADED or row.family != AT_ONCE
        ]
        return Pair(before, after) if before and after else None

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for group in self.groups for pair in group]

    @cached_property
    def changes(self) -> Values:
        return [[float(pair.difference) for pair in group] for group in self.groups]

    @cached_property
    def fault_changes(self) -> Values:
        """Like the changes in score, these are below zero where the candidate does worse."""
        return [[_faulty(pair.baseline) - _faulty(pair.candidate) for pair in group] for group in self.groups]

    @cached_property
    def baseline_score(self) -> float:
        """An error of the baseline's may be scored as a tie, but is no pass here."""
        passes = [row.passed and not row.faults for pair in self.pairs for row in pair.baseline]
        return fmean(map(bool, passes)) if passes else 0

    @property
    def is_open(self) -> bool:
        loss = -min(_mean(self.changes), _mean(self.fault_changes))
        return self.answered < self.fewest or loss > self.margin + 1e-9

    @property
    def wants_more(self) -> bool:
        """A way of asking is cheap, so even one more faulty reply than the baseline's is followed up."""
        has_faults = self.depth is None and _mean(self.fault_changes) < 0
        return (self.is_open or has_faults) and self.answered < MOST_CONVERSATIONS

    @cached_property
    def rejects(self) -> bool:
        if len(self.groups) < FEWEST_TO_REJECT:
            return False
        is_lost = _mean(self.changes) < -self.least_loss - 1e-9 and _shows_loss(self.changes)
        return is_lost or _shows_loss(self.fault_changes)

    def finding(self) -> str:
        """Say what was lost, and how."""
        lost = [pair for pair in self.pairs if pair.difference < 0]
        gained = sum(pair.difference > 0 for pair in self.pairs)
        broken = [row for pair in self.pairs for row in pair.candidate if row.faults]
        text = f"{self.name} it lost {len(lost):,} of {len(self.pairs):,} turns"
        text += f" and gained {gained:,}" if gained else ""
        if _mean(self.fault_changes) < 0:
            count = f"{self.name} {len(broken):,} of its {len(self.pairs):,} replies are faulty"
            return f"{text if 2 * len(lost) > len(broken) else count}; {described(broken)}"
        if len(by_family(self.pairs)) > 1:
            return f"{text}, in {listed(by_family(lost))}"
        reasons = Counter(str(row.reason) for pair in lost for row in pair.candidate if not row.passed)
        return "; ".join([text, *(excerpt(reason, 160) for reason, _ in reasons.most_common(1))])


class Depth(Scope):
    """A depth must also be shown to lose less than its margin, unless it can clear nothing."""

    @cached_property
    def counted(self) -> int | None:
        counts = [count for pair in self.pairs if (count := pair.baseline[0].telemetry.prompt_tokens)]
        return round(median(counts)) if counts else None

    @property
    def untested(self) -> str | None:
        assert self.depth
        if not self.pairs:
            return "the baseline answered no turn"
        if self.counted and self.counted < LEAST_COUNTED * self.depth:
            return f"the baseline's server counts only {self.counted:,} tokens"
        if self.baseline_score < LEAST_BASELINE:
            return f"the baseline passes only {self.baseline_score:.0%} of its turns"
        return None

    @cached_property
    def has_floor(self) -> bool:
        return _refutes(self.changes, -self.margin, correlation_of(self.changes))

    @property
    def is_open(self) -> bool:
        return super().is_open or not (self.untested or self.has_floor)

    def refusal(self) -> str | None:
        """Return why the candidate alone did not take a turn of this depth, if so."""
        for key in (key for keys in self.keys for key in keys if key in self.candidate.rows):
            row = self.candidate.rows[key][0]
            if row.outcome == "skipped" and any(
                each.outcome in GRADED for each in self.baseline.rows.get(key, ())
            ):
                return f"{self.name} {excerpt(row.reason or 'it was skipped', 400)}"
        return None

    def result(self) -> DepthResult:
        assert self.depth
        result = DepthResult(tokens=self.depth, untested=self.untested if self.answered else None)
        if pairs := self.pairs:
            result.pairs, result.conversations, result.prompt_tokens = (
                len(pairs),
                len(self.groups),
                self.counted,
            )
            result.baseline_score = fmean(pass_rate(pair.baseline) for pair in pairs)
            result.candidate_score = fmean(pass_rate(pair.candidate) for pair in pairs)
            result.delta = None if self.rejects else _mean(self.changes)
            result.ci = _lower_end(self.changes), -_lower_end(_negated(self.changes))
            result.baseline_seconds_per_turn = _seconds([row for pair in pairs for row in pair.baseline])
            result.seconds_per_turn = _seconds([row for pair in pairs for row in pair.candidate])
        before, after = (
            [row for keys in self.keys for key in keys for row in arm.rows.get(key, ())]
            for arm in (self.baseline, self.candidate)
        )
        result.kl = drift.kl if (drift := drift_of(before, after)) else None
        return result


class Conversations:
    """One candidate's conversations. `plan` has the cases of the lanes that are judged by depth."""

    def __init__(
        self, plan: Sequence[PlannedCase], baseline: Answers, candidate: Answers, *, limits: Limits
    ) -> None:
        self.plan, self._baseline, self._candidate = plan, baseline, candidate
        self._margin, planned = depth_margin(limits.margin), {case.depth for case in plan if case.depth}
        self._wanted = sorted(planned if limits.depths is None else limits.depths)

        def scope(
            kind: type[AnyScope],
            name: str,
            cases: Iterable[PlannedCase],
            fewest: int,
            depth: int | None = None,
        ) -> AnyScope:
            groups = list(grouped(cases, lambda case: case.group or case.case_id).values())
            fewest = min(fewest, len(groups)) if limits.depths is None else fewest
            return kind(name, groups, baseline, candidate, fewest, self._margin, limits.margin, depth)

        # A loss still counts at a depth that an earlier command chose, if it is within what is needed now.
        depths = sorted({*self._wanted, *(each for each in planned if each < max(self._wanted, default=0))})
        self.depths: list[Depth] = []
        self.scopes: list[Scope] = []
        for depth in depths:
            name, fewest = f"at {depth:,} tokens", FIRST_CONVERSATIONS * (depth in self._wanted)
            turns = [case for case in plan if case.depth == depth and case.family != COLD]
            self.depths.append(scope(Depth, name, turns, fewest, depth))
            self.scopes.append(self.depths[-1])
            for family, cases in grouped(turns, lambda case: case.family).items():
                part = scope(Scope, f"{name}, in {family},", cases, 0, depth)
                self.scopes.append(replace(part, margin=FAMILY_MARGIN, least_loss=FAMILY_MARGIN))
        self.conditions = {
            family: scope(
                Scope,
                f"with {condition.name}",
                [case for case in plan if case.family == family and case.depth in (None, self._wanted[0])],
                condition.first_cases,
            )
            for family, condition in (CONDITIONS.items() if depths else ())
        }
        self.scopes += self.conditions.values()

    def unsettled(self) -> list[Scope]:
        """Return the scopes that want more conversations."""
        return [each for each in self.scopes if each.depth in (None, *self._wanted) and each.wants_more]

    @cached_property
    def failed(self) -> Scope | None:
        """The first that rejects, so the shallowest."""
        return next((each for each in self.scopes if each.rejects), None)

    def checks(self) -> Iterator[Obstacle]:
        if refused := next((each for each in self.depths if each.refusal()), None):
            yield Obstacle(
                kind="window", text=f"{self._sound_before(refused)}{refused.refusal()}", rejects=True
            )
        elif failed := self.failed:
            text = f"{self._sound_before(failed)}{failed.finding()}{self._cache_or_model()}"
            yield Obstacle(kind="regressed", text=text, rejects=True)
        elif lacking := [
            each for each in self.scopes if each.depth in (None, *self._wanted) and each.is_open
        ]:
            found = f"too few turns rule out a loss {listed((each.name.rstrip(',') for each in lacking), 4)}"
            is_begun = any(each.answered for each in self.scopes)
            yield Obstacle(kind="floor", text=found if is_begun else "it is yet to be asked conversations")

    def twins(self) -> list[Key]:
        """Return the cold twins of a few turns that were lost where the candidate failed."""
        lost = {
            cold_twin(pair.case_id)
            for pair in (self.failed.pairs if self.failed else ())
            if pair.difference < 0
        }
        return [key_of(case) for case in self.plan if case.case_id in lost][:MOST_TWINS]

    def _cache_or_model(self) -> str:
        rows = [
            row for key in self.twins() for row in self._candidate.rows.get(key, ()) if row.outcome in GRADED
        ]
        if len(rows) < 2:
            return ""
        passed = sum(bool(row.passed) for row in rows)
        cause = {0: ", so the cache is not the cause", len(rows): ", so the prefix cache is the likely cause"}
        return (
            f"; asked {len(rows)} of those again on a cold cache, it passes {passed}{cause.get(passed, '')}"
        )

    def _sound_before(self, failed: Scope) -> str:
        def is_sound(each: Depth) -> bool:
            loss = -min(_mean(each.changes), _mean(each.fault_changes))
            return not each.untested and loss <= self._margin / 2

        sound = list(
            takewhile(is_sound, (each for each in self.depths if (each.depth or 0) < (failed.depth or 0)))
        )
        return f"sound {sound[-1].name}; " if sound else ""

    def reach(self, is_cleared: bool) -> Reach:
        depths = [each for each in self.depths if each.depth in self._wanted or each is self.failed]
        if not any(each.answered for each in self.scopes):
            return Reach()
        cleared = list(takewhile(lambda each: is_cleared and not each.untested, depths))
        return Reach(
            cleared_to_tokens=cleared[-1].depth if cleared else None,
            depth_margin=self._margin,
            depths=[each.result() for each in depths],
            untested_conditions=[
                CONDITIONS[family].name
                for family, each in self.conditions.items()
                if each.answered and not each.baseline_score and family != COLD
            ],
        )


def correlation_of(values: Values) -> float:
    """Return the correlation within the groups, by an analysis of variance, or the least that is assumed."""
    count, mean = sum(map(len, values)), _mean(values)
    if not 1 < len(values) < count:
        return CORRELATION
    between = sum(len(group) * (fmean(group) - mean) ** 2 for group in values) / (len(values) - 1)
    total = sum((value - mean) ** 2 for group in values for value in group)
    within = (total - between * (len(values) - 1)) / (count - len(values))
    spread = between + (count / len(values) - 1) * within
    return max((between - within) / spread if spread > 1e-12 else 0, CORRELATION)


def _evidence(values: Values, mean: float, correlation: float, bets: Sequence[tuple[float, float]]) -> float:
    """Return the e-value against the claim that the values' mean is at most `mean`."""
    weights = defaultdict[float, float](float)
    for group in values:
        for value in group:
            weights[value] += 1 / (1 + (len(group) - 1) * correlation)
    logs = (
        sum(weight * math.log1p(stake * ((value + 1) / (mean + 1) - 1)) for value, weight in weights.items())
        for stake, _ in bets
    )
    return sum(share * math.exp(min(log, 100)) for log, (_, share) in zip(logs, bets, strict=True))


def _refutes(values: Values, mean: float, correlation: float) -> bool:
    return _evidence(values, mean, correlation, FLOOR_BETS) >= 1 / FLOOR_ALPHA


def _shows_loss(values: Values) -> bool:
    return _evidence(_negated(values), 0, CORRELATION, BETS) >= 1 / LOSS_ALPHA


def _lower_end(values: Values) -> float:
    refuted, correlation = -1.0, correlation_of(values)
    for halvings in range(20):
        refuted += 0.5**halvings * _refutes(values, refuted + 0.5**halvings, correlation)
    return refuted


def _negated(values: Values) -> Values:
    return [[-value for value in group] for group in values]


def _mean(values: Values) -> float:
    return sum(map(sum, values)) / max(sum(map(len, values)), 1)


def _faulty(rows: list[Row]) -> float:
    return sum(bool(row.faults) for row in rows) / len(rows)


def _seconds(rows: list[Row]) -> float | None:
    times = [row.telemetry.wall_s for row in rows if row.telemetry.wall_s is not None]
    return median(times) if times else None
