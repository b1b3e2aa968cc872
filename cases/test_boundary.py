"""Is a prompt past the context window refused, rather than cut or overrun?"""

from pytest_shiftedx import BoundaryCase, Endpoint, Tokenizer, Variant


def test_boundary(
    boundary_case: BoundaryCase,
    shiftedx_tokenizer: Tokenizer,
    shiftedx_endpoint: Endpoint,
    shiftedx_variant: Variant,
) -> None:
    shiftedx_endpoint.require_tokenizer(shiftedx_tokenizer)
    prompt = boundary_case.build(shiftedx_tokenizer, shiftedx_variant, shiftedx_endpoint.context_window)
    assert boundary_case.grade(shiftedx_endpoint, prompt)
