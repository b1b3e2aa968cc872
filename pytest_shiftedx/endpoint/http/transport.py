"""Sends one HTTP request straight to a server, under a total deadline, and repeats it only where safe.

This is the only module that touches httpcore's internals: it replaces the `read` of each new connection.
"""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from pytest_shiftedx.errors import DeadlinePassed, EndpointError, Unreachable

CONNECT_SECONDS = 5.0
PAUSES = (0.2, 0.5, 1.0)
LONGEST_PAUSE = 30.0
BUSY = (429, 503)
# Well under the 5 s for which common servers keep an idle connection.
KEEP_ALIVE_SECONDS = 1.0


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


def _watch_connection(event: str, info: dict[str, Any]) -> None:
    """httpx times each read afresh, so a trickle never times out. Give each only the time that is left."""
    if event not in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
        return
    _clock.get().connected = True
    stream = info["return_value"]
    read = stream.read

    def read_until_deadline(max_bytes: int, timeout: float | None = None) -> Any:
        left = _clock.get().left
        if left <= 0:
            raise httpx.ReadTimeout("deadline")
        return read(max_bytes, left)

    stream.read = read_until_deadline


class Transport:
    """A bare httpx transport knows no proxy, .netrc, cookie or redirect."""

    def __init__(self, root: str, retry: bool) -> None:
        self._root, self._retry = root, retry
        self._http = httpx.HTTPTransport(
            # Loading certificates takes longer than a short run, and plain HTTP needs none.
            verify=ssl.create_default_context() if root.startswith("https:") else False,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
        )
        self._keeps_alive = False

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def request(
        self, path: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> Iterator[tuple[httpx.Response, Clock]]:
        """Yield the response with its body unread. Any failure, then or before, is an EndpointError."""
        clock = Clock(time.perf_counter() + min(seconds, 10**8))
        token = _clock.set(clock)
        try:
            with closing(self._send(path, body, headers, clock)) as response:
                yield response, clock
        except httpx.TimeoutException:
            raise DeadlinePassed(
                f"timed out: the reply was not finished by the deadline of {seconds:g} s"
            ) from None
        except (httpx.TransportError, OSError) as error:
            raise EndpointError(f"the connection broke: {error or type(error).__name__}") from None
        finally:
            _clock.reset(token)

    def _send(self, path: str, body: bytes | None, headers: dict[str, str], clock: Clock) -> httpx.Response:
        pauses = iter(PAUSES if self._retry else ())
        while True:
            pause = next(pauses, None)
            try:
                response = self._attempt(path, body, headers, clock)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL) as error:
                if pause is None or pause >= clock.left or not isinstance(error, httpx.ConnectError):
                    advice = (
                        "Check its scheme and certificate."
                        if "SSL" in str(error)
                        else "Is the server running?"
                    )
                    raise Unreachable(f"cannot connect to {self._root}: {error}. {advice}") from None
            else:
                if response.status_code not in BUSY or pause is None:
                    return response
                pause = _retry_after(response, pause)
                if pause >= clock.left:
                    return response
                response.close()
            time.sleep(pause)

    def _attempt(
        self, path: str, body: bytes | None, headers: dict[str, str], clock: Clock
    ) -> httpx.Response:
        clock.sent, clock.connected = time.perf_counter(), False
        extensions = {
            "timeout": {"connect": CONNECT_SECONDS, "write": max(clock.left, 0.001)},
            "trace": _watch_connection,
        }
        method = "GET" if body is None else "POST"
        request = httpx.Request(
            method, _parsed(self._root + path), headers=headers, content=body, extensions=extensions
        )
        try:
            response = self._http.handle_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            # Some servers hang up after a reply without saying so, and the next request meets a dead line.
            # Once a server has been seen to keep connections, a broken one is its fault and is reported.
            if clock.connected or self._keeps_alive or clock.elapsed > KEEP_ALIVE_SECONDS:
                raise
            return self._attempt(path, body, headers, clock)
        self._keeps_alive = response.status_code == 200 and (self._keeps_alive or not clock.connected)
        return response


@cache
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    try:
        asked = float(response.headers.get("Retry-After", ""))
    except ValueError:
        return otherwise
    return min(asked, LONGEST_PAUSE) if asked >= 0 else otherwise
