"""The pilot: a few cases on the baseline, to find the families and levels at which a loss can show.

Each family has an ability on the scale of its levels, and a case of that level is passed half the time.
Families borrow from each other, since a handful of cases says little about one of them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.row import Row

# How many cases each family gets in each round. Each round's levels follow from the rounds before.
ROUNDS = (1, 1, 1, 2)
# The score that the test is aimed at: room to fall, and few cases that flip by chance.
TARGET = 0.7
# The change in log-odds from one level to the next, and how far families spread around the model's ability.
SLOPE, SPREAD = 1.5, 1.0
ABILITIES = np.linspace(-3, 9, 61)
# A broken model writes until it is stopped, so the budget is a multiple of the baseline's longest reply.
LEAST_BUDGET, BUDGET_MULTIPLE = 256, 3
# With more of a round cut off than this, the budget was too small, and those cases say nothing.
MOST_CUT_OFF = 0.25


@dataclass(frozen=True)
class PoolFamily:
    lane: str
    skill: str | None
    levels: Sequence[int]


# For each family, the level and the result of each case that was asked.
Results = Mapping[str, Sequence[tuple[int, bool]]]


@dataclass(frozen=True)
class PilotRound:
    """Ask the baseline a round of the pilot."""

    number: int
    cases: Mapping[str, tuple[int, range]]
    """For each family, the level and the indexes of its cases."""
    max_tokens: int


@dataclass(frozen=True)
class FixWorkload:
    """End the pilot, and fix what every deployment is asked."""

    mix: list[MixPart]
    used: int
    """The most cases that the pilot took from a family of the mix, at its level."""
    max_tokens: int | None
    """None if the output budget is the user's."""


@dataclass(frozen=True)
class Pilot:
    families: Mapping[str, PoolFamily]
    rounds: Sequence[Sequence[Row]]
    """The standing rows of each round so far."""
    most_tokens: int
    may_cap: bool

    def next_step(self) -> PilotRound | FixWorkload:
        budget = min(LEAST_BUDGET, self.most_tokens) if self.may_cap else self.most_tokens
        counts, longest = list(ROUNDS), 0
        results: dict[str, list[tuple[int, bool]]] = {}
        used = Counter[tuple[str | None, int | None]]()
        for rows in self.rounds:
            used.update((row.family, row.metadata["level"]) for row in rows)
            finished = (
                row.telemetry.completion_tokens or 0 for row in rows if row.outcome in ("pass", "wrong")
            )
            longest = max([longest, *finished])
            cut_off = sum(row.outcome == "truncated" for row in rows) > MOST_CUT_OFF * len(rows)
            if cut_off and budget < self.most_tokens:
                budget = self.most_tokens
                continue
            budget = min(max(budget, BUDGET_MULTIPLE * longest), self.most_tokens)
            counts = counts[1:]
            for row in rows:
                # An error at a high level, such as a prompt past the window, rules that level out too.
                if row.outcome not in ("skipped", "invalid"):
                    results.setdefault(str(row.family), []).append((row.metadata["level"], bool(row.passed)))
        if not counts:
            mix = choose_mix(self.families, results)
            most = max((used[part.family, part.level] for part in mix if not part.left_out), default=0)
            return FixWorkload(mix, most, budget if self.may_cap else None)
        cases = {
            name: (level, range(used[name, level] + 1, used[name, level] + 1 + counts[0]))
            for name, level in best_levels(self.families, results).items()
        }
        return PilotRound(len(self.rounds) + 1, cases, budget)


def best_levels(families: Mapping[str, PoolFamily], results: Results) -> dict[str, int]:
    """Return the level of each family whose expected score is nearest the target."""
    likelihoods = {name: _likelihood(results.get(name, ())) for name in families}
    spread = np.exp(-0.5 * ((ABILITIES[:, None] - ABILITIES) / SPREAD) ** 2)
    spread /= spread.sum(axis=1, keepdims=True)
    overall = np.exp(-0.5 * ((ABILITIES - 3) / 2) ** 2)
    for likelihood in likelihoods.values():
        overall = overall * (spread @ likelihood)
        overall /= overall.sum()
    levels = {}
    for name, family in families.items():
        belief = ((overall / (spread @ likelihoods[name])) @ spread) * likelihoods[name]
        scores = {level: _chances(level) @ belief / belief.sum() for level in family.levels}
        levels[name] = min(scores, key=lambda level: abs(scores[level] - TARGET))
    return levels


def choose_mix(families: Mapping[str, PoolFamily], results: Results) -> list[MixPart]:
    """Return each family with its level, or with why it is left out. Every skill that was seen stays."""
    levels, parts = best_levels(families, results), []
    for name, family in families.items():
        asked = results.get(name, ())
        passes = [level for level, passed in asked if passed]
        # Never above the hardest level that it was seen to pass.
        level = min(levels[name], max(passes, default=levels[name]))
        part = MixPart(lane=family.lane, family=name, skill=family.skill, level=level)
        part.pilot_passed, part.pilot_asked = len(passes), len(asked)
        if not passes:
            part.left_out = "the baseline passed none" if asked else "it could not be asked"
        elif len(passes) == len(asked) and passes.count(max(family.levels)) > 1:
            part.left_out = "the baseline passed all, at the top level too"
        parts.append(part)
    for part in parts:
        if part.pilot_passed and all(each.left_out for each in parts if each.skill == part.skill):
            part.left_out = None
    kept = [part for part in parts if not part.left_out]
    for part in kept:
        part.share = 1 / len(kept)
    return parts


def _chances(level: int) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(SLOPE * (level - ABILITIES))))


def _likelihood(results: Sequence[tuple[int, bool]]) -> np.ndarray:
    likelihood = np.ones_like(ABILITIES)
    for level, passed in results:
        likelihood = likelihood * (_chances(level) if passed else 1 - _chances(level))
    return likelihood
