"""Sees the faults that any reply can have, whatever its case's key says. A faulty reply scores zero.

What the prompt itself holds or asks for is no fault: a model may be told to copy a tag, or to repeat a line.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

from pytest_shiftedx.endpoint.http.assembly import Completion
from pytest_shiftedx.endpoint.messages import Prompt, Reply, leaked_call
from pytest_shiftedx.endpoint.reasoning import split_thinking
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.records.row import CALL_FAULTS, FAULTS, Fault, ToolCall

# A loop is one piece of text, so many times in a row, over so many characters. Tables, code and numbers
# repeat themselves rightly, so they get far longer.
FEWEST_REPEATS = 4
LONGEST_PIECE = 2000
PROSE_LOOP, STRUCTURED_LOOP, LETTER_LOOP = 600, 6000, 120
# A list may go round and round the same items while its numbers count on.
NUMBERED_LOOP = 1000
_ITEM_NUMBER = re.compile(r"(?m)^ {0,8}\d{1,4}[.)] ")
# A reply that makes one and the same call so many times loops too.
SAME_CALLS = 6
_STRUCTURE = re.compile(r"[|{}\[\]<>=;\t]|\w\(|\n {2}|\n *[-*+] ")
_NO_STRUCTURE = re.compile(
    r'\}\s*\{\s*"|\A\d*\n\d\d+\n\d*\Z'
    r"|\n[A-Z](?:[^\s|{}=]* ){6}[^\n|{}=]*[.?!]\n|\n[\u3040-\u9fff][^\n|{}]{12,}\u3002\n"  # a sentence a line
)
_ASKS_TO_REPEAT = re.compile(r"(?i)\b(?:\d{2,}|\w+ty|hundred|thousand) times\b|\brepeat\b")
_COUNTS = dict(zip(("six", "seven", "eight", "nine", "ten", "eleven", "twelve"), count(6))) | {"twenty": 20}
_SO_MANY_TIMES = re.compile(
    rf"(?i)\b(\d{{1,2}}|{'|'.join(_COUNTS)}) (?:times|dice|rolls|calls|tosses|flips)\b"
)

_TEMPLATE_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581:.-]{1,40}[|\uff5c]?>|<\w{1,20}\|>|\[\|\w{1,20}\|\]|<</?SYS>>"
    r"|</?(?:start_of_turn|end_of_turn|tool_call|tool_response|unused\d+|seed:\w+)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\]|\[PAD\d+\]"
    r"|<(?:bos|eos|unk|pad)>|</s>"
)
_END_OF_TURN = re.compile(r"<[^<>\s]*(?:end|eo[st])[^<>\s]*>")
_BROKEN_CHARACTERS = re.compile(
    r"[\ufffd\x00-\x08\x0e-\x1a\x1c-\x1f]"
    r"|[\xc2\xc3][\x80-\xbf]|\xe2[\x80\u20ac]|\xf0[\x9f\u0178]|[\xe3-\xe9][\x80-\x9f]"  # UTF-8 read as Latin
    r"|<0x[0-9A-F]{2}>|(?<=[a-z])[\u0120\u2581](?=[a-z])"  # a tokenizer's own spelling of bytes and spaces
)
# Random tokens join many scripts within words. These are the ones that never rightly share a word.
_SCRIPTS = ("LATIN", "CYRILLIC", "ARABIC", "HEBREW", "THAI", "DEVANAGARI", "CJK", "HANGUL")
MIXED_WORDS, MIXED_SCRIPTS = 4, 4


def faults_of(reply: Reply, prompt: Prompt) -> list[Fault]:
    # A prompt that sets its own budget may want only the start of a reply.
    is_cut_on_purpose = "max_tokens" in prompt.request and prompt.exact_tokens is None
    text = reply.content.rstrip("\ufffd") if reply.truncated else reply.content
    found = set(_text_faults(text, [reply.reasoning or ""], reply.tool_calls, prompt))
    if reply.truncated and not is_cut_on_purpose:
        found.add("no-stop")
    if prompt.tools and leaked_call(text) and not leaked_call(_said(prompt)):
        found = found - {"template-token"} | {"call-as-text"}
    whole_calls = reply.tool_calls[:-1] if reply.truncated else reply.tool_calls
    if prompt.tools and not all(_fits(call, prompt.tools) for call in whole_calls):
        found.add("call-off-schema")
    return [fault for fault in FAULTS if fault in found]


def is_broken(so_far: Completion, prompt: Prompt) -> bool:
    """Whether a reply that is still being written has a fault that nothing after it can mend."""
    thought, answer, start = split_thinking(so_far.content)
    found = set(_text_faults(answer.rstrip("\ufffd"), [thought, so_far.reasoning], so_far.tool_calls, prompt))
    # Until a thought is closed, this text may be one that the template opened.
    is_answer = start or so_far.reasoning or _END_OF_TURN.search(answer)
    return bool(found - {"template-token"} or (found and is_answer and not leaked_call(answer)))


def _text_faults(
    answer: str, thoughts: Iterable[str], calls: Sequence[ToolCall], prompt: Prompt
) -> Iterable[Fault]:
    """In a thought or in a call's arguments, a model may well mention a tag."""
    if len(calls) >= SAME_CALLS and _repeats_a_call(calls, prompt):
        yield "loop"
    for text in filter(None, (answer, *thoughts, *(call.arguments for call in calls))):
        if _loops(text, prompt) or _list_loops(text, prompt):
            yield "loop"
        if _is_new(_BROKEN_CHARACTERS, text, prompt) or _mixes_scripts(text, prompt):
            yield "garbage"
    if _is_new(_TEMPLATE_TOKEN, re.sub(r"`[^`\n]{1,80}`|<s>.*?</s>", "", answer), prompt):
        yield "template-token"


def scored(grade: Grade, faults: Iterable[Fault]) -> Grade:
    """Return the grade of a reply that has these faults."""
    named = [each for each in faults if grade or each not in CALL_FAULTS]  # a grader says more of a call
    if not named:
        return grade
    if named == ["no-stop"]:
        return (
            replace(grade, outcome="truncated", reason=f"the reply {FAULTS['no-stop']}") if grade else grade
        )
    reason = f"the reply {' and '.join(FAULTS[each] for each in named)}"
    return replace(
        grade, outcome="wrong" if grade.outcome in ("pass", "wrong") else "unparsed", reason=reason
    )


def _said(prompt: Prompt) -> str:
    contents = (message.get("content") or "" for message in prompt.messages)
    return "\n".join(
        each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in contents
    )


def _is_new(pattern: re.Pattern[str], text: str, prompt: Prompt) -> bool:
    found = set(pattern.findall(text))
    return bool(found) and bool(found - set(pattern.findall(_said(prompt))))


def _loops(text: str, prompt: Prompt) -> bool:
    for piece, length in _repetitions(text):
        is_in_code = text.count("```", 0, text.find(piece * FEWEST_REPEATS)) % 2
        least = STRUCTURED_LOOP if is_in_code or _is_structured(piece * 2) else PROSE_LOOP
        least = LETTER_LOOP if len(piece) == 1 and least == PROSE_LOOP else least
        if length >= least and not _is_asked_for(piece, _said(prompt)):
            return True
    return False


def _list_loops(text: str, prompt: Prompt) -> bool:
    """Items that are all alike may be right, and so may a stretch that is no longer than the prompt."""
    items, numbered = _ITEM_NUMBER.subn("\v", text)
    return numbered >= FEWEST_REPEATS and any(
        length >= max(NUMBERED_LOOP, len(_said(prompt))) and not _is_asked_for(piece, _said(prompt))
        for piece, length in _repetitions(items)
        if piece.count("\v") > 1
    )


def _repeats_a_call(calls: Sequence[ToolCall], prompt: Prompt) -> bool:
    """A prompt may ask for one call many times, as for rolls of a die, and then names that number."""
    most = max(Counter((call.name, call.arguments) for call in calls).values())
    asked = (_COUNTS.get(each.casefold()) or int(each) for each in _SO_MANY_TIMES.findall(_said(prompt)))
    return most >= SAME_CALLS and most > max(asked, default=0)


def _is_structured(text: str) -> bool:
    """Whether the text is a table, a list, code or numbers. One answer after another is none."""
    has_letters = re.search(r"[^\W\d_]|[!?@]", text)
    return bool(not has_letters or _STRUCTURE.search(text)) and not _NO_STRUCTURE.search(text)


def _repetitions(text: str) -> Iterable[tuple[str, int]]:
    """Yield each piece that the text holds many times in a row, and the length of that stretch."""
    start = 0
    while start + LETTER_LOOP // 2 <= len(text):
        # What lies here comes again one piece later, if this is the inside of a loop.
        again = text.find(text[start : start + 48], start + 1, start + LONGEST_PIECE + 48)
        if again < 0:
            start += LETTER_LOOP // 2
            continue
        size, first, end = again - start, start, again
        while text[end : end + size] == text[start:again]:
            end += size
        while first >= size and text[first - size : first] == text[start:again]:
            first -= size
        is_repeated = end - first >= FEWEST_REPEATS * size
        if is_repeated:
            yield text[start:again], end - first
        start = max(end if is_repeated else 0, start + LETTER_LOOP // 2)


def _is_asked_for(piece: str, said: str) -> bool:
    words, told = (set(re.findall(r"\w+", each.casefold())) for each in (piece * 3, said))
    is_named = bool(words & told) and len(words - told) <= 2  # the piece starts anywhere in a word
    return piece * FEWEST_REPEATS in said or bool(
        _ASKS_TO_REPEAT.search(said) and (is_named or len(piece) < 3)
    )


def _mixes_scripts(text: str, prompt: Prompt) -> bool:
    def is_mixed(text: str) -> bool:
        words = () if text.isascii() else re.findall(r"[^\W\d_]+", text)
        mixed = [found for word in words if len(found := {*map(_script, word)} - {None}) > 1]
        return len(mixed) >= MIXED_WORDS and len(set[str | None]().union(*mixed)) >= MIXED_SCRIPTS

    return is_mixed(text) and not is_mixed(_said(prompt))


@lru_cache(maxsize=4096)
def _script(letter: str) -> str | None:
    return next(filter(unicodedata.name(letter, "").startswith, _SCRIPTS), None)


def _fits(call: ToolCall, tools: list[dict[str, Any]]) -> bool:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    offered = {each["function"].get("name"): each["function"] for each in tools if "function" in each}
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return False
    if call.name not in offered or not isinstance(arguments, dict):
        return False
    # A schema that cannot be applied is not the model's fault. An empty registry fetches no reference.
    with suppress(Exception):
        schema = offered[call.name].get("parameters") or {}
        return bool(Draft202012Validator(schema, registry=Registry()).is_valid(arguments))
    return True
