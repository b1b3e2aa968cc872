"""Makes one whole response of a reply's bytes, streamed or not, in each of the three APIs."""

import json
from collections.abc import Callable
from typing import Any

from pytest_shiftedx.endpoint.http.assembly import Assembler
from pytest_shiftedx.endpoint.http.framing import Event, Framer
from pytest_shiftedx.errors import EndpointError

Json = dict[str, Any]


def chat_completion(data: bytes) -> Json:
    first, *_ = _events(data)
    if data.lstrip().startswith(b"{") and "choices" in first:
        return first
    assembler = Assembler()
    assembler.feed(data, 0)
    found = assembler.finish()
    message: Json = {"role": "assistant", "content": found.content or None}
    if found.reasoning:
        message["reasoning_content"] = found.reasoning
    if calls := found.tool_calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": found.finish_reason}
    head = {key: first[key] for key in ("id", "created", "model") if key in first}
    return head | {"object": "chat.completion", "choices": [choice]} | found.extras


def anthropic_message(data: bytes) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in _events(data):
        match event["type"]:
            case "message":
                return event
            case "message_start":
                message = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for key in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    pieces.setdefault((event["index"], key), []).append(event["delta"][key])
            case "message_delta":
                message |= event["delta"] | {"usage": message.get("usage", {}) | event.get("usage", {})}
            case "message_stop":
                for (index, key), texts in pieces.items():
                    text = "".join(texts)
                    blocks[index] |= {"input": _input(text)} if key == "partial_json" else {key: text}
                return message | {"content": list(blocks.values())}
    raise EndpointError("the stream ended before the reply was finished")


def response(data: bytes) -> Json:
    """A stream's last event holds the whole response."""
    for event in _events(data):
        if event.get("type") in ("response.completed", "response.incomplete"):
            return dict(event["response"])
        if event.get("object") == "response" and "output" in event:
            return event
    raise EndpointError("the stream ended before the reply was finished")


# By the end of the route's path.
READERS: dict[str, Callable[[bytes], Json]] = {
    "/chat/completions": chat_completion,
    "/v1/messages": anthropic_message,
    "/responses": response,
}


def _events(data: bytes) -> list[Event]:
    framer = Framer()
    return [*framer.feed(data), *framer.close()]


def _input(text: str) -> Any:
    """A call that was cut off has no whole arguments."""
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text
