"""A stand-in for the Hugging Face hub on loopback. `python -m tests.support.hub OWNER/REPO FOLDER PORT`."""

import hashlib
import re
import sys
import threading
from functools import cache
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.server import Handler


@cache
def _sha256(path, _modified):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256(path):
    return _sha256(path, path.stat().st_mtime_ns)


class HubHandler(Handler):
    def do_HEAD(self):
        self.do_GET()

    def refuse(self, status, code):
        self.send(b"", status, headers={"X-Error-Code": code})

    def do_GET(self):
        hub = self.server.owner
        route = r"(/api/models)?/([^/]+/[^/]+)(?:/(?:tree|resolve|revision)/([^/]+)/?(.*))?"
        api, repo, revision, name = re.fullmatch(route, unquote(urlsplit(self.path).path)).groups()
        if repo not in hub.revisions:
            return self.refuse(401, "RepoNotFound")
        revision = revision if revision in hub.revisions[repo] else list(hub.revisions[repo])[-1]
        folder = hub.revisions[repo][revision]
        if api and "/tree/" not in self.path:
            return self.send({"id": repo, "sha": revision})
        if api:
            paths = sorted(path for path in folder.rglob("*") if path.is_file())
            return self.send([self.entry(path, folder) for path in paths])
        if repo in hub.gated and self.headers["Authorization"] != f"Bearer {hub.gated[repo]}":
            return self.refuse(401, "GatedRepo")
        return self.send_file(folder / name, revision)

    def entry(self, path, folder):
        size = self.server.owner.claimed.get(path.name, path.stat().st_size)
        lfs = {"oid": sha256(path), "size": size, "pointerSize": 130}
        return {
            "type": "file",
            "path": str(path.relative_to(folder)),
            "size": size,
            "oid": "0" * 40,
            "lfs": lfs,
        }

    def send_file(self, path, revision):
        hub, size = self.server.owner, path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, end = (int(asked[1]), int(asked[2] or size - 1) + 1) if asked else (0, size)
        headers = {"Content-Length": end - start, "ETag": f'"{sha256(path)}"', "X-Repo-Commit": revision}
        self._start(206 if asked else 200, headers)
        with path.open("rb") as file:
            file.seek(start)
            while self.command == "GET" and (piece := file.read(min(1 << 18, end - file.tell()))):
                piece = hub.tamper(path.name, file.tell(), piece)
                if not piece:
                    self.close_connection = True
                    return
                self.wfile.write(piece)
                hub.sent[path.name] = hub.sent.get(path.name, 0) + len(piece)


class FakeHub:
    """`tamper(name, place, piece)` returns what is sent in a piece's place. Nothing ends the connection."""

    def __init__(self, port=0):
        self.revisions, self.gated, self.sent, self.claimed = {}, {}, {}, {}
        self.tamper = lambda name, place, piece: piece
        self._http = ThreadingHTTPServer(("127.0.0.1", port), HubHandler)
        self._http.owner, self._http.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repo, folder):
        revision = hashlib.sha1(str(folder).encode()).hexdigest()
        self.revisions.setdefault(repo, {})[revision] = Path(folder)

    def close(self):
        self._http.shutdown()
        self._http.server_close()


if __name__ == "__main__":
    served = FakeHub(int(sys.argv[3]))
    served.publish(*sys.argv[1:3])
    told = {}
    while not threading.Event().wait(2):
        if told != served.sent:
            print(told := dict(served.sent), flush=True)
