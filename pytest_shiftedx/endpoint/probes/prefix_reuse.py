"""Finds out whether a server reads a document only once when it is asked several questions about it."""

from dataclasses import replace

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.endpoint.probes.behaviour import SHORT_PROMPT_WORDS, TELLING_SECONDS, padding
from pytest_shiftedx.endpoint.probes.features import no, unknown, yes
from pytest_shiftedx.endpoint.requester import PROBE_NOTICE, Requester, nonce
from pytest_shiftedx.records.manifest import Finding
from pytest_shiftedx.records.row import Telemetry

PREFIX_REUSE = "prefix-reuse"
# Some servers save a hybrid model's state only every 500 tokens or so, which a short document cannot show.
LONG_DOCUMENT_WORDS = 2048
# They differ from the first word, and are too long for a state that is saved just before a prompt's end.
_QUESTIONS = (
    "Which word comes first in the text above? Give that one word as your answer, and say no more.",
    "Name the word that comes last in the text above. Give that one word as your answer, and say no more.",
)


def prefix_is_reused(requester: Requester) -> Finding:
    """Ask two questions about a short document and, unless that shows reuse, about a longer one."""
    # A case is sent with a seed, which can decide whether a server uses its cache.
    requester = replace(requester, seed=0)
    finding = _ask_twice(requester, SHORT_PROMPT_WORDS)
    longer = min(LONG_DOCUMENT_WORDS, (requester.deployment.facts.context_window or 4096) // 2)
    return (
        _ask_twice(requester, longer) if finding.answer != "yes" and longer > SHORT_PROMPT_WORDS else finding
    )


def _ask_twice(requester: Requester, words: int) -> Finding:
    document = f"{nonce()} {PROBE_NOTICE} {padding(words)}"
    prompts = (
        Prompt.of(document, each, request={"max_tokens": 1}, shares_prefix=True) for each in _QUESTIONS
    )
    return _judge(*(requester.ask(prompt).telemetry for prompt in prompts))


def _judge(first: Telemetry, second: Telemetry) -> Finding:
    whole, counted = first.prompt_tokens, second.prompt_tokens
    if whole and counted and counted < whole / 2:
        return unknown(
            f"a second question about a document counts {counted} tokens, not {whole}: the server leaves "
            "cached tokens out, so such rows will be invalid unless its cache is turned off"
        )
    if counted and second.cached_tokens is not None:
        evidence = f"{second.cached_tokens} of a second question's {counted} tokens were cached"
        return yes(evidence) if second.cached_tokens > counted / 2 else no(evidence)
    cold, warm = first.wall_s or 0, second.wall_s or 0
    evidence = f"a question about a document took {cold:.2f} s, and a second one {warm:.2f} s"
    if cold < TELLING_SECONDS or cold / 2 < warm < cold * 3 / 4:
        return unknown(evidence)
    return yes(evidence) if warm <= cold / 2 else no(evidence)
