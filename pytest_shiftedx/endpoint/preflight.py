"""The few tiny requests before a run: whether to stream, to switch thinking, and to go ahead at all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.discovery import Deployment, refused_key
from pytest_shiftedx.endpoint.probes import no, thinking_switch_works, unknown, yes
from pytest_shiftedx.endpoint.requester import Exchange, Requester, nonce, probe_prompt
from pytest_shiftedx.endpoint.transport import DeadlinePassed
from pytest_shiftedx.errors import EndpointError, InputError, Unreachable
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.records.manifest import Finding


@dataclass(frozen=True)
class PreflightResult:
    requester: Requester
    """With the deployment's facts completed, and streaming as the run should."""
    findings: dict[str, Finding]
    failure: EndpointError | None = None
    """Why the server did not generate, if it did not."""


def run_preflight(
    deployment: Deployment, request: dict[str, Any], stream: bool | None, timeout: float | None = None
) -> tuple[Deployment, bool, dict[str, Finding]]:
    """Return the deployment with its facts completed, whether to stream, and the findings."""
    check_request(deployment, request)
    requester = Requester(deployment, request, stream=stream is not False, timeout=timeout)
    preflight = first_requests(requester, may_stop_streaming=stream is None)
    if (identity := preflight.findings["model"]).answer == "no":
        raise InputError(f"{identity.evidence}. Load that model, or name the one that is served")
    return preflight.requester.deployment, preflight.requester.stream, preflight.findings


def first_requests(requester: Requester, *, may_stop_streaming: bool) -> PreflightResult:
    findings: dict[str, Finding] = {}
    first = _try_request(requester)
    if requester.stream:
        if _is_worth_another_try(first):
            first = _try_request(requester)  # one mishap must not cost a whole run its timings
        findings["stream-usage"] = _usage_in_stream(first)
        if may_stop_streaming and findings["stream-usage"].answer != "yes":
            if _is_worth_another_try(first):
                first = _try_request(replace(requester, stream=False))
            # If nothing answered, go by the runtime: every one that we know by name has usage in its streams.
            by_runtime = isinstance(first, EndpointError) and requester.deployment.dialect.name != "openai"
            requester = replace(requester, stream=by_runtime)
    if isinstance(first, EndpointError):
        return PreflightResult(
            requester, findings | {"model": unknown(f"a first request failed: {first}")}, first
        )

    findings["model"] = _model_identity(requester, first)
    deployment, facts = requester.deployment, requester.deployment.facts.model_copy()
    dialect, client = deployment.dialect, deployment.client
    facts.context_window = facts.context_window or dialect.loaded_window(client, deployment.model)
    if sampler := dialect.sampler_is_neutral(client, deployment.model):
        findings["sampler"] = sampler
    if facts.thinking_switch is None:
        findings["thinking-switch"] = _thinking_switch(requester)
        facts.thinking_switch = {"yes": True, "no": False}.get(findings["thinking-switch"].answer)
    return PreflightResult(replace(requester, deployment=replace(deployment, facts=facts)), findings)


def _is_worth_another_try(answer: Exchange | EndpointError) -> bool:
    return isinstance(answer, EndpointError) and not isinstance(answer, DeadlinePassed)


def check_request(deployment: Deployment, request: dict[str, Any]) -> None:
    """Refuse a field that would not take effect, since the manifest would record it as if it had."""
    for name in request:
        if why := deployment.cannot_take(name):
            raise InputError(f"the request field {excerpt(name)} cannot be set: {why}")
    try:
        deployment.dialect.wire_fields(Requester(deployment, request).fields({}))
    except (TypeError, ValueError) as error:
        raise InputError(f"the request fields do not suit {deployment.dialect.name}: {error}") from None


def _model_identity(requester: Requester, first: Exchange) -> Finding:
    deployment = requester.deployment
    model, listed = excerpt(deployment.model), deployment.facts.model_listed
    if first.fault and first.fault.rule == "wrong-model":
        return no(str(first.fault))
    if listed:
        return yes(f"the server lists '{model}', and no reply names another model")
    if listed is False and not deployment.dialect.loads_any_name:
        made_up = replace(requester, deployment=replace(deployment, model=f"no-such-model-{nonce()}"))
        answer = _try_request(made_up, keyed=False)
        if isinstance(answer, Exchange):
            return no(f"the server lists other models than '{model}', and it answers to any name")
        if answer.is_refusal or answer.status == 404:
            return yes(f"the server answers to '{model}' and refuses a made-up name")
    return unknown(f"the server does not list '{model}', so its identity is only declared")


def _try_request(requester: Requester, *, keyed: bool = True) -> Exchange | EndpointError:
    try:
        return requester.send(requester.prepare(probe_prompt()))
    except Unreachable:
        raise
    except EndpointError as error:
        if keyed and error.status in (401, 403):
            raise refused_key(requester.deployment.client, str(error)) from None
        return error


def _usage_in_stream(first: Exchange | EndpointError) -> Finding:
    if isinstance(first, EndpointError):
        return unknown(f"a streamed request failed: {first}")
    if not first.completion.streamed:
        return no("the server answered a streamed request in one piece")
    tokens = first.reply.telemetry.prompt_tokens
    return yes(f"a stream reported {tokens} prompt tokens") if tokens else no("a stream reported no usage")


def _thinking_switch(requester: Requester, may_retry: bool = True) -> Finding:
    try:
        return thinking_switch_works(requester)
    except Unreachable:
        raise
    except EndpointError as error:
        if may_retry and _is_worth_another_try(error):
            return _thinking_switch(requester, may_retry=False)  # the answer sets how every case is asked
        return unknown(f"the probe failed: {error}")
