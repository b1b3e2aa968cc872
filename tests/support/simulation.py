"""Seeded comparisons of made-up arms on a fixed number of cases, through the real summary.

`python -m tests.support.simulation` prints the table in docs/checked.md.
"""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pytest_shiftedx.analysis.paired.draws import Order, key_of
from pytest_shiftedx.analysis.summary import summarize
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.runs import Run
from pytest_shiftedx.records.study import Deployment, Study
from pytest_shiftedx.study.evidence import State
from pytest_shiftedx.study.next_step import next_step, tests_of
from tests.support.records import make_manifest, make_row

HOOKS = standalone_hooks()
STUDY = Study(baseline=Deployment(label="parent"), candidates=[Deployment(label="q4")], margin=0.05)
QUANT_GATE = (15, 10, 6, 2, 4)
VERDICT = (340, 160)


def coin(generator, count):
    """The noisiest that a case can be."""
    return np.full(count, 0.5)


def sampled(generator, count):
    """Accuracy is 80%, and two trials of a case disagree 16% of the time."""
    return generator.beta(0.8, 0.2, count)


def steady(generator, count):
    """The baseline passes every case, so every flip is a loss."""
    return np.ones(count)


@dataclass(frozen=True)
class Scenario:
    lanes: tuple[int, ...]
    chances: object
    accuracy_kept: float = 1.0
    trials: tuple[int, int] = (1, 1)
    stop_early: bool = False


@cache
def rows_of(label, lanes, trial):
    """Return each case's row for a miss, and for a pass."""
    fields = {"label": label, "trial": trial, "telemetry": {"decode_tok_s": None, "wall_s": None}}
    return [
        [make_row(f"q{number}", outcome, lane=f"lane{lane}", **fields) for outcome in ("wrong", "pass")]
        for lane, count in enumerate(lanes)
        for number in range(count)
    ]


@cache
def manifest_of(label, lanes, trials, stop_early):
    rows = [row for row, _ in rows_of(label, lanes, trials)]
    return make_manifest(rows, limits={"stop_early": stop_early}, request={"temperature": 1})


def answered(generator, label, lanes, chances, trials, stop_early=False):
    rows = [
        both[passed]
        for trial in range(1, trials + 1)
        for both, passed in zip(
            rows_of(label, lanes, trial), (generator.random(len(chances)) < chances).tolist(), strict=True
        )
    ]
    return Run(rows, manifest_of(label, lanes, trials, stop_early))


def stopped(baseline, candidate, order):
    """Return the candidate's run as far as the loop lets it go."""
    state = State({"parent": baseline, "q4": candidate}, {"q4": order})
    asked = set(tests_of(STUDY, state, HOOKS)[0].test.cases())
    run = replace(candidate, rows=[row for row in candidate.rows if key_of(row) in asked])
    assert next_step(STUDY, replace(state, runs={"parent": baseline, "q4": run}), HOOKS) is None
    return run


def simulate(scenario, rounds):
    """Return the share of each status, and the number of cases after which each stopped run stopped."""
    generator, lanes, (before, after) = np.random.default_rng(1), scenario.lanes, scenario.trials
    order = Order.of(manifest_of("q4", lanes, after, scenario.stop_early).plan, {})
    statuses, stops = Counter(), []
    for _ in range(rounds):
        chances = scenario.chances(generator, sum(lanes))
        baseline = answered(generator, "parent", lanes, chances, before)
        run = answered(generator, "q4", lanes, chances * scenario.accuracy_kept, after, scenario.stop_early)
        run = stopped(baseline, run, order) if scenario.stop_early else run
        if len(run.rows) < sum(lanes) * after:
            stops.append(len(run.rows) // after)
        statuses[summarize([baseline, run], hooks=HOOKS, baseline="parent").comparisons[0].status] += 1
    return Counter({status: count / rounds for status, count in statuses.items()}), stops


TABLE = {
    "Equal, 37 cases, sampled": Scenario(QUANT_GATE, sampled),
    "Equal, 37 cases, coin, 3 trials": Scenario(QUANT_GATE, coin, trials=(3, 3)),
    "Equal, 37 cases, sampled, 1 trial against 3": Scenario(QUANT_GATE, sampled, trials=(1, 3)),
    "Equal, 500 cases, sampled": Scenario(VERDICT, sampled),
    "Equal, 500 cases, coin": Scenario(VERDICT, coin),
    "Equal, 500 cases, sampled, 3 trials": Scenario(VERDICT, sampled, trials=(3, 3)),
    "Equal, 500 cases, coin, early stop": Scenario(VERDICT, coin, stop_early=True),
    "5 points lost, 500 cases, sampled": Scenario(VERDICT, sampled, 0.75 / 0.8),
    "5 points lost, 73 cases, steady": Scenario((73,), steady, 0.95),
    "10 points lost, 37 cases, sampled": Scenario(QUANT_GATE, sampled, 0.7 / 0.8),
    "10 points lost, 500 cases, sampled": Scenario(VERDICT, sampled, 0.7 / 0.8),
    "20 points lost, 400 cases, sampled, early stop": Scenario((400,), sampled, 0.6 / 0.8, stop_early=True),
    "20 points lost, 400 cases, steady, early stop": Scenario((400,), steady, 0.8, stop_early=True),
}

ROUNDS = 500


def table_line(name):
    shares, stops = simulate(TABLE[name], ROUNDS)
    cells = [f"{shares[status]:.1%}" for status in ("cleared", "rejected", "undecided")]
    early = f"{len(stops) / ROUNDS:.1%}, median {np.median(stops):.0f} cases" if stops else ""
    return f"| {' | '.join([name, *cells, early])} |"


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        for line in processes.map(table_line, TABLE):
            print(line, flush=True)
