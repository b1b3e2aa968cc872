"""Can the model still find facts in a long document? The length is rough, so no tokenizer is needed."""

from pytest_shiftedx import Endpoint, RecallCase


def test_recall(recall_case: RecallCase, shiftedx_endpoint: Endpoint) -> None:
    reply = shiftedx_endpoint.chat(recall_case.prompt)
    assert recall_case.grade(reply)
