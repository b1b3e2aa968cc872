"""Finds the tags of an Ollama, and serves one at the window that a study needs.

Ollama's OpenAI route takes no window. So a tag is asked under a second name, which shares its weights,
template and parameters, and is removed afterwards.
"""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from pytest_shiftedx.endpoint.http.client import LOADING_SECONDS, Client
from pytest_shiftedx.endpoint.values import at, count, label, objects
from pytest_shiftedx.errors import EndpointError, InputError
from pytest_shiftedx.records.study import Deployment
from pytest_shiftedx.text import listed

PREFIX = "ollama:"
DEFAULT_PORT = 11434
_OURS = "-shiftedx"
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class Tag(NamedTuple):
    name: str
    size: int | None
    quant: str | None


def ollama_url() -> str:
    """Read OLLAMA_HOST as Ollama does: the scheme, the host and the port may each be left out."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    try:
        parts = urlsplit(given if "://" in given else f"http://{given}")
        port = f":{parts.port}" if parts.port else "" if "://" in given else f":{DEFAULT_PORT}"
    except ValueError as error:
        raise InputError(f"OLLAMA_HOST: {error}") from None
    host = "127.0.0.1" if parts.hostname in (None, "0.0.0.0", "::") else str(parts.hostname)
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}{parts.path}"


def find_tags(pattern: str, url: str, api_key_env: str | None) -> list[Tag]:
    """Return the tags that NAME:TAG names, the largest first. One that only renames another is left out."""
    pattern = pattern if ":" in pattern.rpartition("/")[2] else f"{pattern}:latest"
    try:
        with closing(Client(url, api_key_env, retry=False)) as client:
            page = client.page("/api/tags")
    except EndpointError as error:
        raise InputError(f"{PREFIX}{pattern}: {error}; start Ollama, or set OLLAMA_HOST") from None
    if page.status != 200:
        raise InputError(f"{PREFIX}{pattern}: {url} answers HTTP {page.status}; check OLLAMA_HOST")
    entries = {str(each.get("name")): each for each in objects(at(page.body, "models"))}
    names = sorted(name for name in entries if f"{_OURS}:" not in name)
    found = {
        str(entries[name].get("digest") or name): name
        for name in names
        if fnmatchcase(name.lower(), pattern.lower())
    }
    if not found:
        like = [name for name in names if name.lower().startswith(pattern.rpartition(":")[0].lower())]
        raise InputError(
            f"{PREFIX}{pattern}: the Ollama at {url} has no such tag, only "
            f"{listed(like or names, 32) or 'none'}; get it with `ollama pull`"
        )
    tags = [
        Tag(
            name,
            count(entries[name].get("size"), 10**15),
            label(at(entries[name], "details", "quantization_level")),
        )
        for name in found.values()
    ]
    return sorted(tags, key=lambda each: -(each.size or 0))


def second_name(tag: str) -> str:
    return f"{_OURS}:".join(tag.rsplit(":", 1))


@contextmanager
def loaded(deployment: Deployment, api_key_env: str | None) -> Iterator[Client]:
    """Load the deployment's tag under its second name, and free its memory afterwards."""
    name = {"model": deployment.model}
    with closing(Client(str(deployment.url), api_key_env)) as client:
        copy = {"from": deployment.ollama_tag, "parameters": {"num_ctx": deployment.window}, "stream": False}
        client.post("/api/create", name | copy, {}, LOADING_SECONDS)
        try:
            client.post("/api/generate", name | {"stream": False}, {}, LOADING_SECONDS)
            yield client
        finally:
            with suppress(EndpointError):
                client.page("/api/generate", name | {"keep_alive": 0, "stream": False})
                client.page("/api/delete", name, method="DELETE")


def memory_of(client: Client, deployment: Deployment) -> int | None:
    """Return what a loaded model's process holds, if it is on this CPU, or else what Ollama set aside."""
    running = objects(at(client.look_up("/api/ps"), "models"))
    entry = next((each for each in running if each.get("name") == deployment.model), {})
    is_here = entry.get("size_vram") == 0 and urlsplit(str(deployment.url)).hostname in _THIS_MACHINE
    shown = client.look_up("/api/show", {"model": deployment.model}) if is_here else None
    weights = set(re.findall(r"(?m)^FROM (.*sha256.*)$", str(at(shown, "modelfile"))))
    processes = psutil.process_iter(["cmdline", "memory_info"]) if weights else ()
    held = sum(
        each.info["memory_info"].rss
        for each in processes
        if each.info["memory_info"] and weights.intersection(each.info["cmdline"] or ())
    )
    return held or count(entry.get("size"), 10**15)
