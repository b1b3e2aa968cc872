"""Makes the public copy of a trace: its logprobs, with a salted hash in the place of each token."""

import base64
import hashlib
import re

from pytest_shiftedx.endpoint.forcing.runtimes import ROUTES
from pytest_shiftedx.publish.public import values
from pytest_shiftedx.records.row import Response
from pytest_shiftedx.records.trace import CHAT_ROUTE, Trace, TracedToken, is_irregular

_HASH = re.compile(r"[a-z2-7]{8}|<[a-z2-7]{8}>")


def public_response(response: Response | None) -> Response | None:
    """Return what drift's figures need, and nothing of any other response.

    The salt is withheld, and the hash takes in the position, so neither guessing nor counting finds a token.
    """
    if response is None or (trace := response.trace) is None:
        return None
    tokens = [
        TracedToken(
            text=token.text and _hashed(token.text, place, trace),
            top={_hashed(name, place, trace): logprob for name, logprob in token.top.items()},
            out_of_reach=token.out_of_reach,
        )
        for place, token in enumerate(trace.tokens)
    ]
    public = Trace(
        route=trace.route if trace.route in (CHAT_ROUTE, *ROUTES) else values.withheld(trace.route),
        forced=trace.forced,
        prompt_tokens=trace.prompt_tokens,
        salt=values.withheld(trace.salt),
        hashed=True,
        tokens=tokens,
    )
    calls = [(call.name, call.arguments) for call in response.tool_calls]
    output = [trace.salt, response.reasoning or "", response.content or "", calls]
    return Response(content=values.withheld(response.content if trace.hashed else output), trace=public)


def _hashed(name: str, place: int, trace: Trace) -> str:
    if trace.hashed and _HASH.fullmatch(name):
        return name  # an export may be exported again
    digest = hashlib.sha256(f"{trace.salt} {place} {name}".encode()).digest()
    short = base64.b32encode(digest[:5]).decode().lower()
    return f"<{short}>" if is_irregular(name) else short
