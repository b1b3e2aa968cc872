"""Can the model find and use evidence in a prompt of an exact length?"""

from pytest_shiftedx import ContextCase, Endpoint, Tokenizer, Variant


def test_context(
    context_case: ContextCase,
    shiftedx_tokenizer: Tokenizer,
    shiftedx_endpoint: Endpoint,
    shiftedx_variant: Variant,
) -> None:
    shiftedx_endpoint.require_tokenizer(shiftedx_tokenizer)
    prompt = context_case.build(shiftedx_tokenizer, shiftedx_variant)
    reply = shiftedx_endpoint.chat(prompt.within(shiftedx_endpoint))
    assert context_case.grade(reply, prompt)
