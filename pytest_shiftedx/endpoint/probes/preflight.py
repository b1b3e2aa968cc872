"""The few tiny requests before a run: whether to stream, to switch thinking, and to go ahead at all."""

from dataclasses import dataclass, replace
from typing import Any

from pytest_shiftedx.endpoint.discovery import ServedModel, refused_key
from pytest_shiftedx.endpoint.probes.features import no, thinking_switch_works, unknown, yes
from pytest_shiftedx.endpoint.probes.identity import as_started, model_identity
from pytest_shiftedx.endpoint.refusals import fit_requests, try_request
from pytest_shiftedx.endpoint.requester import Exchange, Requester
from pytest_shiftedx.endpoint.templates import THINKING_SWITCHES, USUAL_SWITCH, find_date
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import DeadlinePassed, EndpointError, InputError, Unreachable
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.text import excerpt


@dataclass(frozen=True)
class PreflightResult:
    requester: Requester
    """With the deployment's facts completed, and streaming as the run should."""
    findings: dict[str, Finding]
    failure: EndpointError | None = None
    """Why the server did not generate, if it did not."""


REQUEST_FORMAT = "request-format"


def run_preflight(
    deployment: ServedModel,
    request: dict[str, Any],
    stream: bool | None,
    timeout: float | None = None,
    *,
    resuming: bool = False,
) -> tuple[ServedModel, bool, dict[str, Finding]]:
    """Return the deployment with its facts completed, whether to stream, and the findings.

    When `resuming`, the name that requests carry and the name of the thinking switch stay as they are.
    """
    check_request(deployment, request)
    requester = Requester(deployment, request, stream=stream is not False, timeout=timeout)
    preflight = first_requests(requester, may_stop_streaming=stream is None, resuming=resuming)
    if (identity := preflight.findings["model"]).answer == "no":
        raise InputError(f"{identity.evidence}. Load that model, or name the one that is served")
    return preflight.requester.deployment, preflight.requester.stream, preflight.findings


def with_tokenizer(deployment: ServedModel, tokenizer: Tokenizer) -> ServedModel:
    """Take what the chat template needs from the tokenizer's, where the server does not show its own."""
    facts = deployment.facts.model_copy()
    if facts.template_has_date is None:
        find_date(facts, tokenizer.template, may_pin=deployment.dialect.takes_template_settings)
    if tokenizer.lacks_system_role:
        facts.adjust(system_in_user_turn=True)
    return replace(deployment, facts=facts)


def first_requests(
    requester: Requester, *, may_stop_streaming: bool, resuming: bool = False
) -> PreflightResult:
    findings: dict[str, Finding] = {}
    requester = replace(requester, seed=0)  # as cases do, since a server may refuse one
    requester, first = _first_request(requester if resuming else as_started(requester))
    if requester.stream:
        if _is_worth_another_try(first):
            requester, first = _first_request(requester)  # one mishap must not cost a whole run its timings
        findings["stream-usage"] = _usage_in_stream(first)
        if may_stop_streaming and findings["stream-usage"].answer != "yes":
            if _is_worth_another_try(first):
                requester, first = _first_request(replace(requester, stream=False))
            # If nothing answered, go by the runtime: every one that we know by name has usage in its streams.
            by_runtime = isinstance(first, EndpointError) and requester.deployment.dialect.name != "openai"
            requester = replace(requester, stream=by_runtime)
    if isinstance(first, EndpointError):
        return PreflightResult(
            requester, findings | {"model": unknown(f"a first request failed: {first}")}, first
        )

    findings["model"] = model_identity(requester, first)
    deployment = replace(requester.deployment, facts=requester.deployment.facts.model_copy())
    dialect, client, facts = deployment.dialect, deployment.client, deployment.facts
    requester = replace(requester, deployment=deployment)
    facts.served_model = first.completion.model
    facts.context_window = facts.context_window or dialect.loaded_window(client, deployment.model)
    if facts.gpu_share is None:
        facts.gpu_share = dialect.gpu_share(client, deployment.model)
    changes = "; ".join(facts.adjusted.changes())
    findings[REQUEST_FORMAT] = no(changes) if changes else yes("requests are sent unchanged")
    if sampler := dialect.sampler_is_neutral(client, deployment.model):
        findings["sampler"] = _as_sent(sampler, deployment)
    if facts.thinking_switch is None:
        findings["thinking-switch"] = _thinking_switch(requester) if resuming else _find_switch(requester)
        facts.thinking_switch = {"yes": True, "no": False}.get(findings["thinking-switch"].answer)
    return PreflightResult(requester, findings)


def _as_sent(sampler: Finding, deployment: ServedModel) -> Finding:
    """Amend what the dialect says of its sampler by what this server sets and refuses."""
    facts = deployment.facts
    if kept := sorted(facts.adjusted.fixed_fields.keys() & deployment.dialect.defaults.keys()):
        return unknown(f"no request sets {', '.join(kept)}")
    if own := ", ".join(f"{name} {value:g}" for name, value in (facts.penalties or {}).items()):
        return sampler.model_copy(
            update={"evidence": f"{sampler.evidence}; requests undo the server's {own}"}
        )
    return sampler


def _is_worth_another_try(answer: Exchange | EndpointError) -> bool:
    return isinstance(answer, EndpointError) and not isinstance(answer, DeadlinePassed)


def check_request(deployment: ServedModel, request: dict[str, Any]) -> None:
    """Refuse a field that would not take effect, since the manifest would record it as if it had."""
    for name in request:
        if why := deployment.cannot_take(name):
            raise InputError(f"the request field {excerpt(name)} cannot be set: {why}")
    try:
        deployment.dialect.wire_fields(Requester(deployment, request).fields({}))
    except (TypeError, ValueError) as error:
        raise InputError(f"the request fields do not suit {deployment.dialect.name}: {error}") from None


def _first_request(requester: Requester) -> tuple[Requester, Exchange | EndpointError]:
    answer = try_request(requester)
    if isinstance(answer, Exchange):
        return requester, answer
    if answer.status in (401, 403):
        raise refused_key(requester.deployment.client, str(answer))
    return fit_requests(requester, answer) or (requester, answer)


def _usage_in_stream(first: Exchange | EndpointError) -> Finding:
    if isinstance(first, EndpointError):
        return unknown(f"a streamed request failed: {first}")
    if not first.completion.streamed:
        return no("the server answered a streamed request in one piece")
    tokens = first.reply.telemetry.prompt_tokens
    return yes(f"a stream reported {tokens} prompt tokens") if tokens else no("a stream reported no usage")


def _find_switch(requester: Requester) -> Finding:
    """Try every name for the switch at once and, if that has an effect, find the one that it comes from."""

    def named(*names: str) -> Finding:
        deployment = requester.deployment.adjusted(thinking_variables=list(names))
        return _thinking_switch(replace(requester, deployment=deployment))

    others = [name for name in THINKING_SWITCHES if name != USUAL_SWITCH]
    together = named(*others)
    if together.answer != "yes":
        return named() if "refused" in together.evidence else together
    if (usual := named()).answer == "yes":
        return usual
    for name in others:
        if (finding := named(name)).answer == "yes":
            requester.deployment.facts.adjust(thinking_variables=[name])
            return yes(f"it is called {name}: {finding.evidence}")
    return unknown("the switches have an effect together, but none has alone")


def _thinking_switch(requester: Requester, may_retry: bool = True) -> Finding:
    try:
        return thinking_switch_works(requester)
    except Unreachable:
        raise
    except EndpointError as error:
        if may_retry and _is_worth_another_try(error):
            return _thinking_switch(requester, may_retry=False)  # the answer sets how every case is asked
        return unknown(f"the probe failed: {error}")
