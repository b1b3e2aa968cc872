"""The recall lane: questions on long documents of a rough length, so that it needs no tokenizer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import Field

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.context import LANE as CONTEXT
from pytest_shiftedx.lanes.context.families import Family
from pytest_shiftedx.lanes.context.grading import grade_reply
from pytest_shiftedx.lanes.context.prose import sentences
from pytest_shiftedx.lanes.context.shared_document import QUESTION_TOKENS, SharedDocument
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.records.base import Record

# Tokenizers take about four characters a token of this prose, so a document stays under its length.
CHARACTERS_A_TOKEN = 3.5
QUESTIONS: tuple[tuple[Family, float], ...] = (
    ("single-fact", 0.05),
    ("multi-key", 0.2),
    ("latest-value", 0.35),
    ("single-fact", 0.5),
    ("multi-key", 0.65),
    ("latest-value", 0.9),
)


class RecallSettings(Record):
    tokens: int = Field(default=8192, ge=1024, le=1 << 20)
    """About the most that a prompt takes."""
    documents: int = Field(default=10, ge=1, le=100)


@dataclass(frozen=True, kw_only=True)
class RecallCase(Case):
    """A question about a long document of a rough length."""

    document: SharedDocument
    index: int

    @property
    def prompt(self) -> Prompt:
        question = self.document.asked[self.index].question
        return Prompt(self.document.messages(_notes(self.document), "", question), shares_prefix=True)

    @property
    def tokens(self) -> int:
        return self.document.length

    @property
    def shared_tokens(self) -> int:
        return self.tokens - QUESTION_TOKENS

    def task(self) -> Any:
        return ["recall", self.document.hash, self.index, self.document.asked[self.index].answer]

    def describe(self) -> str:
        puzzle = self.document.asked[self.index]
        return "\n".join([puzzle.question, "The evidence, among other notes:", *puzzle.lines])

    def grade(self, reply: Reply) -> Grade:
        return grade_reply(reply, self.document.asked[self.index])


@lru_cache(maxsize=4)
def _notes(document: SharedDocument) -> str:
    filler, size = sentences(Dice(document.key, "filler")), document.length * CHARACTERS_A_TOKEN
    parts, written = [], 0
    for place, line in document.lines:
        while written < place * size:
            parts.append("".join(next(filler)))
            written += len(parts[-1])
        parts.append(line)
        written += len(line)
    return "".join(parts)


def make_cases(settings: RecallSettings, seed: int) -> Iterator[RecallCase]:
    for number in range(1, settings.documents + 1):
        document = SharedDocument(seed, settings.tokens, number, QUESTIONS)
        for index, (family, position) in enumerate(QUESTIONS):
            id = f"{family}-p{position * 100:g}-doc{number}"
            yield RecallCase(id=id, family=family, group=f"doc{number}", document=document, index=index)


LANE = Lane(
    "recall",
    RecallSettings,
    make_cases,
    title="Recall",
    generated=True,
    is_check=True,
    grader_version=CONTEXT.grader_version,
)
