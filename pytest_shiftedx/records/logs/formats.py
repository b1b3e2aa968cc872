"""One reader for each format of log. To add a format, write a reader and put it in `READERS`.

A reader takes one record, and yields its transcripts: none, if the record is of another format. It raises
ValueError for one of its own that cannot be replayed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_shiftedx.records.logs.messages import Json, chat_messages, chat_tools, is_message

_REQUEST_FIELDS = ("response_format", "tool_choice", "parallel_tool_calls", "stop", "grammar", "json_schema")
_SHOWN_THOUGHT = re.compile(r'\s*<details type="reasoning".*?</details>\s*', re.DOTALL)


@dataclass(frozen=True)
class Transcript:
    """Messages in OpenAI's chat format, with the logged replies among them."""

    messages: list[Json]
    tools: list[Json] = field(default_factory=list)
    request: Json = field(default_factory=dict)
    first: int = 0
    """The messages before this place were only sent. They may be examples, and are no turns."""
    is_example: bool = False
    """Whether it was written to teach, so that a short last answer is right."""
    is_thinking_off: bool = False

    @property
    def turns(self) -> list[int]:
        """The places at which the assistant answers, or is about to."""
        roles = [message["role"] for message in self.messages] + ["assistant"]
        start = max(self.first, roles.index("user") + 1 if "user" in roles else len(roles))
        return [at for at in range(start, len(roles)) if roles[at] == "assistant" != roles[at - 1]]


def exchange(record: Json) -> Iterator[Transcript]:
    """A request and its response, as `capture` writes them, or a row of OpenAI's batch files."""
    body = (
        record
        if isinstance(record.get("input"), list) and "instruction" not in record
        else record.get("request") or record.get("body")
    )
    body = body.get("body", body) if isinstance(body, dict) else None
    if not isinstance(body, dict) or not body.keys() & {"messages", "input", "prompt"}:
        return
    if body.get("previous_response_id") or body.get("conversation"):
        raise ValueError("its history is kept by the server, and is not in the log")
    if "embeddings" in str(record.get("url")) or not (said := body.get("messages") or body.get("input")):
        raise ValueError("it is no chat request")
    asked = _with_system(body, [{"role": "user", "content": said}] if isinstance(said, str) else said)
    reply = _reply(record.get("response"))
    is_off = (body.get("chat_template_kwargs") or {}).get("enable_thinking") is False
    yield Transcript([*asked, *reply], _tools(body), _request(body), len(asked), is_thinking_off=is_off)


def chat(record: Json) -> Iterator[Transcript]:
    """OpenAI's chat and fine-tuning files."""
    if messages := record.get("messages"):
        reply = _reply(record.get("response"))
        asked = _with_system(record, messages)
        first = len(asked) if reply else 0
        yield Transcript([*asked, *reply], _tools(record), _request(record), first, is_example=not reply)


def alpaca(record: Json) -> Iterator[Transcript]:
    if record.get("instruction") and "output" in record:
        question = "\n\n".join(str(record[key]) for key in ("instruction", "input") if record.get(key))
        earlier = record["history"] if isinstance(record.get("history"), list) else []
        texts = [text for pair in (*earlier, (question, record["output"])) for text in pair]
        said = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        yield Transcript(_with_system(record, said), _tools(record), is_example=True)


def open_webui(record: Json) -> Iterator[Transcript]:
    """Its messages are a tree by id, with a branch for each edit and each reply that was made again."""
    chat = record["chat"] if isinstance(record.get("chat"), dict) else record
    if isinstance(history := chat.get("history"), dict) and isinstance(tree := history.get("messages"), dict):
        for leaf in sorted(tree.keys() - {each.get("parentId") for each in tree.values()}):
            branch: dict[str, Json] = {}
            while leaf in tree and leaf not in branch:
                content = _SHOWN_THOUGHT.sub("", tree[leaf].get("content") or "")
                branch[leaf], leaf = tree[leaf] | {"content": content}, tree[leaf].get("parentId")
            yield Transcript(_with_system(chat.get("params") or {}, list(branch.values())[::-1]))


def trajectory(record: Json) -> Iterator[Transcript]:
    """ShareGPT, and agents' logs: the longest list of messages under any key, or one level further down."""
    holders = [record, *(each for each in record.values() if isinstance(each, dict))]
    found = [
        (value, holder)
        for holder in holders
        for value in holder.values()
        if isinstance(value, list) and value and is_message(value[0])
    ]
    if found:
        said, holder = max(found, key=lambda each: len(each[0]))
        messages = _with_system(record | holder, said)
        is_example = "from" in said[0] and sum(each["role"] == "assistant" for each in messages) == 1
        yield Transcript(messages, _tools(record | holder), is_example=is_example)


READERS: tuple[Callable[[Json], Iterator[Transcript]], ...] = (exchange, open_webui, chat, alpaca, trajectory)
# Formats that have no reader, each with the keys of its records.
UNREAD = {
    "ChatGPT's export": {"mapping", "current_node"},
    "Claude's export": {"chat_messages"},
    "a session of Claude Code": {"sessionId", "type"},
    "a session of Codex": {"timestamp", "type", "payload"},
    "Gemini's format": {"contents"},
    "OpenAI's batch output, which lacks the requests": {"custom_id", "response", "error"},
    "OpenTelemetry's traces": {"resourceSpans"},
    "promptfoo's results": {"evalId", "results"},
}


def transcripts_of(record: Any) -> list[Transcript]:
    """Return none for a record that is in no format of log."""
    record = {"trajectory": record} if isinstance(record, list) else record
    try:
        return (
            next(filter(None, (list(read(record)) for read in READERS)), [])
            if isinstance(record, dict)
            else []
        )
    except (TypeError, AttributeError, KeyError, RecursionError):
        raise ValueError("a field has a type that its format does not allow") from None


def _with_system(holder: Json, said: Any) -> list[Json]:
    system = holder.get("system") or holder.get("system_prompt") or holder.get("instructions")
    messages = chat_messages(said)
    has_own = messages and messages[0]["role"] == "system" and "instructions" not in holder
    return [
        *chat_messages([{"role": "system", "content": system}] if system and not has_own else []),
        *messages,
    ]


def _tools(holder: Json) -> list[Json]:
    return chat_tools(holder.get("tools") or holder.get("functions"))


def _reply(response: Any) -> list[Json]:
    """Return the reply of any of the three APIs. The baseline answers anew, so it may be missing."""
    try:
        response = response.get("body", response)
        said = response.get("output") or [
            response["choices"][0]["message"] if "choices" in response else response
        ]
        return chat_messages([{"role": "assistant"} | each if "type" not in each else each for each in said])[
            -1:
        ]
    except (ValueError, TypeError, AttributeError, LookupError):
        return []


def _request(body: Json) -> Json:
    fields = {key: body[key] for key in _REQUEST_FIELDS if body.get(key) is not None}
    if body.get("stop_sequences"):
        fields["stop"] = body["stop_sequences"]
    if isinstance(choice := fields.get("tool_choice"), dict) and "function" not in choice:
        named = {"type": "function", "function": {"name": choice.get("name")}}
        fields["tool_choice"] = (
            named if "name" in choice else {"any": "required", "none": "none"}.get(choice["type"], "auto")
        )
    holder = body.get("text") or body.get("output_config")
    form = holder.get("format") if isinstance(holder, dict) else None
    if form and form["type"] != "text":
        schema = (
            {"json_schema": {"name": form.get("name", "reply"), "schema": form["schema"]}}
            if "schema" in form
            else {}
        )
        fields["response_format"] = {"type": form["type"]} | schema
    return fields
