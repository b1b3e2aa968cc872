"""Settles, before a run, that the model which answers is the one that was asked for."""

from dataclasses import replace

from pytest_shiftedx.endpoint.confirmation import other_model
from pytest_shiftedx.endpoint.probes.features import no, unknown, yes
from pytest_shiftedx.endpoint.refusals import try_request
from pytest_shiftedx.endpoint.requester import Exchange, Requester, nonce
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.text import excerpt

# Any adapter moves the first token's log probabilities by more than rounding does.
SAME_LOGPROB = 0.02


def model_identity(requester: Requester, first: Exchange) -> Finding:
    """A reply under another name is an alias's, if the server knows ours and does not list that one."""
    deployment, served = requester.deployment, first.completion.model
    model, listed = excerpt(deployment.model), deployment.facts.model_listed
    renamed = first.fault if first.fault and first.fault.rule == "wrong-model" else None
    if renamed:
        as_alias = replace(deployment, facts=deployment.facts.model_copy(update={"served_model": served}))
        is_another = any(deployment.dialect.same_model(name, served or "") for name in deployment.others)
        if is_another or other_model(as_alias, first.completion):
            return no(str(renamed))
    replies = f"its replies name '{excerpt(served or '')}'" if renamed else "no reply names another model"
    if listed:
        return yes(f"the server lists '{model}', and {replies}")
    if (renamed or listed is False) and not deployment.dialect.loads_any_name:
        made_up = replace(deployment, model=f"no-such-model-{nonce()}")
        answer = try_request(replace(requester, deployment=made_up))
        if isinstance(answer, Exchange):
            return no(
                str(renamed or f"the server lists other models than '{model}', and it answers to any name")
            )
        if answer.is_refusal or answer.status == 404:
            return yes(f"the server answers to '{model}' and refuses a made-up name; {replies}")
    if renamed:
        return no(str(renamed))
    return unknown(f"the server does not list '{model}', so its identity is only declared")


def as_started(requester: Requester) -> Requester:
    """Ask for the model as the server was started, where its own name would load it without its adapter."""
    deployment = requester.deployment
    name = deployment.dialect.started_model
    # A listed folder is the model that was started, so any other name means another model.
    if name in (None, deployment.wire_model) or any(other.startswith("/") for other in deployment.others):
        return requester
    started = replace(requester, deployment=deployment.adjusted(model_name=name))
    if not isinstance(answer := try_request(started, logprobs=True, top_logprobs=5), Exchange):
        return requester  # it was started without a model
    if deployment.others or not deployment.facts.model_listed:
        named = try_request(requester, logprobs=True, top_logprobs=5)
        if not isinstance(named, Exchange):
            return requester
        if not _answer_alike(answer, named):
            raise InputError(
                f"'{excerpt(deployment.model)}' does not answer as the model that the server was started "
                f"with, which is another one or has an adapter. Name the model {name} to measure what was "
                "started, or start the server with this model alone"
            )
    return started


def _answer_alike(one: Exchange, other: Exchange) -> bool:
    first, second = (each.reply.logprobs[0].top if each.reply.logprobs else {} for each in (one, other))
    shared = first.keys() & second.keys()
    return (
        one.completion.content == other.completion.content
        and len(shared) >= len(first) - 1
        and all(abs(first[token] - second[token]) <= SAME_LOGPROB for token in shared)
    )
