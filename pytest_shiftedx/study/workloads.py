"""Makes a study's workloads: one for each round of the pilot, then the one that every deployment is asked."""

import math
from collections.abc import Callable, Sequence

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.pool import pool_levels, with_levels
from pytest_shiftedx.lanes.registry import DRIFT_CHECK, long_prompt_check, plan_lane
from pytest_shiftedx.records.decision import MixPart
from pytest_shiftedx.records.row import Row
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, Workload
from pytest_shiftedx.study.pilot import ROUNDS, PoolFamily, best_levels, choose_mix

# A broken model writes until it is stopped, so the budget is a multiple of the baseline's longest reply.
LEAST_BUDGET, BUDGET_MULTIPLE = 256, 3
# With more of a round cut off than this, the budget was too small, and those cases say nothing.
MOST_CUT_OFF = 0.25

# Asks the baseline a workload, as the round of that number, and returns the standing rows.
AskRound = Callable[[int, Workload], list[Row]]


class Pilot:
    """Runs the pilot on a pool with levels. `may_cap` is False if the output budget is the user's."""

    def __init__(self, pool: Workload, hooks: HookRelay, may_cap: bool) -> None:
        self._pool, self._hooks = pool, hooks
        self._most_tokens: int = (DEFAULT_REQUEST | pool.request)["max_tokens"]
        self.budget = min(LEAST_BUDGET, self._most_tokens) if may_cap else self._most_tokens
        self.rows: list[Row] = []
        self._results: dict[str, list[tuple[int, bool]]] = {}
        self._unused: dict[tuple[str, int], list[str]] = {}
        self._families: dict[str, PoolFamily] = {}
        levels = pool_levels(pool)
        self._size = sum(
            each.get("per_level", 20) * sum(map(len, each["levels"].values()))
            for each in self._pooled(pool).lanes.values()
        )
        first = self._pooled(with_levels(pool, levels, 2 * sum(ROUNDS)))
        for lane in first.lanes:
            for case in plan_lane(first, lane, pool.name, hooks).cases:
                self._families[case.family] = PoolFamily(
                    lane, case.metadata.get("skill"), levels[case.family]
                )
                self._unused.setdefault((case.family, case.metadata["level"]), []).append(case.id)
        self._ids = {key: list(ids) for key, ids in self._unused.items()}

    @staticmethod
    def _pooled(workload: Workload) -> Workload:
        lanes = {
            name: each for name, each in workload.lanes.items() if pool_levels(Workload(lanes={name: each}))
        }
        return workload.model_copy(update={"lanes": lanes})

    def run(self, ask: AskRound) -> list[MixPart]:
        rounds, number = list(ROUNDS), 0
        while rounds and self._families:
            number += 1
            rows = ask(number, self._round(rounds[0]))
            self.rows += rows
            finished = [
                row.telemetry.completion_tokens or 0 for row in self.rows if row.outcome in ("pass", "wrong")
            ]
            cut_off = sum(row.outcome == "truncated" for row in rows) > MOST_CUT_OFF * len(rows)
            if cut_off and self.budget < self._most_tokens:
                self.budget = self._most_tokens
                continue
            self.budget = min(max(self.budget, BUDGET_MULTIPLE * max(finished, default=0)), self._most_tokens)
            rounds.pop(0)
            for row in rows:
                # An error at a high level, such as a prompt past the window, rules that level out too.
                if row.outcome not in ("skipped", "invalid"):
                    self._results.setdefault(str(row.family), []).append(
                        (row.metadata["level"], bool(row.passed))
                    )
        return choose_mix(self._families, self._results)

    def _round(self, count: int) -> Workload:
        levels = best_levels(self._families, self._results)
        workload = self._pooled(
            with_levels(self._pool, {name: [level] for name, level in levels.items()}, 2 * sum(ROUNDS))
        )
        leave_out: dict[str, list[str]] = {lane: [] for lane in workload.lanes}
        for key in levels.items():
            asked, self._unused[key] = self._unused[key][:count], self._unused[key][count:]
            leave_out[self._families[key[0]].lane] += [each for each in self._ids[key] if each not in asked]
        request = workload.request | {"max_tokens": self.budget}
        return workload.model_copy(update={"name": "pilot", "request": request, "leave_out": leave_out})

    def workload(self, mix: Sequence[MixPart], capped: bool) -> Workload:
        """Return the pool cut down to the mix, as large as it was, and without the pilot's cases."""
        chosen = {part.family: [part.level] for part in mix if part.level and not part.left_out}
        per_level = math.ceil(self._size / max(len(chosen), 1)) + sum(ROUNDS)
        while True:
            workload = with_levels(self._pool, chosen, per_level)
            try:
                for lane in workload.lanes:
                    plan_lane(workload, lane, workload.name, self._hooks)
                break
            except InputError:  # a family has fewer different cases than that
                if (per_level := per_level * 2 // 3) < 1:
                    raise
        used = {lane: sorted(row.case_id for row in self.rows if row.lane == lane) for lane in workload.lanes}
        request = workload.request | ({"max_tokens": self.budget} if capped else {})
        return workload.model_copy(update={"request": request, "leave_out": used})


def with_checks(workload: Workload, window: int | None, caches_differ: bool) -> Workload:
    """Add a short forced drift and, where the KV caches differ, questions on long documents."""
    checks = DRIFT_CHECK | (long_prompt_check(window) if caches_differ else {})
    return workload.model_copy(update={"lanes": checks | workload.lanes})
