"""SGLang, whose chat route takes the same fields as vLLM's."""

from typing import Any

from pytest_shiftedx.endpoint.dialect import Dialect, Listing
from pytest_shiftedx.endpoint.dialects.vllm import Vllm
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.values import at, flag, label
from pytest_shiftedx.records.manifest import ServerFacts


class Sglang(Vllm):
    name = "sglang"

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return listing.is_owned_by("sglang")

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        """Weights can be replaced while it runs, which /model_info follows and /server_info does not."""
        facts = Dialect.facts(self, client, model, entry)
        launch, loaded = (
            client.look_up(f"/{route}") or client.look_up(f"/get_{route}")  # as older releases name it
            for route in ("server_info", "model_info")
        )
        version, cache = label(at(loaded, "weight_version")), label(at(launch, "kv_cache_dtype"))
        facts.build = label(at(launch, "version"))
        facts.weights = version and f"weight version {version}"
        facts.weights_path = label(at(loaded, "model_path"))
        facts.weights_type = label(at(launch, "quantization"))
        facts.kv_cache = None if cache == "auto" else cache
        facts.vision = flag(at(loaded, "has_image_understanding"))
        return facts
