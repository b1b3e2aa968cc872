"""Appends finished exchanges to a file that only its owner can read. No fault of its own stops the proxy."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_shiftedx.capture.responses import READERS, Json
from pytest_shiftedx.endpoint.http.framing import MAX_REPLY_BYTES
from pytest_shiftedx.errors import EndpointError, InputError
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.ledger import Ledger
from pytest_shiftedx.records.runs import FolderLock
from pytest_shiftedx.records.secrets import REDACTED

OWNER_ONLY = 0o600
_OPENING = b'{"request"'
_KEY_NAME = re.compile(r"(?i)authorization|api[-_]?key|(?:access|auth)[-_]?token|^key$|headers$")
# A word such as "anything" stands in for a key, and may well be in a prompt.
_SECRET = re.compile(r"(?=.*\d).{8,}|.{20,}")
# These are the user's words and schemas, whatever their keys are called.
_CONTENT = (
    "messages",
    "input",
    "output",
    "content",
    "choices",
    "parameters",
    "input_schema",
    "schema",
    "json_schema",
)
# What ends a stream in each API. Text that only quotes one is no whole reply, and is passed over.
_LAST_EVENT = re.compile(rb'data: ?\[DONE\]|"message_stop"\s*\}|"response\.(?:completed|incomplete)"')


class Recorder:
    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self.path, self.recorded, self.missed = path, 0, 0
        self._say, self._said = say, set[str]()
        self._lock = FolderLock(path, single=True, mode=OWNER_ONLY)
        with explained(path, "written"), path.open("rb") as file:
            if not path.is_file() or not _OPENING.startswith(file.read(len(_OPENING))):
                self._lock.close()
                raise InputError(f"{path}: is no file of captured traffic; name another --output")
            path.chmod(OWNER_ONLY)
        self._ledger = Ledger(path)

    def write(self, request: Json, response: Json, keys: list[str]) -> None:
        exchange = _without_keys({"request": request, "response": response})
        line = json.dumps(exchange, ensure_ascii=False, separators=(",", ":"))
        for key in keys:
            line = line.replace(json.dumps(key)[1:-1], REDACTED)
        try:
            self._ledger.append_line(line.encode(errors="backslashreplace"))
        except InputError as error:
            self.miss(str(error))
        else:
            self.recorded += 1

    def miss(self, cause: str) -> None:
        self.missed += 1
        self.tell(f"an exchange was passed on, but not recorded: {cause}")

    def tell(self, news: str) -> None:
        if news not in self._said:
            self._said.add(news)
            with suppress(OSError):  # the terminal's own file may be on the full disk
                self._say(news)

    def close(self) -> None:
        self._ledger.close()
        self._lock.close()


@dataclass
class Exchange:
    """The bytes of one request to a model and of its reply, as they pass."""

    recorder: Recorder
    read: Callable[[bytes], Json]
    credentials: Mapping[str, str]
    """The request's headers and its query, of which only the keys matter."""
    request: bytearray = field(default_factory=bytearray)
    reply: bytearray = field(default_factory=bytearray)
    is_over: bool = False
    _has_last_event: bool = False

    @classmethod
    def of(cls, recorder: Recorder, path: str, credentials: Mapping[str, str]) -> "Exchange | None":
        read = next((read for end, read in READERS.items() if path.rstrip("/").endswith(end)), None)
        return cls(recorder, read, credentials) if read else None

    def take(self, part: bytearray, data: bytes) -> None:
        if len(part) + len(data) > MAX_REPLY_BYTES and not self.is_over:
            self.is_over = True
            self.recorder.miss(f"it is larger than {MAX_REPLY_BYTES >> 20} MiB")
        if not self.is_over:
            part += data

    def may_end_with(self, data: bytes) -> bool:
        """Whether a stream's last event has come, with these latest bytes."""
        self._has_last_event |= bool(_LAST_EVENT.search(self.reply[-len(data) - 32 :]))
        return self._has_last_event and self.reply.endswith((b"\n", b"]"))

    def record(self, encodings: tuple[str, str], is_last_try: bool) -> None:
        """Write it, if it is whole. `encodings` are the request's and the reply's."""
        if self.is_over:
            return
        try:
            request, reply = map(_decoded, (self.request, self.reply), encodings)
            body, response = dict(json.loads(request)), self.read(reply)
            words = (value.split()[-1:] for name, value in self.credentials.items() if _KEY_NAME.search(name))
            self.recorder.write(
                body, response, [key for each in words for key in each if _SECRET.fullmatch(key)]
            )
        except (
            EndpointError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            zlib.error,
        ):
            self._has_last_event = False
            if is_last_try:
                self.recorder.miss("its reply was cut short, or could not be read")
        else:
            self.is_over = True


def _without_keys(value: Any) -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if not _KEY_NAME.search(name))
        return {name: value[name] if name in _CONTENT else _without_keys(value[name]) for name in kept}
    return list(map(_without_keys, value)) if isinstance(value, list) else value


def _decoded(data: bytearray, encoding: str) -> bytes:
    is_packed = encoding.lower() in ("gzip", "deflate")
    return (
        zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(data, MAX_REPLY_BYTES)
        if is_packed
        else bytes(data)
    )
