"""Builds the endpoint layer on a test server, without the plugin."""

import json
from functools import cache
from pathlib import Path

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.discovery import discover
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.hooks import standalone_hooks
from pytest_shiftedx.records.variants import Variant
from tests.support.server import FakeServer

WIRE = Path(__file__).parent.parent / "data" / "wire"
hooks = cache(standalone_hooks)


def deployment_of(server, model=None, dialect=None, key=None):
    """The client is closed with the server."""
    client = Client(server.url, key)
    server.on_close.append(client.close)
    return discover(client, model, dialect, hooks())


def endpoint_of(server, *, model=None, dialect=None, key=None, window=None, **settings):
    deployment = deployment_of(server, model, dialect, key)
    deployment.facts.context_window = window or deployment.facts.context_window
    return Endpoint(deployment, **{"request": {}, "variant": Variant(), "stream": True} | settings)


def captured(name):
    """Return an answer that replays what a real server sent."""
    head, body = (WIRE / f"{name}.txt").read_bytes().split(b"\n\n", 1)
    status, *lines = head.decode().split("\n")
    kept = [line for line in lines if not line.lower().startswith(("content-length", "transfer-encoding"))]
    head = "\r\n".join([status, *kept, f"Content-Length: {len(body)}", "", ""])
    return lambda handler: handler.wfile.write(head.encode() + body)


class RoutedServer(FakeServer):
    """`routes` maps a path to a JSON value or to an answer function. No other route describes the server."""

    def __init__(self, *args, routes, **kwargs):
        self.routes = routes
        super().__init__(*args, **kwargs)

    def answer_get(self, handler):
        if handler.path not in self.routes:
            handler.send(b"404 page not found", 404, "text/plain")
        elif callable(answer := self.routes[handler.path]):
            answer(handler)
        else:
            handler.send(answer)

    def answer_post(self, handler, body):
        if handler.path in self.routes:
            self.answer_get(handler)
        else:
            super().answer_post(handler, body)


ONE_CASE = {"custom": {"cases": [{"id": "a", "prompt": "Say ok.", "expected": "ok"}]}}
TWO_CASES = {"custom": {"cases": [{"id": id, "prompt": f"Say ok, {id}.", "expected": "ok"} for id in "ab"]}}


def listing(*names, headers=None, **fields):
    models = {"data": [{"id": name} | fields for name in names]}
    return {"/v1/models": lambda handler: handler.send(models, headers=headers)}


def as_first_released(finished):
    """Take out of a run's manifest what the first release did not record."""
    manifest = finished.manifest
    kept = "model_listed build context_window template_sha256 weights thinking_switch vision kv_cache"
    manifest["server"] = {name: manifest["server"][name] for name in kept.split()}
    del manifest["probes"]["request-format"]
    (finished.path / "manifest.json").write_text(json.dumps(manifest))
