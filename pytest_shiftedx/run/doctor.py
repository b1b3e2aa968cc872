"""The doctor's questions: the probe behind each, what a bad answer corrupts, and how to mend it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import ServedModel
from pytest_shiftedx.endpoint.lengths import counts_match_tokenizer
from pytest_shiftedx.endpoint.probes.behaviour import DoctorProbes, padding
from pytest_shiftedx.endpoint.probes.features import (
    images_reach_model,
    no,
    thinking_switch_works,
    tools_reach_model,
    unknown,
    yes,
)
from pytest_shiftedx.endpoint.probes.prefix_reuse import PREFIX_REUSE, prefix_is_reused
from pytest_shiftedx.endpoint.probes.preflight import REQUEST_FORMAT, first_requests
from pytest_shiftedx.endpoint.requester import Requester, nonce, probe_prompt
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, Invalid, Ungraded
from pytest_shiftedx.lanes.boundary import BoundaryCase
from pytest_shiftedx.lanes.context.settings import LONGEST
from pytest_shiftedx.records.base import now
from pytest_shiftedx.records.command_results import Diagnosis, DoctorReport
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.variants import Variant

OVERFLOW_TOKENS = 64


@dataclass(frozen=True)
class Target:
    requester: Requester
    probes: DoctorProbes
    preflight: dict[str, Finding]
    """What the requests before any run found."""
    tokenizer: Tokenizer | None
    overflow: bool

    @classmethod
    def of(
        cls,
        deployment: ServedModel,
        timeout: float | None,
        tokenizer: Tokenizer | None = None,
        overflow: bool = False,
    ) -> Self:
        """Make the first requests. Raise EndpointError if the server cannot generate."""
        first = first_requests(Requester(deployment, stream=True, timeout=timeout), may_stop_streaming=True)
        if first.failure:
            raise first.failure
        return cls(first.requester, DoctorProbes(first.requester), first.findings, tokenizer, overflow)


@dataclass(frozen=True)
class Check:
    name: str
    question: str
    probe: Callable[[Target], Finding]
    corrupts: str
    fix: str
    good: str = "yes"


def new_report(target: Target) -> DoctorReport:
    deployment = target.requester.deployment
    return DoctorReport(
        checked_at=now(),
        endpoint=deployment.client.url,
        dialect=deployment.dialect.name,
        model=deployment.model,
        server=deployment.facts,
        probes={},
    )


def diagnose(target: Target, ends_at: tuple[type[Ungraded], ...] = ()) -> Iterator[tuple[Check, Diagnosis]]:
    """Make each check in turn. A probe that fails is `unknown`, unless its error is one of `ends_at`."""
    for check in CHECKS:
        try:
            finding = check.probe(target)
        except ends_at:
            raise
        except Ungraded as error:
            finding = unknown(f"the probe failed: {error}")
        advice = {"question": check.question, "corrupts": check.corrupts, "fix": check.fix}
        yield check, Diagnosis(**advice, **dict(finding))
        if check.name == "model" and finding.answer == "no":
            return  # the rest would describe another model


def _token_counts(target: Target) -> Finding:
    if target.tokenizer is None:
        return unknown("not tried: pass --tokenizer")
    thinks = target.requester.deployment.facts.thinking_switch
    variant = Variant(thinking=True, reasoning_effort="medium") if thinks else Variant()
    return counts_match_tokenizer(replace(target.requester, variant=variant), target.tokenizer)


def _overflow(target: Target) -> Finding:
    """Put the boundary lane's question with plain words, which need no tokenizer to count."""
    requester = target.requester
    window = requester.deployment.facts.context_window
    if not target.overflow:
        return unknown("not tried, since it can take as long as a full context window: pass --overflow")
    if window is None:
        return unknown("the server does not tell its context window: pass --context-window")
    if window > LONGEST:
        return unknown(f"the window is past the limit of {LONGEST:,} tokens for one prompt")
    lead = nonce()
    frame = requester.count(probe_prompt(padding(0), lead=lead)) or 0
    words = max(window + OVERFLOW_TOKENS - frame, 0)
    prompt = probe_prompt(padding(words), lead=lead, exact_tokens=frame + words)
    endpoint = Endpoint(
        requester.deployment,
        request={},
        variant=requester.variant,
        stream=requester.stream,
        timeout=requester.timeout,
    )
    try:
        grade = BoundaryCase(id="doctor", family="must-refuse", past=True, seed=0).grade(endpoint, prompt)
    except Invalid as accepted:
        return no(f"{accepted.rule}: {accepted}")
    return yes(f"a prompt of {frame + words:,} tokens got {grade.reason}")


def _tools(target: Target) -> Finding:
    try:
        return tools_reach_model(target.requester)
    except EndpointError as error:
        if error.is_refusal:
            return no(f"a tool is refused: {error}")
        raise


def _date(target: Target) -> Finding:
    facts = target.requester.deployment.facts
    if pinned := facts.adjusted.pinned_date:
        return yes(f"the chat template's date is pinned to {next(iter(pinned.values()))}")
    if facts.template_has_date is None:
        return unknown("the server does not show its chat template: pass --tokenizer")
    if facts.template_has_date:
        return no("the chat template can write today's date, and no request can set it")
    return yes("the chat template holds no date")


def _from_preflight(name: str) -> Callable[[Target], Finding]:
    return lambda target: target.preflight.get(name) or unknown("the server does not tell")


CHECKS = (
    Check(
        "model",
        "The right model answers",
        _from_preflight("model"),
        "every score, which would be filed under another model's name",
        "name a model that /v1/models lists, or load the one that you mean",
    ),
    Check(
        REQUEST_FORMAT,
        "Requests are taken as they are",
        _from_preflight(REQUEST_FORMAT),
        "comparisons with a server that takes them, since the arms are then asked differently",
        "nothing, if both arms are served alike: runs make the same changes, and record them",
    ),
    Check(
        "stream-usage",
        "Streams carry usage",
        _from_preflight("stream-usage"),
        "time to first token and decode speed, since runs must then do without streams",
        "upgrade to a server that honours stream_options.include_usage",
    ),
    Check(
        "token-counts",
        "Token counts match the tokenizer",
        _token_counts,
        "the context lane, whose rows become prompt-length-mismatch",
        "use the tokenizer and chat template that the server uses",
    ),
    Check(
        "tools",
        "Tools reach the model",
        _tools,
        "the tools and agentic lanes, which end in tools-dropped or in errors",
        "serve a chat template with tools (llama-server: --jinja; vLLM: --enable-auto-tool-choice)",
    ),
    Check(
        "tool-calls",
        "Tool calls are parsed",
        lambda target: target.probes.calls_parsed(),
        "the tools and agentic lanes, which end in zero-tool-calls",
        "give the server a parser for this model's calls (llama-server: a chat template that writes "
        "tool_calls; vLLM and SGLang: --tool-call-parser)",
    ),
    Check(
        "images",
        "Images reach the model",
        lambda target: images_reach_model(target.requester),
        "the vision lane, which is skipped, or is image-ignored under the vision profile",
        "load the vision weights (llama-server: --mmproj), or run with --shiftedx-profile=text",
    ),
    Check(
        "thinking-switch",
        "The thinking switch works",
        lambda target: thinking_switch_works(target.requester, max_tokens=8),
        "comparisons, if one arm thinks and the other does not",
        "nothing, if the model has no such switch; else serve its own chat template",
    ),
    Check(
        "date",
        "Prompts are the same every day",
        _date,
        "drift and the zero-regression gate, since another date changes some greedy replies",
        "run both arms on one day, or serve a chat template with a fixed date",
    ),
    Check(
        "output-cap",
        "The output cap is honoured",
        lambda target: target.probes.output_cap(),
        "run time and the count of truncated replies",
        "set the cap on the server, and bound requests with --shiftedx-timeout",
    ),
    Check(
        "sampler",
        "No hidden penalty applies",
        _from_preflight("sampler"),
        "comparisons with another runtime, since a penalty changes even greedy replies",
        "set the server's own repetition penalty to 1 (Ollama: PARAMETER repeat_penalty 1 in the Modelfile)",
    ),
    Check(
        "logprobs",
        "Logprobs are returned",
        lambda target: target.probes.logprobs(),
        "drift that is not forced, which can then compare text only",
        "measure drift on a runtime that returns top_logprobs",
    ),
    Check(
        "cache-present",
        "A prefix cache is present",
        lambda target: target.probes.cache_present(),
        "prefill timings of repeated prompts, unless it is avoidable",
        "nothing, if it is avoidable",
        good="no",
    ),
    Check(
        "cache-reported",
        "Cache use is reported",
        lambda target: target.probes.cache_reported(),
        "prefill and wall-time ratios, since warm timings cannot be marked",
        "if there is a cache, restart the server before each run and time one trial only",
    ),
    Check(
        "cache-avoidable",
        "The cache is avoidable",
        lambda target: target.probes.cache_avoidable(),
        "prefill timings of later trials and variants, and at times greedy replies",
        "turn the server's prompt cache off, or restart it before each run",
    ),
    Check(
        PREFIX_REUSE,
        "A shared prefix is reused",
        lambda target: prefix_is_reused(target.requester),
        "time: each of a document's questions makes the server read all of it again",
        "turn the server's prefix cache on",
    ),
    Check(
        "repeatable",
        "Greedy output repeats",
        lambda target: target.probes.repeatable(),
        "drift and the zero-regression gate, which would take noise for damage",
        "serve one request at a time with no prompt cache; compare the baseline with itself first",
    ),
    Check(
        "speculation",
        "Speculation is active",
        lambda target: target.probes.speculation(),
        "a speed comparison that is meant to measure speculation",
        "nothing, if you want none; else start the server with a draft model or MTP",
    ),
    # Last, since it can bring a server down.
    Check(
        "overflow",
        "Overflow is refused",
        _overflow,
        "long-context scores, since the model would see a cut prompt or one that it was not made for",
        "keep cases within the window, or raise it (Ollama: OLLAMA_CONTEXT_LENGTH; llama-server: -c)",
    ),
)
