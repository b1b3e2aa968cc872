"""Starts model servers, and connects a run to the ones that it was given."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from pluggy import HookRelay

from pytest_shiftedx.endpoint.discovery import ServedModel, discover
from pytest_shiftedx.endpoint.http.client import Client
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.records.files import from_home
from pytest_shiftedx.run.manifest import require_identical
from pytest_shiftedx.run.settings import Settings

if TYPE_CHECKING:
    from pytest_shiftedx.endpoint.launch import LaunchedServer


class Servers:
    """The replicas of one session. A server that it starts is stopped with `cleanup`."""

    def __init__(
        self,
        settings: Settings,
        cleanup: ExitStack,
        say: Callable[[str], None] = print,
        started: "LaunchedServer | None" = None,
    ) -> None:
        """`started` is the settings' server, if it is running already."""
        self.say = say
        """Tells the user of a wait, or of a change to the requests."""
        self._settings = settings
        self._cleanup = cleanup
        self._launched = started
        self._clients: list[Client] = []

    def connect(self, hooks: HookRelay, dialect: str | None = None) -> list[ServedModel]:
        """`dialect` takes the place of detection, unless the settings name one."""
        settings = self._settings
        for url in [] if self._clients else settings.endpoint or [(self._launched or self._launch()).url]:
            client = Client(url, settings.api_key_env, timeout=settings.timeout, say=self.say)
            self._cleanup.callback(client.close)
            if any(client.url == other.url for other in self._clients):
                raise InputError(f"--shiftedx-endpoint: {client.url} is given twice")
            self._clients.append(client)
        if self._launched:
            self._launched.wait_until_ready()
        # Older releases of transformers list the whole download cache, and not which model is loaded.
        model = settings.model or self._local_model()
        replicas = [discover(client, model, settings.dialect or dialect, hooks) for client in self._clients]
        require_identical(replicas)
        if self._launched:
            replicas[0].facts.gpu_share = self._launched.gpu_share()
        return replicas

    def with_log(self, message: str) -> str:
        """Add the end of the log of a server that we started."""
        if not (self._launched and (tail := self._launched.log_tail())):
            return message
        return f"{message}\nThe end of the server's log:\n{self._clients[0].redact(tail)}"

    def _local_model(self) -> str | None:
        local = self._settings.local
        return str(from_home(local)) if local and local.startswith("~") else local

    def _launch(self) -> "LaunchedServer":
        from pytest_shiftedx.endpoint.launch import LaunchedServer, transformers_command

        command = self._settings.serve or transformers_command(str(self._local_model()))
        self._launched = LaunchedServer(command)
        self._cleanup.callback(self._launched.close)
        return self._launched


def tokenizer_of(model: str) -> Tokenizer:
    """Load the served model's own tokenizer, if its id is a folder or a hub id."""
    advice = "exact-token cases need the model's tokenizer: pass --shiftedx-tokenizer=DIR_OR_ID"
    if not (Path(model).is_dir() or model.count("/") == 1):
        raise InputError(f"{advice}, since the model id {model!r} is neither a folder nor a hub id")
    try:
        return Tokenizer.load(model)
    except InputError as error:
        raise InputError(f"{advice}. The model id does not lead to one: {error}") from None
