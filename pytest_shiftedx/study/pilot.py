"""The pilot: a few cases on the baseline, to find the families and levels at which a loss can show.

Each family has an ability on the scale of its levels, and a case of that level is passed half the time.
Families borrow from each other, since a handful of cases says little about one of them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
# A family is left out after so many misses at its lowest level. One that is passed 30% of the time has a
# chance of 0.7% of that.
MOST_MISSES, MISSES_A_ROUND = 14, 5
# The output budget is at least this multiple of the baseline's longest reply, or of a thought that it cut.
BUDGET_MULTIPLE, LARGEST_BUDGET = 3, 65536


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
    """The most cases that the pilot's usual rounds took from a family of the mix, at its level."""
    max_tokens: int | None
    """None if the output budget is the user's."""


@dataclass(frozen=True)
class Pilot:
    families: Mapping[str, PoolFamily]
    rounds: Sequence[Sequence[Row]]
    """The standing rows of each round so far."""
    max_tokens: int
    may_raise: bool
    """False if the output budget is the user's."""

    def next_step(self) -> PilotRound | FixWorkload:
        budget, counts = self.max_tokens, list(ROUNDS)
        results: dict[str, list[tuple[int, bool]]] = {}
        used = Counter[tuple[str | None, int | None]]()
        for rows in self.rounds:
            used.update((row.family, row.metadata["level"]) for row in rows)
            wanted = BUDGET_MULTIPLE * max(map(_room_for, rows), default=0)
            before, budget = budget, max(budget, min(wanted, LARGEST_BUDGET)) if self.may_raise else budget
            counts = counts[1:]
            for row in rows:
                # An error at a high level, such as a prompt past the window, rules that level out too.
                is_our_doing = budget > before and row.outcome == "truncated"
                if row.outcome not in ("skipped", "invalid") and not is_our_doing:
                    results.setdefault(str(row.family), []).append((row.metadata["level"], bool(row.passed)))
        wanted_cases = (
            {name: (level, counts[0]) for name, level in best_levels(self.families, results).items()}
            if counts
            else self._never_passed(results, used)
        )
        if not wanted_cases:
            mix = choose_mix(self.families, results)
            most = max((used[part.family, part.level] for part in mix if not part.left_out), default=0)
            return FixWorkload(mix, min(most, sum(ROUNDS)), budget if self.may_raise else None)
        cases = {
            name: (level, range(used[name, level] + 1, used[name, level] + 1 + count))
            for name, (level, count) in wanted_cases.items()
        }
        return PilotRound(len(self.rounds) + 1, cases, budget)

    def _never_passed(self, results: Results, used: Counter[Any]) -> dict[str, tuple[int, int]]:
        """Return the level and the number of further cases for each family that the baseline may yet pass."""
        missed = [name for name, found in results.items() if not any(passed for _, passed in found)]
        lowest = {name: min(self.families[name].levels) for name in missed if len(missed) < len(results)}
        left = {name: MOST_MISSES - used[name, level] for name, level in lowest.items()}
        return {name: (lowest[name], min(count, MISSES_A_ROUND)) for name, count in left.items() if count > 0}


def _room_for(row: Row) -> int:
    """Return the length of a reply that deserves room: one that ended, or a thought that did not loop."""
    was_thinking = row.response and row.response.reasoning and not row.response.content
    deserves = not row.faults or (row.faults == ["no-stop"] and was_thinking)
    return (row.telemetry.completion_tokens or 0) if deserves else 0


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
    """Return each family with its level, or with why it is left out."""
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
        parts.append(part)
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
