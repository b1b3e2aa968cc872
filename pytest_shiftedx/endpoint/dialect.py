"""A dialect: how one runtime is recognised, asked and read. This base speaks plain OpenAI."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_shiftedx.endpoint.logprobs import read_logprobs
from pytest_shiftedx.endpoint.templates import template_settings
from pytest_shiftedx.endpoint.values import count, label
from pytest_shiftedx.records.manifest import Finding, ServerFacts
from pytest_shiftedx.records.setup import Setup

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pytest_shiftedx.endpoint.http.assembly import Completion
    from pytest_shiftedx.endpoint.http.client import Client
    from pytest_shiftedx.endpoint.messages import Prompt
    from pytest_shiftedx.records.row import TokenLogprobs
    from pytest_shiftedx.records.variants import Variant

Fields = dict[str, Any]
COMMON_FIELDS = frozenset({"temperature", "top_p", "max_tokens", "seed", "stop", "frequency_penalty"})
PENALTIES_OFF: Fields = {"presence_penalty": 0, "frequency_penalty": 0}


@dataclass(frozen=True)
class Listing:
    """What `/v1/models` answered. Both are empty where there is no such route."""

    headers: Mapping[str, str]
    models: list[dict[str, Any]]

    def is_owned_by(self, owner: str) -> bool:
        return any(model.get("owned_by") == owner for model in self.models)


class Dialect:
    """How one runtime is recognised, asked and read. This base speaks plain OpenAI."""

    name: ClassVar[str] = "openai"
    headers: ClassVar[dict[str, str]] = {}
    defaults: ClassVar[Fields] = PENALTIES_OFF
    """Sent unless the run says otherwise: they turn off the runtime's own samplers."""
    cache_bypass_headers: ClassVar[dict[str, str]] = {}
    spellings: ClassVar[dict[str, str]] = {}
    """This runtime's name for a field that others call differently."""
    reports_drafts: ClassVar[bool] = False
    streams_logprobs: ClassVar[bool] = True
    loads_any_name: ClassVar[bool] = False
    """Whether naming an unknown model makes the server go and fetch it."""
    started_model: ClassVar[str | None] = None
    """The name for the model as the server was started, where its own name loads it anew."""
    stops_at_window: ClassVar[bool] = False
    """Whether an output budget past the window is harmless. Others refuse it, or forget the prompt."""
    tools_advice: ClassVar[str] = "serve the model with a chat template that supports tools"
    takes_template_settings: ClassVar[bool] = False
    """Whether `chat_template_kwargs` is known to reach the chat template."""

    @classmethod
    def recognises(cls, listing: Listing, client: Client) -> bool:
        return False

    def default_models(self, listing: Listing) -> list[str]:
        """Return the models that a run may mean when it names none."""
        return [name for model in listing.models if (name := label(model.get("id")))]

    def loaded_models(self, client: Client) -> list[str]:
        """Return the models that are loaded, on a runtime whose listing does not tell. They go first."""
        return []

    def wire_model(self, model: str, facts: ServerFacts) -> str:
        """Return the name by which requests ask for the model."""
        return model

    def same_model(self, asked: str, served: str) -> bool:
        return _bare(asked) == _bare(served) and (
            "/" not in asked or "/" not in served or _nested(asked, served)
        )

    def facts(self, client: Client, model: str, entry: dict[str, Any]) -> ServerFacts:
        """Return what the server tells without generating. `entry` is the model's own in the listing."""
        windows = (count(entry.get(key)) for key in ("max_model_len", "context_length", "context_window"))
        return ServerFacts(context_window=next(filter(None, windows), None))

    def loaded_window(self, client: Client, model: str) -> int | None:
        """Return the context window, on a runtime that tells it only once the model has answered."""
        return None

    def gpu_share(self, client: Client, model: str) -> float | None:
        """Return how much of the loaded model lies on a GPU, on a runtime that tells it."""
        return None

    def read_template(self, client: Client, model: str, entry: dict[str, Any], facts: ServerFacts) -> None:
        """Add to `facts` what the chat template needs, on a runtime that shows its template."""

    def setup(self, client: Client, model: str) -> Setup:
        """Return what the server tells of its prompts, its tokens and its sampler, without generating."""
        return Setup()

    def sampler_is_neutral(self, client: Client, model: str) -> Finding | None:
        """Tell whether the server applies a penalty that the run did not ask for."""
        if self.defaults.keys() & {"repeat_penalty", "repetition_penalty"}:
            return Finding(answer="yes", evidence=f"every request sets {', '.join(self.defaults)}")
        return None

    def cannot_take(self, field: str) -> str | None:
        """Return why the runtime would reject or ignore this request field, if it would."""
        return None

    def effort(self, level: str | None, facts: ServerFacts) -> str | None:
        """Return the reasoning effort that reaches the chat template when `level` is asked for."""
        return level

    def thinking_fields(self, variant: Variant, facts: ServerFacts) -> Fields:
        settings = {"enable_thinking": variant.thinking, "reasoning_effort": variant.reasoning_effort}
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= template_settings(facts, variant.thinking)
        effort = {"reasoning_effort": variant.reasoning_effort} if variant.reasoning_effort else {}
        return {"chat_template_kwargs": settings, **effort} if settings else {}

    def wire_fields(self, fields: Fields) -> Fields:
        """Return a request's fields, other than model, messages and tools, as the runtime takes them."""
        return self.defaults | fields

    def cache_bypass(self) -> Fields:
        """Return the fields that keep a request from using the prefix cache."""
        return {}

    def for_cache_reuse(self, wire: Fields) -> Fields:
        """Return the wire fields without any that would needlessly keep the prefix cache from being used."""
        return wire

    def hides_cache_hit(self, prompt: Prompt) -> bool:
        """Whether the prompt that was just answered came from a cache that the runtime does not report."""
        return False

    def read(self, completion: Completion) -> Fields:
        """Return the Telemetry fields that the runtime reports in a way of its own."""
        return {}

    def logprobs(self, completion: Completion, fields: Fields) -> list[TokenLogprobs] | None:
        return read_logprobs(completion.logprobs)


def template_hash(template: Any) -> str | None:
    if not isinstance(template, str) or not template:
        return None
    return hashlib.sha256(template.encode(errors="replace")).hexdigest()


def _bare(model: str) -> str:
    """Servers add a folder, a file suffix, a default tag or a date to the name that they were asked for."""
    return re.sub(
        r"(\.gguf|:latest|@main|-\d{4}-\d\d-\d\d)$", "", model.rstrip("/").rpartition("/")[2].lower()
    )


def _nested(one: str, other: str) -> bool:
    """Whether one name's folder ends with the other's: two owners' models of one name are not the same."""
    folders = sorted(
        ("/" + name.lower().rstrip("/").rpartition("/")[0].lstrip("./") for name in (one, other)), key=len
    )
    return folders[0] == "/" or folders[1].endswith(folders[0])
