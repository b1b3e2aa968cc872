"""The sets of turns that are judged together: those of a depth, of a family, or of a way of asking."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from statistics import fmean, median

from pytest_shiftedx.analysis.paired.correlated import Values, interval_of, is_above, mean_of, shows_loss
from pytest_shiftedx.analysis.paired.draws import Answers, Key, key_of
from pytest_shiftedx.analysis.paired.drift import drift_of
from pytest_shiftedx.analysis.paired.faults import described, fault_rate, scored_as
from pytest_shiftedx.analysis.paired.floors import DEFAULT_MARGIN
from pytest_shiftedx.analysis.paired.pairs import Pair, by_family, pass_rate
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.conversation import AT_ONCE, FORCED, LONG_REPLY, MOST_CONVERSATIONS, DepthResult
from pytest_shiftedx.records.manifest import PlannedCase
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.text import excerpt, listed

# A scope's margin is so much wider than the test's, or than the default one.
WIDER_MARGIN = 0.15
LEAST_DEPTH_SCORE = 0.5
# A family is in doubt once it has lost this share of the baseline's passes, and so many turns.
FAMILY_LOSS, FEWEST_LOST = 0.4, 3
# All turns together are in doubt at so many faults more than twice the baseline's.
MORE_FAULTS = 4
# A depth is reached if the server counts this share of it. The rest is room for the reply.
LEAST_COUNTED = 0.6
FEWEST_TO_REJECT = 3


def depth_margin(margin: float) -> float:
    return round(min(max(margin, DEFAULT_MARGIN) + WIDER_MARGIN, 0.95), 9)


class Turns:
    """Both arms' answers, with each case paired once for all the scopes that hold it."""

    def __init__(self, baseline: Answers, candidate: Answers) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.pair = cache(self._pair)

    def are_answered(self, keys: list[Key]) -> bool:
        if not (self.baseline.has_all(keys) and self.candidate.has_all(keys)):
            return False
        return all(row.outcome != "error" for key in keys for row in self.candidate.rows[key])

    def _pair(self, key: Key) -> Pair | None:
        """What the candidate alone refuses is lost, but no server must have slots or window to spare."""
        before = [row for row in self.baseline.rows[key] if row.outcome in GRADED and row.family != FORCED]
        after = [
            row if row.outcome in GRADED else scored_as(row, False)
            for row in self.candidate.rows[key]
            if row.outcome in GRADED or row.family not in (AT_ONCE, LONG_REPLY)
        ]
        return Pair(before, after) if before and after else None


@dataclass(frozen=True)
class Scope:
    """Some turns of each conversation. A loss that is shown rejects, and one that is in doubt wants more."""

    name: str
    cases: list[list[PlannedCase]]
    """By conversation."""
    turns: Turns
    margin: float
    """The sequential test's."""
    fewest: int = 0
    """The conversations that must be asked."""
    depth: int | None = None

    @cached_property
    def keys(self) -> list[list[Key]]:
        return [list(map(key_of, group)) for group in self.cases]

    @cached_property
    def _are_answered(self) -> list[bool]:
        return list(map(self.turns.are_answered, self.keys))

    @cached_property
    def answered(self) -> int:
        """How many conversations both arms have answered, from the first."""
        return sum(takewhile(bool, self._are_answered))

    @cached_property
    def groups(self) -> list[list[Pair]]:
        """The pairs of each prefill."""
        whole = (cases for cases, is_whole in zip(self.cases, self._are_answered, strict=True) if is_whole)
        parts = (part for cases in whole for part in grouped(cases, lambda case: case.depth).values())
        return list(
            filter(None, (list(filter(None, map(self.turns.pair, map(key_of, part)))) for part in parts))
        )

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for group in self.groups for pair in group]

    @cached_property
    def changes(self) -> Values:
        return [[float(pair.difference) for pair in group] for group in self.groups]

    @cached_property
    def fault_changes(self) -> Values:
        """Like the changes in score, these are below zero where the candidate does worse."""
        return [
            [fault_rate(pair.baseline) - fault_rate(pair.candidate) for pair in group]
            for group in self.groups
        ]

    @property
    def loss(self) -> float:
        """The net share of turns that were lost, or that became faulty."""
        return -min(mean_of(self.changes), mean_of(self.fault_changes))

    @cached_property
    def baseline_score(self) -> float:
        """An error of the baseline's may be scored as a tie, but is no pass here."""
        passes = [row.passed and not row.faults for pair in self.pairs for row in pair.baseline]
        return fmean(map(bool, passes)) if passes else 0

    @property
    def is_open(self) -> bool:
        """Whether it keeps the candidate from being cleared."""
        return self.answered < self.fewest or self.loss > depth_margin(self.margin) + 1e-9

    @property
    def wants_more(self) -> bool:
        return self.is_open and self.answered < MOST_CONVERSATIONS

    @property
    def next_count(self) -> int:
        """How many conversations to ask before the next look. Blocks grow, so that swaps are few."""
        done = self.answered
        return self.fewest if done < self.fewest else min(done + max(3, done // 2), MOST_CONVERSATIONS)

    @cached_property
    def rejects(self) -> bool:
        is_lost = mean_of(self.changes) < -self.margin - 1e-9 and shows_loss(self.changes)
        return len(self.groups) >= FEWEST_TO_REJECT and (is_lost or shows_loss(self.fault_changes))

    def finding(self) -> str:
        """Say what was lost, and how."""
        lost = [pair for pair in self.pairs if pair.difference < 0]
        gained = sum(pair.difference > 0 for pair in self.pairs)
        broken = [row for pair in self.pairs for row in pair.candidate if row.faults]
        text = f"{self.name} it lost {len(lost):,} of {len(self.pairs):,} turns"
        text += f" and gained {gained:,}" if gained else ""
        depths = {depth for pair in lost if (depth := pair.baseline[0].metadata.get("depth"))}
        text += f", from {min(depths):,} tokens on" if depths and not self.depth else ""
        if -mean_of(self.fault_changes) >= self.loss / 2:
            count = f"{self.name} {len(broken):,} of its {len(self.pairs):,} replies are faulty"
            return f"{text if 2 * len(lost) > len(broken) else count}; {described(broken)}"
        if len(by_family(self.pairs)) > 1:
            return f"{text}, in {listed(by_family(lost))}"
        reasons = Counter(str(row.reason) for pair in lost for row in pair.candidate if not row.passed)
        return "; ".join([text, *(excerpt(reason, 160) for reason, _ in reasons.most_common(1))])


class WayOfAsking(Scope):
    @property
    def wants_more(self) -> bool:
        """Its cases are cheap, so even one more faulty reply than the baseline's is followed up."""
        return (self.is_open or mean_of(self.fault_changes) < 0) and self.answered < MOST_CONVERSATIONS


class Family(Scope):
    @property
    def is_open(self) -> bool:
        loss = -mean_of(self.changes)
        return loss * len(self.pairs) > FEWEST_LOST - 1e-9 and loss > FAMILY_LOSS * self.baseline_score

    @cached_property
    def rejects(self) -> bool:
        return self.is_open and super().rejects


class AllTurns(Scope):
    """It sees a fault that is too rare to show at any one depth."""

    @property
    def is_open(self) -> bool:
        before = sum(fault_rate(pair.baseline) for pair in self.pairs)
        return sum(fault_rate(pair.candidate) for pair in self.pairs) >= 2 * before + MORE_FAULTS

    @cached_property
    def rejects(self) -> bool:
        return self.is_open and shows_loss(self.fault_changes)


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
        if self.baseline_score < LEAST_DEPTH_SCORE:
            return f"the baseline passes only {self.baseline_score:.0%} of its turns"
        return None

    @cached_property
    def is_open(self) -> bool:
        return super().is_open or not (self.untested or self._holds_after(0))

    @property
    def next_count(self) -> int:
        """A prefill is dear, so a block ends where the depth would hold if no more turns were lost."""
        most, done = super().next_count, self.answered
        counts = range(max(self.fewest, done + 1), most) if self.changes and not self._holds_after(0) else ()
        return next((count for count in counts if self._holds_after(count - done)), most)

    def _holds_after(self, unchanged: int) -> bool:
        more = [[0.0] * len(self.changes[-1])] * unchanged
        return is_above([*self.changes, *more], -depth_margin(self.margin))

    @cached_property
    def refused(self) -> list[Row]:
        """The rows of the turns that the baseline answered, and that the candidate did not take."""
        keys = (key_of(case) for cases in self.cases for case in cases if case.family != FORCED)
        return [
            row
            for key in keys
            for row in self.turns.candidate.rows.get(key, ())
            if row.outcome == "skipped"
            if any(
                each.outcome in GRADED and not each.faults for each in self.turns.baseline.rows.get(key, ())
            )
        ]

    def result(self) -> DepthResult:
        assert self.depth
        result = DepthResult(tokens=self.depth, untested=self.untested if self.answered else None)
        if pairs := self.pairs:
            result.pairs, result.conversations = len(pairs), len(self.groups)
            result.prompt_tokens = self.counted
            result.baseline_score = fmean(pass_rate(pair.baseline) for pair in pairs)
            result.candidate_score = fmean(pass_rate(pair.candidate) for pair in pairs)
            result.delta = None if self.rejects else mean_of(self.changes)
            result.ci = interval_of(self.changes)
            # Workers share the candidate among its conversations, but the baseline is asked one at a time.
            alone = [row for pair in pairs for row in pair.baseline if not row.telemetry.contended]
            result.baseline_seconds_per_turn = _seconds(alone)
            result.seconds_per_turn = _seconds([row for pair in pairs for row in pair.candidate])
        before, after = (
            [row for keys in self.keys for key in keys for row in arm.rows.get(key, ())]
            for arm in (self.turns.baseline, self.turns.candidate)
        )
        result.kl = drift.kl if (drift := drift_of(before, after)) else None
        return result


def _seconds(rows: list[Row]) -> float | None:
    times = [row.telemetry.wall_s for row in rows if row.telemetry.wall_s is not None]
    return median(times) if times else None
