"""Cuts a reply's bytes into JSON objects, whether they come as server-sent events or as one document."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from pytest_shiftedx.endpoint.values import parse
from pytest_shiftedx.errors import EndpointError

MAX_REPLY_BYTES = 64 << 20
_LINE_END = re.compile(r"\r\n|\r|\n")

Event = dict[str, Any]


class Framer:
    """The bytes decide the framing, since servers mislabel it. How they are chunked changes nothing."""

    def __init__(self) -> None:
        self.streamed: bool | None = None
        self.done = False
        """Whether `[DONE]` came. Whatever follows it is ignored."""
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._size = 0
        self._after_cr = False
        self._unfinished: list[str] = []
        self._data: list[str] = []
        self._stray: list[str] = []

    def feed(self, data: bytes) -> Iterator[Event]:
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise EndpointError(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MiB")
        yield from self._take(self._decoder.decode(data))

    def close(self) -> Iterator[Event]:
        yield from self._take(self._decoder.decode(b"", final=True))
        rest = "".join(self._unfinished)
        if self.streamed:
            yield from self._read_line(rest)
            yield from self._read_line("")
            rest = "" if self.done else "\n".join(self._stray)
        if rest:
            yield _event(rest)

    def _take(self, text: str) -> Iterator[Event]:
        if self.streamed is None and (text := text.lstrip()):
            self.streamed = text[0] not in "{["
        if not text:
            return
        if not self.streamed:
            self._unfinished.append(text)
            return
        *lines, rest = _LINE_END.split(text.removeprefix("\n") if self._after_cr else text)
        self._after_cr = text.endswith("\r")
        for line in lines:
            whole, self._unfinished = "".join([*self._unfinished, line]), []
            yield from self._read_line(whole)
        self._unfinished.append(rest)

    def _read_line(self, line: str) -> Iterator[Event]:
        if self.done:
            return
        field, _, value = line.partition(":")
        value = value.strip()
        if field == "data" and value == "[DONE]":
            yield from self._read_line("")
            self.done = True
        elif field == "data":
            yield from self._read_data(value)
        elif field == "error":
            yield _error_event(value)
        elif not line.strip():
            if self._data:
                yield _event("\n".join(self._data))
            self._data = []
        elif field not in ("", "event", "id", "retry"):
            # An error page, or an error that was written into the stream with no framing.
            self._stray.append(line)
            if line.startswith('{"error"'):
                yield _error_event(line)

    def _read_data(self, value: str) -> Iterator[Event]:
        """A line that is whole JSON counts at once, since some servers send no blank line after it."""
        if self._data:
            self._data.append(value)
        elif value:
            try:
                yield _object(parse(value), value)
            except ValueError:
                self._data.append(value)


def _object(value: Any, source: str) -> Event:
    if not isinstance(value, dict):
        raise EndpointError(f"the reply is not a JSON object: {source}")
    return value


def _event(source: str) -> Event:
    try:
        return _object(parse(source), source)
    except ValueError:
        raise EndpointError(f"the reply is not valid JSON: {source}") from None


def _error_event(source: str) -> Event:
    try:
        value = parse(source)
    except ValueError:
        value = source
    return value if isinstance(value, dict) and value.get("error") else {"error": value or "no message"}
