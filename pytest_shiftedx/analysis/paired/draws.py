"""The order in which a sequential test draws cases, and the test's state given the rows so far.

A draw is one case or one group. The test reads draws in their order, and waits at the first that is not
yet answered, so the order in which workers finish does not matter.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.decision import SequentialResult
from pytest_shiftedx.records.manifest import LaneTraits, Manifest, PlannedCase
from pytest_shiftedx.records.row import Row

# A case's lane, id and hash.
Key = tuple[str, str, str]


def key_of(case: PlannedCase | Row) -> Key:
    return case.lane, case.case_id, case.case_hash


def shuffled(cases: Iterable[PlannedCase]) -> list[list[PlannedCase]]:
    """Return the cases in their groups, in an order that is random and depends on the cases alone."""
    groups: dict[tuple[str, bool, str], list[PlannedCase]] = {}
    for case in cases:
        groups.setdefault((case.lane, case.group is None, case.group or case.case_id), []).append(case)
    return sorted(groups.values(), key=lambda group: fingerprint(min(map(key_of, group))))


def with_draws(plan: Sequence[PlannedCase], traits: Mapping[str, LaneTraits]) -> list[PlannedCase]:
    """Return the plan with the draws numbered. Those that have a number keep it, and new ones follow.

    The test draws from the generated lanes, or else from the user's own. Other lanes are checks.
    """
    own = LaneTraits()
    scored = [case for case in plan if traits.get(case.lane, own).can_be_drawn]
    drawn = [case for case in scored if traits.get(case.lane, own).generated] or scored
    first = max((case.draw + 1 for case in plan if case.draw is not None), default=0)
    known = {(case.lane, case.group): case.draw for case in drawn if case.group and case.draw is not None}
    numbers = {
        key_of(case): known.get((case.lane, case.group or ""), number)
        for number, group in enumerate(shuffled(case for case in drawn if case.draw is None), first)
        for case in group
    }
    return [case.model_copy(update={"draw": numbers.get(key_of(case), case.draw)}) for case in plan]


def in_draws(cases: Iterable[PlannedCase]) -> list[list[PlannedCase]]:
    """Return the cases of each draw, in order."""
    groups: dict[int, list[PlannedCase]] = {}
    for case in cases:
        if case.draw is not None:
            groups.setdefault(case.draw, []).append(case)
    return [groups[number] for number in sorted(groups)]


class Draws:
    """The sequential test of one variant. `manifest` is the candidate's, and `baseline` has standing rows."""

    def __init__(self, manifest: Manifest, baseline: Iterable[Row], baseline_trials: int) -> None:
        groups = in_draws(case for case in manifest.plan if case.selected is not False)
        self._order = [list(map(key_of, group)) for group in groups]
        self._margin = manifest.limits.margin
        self._candidates = manifest.limits.candidates * len(manifest.variants.variants)
        self._trials = baseline_trials, manifest.trials
        self._rows: tuple[dict[Key, dict[object, Row]], ...] = {}, {}
        for row in baseline:
            self._rows[0].setdefault(key_of(row), {})[row.run_id, row.trial] = row
        self._start_again()

    def _start_again(self) -> None:
        self._next = 0
        self._places: list[int] = []
        self._lows: list[float] = []
        self._highs: list[float] = []

    def observe(self, row: Row) -> None:
        """Take a row of the candidate. It replaces an earlier one of the same case and trial."""
        trials = self._rows[1].setdefault(key_of(row), {})
        if row.trial in trials:
            self._start_again()
        trials[row.trial] = row

    def result(self) -> SequentialResult:
        """Return the status and the counts. `report` adds the figures."""
        from pytest_shiftedx.analysis.paired import sequential

        self._advance()
        result = sequential.first_decision(self._lows, self._margin, self._candidates, self._highs)
        result.drawn = self._next if result.status == "undecided" else self._places[result.pairs - 1] + 1
        result.available = len(self._order)
        return result

    def report(self) -> SequentialResult:
        from pytest_shiftedx.analysis.paired import sequential

        result = self.result()
        lows, highs = self._lows[: result.pairs], self._highs[: result.pairs]
        result.path = sequential.evidence_path(lows, self._candidates, highs)
        if result.path:
            result.delta, result.ci = result.path[-1].delta, result.path[-1].ci
        if result.status == "undecided":
            result.pairs_left = sequential.pairs_left(lows, self._margin, self._candidates)
        return result

    def cases(self, drawn: int) -> set[Key]:
        return {key for group in self._order[:drawn] for key in group}

    def _has_rows(self, group: list[Key], side: int) -> bool:
        return all(len(self._rows[side].get(key, ())) >= self._trials[side] for key in group)

    def _advance(self) -> None:
        while self._next < len(self._order):
            group = self._order[self._next]
            if not (self._has_rows(group, 0) and self._has_rows(group, 1)):
                return
            cases = [[list(side[key].values()) for side in self._rows] for key in group]
            # A case that cannot apply to the baseline is no part of the comparison.
            if cases := [case for case in cases if any(row.outcome != "skipped" for row in case[0])]:
                self._places.append(self._next)
                lows, highs = zip(*(_bounds(*case) for case in cases), strict=True)
                self._lows.append(fmean(lows))
                self._highs.append(fmean(highs))
            self._next += 1


def _bounds(before: list[Row], after: list[Row]) -> tuple[float, float]:
    """Return the least and the most that a case's difference can be.

    A row without a grade may have gone either way, so it helps neither to clear nor to reject.
    """
    if len({row.grader_version for row in before + after if row.passed is not None}) > 1:
        return -1, 1
    least = [fmean(row.passed is True for row in rows) for rows in (before, after)]
    most = [fmean(row.passed is not False for row in rows) for rows in (before, after)]
    return least[1] - most[0], most[1] - least[0]
