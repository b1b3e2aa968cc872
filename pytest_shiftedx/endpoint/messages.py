"""What a case sends and what it gets back."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field

from pytest_shiftedx.records.row import Response, Telemetry

Message = dict[str, Any]

# How the chat templates of common model families mark a tool call, and a call written as bare JSON.
_CALL_MARKUP = re.compile(
    r"</?(?:\w{1,16}:)?(?:tool_calls?|function_calls?|tool_use|tool_code)\b|<function[= ]|<invoke name="
    r"|<\|(?:tool_call|python_tag|start_action)|<\uff5ctool\u2581call|<start_function_call>"
    r"|\[TOOL_(?:CALLS|REQUEST)\]|\bto=functions\.|```tool_(?:call|code)"
    r'|"tool_calls"\s{0,8}:\s{0,8}\[\s{0,64}\{'
    r'|"(?:name|function|tool)"\s{0,8}:\s{0,8}"[\w.-]{1,64}"\s{0,8},\s{0,64}"(?:arguments|parameters|args)"\s{0,8}:'
    r'|\{\s{0,64}"arguments"\s{0,8}:',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Prompt:
    """Messages and tools in OpenAI's format."""

    messages: list[Message] = field(repr=False)
    tools: list[dict[str, Any]] = field(default_factory=list, repr=False)
    request: dict[str, Any] = field(default_factory=dict)
    """Request fields that this prompt needs, whatever the run's settings say."""
    exact_tokens: int | None = None
    """The length that the server must report, or else the row is invalid."""
    shares_prefix: bool = False
    """Whether other prompts start alike, so that the server should use its cache. Others bypass it."""
    least_budget: int = 0
    """The output tokens that the reply must have room for, if the run gives it fewer."""

    @property
    def images(self) -> int:
        lists = (message["content"] for message in self.messages if isinstance(message.get("content"), list))
        return sum(part.get("type") == "image_url" for parts in lists for part in parts)

    @classmethod
    def of(cls, system: str, user: str | list[dict[str, Any]], **settings: Any) -> Self:
        """Servers agree on a prompt's tokens only when it brings its own system message."""
        return cls([{"role": "system", "content": system}, {"role": "user", "content": user}], **settings)


class Reply(Response):
    """A response, with what was measured while it arrived."""

    content: str = ""
    truncated: bool = False
    """The output budget ran out, whatever `finish_reason` claims."""
    telemetry: Telemetry = Field(default_factory=Telemetry)


def leaked_call(text: str) -> bool:
    """Whether the text holds a tool call, whole or cut off, that the server did not parse."""
    return _CALL_MARKUP.search(text) is not None
