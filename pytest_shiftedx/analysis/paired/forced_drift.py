"""Drift from traces: at every position of the baseline's tokens, by kind of text, and at its worst.

A position's KL is the least that the two lists of top tokens allow, and at most 20. Intervals are
bootstrapped over prompts. Under a limit, a missing position counts as 20, and a missing prompt fails. A
position that the candidate's runtime can never give is not missing.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from pytest_shiftedx.analysis.paired.divergence import Top, least_kl, set_agreement, set_kl
from pytest_shiftedx.records.summary import Divergence, Drift, WorstPosition
from pytest_shiftedx.records.trace import CHAT_ROUTE, Trace, is_irregular

# A position counts for at most this many nats, and a missing one for this many against a limit.
HIGHEST_KL = 20.0
WORST_SHOWN = 5
CONTEXT_CHARACTERS = 40


@dataclass(frozen=True)
class Position:
    place: int
    kl: float
    agrees: bool


@dataclass(frozen=True)
class TracePair:
    """One prompt under both arms."""

    case_id: str
    kind: str
    baseline: Trace
    candidate: Trace
    same_output: bool

    @cached_property
    def reach(self) -> int:
        """How many positions have the same tokens before them in both arms."""
        both = list(zip(self.baseline.tokens, self.candidate.tokens, strict=False))
        for place, (one, other) in enumerate(both):
            if one.text != other.text or (None not in (one.id, other.id) and one.id != other.id):
                # Tokens that add no text may have differed already.
                while place and not both[place - 1][0].text:
                    place -= 1
                return place + 1
        return len(both)

    @cached_property
    def positions(self) -> list[Position]:
        found = []
        for place in range(self.reach):
            p, q = self.baseline.tokens[place].top, self.candidate.tokens[place].top
            if p and len(q) >= min(len(p), 2):  # a token with no rival says nothing
                kl = least_kl(p, q) if self.has_one_route else least_kl(_regular(p), _regular(q))
                p, q = self.tops(place)
                agrees = q.get(max(p, key=p.__getitem__)) == max(q.values())
                found.append(Position(place, min(kl, HIGHEST_KL), agrees))
        return found

    @property
    def out_of_reach(self) -> int:
        both = zip(self.baseline.tokens[: self.reach], self.candidate.tokens, strict=False)
        return sum(bool(one.top) and other.out_of_reach for one, other in both)

    @property
    def missing(self) -> int:
        return (
            sum(bool(token.top) for token in self.baseline.tokens) - len(self.positions) - self.out_of_reach
        )

    @property
    def is_forced(self) -> bool:
        is_walked = self.baseline.forced or self.candidate.forced
        return is_walked and self.reach == len(self.baseline.tokens) == len(self.candidate.tokens)

    @property
    def is_identical(self) -> bool:
        if not self.positions:
            return self.same_output and not (self.baseline.forced or self.candidate.forced)
        return not self.missing and all(position.agrees for position in self.positions)

    def tops(self, place: int) -> tuple[Top, Top]:
        p, q = self.baseline.tokens[place].top, self.candidate.tokens[place].top
        return (p, q) if self.has_one_route else (_pooled(p), _pooled(q))

    @property
    def has_one_route(self) -> bool:
        return self.baseline.route == self.candidate.route


def _regular(top: Top) -> Top:
    """Leave out the tokens that runtimes name in different ways. They join the rest, so the bound holds."""
    return {name: logprob for name, logprob in top.items() if not is_irregular(name)}


def _pooled(top: Top) -> Top:
    """Let the likeliest of those tokens stand for all, under no name."""
    irregular = [logprob for name, logprob in top.items() if is_irregular(name)]
    return _regular(top) | ({"": max(irregular)} if irregular else {})


def add_forced(drift: Drift, pairs: Sequence[TracePair]) -> None:
    _measure(drift, pairs)
    drift.baseline_tokens = sum(len(pair.baseline.tokens) for pair in pairs)
    drift.out_of_reach = sum(pair.out_of_reach for pair in pairs)
    drift.forced_prompts = sum(pair.is_forced for pair in pairs)
    drift.cut_short = sum(
        pair.baseline.route == CHAT_ROUTE and len(pair.baseline.tokens) == 1 for pair in pairs
    )
    drift.notes = list(_notes(pairs))
    if drift.kl is None:
        return
    total = drift.kl * drift.positions + HIGHEST_KL * drift.missing_positions
    drift.kl_with_missing = total / (drift.positions + drift.missing_positions)
    for kind in sorted({pair.kind for pair in pairs}):
        of_kind = [pair for pair in pairs if pair.kind == kind]
        drift.kinds[kind] = _measure(Divergence(prompts=len(of_kind)), of_kind)
    for pair in pairs:
        if first := next((each.place + 1 for each in pair.positions if not each.agrees), None):
            drift.first_divergence[pair.case_id] = first
    drift.median_first_divergence = (
        median(drift.first_divergence.values()) if drift.first_divergence else None
    )
    # One for each prompt, so that a single bad reply does not fill the list.
    worst = [_worst(pair) for pair in pairs if any(position.kl for position in pair.positions)]
    drift.worst = sorted(worst, key=lambda position: -position.kl)[:WORST_SHOWN]


def _measure(figures: Divergence, pairs: Sequence[TracePair]) -> Divergence:
    figures.missing_positions = sum(pair.missing for pair in pairs)
    set_kl(figures, [[each.kl for each in pair.positions] for pair in pairs])
    agreed = [(sum(each.agrees for each in pair.positions), len(pair.positions)) for pair in pairs]
    set_agreement(figures, agreed)
    return figures


def _worst(pair: TracePair) -> WorstPosition:
    position = max(pair.positions, key=lambda each: each.kl)
    p, q = pair.tops(position.place)
    wanted = max(p, key=p.__getitem__)
    worst = WorstPosition(
        case_id=pair.case_id,
        position=position.place + 1,
        kl=position.kl,
        baseline_probability=math.exp(min(p[wanted], 0)),
        candidate_probability=math.exp(min(q[wanted], 0)) if wanted in q else None,
    )
    if not pair.baseline.hashed:
        before = "".join(token.text for token in pair.baseline.tokens[: position.place])
        worst.context = before if len(before) <= CONTEXT_CHARACTERS else f"…{before[-CONTEXT_CHARACTERS:]}"
        worst.baseline_token, worst.candidate_token = wanted, max(q, key=q.__getitem__)
    return worst


def _notes(pairs: Sequence[TracePair]) -> Iterator[str]:
    for why, count in Counter(_why_not_forced(pair) for pair in pairs if not pair.is_forced).items():
        yield f"{count} of the prompts were not forced, and are compared only until the arms differ: {why}."
    lengths = (
        (pair.baseline.prompt_tokens, pair.candidate.prompt_tokens) for pair in pairs if pair.positions
    )
    if count := sum(None not in both and both[0] != both[1] for both in lengths):
        yield f"{count} of the prompts differ in length between the arms: chat templates add to the drift."


def _why_not_forced(pair: TracePair) -> str:
    if CHAT_ROUTE in (pair.baseline.route, pair.candidate.route):
        return pair.candidate.fallback or pair.baseline.fallback or "an arm had no route for forced tokens"
    return "the candidate was not run with this baseline as its --shiftedx-baseline"
