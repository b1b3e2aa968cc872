"""The conversation lane: graded turns at up to three depths of long histories, asked as they are deployed.

The cases come in the order that reads each history once: forward through its depths, and then back to the
first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, Self

from pydantic import Field, model_validator

from pytest_shiftedx.lanes.case import Lane
from pytest_shiftedx.lanes.conversation.conditions import AtOnce, JsonSchema, LongReply, Scripts
from pytest_shiftedx.lanes.conversation.scenarios import SCENARIOS, ScenarioName
from pytest_shiftedx.lanes.conversation.turns import LEVELS, TURNS, ConversationCase, ForcedTurn, Stage, Turn
from pytest_shiftedx.records.base import Record
from pytest_shiftedx.records.conversation import (
    AT_ONCE,
    COLD,
    DEEPEST,
    FIRST_CONVERSATIONS,
    FORCED,
    JSON_SCHEMA,
    LONG_REPLY,
    SCRIPTS,
    SHALLOWEST,
    cold_twin,
    depths_up_to,
)


class Conversation(Record):
    scenario: ScenarioName
    stages: list[Stage] = Field(min_length=1, max_length=3)
    parallel: bool = True
    """Whether its history holds parallel calls, which some chat templates refuse."""


class ConversationSettings(Record):
    context: int = Field(default=16384, ge=SHALLOWEST, le=DEEPEST)
    """The deepest conversation, in tokens. The other depths are a quarter and a sixteenth of it."""
    count: int = Field(default=FIRST_CONVERSATIONS, ge=1, le=100)
    level: int = Field(default=1, ge=LEVELS[0], le=LEVELS[-1])
    fitted: list[Conversation] = Field(default=[], max_length=1000)
    """The conversations that `compare` has fitted to a baseline. They replace the other settings."""

    @model_validator(mode="after")
    def _context_follows_fitted(self) -> Self:
        if self.fitted:
            self.context = self.fitted[-1].stages[-1].tokens
        return self

    @property
    def conversations(self) -> list[Conversation]:
        names = islice(cycle(SCENARIOS), self.count)
        return self.fitted or [unfitted(name, depths_up_to(self.context), self.level) for name in names]


def unfitted(scenario: ScenarioName, depths: Sequence[int], level: int) -> Conversation:
    stages = [
        Stage(tokens=each, characters=SCENARIOS[scenario].usual_characters(each), level=level)
        for each in depths
    ]
    return Conversation(scenario=scenario, stages=stages)


def make_cases(settings: ConversationSettings, seed: int) -> Iterator[ConversationCase]:
    conversations = settings.conversations
    has_tools = bool(SCENARIOS[conversations[0].scenario].tools)
    reached = set[int]()
    for number, each in enumerate(conversations, 1):
        common: dict[str, Any] = {"seed": seed, "number": number, "scenario": each.scenario}
        name, as_call = f"c{number:02}", has_tools and number % 2 == 1
        yield Scripts(id=f"{name}-{SCRIPTS}", family=SCRIPTS, as_call=as_call, **common)
        yield JsonSchema(id=f"{name}-{JSON_SCHEMA}", family=JSON_SCHEMA, **common)
        yield AtOnce(id=f"{name}-{AT_ONCE}", family=AT_ONCE, **common)
        turns = list(_turns(each.stages, name, common | {"parallel": each.parallel}, reached))
        reached.update(stage.tokens for stage in each.stages)
        yield from turns
        # `compare` asks a deep twin only to explain a loss. Any other run would ask them all.
        for turn in (turn for turn in turns if turn.kind == TURNS[1] and type(turn) is Turn):
            if settings.fitted or len(turn.stages) == 1:
                yield replace(turn, id=cold_twin(turn.id), family=COLD, group=None)
        yield LongReply(id=f"{name}-{LONG_REPLY}", family=LONG_REPLY, as_call=as_call, **common)


def _turns(stages: Sequence[Stage], name: str, common: dict[str, Any], reached: set[int]) -> Iterator[Turn]:
    """Drift is measured once at a depth, so not at those that an earlier conversation has `reached`."""
    back: list[Turn] = []
    for count, stage in enumerate(stages, 1):
        lead = f"{name}-{common['scenario']}-{stage.tokens}"
        fields: dict[str, Any] = {**common, "stages": stages[:count]}
        kinds = stage.turns_of(common["number"])
        for kind in kinds:
            id = f"{lead}-{kind[0]}-{kind[1]}"
            turn = Turn(id=id, family=kind[0], group=name, kind=kind, is_first=kind == kinds[0], **fields)
            if count == 1 and kind == TURNS[-1]:
                back.append(turn)
            else:
                yield turn
        if stage.tokens not in reached:
            yield ForcedTurn(id=f"{lead}-{FORCED}", family=FORCED, group=name, kind=TURNS[0], **fields)
    yield from back


LANE = Lane(
    "conversation",
    ConversationSettings,
    make_cases,
    title="Conversations",
    generated=True,
    is_check=True,
    by_depth=True,
    options={"context": "context"},
)
