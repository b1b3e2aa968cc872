"""Multiplies test functions by cases, variants and trials, then selects and orders them."""

from collections.abc import Generator

import pytest

from pytest_shiftedx.plugin.graft import ROOT, Suite
from pytest_shiftedx.plugin.slots import SLOT, Repeat, slot_of
from pytest_shiftedx.plugin.usage import usage_errors
from pytest_shiftedx.run.plan import Plan


class Collection:
    def __init__(self, plan: Plan, selectors: list[str], long_first: bool) -> None:
        self.plan = plan
        self.selectors = selectors
        self.long_first = long_first
        self.variants = [variant.name for variant in plan.programme.variants.variants]
        trials = range(1, plan.programme.trials + 1)
        self.repeats = [self._repeat(variant, trial) for variant in self.variants for trial in trials]

    def _repeat(self, variant: str, trial: int) -> Repeat:
        parts = [variant] * (len(self.variants) > 1) + [f"t{trial}"] * (self.plan.programme.trials > 1)
        return Repeat(variant, trial, "-".join(parts))

    # Last, so that the variant and the trial end the id.
    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        for name, lane in self.plan.lanes.items():
            if f"{name}_case" in metafunc.fixturenames and metafunc.definition.getparent(Suite):
                metafunc.parametrize(f"{name}_case", lane.cases, ids=[case.id for case in lane.cases])
        if "shiftedx_endpoint" in metafunc.fixturenames and len(self.repeats) > 1:
            ids = [repeat.suffix for repeat in self.repeats]
            metafunc.parametrize("shiftedx_endpoint", self.repeats, ids=ids, indirect=True)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        with usage_errors():
            self._label(config, items)
        self._select(config, items)
        yield
        self._order(items)

    def _label(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        marks: dict[str, pytest.MarkDecorator] = {}
        lanes = list(self.plan.lanes)
        for item in items:
            if isinstance(item, pytest.Function) and "shiftedx_endpoint" in item.fixturenames:
                slot = item.stash[SLOT] = slot_of(item, lanes, self.repeats[0])
                item.extra_keyword_matches.add(slot.case.family)
                for name in [slot.lane, "critical"] if slot.case.critical else [slot.lane]:
                    if name not in marks:
                        config.addinivalue_line("markers", f"{name}: {name} cases")
                        marks[name] = getattr(pytest.mark, name)
                    item.add_marker(marks[name])

    def _select(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # -k matches substrings, and the user's own ids may hold a lane's name.
        lane = config.option.keyword.strip().lower()
        selectors, used = set(self.selectors), set[str]()
        keep: list[pytest.Item] = []
        drop: list[pytest.Item] = []
        for item in items:
            wanted = True
            if SLOT in item.stash and item.getparent(Suite):
                hits = selectors & _names_of(item)
                used |= hits
                in_lane = lane not in self.plan.lanes or lane == item.stash[SLOT].lane
                wanted = in_lane and (bool(hits) or not selectors)
            (keep if wanted else drop).append(item)
        # Under --lf the passing cases may be gone already, so their absence proves nothing.
        if (unknown := selectors - used) and not config.getoption("lf", False):
            raise pytest.UsageError(
                f"no such case in {self.plan.programme.workload.name}: {', '.join(sorted(unknown))}\n"
                "Give the config, variants and trials that it came from; --collect-only -q lists the ids."
            )
        items[:] = keep
        config.hook.pytest_deselected(items=drop)

    def _order(self, items: list[pytest.Item]) -> None:
        """Put the variants of a case side by side, and its trials so far apart that caches forget it."""
        cheap_first = self.plan.programme.cheap_first
        direction = 1 if cheap_first else -1 if self.long_first else 0
        slots = {item: item.stash[SLOT] for item in items if SLOT in item.stash}
        places = {nodeid: n for n, nodeid in enumerate(dict.fromkeys(s.case_nodeid for s in slots.values()))}

        def turn(item: pytest.Item) -> tuple[int, ...]:
            slot = slots[item]
            place, trial = places[slot.case_nodeid], slot.repeat.trial
            order = balanced_order(len(self.variants), place + trial - 1)
            # An early stop weighs a case once all of its trials are in.
            case_and_trial = (place, trial) if cheap_first else (trial, place)
            return (
                direction * slot.case.tokens,
                *case_and_trial,
                order.index(self.variants.index(slot.repeat.variant)),
            )

        ordered = iter(sorted(slots, key=turn))
        items[:] = [next(ordered) if item in slots else item for item in items]


def balanced_order(count: int, block: int) -> list[int]:
    """Return a row of a Williams square: over the blocks, all places and all neighbours come up equally."""
    order = [(block + (place + 1) // 2 * (1 if place % 2 else -1)) % count for place in range(count)]
    return order[::-1] if count % 2 and block // count % 2 else order


def _names_of(item: pytest.Item) -> set[str]:
    slot = item.stash[SLOT]
    function = item.nodeid.partition("[")[0]
    return {
        ROOT,
        function.partition("::")[0],
        function,
        slot.case_nodeid,
        item.nodeid,
        f"{ROOT}::{slot.case.id}",
        # As the case's author spelt it: pytest escapes whatever is not ASCII.
        f"{function}[{slot.case.id}]",
        f"{function}[{slot.case.id}-{slot.repeat.suffix}]",
    }
