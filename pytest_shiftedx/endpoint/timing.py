"""Turns arrival times and token counts into telemetry.

Where chunks hold several tokens, as under speculation, the first arrival's share is estimated from its
characters. There is no decode speed if there are far more chunks than tokens, or if output was held back:
all of it within 10 ms, over three quarters of it in the first arrival, or over 5,000 tokens a second.
"""

from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import Any

from pytest_shiftedx.endpoint.http.assembly import Arrival, Completion
from pytest_shiftedx.endpoint.values import at, count, rate
from pytest_shiftedx.records.row import Telemetry

# Output that comes quicker than this was held back and sent in a burst.
SHORTEST_DECODE_SECONDS = 0.01
FASTEST_DECODE_TOK_S = 5000
# More chunks than this show that the count of tokens leaves some of the output out.
MOST_CHUNKS_A_TOKEN = 1.25
# The head of a chat template is the same in every prompt.
TEMPLATE_HEAD_TOKENS = 16
WARM_SHARE = 0.1

_TOTALS = (
    "wall_s",
    "requested_prompt_tokens",
    "prompt_tokens",
    "completion_tokens",
    "cached_tokens",
    "tool_call_messages",
)
# Servers leave these out of a reply in which nothing was drafted.
_DRAFT_TOTALS = ("draft_n", "draft_n_accepted", "copy_drafted_tokens", "copy_accepted_tokens")


def measure(completion: Completion, answer_start: int | None, reported: dict[str, Any]) -> Telemetry:
    """`answer_start` is the answer's place in the content; `reported` is what the dialect read."""
    usage, timings = completion.extras.get("usage"), completion.extras.get("timings")
    cached = count(at(usage, "prompt_tokens_details", "cached_tokens"))
    known = {
        "prompt_tokens": count(at(usage, "prompt_tokens")) or None,
        "completion_tokens": _generated_tokens(completion) or None,
        "cached_tokens": count(at(timings, "cache_n")) if cached is None else cached,
        "draft_n": count(at(timings, "draft_n")),
        "draft_n_accepted": count(at(timings, "draft_n_accepted")),
        "server_decode_tok_s": rate(at(timings, "predicted_per_second")),
    } | {name: value for name, value in reported.items() if value is not None}
    telemetry = Telemetry(wall_s=completion.seconds, **known)
    prompt, cached = telemetry.prompt_tokens, telemetry.cached_tokens
    if prompt and cached is not None:
        telemetry.warm_cache = cached > max(TEMPLATE_HEAD_TOKENS, WARM_SHARE * prompt)
    if telemetry.completion_tokens == 1:
        telemetry.server_decode_tok_s = None
    if arrivals := completion.arrivals:
        unseen = count(at(usage, "completion_tokens_details", "reasoning_tokens")) or 0
        if completion.reasoning or answer_start != 0:
            unseen = 0
        telemetry.ttft_s = arrivals[0].seconds
        telemetry.first_answer_s = _arrival_of(answer_start, arrivals)
        telemetry.decode_tok_s = decode_speed(arrivals, (telemetry.completion_tokens or 0) - unseen)
        if prompt and telemetry.ttft_s and not unseen:
            telemetry.prefill_tok_s = rate((prompt - (cached or 0)) / telemetry.ttft_s)
    return telemetry


def _generated_tokens(completion: Completion) -> int:
    """Return the count of generated tokens. Some servers leave reasoning out of `completion_tokens`."""
    usage = completion.extras.get("usage")
    written = count(at(usage, "completion_tokens")) or 0
    reasoning = count(at(usage, "completion_tokens_details", "reasoning_tokens")) or 0
    prompt = count(at(usage, "prompt_tokens")) or 0
    counted_apart = (
        reasoning > written
        or count(at(usage, "total_tokens")) == prompt + written + reasoning
        or written + reasoning / 2 < len(completion.arrivals) <= written + reasoning
    )
    return written + reasoning if counted_apart else written


def _arrival_of(place: int | None, arrivals: Sequence[Arrival]) -> float | None:
    if place is None:
        return None
    ends = accumulate(arrival.content_characters for arrival in arrivals)
    return next((arrival.seconds for arrival, end in zip(arrivals, ends, strict=True) if end > place), None)


def decode_speed(arrivals: Sequence[Arrival], tokens: int) -> float | None:
    """Return the tokens that came after the first arrival, over the time from the first to the last."""
    seconds = arrivals[-1].seconds - arrivals[0].seconds
    if seconds < SHORTEST_DECODE_SECONDS or tokens < 2 or len(arrivals) > tokens * MOST_CHUNKS_A_TOKEN:
        return None
    later = [arrival for arrival in arrivals if arrival.seconds > arrivals[0].seconds]
    if tokens - len(arrivals) in (0, 1):  # a token a chunk, and perhaps an end token that has no text
        later_tokens: float = len(later)
    else:
        share = sum(arrival.characters for arrival in later) / sum(arrival.characters for arrival in arrivals)
        later_tokens = min(tokens * share, tokens - 1)
    speed = later_tokens / seconds
    return speed if later_tokens >= tokens / 4 and speed <= FASTEST_DECODE_TOK_S else None


def total(parts: Sequence[Telemetry]) -> Telemetry:
    """Return the telemetry of a case that made several requests. The first one gives the latencies."""
    if len(parts) < 2:
        return parts[0].model_copy() if parts else Telemetry()

    def known(name: str) -> list[Any]:
        return [value for part in parts if (value := getattr(part, name)) is not None]

    merged: dict[str, Any] = {name: sum(known(name)) for name in _TOTALS if len(known(name)) == len(parts)}
    merged |= {name: sum(known(name)) for name in _DRAFT_TOTALS if known(name)}
    for name in ("drafted_by_depth", "accepted_by_depth"):
        if known(name):
            merged[name] = [sum(depth) for depth in zip_longest(*known(name), fillvalue=0)]
    for name in ("peak_memory_bytes", "active_memory_bytes", "thought", "warm_cache", "contended"):
        merged[name] = max(known(name), default=None)
    for name in ("decode_tok_s", "server_decode_tok_s"):
        merged[name] = _overall_speed([(part.completion_tokens, getattr(part, name)) for part in parts])
    fresh = [(part.prompt_tokens or 0) - (part.cached_tokens or 0) for part in parts]
    for name in ("prefill_tok_s", "server_prefill_tok_s"):
        merged[name] = _overall_speed(
            [(n, getattr(part, name)) for n, part in zip(fresh, parts, strict=True)]
        )
    faults = sorted({fault for part in parts for fault in part.wire_faults})
    return Telemetry(
        ttft_s=parts[0].ttft_s, first_answer_s=parts[0].first_answer_s, wire_faults=faults, **merged
    )


def _overall_speed(stretches: list[tuple[int | None, float | None]]) -> float | None:
    timed = [(tokens, tokens / speed) for tokens, speed in stretches if tokens and tokens > 0 and speed]
    return sum(tokens for tokens, _ in timed) / sum(seconds for _, seconds in timed) if timed else None
