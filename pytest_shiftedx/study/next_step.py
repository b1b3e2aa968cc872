"""Chooses what a study asks next, as a pure function of the study and its `State`.

`compare`, --shiftedx-sequential and --shiftedx-stop-early all follow `next_step`. Since it goes by the rows,
a study that was killed goes on where it was.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from statistics import fmean

from pluggy import HookRelay

from pytest_shiftedx.analysis.paired.draws import Key, key_of
from pytest_shiftedx.analysis.paired.faults import has_erred
from pytest_shiftedx.analysis.paired.floors import Floor, floors_of
from pytest_shiftedx.analysis.paired.losses import GradedLane
from pytest_shiftedx.analysis.paired.pairs import pass_rate
from pytest_shiftedx.analysis.paired.scopes import Scope
from pytest_shiftedx.analysis.paired.sequential import SequentialTest
from pytest_shiftedx.analysis.paired.speed import JITTER_MS
from pytest_shiftedx.records.conversation import AT_ONCE, FIRST_DRAWS
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.records.traffic import REPLAYED
from pytest_shiftedx.study.evidence import CandidateEvidence, State, ending_as, standing_rows, unanswered
from pytest_shiftedx.study.fit import best_that_fits, is_past_the_best
from pytest_shiftedx.study.pilot import FixWorkload, PilotRound

# The draws that each candidate is timed on, when the fastest is wanted first.
TIMING_DRAWS = 6
# The new draws that both arms are timed on, when a speed-up is demanded and the baseline's timings are old.
RETIMED_DRAWS = 12
MOST_FOR_A_FLOOR = 8
OWN_BLOCK = 100
# The baseline is sampled once so many replayed turns differ, or else when their block ends.
TURNS_TO_SAMPLE = 8
# Twice as many short cases come before the conversations, if the first point to such a loss.
LIKELY_LOSS = 0.1


@dataclass(frozen=True)
class Ask:
    """Ask one deployment these cases, in this order."""

    deployment: Deployment
    cases: list[Key]
    at_once: bool = False
    """Whether each case sends several requests together."""
    last: int = 0
    """The number of the conversation that this block of them ends with."""
    asks_all: bool = False
    """Whether they are asked however the candidate's test stands."""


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
    """Make more cases of the pool, or draw more turns of the log, until there are so many draws."""

    draws: int


@dataclass(frozen=True)
class AddConversation:
    """Make one more conversation, fitted to the baseline's answers so far."""


Step = PilotRound | FixWorkload | Draw | AddConversation | Ask | Repeat | Verify


def next_step(study: Study, state: State, hooks: HookRelay) -> Step | None:
    """Return what to do next, or None once nothing can change the decision."""
    if study.baseline.fault or all(map(study.is_too_large, study.candidates)):
        return None
    if study.baseline.unchecked and not study.baseline_is_stored:
        return Verify(study.baseline)
    step = state.pilot.next_step() if state.pilot else _next_for_candidates(study, state, hooks)
    return Verify(step.deployment) if isinstance(step, Ask | Repeat) and step.deployment.unchecked else step


def _next_for_candidates(study: Study, state: State, hooks: HookRelay) -> Step | None:
    tests = tests_of(study, state, hooks)
    # An invalid row puts the baseline at fault, but the user may have mended its server since.
    if study.baseline.can_answer and (invalid := ending_as("invalid", tests[0].baseline)):
        untried = [key for key in invalid if (study.baseline.label, key) not in state.tried]
        return Ask(study.baseline, untried) if untried else None
    if study.prefer == "speed":
        for each in tests:
            if step := each.next_step(most=TIMING_DRAWS):
                return step
    steps = (each.next_step() for each in wanted_of(study, tests))
    return next(filter(None, steps), None) or placing_step(study, tests)


def wanted_of(study: Study, tests: Sequence["CandidateTest"]) -> Iterator["CandidateTest"]:
    """Yield the candidates in turn, until those so far make the others needless."""
    for count, each in enumerate(tests, 1):
        yield each
        if (
            count < len(tests)
            and not study.try_all
            and (each.is_cleared() or is_past_the_best(study, tests[:count]))
        ):
            return


def placing_step(study: Study, tests: Sequence["CandidateTest"]) -> Step | None:
    """Measure what the best that fits loses, and with --all what each candidate does."""
    best = best_that_fits(study, tests)
    steps = (each.place(with_depths=each is best) for each in tests if study.try_all or each is best)
    step = next(filter(None, steps), None)
    return replace(step, asks_all=True) if isinstance(step, Ask) else step


def tests_of(study: Study, state: State, hooks: HookRelay) -> list["CandidateTest"]:
    """Return each candidate's test, with the most wanted first."""
    baseline = standing_rows(state.runs.get(study.baseline.label))
    candidates = study.candidates
    if study.prefer == "speed":
        candidates = sorted(candidates, key=lambda each: _time_to_an_answer(state.runs.get(each.label)))
    return [CandidateTest(study, each, baseline, state, hooks) for each in candidates]


class CandidateTest(CandidateEvidence):
    """One candidate against the baseline, and what it needs next."""

    def next_step(self, most: int | None = None) -> Step | None:
        """`most` limits the draws."""
        deployment, study = self.deployment, self.study
        if deployment.fault or deployment.is_copy_of(study.baseline) or study.is_too_large(deployment):
            return None
        if self.deployment.unchecked:
            return Verify(self.deployment)
        if self.is_rejected():
            return self._follow_up() if self.deployment.can_answer else None
        if len(self.replay.waiting) >= TURNS_TO_SAMPLE and (sampling := self._sample_baseline()):
            return sampling
        if not most and self.conversations.unsettled() and (deep := self._go_deep()):
            return deep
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
            or self._replay_more()
            or self._time_again()
        )

    def place(self, with_depths: bool) -> Step | None:
        """Ask the cases that every candidate is placed on, and perhaps the first conversations."""
        if not self.can_be_placed:
            return None
        draws, baseline = self.placing_draws, self.study.baseline
        if baseline.can_answer and draws > len(self.order.draws) and self.study.undrawn:
            return Draw(draws)
        cases = [key for draw in self.order.draws[:draws] for key in draw]
        for deployment, answers in ((baseline, self.baseline), (self.deployment, self.answers)):
            if left := unanswered(cases, answers):
                return Ask(deployment, left)
        depths = [each for each in self.conversations.depths if with_depths and each.answered < each.fewest]
        return self._sample_baseline() or self._converse(depths)

    def _follow_up(self) -> Step | None:
        """Ask a rejected candidate a few lost turns cold, or else, once a command, those that it refused."""
        label, conversations = self.deployment.label, self.conversations
        cases = [key for key in conversations.refused() if (label, key) not in self.state.tried]
        cases = cases or unanswered(conversations.twins(), self.answers)
        return Ask(self.deployment, cases) if cases else None

    def _go_deep(self) -> Step | None:
        """The first short cases reject cheaply. No more are spent until the conversations are settled."""
        first = FIRST_DRAWS * (1 + (self.test.change.estimate < -LIKELY_LOSS))
        step = self._mend_baseline() or self._catch_up(first) or self._repeat() or self._widen_sample()
        return step or self._lead(first) or self._converse(self.conversations.unsettled())

    def _converse(self, scopes: Sequence[Scope]) -> Step | None:
        """The baseline answers a whole block before the candidate does, so that each reads a history once."""
        wanted, is_planned, last = set[Key](), True, 0
        for scope in scopes:
            count = scope.next_count
            wanted.update(key for keys in scope.keys[:count] for key in keys)
            is_planned &= count <= len(scope.keys)
            last = max(last, count if scope.depth else 0)
        cases = [case for case in self.order.conversations if key_of(case) in wanted]
        alone = [key_of(case) for case in cases if case.family != AT_ONCE]
        together = [key_of(case) for case in cases if case.family == AT_ONCE]
        if self.study.baseline.can_answer:
            if fresh := unanswered(alone, self.baseline):
                return Ask(self.study.baseline, fresh, last=last)
            if not is_planned:
                return AddConversation()
            if fresh := unanswered(together, self.baseline):
                return Ask(self.study.baseline, fresh, at_once=True)
        for keys in (alone, together):
            if left := [key for key in unanswered(keys, self.answers) if self.baseline.has_all([key])]:
                return Ask(self.deployment, left, at_once=keys is together)
        return None

    def _mend_baseline(self) -> Step | None:
        """An error gets a second try, and one more in each later command."""
        label, rows = self.study.baseline.label, self.baseline_rows if self.study.baseline.can_answer else []
        erred = {
            key_of(row)
            for row in rows
            if row.outcome == "error" and not (has_erred(row) and (label, key_of(row)) in self.state.tried)
        }
        order = self.order
        known = (*order.cases(), *order.reserve, *map(key_of, order.conversations)) if erred else ()
        cases = [key for key in known if key in erred and self._is_wanted(key)]
        return Ask(self.study.baseline, cases) if cases else None

    def _is_wanted(self, key: Key) -> bool:
        return key in self.order.keys or key in self.conversations.keys

    def _catch_up(self, most: int | None) -> Step | None:
        if self.study.baseline.can_answer and not self.baseline.has_all(self.order.checks):
            return None
        test = self.test
        draws = test.drawn if test.is_over else min(self.paired_draws, most or self.paired_draws)
        cases = dict.fromkeys([*self.order.cases(draws), *ending_as("error", self.answers)])
        cases_left = self._open_cases(filter(self._is_wanted, cases))
        return Ask(self.deployment, cases_left) if cases_left else None

    def _lead(self, most: int | None) -> Step | None:
        """Have the baseline answer the next block."""
        study, test = self.study, self.test
        if not study.baseline.can_answer:
            return None
        wanted = test.drawn if test.is_over else most or test.drawn + _next_block(test)
        if wanted > len(self.order.draws) and study.undrawn:
            return Draw(wanted)
        cases = unanswered(self.order.cases(wanted), self.baseline)
        return Ask(study.baseline, cases) if cases else None

    def _repeat(self) -> Step | None:
        for side, deployment in ((1, self.deployment), (0, self.study.baseline)):
            if self.limits.repeats and (flips := self.own.waiting(side)):
                return Repeat(deployment, [key_of(pair.candidate[0]) for pair in flips])
        return self._sample_baseline()

    def _sample_baseline(self) -> Step | None:
        """An error gets a second try, and one more in each later command."""
        baseline = self.study.baseline
        given_up = {key for key in self.replay.failing if (baseline.label, key) in self.state.tried}
        waiting = [key for key in self.replay.waiting if key not in given_up][:TURNS_TO_SAMPLE]
        return Repeat(baseline, waiting) if waiting and self.limits.repeats else None

    def _replay_more(self) -> Step | None:
        """Ask turns that the test did not need, while a tool, a depth or the prose is in doubt."""
        if not any(each.kind == "traffic" for each in self.replay.checks(self.lanes)):
            return None
        own = {lane.name for lane in self.lanes if lane.own}
        cases = unanswered([key for key in self.order.cases() if key[0] in own], self.answers)[:FIRST_DRAWS]
        if fresh := unanswered(cases, self.baseline):
            return Ask(self.study.baseline, fresh) if self.study.baseline.can_answer else None
        return Ask(self.deployment, cases) if cases else None

    def _widen_sample(self) -> Step | None:
        """Ask more of the user's cases, while those so far leave room for a loss."""
        lanes = self.own.too_few()
        cases = unanswered([key for key in self.order.reserve if key[0] in lanes], self.answers)[:OWN_BLOCK]
        if ready := list(takewhile(lambda key: self.baseline.has_all([key]), cases)):
            return Ask(self.deployment, ready)
        can_ask = cases and self.study.baseline.can_answer
        return Ask(self.study.baseline, unanswered(cases, self.baseline)) if can_ask else None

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
                lacking = max(lacking, (count - len(draws)) * (lane.is_drawn and not lane.own))
        if self.study.baseline.can_answer and lacking and self.study.undrawn:
            return Draw(len(self.order.draws) + lacking * len(self.order.families))
        if self.study.baseline.can_answer and fresh:
            return Ask(self.study.baseline, unanswered(fresh, self.baseline))
        return Ask(self.deployment, unanswered(ready, self.answers)) if ready else None

    def _open_floors(self) -> Iterable[tuple[GradedLane, Floor, list[list[Key]]]]:
        """A drawn family waits for the test, which mostly gives it enough cases."""
        if not (self.run and self.answers.has_all(self.order.checks)):
            return
        rows = [row for arm in (self.baseline, self.answers) for found in arm.rows.values() for row in found]
        refused = {
            row.lane
            for row in rows
            if row.outcome == "invalid" or (row.outcome == "skipped" and REPLAYED not in row.metadata)
        }
        for lane in self.lanes:
            if lane.name not in refused and (self.test.is_over or not lane.is_drawn):
                before = (
                    row for key, rows in self.baseline.rows.items() if key[0] == lane.name for row in rows
                )
                for family, floor in floors_of(lane, before, self.limits.margin).items():
                    if floor.is_open:
                        draws = self.order.families.get((lane.name, family), [])
                        yield lane, floor, [draw for draw in draws if not self.answers.has_all(draw)]

    def _time_again(self) -> Step | None:
        study, started_at = self.study, self.study.started_at
        found = self.comparison if started_at and self.limits.min_speedup and self.test.is_over else None
        if not (started_at and found and found.unlike_timings) or found.speed_pairs >= RETIMED_DRAWS:
            return None
        old = {key_of(row) for row in self.baseline_rows if (row.started_at or started_at) < started_at}
        draws = list(islice((draw for draw in self.order.draws if old.isdisjoint(draw)), RETIMED_DRAWS))
        cases = [key for draw in draws for key in draw]
        if study.baseline.can_answer and len(draws) < RETIMED_DRAWS and study.undrawn:
            return Draw(len(self.order.draws) + RETIMED_DRAWS)
        if fresh := unanswered(cases, self.baseline):
            return Ask(study.baseline, fresh) if study.baseline.can_answer else None
        return Ask(self.deployment, left) if (left := unanswered(cases, self.answers)) else None

    def _open_cases(self, cases: Iterable[Key]) -> list[Key]:
        def is_open(key: Key) -> bool:
            outcomes = {row.outcome for row in self.answers.rows.get(key, ())}
            is_refused = (
                "skipped" in outcomes
                and any(row.outcome != "skipped" for row in self.baseline.rows.get(key, ()))
                and (self.deployment.label, key) not in self.state.tried
            )
            return is_refused or "error" in outcomes or not self.answers.has_all([key])

        # A case that has erred comes last, so that one which always does holds up no other.
        return sorted(filter(is_open, cases), key=self.answers.rows.__contains__)


def _next_block(test: SequentialTest) -> int:
    """Return how many more draws to ask of the baseline before the servers are swapped again.

    Blocks grow, so that swaps are few. They shrink again near a decision, since whatever the baseline
    answers beyond it is wasted.
    """
    most, left = max(FIRST_DRAWS, test.drawn // 2), test.pairs_left() if test.drawn else None
    return most if left is None else min(max(left, 12, test.drawn // 10), most)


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
