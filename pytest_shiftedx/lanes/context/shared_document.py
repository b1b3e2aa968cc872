"""A document that holds many puzzles, and is asked about each in turn.

The document is the system message and the question is the user's. A server cannot rewind a recurrent or
sliding-window model to any token, only to a saved state. llama-server and mlx-lm save one between the two.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from pytest_shiftedx.endpoint.messages import Message, Prompt
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.lanes.context.document import (
    MAX_ATTEMPTS,
    MOST_FACTS,
    TOKENS_PER_FACT,
    Fitted,
    file_name,
    no_fit,
    too_short,
)
from pytest_shiftedx.lanes.context.families import FAMILIES, Family, Puzzle
from pytest_shiftedx.lanes.context.prose import Prose, costs_in_place
from pytest_shiftedx.lanes.context.words import TOWNS
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.variants import Variant

# Roughly what follows the document: the question, its padding and the template's marks.
QUESTION_TOKENS = 64
FEWEST_DISTRACTORS = 2
# Evidence lies within this share of its position, so that lines of one position are not all neighbours.
SPREAD = 0.004
# How far a document may fall short of its room. Each question's padding makes up the rest.
TOLERANCE = 6


@dataclass(frozen=True)
class SharedDocument:
    """The puzzles of one document, and the prompts that ask them."""

    seed: int
    length: int
    number: int
    questions: tuple[tuple[Family, float], ...]
    """The family and the position of each."""

    @cached_property
    def key(self) -> str:
        return fingerprint([self.seed, "context", self.length, self.number, self.questions])

    @cached_property
    def hash(self) -> str:
        """Covers all but the filler, which depends on the tokenizer."""
        return fingerprint([self.key, self.lines, self.messages("", "", "")])

    @cached_property
    def asked(self) -> list[Puzzle]:
        """The puzzle of each question."""
        remaining = {family: iter(puzzles) for family, puzzles in self._puzzles.items()}
        return [next(remaining[family]) for family, _ in self.questions]

    @cached_property
    def lines(self) -> list[tuple[float, str]]:
        """The lines of all puzzles in order, each with its place from 0 to 1."""
        dice = Dice(self.key, "places")
        wanted = [position + SPREAD * (2 * dice.fraction() - 1) for _, position in self.questions]
        ends = [min(max(end, 1e-6), 1 - 1e-6) for end in wanted]
        others = dice.shuffled(
            puzzle for puzzles in self._puzzles.values() for puzzle in puzzles if puzzle not in self.asked
        )
        # Distractors open and close the document, so the first or last number is never an answer.
        ends += [0, 1, *(dice.fraction() for _ in others[2:])]
        placed: list[tuple[float, str]] = []
        for puzzle, end in zip([*self.asked, *others], ends, strict=True):
            places = [dice.fraction() * (end if puzzle.in_order else 1) for _ in puzzle.lines[1:]]
            placed += zip([*places, end], [f"\n{line}" for line in puzzle.lines], strict=True)
        return sorted(placed, key=lambda line: line[0])

    @cached_property
    def _puzzles(self) -> dict[Family, list[Puzzle]]:
        """Each family's asked puzzles, then its distractors."""
        counts = Counter(family for family, _ in self.questions)
        lines = min(self.length // TOKENS_PER_FACT, MOST_FACTS) // len(counts)
        # No town is in two families, where it could get two codes. Look-alike towns stay in pairs.
        pairs = Dice(self.key, "towns").shuffled(range(0, len(TOWNS), 2))
        puzzles = {}
        for turn, (family, asked) in enumerate(counts.items()):
            towns = [town for first in pairs[turn :: len(counts)] for town in TOWNS[first : first + 2]]
            stream = FAMILIES[family](Dice(self.key, family), towns)
            first = next(stream)
            wanted = max(asked + FEWEST_DISTRACTORS, lines // len(first.lines))
            puzzles[family] = [first, *islice(stream, wanted - 1)]
        return puzzles

    def messages(self, notes: str, padding: str, question: str) -> list[Message]:
        system = f"{file_name(self.key)}. You answer a question about some notes. Here are the notes.{notes}"
        user = f"One more note.{padding}\n\nQuestion: {question}\nGive one number as your answer."
        return Prompt.of(system, user).messages

    def ask(self, index: int, tokenizer: Tokenizer, variant: Variant) -> Fitted:
        """Return one question's prompt. Its padding brings it to the exact length."""
        notes, puzzle = _notes(self, tokenizer, variant.model_dump_json()), self.asked[index]
        room = notes.rooms[index]
        for attempt in range(MAX_ATTEMPTS):
            padding = notes.prose.shopping_list(Dice(self.key, "padding", index, attempt), room)
            messages = self.messages(notes.text, padding, puzzle.question)
            excess = tokenizer.count(messages, variant) - self.length
            if excess == 0:
                return Fitted(messages, notes.positions[f"\n{puzzle.lines[-1]}"])
            room -= excess
        raise no_fit(self.length, tokenizer)


@dataclass(frozen=True)
class _Notes:
    """A document's text, with filler for one tokenizer and variant."""

    text: str
    positions: dict[str, float]
    """For each puzzle line, the share of the document's other tokens that lie before it."""
    rooms: list[int]
    """For each question, the tokens that are left for its padding."""
    prose: Prose


@lru_cache(maxsize=4)
def _notes(document: SharedDocument, tokenizer: Tokenizer, variant_json: str) -> _Notes:
    """Add filler until the longest question just fits. The variant comes as JSON, which can be a key."""
    variant, prose = Variant.model_validate_json(variant_json), Prose(tokenizer)
    questions = [puzzle.question for puzzle in document.asked]
    sizes = [tokenizer.count(document.messages("", "", question), variant) for question in questions]
    longest = questions[sizes.index(max(sizes))]
    costs = costs_in_place(tokenizer, [line for _, line in document.lines])
    filler = document.length - max(sizes) - prose.shortest_list - sum(costs)
    if filler < prose.shortest_list:
        raise too_short(document.length, document.length - filler + prose.shortest_list)
    for attempt in range(MAX_ATTEMPTS):
        # One attempt is enough unless the tokenizer merges across words. From the third, only the end moves.
        if attempt < 2:
            size = filler + sum(costs)
        text, positions = _interleave(document, costs, prose, size, filler)
        room = document.length - tokenizer.count(document.messages(text, "", longest), variant)
        if 0 <= room - prose.shortest_list <= TOLERANCE:
            return _Notes(text, positions, [room + max(sizes) - each for each in sizes], prose)
        filler += room - prose.shortest_list - TOLERANCE // 2
    raise no_fit(document.length, tokenizer)


def _interleave(
    document: SharedDocument, costs: list[int], prose: Prose, size: int, filler: int
) -> tuple[str, dict[str, float]]:
    """Put `filler` tokens between the lines, so that each lies at its place in a text of `size` tokens."""
    parts: list[str] = []
    positions = {}
    written, total = 0, filler + sum(costs)
    for number, ((place, line), cost) in enumerate(zip(document.lines, costs, strict=True), start=1):
        dice, is_last = Dice(document.key, "filler", number), number == len(costs)
        gap = filler if is_last else round(place * (size - cost)) - written
        sentences, spent = prose.lines(dice, min(gap, filler - prose.shortest_list))
        if is_last:
            sentences, spent = [*sentences, prose.shopping_list(dice, filler - spent)], filler
        parts += [*sentences, line]
        positions[line] = (written + spent) / (total - cost)
        written, filler = written + spent + cost, filler - spent
    return "".join(parts), positions
