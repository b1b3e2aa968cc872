"""Finds what a reply marks as its answer, and tells a change of mind from a hedge.

Nothing here depends on what kind of answer is wanted. The words are English, but for a few labels.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from pytest_shiftedx.grading.json_text import fold, object_spans, without_latex

MAX_ANSWER_LENGTH = 2000
_LEAD_IN_LENGTH = 200

SENTENCE_END = re.compile(r"[.!?](?:[*_\"')]{0,4}+)(?:\s++|\Z)|[\n\u3002\u0964]\s*+")
# Words that offer an answer as a mere possibility.
DOUBT = re.compile(
    r"\b(?:either|alternat\w++|another (?:\w++ )?(?:answer|option|possibility|way|version|approach|solution)"
    r"|otherwise|maybe|perhaps|possibly|possible (?:answer|that)|(?:may|might|could)(?: also| well)? be"
    r"|guess|candidates?|unsure|not sure)\b|\A\W*+or\b|\bor\W*+\Z",
    re.IGNORECASE,
)
# The group is set where the words withdraw what came before, and do not merely question it.
SECOND_THOUGHT = re.compile(
    r"\b(?P<withdrawn>(?<!if )(?<!unless )I(?:'ve| have)? (?:made an? (?:\w++ )?(?:mistake|error)|was wrong"
    r"|miscalculated|misread|miscounted)|my (?:mistake|bad)|scratch that|wait\W{1,3}no|no\W{1,3}wait"
    r"|I meant|correction(?=\W{0,2}:)"
    r"|(?<!if )(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)))\b"
    r"|(?:(?<![\w,] )|(?<=but ))\b(?:wait|actually|oops|sorry|hmm+|hold on|I mean|on second thoughts?)\b"
    r"|\blet(?: me|'s) (?:re-?\w++|double.check|correct|fix|try again)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]{2,}+")
_FENCE = re.compile(r"```\w*+|\bconfidence\b", re.IGNORECASE)
_SHARE = re.compile(r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)(?:[eE]-?[0-9]++)?")


@dataclass(frozen=True)
class Mark:
    """Something that a reply marks as its answer, and where the mark starts and ends."""

    start: int
    end: int
    text: str
    """What is marked. After a label, that is all up to the next mark."""
    style: Literal["declared", "enclosed", "label"]
    """`declared` is valid JSON with the key `answer`; `enclosed` is any other wrapping with an end."""
    final: bool = True
    """False for a label that does not say "final"."""
    confidence: float | None = None


def leads_in_with_doubt(before: str) -> bool:
    """Whether the last words of `before` offer what follows as only one possibility."""
    *earlier, last = SENTENCE_END.split(_FENCE.sub("", before[-_LEAD_IN_LENGTH:]))
    if not _WORD.search(last) or re.fullmatch(r"\W*+or\W*+", "".join(earlier[-1:]), re.IGNORECASE):
        last = " ".join([*[each for each in earlier if _WORD.search(each)][-1:], last])
    return DOUBT.search(last) is not None


def replaces(between: str) -> bool:
    """Whether the words between two different answers make the second stand. If not, they are a hedge."""
    if leads_in_with_doubt(between):
        return False
    words = _WORD.findall(_FENCE.sub("", between))
    says_so = re.search(r"\b(?:final\w*|corrected|fixed|revised|updated|instead)\b", between, re.IGNORECASE)
    return bool(says_so or SECOND_THOUGHT.search(fold(between))) or len(words) >= 4


def without_echo(text: str, prompts: Iterable[str]) -> str:
    """Remove what a reply repeats of its prompt: a question, a whole message, or most of a message.

    A sentence or two that it quotes from a longer message stay, since they can be its answer.
    """
    for prompt in prompts:
        sentences = _sentences(prompt)
        found = {each for each in sentences if each in text}
        if len(found) < min(2, len(sentences)) or 2 * len(found) < len(set(sentences)):
            found = {each for each in found if each.endswith("?")}
        for each in sorted(found, key=len, reverse=True):
            text = text.replace(each, " ")
    return text


@lru_cache(maxsize=64)  # many cases share a system message
def _sentences(prompt: str) -> list[str]:
    return [each for each in re.split(r"(?<=[.!?])\s++|\s*\n\s*+", prompt.strip()) if " " in each]


class _Number(str):
    """A number as the model spelt it."""


class _Pairs(list[tuple[str, Any]]):
    """An object that keeps a repeated key, since two answers are a hedge."""


_DECODER = json.JSONDecoder(
    object_pairs_hook=_Pairs, parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False
)
# Models write LaTeX in JSON without doubling its backslashes. The first branch is a true escape.
_BACKSLASH = re.compile(
    r"""(\\(?![bf][a-z]{2}|t(?:imes|ext|heta|frac)|right|neq\b)(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\"""
)
_KEYS = ("answer", "final_answer", "final answer", "finalanswer")


def _spell(value: Any) -> str:
    if isinstance(value, _Pairs):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def share(value: Any) -> float | None:
    """Return a confidence from 0 to 1, or None for anything else."""
    usable = isinstance(value, str) and _SHARE.fullmatch(value) and float(value) <= 1
    return float(value) if usable else None


def _declared(text: str) -> Iterator[Mark]:
    for start, end in object_spans(text):
        with suppress(ValueError):
            source = _BACKSLASH.sub(lambda found: found[1] or "\\\\", text[start:end])
            pairs = [(key.lower(), value) for key, value in _DECODER.decode(source)]
            confidence = share(dict(pairs).get("confidence"))
            for key, value in pairs:
                if key in _KEYS:
                    answer = "" if value is None else value if type(value) is str else _spell(value)
                    yield Mark(start, end, answer, "declared", confidence=confidence)


_QUOTE = "[\"'\u201c\u201d]"
_OPENING = re.compile(
    rf"(?P<key>(?:\\?\{{\s{{0,16}}+)?(?:\\text\{{)?{_QUOTE}(?:final[_ ])?answer{_QUOTE}\}}?\s{{0,4}}+:"
    r"|\{\s{0,16}+(?:\\text\{)?answer\}?\s{0,4}+:)"
    r"|(?P<box>\\(?:boxed|fbox)\s?\{)|(?P<tag><(?:final_)?answer>|<\|begin_of_box\|>)"
    r"|^####(?= *+[-$]*+[0-9][0-9,.]*+\s*+$)"
    r"|^[*_#]*+ ?result[*_]*+:|(?<!wrong )(?<!incorrect )(?<!previous )(?<!earlier )(?<!initial )(?<!your )"
    r"(?:(?P<final>\b(?:the |my )?final )|\b(?:the|my|our) (?:correct |right |best )?|\b)"
    r"(?:answer|(?<=correct )(?:option|choice)|(?<=final )result)"
    r"(?:[*_ ]{0,4}+(?:[:=\uff1a]|(?<![a-z] answer)$)"
    r"|(?: (?:to|for) [^.:\n]{1,60}?)? (?:is|(?:w|sh)ould be|must be)\b)"
    r"|(?:答案|答え|정답|\bответ|الإجابة|الجواب|उत्तर|\bαπάντηση|\brespuesta|\bréponse|\bantwort)"  # noqa: RUF001
    r"[*_ ]{0,4}+[:\uff1a是は]",
    re.IGNORECASE | re.MULTILINE,
)
_CLOSING = {
    "key": re.compile(
        rf"\s*+(?:\\text\{{)?{_QUOTE}(?P<quoted>.*?){_QUOTE}(?=\s*+(?:\\?[,}}]|\Z)|\s*\n)"
        r"|(?P<bare>\s*+\[[^\]]*+\]|(?:\{[^{}]*+\}|[^}\n])+?(?=,\s*+\S{1,24}\s?:|,?\s*+\\?\}|,?\s*+//|,?\n|\Z))",
        re.DOTALL,
    ),
    "box": re.compile(r"(?P<bare>(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+)\}"),
    "tag": re.compile(r"(?P<bare>.*?)(?:</(?:final_)?answer>|<\|end_of_box\|>)", re.DOTALL | re.IGNORECASE),
}
_PLACEHOLDER = re.compile(r"[\s.\u2026]*+|\s*+(?:null|None)\s*+")


def _undeclared(text: str, start: int, end: int) -> Iterator[Mark]:
    """Yield the marks in a stretch of text. A wrapping that holds another mark gives way to it."""
    openings = list(_OPENING.finditer(text, start, end))
    for opening, limit in zip(openings, [*(each.start() for each in openings[1:]), end], strict=False):
        if (style := opening.lastgroup) in _CLOSING:
            reach = min(limit, opening.end() + MAX_ANSWER_LENGTH)
            if closed := _CLOSING[style].match(text, opening.end(), reach):
                marked = closed[str(closed.lastgroup)]
                yield Mark(opening.start(), closed.end(), without_latex(marked).strip(), "enclosed")
        elif first := re.compile(r"[^\W_]").search(text, opening.end(), limit):
            stop = SENTENCE_END.search(text, first.start(), limit)
            marked = text[opening.end() : limit]
            yield Mark(opening.start(), stop.start() if stop else limit, marked, "label", style == "final")


def marks_in(text: str) -> list[Mark]:
    """Return all that the text marks as an answer, in order. A copy of the empty form marks nothing."""
    marks = list(_declared(text))
    edges = [(0, 0), *dict.fromkeys((mark.start, mark.end) for mark in marks), (len(text), len(text))]
    marks += [mark for (_, start), (end, _) in pairwise(edges) for mark in _undeclared(text, start, end)]
    return sorted(
        (mark for mark in marks if not _PLACEHOLDER.fullmatch(mark.text)), key=lambda mark: mark.start
    )
