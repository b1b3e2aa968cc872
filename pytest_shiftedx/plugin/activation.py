"""Registers the parts of the plugin that this process needs: as the controller, a worker, or both."""

from typing import TYPE_CHECKING

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import register_extensions
from pytest_shiftedx.plugin.collection import Collection
from pytest_shiftedx.plugin.command_line import ROOT, read_settings, take_arguments, usage_errors
from pytest_shiftedx.run.plan import Plan, read_spec

if TYPE_CHECKING:
    from pytest_shiftedx.plugin.recorder import Recorder

# pytest's options that show something and run nothing.
_ONLY_LOOKING = ("collectonly", "setupplan", "showfixtures", "show_fixtures_per_test", "markers")


def activate(config: pytest.Config) -> None:
    register_extensions(config.pluginmanager)
    with usage_errors():
        if workerinput := getattr(config, "workerinput", None):
            _activate_worker(config, workerinput["shiftedx"])
        else:
            _activate_controller(config)


def _activate_controller(config: pytest.Config) -> None:
    settings = read_settings(config)
    arguments = take_arguments(config)
    baseline = workload = None
    if settings.baseline:
        from pytest_shiftedx.run.baseline import inherits_workload, load_baseline, workload_of

        baseline = load_baseline(settings.baseline)
        workload = workload_of(baseline, config.hook) if inherits_workload(settings) else None
        if workload and (asked := baseline.manifest):
            settings.limit = settings.limit or asked.limit
            if not (arguments.selectors or arguments.other_paths):
                arguments.selectors.extend(f"{ROOT}/test_{lane}.py" for lane in asked.chosen_lanes or ())
    with_lanes = arguments.want_lanes or bool(settings.cases)
    plan = Plan(read_spec(settings, with_lanes, config.hook, workload), config.hook)
    if any(config.getoption(name, False) for name in _ONLY_LOOKING):
        _collect(config, plan, arguments.selectors, long_first=False)
        config.option.dist = "no"
        return
    if config.getoption("setuponly", False):
        raise InputError("--setup-only would start a run that asks no case; --setup-plan shows the fixtures")
    # Looking at a workload needs neither a client nor the analysis.
    from pytest_shiftedx.plugin.controller import Controller

    workers = 0
    if config.getoption("dist", "no") != "no" and config.getoption("tx"):
        from pytest_shiftedx.plugin.distribution import count_workers

        workers = count_workers(config)
    register(config, Controller(config, settings, plan, arguments, workers, baseline))


def register(config: pytest.Config, recorder: "Recorder") -> None:
    _collect(config, recorder.plan, recorder.arguments.selectors, long_first=False)
    config.pluginmanager.register(recorder, "shiftedx-recorder")
    if recorder.workers:
        from pytest_shiftedx.plugin.distribution import Distribution

        config.pluginmanager.register(Distribution(config, recorder), "shiftedx-distribution")


def _activate_worker(config: pytest.Config, given_json: str) -> None:
    from pytest_shiftedx.plugin.runner import Worker
    from pytest_shiftedx.run.messages import WorkerInput

    given = WorkerInput.model_validate_json(given_json)
    take_arguments(config)
    config.option.loadgroup = True  # xdist then tells the scheduler each test's xdist_group
    if given.assignment is None:
        config.args = []
        return
    _collect(config, Plan(given.spec, config.hook), given.selectors, long_first=True)
    config.pluginmanager.register(Worker(given.assignment), "shiftedx-worker")


def _collect(config: pytest.Config, plan: Plan, selectors: list[str], long_first: bool) -> None:
    config.pluginmanager.register(Collection(plan, selectors, long_first), "shiftedx-collection")
