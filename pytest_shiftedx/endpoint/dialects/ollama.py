"""Ollama's OpenAI route, with its native routes for the facts.

That route takes no top_k, min_p or repetition penalty. Before 0.32.10 the default penalty changes even greedy
replies.
"""

import re
from typing import Any

from pytest_shiftedx.endpoint.dialect import (
    COMMON_FIELDS,
    PENALTIES_OFF,
    Dialect,
    Fields,
    Listing,
    template_hash,
)
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.messages import Message, Prompt
from pytest_shiftedx.endpoint.setup import CHAT, CONVERSATION, joined, text_in
from pytest_shiftedx.endpoint.templates import find_date
from pytest_shiftedx.endpoint.values import at, count, label, objects
from pytest_shiftedx.errors import Invalid
from pytest_shiftedx.records.manifest import Finding, ServerFacts
from pytest_shiftedx.records.setup import Setup, as_texts, telling_entries
from pytest_shiftedx.records.variants import Variant

_TAKEN = COMMON_FIELDS | {"presence_penalty", "response_format", "logprobs", "top_logprobs"}
_NO_DEFAULT_PENALTY_SINCE = (0, 32, 10)


class Ollama(Dialect):
    name = "ollama"
    streams_logprobs = False  # it runs llama-server, whose streams leave some out

    def __init__(self) -> None:
        self._last_messages: list[Message] = []

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return listing.is_owned_by("library") or bool(label(at(client.look_up("/api/version"), "version")))

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        shown = client.look_up("/api/show", {"model": model})
        capabilities = at(shown, "capabilities")
        known = isinstance(capabilities, list)
        return ServerFacts(
            build=label(at(client.look_up("/api/version"), "version")),
            template_sha256=template_hash(at(shown, "template")),
            weights=label(self._entry(client, "/api/tags", model).get("digest")),
            weights_type=label(at(shown, "details", "quantization_level")),
            penalties=None
            if shown is None
            else {name: value for name in PENALTIES_OFF if (value := _parameter(shown, name))},
            thinking_switch="thinking" in capabilities if known else None,
            vision="vision" in capabilities if known else None,
        )

    def read_template(self, client: Client, model: str, entry: dict[str, Any], facts: ServerFacts) -> None:
        if template_hash(template := at(client.look_up("/api/show", {"model": model}), "template")):
            find_date(facts, template, may_pin=False)

    def setup(self, client: Client, model: str) -> Setup:
        shown = client.look_up("/api/show", {"model": model})
        # A release that did not know the first field would write one token.
        only = {"_debug_render_only": True, "max_tokens": 1, "model": model}
        prompts = (
            client.look_up("/v1/chat/completions", each | only, loads=True) for each in (CHAT, CONVERSATION)
        )
        header, names = (
            at(shown, "model_info"),
            ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", *PENALTIES_OFF),
        )
        return Setup(
            prompt=joined(*(text_in(each, "_debug_info", "rendered_template") for each in prompts)),
            template=text_in(shown, "template"),
            header=telling_entries(header if isinstance(header, dict) else {}),
            sampler=as_texts({name: _parameter(shown, name) for name in names}),
        )

    def loaded_window(self, client: Client, model: str) -> int | None:
        """/api/show gives the length that the model was trained for, which is often far more."""
        return count(self._entry(client, "/api/ps", model).get("context_length")) or None

    def gpu_share(self, client: Client, model: str) -> float | None:
        loaded = self._entry(client, "/api/ps", model)
        on_gpu, size = (count(loaded.get(key), 10**15) for key in ("size_vram", "size"))
        return round(min(on_gpu / size, 1), 2) if size and on_gpu is not None else None

    def sampler_is_neutral(self, client: Client, model: str) -> Finding | None:
        """Requests turn the other penalties off, but none to the OpenAI route can change this one."""
        shown = client.look_up("/api/show", {"model": model})
        if not isinstance(shown, dict):
            return None
        if (penalty := _parameter(shown, "repeat_penalty")) is not None:
            evidence = f"the Modelfile sets repeat_penalty {penalty:g}"
            return Finding(answer="yes" if penalty == 1 else "no", evidence=evidence)
        version = label(at(client.look_up("/api/version"), "version")) or ""
        release = tuple(map(int, re.findall(r"\d{1,6}", version)[:3]))
        evidence = "the Modelfile sets no repeat_penalty, so Ollama's own applies"
        if not any(release):  # a build from source says 0.0.0
            return Finding(answer="unknown", evidence=f"{evidence}, which is 1.1 before 0.32.10")
        if release >= _NO_DEFAULT_PENALTY_SINCE:
            return Finding(answer="yes", evidence=f"{evidence}, which is off in {version}")
        return Finding(answer="no", evidence=f"{evidence}, which is 1.1 in {version}")

    def _entry(self, client: Client, path: str, model: str) -> dict[str, Any]:
        entries = objects(at(client.look_up(path), "models"))
        return next((entry for entry in entries if self.same_model(model, str(entry.get("name")))), {})

    def cannot_take(self, field: str) -> str | None:
        return (
            None if field in _TAKEN else "Ollama's OpenAI route ignores it; set it in the Modelfile instead"
        )

    def hides_cache_hit(self, prompt: Prompt) -> bool:
        """Ollama keeps the last prompt, which the next trial repeats and the next turn extends."""
        last, self._last_messages = self._last_messages, list(prompt.messages)
        return bool(last) and prompt.messages[: len(last)] == last

    def effort(self, level: str | None, facts: ServerFacts) -> str | None:
        return {"minimal": "low", "xhigh": "high"}.get(level or "", level)

    def thinking_fields(self, variant: Variant, facts: ServerFacts) -> Fields:
        """The effort is the only switch, and a model that cannot think refuses any but `none`."""
        if variant.thinking is False:
            return {} if facts.thinking_switch is False else {"reasoning_effort": "none"}
        if not (variant.thinking or variant.reasoning_effort):
            return {}
        if facts.thinking_switch is False:
            raise Invalid("variant-not-applied", "Ollama says that this model cannot be asked to think")
        return {"reasoning_effort": variant.reasoning_effort or "medium"}


def _parameter(shown: Any, name: str) -> float | None:
    found = re.search(rf"(?m)^{name} +(-?\d{{1,9}}(?:\.\d{{1,9}})?)", str(at(shown, "parameters")))
    return float(found[1]) if found else None
