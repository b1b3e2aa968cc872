"""Writes the history of a conversation. It is scripted, so every deployment gets the same bytes."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache

from pytest_shiftedx.endpoint.messages import Message
from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.conversation.scenarios import SCENARIOS, Fact, Round, ScenarioName, Value
from pytest_shiftedx.lanes.dice import Dice

FAILURE = "error: the service timed out; try again"
# The chances that a round is a correction or other work, and that a look-up is parallel or fails at first.
CORRECTIONS, OTHER_WORK, PARALLEL, FAILING = 0.1, 0.4, 0.3, 0.15
# A history is full after so many rounds in a row that do not fit.
MOST_MISFITS = 3


@dataclass(frozen=True)
class History:
    """A conversation up to one depth, and what it has settled by then."""

    messages: list[Message]
    characters: int
    """Of the messages and the tools, as JSON."""
    rules: dict[str, Value]
    facts: list[Fact]
    """Those that were never corrected, the oldest first."""
    corrected: list[Fact]
    """With their latest values."""


@lru_cache(maxsize=96)
def history_of(seed: int, number: int, name: ScenarioName, parallel: bool, sizes: tuple[int, ...]) -> History:
    """Return the history that fills each of these sizes in turn. That of fewer sizes is a prefix of it."""
    writer = _Writer(Dice(seed, "conversation", number, name), name, parallel)
    for size in sizes:
        writer.fill(size)
    return writer.history


def messages_of(turn: Round, place: int, parallel: bool) -> list[Message]:
    """`place` is the number of messages before these. It keeps the calls' ids apart."""
    messages: list[Message] = [{"role": "user", "content": turn.request}]
    for steps in turn.steps if parallel else [[step] for together in turn.steps for step in together]:
        # Mistral's templates insist on an id of nine letters and digits.
        ids = [f"c{place + len(messages):06}{number:02}" for number in range(len(steps))]
        functions = ({"name": step.tool, "arguments": json.dumps(step.arguments)} for step in steps)
        calls = [{"id": id, "type": "function", "function": f} for id, f in zip(ids, functions, strict=True)]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages += [
            {"role": "tool", "tool_call_id": id, "content": step.result}
            for id, step in zip(ids, steps, strict=True)
        ]
    return messages + ([{"role": "assistant", "content": turn.answer}] if turn.answer else [])


def new_facts(name: ScenarioName, dice: Dice, count: int) -> list[Fact]:
    """Return facts that no history holds."""
    scenario, places = SCENARIOS[name], dice.sample(words.TOWNS, count)
    return [
        Fact(
            scenario.key(dice, f"New{place.lower()}"),
            f"{dice.pick(words.PEOPLE)} Newman",
            scenario.value(dice),
        )
        for place in places
    ]


def session_line(dice: Dice) -> str:
    """Return a first line that keeps a prompt out of every other's cache."""
    return f"Session {dice.between(1 << 28, (1 << 32) - 1):x}.\n"


class _Writer:
    def __init__(self, dice: Dice, name: ScenarioName, parallel: bool) -> None:
        self._dice, self._scenario, self._parallel = dice, SCENARIOS[name], parallel
        self._towns = dice.shuffled(words.TOWNS)
        self._keys: set[str] = set()
        scenario = self._scenario
        rules = {subject: scenario.rule_value(dice) for subject in scenario.subjects}
        table = "".join(f"\n- {subject}: {value}" for subject, value in rules.items())
        system = [{"role": "system", "content": session_line(dice) + scenario.role + table}]
        self.history = History(system, len(json.dumps([system, scenario.tools])), rules, [], [])
        # Every depth has what its turns ask about, however little room there is.
        self.history = self._look_up(2)
        self.history = self._look_up(2)
        self.history = self._correct()

    def fill(self, size: int) -> None:
        dice, misfits = self._dice, 0
        while misfits < MOST_MISFITS:
            luck = dice.fraction()
            if luck < CORRECTIONS and len(self.history.facts) > 3:
                longer = self._correct()
            elif luck < CORRECTIONS + OTHER_WORK:
                longer = self._after(self._scenario.other_work(dice))
            else:
                count = dice.between(2, 3) if dice.fraction() < PARALLEL else 1
                longer = self._look_up(count, fails=dice.fraction() < FAILING)
            misfits = misfits + 1 if longer.characters > size else 0
            self.history = self.history if misfits else longer

    def _look_up(self, count: int, fails: bool = False) -> History:
        facts = [self._new_fact() for _ in range(count)]
        turn = self._scenario.look_up(facts, self._dice)
        if fails and turn.steps:
            *others, last = turn.steps[0]
            turn = replace(turn, steps=[[*others, last._replace(result=FAILURE)], [last]])
        return replace(self._after(turn), facts=[*self.history.facts, *facts])

    def _correct(self) -> History:
        old, value = self._dice.pick(self.history.facts), self._scenario.value(self._dice)
        return replace(
            self._after(self._scenario.correct(old, value)),
            facts=[fact for fact in self.history.facts if fact is not old],
            corrected=[*self.history.corrected, old._replace(value=value)],
        )

    def _new_fact(self) -> Fact:
        lap, place = divmod(len(self._keys), len(self._towns))
        word, surname = (f"{self._towns[at]}{lap or ''}" for at in (place, place - len(self._towns) // 2))
        while (key := self._scenario.key(self._dice, word)) in self._keys:
            pass
        self._keys.add(key)
        return Fact(key, f"{self._dice.pick(words.PEOPLE)} {surname}", self._scenario.value(self._dice))

    def _after(self, turn: Round) -> History:
        before = self.history
        added = messages_of(turn, len(before.messages), self._parallel)
        return replace(
            before, messages=before.messages + added, characters=before.characters + len(json.dumps(added))
        )
