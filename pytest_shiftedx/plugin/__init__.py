"""The pytest plugin. This module loads into every pytest run, so it only declares options.

PYTEST_DONT_REWRITE
"""

import gc

import pytest

from pytest_shiftedx import hookspecs
from pytest_shiftedx.options import OPTIONS, SERVER_OPTIONS

pytest_plugins = ["pytest_shiftedx.plugin.fixtures"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shiftedx", "qualify a language-model deployment (write these options with =)")
    for option in OPTIONS:
        ini_help = f"as {option.flag}"
        if option.kind == "flag":
            group.addoption(option.flag, action="store_true", help=option.help)
            parser.addini(option.ini_key, ini_help, "bool")
        elif option.kind == "list":
            group.addoption(option.flag, action="append", metavar=option.metavar, help=option.help)
            parser.addini(option.ini_key, ini_help, "linelist")
        else:
            group.addoption(option.flag, metavar=option.metavar, help=option.help)
            parser.addini(option.ini_key, ini_help)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "shiftedx(lane='custom', family=None, critical=False, group=None): describes one of your own cases",
    )
    keys = [option.ini_key for option in SERVER_OPTIONS]
    wanted = any(config.getoption(key) is not None or config.getini(key) for key in keys)
    # A remote worker does not see the controller's ini file.
    if (wanted or "shiftedx" in getattr(config, "workerinput", {})) and not config.option.help:
        # Modules, cases and rows live to the end, so garbage collections would go through them in vain.
        usual = gc.get_threshold()
        config.add_cleanup(lambda: gc.set_threshold(*usual))
        gc.set_threshold(50_000)
        gc.unfreeze()  # what an earlier run in this process left
        from pytest_shiftedx.plugin.activation import activate

        activate(config)
