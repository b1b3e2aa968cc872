"""Asks for `{"answer", "confidence"}`, reads one answer from the reply and compares its value."""

import json
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.case import Grade
from pytest_shiftedx.lanes.final_answer import conclusion
from pytest_shiftedx.lanes.json_text import fold, object_spans
from pytest_shiftedx.records.row import Outcome
from pytest_shiftedx.text import excerpt

# Not valid JSON, so that a model which copies it has not answered.
FORM = '{"answer": ..., "confidence": ...}, where confidence is a number from 0 to 1'

_SHARE = re.compile(r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)(?:[eE]-?[0-9]++)?")
_CONFIDENCE = re.compile(
    r"""\bconfidence(?: level| score)?(?: is| of)?[\s"'*:=}]{1,12}+(-?[0-9.,]*[0-9](?: ?%| ?/ ?[0-9]+)?)""",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"</?[a-z_]{1,20}>|[-=]>|[*`]|\\(?:boxed|text)")
_OPERAND = r"[ (]{0,4}+[0-9][0-9.,]{0,24}+[ )]{0,4}+"
# What stands to the left of an equals sign is the sum, and not its result.
_SUM = re.compile(rf"(?<![\w.,]){_OPERAND}(?:(?:[-+*/x\u00d7\u00f7]|\\times){_OPERAND}){{1,16}}+=")
# A bound, a guess, a denial or an alternative is not an answer.
_QUALIFIED_BEFORE = re.compile(
    r"(?:[<>≤≥≈≠~±]=?|!=|-\$|n't(?: be)?|\b(?:not(?: be)?|or|than|least|most|up to|under|over|above|below"
    r"|about|around|roughly|approximately|minus|negative))[\s\"'($]*$",
    re.IGNORECASE,
)
_QUALIFIED_AFTER = re.compile(r"""[%+]|[\s"'),]*(?:or|is not|isn't|is wrong)\b""", re.IGNORECASE)
_NEARBY = 24
# Nothing, or an opening fence after at most one short sentence that introduces it.
_PREAMBLE = re.compile(r"\s*+(?:(?:[^\n.?]{1,100}:\s*+)?```\w*+\s*+)?")


def normalise(text: str) -> str:
    """Ignore letter case, and surrounding and repeated whitespace."""
    return " ".join(text.casefold().split())


def plain(text: str) -> str:
    """Fold typography, and LaTeX's ways of grouping digits."""
    return fold(text).replace("{,}", ",").replace("\\,", "")


@dataclass(frozen=True)
class Kind:
    """What an answer looks like, and which spellings of it mean the same."""

    pattern: re.Pattern[str]
    """Matches a candidate answer in prose."""
    value: Callable[[str], Hashable] = normalise

    def candidates(self, text: str) -> dict[Hashable, str]:
        """Return the different answers that `text` holds, or none if it qualifies one of them."""
        text = _MARKUP.sub(" ", plain(text))
        found: dict[Hashable, str] = {}
        for match in self.pattern.finditer(text):
            start, end = match.span()
            before, after = text[max(start - _NEARBY, 0) : start], text[end : end + _NEARBY]
            if _QUALIFIED_BEFORE.search(before) or _QUALIFIED_AFTER.match(after):
                return {}
            found.setdefault(self.value(match[0]), match[0])
            if len(found) > 1:
                break
        return found


def matching(pattern: str, value: Callable[[str], Hashable] = normalise) -> Kind:
    """Answers are whole words that match `pattern`, in either letter case."""
    return Kind(re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE), value)


NUMBER = matching(
    r"(?<!\.)-?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?(?!\.[0-9])",
    lambda text: Decimal(text.replace(",", "")),
)


@dataclass(frozen=True)
class Stated:
    """An answer in the declared form."""

    answer: str
    """A string's text, or any other JSON value with its numbers spelt as the model spelt them."""
    confidence: float | None


class _Number(str):
    pass


class _Pairs(list[tuple[str, Any]]):
    """An object that keeps a repeated key, since two answers are a hedge."""


_DECODER = json.JSONDecoder(
    object_pairs_hook=_Pairs, parse_int=_Number, parse_float=_Number, parse_constant=_Number, strict=False
)


def _spell(value: Any) -> str:
    if isinstance(value, _Pairs):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _share(value: Any) -> float | None:
    usable = isinstance(value, str) and _SHARE.fullmatch(value) and float(value) <= 1
    return float(value) if usable else None


def is_preamble(text: str) -> bool:
    """In a reply that was cut short, only this may come before an answer. Any later one may be a draft."""
    return _PREAMBLE.fullmatch(text) is not None


def stated_answers(text: str, truncated: bool = False) -> list[Stated]:
    """Return each answer in the declared form."""
    spans = object_spans(text)
    if truncated and spans and not is_preamble(text[: spans[0][0]]):
        return []
    found = []
    for start, end in spans:
        with suppress(ValueError):
            pairs = [(key.lower(), value) for key, value in _DECODER.decode(text[start:end])]
            confidence = _share(dict(pairs).get("confidence"))
            answers = [value for key, value in pairs if key == "answer" and value is not None]
            found += [Stated(each if type(each) is str else _spell(each), confidence) for each in answers]
    return found


def stated_confidence(prose: str) -> float | None:
    """Read a labelled confidence, such as `Confidence: 0.9`."""
    shares = {_share(text) for text in _CONFIDENCE.findall(prose)}
    return shares.pop() if len(shares) == 1 else None


def unanswered(reply: Reply, expected: str, reason: str) -> Grade:
    """Grade a reply from which no single answer could be read."""
    if reply.truncated:
        reason = "the output budget ran out before an answer"
    elif not reply.content.strip():
        reason = "the reply is empty"
    outcome: Outcome = "truncated" if reply.truncated else "unparsed"
    return Grade(outcome, reason, expected, excerpt(reply.content), metadata={"form_followed": False})


def grade_answer(reply: Reply, expected: str, kind: Kind) -> Grade:
    """Grade the declared form, or else prose that holds exactly one candidate."""
    found: dict[Hashable, str] = {}
    confidence = None
    if stated := stated_answers(reply.content, reply.truncated):
        confidence = stated[-1].confidence
        for answer in dict.fromkeys(each.answer for each in stated):
            # An answer of another kind is still an answer, and a wrong one.
            found |= kind.candidates(answer) or {(None, answer): answer}
    elif not reply.truncated:
        prose = plain(reply.content)
        confidence = stated_confidence(prose)
        found = kind.candidates(_SUM.sub(" ", conclusion(_CONFIDENCE.sub(" ", prose))))
    if len(found) != 1:
        return unanswered(reply, expected, f"the reply holds {'several answers' if found else 'no answer'}")
    [(value, got)] = found.items()
    metadata = {"form_followed": bool(stated)}
    if value == kind.value(expected):
        return Grade("pass", None, expected, excerpt(got), confidence, metadata)
    return Grade("wrong", "the answer is not the expected one", expected, excerpt(got), confidence, metadata)
