"""Revision 2 of the quality lane: short problems in twelve families, each at five levels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.pool import Family, PoolSettings, draw
from pytest_shiftedx.lanes.quality import extraction, instructions, languages, machines, reasoning
from pytest_shiftedx.lanes.quality.case import QualityCase, Question
from pytest_shiftedx.lanes.quality.exercise import Exercise
from pytest_shiftedx.lanes.quality.pipelines import FILTERS, HARD, MAPS, MIDDLING, Step, list_exercise

ANSWER_SYSTEM = 'Reply in JSON, with no explanation: {"answer": ...}'
CODE_SYSTEM = "Reply with the function in one Python code block, with no comments, tests or explanation."
WRITING_SYSTEM = "Reply with the sentence alone."


def sums(dice: Dice, level: int) -> Question:
    if level > 3:
        return reasoning.arithmetic(dice, level - 2)
    if level == 1:
        return reasoning.arithmetic(dice, 1)
    a, b, c = dice.between(101, 899), dice.between(11, 99), dice.between(11, 99)
    if level == 2:
        return Question(f"What is {a} + {b} - {c}?", a + b - c)
    return Question(f"What is {b} * {c} + {a}?", b * c + a)


def word_problems(dice: Dice, level: int) -> Question:
    return reasoning.coin_chain(dice, *((1, 1, 0), (1, 2, 0), (2, 2, 1), (2, 5, 2), (3, 12, 5))[level - 1])


def ordering(dice: Dice, level: int) -> Question:
    size, first, last = ((3, 0, 1), (4, 0, 1), (5, 0, 2), (5, 0, 4), (7, 1, 5))[level - 1]
    return reasoning.queue(dice, size, slice(first, last))


def list_code(dice: Dice, level: int) -> Exercise:
    def choose() -> list[Step]:
        if level <= 2:
            return [dice.pick(FILTERS), dice.pick(MAPS), *dice.sample(MIDDLING, level - 1)]
        middling, hard = ((3, 0), (2, 2), (3, 4))[level - 3]
        return [dice.pick(FILTERS), *dice.shuffled(dice.sample(MIDDLING, middling) + dice.sample(HARD, hard))]

    return list_exercise(dice, choose, 3 + level)


def rule_code(dice: Dice, level: int) -> Exercise:
    if level in (1, 3):
        return machines.branches(dice, 1 if level == 1 else 4)
    return machines.machine(dice, {2: 1, 4: 2, 5: 3}[level])


class QualityPool(PoolSettings):
    # Skills alternate, so that a few cases cover them all.
    families = {
        "lookup": Family("extraction", extraction.lookup),
        "sums": Family("reasoning", sums),
        "constraints": Family("instructions", instructions.constraints),
        "script-reading": Family("non-latin", languages.reading),
        "list-code": Family("code", list_code),
        "copying": Family("extraction", extraction.copying),
        "word-problems": Family("reasoning", word_problems),
        "reformat": Family("instructions", instructions.reformat),
        "script-sums": Family("non-latin", languages.sums),
        "rule-code": Family("code", rule_code),
        "table": Family("extraction", extraction.table),
        "ordering": Family("reasoning", ordering),
    }


@dataclass(frozen=True, kw_only=True)
class QualityPoolCase(QualityCase):
    """A case of the pool. Its `kind` is its skill."""

    @property
    def prompt(self) -> Prompt:
        if isinstance(self.problem, Exercise):
            return Prompt.of(CODE_SYSTEM, self.problem.with_example)
        system = ANSWER_SYSTEM if isinstance(self.problem, Question) else WRITING_SYSTEM
        return Prompt.of(system, self.problem.text)

    @property
    def tokens(self) -> int:
        return 30 + len(self.problem.text.encode()) // 3

    @property
    def metadata(self) -> dict[str, Any]:
        return {"skill": self.kind, "level": self.level}


def pool_cases(settings: QualityPool, seed: int) -> Iterator[QualityCase]:
    for each in draw(settings, seed):
        yield QualityPoolCase(
            id=each.id, family=each.family, kind=each.skill, level=each.level, problem=each.problem
        )
