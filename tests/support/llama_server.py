"""A test server that describes itself as llama-server does, alone or as a router."""

from urllib.parse import parse_qs, urlsplit

from jinja2 import Environment

from tests.support.server import FakeServer


class LlamaServer(FakeServer):
    """`props` overrides what /props tells. A router tells nothing of a model until it is asked by name."""

    def __init__(self, *args, router=False, adapters=(), props=None, **kwargs):
        self.router, self.loaded, self.adapters = router, not router, list(adapters)
        self.props = {
            "build_info": "b9222-3c585b3",
            "model_path": "/home/ada/models/demo-F16.gguf",
            "model_ftype": "F16",
            "chat_template": "{{ messages }}",
            "default_generation_settings": {"n_ctx": 32768, "params": {"presence_penalty": 0.0}},
        } | (props or {})
        super().__init__(*args, **kwargs)

    def render(self, body):
        template = Environment().from_string(self.props["chat_template"])
        return template.render(messages=body["messages"], **body.get("chat_template_kwargs", {}))

    def answer_post(self, handler, body):
        if handler.path == "/apply-template":
            handler.send({"prompt": self.render(body)})
        else:
            super().answer_post(handler, body)

    def answer_get(self, handler):
        url = urlsplit(handler.path)
        is_named = not self.router or parse_qs(url.query).get("model") == [self.name]
        if url.path == "/v1/models":
            entry = {"id": self.name, "owned_by": "llamacpp"}
            entry |= {"status": {"value": "loaded" if self.loaded else "unloaded"}} if self.router else {}
            entry |= {"meta": {"n_params": 1000, "size": 2000}} if self.loaded else {}
            handler.send({"data": [entry]})
        elif url.path == "/props":
            self.loaded |= is_named
            handler.send(self.props if is_named else {"role": "router", "model_path": "none"})
        elif url.path == "/lora-adapters" and is_named:
            handler.send(self.adapters)
        else:
            super().answer_get(handler)


class LlamaSwap(LlamaServer):
    """It lists `demo-q4`, and passes requests on to a llama-server that goes by `name`."""

    def answer_get(self, handler):
        if handler.path == "/v1/models":
            handler.send({"data": [{"id": "demo-q4", "owned_by": "llama-swap"}]})
        elif handler.path.startswith("/upstream/demo-q4/"):
            handler.path = handler.path.removeprefix("/upstream/demo-q4")
            super().answer_get(handler)
        else:
            handler.send(b"404 page not found", 404, "text/plain")
