"""Does the model hold up deep in a conversation, on a warm cache, under load and in long replies?"""

from pytest_shiftedx import ConversationCase, Endpoint


def test_conversation(conversation_case: ConversationCase, shiftedx_endpoint: Endpoint) -> None:
    reply = conversation_case.ask(shiftedx_endpoint)
    assert conversation_case.grade(reply)
