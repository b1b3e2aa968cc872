"""One of the user's own cases. `case_files` reads them from a file."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from string import ascii_uppercase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from pytest_shiftedx.records.base import OpenRecord, fingerprint
from pytest_shiftedx.records.entries import Filled
from pytest_shiftedx.text import excerpt

MAX_CASES = 100_000
MAX_ID_LENGTH = 200
ROLES = ("system", "developer", "user", "assistant", "tool")

# A longer reply has too many right wordings to be a key.
SHORT_REPLY = re.compile(r"(?=.{1,60}\Z)\S+(?: \S+){0,5}")

_SMALL_TALK = re.compile(
    r"(?i)[!?\uff01\uff1f]\W*(?:\Z|\s)|^(?:(?:i|you|we)[ '\u2019]|(?:hello|hi|hey|thanks?|sorry|sure|okay|ok"
    r"|good ?bye|bye|of course|got it|no problem|understood|done|great|certainly)\b)"
)

Call = tuple[str, dict[str, Any]]
Match = Literal["exact", "number", "choice", "contains", "regex", "json", "tool-call"]
MatchName = Annotated[
    Match,
    BeforeValidator(
        lambda name: re.sub("[ _]", "-", name.strip().lower()) if isinstance(name, str) else name
    ),
]
_NUMBER = re.compile(
    r"([-+]?)[$\u20ac\u00a3]?((?:[1-9][0-9]{0,2}(?:[, \u00a0\u202f][0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
    r"(e[-+]?[0-9]{1,3})?(?:/([1-9][0-9]*))? ?%?"
)

# No leading zero, sign of a telephone number, exponent or slash, and fewer digits than a card number.
_PLAIN_NUMBER = re.compile(
    r"[-\u2212]?[$\u20ac\u00a3]?(?:0|[1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)? ?%?"
)


def _is_plain_number(key: str, question: str) -> bool:
    """Only the question tells the version 3.10 from the price, and without a hint it is the version."""
    if re.fullmatch(r"[0-9]+\.[0-9]+", key) and re.search(r"(?i)\b(?:version|release)\b", question):
        return False
    if re.fullmatch(r"[1-9][0-9]?\.[1-4]0", key):
        return bool(re.search(r"(?i)[$\u20ac\u00a3]|\b(?:how m|price|cost|total|decimal|round)", question))
    return bool(_PLAIN_NUMBER.fullmatch(key))


def is_small_talk(reply: str) -> bool:
    """Whether a short reply is a greeting, a question or the like, and so no answer."""
    return bool(_SMALL_TALK.search(reply))


def number_in(text: str) -> Decimal | None:
    """Return the value of a text that is one number and no more, such as `$1,200.50` or `1/2`."""
    found = _NUMBER.fullmatch(text.strip().lower().replace("\u2212", "-"))
    if found is None:
        return None
    value = Decimal(found[1] + re.sub(r"[^0-9.]", "", found[2]) + (found[3] or ""))
    return value / Decimal(found[4]) if found[4] else value


def calls_in(text: str) -> list[Call]:
    """Read one call or a list of them, each as `{"name", "arguments"}` or in OpenAI's form."""
    calls, value = [], json.loads(text)
    for call in value if isinstance(value, list) else [value]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ValueError('a call is {"name": ..., "arguments": {...}}')
        if unknown := function.keys() - {"name", "arguments", "id", "type"}:
            raise ValueError(f"a call has name and arguments, not {excerpt(min(unknown))}")
        arguments = function.get("arguments", {})
        if not isinstance(
            arguments := json.loads(arguments) if isinstance(arguments, str) else arguments, dict
        ):
            raise ValueError("the arguments of a call are a JSON object")
        calls.append((function["name"], arguments))
    return calls


def is_json_container(item: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(item, str) and isinstance(json.loads(item), dict | list)
    return False


class CustomCase(OpenRecord):
    """A question or a conversation, and what a right reply is. Other keys are the user's own business."""

    id: Filled | None = None
    """Made from the case's content, unless it is given."""
    prompt: Filled | None = None
    """The user's last message."""
    expected: Annotated[
        Filled | Annotated[list[Filled], Field(min_length=1)] | None,
        BeforeValidator(lambda value: value, json_schema_input_type=Any),
    ] = None
    """The right answer, or a list of those that are accepted. A case without one is replayed."""
    system: Filled | None = None
    messages: list[dict[str, Any]] = []
    """Earlier turns in OpenAI's format."""
    tools: list[dict[str, Any]] = []
    choices: list[Filled] = Field(default=[], max_length=len(ascii_uppercase))
    match: MatchName = "exact"
    """If it is not given, a key that is plainly a number, a choice's letter or JSON is graded as one."""
    critical: bool = False
    family: Filled | None = None
    group: Filled | None = None

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Keeps the hash of a workload whose cases have only an id, a prompt and an answer."""
        fields = CustomCase.model_fields
        kept = {key: value for key, value in dump(self).items() if value != fields[key].default}
        return kept | {"match": "exact"} if self.graded_as == "exact" != self.plain_kind else kept

    @model_validator(mode="before")
    @classmethod
    def _expected_as_text(cls, fields: Any) -> Any:
        """Hold an expected JSON value or call as text. Only a list of such texts is several answers."""
        if not isinstance(fields, dict) or isinstance(expected := fields.get("expected"), str | None):
            return fields
        match = re.sub("[ _]", "-", str(fields.get("match")).strip().lower())
        items = expected if isinstance(expected, list) else []
        if match not in ("json", "tool-call"):
            if any(isinstance(each, dict | list | None) for each in items or [expected]):
                raise ValueError(
                    "expected: must be a text or a list of texts, unless match is json or tool-call"
                )
            return fields
        if items and all(map(is_json_container, items)):
            return fields
        several = match == "tool-call" and items and all(isinstance(each, list) for each in items)
        values = items if several else [expected]
        texts = [json.dumps(each, ensure_ascii=False, sort_keys=True) for each in values]
        return fields | {"expected": texts}

    @field_validator("expected", mode="before")
    @classmethod
    def _is_not_blank(cls, expected: Any) -> Any:
        if any(
            isinstance(each, str) and not each.strip()
            for each in (expected if isinstance(expected, list) else [expected])
        ):
            raise ValueError("is empty")
        return expected

    @field_validator("id", "family", "group")
    @classmethod
    def _fits_a_node_id(cls, name: str | None) -> str | None:
        if name and (len(name := name.strip()) > MAX_ID_LENGTH or not name.isprintable()):
            raise ValueError(f"must be one line of at most {MAX_ID_LENGTH} printable characters")
        return name

    @field_validator("messages")
    @classmethod
    def _in_wire_form(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for number, message in enumerate(messages, 1):
            if message.get("role") not in ROLES:
                raise ValueError(f"message {number} needs a role: one of {', '.join(ROLES)}")
            if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
                raise ValueError(f"message {number} needs text as its content")
        return [
            each | {"tool_calls": list(_wire_calls(each["tool_calls"]))} if each.get("tool_calls") else each
            for each in messages
        ]

    @field_validator("tools")
    @classmethod
    def _as_functions(cls, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        functions = [
            tool.get("function", {key: tool[key] for key in tool if key != "type"}) for tool in tools
        ]
        for number, function in enumerate(functions, 1):
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise ValueError(f"tool {number} needs a name")
            if "input_schema" in function:
                raise ValueError(f"tool {number} has input_schema, which OpenAI's format calls parameters")
        return [{"type": "function", "function": function} for function in functions]

    @model_validator(mode="after")
    def _can_be_asked_and_graded(self) -> Self:
        if self.prompt is None and not self.messages:
            raise ValueError("has neither a prompt nor messages")
        if len(self.choices) == 1:
            raise ValueError("choices: must be two or more")
        for answer in self.accepted:
            try:
                self._check(answer)
            except (ValueError, re.error, RecursionError, OverflowError) as error:
                raise ValueError(
                    f"expected: {excerpt(answer, 60)!r} does not suit match {self.match}: {error}"
                ) from None
        content = [self.conversation, self.tools, self.choices, self.accepted]
        self.id = self.id or f"case-{fingerprint(content)[:10]}"
        return self

    def _check(self, answer: str) -> None:
        if self.match == "number" and number_in(answer) is None:
            raise ValueError("write one number with a decimal point, such as 1200.5")
        if self.match == "choice" and answer.strip().upper() not in self.lettered_choices:
            raise ValueError(f"write one of the letters {', '.join(self.lettered_choices)}")
        if self.match == "regex":
            re.compile(answer)
        if self.match == "json":
            json.loads(answer)
        if self.match == "tool-call":
            offered = [tool["function"]["name"] for tool in self.tools]
            if not offered:
                raise ValueError("the case offers no tools")
            if unknown := [name for name, _ in calls_in(answer) if name not in offered]:
                raise ValueError(f"the case offers no tool {excerpt(unknown[0])}")

    @property
    def accepted(self) -> list[str]:
        return [self.expected] if isinstance(self.expected, str) else self.expected or []

    @property
    def graded_as(self) -> Match:
        """Unlike `match`, this bears on neither the request nor the case's hash."""
        return self.match if "match" in self.model_fields_set else self.plain_kind

    @cached_property
    def plain_kind(self) -> Match:
        if not (keys := [each.strip() for each in self.accepted]):
            return "exact"
        question = str(self.conversation[-1].get("content"))
        if all(_is_plain_number(key, question) for key in keys):
            return "number"
        if all(key.startswith(("{", "[")) and is_json_container(key) for key in keys):
            return "json"
        is_choice = len(keys[0]) == 1 and {"A", "B", *keys} <= set(re.findall(r"\b([A-J])[.):] ", question))
        return "choice" if is_choice else "exact"

    @property
    def as_written(self) -> bool:
        """Whether we add no instruction: the case is an application's, or says itself how to reply."""
        return bool(self.system or self.messages or self.tools) or self.match not in (
            "exact",
            "number",
            "choice",
        )

    @property
    def lettered_choices(self) -> dict[str, str]:
        """Each choice under its letter. A prompt that lists its own choices may use A to J."""
        return dict(zip(ascii_uppercase, self.choices or [""] * 10, strict=False))

    @property
    def conversation(self) -> list[dict[str, Any]]:
        """The messages as the user wrote them: `system`, `messages`, and `prompt` with its choices."""
        choices = self.lettered_choices if self.choices else {}
        listed = "".join(f"\n{letter}. {text}" for letter, text in choices.items() if text)
        return [
            *([{"role": "system", "content": self.system}] if self.system else []),
            *self.messages,
            *([{"role": "user", "content": self.prompt + listed}] if self.prompt else []),
        ]


def _wire_calls(calls: Any) -> Iterator[dict[str, Any]]:
    """Servers want a call's arguments as JSON text, which is awkward to type inside JSON."""
    for call in calls if isinstance(calls, list) else [None]:
        if not (isinstance(call, dict) and isinstance(function := call.get("function"), dict)):
            raise ValueError(
                'tool_calls is a list of {"id": ..., "function": {"name": ..., "arguments": ...}}'
            )
        if isinstance(arguments := function.get("arguments"), dict):
            function = function | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        yield call | {"type": call.get("type", "function"), "function": function}
