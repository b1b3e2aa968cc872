"""Seeded studies that go on to conversations, driven by the loop that `compare` follows.

`python -m tests.support.conversation_simulation` prints the table in docs/checked.md.
"""

import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np

from pytest_shiftedx.analysis.paired.correlated import is_above
from pytest_shiftedx.analysis.paired.draws import Order, key_of
from pytest_shiftedx.lanes.conversation import LANE, ConversationSettings, unfitted
from pytest_shiftedx.records.conversation import (
    AT_ONCE,
    FIRST_CONVERSATIONS,
    FORCED,
    MOST_CONVERSATIONS,
    REQUESTS_AT_ONCE,
    depths_up_to,
)
from pytest_shiftedx.run.plan import planned_case
from pytest_shiftedx.study.next_step import AddConversation
from tests.support.records import make_row
from tests.support.study_simulation import TRAITS, Candidate, SimulatedStudy

CONTEXT, BASELINE, EASY_BASELINE = 32768, 0.75, 0.95


@dataclass(frozen=True)
class Deep(Candidate):
    loses_at: int | None = None
    """The depth at which it loses 20 points."""
    correlation: float = 0.3

    def __str__(self):
        loss = f", 20 points lost at {self.loses_at:,} tokens" if self.loses_at else ""
        return f"{super().__str__()}{loss}, correlation {self.correlation:g}"


@cache
def cases_of(count):
    settings = ConversationSettings(fitted=[unfitted("coding", depths_up_to(CONTEXT), 2)] * count)
    cases = (planned_case(LANE.name, case, reserve=True) for case in LANE.cases(settings, 0))
    return [case.model_copy(update={"selected": True}) for case in cases]


@cache
def turn_of(label, key, family, group, passed, is_broken):
    outcome = "measured" if family == FORCED else "pass" if passed and not is_broken else "wrong"
    fields = {"case_hash": key[2], "family": family, "group": group, "faults": ["loop"] if is_broken else []}
    telemetry = {"decode_tok_s": None, "wall_s": None}
    return make_row(key[1], outcome, lane=LANE.name, label=label, telemetry=telemetry, **fields)


class DeepStudy(SimulatedStudy):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.study.context = CONTEXT
        self.conversations, self.turns_planned, self.truth, self.luck = 0, {}, {}, {}

    def take(self, step):
        if isinstance(step, AddConversation):
            self.conversations += 1
            self.more = cases_of(self.conversations)
            self.turns_planned = {key_of(case): case for case in self.more}
            self.order = Order.of([*self.own, *self.plan, *self.more], TRAITS)
        super().take(step)

    def answer(self, label, key):
        if not (case := self.turns_planned.get(key)):
            return super().answer(label, key)
        if key not in self.truth:
            self.truth[key] = self.both_results(case)
        passed = self.truth[key][label != "baseline"]
        return turn_of(label, key, case.family, case.group, passed, self.is_broken())

    def both_results(self, case):
        """Two turns that each take their conversation's draw with a chance of √r have a correlation of r."""
        if case.family == AT_ONCE:
            results = [
                self.results_of(self.generator.random(), EASY_BASELINE) for _ in range(REQUESTS_AT_ONCE)
            ]
            return tuple(map(all, zip(*results, strict=True)))
        shared = self.luck.setdefault((case.group or case.case_id, case.depth), self.generator.random())
        is_shared = self.generator.random() < math.sqrt(self.candidate.correlation)
        loss = 0.2 if case.depth and case.depth == self.candidate.loses_at else 0
        return self.results_of(shared if is_shared else self.generator.random(), BASELINE, loss)

    def results_of(self, draw, baseline, loss=0):
        gained = min(self.candidate.flips / 2, 1 - baseline)
        return draw < baseline, gained + loss <= draw < baseline + gained


def simulate(candidate, rounds):
    """Return the shares of studies that cleared and that rejected the candidate, and its median requests."""
    generator, ends = np.random.default_rng(1), []
    for _ in range(rounds):
        study = DeepStudy(generator, candidate, 1)
        [test], rows = study.run(), study.rows["c0"]
        requests = sum(REQUESTS_AT_ONCE if row.family == AT_ONCE else 1 for row in rows)
        # A depth at which the baseline is unlucky clears nothing, and the answer says so.
        is_cleared = test.is_cleared() and (test.comparison.cleared_to_tokens or 0) >= (
            candidate.loses_at or 0
        )
        ends.append((is_cleared, test.is_rejected(), requests, study.conversations))
    return (*np.mean(ends, axis=0)[:2], *np.median(ends, axis=0)[2:])


def share_cleared_at_worst(rounds):
    """Return how often one depth's floor is passed at a loss of 20 points, if nothing ever rejects."""
    generator, cleared = np.random.default_rng(1), 0
    for _ in range(rounds):
        shared, own, luck = (generator.random((MOST_CONVERSATIONS, turns)) for turns in (1, 7, 7))
        changes = (-1.0 * (np.where(luck < math.sqrt(0.5), shared, own) < 0.2)).tolist()
        counts = range(FIRST_CONVERSATIONS, MOST_CONVERSATIONS + 1)
        cleared += any(is_above(changes[:count], -0.2) for count in counts)
    return cleared / rounds


LINES = [
    (Deep(0.1), 200),
    (Deep(0, loses_at=2048, correlation=0.5), 200),
    (Deep(0, loses_at=8192, correlation=0.5), 200),
    (Deep(0, loses_at=32768, correlation=0.5), 200),
    (Deep(0.1, loses_at=32768, correlation=0.5), 100),
    (Deep(0, loses_at=32768, correlation=0.1), 50),
    (Deep(0), 10),
    (Deep(0.1, faults=0.05), 40),
    (Deep(0.3, faults=0.05), 40),
]


def table_line(line):
    cleared, rejected, requests, conversations = simulate(*line)
    return (
        f"| {line[0]} | {line[1]} | {cleared:.1%} | {rejected:.1%} | {requests:.0f} | {conversations:.0f} |"
    )


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        for line in processes.map(table_line, LINES):
            print(line, flush=True)
    print(f"One depth alone: {share_cleared_at_worst(20_000):.1%} cleared")
