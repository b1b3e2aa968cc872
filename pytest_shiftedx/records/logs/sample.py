"""Indexes the turns of a log of any size, and draws a fair sample of them.

Only a small index stays in memory. The transcripts wait in a temporary file that has no name.
"""

import hashlib
import json
import re
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_shiftedx.records.base import grouped
from pytest_shiftedx.records.custom_cases import SHORT_REPLY, CustomCase, is_small_talk
from pytest_shiftedx.records.files import explained
from pytest_shiftedx.records.logs.formats import Transcript
from pytest_shiftedx.records.logs.messages import Json
from pytest_shiftedx.records.traffic import (
    ANSWER,
    LEAST_REPLY_TOKENS,
    MOST_REPLY_TOKENS,
    PROSE,
    UNANSWERED,
    LoggedConversation,
    LoggedTurn,
)

SAMPLE_TURNS = 200
# Prose cannot clear a candidate, so it gets this share of a sample, unless other turns are lacking.
PROSE_SHARE = 0.2
FEWEST_OF_A_TOOL = 5
MOST_SAMPLE_BYTES = 32 << 20
# Many conversations open with one short message, such as a greeting.
GREETING_BYTES = 64
_GRADABLE = re.compile(r'\A\s*(?:```\w*\s*)?[{\[]|tool_call|"arguments"|\\boxed|(?i:answer)\W{0,3}:')
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(slots=True)
class _Entry:
    """One transcript."""

    offset: int
    beginnings: list[str]
    """A hash of what was said before each of the assistant's turns, the system message aside."""
    group: str | None
    is_greeting: bool = False
    name: str = ""


@dataclass(slots=True)
class _Turn:
    id: str
    entry: _Entry
    at: int
    family: str
    size: int
    reply_size: int
    critical: bool = False


@dataclass
class Log:
    _turns: dict[str, _Turn] = field(default_factory=dict)
    """By a hash of the request, so that a turn which is logged again counts once."""
    _named: set[str | None] = field(default_factory=set)
    _entries: list[_Entry] = field(default_factory=list)
    _called: dict[bytes, dict[str, Json]] = field(default_factory=dict)
    """For each system message, the schemas of the tools that were called and not defined."""

    @cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile()  # noqa: SIM115  it lives as long as the log
        weakref.finalize(self, file.close)
        return file

    def add(self, transcript: Transcript, group: str | None = None, case: CustomCase | None = None) -> None:
        """`case` is the user's own row that it stands for, which names its turn."""
        messages, places = transcript.messages, set(transcript.turns)
        head, lines = _encoded([transcript.tools, transcript.request]), list(map(_encoded, messages))
        request, said = hashlib.sha256(head), hashlib.sha256()
        entry, size, spoken = _Entry(self._file.tell(), [], group), len(head), 0
        new: dict[str, _Turn] = {}
        for at, (message, line) in enumerate(zip([*messages, {}], [*lines, b""], strict=True)):
            if at in places or (
                spoken and message.get("role") == "assistant" and at < max(places, default=0)
            ):
                entry.beginnings.append(said.hexdigest()[:10])
                entry.is_greeting = spoken < GREETING_BYTES
            if at in places and (name := f"turn-{request.hexdigest()[:12]}") not in self._turns:
                turn = new[name] = _Turn(name, entry, at, _family(message), size, len(line))
                if case and at == max(places) and case.id not in self._named:
                    self._named.add(case.id)
                    turn.id, turn.family, turn.critical = (
                        str(case.id),
                        case.family or turn.family,
                        case.critical,
                    )
            request.update(line)
            size += len(line)
            if message.get("role") not in ("system", "developer"):
                said.update(_encoded(message.get("content") or ""))
                spoken += len(line)
        if not new:
            return
        with explained(Path(tempfile.gettempdir()), "written"):
            self._file.write(b"[%b,[%b]]\n" % (head, b",".join(lines)))
        entry.name = next(iter(new)).removeprefix("turn-")
        self._turns |= new
        self._entries.append(entry)
        for call in (
            () if transcript.tools else (call for each in messages for call in each.get("tool_calls", ()))
        ):
            _learn(self._called.setdefault(_application(messages), {}), call["function"])

    @property
    def turns(self) -> int:
        return len(self._turns)

    @property
    def derived_tools(self) -> list[str]:
        return sorted({name for tools in self._called.values() for name in tools})

    @cached_property
    def conversations(self) -> dict[str, list[_Turn]]:
        """A transcript that begins as a whole other one does is part of that one's conversation."""
        ends: dict[str, _Entry] = {}
        for entry in sorted(self._entries, key=lambda entry: len(entry.beginnings)):
            before = next((ends[each] for each in reversed(entry.beginnings) if each in ends), None)
            # Two openings with the same words differ in their system messages, which may hold the task.
            before = before if len(entry.beginnings) > 1 else None
            entry.group = entry.group or (before.group if before else f"conversation-{entry.name}")
            if before and before.is_greeting and len(before.beginnings) < len(entry.beginnings):
                del ends[before.beginnings[-1]]
            ends.setdefault(entry.beginnings[-1], entry)
        return grouped(self._turns.values(), lambda turn: str(turn.entry.group))

    def gradable(self) -> tuple[int, int]:
        """Return how many turns have a logged reply that is no prose, and in how many conversations."""
        counts = [sum(turn.family != PROSE for turn in turns) for turns in self.conversations.values()]
        return sum(counts), sum(map(bool, counts))

    def sample(
        self, earlier: Sequence[LoggedConversation] = (), size: int = SAMPLE_TURNS
    ) -> list[LoggedConversation]:
        """Draw so many turns. Those of an earlier sample that are still in the log stay as they were."""
        known = {turn.id: turn for turn in self._turns.values()}

        def is_unchanged(turn: LoggedTurn) -> bool:
            """Only an id that is a hash shows that. A turn that the user has named is drawn again."""
            return turn.id in self._turns and turn.id in known

        kept = [each for each in earlier if all(map(is_unchanged, each.turns))]
        chosen = {turn.id: known[turn.id] for each in kept for turn in each.turns}
        room, new = MOST_SAMPLE_BYTES - sum(turn.size for turn in chosen.values()), []
        for turn in self._in_order(size):
            if turn.id not in chosen and (turn.critical or (len(chosen) < size and turn.size <= room)):
                chosen[turn.id], room = turn, room - turn.size
                new.append(turn)
        drawn = map(self._conversation, grouped(new, lambda turn: turn.entry.offset).values())
        return [*kept, *sorted(drawn, key=lambda each: (each.group, each.turns[0].at, each.turns[0].id))]

    def _in_order(self, size: int) -> Iterator[_Turn]:
        """Yield a few turns of each tool, and then a turn of each conversation before a second of any."""
        ranked = [
            (rank, group, turn.id, turn)
            for group, turns in self.conversations.items()
            for kind in grouped(turns, lambda turn: turn.family == PROSE).values()
            for rank, turn in enumerate(sorted(kind, key=lambda turn: turn.id))
        ]
        turns = [each[-1] for each in sorted(ranked, key=lambda each: each[:-1])]
        prose = [turn for turn in turns if turn.family == PROSE]
        others = [turn for turn in turns if turn.family != PROSE]
        places = Counter[str]()
        firsts = [(places.update([turn.family]) or places[turn.family], turn) for turn in others]
        few = sorted((each for each in firsts if each[0] <= FEWEST_OF_A_TOOL), key=lambda each: each[0])
        yield from (turn for turn in turns if turn.critical)
        yield from (turn for _, turn in few[: size // 2])
        # Prose is spread among the others, since the sample may run out of bytes before it is full.
        step = round(1 / PROSE_SHARE) - 1
        for place in range(max(len(prose), len(others))):
            yield from others[place * step : (place + 1) * step]
            yield from prose[place : place + 1]

    def _conversation(self, turns: list[_Turn]) -> LoggedConversation:
        turns = sorted(turns, key=lambda turn: turn.at)
        self._file.seek(turns[0].entry.offset)
        (tools, request), messages = json.loads(self._file.readline())
        derived = sorted(self._called.get(_application(messages), {}).items())
        return LoggedConversation(
            group=str(turns[0].entry.group),
            messages=messages[: turns[-1].at],
            tools=tools or [{"type": "function", "function": _defined(*each)} for each in derived],
            request=request,
            turns=[
                LoggedTurn(
                    id=turn.id,
                    at=turn.at,
                    family=turn.family,
                    critical=turn.critical,
                    reply_tokens=min(max(turn.reply_size, LEAST_REPLY_TOKENS), MOST_REPLY_TOKENS),
                )
                for turn in turns
            ],
        )


def _encoded(value: Any) -> bytes:
    """A log may hold half of a surrogate pair, which no request can."""
    return _ENCODER.encode(value).encode(errors="replace")


def _application(messages: list[Json]) -> bytes:
    return hashlib.sha256(
        _encoded(messages[0]["content"] if messages[0]["role"] == "system" else "")
    ).digest()


def _family(reply: Json) -> str:
    if calls := reply.get("tool_calls"):
        return re.sub(r"[^\w.-]", "_", calls[0]["function"]["name"][:100]) + "()"
    if not (text := str(reply.get("content") or "").strip()):
        return UNANSWERED
    is_label = SHORT_REPLY.fullmatch(text) and not (" " in text and is_small_talk(text))
    return ANSWER if is_label or _GRADABLE.search(text) else PROSE


def _learn(tools: dict[str, Json], function: Json) -> None:
    """Count a call, and the types of its arguments."""
    seen = tools.setdefault(function["name"], {"calls": 0, "arguments": {}})
    with suppress(ValueError, AttributeError, RecursionError):
        for name, value in json.loads(function["arguments"]).items():
            seen["arguments"].setdefault(name, Counter())[_TYPES.get(type(value), "null")] += 1
        seen["calls"] += 1


def _defined(name: str, seen: Json) -> Json:
    """An argument is required if every call has it, and has a type if they all agree."""
    arguments: dict[str, Counter[str]] = seen["arguments"]
    properties = {key: {"type": min(types)} if len(types) == 1 else {} for key, types in arguments.items()}
    required = [key for key, types in arguments.items() if types.total() == seen["calls"]]
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": name.replace("_", " "), "parameters": parameters}
