"""Makes the trace of each case: by the server's own route once a probe confirms it, or else through chat."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from statistics import median

from pytest_shiftedx.endpoint.forcing.routes import NoRoute, PrefillRoute, Route, likeliest
from pytest_shiftedx.endpoint.forcing.runtimes import ROUTES
from pytest_shiftedx.endpoint.forcing.spelling import spell_bytes
from pytest_shiftedx.endpoint.logprobs import placed_tokens
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.endpoint.probes.features import no, tools_reach_model, yes
from pytest_shiftedx.endpoint.requester import Requester, probe_prompt
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, InputError, Skipped
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.row import Row, Telemetry
from pytest_shiftedx.records.trace import CHAT_ROUTE, Trace, TracedToken, Vocabulary
from pytest_shiftedx.records.variants import Variant

FINDING = "forced-route"
# The most that OpenAI's chat route gives.
CHAT_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
PROBE_TOKENS = 6
# Logprobs for each of more prompt tokens can take all of a server's memory.
LONGEST_SCORED = 4096
# In nats. A route that is out by one position is far beyond this, and rounding is far within it.
PROBE_TOLERANCE = 1.0
NO_REFERENCE = "the baseline has no tokens for this case; run it there first, and then resume this run"


def references_of(rows: Iterable[Row]) -> dict[str, Trace]:
    """Return the tokens to walk along, by case hash: those of the first trial, which is the one compared."""
    traces = [
        (row, trace)
        for row in rows
        if row.outcome == "measured" and row.response and (trace := row.response.trace) and not trace.hashed
    ]
    # A variant that fell back to chat wrote tokens of its own.
    traces.sort(key=lambda each: (each[0].trial, each[1].route == CHAT_ROUTE), reverse=True)
    return {row.case_hash: trace.without_logprobs() for row, trace in traces}


@dataclass
class Tracer:
    """One process's traces. With no baseline, the parent variant writes the tokens that the others follow."""

    references: dict[str, Trace]
    has_baseline: bool
    tokenizer: Callable[[], Tokenizer]
    findings: dict[str, Finding]
    _arms: dict[str, _Arm] = field(default_factory=dict)
    _written: dict[tuple[str, str], Reply] = field(default_factory=dict)

    def trace(self, parent: Variant, case_hash: str, requester: Requester, prompt: Prompt) -> Reply:
        if case_hash not in self.references:
            if self.has_baseline:
                raise Skipped(NO_REFERENCE)
            # The variants take turns to go first, so the parent's reply may be needed before its own test.
            reply = self._arm(replace(requester, variant=parent), prompt).trace(prompt, None)
            assert reply.trace
            self.references[case_hash] = reply.trace.without_logprobs()
            self._written[case_hash, parent.name] = reply
        written = self._written.pop((case_hash, requester.variant.name), None)
        return written or self._arm(requester, prompt).trace(prompt, self.references[case_hash])

    def _arm(self, requester: Requester, prompt: Prompt) -> _Arm:
        name = requester.variant.name
        if name not in self._arms:
            self._arms[name] = _Arm(_without_thinking(requester), self.tokenizer, prompt.request)
            self.findings[FINDING if name == "default" else f"{FINDING}/{name}"] = self._arms[name].finding
        return self._arms[name]


def _without_thinking(requester: Requester) -> Requester:
    has_switch = requester.deployment.facts.thinking_switch
    if not (requester.variant.thinking if has_switch is None else has_switch):
        return requester
    variant = requester.variant.model_copy(update={"thinking": False, "reasoning_effort": None})
    return replace(requester, variant=variant)


class _Arm:
    """One variant of the deployment, and the route that the probe found for it."""

    def __init__(self, requester: Requester, tokenizer: Callable[[], Tokenizer], greedy: dict[str, object]):
        self._requester = requester
        self._name = requester.deployment.dialect.name
        self._takes_tools: bool | None = None
        self._route: Route | None = None
        self._vocabulary: Vocabulary | None = None
        try:
            if self._name not in ROUTES:
                raise NoRoute(f"the {self._name} dialect has no route for forced tokens")
            route = ROUTES[self._name](requester, tokenizer)
            self.finding = _confirm(route, greedy)
            self._route, self._vocabulary = route, route.vocabulary()
        except (NoRoute, InputError) as error:
            self.finding = no(str(error))
        except EndpointError as error:
            if not (error.is_refusal or error.status in (403, 404, 405)):
                raise type(error)(f"{error} (in the {FINDING} probe)", error.status) from None
            self.finding = no(f"the route for forced tokens is refused: {error}")

    def trace(self, prompt: Prompt, reference: Trace | None) -> Reply:
        """Walk along the reference, or else along `max_tokens` of a last, recorded turn or of a new reply."""
        prompt = self._with_tools(prompt)
        *before, turn = prompt.messages
        if is_recorded := turn["role"] == "assistant":
            prompt = replace(prompt, messages=before)
        salt = reference.salt if reference else secrets.token_hex(16)
        if not (self._route and self._vocabulary):
            return self._chat(prompt, salt, self.finding.evidence)
        if reference and not reference.vocabulary:
            return self._chat(prompt, salt, f"on the baseline, {reference.fallback}")
        if reference and reference.vocabulary and not self._vocabulary.is_like(reference.vocabulary):
            why = "the two arms split text into different tokens"
            return self._chat(prompt, salt, why, comparable=False)
        try:
            self._route.open(prompt)
            is_dear = prompt.shares_prefix and isinstance(self._route, PrefillRoute)
            if is_dear and len(self._route.prompt) > LONGEST_SCORED:
                raise NoRoute("the server would give logprobs for the whole of a long conversation")
            if reference:
                tops = self._route.follow(reference.tokens)
                tokens = [
                    token.model_copy(update={"top": top or {}, "out_of_reach": top is None})
                    for token, top in zip(reference.tokens, tops, strict=True)
                ]
            else:
                count = prompt.request["max_tokens"]
                # A template that takes no tools makes nothing of a recorded call.
                tokens = (is_recorded and self._route.recite(prompt, turn, count)) or self._route.write(count)
        except (NoRoute, InputError) as error:
            return self._chat(prompt, salt, str(error))
        trace = Trace(
            route=self._name,
            forced=reference is not None,
            vocabulary=self._vocabulary,
            prompt_tokens=self._route.prompt_tokens,
            salt=salt,
            tokens=_rounded(tokens),
        )
        # Many small requests are no measure of speed, so nothing is timed.
        return Reply(
            content="" if reference else "".join(token.text for token in tokens),
            trace=trace,
            telemetry=Telemetry(prompt_tokens=trace.prompt_tokens),
        )

    def _chat(self, prompt: Prompt, salt: str, why: str, comparable: bool = True) -> Reply:
        try:
            reply = self._requester.ask(replace(prompt, request=prompt.request | CHAT_LOGPROBS))
        except EndpointError as error:
            if not (error.is_refusal or "logprob" in str(error).lower()):
                raise
            plain = prompt.request | dict.fromkeys(CHAT_LOGPROBS)
            reply = self._requester.ask(replace(prompt, request=plain))
        listed = placed_tokens(reply)[0] if comparable else []
        texts = spell_bytes([each.token for each in listed])
        tokens = [TracedToken(text=text, top=each.top) for text, each in zip(texts, listed, strict=True)]
        reply.logprobs = None
        reply.trace = Trace(
            route=CHAT_ROUTE,
            fallback=why,
            prompt_tokens=reply.telemetry.prompt_tokens,
            salt=salt,
            tokens=_rounded(tokens),
        )
        return reply

    def _with_tools(self, prompt: Prompt) -> Prompt:
        """Where the chat template takes no tools, they go at the start of the first message."""
        if prompt.tools and self._takes_tools is None:
            try:
                self._takes_tools = tools_reach_model(self._requester).answer != "no"
            except EndpointError as error:
                if not error.is_refusal:
                    raise
                self._takes_tools = False
        if not prompt.tools or self._takes_tools:
            return prompt
        listing = f"To call one of these tools, reply with JSON.\n{json.dumps(prompt.tools)}\n\n"
        first, *rest = prompt.messages
        content = first.get("content") or ""
        parts = (
            listing + content if isinstance(content, str) else [{"type": "text", "text": listing}, *content]
        )
        return replace(prompt, messages=[first | {"content": parts}, *rest], tools=[])


def _confirm(route: Route, greedy: dict[str, object]) -> Finding:
    """Check that the route sees the prompt that chat does, and gives each position its own logprobs."""
    prompt = probe_prompt("Count from one to ten in words.", request=greedy | {"max_tokens": 1})
    by_chat = route.requester.count(prompt)
    route.open(prompt)
    if route.is_changed_by_proxy():
        raise NoRoute("the proxy changes chat requests in a way that the route for forced tokens would miss")
    written = route.write(PROBE_TOKENS)
    if by_chat is not None and route.prompt_tokens != by_chat:
        raise NoRoute(f"a prompt has {by_chat} tokens through chat, but {route.prompt_tokens} when forced")
    tops = [top or {} for top in route.follow(written)]
    both = [(token, top) for token, top in zip(written, tops, strict=True) if len(token.top) > 1 < len(top)]
    if not both:
        raise NoRoute("the route for forced tokens gives no logprobs")
    if median(max(top.values()) - top.get(_name(token), -100) for token, top in both) > PROBE_TOLERANCE:
        raise NoRoute("forced along its own greedy tokens, the server does not find them the likeliest")
    return yes(f"forced along its own reply, the server repeats it, with {route.most_top} top tokens")


def _name(token: TracedToken) -> str:
    """Return a greedy token's name. Only plain text is sure to be its own."""
    return token.text if token.text and token.text.isascii() else likeliest(token.top)


def _rounded(tokens: list[TracedToken]) -> list[TracedToken]:
    """Six digits are all that a server's floats hold, and halve the ledger."""
    for token in tokens:
        token.top = {name: float(f"{logprob:.6g}") for name, logprob in token.top.items()}
    return tokens
