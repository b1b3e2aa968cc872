"""vLLM."""

import secrets
from typing import Any

from pytest_shiftedx.endpoint.dialect import PENALTIES_OFF, Dialect, Fields, Listing
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.setup import CHAT, CONVERSATION, TEXT, ids_in, joined, text_in
from pytest_shiftedx.endpoint.values import at, label
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.setup import Setup
from pytest_shiftedx.records.variants import Variant


class Vllm(Dialect):
    name = "vllm"
    # Whatever a request leaves out is taken from the model's generation_config.json.
    defaults = {"top_k": -1, "min_p": 0, "repetition_penalty": 1} | PENALTIES_OFF
    spellings = {"repeat_penalty": "repetition_penalty"}
    takes_template_settings = True
    tools_advice = "start vLLM with --enable-auto-tool-choice and a --tool-call-parser that suits the model"

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return listing.is_owned_by("vllm")

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        facts = super().facts(client, model, entry)
        facts.build = label(at(client.look_up("/version"), "version"))
        facts.weights_path = label(entry.get("root"))
        return facts

    def setup(self, client: Client, model: str) -> Setup:
        def ids_of(fields: Fields) -> list[int] | None:
            return ids_in(client.look_up("/tokenize", fields | {"model": model}))

        written = (
            client.look_up("/detokenize", {"model": model, "tokens": ids_of(each)})
            for each in (CHAT, CONVERSATION)
        )
        return Setup(
            prompt=joined(*(text_in(each, "prompt") for each in written)),
            token_ids=ids_of({"prompt": TEXT, "add_special_tokens": False}),
        )

    def thinking_fields(self, variant: Variant, facts: ServerFacts) -> Fields:
        """The top-level field admits OpenAI's levels only. Any level can go to the template."""
        fields = super().thinking_fields(variant, facts)
        if variant.reasoning_effort not in ("low", "medium", "high"):
            fields.pop("reasoning_effort", None)
        return fields

    def wire_fields(self, fields: Fields) -> Fields:
        """Without its special tokens, a thought that no parser took out runs into the answer."""
        return {"skip_special_tokens": False} | super().wire_fields(fields)

    def cache_bypass(self) -> Fields:
        """Cached blocks are shared only between requests with the same salt."""
        return {"cache_salt": secrets.token_hex(16)}
