"""Tells the answer that prose arrives at from the working that leads to it.

Each candidate answer is first replaced by one private-use character, the same for equal values. The rules
can then be written once for numbers, dates, lists and every other kind.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence

from pytest_shiftedx.grading.final_answer import DOUBT, SENTENCE_END
from pytest_shiftedx.grading.json_text import fold, without_latex

# Stands for a candidate that is offered as a guess or as one of several. It is never the answer.
UNCLEAR = "\U000f0000"
MOST_CANDIDATES = 60_000
_BOLD = "\x02"
C = "[\U000f0000-\U000fffff]"


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


_MARKUP = [
    (_rule(f"{C}|{_BOLD}"), " "),
    (_rule(r"\*\*([^\n*]{1,200}?)(?::\*\*|\*\*:)"), r"\1:"),  # a heading stresses nothing
    (_rule(r"(?<![\w*])(\*\*|__)(?=\S)([^\n]{1,200}?)(?<=\S)\1(?![0-9])"), rf"{_BOLD}\2{_BOLD}"),
    (_rule(r"(?<![\w*])([*_])(?=\S)([^\n*_]{1,200}?)(?<=\S)\1(?!\w)"), r"\2"),
    (_rule(r"(?<=[0-9])(?=\\[dt]?frac)"), " "),
    (_rule(r"\\[dt]?frac\{(-?[0-9]++)\}\{([0-9]++)\}"), r"\1/\2"),
    (_rule(r"\\[dt]?frac\{([^{}]*+)\}\{([^{}]*+)\}"), r"(\1)\u00f7(\2)".replace(r"\u00f7", "\u00f7")),
    (_rule(r"\\(?:times|cdot|div)\b"), "*"),
    (_rule(r"\\approx\b"), "\u2248"),
    (_rule(r"[$\u20ac\u00a3\u00a5\u20b9`]|\*\*|\\[()\[\]]|\^\{?\\circ\}?"), ""),
    (
        _rule(r"</?[a-z_]{1,20}>|[-=]++>|[\u2192\u21d2\u2794\u27f6]|\\(?:boxed|rightarrow|to)\b|^ *+>(?= )"),
        " ",
    ),
    (_rule(r"\b(?:step|line) [0-9]{1,2}\b"), "step"),
]
_NUMBERED = _rule(rf"(?:^|(?<=[a-z]\. ))[ #{_BOLD}]*+[0-9]{{1,2}}[.)] ")

_GAP = rf"[ \"'({_BOLD}]*+"
_END = rf"[ \"'){_BOLD}]*+"
_OPERATOR = r"[+*^\u00d7\u00f7]"
_OR = _rule(
    rf"{C}(?=[^\n.{UNCLEAR}-\U000fffff]{{0,12}}\bor (?:more|less|fewer|so)\b|[\s\"'),(%{_BOLD}]*+or\b)"
    rf"|(?<=\bor ){_GAP}{C}"
)
_SAME_AGAIN = _rule(rf"({C})(%?)[ ,(]++or \1")
_ROUGHLY = _rule(rf"(?:[\u2248~\u00b1]|\b(?:about|around|roughly|approximately)){_GAP}{C}|{C}%")
# A denial, a bound or a former value is not offered as the answer.
_RULED_OUT = _rule(
    r"(?:[<>\u2264\u2265\u2260]=?|!=|n't(?: be)?|\b(?:not(?: be)?|instead of|ruled out|than|least|most"
    rf"|up to|under|over|above|below|minus|negative))(?: option| choice)?{_GAP}{C}"
    rf"|(?<=changed from ){C}(?= to {C})|{C}{_END}(?:is not|isn't|is (?:wrong|incorrect|too))\b"
)
_OPERAND = _rule(
    rf"{C}(?={_END}(?:{_OPERATOR}|[-/x] ?\(?{C}|- [a-z]\b|\\[a-z]|[\u03c0\u221a]|(?:pi|sqrt)(?![a-z])))"
    rf"|(?:(?<=[\w)}}])|(?<={C})) ?{_OPERATOR}[ ({{]*+{C}|(?:(?<={C})|(?<=\))) ?[-/x] ?\(?{C}|\b[a-z] - {C}"
    rf"|(?:sqrt|\u221a|\blog|\bln)[ ({{]*+{C}"
)
_EQUALS = _rule(rf"(?<![<>!])=(?={_GAP}{C})")
_CLAUSE_END = _rule(r"([,;:] |\b(?:and|so|then)\b)")
_CUE = _rule(
    r"\b(?:so|therefore|thus|hence|finally|final|total|altogether|in all|result|answer|latest|newest"
    r"|most recent|current|correct|choose|pick|go with)\b|\u2234"
)
_ASIDE = _rule(
    r"\([^()]*[a-z]{3}[^()]*+\)"
    r"|\b(?:because|since|while|whereas|which|after|before|if|given|when|replacing|previously)\b[^,;:]*+"
)
_REASON = _rule(r"\b(?:because|since|while|whereas)\b[^,;:]*+")
_STATED = _rule(rf"(?:=|\b(?:is|are|equals|be)\b):?{_GAP}({C})")
_LIST = _rule(rf"({C})[\s\"',;:/&(){_BOLD}-]*+(?:and )?(?!\1){C}")
_ALTERNATIVE = _rule(
    r"(?:(?:\A|[.,(\n])\W{0,8}+or|\b(?:alternatively|maybe|perhaps|possibly"
    r"|(?:may|might|could)(?: also| well)? be"
    r"|(?:another|other|second|alternative) (?:possible )?(?:answer|possibility|option|guess)))\b"
    rf"(?:[ ,:\"'({_BOLD}]|\b(?:it|the|answer|is|even|also|about)\b|'s)*+({C})"
)
_WORD = re.compile(r"[^\W\d_]{2,}+")
_CANDIDATE = re.compile(C)


def _distinct(text: str) -> list[str]:
    return list(dict.fromkeys(_CANDIDATE.findall(text)))


def _blank(match: re.Match[str]) -> str:
    return _CANDIDATE.sub("_", match[0])


def _unclear(match: re.Match[str]) -> str:
    return _CANDIDATE.sub(UNCLEAR, match[0])


def _results(sentence: str) -> str:
    """Blank the left side of each equation, and each result that a later equation takes up."""
    clauses, used = _CLAUSE_END.split(sentence), set[str]()
    for place in reversed(range(len(clauses))):
        clause, bare = clauses[place], _OPERAND.sub(_blank, clauses[place])
        equals = [each.start() for each in _EQUALS.finditer(bare)]
        if equals:
            right = "".join("_" if each in used else each for each in bare[equals[-1] :])
            clauses[place] = _CANDIDATE.sub("_", bare[: equals[-1]]) + right
            used.update(_distinct(clause[: equals[-1]]))
        else:
            clauses[place] = bare
    return "".join(clauses)


def _alike(a: str, b: str) -> bool:
    """Whether two sentences say the same of different candidates, as the lines of a list do."""
    first, second = (set(_WORD.findall(each.lower())) for each in (a, b))
    return 2 * len(first & second) >= len(first | second)


class Masked:
    """A text whose candidates are masked. Its methods return the masks of the candidates that they read."""

    def __init__(
        self,
        text: str,
        patterns: Sequence[re.Pattern[str]],
        value: Callable[[str], Hashable],
        approximate: bool,
    ) -> None:
        text = without_latex(fold(text.replace("\u2014", " \u2022 ").replace("\r", "")))
        for markup, replacement in _MARKUP:
            text = markup.sub(replacement, text)
        if len(_NUMBERED.findall(text)) > 1:
            text = _NUMBERED.sub("", text)
        self._masks: dict[Hashable, str] = {}
        self._read: dict[str, tuple[Hashable, str]] = {UNCLEAR: (UNCLEAR, "")}
        pattern = next((each for each in patterns if each.search(text)), patterns[0])
        text = pattern.sub(lambda found: self._mask(value(found[0]), found[0]), text.strip())
        self._whole = text = _SAME_AGAIN.sub(r"\1\2", text)
        text = _OR.sub(_unclear, text)
        text = _RULED_OUT.sub(
            _blank, text.replace("\u2248", "=") if approximate else _ROUGHLY.sub(_unclear, text)
        )
        # What follows a colon completes its sentence, even on another line.
        text = re.sub(rf":[\s{_BOLD}]*\n\s*+", lambda gap: ": " + _BOLD * gap[0].count(_BOLD), text)
        self._sentences = [_results(each) for each in SENTENCE_END.split(text) if each.strip()]

    def _mask(self, value: Hashable, spelling: str) -> str:
        if value not in self._masks and len(self._masks) < MOST_CANDIDATES:
            self._masks[value] = mask = chr(ord(UNCLEAR) + 1 + len(self._masks))
            self._read[mask] = value, spelling
        return self._masks.get(value, UNCLEAR)

    def found(self, masks: Iterable[str]) -> dict[Hashable, str]:
        """Return the values behind the masks. An unclear candidate counts as two."""
        found = dict(self._read[mask] for mask in masks)
        return found | {(UNCLEAR,): ""} if UNCLEAR in found else found

    def alternatives(self) -> list[str]:
        """Return what is offered with doubt, or stands alone on the next line."""
        return _ALTERNATIVE.findall(self._whole) + re.findall(rf"\A\W?({C})\W?(?:\n|\Z)", self._whole)

    def as_answer(self, given: set[Hashable]) -> list[str]:
        """Read a text that is meant to be the answer and no more."""
        if len(self._sentences) == 1:
            return self._in_sentence(self._sentences[0], given)
        return self.conclusion(given)

    def after_label(self, given: set[Hashable]) -> list[str]:
        """Read what follows a label such as `Answer:`: the answer, or else working that leads to it."""
        first = "".join(self._sentences[:1])
        opening = _CANDIDATE.split(first, maxsplit=1)
        if len(opening) > 1 and len(_WORD.findall(opening[0])) <= 1 and "=" not in first:
            return self._in_sentence(first, given, leading=True)
        return self.conclusion(given)

    def conclusion(self, given: set[Hashable]) -> list[str]:
        """Read prose that marks no answer. `given` has the values that stand in the question."""
        holding = [each for each in self._sentences if _CANDIDATE.search(each)]
        if len(everything := _distinct(" ".join(holding))) <= 1:
            return everything
        if opening := self._opening_answer():
            return list(dict.fromkeys([*opening, *_ALTERNATIVE.findall(self._whole)]))
        # A check or a remark may follow the conclusion.
        while len(holding) > 1 and re.match(
            r"\W*+(?:check|verif|note\b|let me know|if you)", holding[-1], re.IGNORECASE
        ):
            holding.pop()
        *earlier, last = holding
        read = self._in_sentence(last, given)
        rival = next((each for each in reversed(earlier) if _distinct(each) != read), None)
        if len(read) != 1 or DOUBT.search(last):
            return (not DOUBT.search(last) and self._in_bold(holding)) or everything
        if rival is None:
            return read
        worked = "=" in self._whole
        if not worked and (_alike(rival, last) or (DOUBT.search(rival) and not _WORD.search(last))):
            return everything
        if _CUE.search(last) or "=" in last or self._in_bold([last]):
            return read
        repeats = any(read[0] in each for each in earlier)
        if not _WORD.search(last):
            return read if worked or (repeats and _WORD.search(rival)) else everything
        is_new = self._read[read[0]][0] not in given and (worked or not _CUE.search(rival))
        return self._in_bold(holding) or (read if is_new or (repeats and worked) else everything)

    def _opening_answer(self) -> list[str]:
        """Return the candidate that a reply opens with, if it stands alone and words follow."""
        first, second = [*self._sentences, "", ""][:2]
        alone = (
            len(_distinct(first)) == 1 and "_" not in first and len(_WORD.findall(first)) <= (_BOLD in first)
        )
        return _distinct(first) if alone and _WORD.search(second) else []

    @staticmethod
    def _in_bold(sentences: list[str]) -> list[str]:
        bold = _distinct(" ".join(part for each in sentences for part in each.split(_BOLD)[1::2]))
        return bold if len(bold) == 1 else []

    def _stated_last(self, sentence: str, given: set[Hashable]) -> list[str]:
        """Return the candidate after a sentence's last "=" or "is", unless the sentence lists several."""
        sentence = _REASON.sub(" ", sentence)
        *_, last = [None, *_STATED.finditer(sentence)]
        if last is None or UNCLEAR in sentence or _LIST.match(sentence, last.start(1)):
            return []
        *earlier, clause = _CLAUSE_END.split(sentence[: last.end()])
        others = [each for each in earlier if set(_distinct(each)) - {last[1]}]
        if any(self._read[mask][0] not in given for mask in _distinct(sentence[last.end() :])):
            return []
        # After other candidates, only working or a conclusion goes on from them.
        goes_on = "=" in clause or "which" in clause or _CUE.search("".join(earlier[-2:]))
        return [last[1]] if not others or (goes_on and _WORD.search(sentence)) else []

    def _in_sentence(self, sentence: str, given: set[Hashable], leading: bool = False) -> list[str]:
        """Narrow a sentence's candidates down by emphasis, by its conclusion, and by what was not given."""
        everything = _distinct(sentence)
        if len(everything) <= 1 or DOUBT.search(sentence):
            return everything
        if bold := self._in_bold([sentence]):
            return [*bold, *{UNCLEAR}.intersection(everything)]
        if not leading and (stated := self._stated_last(sentence, given)):
            return stated
        cues = [0] if leading else [0, *(cue.start() for cue in _CUE.finditer(sentence))]
        last = max(place for place, mask in enumerate(sentence) if mask in self._read)
        part = sentence[max(cue for cue in cues if cue <= last) :]
        part = shorter if _distinct(shorter := _ASIDE.sub(" ", part)) else part
        left = _distinct(part)
        if len(left) == 1 or UNCLEAR in left or _LIST.search(part):
            return left
        return [mask for mask in left if self._read[mask][0] not in given] or left
