"""transformers serve, which answers 422 to any field that it does not know."""

import json

from pytest_shiftedx.endpoint.dialect import COMMON_FIELDS, Dialect, Fields, Listing
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.values import at, label

_TAKEN = COMMON_FIELDS | {"logit_bias", "chat_template_kwargs", "generation_config"}
_IN_GENERATION_CONFIG = ("top_k", "min_p", "typical_p", "repetition_penalty")


class TransformersServe(Dialect):
    name = "transformers"
    spellings = {"repeat_penalty": "repetition_penalty"}
    defaults = {"repetition_penalty": 1.0}
    loads_any_name = True
    takes_template_settings = True

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        if listing.headers.get("server") != "uvicorn" or "x-request-id" not in listing.headers:
            return False
        return any("status" in model for model in listing.models) or client.page("/load_model").status == 405

    def default_models(self, listing: Listing) -> list[str]:
        """The listing holds the whole download cache as well."""
        loaded = [
            label(model.get("id")) for model in listing.models if at(model, "status", "value") == "loaded"
        ]
        return list(filter(None, loaded)) or super().default_models(listing)

    def cannot_take(self, field: str) -> str | None:
        if field in _TAKEN or field in _IN_GENERATION_CONFIG:
            return None
        return "transformers serve rejects or ignores it"

    def wire_fields(self, fields: Fields) -> Fields:
        # A temperature alone leaves a model greedy unless its own generation_config.json samples.
        fields, sampling = super().wire_fields(fields), bool(fields.get("temperature"))
        config: Fields = {"do_sample": True, "top_k": 0} if sampling else {"do_sample": False}
        config |= {name: fields[name] for name in _IN_GENERATION_CONFIG if name in fields}
        config["repetition_penalty"] = float(config["repetition_penalty"])
        own = fields.get("generation_config") or {}
        config |= json.loads(own) if isinstance(own, str) else own
        rest = {name: value for name, value in fields.items() if name not in _IN_GENERATION_CONFIG}
        return rest | {"generation_config": json.dumps(config)}
