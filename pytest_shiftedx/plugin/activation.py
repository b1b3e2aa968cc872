"""Registers the parts of the plugin that this process needs: as the controller, a worker, or both."""

import pytest

from pytest_shiftedx.errors import InputError
from pytest_shiftedx.hooks import register_extensions
from pytest_shiftedx.plugin.collection import Collection
from pytest_shiftedx.plugin.graft import Grafter, take_arguments
from pytest_shiftedx.plugin.settings import read_settings
from pytest_shiftedx.plugin.usage import usage_errors
from pytest_shiftedx.run.plan import Plan, make_plan, read_programme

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
    programme = read_programme(settings, with_lanes=arguments.want_lanes or bool(settings.cases))
    plan = make_plan(programme, config.hook)
    _collect(config, plan, arguments.selectors, long_first=False)
    if any(config.getoption(name, False) for name in _ONLY_LOOKING):
        config.option.dist = "no"
        return
    if config.getoption("setuponly", False):
        raise InputError("--setup-only would start a run that asks no case; --setup-plan shows the fixtures")
    # Looking at a workload needs neither a client nor the analysis.
    from pytest_shiftedx.plugin.controller import Controller

    controller = Controller(config, settings, plan, arguments)
    config.pluginmanager.register(controller, "shiftedx-controller")
    if controller.distributed:
        from pytest_shiftedx.plugin.distribution import Distribution

        config.pluginmanager.register(Distribution(controller), "shiftedx-distribution")


def _activate_worker(config: pytest.Config, briefing_json: str) -> None:
    from pytest_shiftedx.plugin.worker import Worker
    from pytest_shiftedx.run.messages import WorkerInput

    briefing = WorkerInput.model_validate_json(briefing_json)
    take_arguments(config)
    if briefing.assignment is None:
        config.args = []
        return
    _collect(config, make_plan(briefing.programme, config.hook), briefing.selectors, long_first=True)
    config.pluginmanager.register(Worker(briefing.assignment), "shiftedx-worker")


def _collect(config: pytest.Config, plan: Plan, selectors: list[str], long_first: bool) -> None:
    config.pluginmanager.register(Grafter(plan), "shiftedx-grafter")
    config.pluginmanager.register(Collection(plan, selectors, long_first), "shiftedx-collection")
