"""Chooses what a study asks next, as a pure function of the study and its `State`.

`compare`, --shiftedx-sequential and --shiftedx-stop-early all follow `next_step`. Since it goes by the rows,
a study that was killed goes on where it was.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, takewhile
from statistics import fmean

from pluggy import HookRelay

from pytest_shiftedx.analysis.may_ship import status_of
from pytest_shiftedx.analysis.paired.draws import Answers, Key, Order, key_of
from pytest_shiftedx.analysis.paired.faults import fault_checks, has_erred, with_errors_scored
from pytest_shiftedx.analysis.paired.floors import Floor, floors_of
from pytest_shiftedx.analysis.paired.losses import GradedLane, losses
from pytest_shiftedx.analysis.paired.obstacles import window_check
from pytest_shiftedx.analysis.paired.own_cases import OwnCases
from pytest_shiftedx.analysis.paired.pairs import Pair, pass_rate
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.analysis.paired.speed import JITTER_MS
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.records.decision import Status
from pytest_shiftedx.records.manifest import LaneTraits, Limits
from pytest_shiftedx.records.row import GRADED, Row
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.summary import Comparison
from pytest_shiftedx.study.pilot import FixWorkload, Pilot, PilotRound

# The draws that each candidate is timed on, when the fastest is wanted first.
TIMING_DRAWS = 6
# The new draws that both arms are timed on, when a speed-up is demanded and the baseline's timings are old.
RETIMED_DRAWS = 12
# So many of the user's cases are worth asking of a rejected candidate, so that their score is whole.
MOST_TO_FINISH = 50
MOST_FOR_A_FLOOR = 8
OWN_BLOCK = 100


@dataclass(frozen=True)
class Ask:
    """Ask one deployment these cases, in this order."""

    deployment: Deployment
    cases: list[Key]


@dataclass(frozen=True)
class Repeat:
    """Ask one deployment these cases again, several times and sampled."""

    deployment: Deployment
    cases: list[Key]


@dataclass(frozen=True)
class Verify:
    """Check that a deployment is the one that gave its stored answers."""

    deployment: Deployment


@dataclass(frozen=True)
class Draw:
    """Make more cases of the pool, until there are so many draws."""

    draws: int


Step = PilotRound | FixWorkload | Draw | Ask | Repeat | Verify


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


def next_step(study: Study, state: State, hooks: HookRelay) -> Step | None:
    """Return what to do next, or None once nothing can change the decision."""
    if study.baseline.fault:
        return None
    if study.baseline.unchecked and not study.baseline_is_stored:
        return Verify(study.baseline)
    step = state.pilot.next_step() if state.pilot else _next_for_candidates(study, state, hooks)
    return Verify(step.deployment) if isinstance(step, Ask | Repeat) and step.deployment.unchecked else step


def _next_for_candidates(study: Study, state: State, hooks: HookRelay) -> Step | None:
    tests = tests_of(study, state, hooks)
    # An invalid row puts the baseline at fault, but the user may have mended its server since.
    if study.baseline.can_answer and (invalid := _ending_as("invalid", tests[0].baseline)):
        untried = [key for key in invalid if (study.baseline.label, key) not in state.tried]
        return Ask(study.baseline, untried) if untried else None
    if study.prefer == "speed":
        for each in tests:
            if step := each.next_step(most=TIMING_DRAWS):
                return step
    for each in tests:
        if step := each.next_step():
            return step
        if each is not tests[-1] and not study.try_all and each.is_cleared():
            break
    return None


def tests_of(study: Study, state: State, hooks: HookRelay) -> list["CandidateTest"]:
    """Return each candidate's test, with the most wanted first."""
    baseline = _standing(state.runs.get(study.baseline.label))
    candidates = study.candidates
    if study.prefer == "speed":
        candidates = sorted(candidates, key=lambda each: _time_to_an_answer(state.runs.get(each.label)))
    return [CandidateTest(study, each, baseline, state, hooks) for each in candidates]


@dataclass
class CandidateTest:
    """One candidate against the baseline: where it stands, and what it needs next."""

    study: Study
    deployment: Deployment
    baseline_rows: list[Row]
    state: State
    hooks: HookRelay

    def next_step(self, most: int | None = None) -> Step | None:
        """`most` limits the draws."""
        if self.deployment.fault or self.deployment.is_copy_of(self.study.baseline):
            return None
        if self.deployment.unchecked:
            return Verify(self.deployment)
        if self.is_rejected():
            return None
        # Swapping servers is dear, so the candidate first catches up with the baseline.
        step = self._mend_baseline() or self._catch_up(most)
        if most:
            return step or self._lead(most)
        return (
            step
            or self._repeat()
            or self._widen_sample()
            or self._raise_floors()
            or self._lead(None)
            or self._time_again()
        )

    def _mend_baseline(self) -> Step | None:
        """An error gets a second try, and one more in each later command."""
        label, rows = self.study.baseline.label, self.baseline_rows if self.study.baseline.can_answer else []
        erred = {
            key_of(row)
            for row in rows
            if row.outcome == "error" and not (has_erred(row) and (label, key_of(row)) in self.state.tried)
        }
        cases = [key for key in (*self._order.cases(), *self._order.reserve) if key in erred] if erred else []
        return Ask(self.study.baseline, cases) if cases else None

    def _catch_up(self, most: int | None) -> Step | None:
        if self.study.baseline.can_answer and not self.baseline.has_all(self._order.checks):
            return None
        test = self.test
        draws = test.drawn if test.is_over else min(self._paired_draws, most or self._paired_draws)
        cases = dict.fromkeys([*self._order.cases(draws), *_ending_as("error", self._answers)])
        cases_left = self._open_cases(key for key in cases if key in self._order.keys)
        return Ask(self.deployment, cases_left) if cases_left else None

    def _lead(self, most: int | None) -> Step | None:
        """Have the baseline answer the next block."""
        study, test = self.study, self.test
        if not study.baseline.can_answer:
            return None
        wanted = test.drawn if test.is_over else most or test.drawn + _next_block(test)
        if wanted > len(self._order.draws) and study.undrawn:
            return Draw(wanted)
        cases = _unanswered(self._order.cases(wanted), self.baseline)
        return Ask(study.baseline, cases) if cases else None

    def _repeat(self) -> Step | None:
        for side, deployment in ((1, self.deployment), (0, self.study.baseline)):
            if self._limits.repeats and (flips := self._own.waiting(side)):
                return Repeat(deployment, [key_of(pair.candidate[0]) for pair in flips])
        return None

    def _widen_sample(self) -> Step | None:
        """Ask more of the user's cases, while those so far leave room for a loss."""
        lanes = self._own.too_few()
        cases = _unanswered([key for key in self._order.reserve if key[0] in lanes], self._answers)[
            :OWN_BLOCK
        ]
        if ready := list(takewhile(lambda key: self.baseline.has_all([key]), cases)):
            return Ask(self.deployment, ready)
        can_ask = cases and self.study.baseline.can_answer
        return Ask(self.study.baseline, _unanswered(cases, self.baseline)) if can_ask else None

    def _raise_floors(self) -> Step | None:
        """Find more cases for each family whose floor is open. The baseline goes first: it may prove weak."""
        ready, fresh, lacking = list[Key](), list[Key](), 0
        for lane, floor, spare in self._open_floors():
            needed = float(floor.passes_needed)
            for draw in takewhile(self.baseline.has_all, spare):
                if needed > 0:
                    ready += draw
                    needed -= fmean(pass_rate(self.baseline.rows[key]) for key in draw)
            if needed > 0:
                rate = (sum(floor.baseline_scores) + 1) / (len(floor.baseline_scores) + 2)
                count = min(math.ceil((needed + 0.5) / rate), MOST_FOR_A_FLOOR)
                draws = list(islice((draw for draw in spare if not self.baseline.has_all(draw)), count))
                fresh += [key for draw in draws for key in draw]
                lacking = max(lacking, (count - len(draws)) * lane.is_drawn)
        if self.study.baseline.can_answer and lacking and self.study.undrawn:
            return Draw(len(self._order.draws) + lacking * len(self._order.families))
        if self.study.baseline.can_answer and fresh:
            return Ask(self.study.baseline, _unanswered(fresh, self.baseline))
        return Ask(self.deployment, _unanswered(ready, self._answers)) if ready else None

    def _open_floors(self) -> Iterable[tuple[GradedLane, Floor, list[list[Key]]]]:
        """A drawn family waits for the test, which mostly gives it enough cases."""
        if not (self._run and self._answers.has_all(self._order.checks)):
            return
        rows = [row for arm in (self.baseline, self._answers) for found in arm.rows.values() for row in found]
        refused = {row.lane for row in rows if row.outcome in ("skipped", "invalid")}
        for lane in self._lanes:
            if lane.name not in refused and (self.test.is_over or not lane.is_drawn):
                before = (
                    row for key, rows in self.baseline.rows.items() if key[0] == lane.name for row in rows
                )
                for family, floor in floors_of(lane, before, self._limits.margin).items():
                    if floor.is_open:
                        draws = self._order.families.get((lane.name, family), [])
                        yield lane, floor, [draw for draw in draws if not self._answers.has_all(draw)]

    def _time_again(self) -> Step | None:
        study, started_at = self.study, self.study.started_at
        found = self._comparison if started_at and self._limits.min_speedup and self.test.is_over else None
        if not (started_at and found and found.unlike_timings) or found.speed_pairs >= RETIMED_DRAWS:
            return None
        old = {key_of(row) for row in self.baseline_rows if (row.started_at or started_at) < started_at}
        draws = list(islice((draw for draw in self._order.draws if old.isdisjoint(draw)), RETIMED_DRAWS))
        cases = [key for draw in draws for key in draw]
        if study.baseline.can_answer and len(draws) < RETIMED_DRAWS and study.undrawn:
            return Draw(len(self._order.draws) + RETIMED_DRAWS)
        if fresh := _unanswered(cases, self.baseline):
            return Ask(study.baseline, fresh) if study.baseline.can_answer else None
        return Ask(self.deployment, left) if (left := _unanswered(cases, self._answers)) else None

    @cached_property
    def test(self) -> SequentialTest:
        return SequentialTest(self._order, self.baseline, self._answers, self._limits)

    @cached_property
    def status(self) -> Status:
        """The status that the summary gives."""
        if self._run and status_of(self.test.change, self._limits.margin) == "rejected":
            return "rejected"  # whatever else the summary holds
        return self._comparison.status if self._comparison else "undecided"

    @cached_property
    def _comparison(self) -> Comparison | None:
        runs = [self._baseline_run, self._run]
        if not (runs[0] and runs[1] and runs[1].manifest) or self.deployment.is_copy_of(self.study.baseline):
            return None
        baseline = runs[0].rows[0].run_id
        return summarize(
            [runs[0], runs[1]], hooks=self.hooks, baseline=baseline, limits=self._limits
        ).comparisons[0]

    def is_cleared(self) -> bool:
        return (
            self.test.change.is_within_margin and not self.deployment.unchecked and self.status == "cleared"
        )

    def is_rejected(self) -> bool:
        """A summary is too slow to make after every case, so it is made only if a check may have failed."""
        if not (self._run and self._run.manifest):
            return False
        runs = self._baseline_run, self._run
        windows = (run.manifest.server.context_window if run and run.manifest else None for run in runs)
        # Drift is asked first, and workers finish a few more cases after its last.
        drift_is_in = (
            self._limits.max_drift is not None and self.test.drawn <= 2 * self._run.manifest.concurrency
        )
        may_be = (
            drift_is_in
            or status_of(self.test.change, self._limits.margin) == "rejected"
            or _ending_as("invalid", self._answers)
            or window_check(*windows, limits=self._limits)
            or self._shows_a_loss()
        )
        return bool(may_be) and self.status == "rejected"

    def _shows_a_loss(self) -> bool:
        lanes = [lane for lane in self._lanes if lane.pairs]
        own = {lane.name for lane in lanes if lane.own}
        left = [key for key in self._order.checks if key[0] in own and key not in self._answers.rows]
        if 0 < len(left) <= MOST_TO_FINISH and self._limits.repeats:
            return any(fault_checks([pair for lane in lanes for pair in lane.pairs]))
        return any(losses(lanes, self._limits)) or any(each.rejects for each in self._own.checks())

    @cached_property
    def _lanes(self) -> list[GradedLane]:
        """The drawn cases count only at the end of a block, since each look at them is a chance to err."""
        if not (self._run and (manifest := self._run.manifest)):
            return []
        order, test = self._order, self.test
        drawn = {draw[0][0] for draw in order.draws}
        is_end = test.is_over or test.drawn >= self._paired_draws
        pairs: dict[str, list[Pair]] = {lane: [] for lane, _ in order.families}
        for key in self._answers.rows if is_end else (*order.checks, *order.reserve):
            before = [row for row in self.baseline.rows.get(key, ()) if row.outcome in GRADED]
            after = [row for row in self._answers.rows.get(key, ()) if row.outcome in GRADED]
            if before and after and key in order.keys:
                pairs.setdefault(key[0], []).append(Pair(before, after))
        unfinished = drawn | {key[0] for key in _unanswered(order.checks, self._answers)}
        unasked: dict[str, dict[str, int]] = {}
        for (lane, family), draws in order.families.items():
            if is_end or lane not in drawn:
                left = sum(not self._answers.has_all(draw) for draw in draws)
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

    @cached_property
    def _own(self) -> OwnCases:
        before, after = (run.repeats if run else [] for run in (self._baseline_run, self._run))
        return OwnCases(self._lanes, before, after, self._limits)

    def _open_cases(self, cases: Iterable[Key]) -> list[Key]:
        def is_open(key: Key) -> bool:
            outcomes = {row.outcome for row in self._answers.rows.get(key, ())}
            is_refused = (
                "skipped" in outcomes
                and any(row.outcome != "skipped" for row in self.baseline.rows.get(key, ()))
                and (self.deployment.label, key) not in self.state.tried
            )
            return is_refused or "error" in outcomes or not self._answers.has_all([key])

        # A case that has erred comes last, so that one which always does holds up no other.
        return sorted(filter(is_open, cases), key=self._answers.rows.__contains__)

    @cached_property
    def _paired_draws(self) -> int:
        """How many draws the candidate may be asked: those that the baseline has answered, from the first."""
        if self._limits.stop_early:
            return len(self._order.draws)
        return sum(1 for _ in takewhile(self.baseline.has_all, self._order.draws))

    @property
    def _order(self) -> Order:
        return self.state.orders[self.deployment.label]

    @property
    def _run(self) -> Run | None:
        return self.state.runs.get(self.deployment.label)

    @property
    def _baseline_run(self) -> Run | None:
        return self.state.runs.get(self.study.baseline.label)

    @cached_property
    def _both(self) -> list[Answers]:
        rows = with_errors_scored(self.baseline_rows, _standing(self._run))
        trials = (
            run.manifest.trials if run and run.manifest else 1 for run in (self._baseline_run, self._run)
        )
        return list(map(Answers, rows, trials))

    @property
    def baseline(self) -> Answers:
        return self._both[0]

    @property
    def _answers(self) -> Answers:
        return self._both[1]

    @cached_property
    def _limits(self) -> Limits:
        if self._run and self._run.manifest:
            return self._run.manifest.limits
        return Limits(margin=self.study.margin, sequential=True, **self.study.open_limits)


def _next_block(test: SequentialTest) -> int:
    """Return how many more draws to ask of the baseline before the servers are swapped again.

    Blocks grow, so that swaps are few. They shrink again near a decision, since whatever the baseline
    answers beyond it is wasted.
    """
    most, left = max(24, test.drawn // 2), test.pairs_left() if test.drawn else None
    return most if left is None else min(max(left, 12, test.drawn // 10), most)


def _standing(run: Run | None) -> list[Row]:
    return run.standing_rows() if run else []


def _unanswered(cases: Sequence[Key], answers: Answers) -> list[Key]:
    return [key for key in dict.fromkeys(cases) if not answers.has_all([key])]


def _ending_as(outcome: str, answers: Answers) -> list[Key]:
    return list(
        dict.fromkeys(key for key, rows in answers.rows.items() for row in rows if row.outcome == outcome)
    )


def _time_to_an_answer(run: Run | None) -> tuple[float, float]:
    """The mean over the first rows alone, so that the order of the candidates never changes again.

    Where that is lost in a network's jitter, the faster decoder comes first.
    """
    rows = sorted(
        (row for row in (run.rows if run else []) if row.passed is not None),
        key=lambda row: str(row.started_at),
    )
    if not (timings := [row.telemetry for row in rows[:TIMING_DRAWS]]):
        return math.inf, 0
    speed = fmean(each.decode_tok_s or each.server_decode_tok_s or 0 for each in timings)
    return fmean(each.wall_s or 0 for each in timings) * 1000 // JITTER_MS, -speed
