"""Where a study stands: what its rows show of each candidate so far."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, takewhile

from pluggy import HookRelay

from pytest_shiftedx.analysis.may_ship import status_of
from pytest_shiftedx.analysis.paired.conversations import Conversations
from pytest_shiftedx.analysis.paired.draws import Answers, Key, Order
from pytest_shiftedx.analysis.paired.faults import fault_checks, with_errors_scored
from pytest_shiftedx.analysis.paired.losses import GradedLane, losses
from pytest_shiftedx.analysis.paired.obstacles import window_check
from pytest_shiftedx.analysis.paired.own_cases import OwnCases
from pytest_shiftedx.analysis.paired.pairs import Pair
from pytest_shiftedx.analysis.paired.replay import Replay
from pytest_shiftedx.analysis.paired.scopes import Depth
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.analysis.rules.rows import ZERO_TOOL_CALLS
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.records.decision import Status
from pytest_shiftedx.records.manifest import LaneTraits, Limits
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.summary import Comparison, Summary
from pytest_shiftedx.study.pilot import Pilot

# So many of the user's cases are worth asking of a rejected candidate, so that their score is whole.
MOST_TO_FINISH = 50
# A candidate is placed on this many cases, over the margin. Its interval is then about as wide as the margin.
PLACING = 10


@dataclass(frozen=True)
class State:
    """What a study has so far."""

    runs: Mapping[str, Run] = field(default_factory=dict)
    """By label."""
    orders: Mapping[str, Order] = field(default_factory=dict)
    """Each candidate's cases, by its label."""
    pilot: Pilot | None = None
    """Set until the workload is fixed."""
    tried: Set[tuple[str, Key]] = frozenset()
    """The labels and cases that this command has asked. One that is skipped or invalid gets no second try."""


@dataclass
class CandidateEvidence:
    """One candidate against the baseline. It makes a whole summary only where that may change something."""

    study: Study
    deployment: Deployment
    baseline_rows: list[Row]
    state: State
    hooks: HookRelay

    @cached_property
    def test(self) -> SequentialTest:
        return SequentialTest(self.order, self.baseline, self.answers, self.limits)

    @cached_property
    def status(self) -> Status:
        """The status that the summary gives."""
        if self.run and status_of(self.test.change, self.limits.margin) == "rejected":
            return "rejected"  # whatever else the summary holds
        return self.comparison.status if self.comparison else "undecided"

    @property
    def comparison(self) -> Comparison | None:
        return self._summary.comparisons[0] if self._summary else None

    @cached_property
    def _summary(self) -> Summary | None:
        runs = [self._baseline_run, self.run]
        if not (runs[0] and runs[1] and runs[1].manifest) or self.deployment.is_copy_of(self.study.baseline):
            return None
        baseline = runs[0].rows[0].run_id
        return summarize([runs[0], runs[1]], hooks=self.hooks, baseline=baseline, limits=self.limits)

    def is_cleared(self) -> bool:
        return (
            self.test.change.is_within_margin and not self.deployment.unchecked and self.status == "cleared"
        )

    def is_rejected(self) -> bool:
        """A summary is too slow to make after every case, so it is made only if a check may have failed."""
        if not (self.run and self.run.manifest):
            return False
        runs = self._baseline_run, self.run
        windows = (run.manifest.server.context_window if run and run.manifest else None for run in runs)
        # Drift is asked first and at each depth, and workers finish a few more cases after its last.
        latest = self.run.rows[-2 * self.run.manifest.concurrency - 1 :]
        drift_is_in = self.limits.max_drift is not None and (
            self.test.drawn <= 2 * self.run.manifest.concurrency
            or any(row.outcome == "measured" for row in latest)
        )
        may_be = (
            drift_is_in
            or status_of(self.test.change, self.limits.margin) == "rejected"
            or ending_as("invalid", self.answers)
            or window_check(*windows, limits=self.limits)
            or any(each.rejects for each in self.conversations.checks())
            or self._shows_a_loss()
        )
        return bool(may_be) and self.status == "rejected"

    def _shows_a_loss(self) -> bool:
        lanes = [lane for lane in self.lanes if lane.pairs]
        own = {lane.name for lane in lanes if lane.own}
        left = [key for key in self.order.checks if key[0] in own and key not in self.answers.rows]
        if 0 < len(left) <= MOST_TO_FINISH and self.limits.repeats:
            return any(fault_checks([pair for lane in lanes for pair in lane.pairs]))
        checks = chain(losses(lanes, self.limits), self.own.checks(), self.replay.checks(self.lanes))
        return any(each.rejects for each in checks)

    @cached_property
    def lanes(self) -> list[GradedLane]:
        """The drawn cases count only at the end of a block, since each look at them is a chance to err."""
        if not (self.run and (manifest := self.run.manifest)):
            return []
        order, test = self.order, self.test
        drawn = {draw[0][0] for draw in order.draws}
        is_end = test.is_over or test.drawn >= self.paired_draws
        pairs: dict[str, list[Pair]] = {lane: [] for lane, _ in order.families}
        for key in self.answers.rows if is_end else (*order.checks, *order.reserve):
            if key in order.keys and (pair := self._pair(key)):
                pairs.setdefault(key[0], []).append(pair)
        unfinished = drawn | {key[0] for key in unanswered(order.checks, self.answers)}
        unasked: dict[str, dict[str, int]] = {}
        for (lane, family), draws in order.families.items():
            if is_end or lane not in drawn:
                left = sum(not self.answers.has_all(draw) for draw in draws)
            else:
                left = len(draws)
            unasked.setdefault(lane, {})[family] = left
        return [
            GradedLane(
                name,
                found,
                sampled=manifest.is_sampled(manifest.variants.variants[0]),
                is_whole=name not in unfinished,
                own=not (manifest.lanes or {}).get(name, LaneTraits()).generated,
                is_drawn=name in drawn,
                unasked=unasked.get(name, {}),
            )
            for name, found in pairs.items()
        ]

    def _pair(self, key: Key) -> Pair | None:
        arms = self.baseline, self.answers
        before, after = ([row for row in arm.rows.get(key, ()) if row.outcome in GRADED] for arm in arms)
        return Pair(before, after) if before and after else None

    def short_pairs(self) -> list[Pair]:
        return list(filter(None, (self._pair(key) for key in self.answers.rows if key in self.order.keys)))

    @property
    def can_be_placed(self) -> bool:
        """Whether it has been tested, and its answers count. Those of a model that calls no tool do."""
        if self.deployment.fault or self.study.is_too_large(self.deployment):
            return False
        if not (self._summary and (found := self.comparison) and found.pairs):
            return False
        failed = {each.kind for each in found.obstacles if each.rejects}
        rules = {each.rule for each in self._summary.violations if each.arm == found.candidate}
        # Where its server may be why no tool is called, that lane has no pairs.
        if rules == {ZERO_TOOL_CALLS} and all(lane.pairs for lane in found.lanes.values() if lane.void):
            failed.discard("violation")
        return not failed & {"violation", "window"}

    @property
    def placing_draws(self) -> int:
        """How many draws place a candidate. It is fixed beforehand, so an ordinary interval holds."""
        wanted = math.ceil(PLACING / self.limits.margin)
        return wanted if self.study.baseline.can_answer else min(wanted, self.paired_draws)

    def placing_pairs(self) -> list[Pair]:
        """Return the pairs of those draws, or none while some are unanswered."""
        cases = [key for draw in self.order.draws[: self.placing_draws] for key in draw]
        is_short = (
            len(self.order.draws) < self.placing_draws
            and self.study.undrawn
            and self.study.baseline.can_answer
        )
        is_whole = self.answers.has_all(cases) and not (is_short or self.replay.waiting)
        return list(filter(None, map(self._pair, cases))) if is_whole else []

    @cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.order.conversations, self.baseline, self.answers, limits=self.limits)

    @property
    def scores_lower(self) -> bool:
        """Whether an undecided candidate is shown to lose short cases, though perhaps within the margin."""
        change = self.test.change
        return change.shows_loss and not change.is_within_margin and self.status == "undecided"

    @property
    def is_seen_to_lose(self) -> bool:
        """Whether an undecided candidate scores lower anywhere, and so is given a cause."""
        return bool(self.losing) or self.scores_lower

    @property
    def losing(self) -> Depth | None:
        """The depth at which an undecided candidate scores lower."""
        return self.conversations.losing if self.status == "undecided" else None

    @cached_property
    def own(self) -> OwnCases:
        before, after = (run.repeats if run else [] for run in (self._baseline_run, self.run))
        return OwnCases(self.lanes, before, after, self.limits)

    @cached_property
    def replay(self) -> Replay:
        samples = self._baseline_run.repeats if self._baseline_run else []
        return Replay(self.baseline_rows, samples, standing_rows(self.run), self.limits)

    @cached_property
    def paired_draws(self) -> int:
        """How many draws the candidate may be asked: those that the baseline has answered, from the first."""
        if self.limits.stop_early:
            return len(self.order.draws)
        return sum(1 for _ in takewhile(self.baseline.has_all, self.order.draws))

    @property
    def order(self) -> Order:
        return self.state.orders[self.deployment.label]

    @property
    def run(self) -> Run | None:
        return self.state.runs.get(self.deployment.label)

    @property
    def _baseline_run(self) -> Run | None:
        return self.state.runs.get(self.study.baseline.label)

    @cached_property
    def _both(self) -> list[Answers]:
        rows = with_errors_scored(self.replay.baseline, self.replay.candidate)
        trials = (
            run.manifest.trials if run and run.manifest else 1 for run in (self._baseline_run, self.run)
        )
        return list(map(Answers, rows, trials))

    @property
    def baseline(self) -> Answers:
        return self._both[0]

    @property
    def answers(self) -> Answers:
        return self._both[1]

    @cached_property
    def limits(self) -> Limits:
        if self.run and self.run.manifest:
            return self.run.manifest.limits
        return Limits(margin=self.study.margin, sequential=True, **self.study.open_limits)


def standing_rows(run: Run | None) -> list[Row]:
    return run.standing_rows() if run else []


def unanswered(cases: Sequence[Key], answers: Answers) -> list[Key]:
    return [key for key in dict.fromkeys(cases) if not answers.has_all([key])]


def ending_as(outcome: str, answers: Answers) -> list[Key]:
    return list(
        dict.fromkeys(key for key, rows in answers.rows.items() for row in rows if row.outcome == outcome)
    )
