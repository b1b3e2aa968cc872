"""Reasoning, transformation, algorithm and code problems, each with one right answer."""

from pytest_shiftedx import Endpoint, QualityCase, Sandbox


def test_quality(quality_case: QualityCase, shiftedx_endpoint: Endpoint, shiftedx_sandbox: Sandbox) -> None:
    if quality_case.runs_code:
        shiftedx_sandbox.require()
    reply = shiftedx_endpoint.chat(quality_case.prompt)
    assert quality_case.grade(reply, shiftedx_sandbox)
