"""Your own questions and the turns of your logs, from --shiftedx-cases."""

from pytest_shiftedx import Endpoint, ReplayedTurn, UserCase


def test_custom(custom_case: UserCase | ReplayedTurn, shiftedx_endpoint: Endpoint) -> None:
    reply = custom_case.ask(shiftedx_endpoint)
    assert custom_case.grade(reply)
