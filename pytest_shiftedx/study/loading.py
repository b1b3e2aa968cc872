"""Loads a study's models, one at a time, since users have memory for one."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_shiftedx.endpoint.http.client import Key
from pytest_shiftedx.endpoint.launch import LaunchedServer
from pytest_shiftedx.errors import EndpointError, Unreachable
from pytest_shiftedx.records.files import explained, read_bytes, write_text
from pytest_shiftedx.records.study import Deployment
from pytest_shiftedx.study import memory, ollama
from pytest_shiftedx.study.folder import StudyFolder


class NotLoaded(EndpointError):
    """A server would not start, or Ollama would not load a tag."""


@dataclass(frozen=True)
class Loaded:
    what: str
    """Its server's command, or its tag."""
    url: str
    memory: Callable[[], int | None]
    launched: LaunchedServer | None = None


class Loader:
    """A model stays loaded until another is needed, or until `close`."""

    def __init__(self, folder: StudyFolder, key: Key, say: Callable[[str, str], None]) -> None:
        self._folder, self._key, self._say = folder, key, say
        self._undo = ExitStack()
        self.loaded: Loaded | None = None

    def is_loaded(self, deployment: Deployment) -> bool:
        ways = (deployment.command_for(at_once=True), deployment.command, deployment.ollama_tag)
        return bool(self.loaded and self.loaded.what in ways)

    def url_of(self, deployment: Deployment, at_once: bool = False) -> str:
        """Return where the deployment answers, once it is loaded."""
        command = deployment.command_for(at_once)
        what = command or deployment.ollama_tag
        if not (self.loaded and self.loaded.what == what):
            self.close()
            if what is None:
                return str(deployment.url)
            self._say(deployment.label, "loading")
            self.loaded = self._launch(deployment, command) if command else self._load_tag(deployment)
        return self.loaded.url

    def close(self) -> None:
        self.loaded = None
        self._undo.close()

    def _launch(self, deployment: Deployment, command: str) -> Loaded:
        log = self._folder.run_folder(deployment.label) / "server.log"
        with explained(log, "written"):
            log.parent.mkdir(parents=True, exist_ok=True)
        self._undo.callback(self._redact, log)
        server = self._undo.enter_context(closing(LaunchedServer(command, log)))
        try:
            server.wait_until_ready()
        except Unreachable as error:
            raise NotLoaded(
                self._key.redact(f"{error}\nThe end of the server's log:\n{server.log_tail()}")
            ) from None
        return Loaded(command, server.url, partial(memory.measure, server, deployment), server)

    def _load_tag(self, deployment: Deployment) -> Loaded:
        try:
            client = self._undo.enter_context(ollama.loaded(deployment, self._key.variable))
        except EndpointError as error:
            raise NotLoaded(f"Ollama did not load {deployment.ollama_tag}: {error}") from None
        return Loaded(
            str(deployment.ollama_tag),
            str(deployment.url),
            partial(ollama.memory_of, client, deployment),
        )

    def _redact(self, log: Path) -> None:
        """A server may print the key that it was started with."""
        if self._key.headers and log.exists():
            write_text(log, self._key.redact(read_bytes(log).decode(errors="replace")))
