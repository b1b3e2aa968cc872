"""Ways for a server to fail. A FakeServer's model returns one of these in the place of an answer."""

import socket
import struct
import time

from pytest_shiftedx.endpoint.http.framing import MAX_REPLY_BYTES


def delta(fields, finish=None):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def http_error(status, message="it failed", headers=None):
    return lambda handler: handler.send({"error": {"message": message}}, status, headers=headers)


def raw(data, content_type="application/json"):
    """Answer 200 with these bytes, or with this value as JSON."""
    return lambda handler: handler.send(data, 200, content_type)


def events(*steps):
    """Stream these events. A number is a pause in seconds, and a function takes over the exchange."""

    def answer(handler):
        handler.start_stream()
        for step in steps:
            if callable(step):
                step(handler)
                return
            if isinstance(step, int | float):
                time.sleep(step)
            else:
                handler.event(step)
        handler.chunk(b"")

    return answer


def hang_up(handler):
    handler.close_connection = True


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(handler.connection.detach())
    hang_up(handler)


def stall(handler):
    """Say nothing until the client gives up."""
    handler.rfile.read(1)
    hang_up(handler)


def repeat(data, pause=0.02):
    """Write the same bytes until the client gives up."""

    def answer(handler):
        while True:
            handler.wfile.write(data)
            time.sleep(pause)

    return answer


def trickled_headers(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    repeat(b"a")(handler)


def oversized_body(handler):
    handler.start_stream("application/json")
    handler.chunk(b'{"choices":[{"message":{"content":"')
    for _ in range((MAX_REPLY_BYTES >> 20) + 1):
        handler.chunk(b"a" * (1 << 20))
    handler.chunk(b"")


STARTED = delta({"content": "The answer is"})
FILLER = {"id": "filler", "model": "keepalive"} | delta({"content": ""})
ticks = repeat(b"8\r\n: tick\n\n\r\n")

endless_keepalives = events(FILLER, ticks)
stall_in_stream = events(STARTED, stall)
reset_in_stream = events(STARTED, reset)
cut_stream = events(STARTED)
mid_stream_error = events(STARTED, delta({}, "error") | {"error": {"message": "the engine died"}}, "[DONE]")
deeply_nested_body = raw(b'{"choices":' + b"[" * 100_000 + b"]" * 100_000 + b"}")
not_json = raw(b"<html>\xff Bad gateway</html>", "text/html")
server_error = http_error(500)
out_of_memory = http_error(507, "the prompt does not fit")

# Each ends in an error row. These take until the request's deadline, so give the run a short one.
SLOW_FAULTS = {
    "stall": stall,
    "stall-in-stream": stall_in_stream,
    "endless-keepalives": endless_keepalives,
    "trickled-headers": trickled_headers,
}
QUICK_FAULTS = {
    "reset": reset,
    "hang-up": hang_up,
    "reset-in-stream": reset_in_stream,
    "cut-stream": cut_stream,
    "mid-stream-error": mid_stream_error,
    "oversized-body": oversized_body,
    "deeply-nested-body": deeply_nested_body,
    "not-json": not_json,
    "server-error": server_error,
    "out-of-memory": out_of_memory,
}
FAULTS = QUICK_FAULTS | SLOW_FAULTS
