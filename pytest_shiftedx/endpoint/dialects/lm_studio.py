"""LM Studio's OpenAI route, with its native listing for the facts."""

from typing import Any

from pytest_shiftedx.endpoint.dialect import PENALTIES_OFF, Dialect, Fields, Listing
from pytest_shiftedx.endpoint.http.assembly import Completion
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.values import at, count, flag, label, objects
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.variants import Variant


class LmStudio(Dialect):
    name = "lm-studio"
    # Whatever a request leaves out is taken from the model's preset.
    defaults = {"top_k": 0, "min_p": 0, "repeat_penalty": 1} | PENALTIES_OFF
    spellings = {"repetition_penalty": "repeat_penalty"}

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        """Other servers have copied the owner's name, so the native listing must answer too."""
        return listing.is_owned_by("organization_owner") and bool(_downloaded(client))

    def loaded_models(self, client: Client) -> list[str]:
        """The listing holds every download, embedding models included."""
        models = (model for model in _downloaded(client) if model.get("type") == "llm")
        return [name for model in models for name in _instances(model)]

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        found = _find(client, model)
        size, options = count(found.get("size_bytes"), 10**15), at(found, "capabilities", "reasoning")
        allowed = at(options, "allowed_options")
        return ServerFacts(
            # Not max_context_length, which is often far more than the model was loaded with.
            context_window=count(at(_instances(found).get(model), "config", "context_length")) or None,
            weights=f"{label(found.get('format')) or 'weights'} of {size} bytes" if size else None,
            weights_type=label(at(found, "quantization", "name")),
            thinking_switch="off" in allowed if isinstance(allowed, list) else None,
            vision=flag(at(found, "capabilities", "vision")),
        )

    def loaded_window(self, client: Client, model: str) -> int | None:
        return self.facts(client, model, {}).context_window

    def cannot_take(self, field: str) -> str | None:
        ignored = field == "chat_template_kwargs"
        return "LM Studio ignores it; edit the model's prompt template instead" if ignored else None

    def thinking_fields(self, variant: Variant, facts: ServerFacts) -> Fields:
        """The effort is the only switch."""
        if variant.thinking is False:
            return {"reasoning_effort": "none"}
        asked = variant.thinking or variant.reasoning_effort
        return {"reasoning_effort": variant.reasoning_effort or "medium"} if asked else {}

    def read(self, completion: Completion) -> Fields:
        stats = completion.extras.get("stats", {})
        return {
            "draft_n": count(stats.get("total_draft_tokens_count")),
            "draft_n_accepted": count(stats.get("accepted_draft_tokens_count")),
        }


def _downloaded(client: Client) -> list[dict[str, Any]]:
    return objects(at(client.look_up("/api/v1/models"), "models"))


def _instances(model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: each for each in objects(model.get("loaded_instances")) if (name := label(each.get("id")))}


def _find(client: Client, name: str) -> dict[str, Any]:
    """A loaded model may go by a name of the user's own."""
    models = _downloaded(client)
    loaded = [model for model in models if name in _instances(model)]
    return next(iter(loaded or [model for model in models if model.get("key") == name]), {})
