"""Reading, charts, layout and several images, in pairs that only the pictures tell apart."""

from pytest_shiftedx import Endpoint, VisionCase


def test_vision(vision_case: VisionCase, shiftedx_endpoint: Endpoint) -> None:
    reply = shiftedx_endpoint.chat(vision_case.prompt)
    assert vision_case.grade(reply)
