"""Finds out which runtime and model an endpoint serves, without making it generate."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import pluggy

from pytest_shiftedx.endpoint.dialect import Dialect, Listing
from pytest_shiftedx.endpoint.http.assembly import error_message
from pytest_shiftedx.endpoint.http.client import MODELS, Client
from pytest_shiftedx.endpoint.http.transport import BUSY
from pytest_shiftedx.endpoint.values import at, label, objects
from pytest_shiftedx.errors import DeadlinePassed, EndpointError, InputError, Unreachable
from pytest_shiftedx.records.manifest import ServerFacts
from pytest_shiftedx.records.variants import Variant
from pytest_shiftedx.text import excerpt


@dataclass
class Watch:
    """When the server is next asked whether it still has the same weights, by `time.monotonic`."""

    due: float = 0.0


@dataclass(frozen=True)
class ServedModel:
    client: Client
    dialect: Dialect
    model: str
    facts: ServerFacts
    others: tuple[str, ...] = ()
    """The other models that the server lists. Only the requests before a run know them."""
    watch: Watch = field(default_factory=Watch, compare=False)

    def adjusted(self, **changes: Any) -> ServedModel:
        facts = self.facts.model_copy()
        facts.adjust(**changes)
        return replace(self, facts=facts)

    def describe_again(self) -> ServerFacts:
        """Return what the server says of the model now."""
        served = self._served()
        return self.dialect.facts(served.client, served.model, served.entry(self.dialect))

    def runtime_client(self) -> Client:
        """Return the client that reaches the runtime's own routes, which a proxy may keep under a prefix."""
        return self._served().client

    def _served(self) -> _Served:
        listing = _list_models(self.client)
        return _upstream(listing, self.client, self.model) or _Served(self.client, listing, self.model)

    @property
    def wire_model(self) -> str:
        return self.facts.adjusted.model_name or self.dialect.wire_model(self.model, self.facts)

    def cannot_take(self, field: str) -> str | None:
        return self.dialect.cannot_take(self.dialect.spellings.get(field, field))

    def refuses(self, field: str, value: Any) -> str | None:
        """Return why a request cannot give the field this value, if the server was found to refuse it."""
        fixed, field = self.facts.adjusted.fixed_fields, self.dialect.spellings.get(field, field)
        return "the server does not let it be set" if fixed.get(field, value) != value else None

    def as_applied(self, variant: Variant) -> Variant:
        """Return the variant with the reasoning effort that the server's template will see."""
        effort = None if variant.thinking is False else variant.reasoning_effort
        if variant.thinking or effort:
            effort = self.dialect.effort(effort, self.facts)
        return variant.model_copy(update={"reasoning_effort": effort})


@dataclass(frozen=True)
class _Served:
    """A model as one server lists it."""

    client: Client
    listing: Listing
    model: str

    def entries(self, dialect: Dialect) -> list[dict[str, Any]]:
        return [
            entry
            for entry in self.listing.models
            if any(dialect.same_model(self.model, name) for name in _names(entry))
        ]

    def entry(self, dialect: Dialect) -> dict[str, Any]:
        entries = self.entries(dialect)
        return next((entry for entry in entries if entry.get("id") == self.model), next(iter(entries), {}))


def discover(client: Client, model: str | None, dialect: str | None, hooks: pluggy.HookRelay) -> ServedModel:
    named = find_dialect(dialect, hooks) if dialect else None
    listing = _list_models(client)
    found = named or _recognise(listing, client, hooks)
    model = model or _only_model(found.loaded_models(client) or found.default_models(listing), client)
    listed = _Served(client, listing, model)
    if upstream := _upstream(listing, client, model):
        found = named or _recognise(upstream.listing, upstream.client, hooks)
    served = upstream or listed
    facts = found.facts(served.client, served.model, served.entry(found))
    facts.adjust()
    found.read_template(served.client, served.model, served.entry(found), facts)
    own = listed.entries(found)
    facts.model_listed = bool(own) if listing.models else None
    others = [name for entry in listing.models if entry not in own for name in _names(entry)]
    others = [name for name in others if name != served.model]
    return ServedModel(client, found, model, facts, tuple(others))


def _recognise(listing: Listing, client: Client, hooks: pluggy.HookRelay) -> Dialect:
    return next((kind() for kind in _dialects(hooks) if kind.recognises(listing, client)), Dialect())


def _upstream(listing: Listing, client: Client, model: str) -> _Served | None:
    """Return the server that llama-swap starts for the model, which asking for it loads."""
    if not listing.is_owned_by("llama-swap"):
        return None
    upstream = client.under(f"/upstream/{quote(model)}")
    try:
        page = upstream.page(MODELS, loads=True)
    except EndpointError:
        return None
    models = objects(at(page.body, "data"))
    if page.status != 200 or not models:
        return None
    name = label(models[0].get("id")) if len(models) == 1 else None
    return _Served(upstream, Listing(page.headers, models), name or model)


def find_dialect(name: str, hooks: pluggy.HookRelay) -> Dialect:
    kinds = _dialects(hooks)
    for kind in kinds:
        if kind.name == name.strip().lower():
            return kind()
    known = ", ".join(sorted({kind.name for kind in kinds}))
    raise InputError(f"there is no dialect called '{excerpt(name)}'; choose one of {known}")


def refused_key(client: Client, cause: str) -> InputError:
    return InputError(
        f"{client.url} refused the request ({cause}). "
        "Put its API key in an environment variable, and name that with the api-key-env option"
    )


def _dialects(hooks: pluggy.HookRelay) -> list[type[Dialect]]:
    return [kind for kinds in hooks.pytest_shiftedx_dialects() for kind in kinds]


def _names(entry: dict[str, object]) -> list[str]:
    aliases = entry.get("aliases")
    return [
        name
        for name in map(label, [entry.get("id"), *(aliases if isinstance(aliases, list) else [])])
        if name
    ]


def _list_models(client: Client) -> Listing:
    try:
        page = client.page(MODELS)
    except DeadlinePassed as error:
        raise Unreachable(f"{client.url} accepts connections but does not answer: {error}") from None
    except Unreachable:
        raise
    except EndpointError:
        return Listing({}, [])
    if page.status in (401, 403, *BUSY):
        cause = f"HTTP {page.status}: {excerpt(client.redact(error_message(page.body)))}"
        if page.status in BUSY:
            raise Unreachable(f"{client.url} is not ready ({cause})", page.status)
        raise refused_key(client, cause)
    return Listing(page.headers, objects(at(page.body, "data")) if page.status == 200 else [])


def _only_model(names: list[str], client: Client) -> str:
    if len(set(names)) == 1:
        return names[0]
    if not names:
        raise InputError(
            f"{client.listing_url} lists no model; check the URL, or name one with the model option"
        )
    listed = excerpt(", ".join(names), 500)
    raise InputError(f"{client.url} serves several models; name one with the model option: {listed}")
