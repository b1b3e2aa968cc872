"""Judges replayed turns, which have no keys: the candidate must do what the baseline does.

Where it differs, the baseline is sampled. If that also does what the candidate did, the turn is a tie, and
otherwise it is changed. The result is the rows with grades, which every other test then reads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_shiftedx.analysis.paired.draws import Key, key_of
from pytest_shiftedx.analysis.paired.faults import (
    described,
    fault_checks,
    has_erred,
    scored_as,
    shows_more_faults,
)
from pytest_shiftedx.analysis.paired.floors import floor_share
from pytest_shiftedx.analysis.paired.losses import GradedLane
from pytest_shiftedx.analysis.paired.own_cases import REPEATS
from pytest_shiftedx.analysis.paired.pairs import Pair
from pytest_shiftedx.analysis.paired.scopes import depth_margin
from pytest_shiftedx.grading.actions import SILENCE, SMALL_TALK, Action, does_the_same
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.manifest import Limits
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.summary import Obstacle
from pytest_shiftedx.records.traffic import REPLAYED, Traffic, TrafficPart
from pytest_shiftedx.text import excerpt, listed

# Too many changes reject, if a candidate that changes half as many shows them less often than this.
CHANGES_ALPHA = 0.02
# The same for faults, which may be looked at after every turn. Six in a row on one side are enough.
FAULTS_ALPHA = 0.03
# One changed turn says little of its tool or its depth.
FEWEST_IN_A_PART = 2
TOO_LONG = "longer than the window"

# A turn is "mended" if only the baseline is faulty.
Result = Literal["same", "tie", "changed", "unsettled", "mended"]


@dataclass(frozen=True)
class _Turn:
    baseline: Row
    candidate: Row
    result: Result

    @property
    def sound(self) -> Row:
        """The reply that says what kind of turn this is."""
        return self.candidate if self.result == "mended" else self.baseline

    @property
    def is_prose(self) -> bool:
        return _is_text(self.sound) or (self.result == "tie" and _is_text(self.candidate))

    @property
    def more_faults(self) -> int:
        return bool(self.candidate.faults) - bool(self.baseline.faults)


class Replay:
    """`baseline` and `candidate` are each arm's standing rows, and `samples` the baseline's repeats."""

    def __init__(
        self, baseline: Sequence[Row], samples: Sequence[Row], candidate: Sequence[Row], limits: Limits
    ) -> None:
        self._limits = limits
        self._before = grouped((row for row in baseline if REPLAYED in row.metadata), key_of)
        self._after = [row for row in candidate if REPLAYED in row.metadata and key_of(row) in self._before]
        self._samples = grouped(samples if self._before else (), key_of)
        self._turns = list(filter(None, map(self._judged, self._after)))
        graded = {id(turn.candidate): turn for turn in self._turns if not turn.is_prose}
        # A fault of the baseline's only offsets one of the candidate's, so that it hides no other change.
        offsets = [key_of(turn.candidate) for turn in graded.values() if turn.result == "mended"]
        mended = set(offsets[: sum(turn.more_faults > 0 for turn in graded.values())])
        self.left_out = {key for key, rows in self._before.items() if _is_no_key(rows[0])} - mended
        """The turns that are in no score."""
        self.left_out |= {key_of(turn.candidate) for turn in self._turns if turn.is_prose}

        def scored(row: Row, passed: bool | None) -> Row:
            if key_of(row) in self.left_out and (row.outcome != "error" or passed is not None):
                return row.model_copy(update={"outcome": "skipped"})
            return scored_as(row, passed) if _has_ended(row) and passed is not None else row

        self.baseline, self.candidate = baseline, candidate
        if self._before:
            results = {place: turn.result for place, turn in graded.items() if turn.result != "unsettled"}
            self.baseline = [
                scored(row, key_of(row) not in mended) if key_of(row) in self._before else row
                for row in baseline
            ]
            self.candidate = [
                scored(row, results[id(row)] != "changed" if id(row) in results else None)
                for row in candidate
            ]

    def _judged(self, row: Row) -> _Turn | None:
        first, *others = self._before[key_of(row)]
        if not (_has_ended(first) and _has_ended(row)) or (first.faults and row.faults):
            return None
        if first.faults or row.faults:
            return _Turn(first, row, "changed" if row.faults else "mended")
        if _agrees(first, _action(row)):
            return _Turn(first, row, "same")
        samples = [each for each in (*others, *self._samples.get(key_of(row), ())) if each.outcome != "error"]
        if any(
            each.outcome == "measured" and not each.faults and _agrees(each, _action(row)) for each in samples
        ):
            return _Turn(first, row, "tie")
        return _Turn(first, row, "changed" if len(samples) >= REPEATS else "unsettled")

    @property
    def failing(self) -> set[Key]:
        """The turns at which a sample has ended in an error twice."""
        return {
            key
            for key, rows in self._samples.items()
            if any(row.outcome == "error" and has_erred(row) for row in rows)
        }

    @property
    def waiting(self) -> list[Key]:
        """The turns at which the baseline is yet to be sampled."""
        return list(
            dict.fromkeys(key_of(turn.candidate) for turn in self._turns if turn.result == "unsettled")
        )

    @property
    def unsettled_as_lost(self) -> list[Pair]:
        turns = (turn for turn in self._turns if turn.result == "unsettled" and not turn.is_prose)
        return [Pair([scored_as(turn.baseline, True)], [scored_as(turn.candidate, False)]) for turn in turns]

    def checks(self, lanes: Sequence[GradedLane]) -> Iterator[Obstacle]:
        if not self._before:
            return
        firsts = [(self._before[key_of(row)][0], row) for row in self._after]
        answered = [Pair([first], [row]) for first, row in firsts if _has_ended(first)]
        if refused := [
            row for first, row in firsts if (first.outcome, row.outcome) == ("measured", "skipped")
        ]:
            text = f"it did not take {len(refused):,} turns that the baseline answered: {refused[0].reason}"
            yield Obstacle(kind="window", text=excerpt(text, 400), rejects=True)
        yield from fault_checks([pair for pair in answered if key_of(pair.baseline[0]) in self.left_out])
        margin, prose = self._limits.margin, [turn for turn in self._turns if turn.is_prose]
        graded = [turn for turn in self._turns if not turn.is_prose]
        # Turns that are the test itself are judged by it.
        lane = next(iter(self._before))[0]
        if any(each.name == lane and each.is_whole for each in lanes) and (
            self._limits.sequential or len(lanes) > 1
        ):
            yield from self._check("your traffic", graded, margin)
        yield from self._check(
            "the turns that the baseline answers in prose", prose, margin, FEWEST_IN_A_PART
        )
        for part, limit in ((_tool, 1 - floor_share(margin)), (_depth, depth_margin(margin))):
            for name, turns in (parts := _parts(graded, part)).items():
                if len(parts) > 1:
                    yield from self._check(f"your traffic, {name}", turns, limit, FEWEST_IN_A_PART)
        if self.waiting and self._limits.repeats:
            text = f"the baseline is yet to be sampled at {len(self.waiting):,} turns that differ"
            yield Obstacle(kind="unrepeated", text=text)

    def _check(self, name: str, turns: list[_Turn], limit: float, fewest: int = 1) -> Iterator[Obstacle]:
        faults = [turn.more_faults for turn in turns]
        others = sum(turn.result == "changed" and not turn.more_faults for turn in turns)
        lost, count = others + max(sum(faults), 0), len(turns)
        unsettled = sum(turn.result == "unsettled" for turn in turns)
        most = max(limit * count + 1e-9, fewest - 1)
        if lost > most:
            changed = [turn.candidate for turn in turns if turn.result == "changed"]
            text = f"in {name}, it changed {len(changed):,} of {count:,} turns"
            broken = [row for row in changed if row.faults]
            text += f"; {described(broken)}" if broken else f": {listed((row.case_id for row in changed), 3)}"
            is_shown = others > most and _chance_of(others, count, limit / 2) <= CHANGES_ALPHA
            is_shown |= shows_more_faults(faults, FAULTS_ALPHA)
            yield Obstacle(
                kind="traffic", text=text + ("" if is_shown else "; more turns would tell"), rejects=is_shown
            )
        elif lost + unsettled > most and not self._limits.repeats:
            text = f"in {name}, {unsettled:,} of {count:,} turns differ; only compare can tell the ties"
            yield Obstacle(kind="unrepeated", text=text)

    def traffic(self) -> Traffic | None:
        if not self._before:
            return None

        def ids(result: Result, turns: Sequence[_Turn]) -> list[str]:
            return list(dict.fromkeys(turn.candidate.case_id for turn in turns if turn.result == result))

        def count(turns: Sequence[_Turn]) -> int:
            return len({turn.candidate.case_id for turn in turns})

        def parts(part: Callable[[Row], tuple[int, str]]) -> list[TrafficPart]:
            found = _parts(graded, part).items()
            return [
                TrafficPart(name=name, turns=count(each), changed=len(ids("changed", each)))
                for name, each in found
            ]

        turns = [turn for turn in self._turns if turn.result != "mended"]
        graded, prose = ([turn for turn in turns if turn.is_prose == kind] for kind in (False, True))
        judged = {key_of(turn.candidate) for turn in turns}
        causes = grouped(
            (rows[0] for key, rows in self._before.items() if key not in judged), _why_not_judged
        )
        return Traffic(
            turns=count(graded),
            conversations=len({turn.candidate.group for turn in graded}),
            changed=ids("changed", graded),
            ties=ids("tie", self._turns),
            unsettled=ids("unsettled", self._turns),
            prose=count(prose),
            prose_changed=ids("changed", prose),
            not_judged={cause: [row.case_id for row in rows] for cause, rows in causes.items() if cause},
            by_tool=parts(_tool),
            by_depth=parts(_depth),
        )


def _parts(turns: Sequence[_Turn], part: Callable[[Row], tuple[int, str]]) -> dict[str, list[_Turn]]:
    parts = grouped(turns, lambda turn: part(turn.sound))
    return {name: parts[place, name] for place, name in sorted(parts)}


def _has_ended(row: Row) -> bool:
    """A first error is asked again."""
    return row.outcome == "measured" or (row.outcome == "error" and has_erred(row))


def _action(row: Row) -> Action:
    action: Action = row.metadata[REPLAYED]
    return action


def _agrees(baseline: Row, got: Action) -> bool:
    """After prose, only a call or silence is a change. Small talk may be a label, so another label is too."""
    wanted = _action(baseline)
    if wanted == SMALL_TALK and "answer" in got:
        return False
    if _is_text(baseline):
        return "calls" not in got and (got != SILENCE or wanted == SILENCE)
    return does_the_same(wanted, got)


def _is_text(row: Row) -> bool:
    return "text" in _action(row)


def _is_no_key(baseline: Row) -> bool:
    return bool(_why_not_judged(baseline)) or _is_text(baseline)


def _why_not_judged(baseline: Row) -> str | None:
    if baseline.outcome == "skipped":
        return TOO_LONG if "window" in str(baseline.reason) else "not taken by the baseline's server"
    return "at which the baseline is faulty" if _has_ended(baseline) and baseline.faults else None


def _tool(baseline: Row) -> tuple[int, str]:
    calls = _action(baseline).get("calls")
    return (0, f"calls of {excerpt(calls[0][0], 60)}") if calls else (1, "labels, numbers and JSON")


def _depth(baseline: Row) -> tuple[int, str]:
    if not (tokens := baseline.telemetry.prompt_tokens):
        return 0, "of unknown length"
    most = 4 ** max(math.ceil(math.log2(tokens) / 2), 5)
    return most, f"up to {most:,} tokens" if most == 4**5 else f"{most // 4 + 1:,} to {most:,} tokens"


def _chance_of(least: int, count: int, rate: float) -> float:
    """Return the binomial chance of so many or more."""
    logs = (
        math.log(math.comb(count, each)) + each * math.log(rate) + (count - each) * math.log1p(-rate)
        for each in range(least, count + 1)
    )
    return sum(map(math.exp, logs))
