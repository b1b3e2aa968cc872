"""The checks on a candidate's conversations: how deep it holds, or where it broke."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from pytest_shiftedx.analysis.paired.correlated import interval_of
from pytest_shiftedx.analysis.paired.draws import Answers, Key, key_of
from pytest_shiftedx.analysis.paired.faults import fault_checks
from pytest_shiftedx.analysis.paired.scopes import (
    AllTurns,
    Depth,
    Family,
    Scope,
    Turns,
    WayOfAsking,
    depth_margin,
)
from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.conversation import COLD, CONDITIONS, FIRST_CONVERSATIONS, Reach, cold_twin
from pytest_shiftedx.records.manifest import Limits, PlannedCase
from pytest_shiftedx.records.row import GRADED
from pytest_shiftedx.records.summary import Obstacle
from pytest_shiftedx.text import excerpt

MOST_TWINS = 3


class Conversations:
    """`plan` has the cases of the lanes that are judged by depth."""

    def __init__(
        self, plan: Sequence[PlannedCase], baseline: Answers, candidate: Answers, *, limits: Limits
    ) -> None:
        self._plan, self._candidate, self._limits = plan, candidate, limits
        self._terms = Turns(baseline, candidate), limits.margin
        planned = {case.depth for case in plan if case.depth}
        self._wanted = wanted = sorted(planned if limits.depths is None else limits.depths)
        turns = [case for case in plan if case.depth and case.family != COLD]
        self.depths: list[Depth] = []
        self.scopes: list[Scope] = []
        self.ways: dict[str, Scope] = {}
        # A loss still counts at a depth that an earlier command chose, if it is within what is needed now.
        for depth in sorted({*wanted, *(each for each in planned if each < max(wanted, default=0))}):
            name = f"at {depth:,} tokens"
            cases = _by_conversation([each for each in turns if each.depth == depth])
            fewest = self._fewest(FIRST_CONVERSATIONS * (depth in wanted), cases)
            self.depths.append(Depth(name, cases, *self._terms, fewest, depth))
            self.scopes += [self.depths[-1], *self._families(name, cases, depth)]
        for family, way in CONDITIONS.items() if wanted else ():
            cases = [[case] for case in plan if case.family == family and case.depth in (None, wanted[0])]
            fewest = self._fewest(way.first_cases, cases)
            self.ways[family] = WayOfAsking(f"with {way.name}", cases, *self._terms, fewest)
        self.scopes += self.ways.values()
        # These wait for the first conversations, so that a loss at one depth is named as such.
        if wanted and all(each.answered >= each.fewest for each in self.depths):
            name = "in conversations"
            cases = _by_conversation([case for case in turns if case.depth in wanted])
            self.scopes += [*self._families(name, cases, None), AllTurns(name, cases, *self._terms)]

    def _fewest(self, count: int, cases: Sequence[object]) -> int:
        """A wider margin starts with fewer. Only a study can make more conversations than are planned."""
        count = count and max(round(count * depth_margin(0) / depth_margin(self._limits.margin)), 1)
        return min(count, len(cases)) if self._limits.depths is None else count

    def _families(
        self, name: str, conversations: list[list[PlannedCase]], depth: int | None
    ) -> Iterator[Scope]:
        """A conversation that lacks a family, as at an easier level, keeps its place."""
        for family in dict.fromkeys(case.family for cases in conversations for case in cases):
            own = [[case for case in cases if case.family == family] for cases in conversations]
            yield Family(f"{name}, in {family},", own, *self._terms, depth=depth)

    @property
    def _needed(self) -> list[Scope]:
        return [each for each in self.scopes if each.depth in (None, *self._wanted)]

    @cached_property
    def keys(self) -> set[Key]:
        """The cases that the checks may want."""
        return {key for scope in self._needed for keys in scope.keys for key in keys}

    def unsettled(self) -> list[Scope]:
        return [each for each in self._needed if each.wants_more]

    @cached_property
    def failed(self) -> Scope | None:
        """The first that rejects, so the shallowest."""
        return next((each for each in self.scopes if each.rejects), None)

    @cached_property
    def losing(self) -> Depth | None:
        """The shallowest open depth whose whole interval is a loss. It takes more than that to reject."""
        return next((each for each in self.depths if each.is_open and interval_of(each.changes)[1] < 0), None)

    def checks(self) -> Iterator[Obstacle]:
        if refused := next((each for each in self.depths if each.refused), None):
            text = f"{refused.name} {excerpt(refused.refused[0].reason or 'a turn was skipped', 400)}"
            yield Obstacle(kind="window", text=self._sound_before(refused) + text, rejects=True)
        elif failed := self.failed:
            text = f"{self._sound_before(failed)}{failed.finding()}{self._cache_or_model()}"
            yield Obstacle(kind="regressed", text=text, rejects=True)
        elif lacking := [each.name.rstrip(",") for each in self._needed if each.is_open]:
            text = f"too few turns rule out a loss {'; '.join(lacking[:3])}"
            yield Obstacle(
                kind="floor", text=text if self._is_begun else "it is yet to be asked conversations"
            )
        pairs = [pair for each in (*self.depths, *self.ways.values()) for pair in each.pairs]
        if any("crash" in (row.faults or ()) for pair in pairs for row in pair.candidate):
            for each in fault_checks(pairs):
                yield each.model_copy(update={"text": f"in conversations, {each.text}"})

    @property
    def _is_begun(self) -> bool:
        return any(each.answered for each in (*self.depths, *self.ways.values()))

    def refused(self) -> list[Key]:
        return [key_of(row) for each in self.depths for row in each.refused]

    def twins(self) -> list[Key]:
        """Return the cold twins of a few turns that were lost where the candidate failed."""
        lost = {
            cold_twin(pair.case_id)
            for pair in (self.failed.pairs if self.failed else ())
            if pair.difference < 0
        }
        return [key_of(case) for case in self._plan if case.case_id in lost][:MOST_TWINS]

    def cold_results(self) -> list[bool]:
        """Return whether it passed each of those."""
        rows = (row for key in self.twins() for row in self._candidate.rows.get(key, ()))
        return [bool(row.passed) for row in rows if row.outcome in GRADED]

    def _cache_or_model(self) -> str:
        if len(results := self.cold_results()) < 2:
            return ""
        cause = {
            0: ", so the cache is not the cause",
            len(results): ", so the prefix cache is the likely cause",
        }
        passed = sum(results)
        asked = f"; asked {len(results)} of those again on a cold cache"
        return f"{asked}, it passes {passed}{cause.get(passed, '')}"

    def _sound_before(self, failed: Scope) -> str:
        before = (each for each in self.depths if (each.depth or 0) < (failed.depth or 0))
        margin = depth_margin(self._limits.margin)
        sound = list(takewhile(lambda each: not each.untested and each.loss <= margin / 2, before))
        return f"sound {sound[-1].name}; " if sound else ""

    def reach(self) -> Reach:
        """Return the figures, and the depth that holds if the candidate is cleared."""
        if not self._is_begun:
            return Reach()
        depths = [each for each in self.depths if each.depth in self._wanted or each is self.failed]
        tested = list(takewhile(lambda each: not each.untested, depths))
        return Reach(
            cleared_to_tokens=tested[-1].depth if tested else None,
            depth_margin=depth_margin(self._limits.margin),
            depths=[each.result() for each in depths],
            untested_conditions=[
                CONDITIONS[family].name
                for family, each in self.ways.items()
                if each.answered and not each.baseline_score and family != COLD
            ],
        )


def _by_conversation(cases: Sequence[PlannedCase]) -> list[list[PlannedCase]]:
    return list(grouped(cases, lambda case: case.group).values())
