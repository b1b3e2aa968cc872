"""Seeded studies of made-up models, driven by the loop that `compare` follows.

`python -m tests.support.study_simulation` prints the table in docs/checked.md.
"""

import math
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pytest_shiftedx.analysis.paired.draws import Order, key_of
from pytest_shiftedx.analysis.paired.own_cases import REPEATS
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.lanes.conversation import LANE as CONVERSATION
from pytest_shiftedx.records.conversation import depths_up_to
from pytest_shiftedx.records.manifest import LaneTraits, Limits, PlannedCase
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.study.evidence import State
from pytest_shiftedx.study.next_step import Ask, Draw, Repeat, next_step, tests_of
from pytest_shiftedx.study.pilot import FixWorkload, Pilot, PilotRound, PoolFamily
from tests.support.records import make_manifest, make_row

MARGIN, POOL, OWN_CASES = 0.05, 2175, 20
FAMILIES = {f"f{n}": PoolFamily("ab"[n > 11], f"skill{n % 6}", range(1, 6)) for n in range(19)}
TRAITS = dict.fromkeys("ab", LaneTraits(generated=True)) | {
    "custom": LaneTraits(),
    CONVERSATION.name: CONVERSATION.traits,
}
WORKLOAD = {"name": "pool", "sha256": "", "lanes": {lane: {"revision": 2} for lane in "ab"}}
HOOKS = standalone_hooks()


@dataclass(frozen=True)
class Candidate:
    flips: float
    """The share of cases on which it and the baseline differ."""
    change: float = 0
    share_of_families: float = 1
    """The share of the families in which it loses."""
    faults: float = 0
    """The share of each arm's replies that are broken, the baseline's too."""
    one_family: tuple[float, float] | None = None
    """The baseline's score in one family, and the share of it that the candidate keeps."""
    own: tuple[int, int] | None = None
    """How many of the user's cases are coin tosses, and how many the candidate firmly loses."""

    def __str__(self):
        parts = [f"{self.flips:.0%} flips", f"{self.change * 100:g} points" if self.change else ""]
        if self.share_of_families < 1:
            parts[-1] += f" in {self.share_of_families:.0%} of the families"
        if self.faults:
            parts.append(f"{self.faults:.0%} faults on both arms")
        if self.one_family:
            parts.append("a family at {:.0%} keeps {:.0%}".format(*self.one_family))
        if self.own:
            parts.append("own cases: {} coin tosses, {} lost".format(*self.own))
        return ", ".join(filter(None, parts))


def lane_of(family):
    return FAMILIES[family].lane if family in FAMILIES else "custom"


@cache
def row_of(label, family, index, passed, level=None, is_broken=False, trial=1):
    fields = {"label": label, "family": family, "case_hash": "", "metadata": {"level": level}, "trial": trial}
    fields["telemetry"] = {"decode_tok_s": None, "wall_s": None}  # speeds take long to compare
    fields["faults"] = ["loop"] if is_broken else []
    outcome = "pass" if passed and not is_broken else "wrong"
    return make_row(f"{family}-{index}", outcome, lane=lane_of(family), **fields)


@cache
def planned(family, index, draw):
    fields = {"case_id": f"{family}-{index}", "case_hash": "", "family": family}
    return PlannedCase(lane=lane_of(family), selected=True, draw=draw, **fields)


@cache
def manifest_of(label, candidates, context):
    limits = Limits(margin=MARGIN, sequential=label != "baseline", candidates=candidates, repeats=True)
    limits.depths = depths_up_to(context)
    return make_manifest([row_of(label, "f0", 0, True)], limits=limits, lanes=TRAITS, workload=WORKLOAD)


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
        self.state = State(pilot=Pilot(FAMILIES, [], max_tokens=256, may_raise=False))
        self.rows, self.repeats, self.places = defaultdict(list), defaultdict(list), {}
        self.own = [planned("own", index, None) for index in range(OWN_CASES if candidate.own else 0)]
        self.plan, self.more = [], []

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
                self.rows[step.deployment.label] += [
                    self.answer(step.deployment.label, key) for key in step.cases
                ]
            case Repeat():
                label, trials = step.deployment.label, range(1, REPEATS + 1)
                self.repeats[label] += [self.own_answer(label, key, n) for key in step.cases for n in trials]
        terms = len(self.study.candidates), self.study.context
        plan = {"plan": [*self.own, *self.plan, *self.more]}
        runs = {
            label: Run(rows, manifest_of(label, *terms).model_copy(update=plan), repeats=self.repeats[label])
            for label, rows in self.rows.items()
        }
        self.state = State(runs, {each.label: self.order for each in self.study.candidates})

    def answer(self, label, key):
        if key not in self.places:
            return self.own_answer(label, key)
        number, case = self.places[key]
        return row_of(label, *case, self.passes[label][number], is_broken=self.is_broken())

    def own_answer(self, label, key, repeat=None):
        """Sampling makes even a firm case go the other way one time in ten."""
        (coins, lost), index = self.candidate.own, int(key[1].removeprefix("own-"))
        is_lost = label != "baseline" and coins <= index < coins + lost
        chance = 0.5 if index < coins else abs((not is_lost) - (0.1 if repeat else 0))
        return row_of(
            label, "own", index, self.generator.random() < chance, None, self.is_broken(), repeat or 1
        )

    def is_broken(self):
        return bool(self.candidate.faults) and self.generator.random() < self.candidate.faults

    def chance(self, family, level):
        if family == "f0" and self.candidate.one_family:
            return self.candidate.one_family[0]
        return 1 / (1 + math.exp(1.5 * (level - self.abilities[family])))

    def ask_pilot(self, step):
        rows = [
            row_of("baseline", family, index, self.generator.random() < self.chance(family, level), level)
            for family, (level, indexes) in step.cases.items()
            for index in indexes
        ]
        self.state = State(pilot=replace(self.state.pilot, rounds=[*self.state.pilot.rounds, rows]))

    def make_truth(self, levels):
        """Each family flips as far as its score leaves room, so an equal candidate is equal in every one."""
        generator, candidate, self.families = self.generator, self.candidate, list(levels)
        chances = np.array([self.chance(*each) for each in levels.items()])
        is_hit = np.arange(len(levels)) < math.ceil(candidate.share_of_families * len(levels))
        room = np.minimum(chances, 1 - chances)
        both_ways = np.minimum((candidate.flips + candidate.change) / 2 * room / room.mean(), room)
        lose = both_ways / chances - is_hit * candidate.change / np.mean(is_hit * chances)
        win = both_ways / (1 - chances)
        laps = math.ceil(POOL / len(levels))
        self.turns = generator.permuted(np.tile(np.arange(len(levels)), (laps, 1)), axis=1).ravel()
        passed = generator.random(len(self.turns)) < chances[self.turns]
        self.passes = {"baseline": passed.tolist()}
        for each in self.study.candidates:
            luck = generator.random(len(passed))
            passes = np.where(passed, luck >= lose[self.turns], luck < win[self.turns])
            if candidate.one_family and "f0" in levels:
                passes &= (self.turns != 0) | (generator.random(len(passed)) < candidate.one_family[1])
            self.passes[each.label] = passes.tolist()

    def draw(self, draws):
        """The pool grows by a case of each family at a time."""
        lap = len(self.families)
        for number in range(len(self.plan), min(math.ceil(draws / lap) * lap, len(self.turns))):
            case = self.families[self.turns[number]], number // lap
            self.plan.append(planned(*case, number))
            self.places[key_of(self.plan[-1])] = number, case
        self.order = Order.of([*self.own, *self.plan, *self.more], TRAITS)
        self.study.undrawn = (len(self.turns) - len(self.plan)) // lap


def simulate(candidate, count, rounds):
    """Study `count` such candidates. Return the shares of studies that cleared any, and rejected the first,
    and the median cases that the first candidate and the baseline answered, repeats aside."""
    generator, ends = np.random.default_rng(1), []
    for _ in range(rounds):
        study = SimulatedStudy(generator, candidate, count)
        tests = study.run()
        cases = [len(study.rows[label]) for label in ("c0", "baseline")]
        if tests[0].test.is_over and not tests[0].test.change.is_within_margin:  # a real run stops mid-block
            cases[0] = len(study.own) + tests[0].test.drawn
        ends.append((any(each.is_cleared() for each in tests), tests[0].is_rejected(), *cases))
    return (*np.mean(ends, axis=0)[:2], *np.median(ends, axis=0)[2:])


# Each has the number of candidates, and of studies. The lines that come closest to a promise get the most.
LINES = [
    (Candidate(0.3), 1, 300),
    (Candidate(0.1), 1, 300),
    (Candidate(0.1, faults=0.05), 1, 200),
    (Candidate(0.1, own=(2, 0)), 1, 200),
    (Candidate(0), 1, 50),
    (Candidate(0, faults=0.05), 1, 200),
    (Candidate(0.06, -0.02), 1, 100),
    (Candidate(0.05, -0.05), 1, 600),
    (Candidate(0.05, -0.05), 4, 150),
    (Candidate(0.1, -0.05), 1, 400),
    (Candidate(0.2, -0.1), 1, 100),
    (Candidate(0.6, -0.6), 1, 100),
    (Candidate(0, one_family=(0.3, 0.4)), 1, 300),
    (Candidate(0, one_family=(0.99, 0.4)), 1, 300),
    (Candidate(0.1, own=(2, 3)), 1, 100),
]


def table_line(line):
    cleared, rejected, cases, _ = simulate(*line)
    return f"| {line[0]} | {line[1]} | {line[2]:,} | {cleared:.1%} | {rejected:.1%} | {cases:.0f} |"


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        for line in processes.map(table_line, LINES):
            print(line, flush=True)
