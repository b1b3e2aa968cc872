"""Grafts the lanes' files onto the session, under node ids that ignore where the files lie."""

import os
import re
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_shiftedx.records.workload import shipped_folder
from pytest_shiftedx.run.plan import Plan

ROOT = "cases"


@dataclass(frozen=True)
class Arguments:
    """The paths and node ids that the user typed."""

    selectors: list[str]
    other_paths: list[str]

    @property
    def want_lanes(self) -> bool:
        return bool(self.selectors) or not self.other_paths

    @property
    def pick_by_id(self) -> bool:
        picked = (
            selector for selector in self.selectors if "[" in selector or selector.startswith(f"{ROOT}::")
        )
        return any(picked) or any("::" in path for path in self.other_paths)

    @property
    def chosen_lanes(self) -> list[str] | None:
        """The lanes whose files were named, if nothing else was."""
        named = [re.fullmatch(rf"{ROOT}/test_([^/:]+)\.py", selector) for selector in self.selectors]
        lanes = [found[1] for found in named if found]
        return lanes if lanes and len(lanes) == len(named) and not self.other_paths else None


def take_arguments(config: pytest.Config) -> Arguments:
    """Leave pytest only the user's own paths. Those from the host's testpaths or addopts are dropped."""
    typed = {str(argument) for argument in config.invocation_params.args}
    inherited = {*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))} - typed
    given = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
    found = {path: _as_selector(path, config) for path in given if path not in inherited}
    config.args = [path for path, selector in found.items() if not selector]
    return Arguments([selector for selector in found.values() if selector], config.args)


def _as_selector(argument: str, config: pytest.Config) -> str | None:
    path, colons, rest = argument.partition("::")
    # From a subfolder, pytest prints the ids as ../cases/...
    for spelling in (path, os.path.relpath(config.invocation_params.dir / path, config.rootpath)):
        parts = Path(spelling).parts
        if parts[:1] == (ROOT,):
            return "/".join(parts) + colons + rest
    return None


class LaneModule(pytest.Module):
    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")  # whatever the host's python_functions says


class Suite(pytest.Collector):
    plan: Plan

    def collect(self) -> Iterator[LaneModule]:
        for name, planned in self.plan.lanes.items():
            path = planned.lane.module or self.path / f"test_{name}.py"
            if planned.cases:
                yield LaneModule.from_parent(self, path=path, nodeid=f"{ROOT}/test_{name}.py")


class Grafter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    # As the innermost wrapper, so that --lf sees the grafted node.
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
