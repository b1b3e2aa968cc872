"""Asks a deployment one prompt under a run's settings, and reads the reply. Cases and probes share this."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.confirmation import other_model, unapplied_setting
from pytest_shiftedx.endpoint.http.assembly import Patience
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.endpoint.reasoning import has_thinking_markup, has_unmarked_thought, split_thinking
from pytest_shiftedx.endpoint.templates import for_template, system_in_user_turn
from pytest_shiftedx.endpoint.timing import measure
from pytest_shiftedx.endpoint.values import at, count
from pytest_shiftedx.errors import EndpointError, Invalid, Skipped
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.records.workload import DEFAULT_REQUEST, refuse_reserved
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.endpoint.dialect import Fields
    from pytest_shiftedx.endpoint.discovery import ServedModel
    from pytest_shiftedx.endpoint.http.assembly import Completion

PROBE_NOTICE = "This is a check of the server."

# The default deadline allows for loading the model, and for the slowest machines that people use.
START_SECONDS = 300
IMAGE_SECONDS = 300
SLOWEST_PREFILL_TOK_S = 10
SLOWEST_DECODE_TOK_S = 1
# A server has stalled once it is silent for this long, and for what its last reply's pace explains: reading
# the prompt, and writing whatever it may hold back, such as a whole tool call.
STALL_SECONDS = 90
PACE_ALLOWANCE = 4
HELD_BACK_TOKENS = 1024
# Speculation can carry a reply a few tokens past its budget.
BUDGET_OVERSHOOT = 8


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    fields: Fields
    body: bytes = field(repr=False)
    is_streamed: bool


@dataclass(frozen=True)
class Exchange:
    reply: Reply
    completion: Completion = field(repr=False)
    fault: Invalid | None
    """Why the reply must not be counted."""


def nonce() -> str:
    """Return a word that no cache has seen."""
    return "".join(secrets.choice("bcdfghklmnprstvz") + secrets.choice("aeiou") for _ in range(5))


def probe_prompt(user: str | list[dict[str, Any]] = "Say OK.", *, lead: str = "", **settings: Any) -> Prompt:
    """Return a tiny greedy prompt. A `lead` of its own keeps it apart from others in the server's cache."""
    request = {"temperature": 0, "max_tokens": 1} | settings.pop("request", {})
    return Prompt.of(f"{lead} {PROBE_NOTICE}".lstrip(), user, request=request, **settings)


@dataclass(frozen=True)
class Requester:
    deployment: ServedModel
    request: Fields = field(default_factory=dict)
    variant: Variant = field(default_factory=Variant)
    stream: bool = False
    timeout: float | None = None
    seed: int | None = None
    avoid_cache: bool = True
    workers: int = 1
    """How many share the server, and so may keep this request waiting."""

    def fields(self, own: Fields) -> Fields:
        """Return the request fields of a prompt that brings its `own`. Later sources win."""
        dialect = self.deployment.dialect
        fields = DEFAULT_REQUEST | ({} if self.seed is None else {"seed": self.seed})
        for source in (self.request, self.variant.request, own):
            fields |= {dialect.spellings.get(name, name): value for name, value in source.items()}
        switches = dialect.thinking_fields(self.deployment.as_applied(self.variant), self.deployment.facts)
        for name, value in switches.items():
            both_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if both_objects else value
        return fields

    @property
    def template_variant(self) -> Variant:
        """The variant as the chat template sees it, by which a tokenizer counts as the server does."""
        return for_template(self.deployment.as_applied(self.variant), self.request, self.deployment.facts)

    def prepare(self, prompt: Prompt) -> Request:
        dialect = self.deployment.dialect
        refuse_reserved(prompt.request)
        self._refuse_idle_fields(prompt)
        fields = self.fields(prompt.request)
        adjusted = self.deployment.facts.adjusted
        fields["max_tokens"] = max(fields["max_tokens"], adjusted.least_output_tokens)
        messages = system_in_user_turn(prompt.messages) if adjusted.system_in_user_turn else prompt.messages
        body: Fields = {"model": self.deployment.wire_model, "messages": messages}
        body |= {"tools": prompt.tools} if prompt.tools else {}
        wire = dialect.wire_fields(fields)
        wire = dialect.cache_bypass() | wire if self._avoids_cache(prompt) else dialect.for_cache_reuse(wire)
        renamed = {"max_tokens": adjusted.length_field}
        wire |= adjusted.fixed_fields
        body |= {renamed.get(name, name): value for name, value in wire.items() if value is not None}
        body["stream"] = self.stream and (dialect.streams_logprobs or not body.get("logprobs"))
        if body["stream"]:
            body["stream_options"] = {"include_usage": True}
        return Request(prompt, fields, json.dumps(body, separators=(",", ":")).encode(), body["stream"])

    def send(self, request: Request, is_broken: Callable[[Completion], bool] = lambda _: False) -> Exchange:
        client, dialect = self.deployment.client, self.deployment.dialect
        headers = dialect.headers | (
            dialect.cache_bypass_headers if self._avoids_cache(request.prompt) else {}
        )
        patience = Patience(self.timeout or default_deadline(request), self._silence(request), is_broken)
        completion = client.complete(request.body, headers, patience)
        if _has_gaps_in_logprobs(completion):
            whole = replace(self, stream=False).prepare(request.prompt)
            completion = client.complete(whole.body, headers, Patience(patience.seconds))
        written = count(at(completion.extras, "usage", "completion_tokens")) or len(completion.arrivals)
        client.seconds_per_token = completion.seconds / max(written, 1)
        fault = None
        if why := other_model(self.deployment, completion):
            fault = Invalid("wrong-model", excerpt(client.redact(why), 500))
        elif why := unapplied_setting(request.fields, self.variant.thinking, completion):
            fault = Invalid("variant-not-applied", excerpt(client.redact(why), 500))
        return Exchange(self._read(request, completion), completion, fault)

    def ask(self, prompt: Prompt) -> Reply:
        exchange = self.send(self.prepare(prompt))
        if exchange.fault:
            raise exchange.fault
        return exchange.reply

    def count(self, prompt: Prompt) -> int | None:
        """Return the prompt's length as the server reports it."""
        return self.ask(prompt).telemetry.prompt_tokens

    def _silence(self, request: Request) -> float:
        pace = self.deployment.client.seconds_per_token
        if self.timeout or pace is None:  # the first request may load the model
            return self.timeout or default_deadline(request)
        budget = request.fields["max_tokens"]
        held_back = min(budget, HELD_BACK_TOKENS) if request.is_streamed else budget
        reading = _prompt_tokens(request) * min(1 / SLOWEST_PREFILL_TOK_S, pace * PACE_ALLOWANCE)
        waiting = reading + request.prompt.images * IMAGE_SECONDS + held_back * pace * PACE_ALLOWANCE
        return float(round(STALL_SECONDS + waiting * self.workers))

    def _avoids_cache(self, prompt: Prompt) -> bool:
        return self.avoid_cache and not prompt.shares_prefix

    def _refuse_idle_fields(self, prompt: Prompt) -> None:
        for name, value in self.variant.request.items():
            if why := self.deployment.cannot_take(name) or self.deployment.refuses(name, value):
                raise Invalid("variant-not-applied", f"the variant sets {name}, but {why}")
        for name, value in prompt.request.items():
            # Turning off what the runtime lacks is harmless, and a reply shows whether it has logprobs.
            # So is allowing several calls, since a runtime that lacks the switch always does.
            is_harmless = not value or "logprobs" in name or name == "parallel_tool_calls"
            if not is_harmless and (why := self.deployment.cannot_take(name)):
                raise Skipped(f"the case sets {name}, but {why}")

    def _read(self, request: Request, completion: Completion) -> Reply:
        dialect = self.deployment.dialect
        thinking, answer, start = split_thinking(completion.content)
        telemetry = measure(completion, start if answer else None, dialect.read(completion))
        past_budget = (telemetry.completion_tokens or 0) - request.fields["max_tokens"]
        truncated = completion.finish_reason == "length" or 0 <= past_budget <= BUDGET_OVERSHOOT
        if past_budget > BUDGET_OVERSHOOT:
            completion.faults.add("output-cap-ignored")
        must_think = self.variant.thinking and self.deployment.facts.thinking_switch is not False
        has_markup = (
            start or has_thinking_markup(completion.content) or completion.reasoning or completion.tool_calls
        )
        if must_think and truncated and not has_markup and not completion.is_given_up:
            # The template opened the thought, and the budget ran out before the model closed it.
            thinking, answer, telemetry.first_answer_s = answer, "", None
        if self.variant.thinking and has_unmarked_thought(answer):
            raise EndpointError(
                "the server strips the tokens that end a thought, so the answer cannot be told from it; "
                "turn on its reasoning parser, or run with thinking off"
            )
        reasoning = "\n".join(filter(None, [completion.reasoning, thinking]))
        if dialect.hides_cache_hit(request.prompt) and telemetry.cached_tokens is None:
            telemetry.warm_cache, telemetry.prefill_tok_s = True, None
        if request.prompt.shares_prefix:
            completion.faults.discard("cache-not-bypassed")
            # Unless the server says so, not even a first question is cold: an earlier run may have asked it.
            if telemetry.warm_cache is not False:
                telemetry.warm_cache = True
                telemetry.ttft_s = telemetry.first_answer_s = None
                telemetry.prefill_tok_s = telemetry.server_prefill_tok_s = None
        telemetry.requested_prompt_tokens = request.prompt.exact_tokens
        telemetry.tool_call_messages = int(bool(completion.tool_calls))
        telemetry.thought = bool(reasoning.strip())
        telemetry.wire_faults = sorted(completion.faults)
        return Reply(
            content=answer,
            reasoning=reasoning or None,
            tool_calls=completion.tool_calls,
            finish_reason=completion.finish_reason,
            logprobs=dialect.logprobs(completion, request.fields),
            truncated=truncated,
            telemetry=telemetry,
        )


def _has_gaps_in_logprobs(completion: Completion) -> bool:
    """Whether a stream left some tokens out, as llama-server's do. The end token need not be listed."""
    written = count(at(completion.extras, "usage", "completion_tokens")) or 0
    listed = len(completion.logprobs)
    return completion.streamed and 0 < listed < written - (completion.finish_reason != "length")


def _prompt_tokens(request: Request) -> int:
    return request.prompt.exact_tokens or len(request.body) // 3


def default_deadline(request: Request) -> float:
    reading = _prompt_tokens(request) / SLOWEST_PREFILL_TOK_S + request.prompt.images * IMAGE_SECONDS
    return float(round(START_SECONDS + reading + request.fields["max_tokens"] / SLOWEST_DECODE_TOK_S))
