"""A document for one question: evidence, distractors and filler, in a prompt of an exact length.

Other puzzles are its distractors, one line for every 128 tokens up to 512 lines. Only the filler differs
between tokenizers. Each document opens with its own name, so that it cannot warm the cache for another.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_shiftedx.endpoint.messages import Message
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import InputError
from pytest_shiftedx.lanes.context.families import Puzzle
from pytest_shiftedx.lanes.context.prose import Prose, costs_in_place
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.variants import Variant

MAX_ATTEMPTS = 40
TOKENS_PER_FACT = 128
MOST_FACTS = 512
# Lines, each with how far along its side of the evidence it lies, from 0 to 1.
Side = list[tuple[float, str]]


@dataclass(frozen=True)
class Facts:
    """A document's evidence and distractors. Unlike the filler, they are the same for every tokenizer."""

    before: Side
    evidence: str
    after: Side


@dataclass(frozen=True)
class Fitted:
    """The messages of a prompt that has the wanted length."""

    messages: list[Message]
    position: float
    """The share of the document's other tokens that lie before the evidence."""


def scatter(dice: Dice, puzzles: list[Puzzle], position: float) -> Facts:
    """Place the puzzles' lines. The first puzzle is asked, and its last line lies at `position`.

    The next two lie on either side of it, so the first or last number is never the answer.
    """
    position = min(max(position, 1e-6), 1 - 1e-6)
    ends = [position, position * dice.fraction(), 1 - (1 - position) * dice.fraction()]
    ends += [dice.fraction() for _ in puzzles[len(ends) :]]
    placed: Side = []
    for puzzle, end in zip(puzzles, ends, strict=True):
        places = [dice.fraction() * (end if puzzle.in_order else 1) for _ in puzzle.lines[1:]]
        placed += zip([*places, end], [f"\n{line}" for line in puzzle.lines], strict=True)
    _, evidence = placed.pop(len(puzzles[0].lines) - 1)
    before = [(place / position, line) for place, line in placed if place < position]
    after = [((place - position) / (1 - position), line) for place, line in placed if place >= position]
    return Facts(sorted(before), evidence, sorted(after))


def file_name(key: str) -> str:
    """Return the name that opens a document's prompts, so that no other document warms a cache for them."""
    return "File " + "".join(chr(ord("A") + int(digit, 16)) for digit in key[:6])


def _text(side: Side, filler: list[str]) -> str:
    lines = [*filler]
    for place, line in reversed(side):
        lines.insert(int(place * (len(filler) + 1)), line)
    return "".join(lines)


def fit(
    facts: Facts,
    frame: Callable[[str], list[Message]],
    *,
    tokens: int,
    position: float,
    seed: str,
    tokenizer: Tokenizer,
    variant: Variant,
) -> Fitted:
    """Add filler until the prompt has `tokens` tokens. `frame` puts a document into messages.

    The sum of the parts is right at the first attempt, unless the tokenizer merges across words.
    """
    prose = Prose(tokenizer)
    ahead, behind = costs_in_place(tokenizer, [_text(facts.before, []), _text(facts.after, [])])
    room = tokens - tokenizer.count(frame(facts.evidence), variant) - ahead - behind
    if room < prose.shortest_list:
        raise too_short(tokens, tokens - room + prose.shortest_list)
    others = ahead + room + behind
    share = min(round(position * others) - ahead, room)
    for attempt in range(MAX_ATTEMPTS):
        # The shopping list takes up the last few tokens, on the side that has more filler.
        list_first = share > room / 2
        kept_back = prose.shortest_list if list_first else 0
        early, spent = prose.lines(Dice(seed, "before"), min(share, room) - kept_back)
        late, spent_late = prose.lines(Dice(seed, "after"), room - spent - prose.shortest_list)
        rest = room - spent - spent_late
        host = early if list_first else late
        host.insert(len(host) // 2, prose.shopping_list(Dice(seed, "list", attempt), rest))
        start, end = _text(facts.before, early), _text(facts.after, late)
        messages = frame(start + facts.evidence + end)
        excess = tokenizer.count(messages, variant) - tokens
        if excess == 0 and attempt == 0:
            return Fitted(messages, (ahead + spent + (rest if list_first else 0)) / others)
        if excess == 0:
            first, last = costs_in_place(tokenizer, [start, end])
            return Fitted(messages, first / (first + last))
        if abs(excess) > prose.shortest_list:
            share -= round(excess * position)
        room -= excess
    raise no_fit(tokens, tokenizer)


def too_short(tokens: int, needed: int) -> InputError:
    return InputError(
        f"{tokens:,} tokens are too few: with this tokenizer and chat template, the question and its "
        f"evidence need {needed:,}; use a workload with longer cases"
    )


def no_fit(tokens: int, tokenizer: Tokenizer) -> InputError:
    return InputError(
        f"tokenizer {tokenizer.facts.source}: no prompt of exactly {tokens:,} tokens was found in "
        f"{MAX_ATTEMPTS} attempts; check that its chat template passes a long message on whole"
    )
