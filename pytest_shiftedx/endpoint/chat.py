"""The endpoint that a case talks to. It checks that each prompt, with its tools and images, arrived whole."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.confirmation import other_weights
from pytest_shiftedx.endpoint.lengths import MISMATCH, counts_match_tokenizer, length_fault
from pytest_shiftedx.endpoint.messages import Message, Prompt, Reply
from pytest_shiftedx.endpoint.probes.features import images_reach_model, tools_reach_model
from pytest_shiftedx.endpoint.probes.whole_prompts import as_probe
from pytest_shiftedx.endpoint.requester import Exchange, Request, Requester
from pytest_shiftedx.errors import DeadlinePassed, EndpointError, Invalid, Skipped, Unreachable

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pytest_shiftedx.endpoint.discovery import ServedModel
    from pytest_shiftedx.endpoint.http.assembly import Completion
    from pytest_shiftedx.endpoint.tokenizer import Tokenizer
    from pytest_shiftedx.records.manifest import Finding, Profile
    from pytest_shiftedx.records.variants import Variant

# A prompt has no more tokens than bytes, and what its template adds.
TEMPLATE_TOKENS = 256
# In characters. One turn of a conversation is shorter, and its next depth longer.
LONGEST_ENDING = 3000
DEFAULT_SYSTEM = "You are a helpful assistant."
# Mistral's templates take nine letters and digits, and nothing else. Kimi's ids name the function.
_MODELS_OWN_ID = re.compile(r"[A-Za-z0-9]{9}|functions\.[\w.-]+:\d+")


class Endpoint:
    """Sends a case's prompts to the model server. Returned by the `shiftedx_endpoint` fixture.

    Each test gets its own. They share `findings`, so that a probe is made once for each variant of a run.
    """

    def __init__(
        self,
        deployment: ServedModel,
        *,
        request: dict[str, Any],
        variant: Variant,
        stream: bool,
        timeout: float | None = None,
        seed: int | None = None,
        profile: Profile = "auto",
        findings: dict[str, Finding] | None = None,
        tracer: Callable[[Requester, Prompt], Reply] | None = None,
        workers: int = 1,
        is_broken: Callable[[Completion, Prompt], bool] = lambda *_: False,
        check_count: Callable[[Requester, Prompt, int | None], Invalid | None] = lambda *_: None,
    ) -> None:
        """`is_broken` ends a reply early, and `check_count` judges the first prompt's count of tokens."""
        self.replies: list[Reply] = []
        self.exchanges: list[tuple[Prompt, Reply]] = []
        """Each prompt that `chat` sent, with its reply."""
        self._is_broken, self._check_count = is_broken, check_count
        self.request_hash: str | None = None
        """The SHA-256 of the first request's bytes."""
        self.bodies: list[bytes] = []
        """Of each request that was made ready."""
        self._requester = Requester(deployment, request, variant, stream, timeout, seed, workers=workers)
        self._profile = profile
        self._findings = {} if findings is None else findings
        self._tracer = tracer
        self._reasoning_field = "reasoning_content"

    @property
    def context_window(self) -> int | None:
        return self._requester.deployment.facts.context_window

    @property
    def request(self) -> dict[str, Any]:
        """The fields that are sent unless a prompt brings its own."""
        return self._requester.fields({})

    @property
    def max_tokens(self) -> int:
        return int(self._requester.fields({})["max_tokens"])

    def chat(self, prompt: Prompt | str) -> Reply:
        """Return the reply. Raise Skipped, Invalid or EndpointError if there is none that may be graded."""
        __tracebackhide__ = True
        prompt = self._as_prompt(prompt)
        return self._accept(prompt, self._send(self._prepare(prompt), self._requester))

    def chat_at_once(self, prompts: Sequence[Prompt]) -> list[Reply]:
        """Return the replies to prompts that are all in flight together."""
        __tracebackhide__ = True
        from multiprocessing.pool import ThreadPool  # its threads do not hold up an interrupted run

        requests = list(map(self._prepare, prompts))
        requester = replace(self._requester, workers=self._requester.workers * len(prompts))
        with ThreadPool(len(prompts)) as threads:
            exchanges = threads.map(lambda request: self._send(request, requester), requests, chunksize=1)
        # The baseline's row has only the total of their counts.
        self._check_count = lambda *_: None
        return list(map(self._accept, prompts, exchanges))

    def _as_prompt(self, prompt: Prompt | str) -> Prompt:
        return Prompt.of(DEFAULT_SYSTEM, prompt) if isinstance(prompt, str) else prompt

    def _prepare(self, prompt: Prompt) -> Request:
        if prompt.tools:
            self._require_tools()
        if prompt.images:
            self._require_images()
        deployment = self._requester.deployment
        for name, value in prompt.request.items():
            # Leaving out a penalty of 0 is harmless, but a temperature of 0 is what makes a case greedy.
            if (name == "temperature" or value not in (None, 0, 1)) and (
                why := deployment.refuses(name, value)
            ):
                raise Skipped(f"the case sets {name}, but {why}")
        if prompt.least_budget and prompt.least_budget > self.max_tokens:
            prompt = replace(prompt, request={"max_tokens": prompt.least_budget} | prompt.request)
        request = self._requester.prepare(self._within_window(prompt))
        self.request_hash = self.request_hash or hashlib.sha256(request.body).hexdigest()
        self.bodies.append(request.body)
        return request

    def _accept(self, prompt: Prompt, exchange: Exchange) -> Reply:
        deployment = self._requester.deployment
        self.replies.append(exchange.reply)
        self.exchanges.append((prompt, exchange.reply))
        self._reasoning_field = exchange.completion.reasoning_field or self._reasoning_field
        telemetry = exchange.reply.telemetry
        if fault := exchange.fault or length_fault(self._requester, prompt, telemetry):
            raise fault
        if len(self.replies) == 1 and (
            fault := self._check_count(self._requester, prompt, telemetry.prompt_tokens)
        ):
            raise fault
        if why := other_weights(deployment):
            raise Invalid("wrong-model", why)
        variant, facts = self._requester.variant, deployment.facts
        if variant.thinking is False and exchange.reply.reasoning and not facts.thinking_switch:
            raise Invalid("variant-not-applied", "asked for thinking off, but the reply holds reasoning")
        return exchange.reply

    def _within_window(self, prompt: Prompt) -> Prompt:
        """Cut the output budget to what the window leaves. Only a long prompt is worth a request to count."""
        requester, window = self._requester, self.context_window
        if not window or prompt.exact_tokens or requester.deployment.dialect.stops_at_window:
            return prompt
        budget = requester.fields(prompt.request)["max_tokens"]
        tokens = len(json.dumps([prompt.messages, prompt.tools])) + TEMPLATE_TOKENS
        if tokens + budget > window and tokens > window // 4 and budget > 1:
            tokens = self._count(prompt, window) or tokens
        room = window - tokens
        return replace(prompt, request=prompt.request | {"max_tokens": room}) if 0 < room < budget else prompt

    def _count(self, prompt: Prompt, window: int) -> int | None:
        """A shared prefix is counted through the cache. Later endings are estimated, where there is room."""
        if not prompt.shares_prefix:
            return self._requester.count(as_probe(prompt))
        client = self._requester.deployment.client
        messages, tokens = client.last_counted
        alike = sum(takewhile(bool, map(eq, messages, prompt.messages)))
        old, new = (len(json.dumps(each[alike:])) for each in (messages, prompt.messages))
        if alike and max(old, new) < min(LONGEST_ENDING, window - tokens):
            return tokens + new // 2
        if counted := self._requester.count(replace(prompt, request=prompt.request | {"max_tokens": 1})):
            client.last_counted = prompt.messages, counted
        return counted

    def _send(self, request: Request, requester: Requester) -> Exchange:
        # A reply that is given up has no usage, which a prompt of an exact length needs.
        prompt, client = request.prompt, self._requester.deployment.client
        try:
            return requester.send(
                request, lambda so_far: not prompt.exact_tokens and self._is_broken(so_far, prompt)
            )
        except EndpointError as error:
            if error.status or isinstance(error, DeadlinePassed | Unreachable):
                raise
            # A crash belongs to this case, and not to the next. A dying server may connect once more.
            for _ in range(2):
                try:
                    client.page("/v1/models")
                    break
                except Unreachable as gone:
                    raise Unreachable(f"{error}; then {gone}") from None
                except EndpointError:
                    continue
            raise

    def trace(self, prompt: Prompt) -> Reply:
        """Return the logprobs along the baseline's reply to the prompt, or along a new one if this is it."""
        if self._tracer is None:
            raise Skipped("forced tokens need a run")
        self.replies.append(self._tracer(self._requester, prompt))
        if why := other_weights(self._requester.deployment):
            raise Invalid("wrong-model", why)
        return self.replies[-1]

    def truncation_advice(self) -> str:
        """Return what cut the last reply short, and how to give it room."""
        reply = self.replies[-1]
        written, window = reply.telemetry.completion_tokens or 0, self.context_window
        thinking = bool(reply.reasoning and not reply.content)
        state = f"the model was still {'thinking' if thinking else 'writing'}"
        state += f" after {written:,} tokens" if written else ""
        if window and (reply.telemetry.prompt_tokens or 0) + written >= window - 1:
            way_out = f"raise the server's context window of {window:,} tokens"
        else:
            way_out = "raise the budget with --shiftedx-request=max_tokens=N"
        return f"{state}: {way_out}" + (", or run with --shiftedx-thinking=off" if thinking else "")

    def require_tokenizer(self, tokenizer: Tokenizer) -> None:
        finding = self._find("token-counts", lambda requester: counts_match_tokenizer(requester, tokenizer))
        if finding.answer != "yes":
            raise Invalid(MISMATCH, finding.evidence)

    def assistant_message(self, reply: Reply) -> Message:
        """Return the reply as a turn of the history."""
        message: Message = {"role": "assistant", "content": reply.content}
        if reply.reasoning and self._reasoning_field == "content":
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": reply.reasoning}]}
            message["content"] = [thought, {"type": "text", "text": reply.content}]
        elif reply.reasoning:
            message[self._reasoning_field] = reply.reasoning
        turn = next((turn for turn, known in enumerate(self.replies) if known is reply), len(self.replies))
        calls: dict[str, Message] = {}
        for place, call in enumerate(reply.tool_calls):
            is_kept = call.id not in calls and _MODELS_OWN_ID.fullmatch(call.id or "")
            call_id = str(call.id) if is_kept else f"c{turn:04}{place:04}"
            function = {"name": call.name or "unnamed", "arguments": _as_object(call.arguments)}
            calls[call_id] = {"id": call_id, "type": "function", "function": function}
        return message | ({"tool_calls": list(calls.values())} if calls else {})

    def _require_tools(self) -> None:
        finding = self._find("tools", tools_reach_model)
        if finding.answer == "no":
            advice = self._requester.deployment.dialect.tools_advice
            raise Invalid("tools-dropped", f"tools do not reach the model: {finding.evidence}; {advice}")

    def _require_images(self) -> None:
        if self._requester.fields({}).get("generation_mode") == "ar":
            raise Skipped("MTPLX refuses images under AR; pair vision against depth 1")
        finding = self._find("images", images_reach_model)
        if finding.answer == "no":
            reason = f"images do not reach the model: {finding.evidence}"
            raise Invalid("image-ignored", reason) if self._profile == "vision" else Skipped(reason)

    def _find(self, name: str, probe: Callable[[Requester], Finding]) -> Finding:
        variant = self._requester.variant.name
        key = name if variant == "default" else f"{name}/{variant}"
        if key not in self._findings:
            try:
                self._findings[key] = probe(self._requester)
            except EndpointError as error:
                raise type(error)(f"{error} (in the {name} probe)", error.status) from None
        return self._findings[key]


def _as_object(arguments: str) -> str:
    """Servers refuse a history with broken arguments, which would turn a model's miss into an error."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments), dict):
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # no NaN, no lone surrogate
            return arguments
    return "{}"
