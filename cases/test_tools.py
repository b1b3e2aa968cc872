"""One turn of tool use: exactly the right calls, or rightly none."""

from pytest_shiftedx import Endpoint, ToolsCase


def test_tools(tools_case: ToolsCase, shiftedx_endpoint: Endpoint) -> None:
    reply = shiftedx_endpoint.chat(tools_case.prompt)
    assert tools_case.grade(reply)
