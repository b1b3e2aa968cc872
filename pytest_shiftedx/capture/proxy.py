"""Passes each request on to one server, and its reply back as it comes."""

import asyncio
import re
import signal
from collections.abc import AsyncIterator, Callable

from aiohttp import (
    ClientError,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
    web,
)
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from pytest_shiftedx.capture.recorder import Exchange, Recorder
from pytest_shiftedx.errors import InputError

LOOPBACK = "127.0.0.1"
# How long replies that are under way may go on after Ctrl-C.
CLOSING_SECONDS = 2
_OF_ONE_CONNECTION = (
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "host",
    "expect",
)
# A web page can point a name of its own at loopback. The server cannot refuse that, since it sees our Host.
_LOCAL_HOST = re.compile(
    r"(?i)(?:[\d.]+|\[[\da-f:.]+\]|[\w-]+|[\w.-]+\.(?:localhost|internal|local))(?::\d+)?"
)


class Proxy:
    def __init__(self, root: str, recorder: Recorder, session: ClientSession) -> None:
        self._root, self._recorder, self._session = str(URL(root)).rstrip("/"), recorder, session

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if not _LOCAL_HOST.fullmatch(request.host):
            raise web.HTTPForbidden(
                text="shiftedx-bench capture answers only under the names of this machine"
            )
        credentials = {**request.query, **request.headers}
        exchange = (
            Exchange.of(self._recorder, request.path, credentials) if request.method == "POST" else None
        )
        try:
            async with self._session.request(
                request.method,
                URL(self._root + request.rel_url.raw_path_qs, encoded=True),
                headers=_passed_on(request.headers),
                data=_body(request, exchange) if request.body_exists else None,
                allow_redirects=False,
            ) as reply:
                return await _relay(request, reply, exchange if reply.status == 200 else None)
        except (ClientError, OSError) as error:
            # Unless it has hung up itself, the application meets a broken connection, as it would without us.
            if request.transport and not request.transport.is_closing():
                self._recorder.tell(f"the connection to {self._root} failed ({type(error).__name__})")
                request.transport.close()
            return web.Response(status=502)


async def _body(request: web.Request, exchange: Exchange | None) -> AsyncIterator[bytes]:
    async for data in request.content.iter_any():
        if exchange:
            exchange.take(exchange.request, data)
        yield data


async def _relay(
    request: web.Request, reply: ClientResponse, exchange: Exchange | None
) -> web.StreamResponse:
    """An exchange is written before the application has its last bytes, so a kill loses none that ended."""
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=_passed_on(reply.headers))
    encodings = request.headers.get("Content-Encoding", ""), reply.headers.get("Content-Encoding", "")
    try:
        await response.prepare(request)
        async for data in reply.content.iter_any():
            if exchange:
                exchange.take(exchange.reply, data)
                if exchange.may_end_with(data) or reply.content.at_eof():
                    exchange.record(encodings, is_last_try=False)
            await response.write(data)
    finally:
        if exchange:
            exchange.record(encodings, is_last_try=True)
    await response.write_eof()
    return response


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_CONNECTION
    )


async def serve(root: str, port: int, recorder: Recorder, on_ready: Callable[[int], None]) -> None:
    """Run until Ctrl-C or SIGTERM."""
    async with ClientSession(
        # Some servers hang up after a stream without saying so, which would fail the next request.
        connector=TCPConnector(limit=0, force_close=True),
        timeout=ClientTimeout(),
        auto_decompress=False,
        cookie_jar=DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    ) as session:
        application = web.Application()
        application.router.add_route("*", "/{path:(?s:.*)}", Proxy(root, recorder, session).handle)
        # When the application hangs up, so do we, and the model stops writing.
        runner = web.AppRunner(
            application,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            shutdown_timeout=CLOSING_SECONDS,
        )
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, LOOPBACK, port).start()
            except OSError as error:
                raise InputError(f"--port {port}: cannot listen there: {error.strerror}") from None
            stop = asyncio.Event()
            for each in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(each, stop.set)
            on_ready(runner.addresses[0][1])
            await stop.wait()
        finally:
            await runner.cleanup()
