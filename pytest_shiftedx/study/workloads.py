"""Makes a study's workloads: one for each round of the pilot, then the one that every deployment is asked.

The last starts small and grows by a case of each family at a time, so that few cases are made in vain.
"""

import math
from collections.abc import Mapping, Sequence

from pluggy import HookRelay

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.pool import case_id, index_of, is_pool, pool_levels, with_levels
from pytest_shiftedx.lanes.registry import DRIFT_CHECK, find_lane, plan_lane
from pytest_shiftedx.records.manifest import PlannedCase
from pytest_shiftedx.records.workload import Workload
from pytest_shiftedx.study.pilot import FixWorkload, PilotRound, PoolFamily


def families_of(pool: Workload, hooks: HookRelay) -> dict[str, PoolFamily]:
    levels = pool_levels(pool)
    sample = _pooled(smallest(pool))
    return {
        case.family: PoolFamily(lane, case.metadata.get("skill"), levels[case.family])
        for lane in sample.lanes
        for case in plan_lane(sample, lane, pool.name, hooks).cases
    }


def smallest(pool: Workload) -> Workload:
    """Return the workload with one case of each of its pool's families, which shows its mistakes as well."""
    lowest = {name: levels[:1] for name, levels in pool_levels(pool).items()}
    return with_levels(pool, lowest, 1).model_copy(update={"leave_out": {}})


def round_workload(pool: Workload, step: PilotRound) -> Workload:
    last = max(indexes.stop for _, indexes in step.cases.values()) - 1
    workload = _pooled(with_levels(pool, {name: [level] for name, (level, _) in step.cases.items()}, last))
    unasked = {
        name: [index for index in range(1, last + 1) if index not in indexes]
        for name, (_, indexes) in step.cases.items()
    }
    request = workload.request | {"max_tokens": step.max_tokens}
    return _leaving_out(workload, unasked).model_copy(update={"name": "pilot", "request": request})


def first_workload(pool: Workload, step: FixWorkload) -> tuple[Workload, int]:
    """Return the pool cut down to the mix, without the pilot's cases. Add how far each family may grow."""
    chosen = {part.family: [part.level] for part in step.mix if part.level and not part.left_out}
    size = sum(
        each.get("per_level", 20) * sum(map(len, each["levels"].values()))
        for each in _pooled(pool).lanes.values()
    )
    workload = with_levels(pool, chosen, step.used + 1)
    workload = _leaving_out(workload, dict.fromkeys(chosen, range(1, step.used + 1)))
    return workload, math.ceil(size / len(chosen)) - 1


def grown(workload: Workload, more: int, hooks: HookRelay) -> tuple[Workload, int]:
    """Return the workload with up to so many more cases of each family, and how many it gained."""
    size = max(each["per_level"] for each in _pooled(workload).lanes.values())
    while more:
        larger = with_levels(workload, pool_levels(workload), size + more)
        try:
            for lane in _pooled(larger).lanes:
                plan_lane(larger, lane, larger.name, hooks)
        except InputError:  # a family has fewer different cases than that
            more = more * 2 // 3
        else:
            return larger, more
    return workload, 0


def draws_only_from_pools(workload: Workload, hooks: HookRelay) -> bool:
    """Other lanes cannot grow, so beside them a pool is made whole, to keep the shares equal throughout."""
    others = (
        find_lane(name, workload.name, hooks) for name, each in workload.lanes.items() if not is_pool(each)
    )
    return not any(lane.generated and lane.traits.can_be_drawn for lane in others)


def in_rounds(plan: Sequence[PlannedCase], workload: Workload) -> list[PlannedCase]:
    """Number the pool's cases so that all families' first come before any second, however the pool grew."""
    lanes = _pooled(workload).lanes
    return [case.model_copy(update={"draw": index_of(case.case_id)}) for case in plan if case.lane in lanes]


def with_drift(workload: Workload) -> Workload:
    return workload.model_copy(update={"lanes": DRIFT_CHECK | workload.lanes})


def _pooled(workload: Workload) -> Workload:
    lanes = {name: each for name, each in workload.lanes.items() if is_pool(each)}
    return workload.model_copy(update={"lanes": lanes})


def _leaving_out(workload: Workload, indexes: Mapping[str, Sequence[int]]) -> Workload:
    """Leave out these cases of each family, which has one level."""
    ids = {
        lane: [
            case_id(name, level, index) for name, [level] in each["levels"].items() for index in indexes[name]
        ]
        for lane, each in _pooled(workload).lanes.items()
    }
    return workload.model_copy(update={"leave_out": workload.leave_out | ids})
