"""Chooses what a study asks next, as a pure function of the study and its `State`.

`compare`, --shiftedx-sequential and --shiftedx-stop-early all follow `next_step`. Since it goes by the rows,
a study that was killed goes on where it was.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from statistics import median_high

from pluggy import HookRelay

from pytest_shiftedx.analysis.may_ship import status_of
from pytest_shiftedx.analysis.paired.draws import Answers, Key, Order
from pytest_shiftedx.analysis.paired.losses import GradedLane, losses
from pytest_shiftedx.analysis.paired.pairs import Pair
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.records.decision import Status
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import GRADED
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.study.pilot import FixWorkload, Pilot, PilotRound

# The draws that each candidate is timed on, when the fastest is wanted first.
TIMING_DRAWS = 6


@dataclass(frozen=True)
class Ask:
    """Ask one deployment these cases, in this order."""

    deployment: Deployment
    cases: list[Key]


@dataclass(frozen=True)
class Draw:
    """Make more cases of the pool, until there are so many draws."""

    draws: int


Step = PilotRound | FixWorkload | Draw | Ask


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
    if state.pilot:
        return state.pilot.next_step()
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
    baseline = _answers(state.runs.get(study.baseline.label))
    candidates = study.candidates
    if study.prefer == "speed":
        candidates = sorted(candidates, key=lambda each: -_speed(state.runs.get(each.label)))
    return [CandidateTest(study, each, baseline, state, hooks) for each in candidates]


@dataclass
class CandidateTest:
    """One candidate against the baseline: where it stands, and what it needs next."""

    study: Study
    deployment: Deployment
    baseline: Answers
    state: State
    hooks: HookRelay

    def next_step(self, most: int | None = None) -> Step | None:
        """`most` limits the draws."""
        study, test = self.study, self.test
        if self.deployment.fault or self.deployment.is_copy_of(study.baseline) or self.is_rejected():
            return None
        can_answer = study.baseline.can_answer
        erred = _ending_as("error", self.baseline) if can_answer else []
        if erred and (errors := [key for key in self._order.cases() if key in erred]):
            return Ask(study.baseline, errors)
        # Swapping servers is dear, so the candidate first catches up with the baseline.
        has_checks = self.baseline.has_all(self._order.checks)
        draws = test.drawn if test.is_over else min(self._paired_draws, most or self._paired_draws)
        if (has_checks or not can_answer) and (cases := self._open_cases(self._order.cases(draws))):
            return Ask(self.deployment, cases)
        if not can_answer:
            return None
        wanted = test.drawn if test.is_over else most or test.drawn + _next_block(test)
        if wanted > len(self._order.draws) and study.undrawn:
            return Draw(wanted)
        cases = [key for key in self._order.cases(wanted) if not self.baseline.has_all([key])]
        return Ask(study.baseline, cases) if cases else None

    @cached_property
    def test(self) -> SequentialTest:
        return SequentialTest(self._order, self.baseline, self._answers, self._limits)

    @cached_property
    def status(self) -> Status:
        """The status that the summary gives."""
        runs = [self.state.runs.get(each.label) for each in (self.study.baseline, self.deployment)]
        if not (runs[0] and runs[1] and runs[1].manifest) or self.deployment.is_copy_of(self.study.baseline):
            return "undecided"
        if status_of(self.test.change, self._limits.margin) == "rejected":
            return "rejected"  # whatever else the summary holds
        baseline = runs[0].rows[0].run_id
        summary = summarize([runs[0], runs[1]], hooks=self.hooks, baseline=baseline, limits=self._limits)
        return summary.comparisons[0].status

    def is_cleared(self) -> bool:
        return self.test.change.is_within_margin and self.status == "cleared"

    def is_rejected(self) -> bool:
        """A summary is too slow to make after every case, so it is made only if a check may have failed."""
        if not (self._run and self._run.manifest):
            return False
        # Drift is asked first, and workers finish a few more cases after its last.
        drift_is_in = (
            self._limits.max_drift is not None and self.test.drawn <= 2 * self._run.manifest.concurrency
        )
        may_be = (
            drift_is_in
            or status_of(self.test.change, self._limits.margin) == "rejected"
            or _ending_as("invalid", self._answers)
            or any(losses(self._lanes(), self._limits))
        )
        return bool(may_be) and self.status == "rejected"

    def _lanes(self) -> list[GradedLane]:
        """The drawn cases count only at the end of a block, since each look at them is a chance to err."""
        assert self._run and self._run.manifest
        manifest, test = self._run.manifest, self.test
        drawn = test.cases() if test.is_over or test.drawn >= self._paired_draws else []
        pairs: dict[str, list[Pair]] = {}
        for key in dict.fromkeys([*self._order.checks, *drawn]):
            before = [row for row in self.baseline.rows.get(key, ()) if row.outcome in GRADED]
            after = [row for row in self._answers.rows.get(key, ()) if row.outcome in GRADED]
            if before and after:
                pairs.setdefault(key[0], []).append(Pair(before, after))
        unfinished = {key[0] for key in self._order.checks if not self._answers.has_all([key])}
        unfinished |= {draw[0][0] for draw in self._order.draws}
        sampled = manifest.is_sampled(manifest.variants.variants[0])
        return [GradedLane(name, found, sampled, name not in unfinished) for name, found in pairs.items()]

    def _open_cases(self, cases: Iterable[Key]) -> list[Key]:
        def is_open(key: Key) -> bool:
            outcomes = {row.outcome for row in self._answers.rows.get(key, ())}
            is_refused = (
                "skipped" in outcomes
                and any(row.outcome != "skipped" for row in self.baseline.rows.get(key, ()))
                and (self.deployment.label, key) not in self.state.tried
            )
            return is_refused or "error" in outcomes or not self._answers.has_all([key])

        return list(filter(is_open, cases))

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

    @cached_property
    def _answers(self) -> Answers:
        return _answers(self._run)

    @cached_property
    def _limits(self) -> Limits:
        if self._run and self._run.manifest:
            return self._run.manifest.limits
        return Limits(margin=self.study.margin, sequential=True, candidates=self.study.shares)


def _next_block(test: SequentialTest) -> int:
    """Return how many more draws to ask of the baseline before the servers are swapped again.

    Blocks grow, so that swaps are few. They shrink again near a decision, since whatever the baseline
    answers beyond it is wasted.
    """
    most, left = max(24, test.drawn // 2), test.pairs_left() if test.drawn else None
    return most if left is None else min(max(left, 12, test.drawn // 10), most)


def _answers(run: Run | None) -> Answers:
    return Answers(run.standing_rows() if run else [], run.manifest.trials if run and run.manifest else 1)


def _ending_as(outcome: str, answers: Answers) -> list[Key]:
    return list(
        dict.fromkeys(key for key, rows in answers.rows.items() for row in rows if row.outcome == outcome)
    )


def _speed(run: Run | None) -> float:
    """The median over the first rows alone, so that the order of the candidates never changes again."""
    rows = sorted(
        (row for row in (run.rows if run else []) if row.passed is not None),
        key=lambda row: str(row.started_at),
    )
    speeds = (row.telemetry.decode_tok_s or row.telemetry.server_decode_tok_s for row in rows[:TIMING_DRAWS])
    return median_high([speed for speed in speeds if speed] or [0])
