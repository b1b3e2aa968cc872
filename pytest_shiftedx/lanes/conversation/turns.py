"""The turns that are asked at a depth of a conversation, all on one prefill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from pytest_shiftedx.endpoint.chat import Endpoint
from pytest_shiftedx.endpoint.lengths import within_window
from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answers import grade_answer
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case
from pytest_shiftedx.lanes.context.grading import LONG_NUMBER
from pytest_shiftedx.lanes.conversation.history import (
    History,
    history_of,
    messages_of,
    new_facts,
    session_line,
)
from pytest_shiftedx.lanes.conversation.scenarios import SCENARIOS, Question, Round, ScenarioName
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.drift import ForcedCase
from pytest_shiftedx.lanes.tools.case import REQUEST, grade_calls
from pytest_shiftedx.lanes.tools.definitions import Tool
from pytest_shiftedx.lanes.tools.grading import Calls
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.conversation import COLD, DEEPEST, FIRST_CONVERSATIONS, SHALLOWEST

LEVELS = (1, 2, 3, 4)
# The turns of a depth in their order, each with its number in its family.
TURNS = (
    ("last-message", 1),
    ("earlier-fact", 1),
    ("system-rule", 1),
    ("earlier-fact", 2),
    ("last-result", 1),
    ("corrected-value", 1),
    ("earlier-fact", 3),
)
# At the first level, these take the place of the two that small models fail most.
EASIER = {("earlier-fact", 2): ("last-message", 2), ("last-result", 1): ("last-message", 3)}
LATER_TURNS = 4
FORCED_TOKENS = 32
TURN_TOKENS = 40


class Stage(Record):
    """One depth of one conversation."""

    tokens: int = Field(ge=SHALLOWEST, le=DEEPEST)
    characters: int = Field(ge=0, le=16 * DEEPEST)
    """The size of the history, as JSON, that comes to about so many tokens."""
    level: int = Field(ge=LEVELS[0], le=LEVELS[-1])
    """At 1, three turns need only the last message. At 3 a fact is named indirectly, and 4 needs two."""

    def turns_of(self, number: int) -> list[tuple[str, int]]:
        """Later conversations only add evidence, of which each gives about as much with fewer turns."""
        count = len(TURNS) if number <= FIRST_CONVERSATIONS else LATER_TURNS
        kinds = (TURNS[at] for at in sorted((number * count + step) % len(TURNS) for step in range(count)))
        return [EASIER.get(each, each) if self.level == LEVELS[0] else each for each in kinds]


@dataclass(frozen=True, kw_only=True)
class ConversationCase(Case):
    """A turn of a long conversation, or a request of a kind that deployments meet and short cases lack."""

    seed: int
    number: int
    """Of its conversation."""
    scenario: ScenarioName

    def task(self) -> Any:
        """A history takes long to write, so the hash is of what it is written from."""
        return ["conversation", self.seed, self.number, self.scenario, self.id]

    def ask(self, endpoint: Endpoint) -> Reply:
        with within_window():
            return endpoint.chat(self.prompts()[0])

    def grade(self, reply: Reply) -> Grade:
        raise NotImplementedError

    def describe(self) -> str:
        return "\n".join(str(prompt.messages[-1]["content"]) for prompt in self.prompts())

    def dice(self, *more: int | str) -> Dice:
        return Dice(self.seed, "conversation", self.number, self.scenario, *more)


@dataclass(frozen=True, kw_only=True)
class Turn(ConversationCase):
    stages: Sequence[Stage]
    """Up to its own."""
    parallel: bool
    kind: tuple[str, int]
    """One of TURNS."""
    is_first: bool = False
    """Whether it is the turn that reads the new part of the history."""

    def task(self) -> Any:
        return [*super().task(), self.parallel, [stage.model_dump() for stage in self.stages]]

    @property
    def depth(self) -> int:
        return self.stages[-1].tokens

    @property
    def tokens(self) -> int:
        return self.depth

    @property
    def shared_tokens(self) -> int:
        before = self.stages[-2].tokens if len(self.stages) > 1 else 0
        return before if self.is_first else self.depth - TURN_TOKENS

    @property
    def metadata(self) -> Mapping[str, Any]:
        found = {"scenario": self.scenario, "depth": self.depth, "level": self.stages[-1].level}
        return found | {"characters": self.history.characters}

    @property
    def history(self) -> History:
        sizes = tuple(stage.characters for stage in self.stages)
        return history_of(self.seed, self.number, self.scenario, self.parallel, sizes)

    def question(self) -> Question:
        scenario, history, level = SCENARIOS[self.scenario], self.history, self.stages[-1].level
        (family, place), dice, count = self.kind, self.dice(self.depth, *self.kind), 1 + (level > 3)
        if family == "last-message":
            return scenario.ask_given(new_facts(self.scenario, dice, max(level - 1, 1)), dice)
        if family == "last-result":
            return scenario.ask_after_result(new_facts(self.scenario, dice, level - 1), dice)
        if family == "system-rule":
            return scenario.ask_rules(dict(dice.sample(list(history.rules.items()), count)))
        # The three earlier facts come from the start, the middle and the end.
        start = (place - 1) * len(history.facts) // 3
        third = history.facts[start : max(place * len(history.facts) // 3, start + 1)]
        known = history.corrected if family == "corrected-value" else third
        first = known[-1] if level == LEVELS[0] and self.kind != TURNS[1] else dice.pick(known)
        others = dice.sample([fact for fact in history.facts if fact is not first], count - 1)
        return scenario.ask_facts([first, *others], by_person=level > 2)

    def prompts(self) -> list[Prompt]:
        prompt = self._after_history(self.question().round)
        if self.family != COLD:
            return [prompt]
        # Some servers cannot be told to leave their cache alone.
        system, *rest = prompt.messages
        content = session_line(self.dice(self.id)) + system["content"].partition("\n")[2]
        return [replace(prompt, messages=[system | {"content": content}, *rest], shares_prefix=False)]

    def _after_history(self, turn: Round) -> Prompt:
        before = self.history.messages
        return prompt_of(
            [*before, *messages_of(turn, len(before), self.parallel)], SCENARIOS[self.scenario].tools
        )

    def describe(self) -> str:
        return f"After {len(self.history.messages):,} messages:\n{self.question().round.request}"

    def grade(self, reply: Reply) -> Grade:
        return grade_question(reply, self.question(), SCENARIOS[self.scenario].tools)


@dataclass(frozen=True, kw_only=True)
class ForcedTurn(Turn):
    """Drift at a depth: the baseline writes a reply, and the others give their logprobs along it."""

    def question(self) -> Question:
        return Question(Round("Call no tool. Say in a few sentences what we have done so far."), 0)

    def ask(self, endpoint: Endpoint) -> Reply:
        with within_window():
            return self._forced().trace(endpoint)

    def grade(self, reply: Reply) -> Grade:
        return self._forced().grade(reply)

    def _forced(self) -> ForcedCase:
        return ForcedCase(
            id=self.id, family=self.family, prompt=self.prompts()[0], reply_tokens=FORCED_TOKENS
        )


def prompt_of(messages: list[dict[str, Any]], tools: Sequence[Tool]) -> Prompt:
    return Prompt(messages, list(tools), dict(REQUEST) if tools else {}, shares_prefix=True)


def grade_question(reply: Reply, question: Question, tools: Sequence[Tool]) -> Grade:
    asked = question.round.request
    if isinstance(question.right, int):
        return grade_answer(reply, str(question.right), LONG_NUMBER, [asked])
    return grade_calls(reply, Calls(question.right), Prompt.of("", asked, tools=list(tools)))
