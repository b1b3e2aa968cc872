"""Seeded studies of made-up models, driven by the loop that `compare` follows.

`python -m tests.support.study_simulation` prints the table in docs/checked.md.
"""

import math
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pytest_shiftedx.analysis.paired.draws import Order
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.manifest import LaneTraits, Limits, PlannedCase
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.study.next_step import Ask, Draw, State, next_step, tests_of
from pytest_shiftedx.study.pilot import FixWorkload, Pilot, PilotRound, PoolFamily
from tests.support.records import make_manifest, make_row

MARGIN, POOL = 0.05, 2000
FAMILIES = {f"f{n}": PoolFamily("ab"[n > 11], f"skill{n % 6}", range(1, 6)) for n in range(19)}
TRAITS = dict.fromkeys("ab", LaneTraits(generated=True))
HOOKS = standalone_hooks()


@dataclass(frozen=True)
class Candidate:
    flips: float
    """The share of cases on which it and the baseline differ."""
    change: float
    share_of_families: float = 1
    """The share of the families in which it loses."""


@cache
def row_of(label, family, index, passed, level=None):
    fields = {"label": label, "family": family, "case_hash": "", "metadata": {"level": level}}
    fields["telemetry"] = {"decode_tok_s": None, "wall_s": None}  # speeds take long to compare
    return make_row(f"{family}-{index}", "pass" if passed else "wrong", lane=FAMILIES[family].lane, **fields)


@cache
def planned(family, index, draw):
    lane = FAMILIES[family].lane
    return PlannedCase(lane=lane, case_id=f"{family}-{index}", case_hash="", selected=True, draw=draw)


@cache
def manifest_of(label, candidates):
    limits = Limits(margin=MARGIN, sequential=label != "baseline", candidates=candidates)
    return make_manifest([row_of(label, "f0", 0, True)], limits=limits, lanes=TRAITS, workload=WORKLOAD)


WORKLOAD = {"name": "pool", "sha256": ""}


class SimulatedStudy:
    """Stands in for the driver: it carries out the loop's steps, with models whose truth is known."""

    def __init__(self, generator, candidate, count):
        self.generator, self.candidate = generator, candidate
        self.study = Study(
            baseline=Deployment(label="baseline", url="-"),
            candidates=[Deployment(label=f"c{number}", url="-") for number in range(count)],
            margin=MARGIN,
        )
        abilities = generator.normal(generator.uniform(1.5, 6), 1, len(FAMILIES))
        self.abilities = dict(zip(FAMILIES, abilities, strict=True))
        self.state = State(pilot=Pilot(FAMILIES, [], most_tokens=256, may_cap=False))
        self.rows, self.plan, self.places = defaultdict(list), [], {}

    def run(self):
        """Return each candidate's test, as the study left it."""
        while step := next_step(self.study, self.state, HOOKS):
            self.take(step)
        return tests_of(self.study, self.state, HOOKS)

    def take(self, step):
        match step:
            case PilotRound():
                self.ask_pilot(step)
                return
            case FixWorkload():
                self.make_truth({part.family: part.level for part in step.mix if part.share})
                self.draw(1)
            case Draw():
                self.draw(step.draws)
            case Ask():
                label = step.deployment.label
                places = (self.places[key] for key in step.cases)
                self.rows[label] += [row_of(label, *case, self.passes[label][n]) for n, case in places]
        count, plan = len(self.study.candidates), {"plan": list(self.plan)}
        runs = {
            label: Run(rows, manifest_of(label, count).model_copy(update=plan))
            for label, rows in self.rows.items()
        }
        self.state = State(runs, {each.label: self.order for each in self.study.candidates})

    def chance(self, family, level):
        return 1 / (1 + math.exp(1.5 * (level - self.abilities[family])))

    def ask_pilot(self, step):
        rows = [
            row_of("baseline", family, index, self.generator.random() < self.chance(family, level), level)
            for family, (level, indexes) in step.cases.items()
            for index in indexes
        ]
        self.state = State(pilot=replace(self.state.pilot, rounds=[*self.state.pilot.rounds, rows]))

    def make_truth(self, levels):
        """A candidate loses only cases that the baseline passes, and wins only those that it misses."""
        generator, candidate, self.families = self.generator, self.candidate, list(levels)
        chances = np.array([self.chance(*each) for each in levels.items()])
        is_hit = np.arange(len(levels)) < math.ceil(candidate.share_of_families * len(levels))
        lose = is_hit * (candidate.flips - candidate.change) / 2 / np.mean(is_hit * chances)
        win = (candidate.flips + candidate.change) / 2 / np.mean(1 - chances)
        laps = math.ceil(POOL / len(levels))
        self.turns = generator.permuted(np.tile(np.arange(len(levels)), (laps, 1)), axis=1).ravel()
        passed = generator.random(len(self.turns)) < chances[self.turns]
        self.passes = {"baseline": passed.tolist()}
        for each in self.study.candidates:
            luck = generator.random(len(passed))
            self.passes[each.label] = np.where(passed, luck >= lose[self.turns], luck < win).tolist()

    def draw(self, draws):
        """The pool grows by a case of each family at a time."""
        lap = len(self.families)
        for number in range(len(self.plan), min(math.ceil(draws / lap) * lap, len(self.turns))):
            case = self.families[self.turns[number]], number // lap
            self.plan.append(planned(*case, number))
            self.places[self.plan[-1].lane, self.plan[-1].case_id, ""] = number, case
        self.order = Order([], [[key] for key in self.places])
        self.study.undrawn = (len(self.turns) - len(self.plan)) // lap


def simulate(candidate, count, rounds):
    """Study `count` such candidates. Return the shares of studies that cleared any, and rejected the first,
    and the median cases that the first candidate and the baseline answered."""
    generator, ends = np.random.default_rng(1), []
    for _ in range(rounds):
        study = SimulatedStudy(generator, candidate, count)
        tests = study.run()
        is_any_cleared = any(each.is_cleared() for each in tests)
        first = tests[0]
        ends.append((is_any_cleared, first.is_rejected(), first.test.drawn, len(study.rows["baseline"])))
    return (*np.mean(ends, axis=0)[:2], *np.median(ends, axis=0)[2:])


LINES = [
    Candidate(0, 0),
    Candidate(0.04, 0),
    Candidate(0.1, 0),
    Candidate(0.06, -0.02),
    Candidate(0.05, -0.05),
    Candidate(0.1, -0.05),
    Candidate(0.05, -0.05, 0.25),
    Candidate(0.2, -0.1),
    Candidate(0.3, -0.2),
    Candidate(0.6, -0.6),
]


def table_line(candidate):
    """The promise is about candidates at the margin, so those get the most rounds."""
    share = candidate.share_of_families
    where = f", in {share:.0%} of the families" if share < 1 else ""
    cells = [f"{candidate.flips:.0%}", f"{candidate.change * 100:g}{where}"]
    for count in (1, 4):
        rounds = 1000 if candidate.change == -MARGIN else 500
        is_closest = (candidate, count) == (Candidate(0.05, -0.05), 1)
        cleared, rejected, pairs, _ = simulate(candidate, count, 5000 if is_closest else rounds)
        cells += [f"{cleared:.1%}", f"{rejected:.1%}", f"{pairs:.0f}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        for line in processes.map(table_line, LINES):
            print(line, flush=True)
