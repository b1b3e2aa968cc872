"""mlx_lm.server."""

from pytest_shiftedx.endpoint.dialect import PENALTIES_OFF, Dialect, Fields, Listing
from pytest_shiftedx.endpoint.http.assembly import Completion
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.logprobs import piece_text, read_logprobs
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.row import TokenLogprobs

AS_STARTED = "default_model"
MOST_TOP_LOGPROBS = 11


class MlxLm(Dialect):
    name = "mlx-lm"
    defaults = {"top_k": 0, "min_p": 0.0, "repetition_penalty": 0.0} | PENALTIES_OFF  # 0 is off
    spellings = {"repeat_penalty": "repetition_penalty"}
    streams_logprobs = False
    loads_any_name = True
    started_model = AS_STARTED
    takes_template_settings = True

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        is_python = listing.headers.get("server", "").startswith("BaseHTTP/")
        has_owners = any("owned_by" in model for model in listing.models)
        return is_python and "access-control-allow-methods" in listing.headers and not has_owners

    def default_models(self, listing: Listing) -> list[str]:
        """The listing is the whole download cache, and then the loaded model if that is a folder."""
        names = super().default_models(listing)
        folders = [name for name in names if name.startswith("/")]
        return folders or (names if len(names) == 1 else [AS_STARTED])

    def wire_model(self, model: str, facts: ServerFacts) -> str:
        """Asked for by its path, the model would be loaded again without its adapter."""
        return AS_STARTED if model.startswith("/") and facts.model_listed else model

    def wire_fields(self, fields: Fields) -> Fields:
        if fields.get("top_logprobs"):
            fields = fields | {"top_logprobs": min(fields["top_logprobs"], MOST_TOP_LOGPROBS)}
        return super().wire_fields(fields)

    def for_cache_reuse(self, wire: Fields) -> Fields:
        """A seed turns off the path that saves a hybrid model's state, and a greedy reply needs none."""
        return wire if wire.get("temperature") else wire | {"seed": None}

    def logprobs(self, completion: Completion, fields: Fields) -> list[TokenLogprobs] | None:
        """It names the first of its unsorted rivals as the token, so only a greedy one can be known."""
        tokens = read_logprobs(completion.logprobs, piece_text)
        if not tokens or fields["temperature"] or not all(token.top for token in tokens):
            return None
        for token in tokens:
            token.token, token.logprob = max(token.top.items(), key=lambda rival: rival[1])
        return tokens
