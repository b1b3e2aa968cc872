"""A test server that keeps, copies and loads tags as Ollama does."""

import json

from tests.support.server import FakeServer, Handler


class OllamaServer(FakeServer):
    """`tags` has each one's size and model. A loaded one takes a byte more for each token of window."""

    def __init__(self, tags):
        self.tags, self.copies, self.loaded, self.most_loaded = tags, {}, set(), 0
        super().__init__(self._answer)
        self._http.RequestHandlerClass = _Handler

    def _answer(self, body):
        self.name = body["model"]
        return self.tags[self.copies[self.name][0]][1](body)

    def blob_of(self, tag):
        return f"/blobs/sha256-{self.url.rpartition(':')[2]}-{tag}"

    def answer_get(self, handler):
        origins = {name: name for name in self.tags} | {name: each[0] for name, each in self.copies.items()}
        listed = [{"name": name, "digest": tag, "size": self.tags[tag][0]} for name, tag in origins.items()]
        running = [
            {"name": name, "size": self.tags[tag][0] + window, "size_vram": 0, "context_length": window}
            for name, (tag, window) in self.copies.items()
            if name in self.loaded
        ]
        pages = {
            "/v1/models": {"data": [{"id": name, "owned_by": "library"} for name in origins]},
            "/api/version": {"version": "0.33.0"},
            "/api/tags": {"models": listed},
            "/api/ps": {"models": running},
        }
        handler.send(pages.get(handler.path, {}), 200 if handler.path in pages else 404)

    def answer_post(self, handler, body):
        name = body["model"]
        if handler.path == "/api/create":
            self.copies[name] = body["from"], body["parameters"]["num_ctx"]
        elif handler.path == "/api/generate":
            (self.loaded.discard if body.get("keep_alive") == 0 else self.loaded.add)(name)
            self.most_loaded = max(self.most_loaded, len(self.loaded))
        elif handler.path == "/api/show" and name in self.copies:
            return handler.send({"modelfile": f"FROM {self.blob_of(self.copies[name][0])}\n"})
        else:
            return super().answer_post(handler, body)
        return handler.send({})


class _Handler(Handler):
    def do_DELETE(self):
        del self.server.owner.copies[
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        ]
        self.send({})
