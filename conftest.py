import pytest

# Lets the checkout run without being installed.
pytest_plugins = ["pytest_shiftedx.plugin"]
# With an endpoint the plugin collects the cases itself.
collect_ignore = ["cases"]


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if any(path.startswith("cases") for path in config.args):
        raise pytest.UsageError("the cases need a model: pass --shiftedx-endpoint=URL, or run `make demo`")


def pytest_collectstart(collector):
    # pytest would load a tests/conftest.py for every run here, and a benchmark run lacks the test extra.
    if collector.nodeid.startswith("tests/"):
        collector.config.pluginmanager.import_plugin("tests.support.fixtures")
