"""MTPLX, as of 2.12.

It gets its usual top_k of 20. It refuses images without speculation, so vision is paired against `d1`. Its
peak memory covers its whole life.
"""

from typing import Any

from pytest_shiftedx.endpoint.dialect import Dialect, Fields, Listing
from pytest_shiftedx.endpoint.http.assembly import Completion
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.values import at, count, counts, flag, label, rate
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.variants import Variant

_LEVELS = ("low", "medium", "high", "xhigh")
_NOT_TAKEN = ("thinking", "min_p", "repeat_penalty", "repetition_penalty", "logprobs", "top_logprobs")
_MEANING_LOW = ("minimal", "none", "off", "disable", "disabled")


class Mtplx(Dialect):
    name = "mtplx"
    # No header names the client: some names make the server take the controls away, or rewrite the prompt.
    headers = {"X-MTPLX-Allow-Client-Controls": "1"}
    cache_bypass_headers = {"X-MTPLX-Cache-Mode": "bypass"}
    defaults = {"top_k": 20}
    reports_drafts = True
    streams_logprobs = False

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return listing.is_owned_by("mtplx")

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        facts, health = super().facts(client, model, entry), client.look_up("/health")
        reasoning = at(health, "startup", "model_controls", "reasoning")
        levels = at(reasoning, "effort_levels")
        facts.context_window = count(at(health, "context_window")) or facts.context_window
        facts.weights_path = label(at(health, "model_path"))
        facts.kv_cache = label(at(health, "paged_kv_quantization"))
        facts.vision = flag(entry.get("supports_vision", at(health, "vision", "enabled")))
        if isinstance(levels, list):
            facts.effort_levels = [level for level in _LEVELS if level in levels]
            facts.default_effort = label(at(reasoning, "default_effort"))
            facts.thinking_switch = True if facts.effort_levels else None
        return facts

    def effort(self, level: str | None, facts: ServerFacts) -> str | None:
        """A level that the model's family lacks moves up to the next that it has, or else down."""
        if facts.effort_levels == []:
            return None
        if level in (None, "auto"):
            return facts.default_effort
        level = "low" if level in _MEANING_LOW else level
        if facts.effort_levels is None or level not in _LEVELS:
            return level
        higher = (known for known in facts.effort_levels if _LEVELS.index(known) >= _LEVELS.index(level))
        return next(higher, facts.effort_levels[-1])

    def thinking_fields(self, variant: Variant, facts: ServerFacts) -> Fields:
        fields = {"enable_thinking": variant.thinking, "reasoning_effort": variant.reasoning_effort}
        return {name: value for name, value in fields.items() if value is not None}

    def cannot_take(self, field: str) -> str | None:
        return "MTPLX rejects or ignores it" if field in _NOT_TAKEN else None

    def wire_fields(self, fields: Fields) -> Fields:
        """Logprobs cover the first token only, and a longer request that asks for them is refused."""
        unserved = {} if fields.get("max_tokens") == 1 else {"logprobs": None, "top_logprobs": None}
        return super().wire_fields(fields) | unserved

    def read(self, completion: Completion) -> Fields:
        stats = completion.extras.get("mtplx_stats", {})
        if stats.get("memory_stop"):
            raise EndpointError("out of memory: the server cut the reply short (memory_stop)")
        if count(stats.get("server_blank_retries")):
            completion.faults.add("blank-reply-retried")
        if stats.get("request_session_bank_bypass") is False:
            completion.faults.add("cache-not-bypassed")
        return {
            "server_decode_tok_s": rate(stats.get("decode_tok_s")),
            # Not the rate in `timings`, which counts cached tokens as if they had been processed.
            "server_prefill_tok_s": rate(stats.get("prefill_tok_s")),
            "cached_tokens": count(stats.get("cached_tokens")),
            "draft_n": count(stats.get("drafted_tokens")),
            "draft_n_accepted": count(stats.get("accepted_drafts")),
            "drafted_by_depth": counts(stats.get("drafted_by_depth")),
            "accepted_by_depth": counts(stats.get("accepted_by_depth")),
            "copy_drafted_tokens": count(stats.get("context_copy_drafted_tokens")),
            "copy_accepted_tokens": count(stats.get("context_copy_accepted_tokens")),
            "peak_memory_bytes": count(stats.get("peak_memory_bytes"), 10**15) or None,
            "active_memory_bytes": count(stats.get("active_memory_bytes"), 10**15) or None,
        }
