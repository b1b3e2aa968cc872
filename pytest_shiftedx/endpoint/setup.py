"""Asks a server how it writes and splits a fixed prompt, without running the model."""

from typing import Any

from pytest_shiftedx.endpoint.values import at
from pytest_shiftedx.records.setup import LONGEST_TEXT

# It has every role, so a template that mistreats one shows it.
_CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "find_order", "arguments": '{"order": "A17"}'},
}
_PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
CONVERSATION: dict[str, Any] = {
    "messages": [
        {"role": "system", "content": "You answer for a shop."},
        {"role": "user", "content": "Where is order A17?"},
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": _CALL["id"], "content": "It left today."},
        {"role": "assistant", "content": "It is on its way."},
        {"role": "user", "content": "Thank you."},
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "find_order", "description": "Find an order.", "parameters": _PARAMETERS},
        }
    ],
}
# Some templates write a system message otherwise when there are no tools.
CHAT: dict[str, Any] = {"messages": CONVERSATION["messages"][:2]}
TEXT = "It's 1,024.50 €.\n\n    def f(x):\treturn x  # 東京 Привет 🚚"


def text_in(answer: Any, *keys: str) -> str | None:
    return found[:LONGEST_TEXT] if isinstance(found := at(answer, *keys), str) and found else None


def ids_in(answer: Any) -> list[int] | None:
    ids = at(answer, "tokens")
    return ids[:LONGEST_TEXT] if isinstance(ids, list) and all(type(each) is int for each in ids) else None


def joined(*prompts: str | None) -> str | None:
    return "\n".join(filter(None, prompts))[:LONGEST_TEXT] or None
