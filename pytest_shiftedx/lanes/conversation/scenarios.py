"""The kinds of work that a conversation is about: a coding agent, a support desk, and documents with chat.

Each has facts that come up and are corrected, rules in its system message, and other work in between.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple

from pytest_shiftedx.lanes.context import words
from pytest_shiftedx.lanes.context.prose import sentences
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.tools.definitions import Tool, text, tool, typed
from pytest_shiftedx.lanes.tools.grading import Call

ScenarioName = Literal["coding", "support", "documents"]
Value = str | int
_WITH_TOOLS = (
    "Use the tools, and make all the calls for a request in one reply. Look nothing up that the "
    "conversation already holds."
)


class Fact(NamedTuple):
    key: str
    person: str
    """Harder turns name the person, and not the key."""
    value: Value


class Step(NamedTuple):
    """A tool call and its result."""

    tool: str
    arguments: dict[str, Any]
    result: str


@dataclass(frozen=True)
class Round:
    """What the user says, the calls that follow, and the answer. The steps of one list are parallel."""

    request: str
    steps: Sequence[Sequence[Step]] = ()
    answer: str | None = None
    """None for the round that the model must go on with."""


@dataclass(frozen=True)
class Question:
    round: Round
    right: Sequence[Call] | int
    """The calls to make, or else the number to give."""


class Scenario(ABC):
    role: ClassVar[str]
    subjects: ClassVar[tuple[str, ...]]
    """What the rules of the system message are about."""
    tools: ClassVar[Sequence[Tool]] = ()
    characters_a_token: ClassVar[float] = 3.7
    """Of a history as JSON. It is on the low side, so that a history fits under most tokenizers."""

    def usual_characters(self, tokens: int) -> int:
        """Return the size of a history of about so many tokens, where no server has counted one."""
        return int(tokens * self.characters_a_token)

    @abstractmethod
    def key(self, dice: Dice, word: str) -> str: ...

    def value(self, dice: Dice) -> Value:
        return dice.between(10_000, 65_000)

    def rule_value(self, dice: Dice) -> Value:
        return dice.between(10_000, 65_000)

    @abstractmethod
    def look_up(self, facts: Sequence[Fact], dice: Dice) -> Round: ...

    @abstractmethod
    def correct(self, old: Fact, value: Value) -> Round: ...

    @abstractmethod
    def other_work(self, dice: Dice) -> Round: ...

    @abstractmethod
    def ask_given(self, facts: Sequence[Fact], dice: Dice) -> Question:
        """Return a question that holds the values which it needs."""

    @abstractmethod
    def ask_facts(self, facts: Sequence[Fact], by_person: bool) -> Question: ...

    @abstractmethod
    def ask_rules(self, rules: dict[str, Value]) -> Question: ...

    def ask_after_result(self, facts: Sequence[Fact], dice: Dice) -> Question:
        """Return a question whose facts have just been looked up, as in the middle of an agent's loop."""
        asked = self.ask_facts(facts, by_person=False)
        return Question(Round(asked.round.request, self.look_up(facts, dice).steps), asked.right)


class Coding(Scenario):
    role = f"You are a coding agent in a repository of services. {_WITH_TOOLS} Each area has a review team:"
    subjects = ("database", "frontend", "security", "packaging", "logging")
    tools = (
        tool("read_file", "Read a file.", path=text("From the repository's root.")),
        tool("run_command", "Run a shell command.", command=text("The command line.")),
        tool("ping_port", "Ping the service on a port.", port=typed("integer", "The port's number.")),
        tool("request_review", "Ask a team for a review.", team=text("The team's id.")),
    )

    def key(self, dice: Dice, word: str) -> str:
        return f"services/{word.lower()}.py"

    def rule_value(self, dice: Dice) -> Value:
        return f"T{dice.between(1000, 9999)}"

    def look_up(self, facts: Sequence[Fact], dice: Dice) -> Round:
        steps = [Step("read_file", {"path": fact.key}, self._file(fact, dice)) for fact in facts]
        answer = " ".join(f"{fact.key} is kept by {fact.person}." for fact in facts)
        return Round(f"Who keeps {_joined(fact.key for fact in facts)}?", [steps], answer)

    def _file(self, fact: Fact, dice: Dice) -> str:
        lines = [f"# {fact.key}", f'OWNER = "{fact.person}"', f"PORT = {fact.value}"]
        return "\n".join([*lines, "", function(dice)] if dice.fraction() < 0.4 else lines)

    def correct(self, old: Fact, value: Value) -> Round:
        step = Step("run_command", {"command": f"sed -i 's/{old.value}/{value}/' {old.key}"}, "exit status 0")
        return Round(f"Move {old.key} to port {value}.", [[step]], f"{old.key} now uses port {value}.")

    def other_work(self, dice: Dice) -> Round:
        if dice.fraction() < 0.4:
            commits = (f"{dice.between(1 << 24, (1 << 28) - 1):x} {_name(dice)}: fix" for _ in range(6))
            step = Step("run_command", {"command": "git log --oneline -6"}, "\n".join(commits))
            return Round("What changed lately?", [[step]], "The last six commits are small fixes.")
        names = [f"test_{_name(dice)}" for _ in range(dice.between(3, 12))]
        failed = [name for name in names if dice.fraction() < 0.15]
        output = "\n".join(f"tests/{name}.py {'FAILED' if name in failed else 'PASSED'}" for name in names)
        answer = f"These fail: {_joined(failed)}." if failed else f"All {len(names)} tests pass."
        return Round("Run the tests.", [[Step("run_command", {"command": "pytest -v"}, output)]], answer)

    def ask_given(self, facts: Sequence[Fact], dice: Dice) -> Question:
        return self._ping(_joined(f"port {fact.value}" for fact in facts), facts)

    def ask_facts(self, facts: Sequence[Fact], by_person: bool) -> Question:
        names = (f"the service that {fact.person} keeps" if by_person else fact.key for fact in facts)
        return self._ping(_joined(f"the port of {name}" for name in names), facts)

    def _ping(self, what: str, facts: Sequence[Fact]) -> Question:
        return Question(Round(f"Ping {what}."), [("ping_port", {"port": fact.value}) for fact in facts])

    def ask_rules(self, rules: dict[str, Value]) -> Question:
        request = f"Request a review from {_joined(f'the team for {area}' for area in rules)}, by its id."
        return Question(Round(request), [("request_review", {"team": team}) for team in rules.values()])


class Support(Scenario):
    role = f"You run the support desk of an online shop. {_WITH_TOOLS} Each subject has a queue:"
    subjects = ("billing", "returns", "damage", "fraud", "warranty")
    tools = (
        tool("get_order", "Look up an order.", order_id=text("The order's id.")),
        tool("search_notes", "Search the warehouse's notes.", query=text("A few words.")),
        tool("track_parcel", "Track a parcel.", tracking_code=text("It starts with ZX.")),
        tool("escalate", "Pass the case to a queue.", queue=text("The queue's id.")),
    )
    characters_a_token = 3.2
    _CITIES = ("Oslo", "Lima", "São Paulo", "Kraków", "Accra", "Zürich", "Montréal", "Kyoto", "Málaga")

    def key(self, dice: Dice, word: str) -> str:
        return f"A{dice.between(10_000, 99_999)}"

    def value(self, dice: Dice) -> Value:
        return f"ZX{dice.between(100_000, 999_999)}"

    def rule_value(self, dice: Dice) -> Value:
        return f"Q{dice.between(1000, 9999)}"

    def look_up(self, facts: Sequence[Fact], dice: Dice) -> Round:
        steps = [Step("get_order", {"order_id": fact.key}, self._order(fact, dice)) for fact in facts]
        answer = " ".join(f"Order {fact.key} is for {fact.person}." for fact in facts)
        return Round(f"Whose is {_joined(f'order {fact.key}' for fact in facts)}?", [steps], answer)

    def _order(self, fact: Fact, dice: Dice) -> str:
        order = {"order_id": fact.key, "customer": fact.person, "tracking_code": fact.value}
        more = {"item": dice.pick(words.GOODS), "city": dice.pick(self._CITIES)}
        return json.dumps(order | more, ensure_ascii=False)

    def correct(self, old: Fact, value: Value) -> Round:
        request = f"The carrier has relabelled order {old.key}. Its tracking code is now {value}."
        return Round(request, answer=f"Noted: order {old.key} now has the tracking code {value}.")

    def other_work(self, dice: Dice) -> Round:
        thing, notes = dice.pick(words.THINGS), prose(dice, dice.between(3, 12))
        step = Step("search_notes", {"query": thing}, notes)
        first = notes.partition("\n")[0]
        return Round(f"What do the notes say about {thing}?", [[step]], f"The newest note says: {first}")

    def ask_given(self, facts: Sequence[Fact], dice: Dice) -> Question:
        return self._track(_joined(f"the parcel {fact.value}" for fact in facts), facts)

    def ask_facts(self, facts: Sequence[Fact], by_person: bool) -> Question:
        names = (f"the order for {fact.person}" if by_person else f"order {fact.key}" for fact in facts)
        return self._track(_joined(f"the parcel of {name}" for name in names), facts)

    def _track(self, what: str, facts: Sequence[Fact]) -> Question:
        calls = [("track_parcel", {"tracking_code": fact.value}) for fact in facts]
        return Question(Round(f"Track {what}, by its tracking code."), calls)

    def ask_rules(self, rules: dict[str, Value]) -> Question:
        request = f"Escalate this case to {_joined(f'the queue for {each}' for each in rules)}, by its id."
        return Question(Round(request), [("escalate", {"queue": queue}) for queue in rules.values()])


class Documents(Scenario):
    role = (
        "You help an office manager with the memos that they paste. Asked for a number, give that number "
        "alone. Each department has a cost centre:"
    )
    subjects = ("catering", "travel", "cleaning", "printing", "training")

    def key(self, dice: Dice, word: str) -> str:
        return f"the {word} {dice.pick(words.BUILDINGS)}"

    def look_up(self, facts: Sequence[Fact], dice: Dice) -> Round:
        memo = "\n".join([prose(dice, dice.between(1, 3)), *map(self._line, facts), prose(dice, 1)])
        question = f"Who runs {_joined(fact.key for fact in facts)}?"
        return Round(f"Here is a memo.\n{memo}\n{question}", answer=_joined(fact.person for fact in facts))

    def _line(self, fact: Fact) -> str:
        return f"The door code of {fact.key}, which {fact.person} runs, is {fact.value}."

    def correct(self, old: Fact, value: Value) -> Round:
        request = f"A correction: the door code of {old.key} is now {value}."
        return Round(request, answer=f"Noted: {old.key} now has the door code {value}.")

    def other_work(self, dice: Dice) -> Round:
        if dice.fraction() < 0.5:
            thing, number = dice.pick(words.THINGS), self.value(dice)
            note = f"{prose(dice, dice.between(1, 4))}\nThe invoice number for the {thing} is {number}."
            return Round(f"{note}\nWhat is the invoice number for the {thing}?", answer=str(number))
        diary = prose(dice, dice.between(3, 12))
        last = diary.rpartition("\n")[2]
        return Round(f"This is today's diary. How does it end?\n{diary}", answer=f"It ends: {last}")

    def ask_given(self, facts: Sequence[Fact], dice: Dice) -> Question:
        other = Fact("the old annexe", "the caretaker", self.value(dice))
        asked = self.ask_facts(facts, by_person=False)
        lines = map(self._line, dice.shuffled([*facts, other]))
        return Question(Round("\n".join([*lines, asked.round.request])), asked.right)

    def ask_after_result(self, facts: Sequence[Fact], dice: Dice) -> Question:
        asked = self.ask_facts(facts, by_person=False)
        memo = self.look_up(facts, dice).request.rpartition("\n")[0]
        return Question(Round(f"{memo}\n{asked.round.request}"), asked.right)

    def ask_facts(self, facts: Sequence[Fact], by_person: bool) -> Question:
        names = (f"the place that {fact.person} runs" if by_person else fact.key for fact in facts)
        return self._sum([f"the door code of {name}" for name in names], [fact.value for fact in facts])

    def ask_rules(self, rules: dict[str, Value]) -> Question:
        return self._sum([f"the cost centre for {each}" for each in rules], list(rules.values()))

    def _sum(self, names: Sequence[str], values: Sequence[Value]) -> Question:
        return Question(Round(f"What is {' plus '.join(names)}?"), sum(map(int, values)))


SCENARIOS: dict[ScenarioName, Scenario] = {"coding": Coding(), "support": Support(), "documents": Documents()}


def prose(dice: Dice, lines: int) -> str:
    return "".join(map("".join, islice(sentences(dice), lines))).lstrip()


def function(dice: Dice) -> str:
    """Return a few lines of Python, with the quotes and escapes that a tool's argument must carry."""
    name, field = _name(dice), dice.pick(("weight", "price", "count", "age"))
    return (
        f'def {name}(items):\n    """{prose(dice, 1)}"""\n'
        f'    kept = [item for item in items if item["{field}"] < {dice.between(2, 999)}]\n'
        f'    print(f"{name}: {{len(kept)}}\\n")\n    return kept[:LIMIT]\n'
    )


def _name(dice: Dice) -> str:
    return f"{dice.pick(('load', 'sort', 'check', 'merge', 'send'))}_{dice.pick(words.TOWNS).lower()}"


def _joined(parts: Iterable[str]) -> str:
    return " and ".join(parts)
