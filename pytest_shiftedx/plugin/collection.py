"""Turns a plan into pytest items: collects the lanes' files, then labels, selects and orders the cases."""

import inspect
import json
from collections import Counter
from collections.abc import Generator, Iterator, Mapping

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.registry import OWN_LANE, LanePlan
from pytest_shiftedx.plugin.command_line import ROOT, usage_errors
from pytest_shiftedx.records.base import Name, Record, fingerprint
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.workload import shipped_folder
from pytest_shiftedx.run.attempt import CaseItem, FunctionCase, Repeat
from pytest_shiftedx.run.plan import Plan

CASE = pytest.StashKey[CaseItem]()


class MarkerArgs(Record):
    """The arguments of the `shiftedx` marker."""

    lane: Name = OWN_LANE
    group: str | None = None
    family: str | None = None
    critical: bool = False


def _case_item(item: pytest.Function, lanes: Mapping[str, LanePlan], only_repeat: Repeat) -> CaseItem:
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    repeat = parameters.pop("shiftedx_endpoint", only_repeat)
    assert isinstance(repeat, Repeat)
    nodeid = _without_suffix(item.nodeid, repeat.suffix)
    for lane, planned in lanes.items():
        if isinstance(case := parameters.get(f"{lane}_case"), Case):
            return CaseItem(lane, case, repeat, nodeid, planned.lane)
    # Both keep a failed assertion to themselves, so a miss would be recorded as a pass.
    if "subtests" in item.fixturenames:
        raise InputError(f"{nodeid}: a case has one outcome, so it cannot use subtests; parametrize it")
    if hasattr(item.cls, "failureException"):
        raise InputError(f"{nodeid}: a case cannot be a unittest.TestCase; use a function or a plain class")
    marker = item.get_closest_marker("shiftedx")
    place = f"{nodeid}: the shiftedx marker"
    if marker and marker.args:
        raise InputError(f"{place} takes keywords only: lane, family, critical and group")
    given = validate(MarkerArgs, marker.kwargs if marker else {}, place)
    case = FunctionCase(
        id=nodeid,
        family=given.family or item.originalname,
        critical=given.critical,
        group=given.group,
        source=fingerprint(_source_of(item)),
        parameters=json.dumps(parameters, default=lambda value: type(value).__name__, skipkeys=True),
    )
    return CaseItem(given.lane, case, repeat, nodeid)


def _source_of(item: pytest.Function) -> str:
    try:
        return inspect.getsource(item.function)
    except (OSError, TypeError):
        raise InputError(f"{item.nodeid}: has no source to hash; write the test in a file") from None


def _without_suffix(nodeid: str, suffix: str) -> str:
    if not suffix:
        return nodeid
    if nodeid.endswith(f"[{suffix}]"):
        return nodeid.removesuffix(f"[{suffix}]")
    return nodeid.removesuffix(f"-{suffix}]") + "]"


class LaneModule(pytest.Module):
    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")  # whatever the host's python_functions says


class Suite(pytest.Collector):
    """Holds the lanes' files, under node ids that ignore where the files lie."""

    plan: Plan

    def collect(self) -> Iterator[LaneModule]:
        for name, planned in self.plan.lanes.items():
            path = planned.lane.module or self.path / f"test_{name}.py"
            if self.plan.to_ask(planned):
                yield LaneModule.from_parent(self, path=path, nodeid=f"{ROOT}/test_{name}.py")


class Collection:
    def __init__(self, plan: Plan, selectors: list[str], long_first: bool) -> None:
        self.plan = plan
        self.selectors = selectors
        self.long_first = long_first
        self.variants = [variant.name for variant in plan.spec.variants.variants]
        trials = range(1, plan.spec.trials + 1)
        self.repeats = [self._repeat(variant, trial) for variant in self.variants for trial in trials]

    def _repeat(self, variant: str, trial: int) -> Repeat:
        parts = [variant] if len(self.variants) > 1 else []
        if self.plan.spec.trials > 1:
            parts.append(f"t{trial}")
        return Repeat(variant, trial, "-".join(parts))

    # As the innermost wrapper, so that --lf sees the added node.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            suite = Suite.from_parent(collector, name=ROOT, nodeid=ROOT, path=shipped_folder(ROOT))
            suite.plan = self.plan
            report.result.append(suite)
        return report

    # Last, so that the variant and the trial end the id.
    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        for argument in metafunc.fixturenames:
            if lane := self._lane_for(argument, metafunc.definition):
                cases = self.plan.to_ask(lane)
                metafunc.parametrize(argument, cases, ids=[case.id for case in cases])
        if "shiftedx_endpoint" in metafunc.fixturenames and len(self.repeats) > 1:
            ids = [repeat.suffix for repeat in self.repeats]
            metafunc.parametrize("shiftedx_endpoint", self.repeats, ids=ids, indirect=True)

    def _lane_for(self, argument: str, test: pytest.Function) -> LanePlan | None:
        """Return the lane whose cases an argument such as `tools_case` takes, unless the user fills it."""
        name = argument.removesuffix("_case")
        if name == argument:
            return None
        if test.getparent(Suite):
            return self.plan.lanes.get(name)
        # No public interface says whether a fixture exists.
        has_fixture = argument in test._fixtureinfo.name2fixturedefs
        marks = (str(mark.args[:1] or mark.kwargs) for mark in test.iter_markers("parametrize"))
        if has_fixture or any(argument in names for names in marks):
            return None
        with usage_errors():
            return self.plan.request(name)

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
        # A marker that takes arguments, such as skip, does something to its test.
        taken = {line.partition("(")[0] for line in config.getini("markers") if "(" in line.partition(":")[0]}
        for item in items:
            if isinstance(item, pytest.Function) and "shiftedx_endpoint" in item.fixturenames:
                each = item.stash[CASE] = _case_item(item, self.plan.lanes, self.repeats[0])
                item.extra_keyword_matches |= {each.case.family, each.lane}
                for name in {each.lane, "critical" if each.case.critical else each.lane} - taken:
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
        own = [item.stash[CASE] for item in items if CASE in item.stash and not item.getparent(Suite)]
        copies = Counter(each.key for each in own if each.definition)
        if twice := next((key for key, count in copies.items() if count > 1), None):
            raise pytest.UsageError(f"more than one test takes {twice[0]}_case, but a case has one outcome")
        for item in items:
            wanted = True
            if CASE in item.stash and item.getparent(Suite):
                hits = selectors & _names_of(item)
                used |= hits
                in_lane = lane not in self.plan.lanes or lane == item.stash[CASE].lane
                wanted = in_lane and (bool(hits) or not selectors) and item.stash[CASE].key not in copies
            (keep if wanted else drop).append(item)
        # Under --lf the passing cases may be gone already, so their absence proves nothing.
        if (unknown := selectors - used) and not config.getoption("lf", False):
            raise pytest.UsageError(
                f"no such case in {self.plan.spec.workload.name}: {', '.join(sorted(unknown))}\n"
                "Give the workload, variants and trials that it came from; --collect-only -q lists the ids."
            )
        items[:] = keep
        config.hook.pytest_deselected(items=drop)

    def _order(self, items: list[pytest.Item]) -> None:
        """Put a group's cases and a case's variants side by side, and trials too far apart for a cache."""
        cases = {item: item.stash[CASE] for item in items if CASE in item.stash}
        places = {nodeid: n for n, nodeid in enumerate(dict.fromkeys(s.case_nodeid for s in cases.values()))}
        leaders = {each.observation: each for each in reversed(cases.values())}

        def turn(item: pytest.Item) -> tuple[int, ...]:
            each = cases[item]
            place, trial = places[each.case_nodeid], each.repeat.trial
            order = balanced_order(len(self.variants), place + trial - 1)
            leader = leaders[each.observation]
            return (
                -leader.case.tokens if self.long_first else 0,
                trial,
                places[leader.case_nodeid],
                place,
                order.index(self.variants.index(each.repeat.variant)),
            )

        ordered = iter(sorted(cases, key=turn))
        items[:] = [next(ordered) if item in cases else item for item in items]


def balanced_order(count: int, block: int) -> list[int]:
    """Return a row of a Williams square: over the blocks, all places and all neighbours come up equally."""
    order = [(block + (place + 1) // 2 * (1 if place % 2 else -1)) % count for place in range(count)]
    return order[::-1] if count % 2 and block // count % 2 else order


def _names_of(item: pytest.Item) -> set[str]:
    each = item.stash[CASE]
    function = item.nodeid.partition("[")[0]
    return {
        ROOT,
        function.partition("::")[0],
        function,
        each.case_nodeid,
        item.nodeid,
        f"{ROOT}::{each.case.id}",
        # As the case's author spelt it: pytest escapes whatever is not ASCII.
        f"{function}[{each.case.id}]",
        f"{function}[{each.case.id}-{each.repeat.suffix}]",
    }
