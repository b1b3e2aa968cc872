"""Tool definitions in OpenAI's format, and the values that requests are made of.

Schemas keep to types, enums and `required`: bounds and empty objects break some servers' grammars.
"""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from pytest_shiftedx.lanes.dice import Dice

Tool = dict[str, Any]
Schema = dict[str, Any]

LETTERS = "ACDEFGHJKLMNPRTUVWXY"
MONTHS = "January February March April May June July August September October November December"
PEOPLE = ("amara", "bruno", "chen", "dalia", "emeka", "freya", "goran", "hana", "ines", "jonas", "kiran")


def typed(kind: str, description: str) -> Schema:
    return {"type": kind, "description": description}


def text(description: str) -> Schema:
    return typed("string", description)


def choice(*values: str) -> Schema:
    return {"type": "string", "enum": list(values)}


def array(items: Schema, description: str) -> Schema:
    return typed("array", description) | {"items": items}


def record(optional: Sequence[str] = (), /, **properties: Schema) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def tool(name: str, description: str, optional: Sequence[str] = (), /, **properties: Schema) -> Tool:
    function = {"name": name, "description": description, "parameters": record(optional, **properties)}
    return {"type": "function", "function": function}


def name_of(definition: Tool) -> str:
    return str(definition["function"]["name"])


# None of these helps with any request.
DISTRACTORS = (
    tool("get_forecast", "Get tomorrow's weather.", city=text("The city's name.")),
    tool("book_desk", "Reserve a desk.", desk=text("The desk's code."), date=text("As YYYY-MM-DD.")),
    tool("play_playlist", "Play music in the lobby.", playlist=text("The playlist's name.")),
    tool("get_exchange_rate", "Get today's rate against the euro.", currency=text("A three-letter code.")),
    tool("get_menu", "Get the canteen's menu.", day=choice("today", "tomorrow")),
    tool("water_plants", "Run the sprinklers.", minutes=typed("integer", "For how long.")),
)


def with_distractors(needed: Sequence[Tool], dice: Dice) -> list[Tool]:
    """Return four tools, or all that are needed, in an order that gives nothing away."""
    return dice.shuffled([*needed, *dice.sample(DISTRACTORS, max(4 - len(needed), 0))])


def codes(dice: Dice, prefix: str, count: int) -> list[str]:
    """Return different identifiers such as INV-48213K."""
    return [f"{prefix}-{number}{dice.pick(LETTERS)}" for number in dice.sample(range(10_000, 100_000), count)]


def code(dice: Dice, prefix: str) -> str:
    return codes(dice, prefix, 1)[0]


def addresses(dice: Dice, count: int) -> list[str]:
    return [f"{person}{dice.between(10, 99)}@example.com" for person in dice.sample(PEOPLE, count)]


def day(dice: Dice) -> tuple[str, str]:
    """Return a date in words, whatever the locale, and as YYYY-MM-DD."""
    when = date(2031, 1, 1) + timedelta(dice.between(0, 15_000))
    return f"{when.day} {MONTHS.split()[when.month - 1]} {when.year}", when.isoformat()
