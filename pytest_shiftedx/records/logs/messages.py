"""Turns messages and tools into OpenAI's chat format, from Anthropic's, the Responses API's or ShareGPT's.

Whatever has no such form raises ValueError, whose text says what it is.
"""

import json
from collections.abc import Iterator
from typing import Any

from pytest_shiftedx.text import excerpt

Json = dict[str, Any]

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    "human": "user",
    "gpt": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "function_call": "assistant",
    "function": "tool",
    "observation": "tool",
    "function_response": "tool",
}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_PARTS = (*_TEXTS, "image", "image_url", "input_image")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and bool(_speaker(value))


def _speaker(message: Json) -> Any:
    """LangChain writes it as the type."""
    typed = message.get("type") if message.get("type") in ("human", "ai", "system", "tool") else None
    return message.get("role") or ("value" in message and message.get("from")) or typed


def chat_messages(given: Any) -> list[Json]:
    messages: list[Json] = []
    unanswered: list[str] = []
    for each in _listed(given, "its messages"):
        for message in _converted(each):
            for place, call in enumerate(message.get("tool_calls", ())):
                # Mistral's templates insist on an id of nine letters and digits.
                call["id"] = call["id"] or f"c{len(messages):05}{place:03}"
                unanswered.append(call["id"])
            if message["role"] == "tool":
                call_id = message["tool_call_id"] = message["tool_call_id"] or "".join(unanswered[:1])
                unanswered = [other for other in unanswered if other != call_id]
            elif message["role"] != "assistant":
                unanswered = []
            if "tool_calls" in message and messages and messages[-1]["role"] == "assistant":
                message = _joined(messages.pop(), message)
            messages.append(message)
    return messages


def _joined(first: Json, second: Json) -> Json:
    """Some formats write one turn's text and each of its calls as messages of their own."""
    texts = [each["content"] for each in (first, second) if each.get("content")]
    calls = [*first.get("tool_calls", ()), *second["tool_calls"]]
    return first | {"content": "\n".join(texts), "tool_calls": calls}


def _converted(message: Json) -> Iterator[Json]:
    kind, speaker = message.get("type"), _speaker(message)
    if not speaker:
        yield from _item(message, str(kind))
        return
    if (role := _ROLES.get(speaker := str(speaker).strip().lower())) is None:
        raise ValueError(f"a message has the role {excerpt(speaker, 40)!r}")
    message = message["data"] if isinstance(message.get("data"), dict) else message
    content = message.get("value" if "value" in message else "content")
    calls = message.get("tool_calls") or message.get("function_call") or []
    if speaker == "function_call":
        content, calls = "", _parsed(content, "a call")
    calls = calls if isinstance(calls, list) else [calls]
    if isinstance(content, list):
        blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
        results = [each for each in _listed(blocks, "a message") if each.get("type") == "tool_result"]
        calls = [*calls, *(each for each in blocks if each.get("type") == "tool_use")]
        yield from (_result(each.get("tool_use_id"), each.get("content")) for each in results)
        content = _content(blocks)
        if results and not content:
            return
    if role == "tool":
        named = {"name": message["name"]} if message.get("name") else {}
        yield (
            _result(message.get("tool_call_id") or (message.get("tool_call_ids") or [""])[0], content) | named
        )
        return
    converted: Json = {"role": role}
    if not calls or "content" in message or content is not None:
        converted["content"] = content if isinstance(content, list) or calls else _text(content)
    if thought := message.get("reasoning_content"):
        converted["reasoning_content"] = thought
    yield converted | ({"tool_calls": list(map(_call, _listed(calls, "its calls")))} if calls else {})


def _item(item: Json, kind: str) -> Iterator[Json]:
    """Convert an item of the Responses API that is no message."""
    if kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
        call = _call({"id": item.get("call_id"), "name": item.get("name"), "arguments": arguments})
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield _result(item.get("call_id"), item.get("output"))
    elif kind not in _THOUGHTS:
        raise ValueError("a message has no role" if "type" not in item else f"it holds a {excerpt(kind, 40)}")


def _content(blocks: list[Json]) -> str | list[Json]:
    """Return text alone as one string, which every server takes."""
    parts: list[Json] = []
    for block in blocks:
        kind, source = block.get("type") or "text", block.get("source") or {}
        if kind in _TEXTS:
            parts.append({"type": "text", "text": _text(block.get("text") or block.get("refusal"))})
        elif kind in _PARTS:
            url = block.get("image_url") or source.get("url")
            url = url or f"data:{source.get('media_type')};base64,{source.get('data')}"
            parts.append({"type": "image_url", "image_url": url if isinstance(url, dict) else {"url": url}})
        elif kind not in ("tool_use", "tool_result", *_THOUGHTS):
            raise ValueError(f"a message holds a part of the type {excerpt(str(kind), 40)}")
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _result(call_id: Any, content: Any) -> Json:
    blocks = content if isinstance(content, list) else []
    is_blocks = blocks and all(isinstance(each, dict) and each.get("type") in _PARTS for each in blocks)
    text = _content(content) if is_blocks else _text(content)
    return {"role": "tool", "tool_call_id": str(call_id or ""), "content": text}


def _call(call: Json) -> Json:
    function = call.get("function") or call
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
        raise ValueError("a call has no name")
    arguments = _text(function.get("arguments") or function.get("input") or function.get("args") or {})
    return {
        "id": str(call.get("id") or ""),
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def chat_tools(given: Any) -> list[Json]:
    """A tool that the server itself runs, such as a web search, has no definition and is left out."""
    functions = []
    for tool in _listed(given or [], "its tools"):
        function = dict(tool.get("function") or tool)
        kind, schema = function.pop("type", "function"), function.pop("input_schema", None)
        function.pop("cache_control", None)
        if schema is not None or kind == "custom":
            function.pop("format", None)
            function["parameters"] = schema or _FREE_FORM
        elif kind != "function":
            continue
        if not isinstance(function.get("name"), str):
            raise ValueError("a tool has no name")
        functions.append({key: value for key, value in function.items() if value is not None})
    return [{"type": "function", "function": function} for function in functions]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _parsed(value: Any, what: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"{what} cannot be read as JSON") from None


def _listed(value: Any, what: str) -> list[Json]:
    if not isinstance(value := _parsed(value, what), list) or not all(
        isinstance(each, dict) for each in value
    ):
        raise ValueError(f"{what} must be a list of objects")
    return value
