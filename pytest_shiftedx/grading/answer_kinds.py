"""The kinds of answer that a reply is read for, and how each is found in a mark or in prose."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from pytest_shiftedx.grading.conclusion import UNCLEAR, Masked
from pytest_shiftedx.grading.final_answer import DOUBT, SENTENCE_END, Mark
from pytest_shiftedx.grading.json_text import without_latex

# Each answer that was read, by its value, with its spelling. More than one is a hedge.
Found = dict[Hashable, str]


def normalise(text: str) -> str:
    """Ignore letter case, and surrounding and repeated whitespace."""
    return " ".join(text.casefold().split())


class AnswerKind(Protocol):
    """What the answer reader needs to know of a kind of answer. `given` is the text of the question."""

    @property
    def value(self) -> Callable[[str], Hashable]:
        """Gives the same value for all spellings of one answer."""

    @property
    def stands_out(self) -> bool:
        """Whether an answer can be told from other words."""

    def in_mark(self, mark: Mark, given: str) -> Found: ...

    def in_prose(self, text: str, given: str) -> Found: ...

    def alternatives(self, after: str) -> Found:
        """Return what the text after an answer offers in its place, without committing to it."""


@dataclass(frozen=True)
class Kind:
    """Answers that a pattern finds, such as numbers or dates."""

    pattern: re.Pattern[str]
    value: Callable[[str], Hashable] = normalise
    fallback: re.Pattern[str] | None = None
    """Finds the candidates in a text where `pattern` finds none."""
    approximate: bool = False
    """Whether "about 18" and "18%" give the answer 18."""
    stands_out = True

    def in_mark(self, mark: Mark, given: str) -> Found:
        masked = self._mask(mark.text)
        if mark.style == "label":
            return masked.found(masked.after_label(self._values(given)))
        # An answer of another kind is still an answer, and a wrong one.
        return masked.found(masked.as_answer(self._values(given))) or {(None, mark.text): mark.text}

    def in_prose(self, text: str, given: str) -> Found:
        masked = self._mask(text)
        return masked.found(masked.conclusion(self._values(given)))

    def alternatives(self, after: str) -> Found:
        masked = self._mask(after)
        return masked.found(masked.alternatives())

    def _mask(self, text: str) -> Masked:
        return Masked(text, [self.pattern, *filter(None, [self.fallback])], self.value, self.approximate)

    def _values(self, given: str) -> set[Hashable]:
        return {self.value(found[0]) for found in self.pattern.finditer(given.replace("$", ""))}


def matching(pattern: str, value: Callable[[str], Hashable] = normalise) -> Kind:
    """Answers are whole words that match `pattern`, in either letter case."""
    return Kind(re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE), value)


GROUPED = r"[0-9]{1,3}(?:,[0-9]{3})++(?![0-9])|[0-9]{1,3}(?: [0-9]{3})++(?![-\w])"
NUMBER = matching(
    rf"(?<!\.)-?(?:{GROUPED}|[0-9]++)(?:\.[0-9]++)?(?!\.[0-9])",
    lambda text: Decimal(re.sub("[, ]", "", text)),
)

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: number for number, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALE = f"(?: (?:{'|'.join(_SCALES)}))*+"


def _quantity(text: str) -> Decimal:
    *_, words = parts = re.split(r"(?<=[0-9]) (?=[a-z])", text.lower(), maxsplit=1)
    named = re.findall("[a-z]{3,}", words)
    amount = Decimal(sum(_WORDS.get(word, 0) for word in named))
    if mixed := re.fullmatch(r"(-?)(?:([0-9]++) )?([0-9]++) ?/ ?([0-9]++)", parts[0]):
        amount = (Decimal(mixed[2] or 0) + Decimal(mixed[3]) / Decimal(mixed[4])) * (-1 if mixed[1] else 1)
    elif re.search("[0-9]", parts[0]):
        amount = Decimal(re.sub("[, ]", "", parts[0]))
    for word in named:
        amount *= _SCALES.get(word, 1)
    return amount


# A number as people write one: with a unit or a scale, as a fraction, or else in words.
QUANTITY = Kind(
    re.compile(
        r"(?<![\w.])-?(?:(?:[0-9]{1,9} )?[0-9]{1,30} ?/ ?[1-9][0-9]{0,29}(?![.,]?[0-9])"
        rf"|(?:(?:{GROUPED}|[0-9]{{1,60}}+)(?:\.[0-9]{{1,60}}+)?|\.[0-9]{{1,60}}+)(?:e[-+]?[0-9]{{1,3}})?)"
        rf"{_SCALE}(?=(?:[a-z]{{2,}}+|[ghlms])?(?![0-9a-z_\u00b2\u00b3]))(?!\.[0-9])",
        re.IGNORECASE,
    ),
    _quantity,
    re.compile(
        rf"\b(?:(?:{'|'.join(_TENS.split())})(?:[- ](?:{'|'.join(_SMALL.split()[1:10])}))?"
        rf"|(?<!no )(?<!the )(?<!which )(?<!this )(?:{'|'.join(_SMALL.split())})){_SCALE}\b(?!-| of\b)",
        re.IGNORECASE,
    ),
    approximate=True,
)


def choice_kind(choices: Mapping[str, str]) -> Kind:
    """Answers are the letters of `choices`, or else their texts. A text may be empty."""
    texts = {normalise(text).rstrip("."): letter for letter, text in choices.items() if text.strip(" .")}
    letters = f"[{''.join(choices)}]"

    def any_of(options: Iterable[str]) -> str:
        return "|".join(map(re.escape, sorted(options, key=len, reverse=True))) or "(?!)"

    def value(text: str) -> str:
        return text.upper() if text.upper() in choices else texts.get(normalise(text), text[0].upper())

    # "A" and "I" are also words, and a choice such as "Both A and B" holds letters that are not the answer.
    bare = rf"(?![AI] (?!is\b|and\b|or\b|because\b|seems\b|since\b)[a-z]|I'){letters}(?!\.[A-Z]\.)"
    small = rf"(?:(?<=\()|(?<=option )|(?<=choice )|(?<![^\n]))(?i:{letters})(?=\)|\.?\s*+\Z)"
    with_text = (
        "|".join(rf"{letter}\W{{1,5}}(?i:{re.escape(text)})" for text, letter in texts.items()) or "(?!)"
    )
    naming = any_of(text for text, letter in texts.items() if re.search(rf"\b{letters}\b", choices[letter]))
    patterns = (f"{with_text}|(?i:{naming})|{bare}|{small}", f"(?i:{any_of(texts)})")
    pattern, fallback = (re.compile(rf"(?<![\w\u00b0])(?:{each})(?!\w|\.[0-9])") for each in patterns)
    return Kind(pattern, value, fallback)


_WRAPPINGS = re.compile(
    r"""\A(?:(\*{1,3}|_{1,2}|`{1,3}|\${1,2}|["'])(?:(?<=```)\w*+\n)?(.+)\1|\\[(\[](.+)\\[)\]]|\\boxed\{(.+)\}"""
    r"|[\u201c\u2018](.+)[\u201d\u2019])\Z",
    re.DOTALL,
)
_INTRODUCTION = re.compile(r"\A[^\n]{1,100}:\s*\n")
_CLAIM = re.compile(r"\b(?:it(?:'s| is)|should be|I meant?)(?: actually)?\b", re.IGNORECASE)
_REASON = re.compile(
    r",? (?:because|since|as|which)\b| \((?!or\b)| [-\u2013\u2014] (?!or\b)|[,;]? confidence\b", re.IGNORECASE
)


def unwrapped(text: str) -> list[str]:
    """Return the text, and what is left as each layer of bold, quotes, LaTeX or full stop comes off."""
    layers = [text.strip()]
    for _ in range(6):
        inner = _WRAPPINGS.match(last := layers[-1])
        layers.append(
            (without_latex(inner[inner.lastindex or 0]) if inner else last.removesuffix(".")).strip()
        )
    return layers


@dataclass(frozen=True)
class AnyText:
    """Answers that can be any text. Only the accepted ones tell an answer from its wrapping."""

    accepted: tuple[str, ...] = ()
    bare: bool = False
    """Whether the whole of an unmarked reply is its answer, even if that is not an accepted one."""
    stands_out = False

    @staticmethod
    def value(text: str) -> str:
        return normalise(text)

    def in_mark(self, mark: Mark, given: str) -> Found:
        if mark.style == "declared":
            return self._best([mark.text, *(unwrapped(mark.text)[1:2] if "\\boxed" in mark.text else [])])
        if mark.style == "enclosed":
            return self._best(unwrapped(mark.text))
        line = re.sub(r"\A(?:[\s:]|[*_]++(?=\s))*+", "", mark.text).partition("\n")[0]
        sentence = SENTENCE_END.split(line)[0]
        # The label may have opened the bold text that the answer closes.
        ends = (line, sentence, _REASON.split(sentence)[0])
        return self._best(
            [layer for each in ends for text in (each, each.strip("*_ ")) for layer in unwrapped(text)]
        )

    def in_prose(self, text: str, given: str) -> Found:
        claimed = _CLAIM.split(text)[1:] if not DOUBT.search(text) else []
        spellings = [*unwrapped(text), *unwrapped(_INTRODUCTION.sub("", text.strip()))]
        found = self._best(spellings) if self.bare and text.strip() else {}
        if len(claimed) == 1 and len(text.split()) - len(claimed[0].split()) <= 4:
            spellings += unwrapped(claimed[0])
            found = found or self._best(unwrapped(claimed[0]))
        return next(({normalise(each): each} for each in spellings if self._accepts(each)), found)

    def alternatives(self, after: str) -> Found:
        hedge = re.match(
            r"\W*+(?:or|alternatively|maybe|perhaps|(?:but )?it (?:may|might|could))\b", after, re.IGNORECASE
        )
        return {UNCLEAR: after} if hedge else {}

    def _accepts(self, text: str) -> bool:
        return normalise(text) in map(normalise, self.accepted)

    def _best(self, spellings: list[str]) -> Found:
        text = next(filter(self._accepts, spellings), spellings[-1])
        return {normalise(text): text}
