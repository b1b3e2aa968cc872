"""The HTTP client of one server. Nothing that leaves it holds the API key."""

import copy
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import count
from typing import Any, Self
from urllib.parse import urlsplit

import httpcore

from pytest_shiftedx import __version__
from pytest_shiftedx.endpoint.http.assembly import Assembler, Completion, Patience, error_message
from pytest_shiftedx.endpoint.http.transport import BROKEN, Transport, headers_of
from pytest_shiftedx.endpoint.values import parse
from pytest_shiftedx.errors import EndpointError, InputError
from pytest_shiftedx.records.secrets import (
    REDACTED,
    SHORTEST_SECRET,
    by_quoting,
    pattern_of,
    typed_secrets,
    without_secrets,
)
from pytest_shiftedx.text import excerpt

CHAT = "/chat/completions"
# Such as /v3, /api/paas/v4 or /v1beta/openai.
_VERSION = r"/v\d+[a-z\d]*(/openai)?$"


def locate_api(url: str) -> tuple[str, str]:
    """Return the server's root, and the path under it that stands for OpenAI's `/v1`."""
    url = url.strip()
    if "@" in url or "?" in url:
        raise InputError(
            "the endpoint's URL must hold no user name, password or query; "
            "put a key in an environment variable and name it with the api-key-env option"
        )
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected http://HOST:PORT or https://HOST")
        if not url.isprintable() or " " in url:
            raise ValueError("it holds a space or a control character")
        parts.hostname.encode("idna")
    except ValueError as error:
        raise InputError(f"the endpoint '{excerpt(url)}' is not a valid URL: {excerpt(str(error))}") from None
    path = parts.path.rstrip("/")
    is_full, path = path.endswith(CHAT), path.removesuffix(CHAT)
    if version := re.search(_VERSION, path.removesuffix("/models")):
        path, api = path[: version.start()], version[0]
    else:
        api = "" if is_full else "/v1"
    return f"{parts.scheme}://{parts.netloc.lower()}{path}", api


class _Masked(str):
    """pytest prints the arguments and variables of each frame of a traceback."""

    def __repr__(self) -> str:
        return repr(REDACTED)


class Key:
    """An API key from the environment, or none. It also redacts those in the commands of servers."""

    def __init__(self, variable: str | None) -> None:
        self._value = os.environ.get(variable, "").strip() if variable else ""
        if variable and not self._value:
            # What was given may be the key itself, so only something that looks like a name is repeated.
            shown = f" {variable}" if re.fullmatch(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,16})*", variable) else ""
            raise InputError(
                f"the environment variable{shown}, named by the api-key-env option, is not set or is empty"
            )
        if not (self._value.isascii() and self._value.isprintable()):
            raise InputError(f"the key in {variable} holds a character that an HTTP header cannot carry")
        self.variable = variable
        secrets = list(filter(None, [self._value, *typed_secrets()]))
        self._pattern = pattern_of(each for secret in secrets for each in _spellings(secret))
        self._long = [each for key in secrets if len(key) >= SHORTEST_SECRET for each in _spellings(key)]

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": _Masked(f"Bearer {self._value}")} if self._value else {}

    def redact(self, text: str) -> str:
        return re.sub(self._pattern, REDACTED, text) if self._pattern else text

    def in_command(self, command: str) -> str:
        """Return a shell command with a variable wherever it spells this key or another."""
        variable = f"${{{self.variable}}}"

        def replaced(piece: str) -> str:
            return re.sub(pattern_of([self._value]), f"'{variable}'" if piece[0] == "'" else variable, piece)

        return without_secrets(by_quoting(command, replaced) if self._value else command)

    def redact_output(self, text: str) -> str:
        """Redact text that will be graded or parsed."""
        for spelling in self._long:
            text = text.replace(spelling, REDACTED)
        return text


def _spellings(secret: str) -> list[str]:
    escaped = json.dumps(secret)[1:-1]
    return list(dict.fromkeys([escaped.replace("/", "\\/"), escaped, secret]))


PAGE_SECONDS = 10.0
LOADING_SECONDS = 900.0
LOADING_PAUSE = 0.5
MODELS = "/v1/models"
MAX_PAGE_BYTES = 8 << 20
# A hundred logprobs for each token of a long prompt.
MAX_LOGPROBS_BYTES = 256 << 20
# How long a finished reply may take to end its stream, so that the connection can serve again.
CLOSING_SECONDS = 0.25
# A stream is looked at for faults after so many characters, or a tenth more than before.
LOOK_CHARACTERS = 400


@dataclass(frozen=True)
class Page:
    """The answer of a route that describes the server."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    """The JSON value, or else the text."""


def _is_loading(status: int | None, message: object) -> bool:
    busy = status == HTTPStatus.SERVICE_UNAVAILABLE
    return busy and bool(re.search(r"(?i)\b(loading|starting|warming|initiali[sz]ing)\b", str(message)))


class Client:
    """With `retry`, a server that is loading is waited for, up to `timeout`, and `say` is told of it."""

    def __init__(
        self,
        url: str,
        api_key_env: str | None = None,
        *,
        retry: bool = True,
        timeout: float | None = None,
        say: Callable[[str], None] = lambda line: None,
    ) -> None:
        root, self._api = locate_api(url)
        self.url = root if locate_api(root) == (root, self._api) else root + self._api + CHAT
        """The shortest URL that leads here."""
        self.listing_url = f"{root}{self._api}/models"
        self._prefix = ""
        self._retry, self._say, self._loading_seconds = retry, say, timeout or LOADING_SECONDS
        self._key = Key(api_key_env)
        self.seconds_per_token: float | None = None
        """Of the last reply, with its wait and its prefill."""
        self.last_counted: tuple[list[dict[str, Any]], int] = [], 0
        """The messages and the tokens of the last prompt with a shared prefix that was counted."""
        self._transport = Transport(root, retry)
        # llama-server keeps these routes' connections, but hangs up after a stream. Each learns its own.
        self._own_routes = Transport(root, retry)
        self._headers = {
            "User-Agent": f"pytest-shiftedx/{__version__}",
            "Accept": "*/*",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            **self._key.headers,
        }

    def close(self) -> None:
        self._transport.close()
        self._own_routes.close()

    def redact(self, text: str) -> str:
        return self._key.redact(text)

    def under(self, prefix: str) -> Self:
        """Return the client of a server whose routes this one passes on under `prefix`."""
        upstream = copy.copy(self)
        upstream._prefix = prefix
        return upstream

    def page(
        self, path: str, query: dict[str, Any] | None = None, *, loads: bool = False, method: str = ""
    ) -> Page:
        """GET a route, or POST `query` to it. Any HTTP status is an answer. One that `loads` gets longer."""
        body = None if query is None else json.dumps(query).encode()
        headers = self._headers | {"Connection": "close"}
        seconds = self._loading_seconds if loads else PAGE_SECONDS
        for _ in self._while_loading(self._loading_seconds if loads or path == MODELS else 0):
            request = self._transport.request(self._route(path), body, headers, seconds, method)
            with self._safe_errors(), request as (response, _clock):
                page = Page(response.status, headers_of(response), self._read(response))
            if not _is_loading(page.status, page.body):
                break
        return page

    def look_up(self, path: str, query: dict[str, Any] | None = None, *, loads: bool = False) -> Any:
        """Return what an optional route says, or None if it is missing or fails."""
        with suppress(EndpointError):
            page = self.page(path, query, loads=loads)
            if page.status == HTTPStatus.OK:
                return page.body
        return None

    def complete(self, body: bytes, headers: Mapping[str, str], patience: Patience) -> Completion:
        """Ask for a chat completion."""
        for waited in self._while_loading(patience.seconds):
            try:
                left = replace(patience, seconds=patience.seconds - round(waited, 1))
                return self._without_key(self._complete(body, headers, left))
            except EndpointError as error:
                if not _is_loading(error.status, error):
                    raise
                still_loading = error
        raise still_loading

    def _while_loading(self, seconds: float) -> Iterator[float]:
        """Yield the time waited so far: at once, and then after each pause that `seconds` has room for."""
        began = time.monotonic()
        yield 0.0
        for pauses in count() if self._retry else ():
            if time.monotonic() - began + 2 * LOADING_PAUSE > seconds:
                return
            if not pauses:
                self._say(f"{self.url} is still loading its model; waiting for up to {seconds:g} s")
            time.sleep(LOADING_PAUSE)
            yield time.monotonic() - began

    def _route(self, path: str) -> str:
        return self._prefix + (self._api + path.removeprefix("/v1") if path.startswith("/v1/") else path)

    def _complete(self, body: bytes, headers: Mapping[str, str], patience: Patience) -> Completion:
        assembler, end = Assembler(), time.monotonic() + patience.seconds
        wait = min(patience.seconds, patience.silence)
        request = self._transport.request(self._api + CHAT, body, {**self._headers, **headers}, wait)
        with self._safe_errors(), request as (response, clock):
            if response.status != HTTPStatus.OK:
                raise self._refusal(response)
            seen = looked = 0
            try:
                for data in response.iter_stream():
                    assembler.feed(data, clock.elapsed)
                    if assembler.complete:
                        clock.allow_at_most(CLOSING_SECONDS)
                    elif assembler.characters > seen:
                        seen = assembler.characters
                        clock.allow(min(end - time.monotonic(), patience.silence))
                        if seen > looked + max(LOOK_CHARACTERS, looked // 10):
                            looked = seen
                            if not (cut := assembler.so_far()).finish_reason and patience.is_broken(cut):
                                return replace(cut, finish_reason="length", is_given_up=True)
            except BROKEN:
                if not assembler.complete:
                    raise
            return assembler.finish()

    def post(self, path: str, query: dict[str, Any], headers: Mapping[str, str], seconds: float) -> Any:
        """Return the answer of a runtime's own route, which may run the model. Only HTTP 200 is one."""
        request = self._own_routes.request(
            self._route(path), json.dumps(query).encode(), {**self._headers, **headers}, seconds
        )
        with self._safe_errors(), request as (response, _):
            if response.status != HTTPStatus.OK:
                raise self._refusal(response)
            return self._read(response, MAX_LOGPROBS_BYTES)

    def _read(self, response: httpcore.Response, most: int = MAX_PAGE_BYTES) -> Any:
        data = bytearray()
        for piece in response.iter_stream():
            data += piece
            if len(data) > most:
                raise EndpointError(f"the reply is larger than the limit of {most >> 20} MiB")
        text = self._key.redact_output(data.decode("utf-8-sig", "replace"))
        try:
            return parse(text)
        except ValueError:
            return text.strip()

    def _refusal(self, response: httpcore.Response) -> EndpointError:
        status = response.status
        try:
            message = error_message(self._read(response))
        except (EndpointError, *BROKEN):
            message = "its message could not be read"
        if status // 100 == 3 and (location := headers_of(response).get("location")):
            message = f"a redirect to {location}, which is not followed"
        elif status == HTTPStatus.INSUFFICIENT_STORAGE:
            message = f"out of memory: {message}"
        return EndpointError(f"HTTP {status}: {message}", status)

    @contextmanager
    def _safe_errors(self) -> Iterator[None]:
        """Errors quote the server in full up to here, since shortening first could leave half a key."""
        try:
            yield
        except EndpointError as error:
            raise type(error)(excerpt(self.redact(str(error)), 500), error.status) from None

    def _without_key(self, completion: Completion) -> Completion:
        redact = self._key.redact_output
        content, reasoning = redact(completion.content), redact(completion.reasoning)
        if (content, reasoning) != (completion.content, completion.reasoning):
            completion.logprobs = []  # their tokens would spell it out
        elif self._key.headers and redact(tokens := json.dumps(completion.logprobs)) != tokens:
            completion.logprobs = []
        completion.content, completion.reasoning = content, reasoning
        completion.model = completion.model and redact(completion.model)
        completion.finish_reason = completion.finish_reason and redact(completion.finish_reason)
        for call in completion.tool_calls:
            call.id, call.name, call.arguments = (
                call.id and redact(call.id),
                redact(call.name),
                redact(call.arguments),
            )
        return completion
