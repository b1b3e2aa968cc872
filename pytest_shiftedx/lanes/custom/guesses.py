"""Tells a reply that lists candidate answers from one that states an answer among other words."""

import re
from collections.abc import Iterable, Iterator, Set

from pytest_shiftedx.grading.final_answer import DOUBT

MOST_KEY_WORDS = 4
MOST_ITEMS = 20
_KEY = "\0"
_WORD = re.compile(r"\w++(?:[-'.,]\d++|[-']\w++)*+")
_BULLET = re.compile(r"^ *+(?:[-*\u2022]|\(?(?:\d{1,2}|[A-Ja-j])[.)]) ++", re.MULTILINE)
_GAP = re.compile(r"((?:(?:[;/|\n]|,(?!\d{3}\b)|[.?!](?!\S)|\b(?:and|or)\b) *+)++)")
_ASKS_FOR_SEVERAL = re.compile(
    r"\b(?:list|enumerate|examples|(?:what|which|who)(?: \w++)? (?:are|were)"
    r"|(?:name|give|suggest)(?: me)?(?: the)? (?:all|some|a few|several|two|three|four|five|ten|\d++))\b",
    re.IGNORECASE,
)
_OFFER = re.compile(rf"{DOUBT.pattern}|\b(?:one of|possibilities|guesses|possible \w+s)\b", re.IGNORECASE)
_FILLER = re.compile(
    r"(?:yes|no|not|sure|well|ok(?:ay)?|hi|hello|thanks?|please|sorry|so|then|however|indeed|of|in|on|at|i|it"
    r"|\w{4,}ly)\b",
    re.IGNORECASE,
)


def words_of(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))


def without_guesses(text: str, phrase: str, own: list[str], keys: Set[str], question: str) -> str:
    """Blank the phrase wherever it is one of several candidates.

    `own` has the `words_of` the case's answers, and `keys` those of all the answers in its file.
    """
    if _ASKS_FOR_SEVERAL.search(question):
        return text
    spelt = r"\s++".join(map(re.escape, phrase.split()))
    masked, times = re.subn(rf"(?i)(?<!\w){spelt}(?!\w)", _KEY, text.replace(_KEY, " "))
    if not times:
        return text
    asked = f" {words_of(question)} "
    # What the question names is its subject, unless it names the answer too, and so offers a choice.
    subject = f" {' | '.join(own)} " + ("" if f" {words_of(phrase)} " in asked else asked)
    words = words_of(masked).split()
    runs = {" ".join(words[at : at + n + 1]) for at in range(len(words)) for n in range(MOST_KEY_WORDS)}
    rivals = {each for each in runs if each in keys and f" {each} " not in subject}
    fills_reply = len(rivals) > 1 and 2 * len(" ".join(rivals).split()) >= len(set(words))
    if fills_reply or len(rivals) > max(2, len(keys) / 2):
        return ""
    # A list under a heading such as "Candidates:" holds guesses, whatever else its lines say.
    for offer in re.finditer(r"^(.*):\n++((?:.++\n?)++)", masked, re.MULTILINE):
        if _OFFER.search(offer[1]) and len(_BULLET.findall(offer[2])) > 1:
            masked = masked.replace(offer[2], re.sub(rf"(?m){_BULLET.pattern}.*", "", offer[2]))
    parts = _GAP.split(re.sub(r"[*`\"]", "", _BULLET.sub("", masked)))
    places = [at for at in range(0, len(parts), 2) if _KEY in parts[at]]
    listed = {at for at in places if _is_listed(parts, at, phrase, rivals, subject, " where " in asked)}
    if not listed and masked.count(_KEY) == times:
        return text
    return "".join(" " if at in listed else part for at, part in enumerate(parts)).replace(_KEY, phrase)


def _is_listed(
    parts: list[str], at: int, phrase: str, rivals: Set[str], subject: str, is_place: bool
) -> bool:
    """`parts` are clauses with the gaps between them, and the one at `at` holds the phrase."""
    lead, *_, tail = parts[at].split(_KEY)
    before, after = parts[max(at - 2 * MOST_ITEMS, 0) : at], parts[at + 1 : at + 1 + 2 * MOST_ITEMS]
    if _OFFER.search(lead) and any(_OFFER.search(each) for each in (*before[-2:], *after[:2])):
        return True
    more = len(phrase.split()) - 1
    has_digit = bool(re.search(r"\d", phrase))
    if has_digit:
        like = rf"\S?\d[\d.,]*+%?(?: \w++){{0,{more}}}"
    elif phrase[0].isupper():
        like = r"[A-Z\u00c0-\u00de][\w-]++(?: [A-Z\u00c0-\u00de][\w-]++){0,2}"
    else:
        like = rf"[^\W\d][\w-]*+(?: [\w-]++){{0,{more}}}"
    known = [each for each in rivals if bool(re.search(r"\d", each)) == has_digit]
    rival = "(?i:{})".format("|".join(map(re.escape, known)) or "(?!)")
    left = [] if lead.strip() else list(_items(before[::-1], rf"(?<![\w-])(?:{rival}|{like})\Z"))
    right = [] if tail.strip() else list(_items(after, rf"\A(?:{rival}(?![\w'-])|{like}\Z)"))
    gaps, items = [gap.strip() for gap, _ in left + right], [words_of(item) for _, item in left + right]
    if any(item in known for item in items):
        return True
    if sum(f" {item} " not in subject for item in items) < 2:
        return False
    if _OFFER.search("".join([*before[-2 * len(left) - 2 :], lead])):
        return True
    # Without a word of doubt, these are one answer in several parts, an address, or ordinary prose.
    is_address = is_place and gaps == [",", ","]
    is_prose = lead.strip() and phrase.islower() and not has_digit
    return not (any("and" in gap for gap in gaps) or is_address or is_prose)


def _items(outwards: Iterable[str], pattern: str) -> Iterator[tuple[str, str]]:
    """Yield the gaps and items of a list, going away from the phrase. Other words end it."""
    parts = iter(outwards)
    for gap, clause in zip(parts, map(str.strip, parts), strict=False):
        found = re.search(pattern, clause)
        if not found or _FILLER.match(found[0]) or ("." in gap and found[0] != clause):
            return
        yield gap, found[0]
        if found[0] != clause:
            return
