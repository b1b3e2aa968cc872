"""Registers the built-in and installed hook implementations, with or without a pytest run."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pluggy

from pytest_shiftedx import hookspecs
from pytest_shiftedx.hookspecs import hookimpl
from pytest_shiftedx.lanes.registry import built_in_lane

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pytest_shiftedx.analysis.rules.rule import Rule
    from pytest_shiftedx.endpoint.dialect import Dialect
    from pytest_shiftedx.lanes.case import Lane


def register_extensions(manager: pluggy.PluginManager) -> None:
    manager.register(sys.modules[__name__], __name__)
    manager.load_setuptools_entrypoints(hookspecs.ENTRY_POINT_GROUP)


def standalone_hooks() -> pluggy.HookRelay:
    """Return the hooks for a command that runs outside pytest."""
    manager = pluggy.PluginManager("pytest")
    manager.add_hookspecs(hookspecs)
    register_extensions(manager)
    return manager.hook


# Each built-in is imported when it is asked for, so that a run pays only for what it uses.


@hookimpl(trylast=True)
def pytest_shiftedx_lane(name: str) -> Lane[Any] | None:
    return built_in_lane(name)


@hookimpl(trylast=True)
def pytest_shiftedx_dialects() -> Iterable[type[Dialect]]:
    dialects: Iterable[type[Dialect]] = import_module("pytest_shiftedx.endpoint.dialects").DIALECTS
    return dialects


@hookimpl(trylast=True)
def pytest_shiftedx_rules() -> Iterable[Rule]:
    rules: Iterable[Rule] = import_module("pytest_shiftedx.analysis.rules").RULES
    return rules
