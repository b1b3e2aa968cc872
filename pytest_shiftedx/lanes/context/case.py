"""The lane's cases: a question with a document of its own, and one that shares its document.

A position is the share of the document before the answer. The output budget is cut to the room in the window,
and a case that would leave under 256 tokens is skipped. A prompt that does not fit is sent: a refusal is an
`error`, and a cut is `invalid`. Of a shared document's questions, only a cold one gives a prefill speed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any, Literal

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.messages import Message, Prompt, Reply
from pytest_shiftedx.endpoint.tokenizer import Tokenizer
from pytest_shiftedx.errors import Skipped
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.context.document import MOST_FACTS, TOKENS_PER_FACT, Facts, file_name, fit, scatter
from pytest_shiftedx.lanes.context.families import FAMILIES, Family, Puzzle
from pytest_shiftedx.lanes.context.grading import grade_reply
from pytest_shiftedx.lanes.context.prose import SHAPES, sentences
from pytest_shiftedx.lanes.context.shared_document import QUESTION_TOKENS, SharedDocument
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.base import fingerprint
from pytest_shiftedx.records.variants import Variant

Query = Literal["before", "after"]
FEWEST_PUZZLES = 3
# With less output room than this, a cut reply would say more about the window than about the model.
LEAST_OUTPUT = 256


@dataclass(frozen=True)
class ContextPrompt(Prompt):
    """A prompt of an exact length, with the position that its evidence came to have."""

    achieved_position: float = 0

    def within(self, endpoint: Endpoint) -> ContextPrompt:
        """Cut the output budget to what the window leaves, since some servers refuse a larger one.

        A prompt that is itself too long stays as it is: what the server does with it is a result.
        """
        window, budget = endpoint.context_window, endpoint.max_tokens
        room = (window or 0) - (self.exact_tokens or 0)
        if room <= 0 or budget <= room:
            return self
        if room < LEAST_OUTPUT:
            raise Skipped(f"the window of {window:,} tokens leaves only {room} for the reply; enlarge it")
        return replace(self, request=self.request | {"max_tokens": room})


@dataclass(frozen=True, kw_only=True)
class ContextCase(Case):
    """A question about a document, in a prompt of `length` tokens."""

    family: Family
    length: int
    position: float
    query: Query
    seed: int

    @property
    def tokens(self) -> int:
        return self.length

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"tokens": self.length, "position": self.position, "query": self.query}

    @cached_property
    def puzzle(self) -> Puzzle:
        return next(FAMILIES[self.family](Dice(self._key, "puzzles"), words.TOWNS))

    def task(self) -> Any:
        """A document is too long to hash, so its seed and its generator stand for it."""
        asked = [self.puzzle.lines, self.puzzle.answer, self._frame("")]
        return [asked, dict(self.metadata), self._key, _generator_fingerprint(self.family)]

    def build(self, tokenizer: Tokenizer, variant: Variant) -> ContextPrompt:
        fitted = fit(
            self._facts(),
            self._frame,
            tokens=self.length,
            position=self.position,
            seed=self._key,
            tokenizer=tokenizer,
            variant=variant,
        )
        return ContextPrompt(fitted.messages, exact_tokens=self.length, achieved_position=fitted.position)

    def describe(self) -> str:
        notes = "\n".join(self.puzzle.lines)
        place = f"{self.position:.0%} of the way through {self.length:,} tokens of other notes"
        return f"{self.puzzle.question}\nThe evidence, from {place}:\n{notes}"

    def grade(self, reply: Reply, prompt: ContextPrompt | None = None) -> Grade:
        """Grade the reply. Given the prompt, the row also records where the evidence lay."""
        measured = {"achieved_position": round(prompt.achieved_position, 4)} if prompt else {}
        return replace(grade_reply(reply, self.puzzle), metadata=measured)

    @cached_property
    def _key(self) -> str:
        return fingerprint([self.seed, "context", self.id, self.length])

    def _facts(self) -> Facts:
        lines = min(self.length // TOKENS_PER_FACT, MOST_FACTS)
        wanted = max(FEWEST_PUZZLES, lines // len(self.puzzle.lines))
        puzzles = list(islice(FAMILIES[self.family](Dice(self._key, "puzzles"), words.TOWNS), wanted))
        return scatter(Dice(self._key, "places"), puzzles, self.position)

    def _frame(self, document: str) -> list[Message]:
        system = (
            f"{file_name(self._key)}. You answer a question about some notes. Give one number as your answer."
        )
        notes, question = f"Here are the notes.{document}", f"Question: {self.puzzle.question}"
        parts = [question, notes] if self.query == "before" else [notes, question]
        return Prompt.of(system, "\n\n".join(parts)).messages


@dataclass(frozen=True, kw_only=True)
class SharedCase(ContextCase):
    """One of the questions about a shared document. They are a group."""

    document: SharedDocument
    index: int

    @property
    def shared_tokens(self) -> int:
        return self.length - QUESTION_TOKENS

    @cached_property
    def puzzle(self) -> Puzzle:
        return self.document.asked[self.index]

    def task(self) -> Any:
        asked = [self.puzzle.question, self.puzzle.answer]
        return [asked, dict(self.metadata), self.document.hash, _words_fingerprint()]

    def build(self, tokenizer: Tokenizer, variant: Variant) -> ContextPrompt:
        fitted = self.document.ask(self.index, tokenizer, variant)
        return ContextPrompt(
            fitted.messages, exact_tokens=self.length, shares_prefix=True, achieved_position=fitted.position
        )


@cache
def _generator_fingerprint(family: Family) -> str:
    """Changes with any word, and with how distractors and filler are drawn and placed."""
    sample = ContextCase(id="sample", family=family, length=2048, position=0.5, query="after", seed=0)
    return fingerprint([_words_fingerprint(), MOST_FACTS, asdict(sample._facts())])


@cache
def _words_fingerprint() -> str:
    tables = [SHAPES, words.GOODS, words.TOWNS, words.BUILDINGS, words.DOORS, words.TRADES]
    return fingerprint([tables, list(islice(sentences(Dice("sample")), 32))])
