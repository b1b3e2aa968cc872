"""Reads the one number that a reply commits to."""

import re
from collections.abc import Hashable
from itertools import dropwhile

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.lanes.answers import NUMBER, matching, plain
from pytest_shiftedx.lanes.case import Grade
from pytest_shiftedx.lanes.context.families import Puzzle
from pytest_shiftedx.lanes.final_answer import DOUBT, conclusion, leads_in_with_doubt
from pytest_shiftedx.text import excerpt

# One or two digits count steps or items: no answer is so short.
_DIGITS = r"(?:[0-9]{3} [0-9]{3}\b|[0-9]{1,3}(?:,[0-9]{3})++|[0-9]{3,}+)"
_LONG = matching(
    rf"(?<!\.)-?{_DIGITS}(?:\.[0-9]++)?(?!\.[0-9])", lambda text: NUMBER.value(text.replace(" ", ""))
)
_EMPHASIS = re.compile(r"[*_`]")
_RULED_OUT = re.compile(rf"(?<=[0-9])(?: \(|, )not {_DIGITS}|(?<=changed )from {_DIGITS}(?= to )")
_TERM = re.compile(r"(?<![\w.])(\+ ?)?([0-9]++(?:,[0-9]{3})*+)(?![\w]|\.[0-9])(?=( ?\+ ?[0-9])?)")
# A number that opens the reply on its own, or that a sentence gives as its result.
_CLAIM = re.compile(
    rf"(?:\A(?={_DIGITS}(?:\.?\n\n| \())|\banswer(?::| is)"
    r"|\b(?:so|therefore|thus|hence|total|latest|newest|most recent|current)\b[^.\n0-9]{0,100}"
    rf"(?:\bis|\bbrought|: ))[:\s]*+({_DIGITS})",
    re.IGNORECASE,
)
_LIST_GOES_ON = re.compile(rf"(?:[ ,;/&(-]*+(?:and )?|\s++){_DIGITS}")
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|correction|but|however)\b", re.IGNORECASE)


def _read(text: str, working: tuple[int, ...]) -> dict[Hashable, str]:
    """Leave out the working: the given numbers, and the subtotals that the reply goes on to add to."""
    added = {term[2].replace(",", "") for term in _TERM.finditer(text) if term[1] or term[3]}
    steps = added.union(map(str, working)) if working else set()
    results = _TERM.sub(lambda term: "_" if term[2].replace(",", "") in steps else term[0], text)
    return _LONG.candidates(results) or NUMBER.candidates(text)


def _from_claim(text: str, superseded: tuple[int, ...]) -> str | None:
    """Return the reply from its one firm claim onwards, less the old values that it goes on to recount."""
    claims = list(dropwhile(lambda claim: _LIST_GOES_ON.match(text, claim.end()), _CLAIM.finditer(text)))
    if not claims:
        earlier, _, last = text.rpartition("\n\n")
        sums_up = re.fullmatch(_DIGITS, last) and last in earlier and re.search("[a-z]", earlier)
        return last if sums_up and not DOUBT.search(earlier) else None
    first, rest = claims[0], text[claims[0].end() :]
    if len({_LONG.value(claim[1]) for claim in claims}) > 1:
        return None
    if leads_in_with_doubt(text[: first.start(1)]) or DOUBT.search(rest) or _SECOND_THOUGHT.search(rest):
        return None
    return first[1] + re.sub(_DIGITS, lambda old: "_" if _LONG.value(old[0]) in superseded else old[0], rest)


def _candidates(content: str, puzzle: Puzzle) -> dict[Hashable, str]:
    text = _RULED_OUT.sub("", _EMPHASIS.sub("", plain(content))).strip()
    found = _read(conclusion(text), puzzle.working)
    if len(found) != 1 and (claimed := _from_claim(text, puzzle.superseded)):
        return _read(claimed, puzzle.working)
    return found


def grade_reply(reply: Reply, puzzle: Puzzle) -> Grade:
    expected, said = str(puzzle.answer), excerpt(reply.content.strip())
    if reply.truncated:
        # Even the right number may have been the first of several, or part of a thought.
        return Grade("truncated", "the output budget ran out before the reply ended", expected, said)
    found = _candidates(reply.content, puzzle)
    if len(found) != 1:
        held = "several numbers" if found else "no number that it commits to"
        return Grade("unparsed", f"the reply holds {held}" if said else "the reply is empty", expected, said)
    [(value, got)] = found.items()
    if value == puzzle.answer:
        return Grade("pass", None, expected, excerpt(got))
    return Grade("wrong", "the reply gives another number", expected, excerpt(got))
