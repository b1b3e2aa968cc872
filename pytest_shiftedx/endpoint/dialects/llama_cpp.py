"""llama.cpp's llama-server.

Speculation is set at its start, so each draft depth is a deployment, declared as `mtp_depth`. It may give no
logprobs for drafted tokens. Builds after 9222 also tell the type of their weights.
"""

from typing import Any
from urllib.parse import urlencode

from pytest_shiftedx.endpoint.dialect import PENALTIES_OFF, Dialect, Fields, Listing, template_hash
from pytest_shiftedx.endpoint.http.assembly import Completion
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.setup import CHAT, CONVERSATION, TEXT, ids_in, joined, text_in
from pytest_shiftedx.endpoint.templates import TRIAL_MESSAGES, find_date, find_switch
from pytest_shiftedx.endpoint.values import at, count, flag, label, number, objects, rate
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.setup import Setup, as_texts

# A flag at start-up can turn on any of these.
_OTHER_SAMPLERS_OFF = PENALTIES_OFF | {
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "typical_p": 1,
    "top_n_sigma": -1,
    "dynatemp_range": 0,
    "mirostat": 0,
}


class LlamaCpp(Dialect):
    name = "llama.cpp"
    defaults = {"top_k": 0, "min_p": 0, "repeat_penalty": 1} | _OTHER_SAMPLERS_OFF
    reports_drafts = True
    stops_at_window = True
    takes_template_settings = True
    # A stream leaves out each token that adds no text, such as a think tag or held-back white space.
    streams_logprobs = False
    spellings = {"repetition_penalty": "repeat_penalty"}

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return listing.is_owned_by("llamacpp") or listing.headers.get("server") == "llama.cpp"

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        named = _named(entry)
        props = client.look_up(f"/props{named}", loads=bool(named))
        if named and "meta" not in entry:  # it has only now been loaded
            listed = objects(at(client.look_up("/v1/models"), "data"))
            entry = next((each for each in listed if each.get("id") == entry.get("id")), entry)
        template = at(props, "chat_template")
        parameters, size = (
            count(at(entry, "meta", "n_params"), 10**15),
            count(at(entry, "meta", "size"), 10**15),
        )
        # The window of one slot, which is all that a request gets.
        window = count(at(props, "default_generation_settings", "n_ctx")) or count(at(entry, "meta", "n_ctx"))
        return ServerFacts(
            build=label(at(props, "build_info")),
            context_window=window or None,
            template_sha256=template_hash(template),
            weights=f"{parameters} parameters in {size} bytes" if parameters and size else None,
            weights_path=label(at(props, "model_path")),
            weights_type=label(at(props, "model_ftype")) or label(at(entry, "meta", "ftype")),
            adapters=_applied(client.look_up(f"/lora-adapters{named}")),
            penalties=_penalties(at(props, "default_generation_settings", "params")),
            vision=flag(at(props, "modalities", "vision")),
        )

    def read_template(self, client: Client, model: str, entry: dict[str, Any], facts: ServerFacts) -> None:
        def render(settings: Fields) -> str | None:
            body = {"model": model, "messages": TRIAL_MESSAGES, "chat_template_kwargs": settings}
            prompt = at(client.look_up("/apply-template", body), "prompt")
            return prompt if isinstance(prompt, str) else None

        props = client.look_up(f"/props{_named(entry)}")
        if template_hash(template := at(props, "chat_template")):
            find_switch(facts, template, render)
            find_date(facts, template, may_pin=True)
        if at(props, "chat_template_caps", "supports_system_role") is False:
            facts.adjust(system_in_user_turn=True)

    def setup(self, client: Client, model: str) -> Setup:
        props = client.look_up("/props?" + urlencode({"model": model})) or client.look_up("/props")
        prompts = (
            client.look_up("/apply-template", each | {"model": model}) for each in (CHAT, CONVERSATION)
        )
        defaults = at(props, "default_generation_settings", "params")
        return Setup(
            prompt=joined(*(text_in(each, "prompt") for each in prompts)),
            token_ids=ids_in(client.look_up("/tokenize", {"model": model, "content": TEXT})),
            template=text_in(props, "chat_template"),
            header=as_texts({name: at(props, name) for name in ("bos_token", "eos_token")}),
            sampler=as_texts({name: at(defaults, name) for name in ("temperature", "top_p", *self.defaults)}),
        )

    def cannot_take(self, field: str) -> str | None:
        if field.partition(".")[0] == "speculative":
            return "llama-server sets speculation only at start-up, so make one labelled run for each depth"
        return None

    def cache_bypass(self) -> Fields:
        return {"cache_prompt": False}

    def read(self, completion: Completion) -> Fields:
        return {"server_prefill_tok_s": rate(at(completion.extras, "timings", "prompt_per_second"))}


def _named(entry: dict[str, Any]) -> str:
    """Return the query that a router needs. It tells of a model only when asked by name, which loads it."""
    return "?" + urlencode({"model": label(entry.get("id"))}) if "status" in entry else ""


def _applied(adapters: Any) -> list[str] | None:
    if not isinstance(adapters, list):
        return None
    scales = ((label(each.get("path")), number(each.get("scale"), -1e6, 1e6)) for each in objects(adapters))
    return [f"{path} at {scale:g}" for path, scale in scales if scale]


def _penalties(defaults: Any) -> dict[str, float] | None:
    if not isinstance(defaults, dict):
        return None
    found = {name: number(defaults.get(name), -1e6, 1e6) for name in _OTHER_SAMPLERS_OFF}
    return {
        name: round(value, 4)
        for name, value in found.items()
        if value is not None and value != _OTHER_SAMPLERS_OFF[name]
    }
