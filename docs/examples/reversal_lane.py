"""The test function of the lane in plugin.py."""


def test_reversal(reversal_case, shiftedx_endpoint):
    reply = shiftedx_endpoint.chat(f"Write this backwards, and nothing else: {reversal_case.word}")
    assert reversal_case.grade(reply)
