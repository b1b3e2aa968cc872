"""Assembles one completion from a reply's bytes, streamed or not."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_shiftedx.endpoint.http.framing import Event, Framer
from pytest_shiftedx.endpoint.values import at, count, label, objects, well_formed
from pytest_shiftedx.errors import EndpointError
from pytest_shiftedx.records.row import ToolCall

MAX_CALLS = 1024


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: str | None, name: str, arguments: str) -> bool:
        """Whether a fragment starts another call. Servers may repeat the name, or split it."""
        if not (name and self.name):
            return False
        if call_id and self.id and call_id != self.id:
            return True
        if not self.arguments:
            return False
        return name != self.name or (self.arguments[-1].rstrip().endswith("}") and arguments.startswith("{"))


class CallJoiner:
    def __init__(self, faults: set[str]) -> None:
        self._faults = faults
        self._calls: list[_Call] = []
        self._latest: dict[tuple[int | None, str | None], _Call] = {}

    def add(self, fragment: dict[str, Any], *, streamed: bool) -> int:
        """Take a fragment, or a whole call. Return the number of characters in it."""
        call_id, name = label(fragment.get("id")), label(at(fragment, "function", "name")) or ""
        arguments = self._as_text(at(fragment, "function", "arguments"))
        index = count(fragment.get("index")) if streamed else len(self._calls)
        if index is None:
            self._faults.add("call-index-missing")
        call = self._latest.get((index, call_id)) or self._latest.get((index, None))
        if call is None and index is None and self._calls and not name:
            call = self._calls[-1]
        if call is None or call.is_followed_by(call_id, name, arguments):
            if call is not None and index is not None:
                self._faults.add("call-index-shared")
            call = self._start(call_id)
        call.id = call.id or call_id
        self._latest[index, None] = self._latest[index, call.id] = call
        if name != call.name:
            call.name = (call.name + name)[:500]
        if arguments:
            call.arguments.append(arguments)
        return len(name) + len(arguments)

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(id=call.id, name=call.name, arguments=well_formed("".join(call.arguments)))
            for call in self._calls
        ]

    def _start(self, call_id: str | None) -> _Call:
        if len(self._calls) == MAX_CALLS:
            raise EndpointError(f"the reply holds more than the limit of {MAX_CALLS:,} tool calls")
        self._calls.append(_Call(call_id))
        return self._calls[-1]

    def _as_text(self, arguments: Any) -> str:
        if arguments is None or isinstance(arguments, str):
            return arguments or ""
        self._faults.add("arguments-not-a-string")
        return json.dumps(arguments, ensure_ascii=False)


MAX_TEXT_CHARACTERS = 4_000_000
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "content")

_ERROR_NOTICE = re.compile(
    r"(?i)\[(generation|inference|server|backend|stream(ing)?) (error|failed)\b.*\]\s*\Z"
)
_ERROR_OPENING = re.compile(r"(?i)\W{0,4}([\w']{1,20} ){0,3}\w{0,30}(error|exception|failed|out of memory)\b")


class Arrival(NamedTuple):
    """A streamed piece of output: when it came, and its characters in all and in `content`."""

    seconds: float
    characters: int
    content_characters: int


@dataclass
class Completion:
    """What the server sent, before any dialect has read it."""

    content: str = ""
    reasoning: str = ""
    reasoning_field: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    model: str | None = None
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The top-level objects, such as `usage` and `timings`. A later value replaces an earlier one."""
    faults: set[str] = field(default_factory=set)
    streamed: bool = False
    arrivals: list[Arrival] = field(default_factory=list)
    seconds: float = 0.0
    is_given_up: bool = False
    """Whether we hung up, since the reply was already broken."""


@dataclass(frozen=True)
class Patience:
    """When a reply is given up."""

    seconds: float
    silence: float = math.inf
    """The longest wait for more output."""
    is_broken: Callable[[Completion], bool] = lambda _: False


def error_message(body: Any) -> str:
    """Return the message of an error body, in any of the shapes that servers give it."""
    for path in (("error", "message"), ("error",), ("detail", "message"), ("detail",), ("message",), ()):
        if found := at(body, *path):
            return found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)
    return "no message"


class Assembler:
    """Raises EndpointError, and nothing else, for bytes that are not a finished completion."""

    def __init__(self) -> None:
        self._framer = Framer()
        self._completion = Completion()
        self._calls = CallJoiner(self._completion.faults)
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._characters = 0
        self._has_message = False
        self._has_last_usage = False

    @property
    def complete(self) -> bool:
        """Whether nothing of worth can follow."""
        return self._framer.done or self._has_last_usage

    @property
    def characters(self) -> int:
        return self._characters

    def so_far(self) -> Completion:
        """Return what has come, as a reply that was cut off."""
        completion = self._completion
        completion.content = well_formed("".join(self._content))
        completion.reasoning = well_formed("".join(self._reasoning))
        completion.tool_calls, completion.streamed = self._calls.calls(), bool(self._framer.streamed)
        return completion

    def feed(self, data: bytes, seconds: float) -> None:
        """Take the bytes that arrived `seconds` after the request was sent."""
        if not self.complete:
            self._completion.seconds = seconds
        for event in self._framer.feed(data):
            self._read_event(event, seconds)

    def finish(self) -> Completion:
        completion = self._completion
        for event in self._framer.close():
            self._read_event(event, completion.seconds)
        self.so_far()
        if completion.finish_reason is None:
            if completion.streamed:
                raise EndpointError("the stream ended before the reply was finished")
            if not self._has_message:
                raise EndpointError("the reply holds no message")
            completion.faults.add("finish-reason-missing")
        if completion.streamed and not self._framer.done:
            completion.faults.add("done-missing")
        if _is_failure_as_text(completion):
            raise EndpointError(f"the server sent an error as the reply's text: {completion.content[-400:]}")
        if completion.tool_calls and completion.finish_reason == "stop":
            completion.faults.add("calls-finished-as-stop")
        return completion

    def _read_event(self, event: Event, seconds: float) -> None:
        choices = objects(event.get("choices"))
        is_error = event.get("object") == "error" or (
            not choices and ("detail" in event or "message" in event)
        )
        if is_error or event.get("error"):
            code = count(at(event, "error", "code"), 599) or count(event.get("code"), 599)
            raise EndpointError(f"the server sent an error under HTTP 200: {error_message(event)}", code)
        for key, value in event.items():
            if isinstance(value, dict):
                known = self._completion.extras.setdefault(key, {})
                known.update((name, item) for name, item in value.items() if item is not None)
        choice = next((choice for choice in choices if not choice.get("index")), None)
        # A filler chunk may name another model, so only chunks that say something are believed.
        if choice is not None and self._read_choice(choice, seconds):
            self._completion.model = self._completion.model or label(event.get("model"))
        if self._completion.finish_reason and at(event, "usage", "prompt_tokens"):
            self._has_last_usage = True

    def _read_choice(self, choice: dict[str, Any], seconds: float) -> bool:
        finish_reason = label(choice.get("finish_reason"))
        if finish_reason in ("error", "abort"):
            raise EndpointError(f"the server ended the reply with the finish reason '{finish_reason}'")
        self._completion.finish_reason = finish_reason or self._completion.finish_reason
        self._completion.logprobs += objects(at(choice, "logprobs", "content"))
        is_delta = bool(self._framer.streamed) and ("delta" in choice or self._characters > 0)
        message = choice.get("delta" if is_delta else "message")
        if not isinstance(message, dict):
            if not self._framer.streamed:
                raise EndpointError("the reply holds no message")
            return finish_reason is not None
        self._has_message = True
        return self._read_message(message, seconds, is_delta) or finish_reason is not None

    def _read_message(self, message: dict[str, Any], seconds: float, is_delta: bool) -> bool:
        content = _text(message.get("content")) or _text(message.get("refusal"))
        self._content.append(content)
        characters = len(content)
        for name in REASONING_FIELDS:
            if reasoning := _reasoning(message, name):
                self._completion.reasoning_field = self._completion.reasoning_field or name
                self._reasoning.append(reasoning)
                characters += len(reasoning)
                break
        calls = message.get("tool_calls") or []
        if not isinstance(calls, list) or len(objects(calls)) < len(calls):
            raise EndpointError("the reply's tool_calls is not a list of objects")
        characters += sum(self._calls.add(call, streamed=is_delta) for call in calls)
        self._characters += characters
        if self._characters > MAX_TEXT_CHARACTERS:
            raise EndpointError(f"the reply is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
        if characters and is_delta:
            self._completion.arrivals.append(Arrival(seconds, characters, len(content)))
        return characters > 0


def _is_failure_as_text(completion: Completion) -> bool:
    """Some servers catch a failure and write it into the content, with the finish reason `stop`."""
    ending = completion.content[-2000:]
    if count(at(completion.extras, "usage", "completion_tokens")) == 0 and _ERROR_OPENING.match(ending):
        return True
    return _ERROR_NOTICE.search(ending) is not None


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list) or len(objects(content)) < len(content):
        raise EndpointError("the reply's content is not text")
    texts = (part.get("text") for part in content if part.get("type") in ("text", "output_text", None))
    return "".join(text for text in texts if isinstance(text, str))


def _reasoning(message: dict[str, Any], name: str) -> str:
    """Mistral's format has no field for reasoning: it comes as a typed part of the content."""
    value = message.get(name)
    if name != "content":
        return value if isinstance(value, str) else ""
    parts = (part for part in objects(value) if part.get("type") in ("thinking", "reasoning"))
    return "".join(_text(part.get(part["type"]) or part.get("text")) for part in parts)
