from functools import cache

import pytest

from pytest_shiftedx.sandbox import Quota, Sandbox, backends
from pytest_shiftedx.sandbox.process import SandboxError, execute
from pytest_shiftedx.sandbox.sandbox import fault_of

KINDS = {kind.name: kind for kind in (backends.Landlock, backends.Bubblewrap, backends.Seatbelt)}


@cache
def absence(name):
    """Why the backend cannot start here. One that starts and does not isolate must fail its tests."""
    try:
        execute(KINDS[name](), Quota(), {}, {"calls": []})
    except SandboxError as error:
        return str(error)
    return None


@cache
def checked_once(name):
    return fault_of(KINDS[name]())


@pytest.fixture(params=[backend.name for backend in backends.candidates()])
def make(request, monkeypatch):
    """Makes a Sandbox with a given quota, once for each backend of this system."""
    if why := absence(request.param):
        pytest.skip(why)
    assert checked_once(request.param) is None
    monkeypatch.setattr(backends, "candidates", lambda: [KINDS[request.param]()])
    monkeypatch.setattr("pytest_shiftedx.sandbox.sandbox.fault_of", lambda each: checked_once(each.name))
    return lambda **quota: Sandbox(quota=Quota(**quota))


@pytest.fixture
def sandbox(make):
    return make()
