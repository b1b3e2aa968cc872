"""Checks a prompt's length against the server's count, and finds the likely cause of a difference."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.probes.features import no, unknown, yes
from pytest_shiftedx.endpoint.requester import Requester, nonce, probe_prompt
from pytest_shiftedx.endpoint.templates import as_parts
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import EndpointError, Invalid, Skipped
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.row import TOO_LONG, Telemetry

MISMATCH = "prompt-length-mismatch"
TRUNCATION = "silent-truncation"
# Another template, or a slightly different tokenizer, explains a shortfall up to the larger of these.
TEMPLATE_TOKENS = 32
TOKENIZER_SHARE = 0.02
# With no window to go by, a shortfall must be plain: some tokenizers merge common words.
FEWEST_TOKENS_A_WORD = 0.75
SMALLEST_WINDOW = 128

# Rare words, numbers and marks, on which different vocabularies disagree.
_SAMPLE = (
    "Say OK. Ledger QX-4471 lists 1839205 quinces, 76.25 kilograms of molybdenum and an unpronounceable "
    "xylophonist's invoice.\nKeeper: Ysolde_Brannagh; shelf=B12/c (re-counted, twice)."
)
_CACHE = "cached tokens are left out of the count"


def counts_match_tokenizer(requester: Requester, tokenizer: Tokenizer) -> Finding:
    """One short request, so that a wrong tokenizer is found before a long prompt is sent."""
    prompt = probe_prompt(_SAMPLE)
    expected = tokenizer.count(prompt.messages, requester.template_variant)
    telemetry = requester.ask(prompt).telemetry
    reported = telemetry.prompt_tokens
    if reported is None:
        return unknown(f"a short prompt has {expected} tokens by the tokenizer, but {_no_count(requester)}")
    if reported == expected:
        return yes(f"a short prompt has {expected} tokens by the tokenizer and by the server")
    cause = _cache_evidence(requester, expected, telemetry) or _offset_cause(reported - expected)
    return no(
        f"a short prompt has {expected} tokens by the tokenizer, but the server reports {reported}; {cause}"
    )


def length_fault(requester: Requester, prompt: Prompt, telemetry: Telemetry) -> Invalid | None:
    expected, reported = prompt.exact_tokens, telemetry.prompt_tokens
    if expected is None:
        return _evident_truncation(requester, prompt, telemetry)
    if reported == expected:
        return None
    if reported is None:
        return Invalid(MISMATCH, f"sent {expected} prompt tokens, but {_no_count(requester)}")
    rule, cause = _explain(requester, prompt, expected, reported, telemetry)
    return Invalid(rule, f"sent {expected} prompt tokens, but the server reports {reported}; {cause}")


@contextmanager
def within_window() -> Iterator[None]:
    """Skip a turn that does not fit. Not every server tells its window, so it can be too small."""
    try:
        yield
    except (EndpointError, Invalid) as error:
        if error.rule == TRUNCATION if isinstance(error, Invalid) else TOO_LONG.search(str(error)):
            raise Skipped(f"the conversation does not fit the server's window: {error}") from None
        raise


def _evident_truncation(requester: Requester, prompt: Prompt, seen: Telemetry) -> Invalid | None:
    """Judge a prompt that no tokenizer has counted, by the rule that a word is at least one token."""
    window, reported = requester.deployment.facts.context_window, seen.prompt_tokens
    if not reported or (window and reported > window):
        return None
    words = _words(prompt)
    if not window:
        counted = reported + (seen.cached_tokens or 0)
        if counted < SMALLEST_WINDOW or counted > words * FEWEST_TOKENS_A_WORD:
            return None
        if _cache_evidence(requester, words, seen):
            return None
        return Invalid(
            TRUNCATION,
            f"sent a prompt of {words} words, but the server reports {reported} tokens; "
            "likely cause: truncation to a smaller context window; raise it on the server",
        )
    falls_short = words > max(reported + (seen.cached_tokens or 0), window // 2)
    if reported == window or (
        falls_short and (words > window or not _cache_evidence(requester, words, seen))
    ):
        return Invalid(
            TRUNCATION,
            f"sent a prompt of {words} words, but the server reports {reported} tokens; "
            f"likely cause: truncation, since the context window is {window} tokens",
        )
    return None


def _words(prompt: Prompt) -> int:
    parts = (part for message in prompt.messages for part in as_parts(message.get("content") or ""))
    return sum(len(part["text"].split()) for part in parts if part.get("type") == "text")


def _explain(
    requester: Requester, prompt: Prompt, expected: int, reported: int, seen: Telemetry
) -> tuple[str, str]:
    if reported > expected:
        return MISMATCH, _offset_cause(reported - expected)
    window = requester.deployment.facts.context_window
    if window and reported <= window < expected and reported + (seen.cached_tokens or 0) != expected:
        return TRUNCATION, f"likely cause: truncation, since the context window is {window} tokens"
    slack = max(TEMPLATE_TOKENS, TOKENIZER_SHARE * expected)
    cache = _cache_evidence(requester, expected, seen)
    if cache and (seen.cached_tokens or _cold_count(requester, prompt, expected) >= expected - slack):
        return MISMATCH, cache
    # Windows are round numbers, so a count that stops at one was cut there, however little is missing.
    if expected - reported <= slack and reported % 512:
        return MISMATCH, _offset_cause(reported - expected)
    return TRUNCATION, "likely cause: truncation to a smaller context window; raise it on the server"


def _offset_cause(offset: int) -> str:
    if offset == 1:
        return "likely cause: a doubled start token (BOS), or another chat template"
    return "likely cause: another chat template or tokenizer than the server's"


def _no_count(requester: Requester) -> str:
    advice = "; its streams may carry no usage, so try with streaming off" if requester.stream else ""
    return f"the server reports no prompt_tokens{advice}"


def _cache_evidence(requester: Requester, expected: int, seen: Telemetry) -> str | None:
    reported = seen.prompt_tokens or 0
    if reported > expected:
        return None
    if seen.cached_tokens:
        adds_up = reported + seen.cached_tokens == expected
        return f"likely cause: {_CACHE} ({seen.cached_tokens} were cached)" if adds_up else None
    prompt = probe_prompt(lead=nonce())
    try:
        first, again = requester.count(prompt), requester.count(prompt)
    except EndpointError:
        return None
    if first and again and again < first:
        return f"likely cause: {_CACHE} (one prompt sent twice counts {first}, then {again})"
    return None


def _cold_count(requester: Requester, prompt: Prompt, otherwise: int) -> int:
    """Return the count of the same prompt behind a new first word, which a cache cannot shorten."""
    first, *rest = prompt.messages
    if not isinstance(first.get("content"), str):
        return otherwise
    messages = [first | {"content": f"{nonce()} {first['content']}"}, *rest]
    try:
        return requester.count(replace(prompt, messages=messages, request={"max_tokens": 1})) or otherwise
    except EndpointError:
        return otherwise
