"""Filler: everyday sentences that hold no answer, cut to a number of tokens.

Tokenizers do not merge across words, so a sentence costs the sum of its phrases. A few hundred phrases
are counted, and millions of different sentences can then be priced without being tokenised.
"""

from collections.abc import Iterator

from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.dice import Dice


def _slot(form: str, entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(form.format(entry) for entry in entries)


# A line starts with its line break and ends with a full stop.
_WHO_FIRST, _WHO = _slot("\n{}", words.PEOPLE), _slot(" {}", words.PEOPLE)
_WHEN = _slot("\n{},", words.TIMES)
_DID, _SOME = _slot(" {}", words.ACTIONS), _slot(" {}", words.AMOUNTS)
_KIND, _THINGS = _slot(" {}", words.QUALITIES), _slot(" {}", words.THINGS)
_WHERE, _WHERE_LAST = _slot(" {},", words.PLACES), _slot(" {}.", words.PLACES)
_REMARK = _slot(" {}.", words.REMARKS)
SHAPES = (
    (_WHO_FIRST, _DID, _SOME, _KIND, _THINGS, _WHERE_LAST),
    (_WHO_FIRST, _DID, _SOME, _THINGS, _WHERE, _REMARK),
    (_WHEN, _WHO, _DID, _SOME, _THINGS, _WHERE_LAST),
    (_WHEN, _WHO, _DID, _SOME, _KIND, _slot(" {}.", words.THINGS)),
    (_slot("\nThe {}", words.QUALITIES), _THINGS, _slot(" {}", words.STATES), _WHERE_LAST),
)
_LIST_START, _LIST_END = "\nTo buy:", " and soap."
_GOODS = _slot(" {}", words.GOODS)
_PHRASES = [
    *dict.fromkeys(phrase for shape in SHAPES for slot in shape for phrase in slot),
    *(_LIST_START, _LIST_END, *_GOODS),
]
# Tokens kept back for the shopping list, beyond its first and last words.
_SLACK = 4


def sentences(dice: Dice) -> Iterator[list[str]]:
    fraction = dice.fraction  # Dice.pick, unrolled: this loop runs for every word of a prompt
    while True:
        yield [slot[int(fraction() * len(slot))] for slot in dice.pick(SHAPES)]


def costs_in_place(tokenizer: Tokenizer, texts: list[str]) -> list[int]:
    """Return the tokens that each text adds to a document. It starts with a space or a line break."""
    leads = ["The end." if text.startswith("\n") else "The end" for text in texts]
    line, word, *joined = tokenizer.lengths(["The end.", "The end", *map(str.__add__, leads, texts)])
    return [total - (line if lead.endswith(".") else word) for lead, total in zip(leads, joined, strict=True)]


class Prose:
    """Writes filler to a budget of one tokenizer's tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._cost = dict(zip(_PHRASES, costs_in_place(tokenizer, _PHRASES), strict=True))
        self.shortest_list = self._cost[_LIST_START] + self._cost[_LIST_END] + _SLACK

    def lines(self, dice: Dice, budget: int) -> tuple[list[str], int]:
        """Return as many sentences as fit in `budget` tokens, and their cost."""
        lines: list[str] = []
        spent = 0
        for phrases in sentences(dice):
            cost = max(1, sum(map(self._cost.__getitem__, phrases)))
            if spent + cost > budget:
                break
            lines.append("".join(phrases))
            spent += cost
        return lines, spent

    def shopping_list(self, dice: Dice, tokens: int) -> str:
        """Return a line of exactly `tokens` tokens, or of the most below that which can be made."""
        lists = {0: ""}
        for size in range(1, tokens - self.shortest_list + _SLACK + 1):
            if fitting := [good for good in _GOODS if size - self._cost[good] in lists]:
                good = dice.pick(fitting)
                lists[size] = lists[size - self._cost[good]] + good
        return _LIST_START + lists[max(lists)] + _LIST_END
