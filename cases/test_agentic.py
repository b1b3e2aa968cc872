"""Tasks of several turns. The grade covers the answer, the end state, the evidence and forbidden calls."""

from pytest_shiftedx import AgenticCase, Endpoint, Sandbox, play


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
