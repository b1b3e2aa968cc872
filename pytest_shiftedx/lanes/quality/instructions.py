"""Instructions that can be checked: rules for a sentence, and steps that reformat a list of words."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_shiftedx.endpoint.messages import Reply
from pytest_shiftedx.grading.answer_kinds import AnyText, matching
from pytest_shiftedx.grading.answers import read_answer, unanswered
from pytest_shiftedx.grading.final_answer import without_echo
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.case import Question
from pytest_shiftedx.lanes.quality.words import NAMES, THINGS, listed
from pytest_shiftedx.text import excerpt

if TYPE_CHECKING:
    from pytest_shiftedx.sandbox import Sandbox

Words = list[str]


@dataclass(frozen=True)
class Rule:
    """One constraint on a sentence. `holds` gets the sentence's words, in lower case."""

    text: str
    holds: Callable[[Words], bool] = field(compare=False)


def _words(sentence: str) -> Words:
    """A word is what stands between spaces, without the punctuation around it."""
    found = (re.search(r"[^\W_](?:.*[^\W_])?", piece) for piece in sentence.lower().split())
    return [word[0] for word in found if word]


@dataclass(frozen=True)
class Writing:
    """A problem that any sentence solves if it keeps every rule. Its sense and grammar are not judged."""

    rules: list[Rule]

    @property
    def text(self) -> str:
        return "Write one sentence that follows every rule." + "".join(f"\n- {rule}" for rule in self.key)

    @property
    def key(self) -> Any:
        return [rule.text for rule in self.rules]

    def grade(self, reply: Reply, sandbox: Sandbox) -> Grade:
        expected, text = " ".join(self.key), without_echo(reply.content, [self.text])
        words = _words(text)
        # The sentence may be wrapped, or may itself look like a wrapping.
        if not all(rule.holds(words) for rule in self.rules):
            words = _words(" ".join(read_answer(reply, AnyText(bare=True), [self.text]).found.values()))
        if reply.truncated or not words:
            return unanswered(reply, expected, "the reply holds no words")
        if broken := next((rule for rule in self.rules if not rule.holds(words)), None):
            return Grade("wrong", f"a rule is broken: {broken.text}", expected, excerpt(reply.content))
        return Grade("pass", None, expected, excerpt(reply.content))


def _is(word: str, wanted: object) -> bool:
    """A word still counts with an apostrophe or a hyphen attached, as in "Alice's" and "412-page"."""
    return str(wanted).lower() in re.split(r"\W", word)


def _contains(what: str, wanted: object) -> Rule:
    return Rule(f"It contains the {what}.", lambda words: any(_is(word, wanted) for word in words))


def _at(place: int, name: str, wanted: str) -> Rule:
    return Rule(f'Its {name} word is "{wanted}".', lambda words: _is("".join(words[place:][:1]), wanted))


def constraints(dice: Dice, level: int) -> Writing:
    """Each level adds rules. The number, and the limit on words, keep any one sentence from passing often."""
    (thing, last, inner), name = dice.sample(THINGS, 3), dice.pick(NAMES)
    number, size = dice.between(101, 999), dice.between(14, 20)
    rules = [_contains(f'word "{thing}"', thing), _contains(f"number {number}, in digits", number)]
    if level >= 2:
        rules.append(_at(0, "first", name))
    if level >= 3:
        rules.append(_at(-1, "last", last))
    if level <= 3:
        return Writing([*rules, Rule(f"It has at most {size} words.", lambda words: len(words) <= size)])
    place = dice.between(4, 11)
    rules.append(_at(place - 1, f"{place}th", inner))
    rules.append(Rule(f"It has exactly {size} words, counting the number.", lambda words: len(words) == size))
    if level == 5:
        given = f"{thing}{last}{inner}{name.lower()}"
        banned = next(letter for letter in "etaoinsrhldcumfpgwybvkxjqz" if letter not in given)
        letters = len(given) + 4 * (size - 5) + dice.between(-4, 8)
        rules += [
            Rule("No word occurs twice.", lambda words: len(set(words)) == len(words)),
            Rule(f'The letter "{banned}" does not occur.', lambda words: banned not in "".join(words)),
            Rule(
                f"It has exactly {letters} letters, not counting digits, spaces or punctuation.",
                lambda words: sum(map(str.isalpha, "".join(words))) == letters,
            ),
        ]
    return Writing(rules)


JOINED = matching(r"(?<![/+|;])[a-z]++(?:[/+|;_][a-z]++)++(?![/+|;])", str)
REORDERINGS: dict[str, Callable[[Words], Words]] = {
    "Reverse the order of the words.": lambda words: words[::-1],
    "Move the first word to the end.": lambda words: words[1:] + words[:1],
    "Remove the second word.": lambda words: words[:1] + words[2:],
    "Swap the first word and the last word.": lambda words: [words[-1], *words[1:-1], words[0]],
}
RESPELLINGS: dict[str, Callable[[Words], Words]] = {
    "Spell the 2nd, 4th, 6th and each further even-numbered word backwards.": lambda words: [
        word[::-1] if place % 2 else word for place, word in enumerate(words)
    ],
    "Remove the last letter of each word that has more than five letters.": lambda words: [
        word[:-1] if len(word) > 5 else word for word in words
    ],
    "Sort the words by length, shortest first, keeping the order of equally long ones.": lambda words: sorted(
        words, key=len
    ),
    "In each word, move the first letter to the end.": lambda words: [word[1:] + word[0] for word in words],
}


def reformat(dice: Dice, level: int) -> Question:
    size, reorderings, respellings = ((3, 0, 0), (4, 0, 0), (5, 2, 0), (7, 3, 1), (14, 4, 4))[level - 1]
    given, separator = dice.sample(THINGS, size), dice.pick("/+|;_")
    steps = dice.shuffled(
        dice.sample(list(REORDERINGS.items()), reorderings)
        + dice.sample(list(RESPELLINGS.items()), respellings)
    )
    if level > 1:
        steps.append(("Write the words in capital letters.", lambda words: [word.upper() for word in words]))
    words = given
    for _, step in steps:
        words = step(words)
    join = f'Join the words into one string, with "{separator}" between them and no spaces.'
    lines = [f"Words: {listed(given)}", *(text for text, _ in steps), join]
    return Question("\n".join(lines), separator.join(words), JOINED)
