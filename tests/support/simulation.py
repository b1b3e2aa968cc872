"""Seeded comparisons of made-up arms, judged by the real verdict code.

`python -m tests.support.simulation` prints the table in docs/checked.md.
"""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
from pytest_shiftedx.analysis.paired.early_stop import EProcess

from pytest_shiftedx.analysis.paired.fixed import PairedTest, judge

QUANT_GATE = (15, 10, 6, 2, 4)
VERDICT = (340, 160)
MARGIN = 0.05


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
def evidence(counts, scale):
    return PairedTest(Counter({Fraction(value, scale): count for value, count in counts}))


def simulate(scenario, rounds):
    """Return the share of each verdict, and the number of cases after which each stopped run stopped."""
    generator = np.random.RandomState(1)
    before, after = scenario.trials
    edges = np.cumsum([0, *scenario.lanes])
    verdicts, stops = Counter(), []
    for _ in range(rounds):
        chances = scenario.chances(generator, edges[-1])
        gained = generator.binomial(after, chances * scenario.accuracy_kept) * before
        scaled = (gained - generator.binomial(before, chances) * after).tolist()
        if scenario.stop_early and (stop := stopping_point(scaled, before * after)):
            stops.append(stop)
            scaled = scaled[:stop]
        lanes = {
            str(start): evidence(tuple(sorted(Counter(scaled[start:end]).items())), before * after)
            for start, end in pairwise(edges)
            if scaled[start:end]
        }
        verdicts[judge(lanes, MARGIN, scenario.stop_early).overall] += 1
    return Counter({verdict: count / rounds for verdict, count in verdicts.items()}), stops


def stopping_point(scaled, scale):
    wager, fractions = EProcess(), {value: Fraction(value, scale) for value in set(scaled)}
    return next((number for number, value in enumerate(scaled, 1) if wager.settle(fractions[value])), None)


TABLE = {
    "Equal, 37 cases, sampled": Scenario(QUANT_GATE, sampled),
    "Equal, 37 cases, coin, 3 trials": Scenario(QUANT_GATE, coin, trials=(3, 3)),
    "Equal, 37 cases, sampled, 1 trial against 3": Scenario(QUANT_GATE, sampled, trials=(1, 3)),
    "Equal, 500 cases, sampled": Scenario(VERDICT, sampled),
    "Equal, 500 cases, coin": Scenario(VERDICT, coin),
    "Equal, 500 cases, sampled, 3 trials": Scenario(VERDICT, sampled, trials=(3, 3)),
    "Equal, 500 cases, coin, early stop": Scenario(VERDICT, coin, stop_early=True),
    "Equal, 500 cases, sampled, 3 trials, early stop": Scenario(VERDICT, sampled, 1, (3, 3), True),
    "5 points lost, 500 cases, sampled": Scenario(VERDICT, sampled, 0.75 / 0.8),
    "5 points lost, 500 cases, sampled, 3 trials": Scenario(VERDICT, sampled, 0.75 / 0.8, (3, 3)),
    "5 points lost, 73 cases, steady": Scenario((73,), steady, 0.95),
    "10 points lost, 37 cases, sampled": Scenario(QUANT_GATE, sampled, 0.7 / 0.8),
    "10 points lost, 500 cases, sampled": Scenario(VERDICT, sampled, 0.7 / 0.8),
    "20 points lost, 400 cases, sampled, early stop": Scenario((400,), sampled, 0.6 / 0.8, stop_early=True),
    "20 points lost, 400 cases, steady, early stop": Scenario((400,), steady, 0.8, stop_early=True),
}

if __name__ == "__main__":
    for name, scenario in TABLE.items():
        shares, stops = simulate(scenario, 4000)
        cells = [f"{shares[verdict]:.1%}" for verdict in ("regressed", "non-inferior", "inconclusive")]
        stopped = f"{len(stops) / 4000:.1%}, median {np.median(stops):.0f} cases" if stops else ""
        print(f"| {' | '.join([name, *cells, stopped])} |", flush=True)
