"""Delta debugging for requests: finds few messages, tools and words on which two tests both still hold."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Protocol

from pytest_shiftedx.endpoint.messages import Message, Prompt

# The question itself is cut to whole sentences unless it is longer, so that its key still means something.
LONGEST_QUESTION = 300
_SENTENCE = re.compile(r".+?(?:\n+|(?<=[.?!;]) +|\Z)|\n+", re.DOTALL)
_WORD = re.compile(r"\S{1,40}\s*|\s+")


@dataclass(frozen=True)
class Scenario:
    """The request that goes wrong, with those that it takes to make it."""

    prompt: Prompt
    before: list[Prompt] = field(default_factory=list)
    """Sent first, one at a time, so that the cache holds them."""
    beside: dict[int, Prompt] = field(default_factory=dict)
    """In flight together with it, by their numbers from 1. Any of them may be the one that goes wrong."""
    is_fresh: bool = False
    """Whether each try starts with a new word, so that no earlier try is in the cache."""
    stream: bool = True

    @property
    def prompts(self) -> list[Prompt]:
        return [self.prompt, *self.before, *self.beside.values()]

    def changed(self, change: Callable[[Prompt], Prompt]) -> "Scenario":
        before, beside = (
            list(map(change, self.before)),
            {at: change(each) for at, each in self.beside.items()},
        )
        return replace(self, prompt=change(self.prompt), before=before, beside=beside)


class Parts(Protocol):
    """A way of dividing a scenario. What several of its requests share is one part."""

    units: list[Hashable]

    def keeping(self, kept: Set[Hashable]) -> Scenario: ...


def _identity(place: int, message: Message) -> tuple[int, str]:
    return place, json.dumps(message)


class Turns:
    """The other requests, the tools and the messages. A call goes with its result. The last stays."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        others = [("before", at) for at in range(len(scenario.before))] + [
            ("beside", at) for at in scenario.beside
        ]
        tools = [json.dumps(tool) for prompt in scenario.prompts for tool in prompt.tools]
        turns = [
            unit for prompt in scenario.prompts for units in self._units(prompt) for unit in units if unit
        ]
        self.units: list[Hashable] = list(dict.fromkeys([*others, *tools, *turns]))

    @staticmethod
    def _units(prompt: Prompt) -> list[list[Hashable]]:
        """Return each message's units: one for each of its calls, or else one. None always stays."""
        units: list[list[Hashable]] = []
        calls: dict[object, Hashable] = {}
        for place, message in enumerate(prompt.messages):
            own = _identity(place, message)
            made = {call.get("id"): (*own, at) for at, call in enumerate(message.get("tool_calls") or ())}
            calls |= made
            answered = calls.get(message.get("tool_call_id")) if message["role"] == "tool" else None
            units.append(
                [(*own, at) for at in range(len(message["tool_calls"]))] if made else [answered or own]
            )
        return [[None if unit in units[-1] else unit for unit in each] for each in units]

    def keeping(self, kept: Set[Hashable]) -> Scenario:
        def cut(prompt: Prompt) -> Prompt:
            messages = []
            for message, units in zip(prompt.messages, self._units(prompt), strict=True):
                stays = [unit is None or unit in kept for unit in units]
                calls = [
                    call
                    for call, is_kept in zip(message.get("tool_calls") or (), stays, strict=False)
                    if is_kept
                ]
                messages += [message | {"tool_calls": calls} if calls else message] * any(stays)
            tools = [tool for tool in prompt.tools if json.dumps(tool) in kept]
            request = {key: value for key, value in prompt.request.items() if tools or "tool" not in key}
            return replace(prompt, messages=messages, tools=tools, request=request)

        whole = self._scenario
        before = [each for at, each in enumerate(whole.before) if ("before", at) in kept]
        beside = {at: each for at, each in whole.beside.items() if ("beside", at) in kept}
        return replace(whole, before=before, beside=beside).changed(cut)


class Texts:
    """The sentences, or the words, of each message. One that loses them all keeps its first."""

    def __init__(self, scenario: Scenario, by_word: bool) -> None:
        self._scenario = scenario
        texts = (each.get("content") for prompt in scenario.prompts for each in prompt.messages)
        asked = [each.get("content") for each in scenario.prompt.messages if each["role"] == "user"][-1:]
        self._pieces = {
            text: (_WORD if by_word else _SENTENCE).findall(text)
            for text in texts
            if isinstance(text, str) and not (by_word and text in asked and len(text) <= LONGEST_QUESTION)
        }
        self.units: list[Hashable] = [
            (text, at)
            for text, pieces in self._pieces.items()
            if len(pieces) > 1
            for at in range(len(pieces))
        ]

    def keeping(self, kept: Set[Hashable]) -> Scenario:
        def cut(message: Message) -> Message:
            text = message.get("content")
            if not isinstance(text, str) or len(pieces := self._pieces.get(text, [])) < 2:
                return message
            left = [piece for at, piece in enumerate(pieces) if (text, at) in kept]
            return (
                message
                if len(left) == len(pieces)
                else message | {"content": "".join(left or pieces[:1]).strip()}
            )

        return self._scenario.changed(
            lambda prompt: replace(prompt, messages=list(map(cut, prompt.messages)))
        )


DIVISIONS: list[Callable[[Scenario], Parts]] = [
    Turns,
    lambda scenario: Texts(scenario, by_word=False),
    lambda scenario: Texts(scenario, by_word=True),
]


class Test(Protocol):
    """What one deployment must go on doing."""

    def holds(self, scenario: Scenario) -> bool: ...

    def holds_again(self, scenario: Scenario) -> bool: ...

    def allowance(self) -> Callable[[], bool]:
        """Begin a batch of tries. Return a function that says whether it may have one more."""


def shrink(parts: Parts, tests: Sequence[Test]) -> Scenario | None:
    """Return a smaller scenario for which all the tests hold, as they do for the whole.

    Each test in its turn adds what it needs to what the others need, so that servers are seldom swapped.
    """
    kept, agreed = set[Hashable](), 0
    for test in cycle(tests):
        more = _needed(parts, kept, test)
        kept.update(more)
        if len(kept) == len(parts.units) or not test.holds_again(parts.keeping(kept)):
            return None
        if (agreed := 1 if more else agreed + 1) == len(tests):
            break
    return parts.keeping(kept)


def _needed(parts: Parts, kept: Set[Hashable], test: Test) -> list[Hashable]:
    """Return few units with which the test holds, beside those that are kept."""
    rest, may_try = [each for each in parts.units if each not in kept], test.allowance()
    if not may_try():
        return rest
    if test.holds(parts.keeping(kept)):
        return []
    size = len(rest)
    while size > 1:
        size = (size + 1) // 2
        for chunk in list(_chunks(rest, size)):
            fewer = [each for each in rest if each not in chunk]
            if not may_try():
                return rest
            if fewer and test.holds(parts.keeping({*kept, *fewer})):
                rest = fewer
    return rest


def _chunks(units: Sequence[Hashable], size: int) -> Iterator[set[Hashable]]:
    return (set(units[start : start + size]) for start in range(0, len(units), size))
