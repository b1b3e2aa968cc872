"""Your own questions, from --shiftedx-cases."""

from pytest_shiftedx import Endpoint, UserCase


def test_custom(custom_case: UserCase, shiftedx_endpoint: Endpoint) -> None:
    reply = shiftedx_endpoint.chat(custom_case.prompt)
    assert custom_case.grade(reply)
