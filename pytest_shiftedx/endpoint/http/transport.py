"""Sends one HTTP request straight to a server, under a total deadline, and repeats it only where safe.

A refused connection, a 429 or a 503 gets three more tries, after Retry-After or a short pause. A reused
connection that proves closed gets another, unless the server has been seen to keep connections.
"""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpcore

from pytest_shiftedx.errors import DeadlinePassed, EndpointError, Unreachable

CONNECT_SECONDS = 5.0
PAUSES = (0.2, 0.5, 1.0)
LONGEST_PAUSE = 30.0
BUSY = (429, 503)
# Well under the 5 s for which common servers keep an idle connection.
KEEP_ALIVE_SECONDS = 1.0
BROKEN = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException)


@dataclass
class Clock:
    """The time of one request. `sent` starts again with each attempt; `deadline` does not."""

    deadline: float
    sent: float = 0.0
    connected: bool = False
    """Whether this attempt opened a new connection."""

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.sent

    @property
    def left(self) -> float:
        return self.deadline - time.perf_counter()

    def allow(self, seconds: float) -> None:
        self.deadline = time.perf_counter() + seconds

    def allow_at_most(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.perf_counter() + seconds)


_clock: ContextVar[Clock] = ContextVar("clock")


@dataclass
class _Connection(httpcore.NetworkStream):
    """Gives each read the time that is left. httpcore times each afresh, so a trickle never times out."""

    stream: httpcore.NetworkStream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if (left := _clock.get().left) <= 0:
            raise httpcore.ReadTimeout("deadline")
        return self.stream.read(max_bytes, left)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.stream.write(buffer, max(_clock.get().left, 0.001))

    def start_tls(self, *arguments: Any, **options: Any) -> Self:
        self.stream = self.stream.start_tls(*arguments, **options)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self.stream.get_extra_info(info)

    def close(self) -> None:
        self.stream.close()


class _Network(httpcore.SyncBackend):
    def connect_tcp(self, *arguments: Any, **options: Any) -> _Connection:
        stream = super().connect_tcp(*arguments, **options)
        _clock.get().connected = True
        return _Connection(stream)


class Transport:
    """A bare connection pool knows no proxy, .netrc, cookie or redirect."""

    def __init__(self, root: str, retry: bool) -> None:
        self._root, self._retry = root, retry
        self._http = httpcore.ConnectionPool(
            # Loading certificates takes longer than a short run, and plain HTTP needs none.
            ssl_context=ssl.create_default_context() if root.startswith("https:") else None,
            max_connections=None,
            keepalive_expiry=KEEP_ALIVE_SECONDS,
            network_backend=_Network(),
        )
        self._keeps_alive = False

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def request(
        self, path: str, body: bytes | None, headers: dict[str, str], seconds: float, method: str = ""
    ) -> Iterator[tuple[httpcore.Response, Clock]]:
        """Yield the response with its body unread. Any failure, then or before, is an EndpointError."""
        clock = Clock(time.perf_counter() + min(seconds, 10**8))
        token = _clock.set(clock)
        try:
            with closing(
                self._send(method or ("GET" if body is None else "POST"), path, body, headers, clock)
            ) as response:
                yield response, clock
        except httpcore.TimeoutException:
            raise DeadlinePassed(
                f"timed out: the reply was not finished by the deadline of {seconds:g} s"
            ) from None
        except (*BROKEN, OSError) as error:
            raise EndpointError(f"the connection broke: {error or type(error).__name__}") from None
        finally:
            _clock.reset(token)

    def _send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], clock: Clock
    ) -> httpcore.Response:
        pauses = iter(PAUSES if self._retry else ())
        while True:
            pause = next(pauses, None)
            try:
                response = self._attempt(method, path, body, headers, clock)
            except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
                if pause is None or pause >= clock.left or not isinstance(error, httpcore.ConnectError):
                    advice = (
                        "Check its scheme and certificate."
                        if "SSL" in str(error)
                        else "Is the server running?"
                    )
                    raise Unreachable(f"cannot connect to {self._root}: {error}. {advice}") from None
            else:
                if response.status not in BUSY or pause is None:
                    return response
                pause = _retry_after(response, pause)
                if pause >= clock.left:
                    return response
                response.close()
            time.sleep(pause)

    def _attempt(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], clock: Clock
    ) -> httpcore.Response:
        clock.sent, clock.connected = time.perf_counter(), False
        url, host = _located(self._root, path)
        length = [] if body is None else [("Content-Length", str(len(body)))]
        request = httpcore.Request(
            method,
            url,
            headers=[("Host", host), *length, *headers.items()],
            content=body,
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        )
        try:
            response = self._http.handle_request(request)
        except (httpcore.RemoteProtocolError, httpcore.ReadError, httpcore.WriteError):
            # Some servers hang up after a reply without saying so, and the next request meets a dead line.
            # Once a server has been seen to keep connections, a broken one is its fault and is reported.
            if clock.connected or self._keeps_alive or clock.elapsed > KEEP_ALIVE_SECONDS:
                raise
            return self._attempt(method, path, body, headers, clock)
        self._keeps_alive = response.status == HTTPStatus.OK and (self._keeps_alive or not clock.connected)
        return response


@cache
def _located(root: str, path: str) -> tuple[httpcore.URL, str]:
    """Return the URL in ASCII, and its Host header."""
    parts = urlsplit(root)
    host, target = str(parts.hostname).encode("idna"), quote(parts.path + path, safe="/%?=&:@+,;!$'()*")
    url = httpcore.URL(scheme=parts.scheme, host=host, port=parts.port, target=target)
    return url, parts.netloc.replace(str(parts.hostname), host.decode())


def headers_of(response: httpcore.Response) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}


def _retry_after(response: httpcore.Response, otherwise: float) -> float:
    try:
        asked = float(headers_of(response).get("retry-after", ""))
    except ValueError:
        return otherwise
    return min(asked, LONGEST_PAUSE) if asked >= 0 else otherwise
