"""Tasks of several turns. The grade covers the answer, the end state, the evidence and forbidden calls."""

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.lanes.agentic import AgenticCase, play
from pytest_shiftedx.sandbox import Sandbox


def test_agentic(
    agentic_case: AgenticCase,
    shiftedx_agentic_profile: str,
    shiftedx_endpoint: Endpoint,
    shiftedx_sandbox: Sandbox,
) -> None:
    instructions = agentic_case.instructions
    with agentic_case.environment(shiftedx_sandbox) as environment:
        episode = play(instructions, environment.dispatch, shiftedx_endpoint, shiftedx_agentic_profile)
        assert agentic_case.grade(episode, environment)
