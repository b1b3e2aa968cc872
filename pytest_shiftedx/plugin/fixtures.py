"""The fixtures that cases use. Without an endpoint, a test that asks for one is skipped."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_shiftedx.endpoint.chat import Endpoint
    from pytest_shiftedx.endpoint.tokenizer import Tokenizer
    from pytest_shiftedx.plugin.runner import CaseRunner
    from pytest_shiftedx.records.variants import Variant
    from pytest_shiftedx.sandbox import Sandbox


# Not through `request`, which pytest takes long to make for each test.
def _runner(config: pytest.Config) -> CaseRunner:
    runner: CaseRunner | None = config.pluginmanager.get_plugin("shiftedx-runner")
    if runner is None:
        pytest.skip("needs a model: pass --shiftedx-endpoint=URL")
    return runner


@pytest.fixture
def shiftedx_variant(pytestconfig: pytest.Config) -> Variant:
    """The request variant of this test, with its thinking settings."""
    return _runner(pytestconfig).variant()


@pytest.fixture
def shiftedx_endpoint(pytestconfig: pytest.Config) -> Endpoint:
    """The model under test. A test that uses it is a case, and leaves a row in the ledger."""
    return _runner(pytestconfig).endpoint()


@pytest.fixture(scope="session")
def shiftedx_tokenizer(pytestconfig: pytest.Config) -> Tokenizer:
    """The model's tokenizer and chat template."""
    return _runner(pytestconfig).tokenizer()


@pytest.fixture(scope="session")
def shiftedx_sandbox(pytestconfig: pytest.Config) -> Sandbox:
    """Runs model-written code with no network and no way to your files."""
    return _runner(pytestconfig).sandbox()


@pytest.fixture(scope="session")
def shiftedx_agentic_profile(pytestconfig: pytest.Config) -> str:
    """Internal: what steers the built-in agentic cases."""
    return _runner(pytestconfig).assignment.manifest.agentic_profile
