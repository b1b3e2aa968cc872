"""Says which case, variant and trial a test item stands for."""

import inspect
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.records.base import Name, Record, fingerprint
from pytest_shiftedx.records.files import validate
from pytest_shiftedx.records.row import RowKey


class Repeat(NamedTuple):
    variant: str
    trial: int
    suffix: str
    """What the repeat adds to a node id."""


@dataclass(frozen=True)
class CaseItem:
    lane: str
    case: Case
    repeat: Repeat
    case_nodeid: str
    """The node id without the variant and the trial."""

    @property
    def key(self) -> RowKey:
        return self.lane, self.case.id, self.repeat.variant, self.repeat.trial


SLOT = pytest.StashKey[CaseItem]()


@dataclass(frozen=True, kw_only=True)
class FunctionCase(Case):
    """One of the user's own test functions. Its source and its parameters are the task."""

    source: str
    parameters: str

    def task(self) -> Any:
        return [self.id, self.source, self.parameters]


class MarkerArgs(Record):
    """The arguments of the `shiftedx` marker."""

    lane: Name = "custom"
    family: str | None = None
    critical: bool = False


def slot_of(item: pytest.Function, lanes: list[str], only_repeat: Repeat) -> CaseItem:
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    repeat = parameters.pop("shiftedx_endpoint", only_repeat)
    assert isinstance(repeat, Repeat)
    nodeid = _without_suffix(item.nodeid, repeat.suffix)
    for lane in lanes:
        if isinstance(case := parameters.get(f"{lane}_case"), Case):
            return CaseItem(lane, case, repeat, nodeid)
    # Both keep a failed assertion to themselves, so a miss would be recorded as a pass.
    if "subtests" in item.fixturenames:
        raise InputError(f"{nodeid}: a case has one outcome, so it cannot use subtests; parametrize it")
    if hasattr(item.cls, "failureException"):
        raise InputError(f"{nodeid}: a case cannot be a unittest.TestCase; use a function or a plain class")
    marker = item.get_closest_marker("shiftedx")
    place = f"{nodeid}: the shiftedx marker"
    if marker and marker.args:
        raise InputError(f"{place} takes keywords only: lane, family and critical")
    filing = validate(MarkerArgs, marker.kwargs if marker else {}, place)
    case = FunctionCase(
        id=nodeid,
        family=filing.family or item.originalname,
        critical=filing.critical,
        source=fingerprint(_source_of(item)),
        parameters=json.dumps(parameters, default=lambda value: type(value).__name__, skipkeys=True),
    )
    return CaseItem(filing.lane, case, repeat, nodeid)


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
