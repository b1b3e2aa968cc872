"""Seeded studies of made-up models, through the real pilot, blocks, sequential test and collapse checks.

`python -m tests.support.study_simulation` prints the table in docs/checked.md.
"""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pytest_shiftedx.analysis.paired.fixed import has_collapsed
from pytest_shiftedx.analysis.paired.sequential import first_decision, next_block, pairs_left
from pytest_shiftedx.study.pilot import ROUNDS, PoolFamily, best_levels, choose_mix

MARGIN, POOL = 0.05, 2000
FAMILIES = {f"f{n}": PoolFamily("lane", f"skill{n % 6}", range(1, 6)) for n in range(19)}


@dataclass(frozen=True)
class Candidate:
    flips: float
    """The share of cases on which it and the baseline differ."""
    change: float


def pilot(generator):
    """Return a made-up baseline's chance of passing each family of the mix that its pilot chose."""
    abilities = dict(
        zip(FAMILIES, generator.normal(generator.uniform(1.5, 6), 1, len(FAMILIES)), strict=True)
    )

    def chance(family, level):
        return 1 / (1 + np.exp(1.5 * (level - abilities[family])))

    results = {}
    for count in ROUNDS:
        for family, level in best_levels(FAMILIES, results).items():
            passes = generator.random(count) < chance(family, level)
            results.setdefault(family, []).extend((level, bool(passed)) for passed in passes)
    return np.array([chance(part.family, part.level) for part in choose_mix(FAMILIES, results) if part.share])


def differences(generator, candidate, passed):
    """A candidate loses only cases that the baseline passed, and wins only those that it missed."""
    lose, win = (candidate.flips - candidate.change) / 2, (candidate.flips + candidate.change) / 2
    luck, score = generator.random(len(passed)), passed.mean()
    return np.where(passed, -1.0 * (luck < lose / score), 1.0 * (luck < win / (1 - score)))


def collapsed(found, passed, families):
    count = families.max() + 1
    before, change = (np.bincount(families, each, count) for each in (passed, found))
    return any(
        has_collapsed(Counter(map(Fraction, found[families == family])), count, sampled=False)
        for family in np.flatnonzero((change <= -4) & (change <= -before / 2))
    )


def study(generator, candidates, chances):
    """Return each tested candidate's status and pairs, and how many cases the baseline answered."""
    families = generator.integers(len(chances), size=POOL)
    passed = generator.random(POOL) < chances[families]
    answered, ends = 0, []
    for candidate in candidates:
        found, drawn, left, status = differences(generator, candidate, passed), 0, None, "undecided"
        while status == "undecided" and drawn < POOL:
            if answered <= drawn:
                answered = min(drawn + next_block(drawn, left), POOL)
            result = first_decision(found[:answered], MARGIN, len(candidates))
            status, drawn = result.status, result.pairs
            if collapsed(found[:drawn], passed[:drawn], families[:drawn]):
                status = "rejected"
            elif status == "undecided":
                left = pairs_left(found[:drawn], MARGIN, len(candidates))
        ends.append((status, drawn))
        if status == "cleared":
            break
    return ends, answered


def simulate(candidate, count, rounds, pilots=20):
    """Study `count` such candidates. Return the shares of studies that cleared any, and rejected the first,
    and the median cases that the first candidate and the baseline answered."""
    generator = np.random.default_rng(1)
    mixes = [pilot(generator) for _ in range(pilots)]
    studies = [study(generator, [candidate] * count, mixes[n % pilots]) for n in range(rounds)]
    return (
        np.mean([ends[-1][0] == "cleared" for ends, _ in studies]),
        np.mean([ends[0][0] == "rejected" for ends, _ in studies]),
        np.median([ends[0][1] for ends, _ in studies]),
        np.median([answered for _, answered in studies]),
    )


LINES = [
    (0, 0),
    (0.04, 0),
    (0.1, 0),
    (0.06, -0.02),
    (0.05, -0.05),
    (0.1, -0.05),
    (0.2, -0.1),
    (0.3, -0.2),
    (0.6, -0.6),
]

if __name__ == "__main__":
    for flips, change in LINES:
        cells = [f"{flips:.0%}", f"{change * 100:g}"]
        for count in (1, 4):
            cleared, rejected, pairs, _ = simulate(Candidate(flips, change), count, 2000, 200)
            cells += [f"{cleared:.1%}", f"{rejected:.1%}", f"{pairs:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
