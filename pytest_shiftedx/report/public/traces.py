"""Makes the public copy of a trace: its logprobs, with a salted hash in the place of each token."""

import base64
import hashlib

from pytest_shiftedx.records.row import Response
from pytest_shiftedx.records.trace import Trace, TracedToken, is_irregular
from pytest_shiftedx.report.public import values


def public_response(response: Response | None) -> Response | None:
    """Return what drift's figures need, and nothing of any other response.

    The salt is withheld, and the hash takes in the position, so neither guessing nor counting finds a token.
    """
    if response is None or (trace := response.trace) is None:
        return None
    if trace.hashed:
        return response
    output = [
        response.reasoning or "",
        response.content or "",
        [(c.name, c.arguments) for c in response.tool_calls],
    ]
    public = Trace(
        route=values.name(trace.route),
        forced=trace.forced,
        prompt_tokens=trace.prompt_tokens,
        salt=values.withheld(trace.salt),
        hashed=True,
        tokens=[_token(token, f"{trace.salt} {place}") for place, token in enumerate(trace.tokens)],
    )
    return Response(content=values.withheld([trace.salt, output]), trace=public)


def _token(token: TracedToken, salt: str) -> TracedToken:
    top = {_hashed(name, salt): logprob for name, logprob in token.top.items()}
    return TracedToken(text=token.text and _hashed(token.text, salt), top=top)


def _hashed(name: str, salt: str) -> str:
    digest = base64.b32encode(hashlib.sha256(f"{salt} {name}".encode()).digest()[:5]).decode().lower()
    return f"<{digest}>" if is_irregular(name) else digest
