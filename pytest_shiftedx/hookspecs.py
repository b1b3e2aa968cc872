"""The hooks through which lanes, runtime dialects, protocol rules and row observers plug in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pytest_shiftedx.analysis.rules.rule import Rule
    from pytest_shiftedx.endpoint.dialect import Dialect
    from pytest_shiftedx.lanes.case import Lane
    from pytest_shiftedx.records.row import Row

ENTRY_POINT_GROUP = "pytest_shiftedx"

# Under pytest's project name, one implementation serves a pytest run and shiftedx-bench alike.
hookspec = pluggy.HookspecMarker("pytest")
hookimpl = pluggy.HookimplMarker("pytest")


@hookspec(firstresult=True)
def pytest_shiftedx_lane(name: str) -> Lane[Any] | None:
    """Return the lane that a workload calls `name`, or None if it is not yours."""


@hookspec
def pytest_shiftedx_dialects() -> Iterable[type[Dialect]] | None:
    """Return runtime dialects. Later plugins are asked first whether they recognise a server."""


@hookspec
def pytest_shiftedx_rules() -> Iterable[Rule] | None:
    """Return protocol rules, to be checked on every summary."""


@hookspec
def pytest_shiftedx_row(row: Row) -> None:
    """Observe a new row. Called on the controller, once the row is in the ledger."""
