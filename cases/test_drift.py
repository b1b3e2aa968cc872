"""Greedy tokens and their probabilities, recorded for comparison with a baseline. No answer is wrong."""

from pytest_shiftedx import DriftCase, Endpoint, ForcedCase


def test_drift(drift_case: DriftCase | ForcedCase, shiftedx_endpoint: Endpoint) -> None:
    reply = drift_case.ask(shiftedx_endpoint)
    assert drift_case.grade(reply)
