"""Learns from a server's refusals how requests must be changed for it to take them."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_shiftedx.endpoint.requester import Exchange, Requester, probe_prompt
from pytest_shiftedx.errors import EndpointError, InputError, Unreachable
from pytest_shiftedx.records.workload import DEFAULT_REQUEST

# A chat template that raises gives 500 on llama-server and transformers, and 404 on mlx-lm.
_REFUSING = (400, 404, 422, 500)
_NEVER_LEFT_OUT = ("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens")
_NO_SYSTEM_ROLE = (
    r"(?i)\b(system|developer)\W{1,3}(role|message|prompt|instruction)|role\W{1,3}system|alternate"
)
USUAL_LEAST_TOKENS = 16


def try_request(requester: Requester, **request: Any) -> Exchange | EndpointError:
    try:
        return requester.send(requester.prepare(probe_prompt(request=request)))
    except Unreachable:
        raise
    except EndpointError as error:
        return error


def fit_requests(requester: Requester, refusal: EndpointError) -> tuple[Requester, Exchange] | None:
    """Return a requester that the server answers, with its answer, or None if no change helps."""
    fitted = requester
    answer: Exchange | EndpointError = refusal
    tried: list[tuple[str, Any]] = []
    while isinstance(answer, EndpointError):
        remedies = _remedies(fitted, str(answer)) if answer.status in _REFUSING else ()
        if (remedy := next((each for each in remedies if each not in tried), None)) is None:
            return None
        tried.append(remedy)
        fitted = _with(requester, tried)
        answer = try_request(fitted)
    # A message may name more than it refuses, and a mishap may have passed: keep only what is needed.
    for remedy in list(tried):
        rest = [each for each in tried if each != remedy]
        if isinstance(without := try_request(_with(requester, rest)), Exchange):
            tried, answer = rest, without
    fitted = _with(requester, tried)
    for name, value in requester.request.items():
        if value != DEFAULT_REQUEST.get(name) and (why := fitted.deployment.refuses(name, value)):
            raise InputError(f"the request field {name} cannot be {json.dumps(value)}: {why} ({refusal})")
    return fitted, answer


def _remedies(requester: Requester, message: str) -> Iterator[tuple[str, Any]]:
    """Yield what may answer a refusal, the likeliest first: an adjustment or a request field, and a value."""
    if "max_tokens" in message or "max_completion_tokens" in message:
        if re.search(r"(?i)at least|minimum|greater|>=|higher", message):
            yield "least_output_tokens", USUAL_LEAST_TOKENS
        yield "length_field", "max_completion_tokens"
    if re.search(_NO_SYSTEM_ROLE, message):
        yield "system_in_user_turn", True
    sent = json.loads(requester.prepare(probe_prompt()).body)
    for name in dict.fromkeys(re.findall(r"\w+", message.lower())):
        if name in sent and name not in _NEVER_LEFT_OUT:
            # Probes are greedy, but the run's own temperature may be the one that the server insists on.
            if requester.request.get(name, sent[name]) != sent[name]:
                yield name, requester.request[name]
            yield name, None
    if "Internal Server Error" in message:  # all that some servers say when a template raises
        yield "system_in_user_turn", True


def _with(requester: Requester, remedies: list[tuple[str, Any]]) -> Requester:
    deployment = requester.deployment
    for name, value in remedies:
        adjusted = deployment.facts.adjusted
        is_adjustment = name in type(adjusted).model_fields
        change = {name: value} if is_adjustment else {"fixed_fields": adjusted.fixed_fields | {name: value}}
        deployment = deployment.adjusted(**change)
    return replace(requester, deployment=deployment)
