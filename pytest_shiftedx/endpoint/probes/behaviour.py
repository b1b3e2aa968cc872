"""Probes that only the doctor makes: the output cap, logprobs, repeatability, speculation and speed."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

from pytest_shiftedx.endpoint.messages import Prompt, Reply, leaked_call
from pytest_shiftedx.endpoint.probes.features import PROBE_TOOL, no, unknown, yes
from pytest_shiftedx.endpoint.requester import Requester, nonce, probe_prompt
from pytest_shiftedx.endpoint.values import rate
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.row import Telemetry
from pytest_shiftedx.text import excerpt

# Any model goes on and on with this, and even the simplest draft model foresees some of it.
RUNS_ON = "Write this line out twenty times: one two three four five, one two three four five."
REPLY_TOKENS = 32
CAP_TOKENS = 4
CALL_TOKENS = 64
# Each of these is one token in any vocabulary.
_WORDS = ("the", "of", "and", "to", "in", "a", "is")
SHORT_PROMPT_WORDS = 256
LONG_PROMPT_WORDS = 4096
# Less than this is mostly the cost of the request itself.
TELLING_SECONDS = 0.3


def padded_prompt(words: int) -> Prompt:
    """Return a prompt that no cache has seen, with `words` tokens of padding."""
    return probe_prompt(padding(words), lead=nonce())


def padding(words: int) -> str:
    return " ".join(["Say OK.", *islice(cycle(_WORDS), words)])


@dataclass(frozen=True)
class Repeats:
    """One prompt sent three times: new, again, and again as a run would send it."""

    cold: Telemetry
    again: Telemetry
    as_in_run: Telemetry

    def reuse(self, repeat: Telemetry) -> Finding:
        """Whether the server took the repeated prompt from a cache."""
        if repeat.cached_tokens is not None and repeat.warm_cache is not None:
            evidence = (
                f"{repeat.cached_tokens} of a repeated prompt's {self.cold.prompt_tokens} tokens were cached"
            )
            return yes(evidence) if repeat.warm_cache else no(evidence)
        if (repeat.prompt_tokens or 0) < (self.cold.prompt_tokens or 0):
            return yes(
                f"a repeated prompt counts {repeat.prompt_tokens} tokens, not {self.cold.prompt_tokens}"
            )
        cold, warm = self.cold.wall_s or 0, repeat.wall_s or 0
        evidence = f"a prompt took {cold:.2f} s, and {warm:.2f} s when repeated"
        if cold < TELLING_SECONDS or cold / 4 < warm < cold / 2:
            return unknown(evidence)
        return yes(evidence) if warm < cold / 2 else no(evidence)


class DoctorProbes:
    """Probes share their requests, which are made when the first one needs them."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    @cached_property
    def _replies(self) -> list[Reply]:
        prompt = probe_prompt(RUNS_ON, request={"max_tokens": REPLY_TOKENS})
        return [self._requester.ask(prompt) for _ in range(3)]

    @cached_property
    def _repeats(self) -> Repeats:
        cached = replace(self._requester, avoid_cache=False)
        prompt = padded_prompt(SHORT_PROMPT_WORDS)
        cold = cached.ask(prompt).telemetry
        longer = min(LONG_PROMPT_WORDS, (self._requester.deployment.facts.context_window or 4096) // 2)
        if (cold.wall_s or 0) < TELLING_SECONDS and longer > SHORT_PROMPT_WORDS:
            prompt = padded_prompt(longer)
            cold = cached.ask(prompt).telemetry
        return Repeats(cold, cached.ask(prompt).telemetry, self._requester.ask(prompt).telemetry)

    def output_cap(self) -> Finding:
        reply = self._requester.ask(probe_prompt(RUNS_ON, request={"max_tokens": CAP_TOKENS}))
        written = reply.telemetry.completion_tokens
        if written is None:
            return unknown("the server reports no completion_tokens")
        evidence = f"max_tokens was {CAP_TOKENS}, and the reply has {written} tokens"
        if "output-cap-ignored" in reply.telemetry.wire_faults:
            return no(evidence)
        return yes(evidence) if reply.truncated else unknown(f"{evidence}, so the cap was not reached")

    def calls_parsed(self) -> Finding:
        """The one probe that needs the model's help, so a model that makes no call leaves it unknown."""
        requester = self._requester
        if requester.deployment.facts.thinking_switch:
            requester = replace(requester, variant=requester.variant.model_copy(update={"thinking": False}))
        question = "Look up the tide table of the harbour of Leith with the tool."
        reply = requester.ask(probe_prompt(question, tools=[PROBE_TOOL], request={"max_tokens": CALL_TOKENS}))
        if reply.tool_calls:
            return yes("asked to call a tool, the model did, and the call came back in tool_calls")
        if leaked_call(reply.content):
            return no(f"a call came back as text: {excerpt(reply.content.strip(), 80)}")
        return unknown("asked to call a tool, the model did not")

    def logprobs(self) -> Finding:
        request = {"max_tokens": 2, "logprobs": True, "top_logprobs": 3}
        try:
            tokens = self._requester.ask(probe_prompt(RUNS_ON, request=request)).logprobs
        except EndpointError as error:
            if error.is_refusal:
                return no(f"they are refused: {error}")
            raise
        if not tokens or not tokens[0].top:
            return no("the reply holds no top_logprobs")
        return yes(f"the first token came with {len(tokens[0].top)} top_logprobs")

    def cache_present(self) -> Finding:
        return self._repeats.reuse(self._repeats.again)

    def cache_reported(self) -> Finding:
        cached, present = self._repeats.again.cached_tokens, self.cache_present()
        if cached is not None:
            return yes(f"usage gives cached_tokens ({cached})")
        return no("usage has no cached_tokens") if present.answer == "yes" else unknown("no cache was seen")

    def cache_avoidable(self) -> Finding:
        reuse = self._repeats.reuse(self._repeats.as_in_run)
        judge = {"yes": no, "no": yes, "unknown": unknown}[reuse.answer]
        return judge(f"asked as in a run, {reuse.evidence}")

    def repeatable(self) -> Finding:
        texts = {(reply.reasoning, reply.content) for reply in self._replies}
        if not any(reasoning or content for reasoning, content in texts):
            return unknown("the replies are empty")
        if len(texts) > 1:
            return no(f"3 identical greedy requests gave {len(texts)} different replies")
        return yes("3 identical greedy requests gave the same reply")

    def speculation(self) -> Finding:
        drafted = sum(reply.telemetry.draft_n or 0 for reply in self._replies)
        accepted = sum(reply.telemetry.draft_n_accepted or 0 for reply in self._replies)
        if drafted:
            return yes(f"{accepted} of {drafted} drafted tokens were accepted")
        if self._requester.deployment.dialect.reports_drafts:
            return no("no token was drafted in 3 replies")
        return unknown("the server reports no draft counts")

    def prefill_speed(self) -> float | None:
        cold = self._repeats.cold
        return cold.prefill_tok_s or rate((cold.prompt_tokens or 0) / (cold.wall_s or 1))

    def decode_speed(self) -> float | None:
        """The median of the replies. Without a stream or server timings, reading the prompt is included."""
        speeds = sorted(filter(None, (_decode_speed(reply.telemetry) for reply in self._replies)))
        return speeds[len(speeds) // 2] if speeds else None


def _decode_speed(seen: Telemetry) -> float | None:
    overall = rate((seen.completion_tokens or 0) / (seen.wall_s or 1))
    return seen.decode_tok_s or seen.server_decode_tok_s or overall
