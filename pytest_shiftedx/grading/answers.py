"""The one answer reader of all lanes: it takes the last answer that a reply commits to, in any wrapping.

`final_answer` finds what a reply marks as its answer, and `conclusion` reads one that marks none.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answer_kinds import AnswerKind, Found
from pytest_shiftedx.grading.final_answer import (
    SECOND_THOUGHT,
    SENTENCE_END,
    Mark,
    leads_in_with_doubt,
    marks_in,
    replaces,
    share,
    without_echo,
)
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.grading.json_text import fold
from pytest_shiftedx.records.row import Outcome
from pytest_shiftedx.text import excerpt

T = TypeVar("T")
# The version of every lane that reads its answers here.
GRADER_VERSION = 2
# Not valid JSON, so that a model which copies it has not answered.
FORM = '{"answer": ..., "confidence": ...}, where confidence is a number from 0 to 1'
# A model that is stuck in a loop can mark thousands of answers.
MOST_MARKS = 50

_CONFIDENCE = re.compile(
    r"""\bconfidence(?: level| score)?(?: is| of)?[\s"'\u201d*:=}]{1,12}+"""
    r"(-?[0-9.,]*[0-9](?: ?%| ?/ ?[0-9]+)?)",
    re.IGNORECASE,
)
_CONFIRMS = re.compile(
    r"\b(?:yes|checks out|match(?:es)?|confirm\w*|consistent|(?:is|'s|was) (?:right|correct))\b",
    re.IGNORECASE,
)
# Nothing, or an opening fence after at most one short sentence that introduces it.
_PREAMBLE = re.compile(r"[\s*#$]*+(?:(?:[^\n.?]{1,100}:\s*+)?```\w*+\s*+)?")


@dataclass(frozen=True)
class Reading:
    """What a reply gives as its answer. `found` is empty if it gives none, and has several for a hedge."""

    found: Found
    confidence: float | None = None
    form_followed: bool = False


def is_preamble(text: str) -> bool:
    """In a reply that was cut short, only this may come before an answer. Any later one may be a draft."""
    return _PREAMBLE.fullmatch(text) is not None


def stated_confidence(prose: str) -> float | None:
    """Read a labelled confidence, such as `Confidence: 0.9`."""
    shares = {share(text) for text in _CONFIDENCE.findall(prose)}
    return shares.pop() if len(shares) == 1 else None


def texts_of(prompt: Prompt) -> list[str]:
    """Return what the system and the user said."""
    contents = [each.get("content") for each in prompt.messages if each["role"] in ("system", "user")]
    parts = [part for each in contents for part in (each if isinstance(each, list) else [{"text": each}])]
    return [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]


def standing(text: str, offers: Sequence[tuple[int, int, T]]) -> list[T]:
    """Return the offers that no later one replaced. Each comes with its start and end in the text."""
    kept: list[T] = []
    end = 0
    for start, stop, value in offers[-MOST_MARKS:]:
        kept = [value] if replaces(text[end:start]) else [*kept, value]
        end = stop
    return [] if _is_withdrawn(text[end:]) else kept


def _is_withdrawn(after: str) -> bool:
    return any(each["withdrawn"] for each in SECOND_THOUGHT.finditer(fold(after)))


def read_answer(reply: Reply, kind: AnswerKind, asked: Sequence[str] = ()) -> Reading:
    """Read the reply's content, and never its reasoning. `asked` has the texts of the prompt."""
    text, given = without_echo(reply.content, asked), "".join(asked[-1:])
    marks = marks_in(text)
    if reply.truncated:
        # Of all that follows a label, only its own sentence can be more than a draft.
        marks = [
            replace(each, text=SENTENCE_END.split(each.text.strip())[0]) if each.style == "label" else each
            for each in marks
        ]
    if reply.truncated and not _opens_with_answer(text, marks, kind, given):
        return Reading({})
    found, last = _marked(text, marks[:1] if reply.truncated else marks[-MOST_MARKS:], kind, given)
    after = _CONFIDENCE.sub(" ", text[last.end if last else 0 :])
    changed = _after_second_thought(after, kind, given)
    if changed is not None and (not found or changed.keys() != found.keys()):
        return Reading(changed)
    if last is None:
        return Reading(kind.in_prose(after, given), stated_confidence(text))
    declared = last.style == "declared"
    confidence = last.confidence if declared else stated_confidence(text[last.start :])
    return Reading(kind.alternatives(after) | found, confidence, declared)


def _opens_with_answer(text: str, marks: list[Mark], kind: AnswerKind, given: str) -> bool:
    """Whether a reply that was cut off gave its whole answer first, and showed no sign of changing it."""
    whole = [mark for mark in marks[:MOST_MARKS] if mark.style == "declared" or mark.end < len(text)]
    if not whole or not is_preamble(text[: whole[0].start]) or SECOND_THOUGHT.search(text, whole[0].end):
        return False
    first, *later = (kind.in_mark(mark, given) for mark in whole)
    return bool(first) and all(each.keys() <= first.keys() for each in later)


def _marked(text: str, marks: list[Mark], kind: AnswerKind, given: str) -> tuple[Found, Mark | None]:
    """Return the marked answers that stand, and the last mark that gave one."""
    found: Found = {}
    last = None
    for mark in marks:
        between = text[last.end if last else 0 : mark.start]
        doubted = leads_in_with_doubt(between)
        if mark.style == "label":
            scope = SECOND_THOUGHT.split(mark.text, maxsplit=1)[0]
            mark = replace(mark, text=_CONFIDENCE.sub(" ", scope))
        read = kind.in_mark(mark, given)
        # After a firm answer, "the answer is" may only open an explanation.
        explains = last and last.final and not mark.final and (len(read) > 1 or not kind.stands_out)
        if not read or (explains and not (doubted or SECOND_THOUGHT.search(between))):
            continue
        if doubted:
            found = found | kind.in_prose(between, given) | read
        elif last is None or replaces(between) or (mark.final and not last.final):
            found = read
        else:
            found = found | read
        last = mark
    return found, last


def _after_second_thought(text: str, kind: AnswerKind, given: str) -> Found | None:
    """Return what a reply changes its answer to, which may be nothing. None means that it does not."""
    turns = list(SECOND_THOUGHT.finditer(text := text.replace("\u2019", "'")))
    if not turns:
        return None
    later = text[turns[-1].end() :]
    found = kind.in_prose(later.lstrip(" ,.:;!-\n"), given)
    if any(turn["withdrawn"] for turn in turns):
        return found
    return found if len(found) == 1 and not (_CONFIRMS.search(later) or kind.alternatives(later)) else None


def unanswered(reply: Reply, expected: str, reason: str) -> Grade:
    """Grade a reply from which no single answer could be read."""
    if reply.truncated:
        reason = "the output budget ran out before an answer"
    elif not reply.content.strip():
        reason = "the reply is empty"
    outcome: Outcome = "truncated" if reply.truncated else "unparsed"
    return Grade(outcome, reason, expected, excerpt(reply.content), metadata={"form_followed": False})


def grade_answer(
    reply: Reply, expected: str | Sequence[str], kind: AnswerKind, asked: Sequence[str] = ()
) -> Grade:
    """Grade the reply against the right answer, or against several that are all accepted."""
    accepted = [expected] if isinstance(expected, str) else expected
    reading, shown = read_answer(reply, kind, asked), excerpt(" or ".join(accepted))
    right = set(map(kind.value, accepted))
    if len(reading.found) != 1 and not (reading.found and reading.found.keys() <= right):
        return unanswered(
            reply, shown, f"the reply holds {'several answers' if reading.found else 'no answer'}"
        )
    *_, (value, got) = reading.found.items()
    outcome: Outcome = "pass" if value in right else "wrong"
    reason = None if value in right else "the answer is not the expected one"
    return Grade(
        outcome, reason, shown, excerpt(got), reading.confidence, {"form_followed": reading.form_followed}
    )
