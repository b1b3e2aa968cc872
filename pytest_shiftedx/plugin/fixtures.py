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


def _runner(request: pytest.FixtureRequest) -> CaseRunner:
    runner: CaseRunner | None = request.config.pluginmanager.get_plugin("shiftedx-runner")
    if runner is None:
        pytest.skip("needs a model: pass --shiftedx-endpoint=URL")
    return runner


@pytest.fixture
def shiftedx_variant(request: pytest.FixtureRequest) -> Variant:
    """The request variant of this test, with its thinking settings."""
    return _runner(request).variant(request.node)


@pytest.fixture
def shiftedx_endpoint(request: pytest.FixtureRequest) -> Endpoint:
    """The model under test. A test that uses it is a case, and leaves a row in the ledger."""
    return _runner(request).endpoint(request.node)


@pytest.fixture(scope="session")
def shiftedx_tokenizer(request: pytest.FixtureRequest) -> Tokenizer:
    """The model's tokenizer and chat template."""
    return _runner(request).tokenizer()


@pytest.fixture(scope="session")
def shiftedx_sandbox(request: pytest.FixtureRequest) -> Sandbox:
    """Runs model-written code with no network and no way to your files."""
    return _runner(request).sandbox()


@pytest.fixture(scope="session")
def shiftedx_agentic_profile(request: pytest.FixtureRequest) -> str:
    """Internal: what steers the built-in agentic cases."""
    return _runner(request).assignment.manifest.agentic_profile
