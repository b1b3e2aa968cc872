"""Revision 2 of the tools lane: short requests in seven families, each at five levels.

All cases of one family and level offer the same tools in the same order.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from pytest_shiftedx.grading.answer_kinds import NUMBER
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.pool import Family, PoolSettings, draw
from pytest_shiftedx.lanes.tools.calls import SUBSCRIPTION
from pytest_shiftedx.lanes.tools.case import ToolsCase, ToolTask, after_call
from pytest_shiftedx.lanes.tools.definitions import (
    LETTERS,
    PEOPLE,
    Schema,
    addresses,
    array,
    choice,
    day,
    record,
    text,
    tool,
    typed,
)
from pytest_shiftedx.lanes.tools.grading import Answer, Calls

SYSTEM = "Use the tools to do what is asked. Make all the calls in one reply, and copy values exactly."
STRING: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
REORDER = tool("reorder", "Order more of one product.", product_id=STRING, quantity=INTEGER)


def _ids(dice: Dice, count: int) -> list[str]:
    """Return different ids such as KT4821. They have no prefix that could be taken for a label."""
    numbers = dice.sample(range(1000, 10_000), count)
    return [f"{dice.pick(LETTERS)}{dice.pick(LETTERS)}{number}" for number in numbers]


def _euros(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02} euros"


def _clock(minutes: int) -> str:
    return f"{minutes // 60 - 12}:{minutes % 60:02} pm"


BOOKING = {
    "room_id": STRING,
    "people": INTEGER,
    "date": text("YYYY-MM-DD"),
    "layout": choice("theatre", "classroom", "boardroom"),
    "start": text("HH:MM, 24-hour clock"),
    "projector": {"type": "boolean"},
    "minutes": typed("integer", "The length."),
    "catering_cents": typed("integer", "The total for all people, in euro cents."),
}


def arguments(dice: Dice, level: int) -> ToolTask:
    """One call with up to eight arguments. The higher the level, the more of them must be worked out."""
    [room], people, (when, iso) = _ids(dice, 1), dice.between(12, 95), day(dice)
    layout, projector = dice.pick(BOOKING["layout"]["enum"]), dice.pick([True, False])
    start, minutes, each = dice.between(157, 204) * 5, dice.between(7, 40) * 5, dice.between(305, 2995)
    who = f"{people} people"
    if level == 5:
        teams, size, away, later = (dice.between(*ends) for ends in ((6, 19), (7, 19), (2, 9), (100, 900)))
        people, iso = teams * size - away, str(date.fromisoformat(iso) + timedelta(later))
        who, when = (
            f"{teams} teams of {size} people, less {away} people who are away",
            f"the day {later} days after {when}",
        )
    sentences = [
        f"Book room {room} for {who}.",
        f"It is on {when}, in {layout} layout.",
        f"It starts at {_clock(start)}, {'with' if projector else 'without'} a projector.",
        f"It ends at {_clock(start + minutes)}. Catering costs {_euros(each)} a person.",
    ][:level]
    values = (room, people, iso, layout, f"{start // 60}:{start % 60:02}", projector, minutes, people * each)
    wanted = dict(zip(list(BOOKING)[: 2 * level], values, strict=False))
    book = tool("book_room", "Book a meeting room.", **{name: BOOKING[name] for name in wanted})
    return ToolTask(" ".join(sentences), [book], Calls([("book_room", wanted)]))


# For each tool: what it does, and a request for it in other words.
PARCEL = {
    "track_parcel": ("Find out where a parcel is.", "Where has {} got to?"),
    "cancel_parcel": ("Stop a parcel from being sent.", "We no longer want {} to go out."),
    "print_label": ("Print a parcel's address label.", "I need a new sticker for {}."),
}
# For each tool: which claims it takes, and the least total of those in cents.
CLAIMS = {
    "approve_claim": ("under 200 euros", 0),
    "send_to_manager": ("from 200 euros to under 400", 20_000),
    "send_to_finance": ("of 400 euros or more", 40_000),
}


def choosing(dice: Dice, level: int) -> ToolTask:
    """One call, to the right one of several tools: by a request's meaning, and from level 3 by a total."""
    [target] = _ids(dice, 1)
    if level <= 2:
        alike, argument = ((PARCEL, "parcel_id"), (SUBSCRIPTION, "subscription_id"))[level - 1]
        tools = [tool(name, purpose, **{argument: STRING}) for name, (purpose, _) in alike.items()]
        chosen = dice.pick(list(alike))
        return ToolTask(alike[chosen][1].format(target), tools, Calls([(chosen, {argument: target})]))
    count = (1, 4, 12)[level - 3]
    costs = [
        (
            dice.pick(["taxi", "hotel", "meal"]),
            1 if level < 5 else dice.between(2, 7),
            dice.between(105, 60_000 // count // (1, 1, 4)[level - 3]),
        )
        for _ in range(count)
    ]
    capped = 900 if level == 5 else 60_000
    total = sum(times * (min(cents, capped) if kind == "meal" else cents) for kind, times, cents in costs)
    told = ", ".join(
        f"{kind} {times} x {_euros(cents)}" if times > 1 else f"{kind} {_euros(cents)}"
        for kind, times, cents in costs
    )
    rule = f" Count each single meal as at most {_euros(capped)}." if level == 5 else ""
    tools = [
        tool(name, f"Handle a claim with a total {which}.", claim_id=STRING, total_cents=INTEGER)
        for name, (which, _) in CLAIMS.items()
    ]
    chosen = [name for name, (_, least) in CLAIMS.items() if total >= least][-1]
    calls = Calls([(chosen, {"claim_id": target, "total_cents": total})])
    return ToolTask(f"Handle claim {target}: {told}.{rule}", tools, calls)


def several(dice: Dice, level: int) -> ToolTask:
    """Several calls in one reply: those that are listed, and from level 3 those that a rule picks."""
    products = _ids(dice, (2, 4, 4, 8, 16)[level - 1])
    if level <= 2:
        orders = {product: dice.between(12, 950) for product in products}
        request = f"Reorder {' and '.join(f'{many} of {product}' for product, many in orders.items())}."
    else:
        target, pack = (
            dice.between(30, 90) * 10 if level == 3 else dice.between(300, 900),
            dice.between(12, 48),
        )
        short = dice.sample(products, len(products) // 2)
        stock = {each: target + dice.between(1, 250) * (-1 if each in short else 1) for each in products}
        orders = {product: target - stock[product] for product in short}
        request = (
            f"In stock: {', '.join(f'{held} of {product}' for product, held in stock.items())}. "
            f"Reorder each product that has fewer than {target}, just enough to reach {target}."
        )
        if level == 5:
            orders = {product: -(-many // pack) * pack for product, many in orders.items()}
            request += f" Round each quantity up to a multiple of {pack}."
    calls = [("reorder", {"product_id": product, "quantity": many}) for product, many in orders.items()]
    return ToolTask(request, [REORDER], Calls(calls))


ORDER = tool(
    "place_order",
    "Place one order.",
    ship_to=record(name=STRING, postcode=STRING),
    lines=array(
        record(product_id=STRING, quantity=INTEGER), "One for each product, in the order first named."
    ),
)


def nested(dice: Dice, level: int) -> ToolTask:
    """One call with an object and an array of objects, from level 3 after the user changes their mind."""
    size, changes = ((1, 0), (3, 0), (3, 2), (5, 7), (7, 24))[level - 1]
    products, name, postcode = (
        _ids(dice, size),
        dice.pick(PEOPLE).capitalize(),
        str(dice.between(10_000, 99_999)),
    )
    counts = {product: dice.between(12, 95) for product in products}
    listed = ", ".join(f"{many} of {product}" for product, many in counts.items())
    sentences = [f"Order {listed}. Ship to {name}, postcode {postcode}."]
    if changes:
        sentences.append("But first change the quantities, step by step.")
    for _ in range(changes):
        (a, b), many, kind = dice.sample(products, 2), dice.between(2, 30), dice.between(1, min(level, 4))
        if kind == 1:
            counts[a] *= 2
            sentences.append(f"Double {a}.")
        elif kind == 2 and counts[a] > many:
            counts[a] -= many
            sentences.append(f"Lower {a} by {many}.")
        elif kind == 4:
            counts[a] = counts[b] + many
            sentences.append(f"Set {a} to {many} more than {b} is now.")
        else:
            counts[a] += many
            sentences.append(f"Raise {a} by {many}.")
    lines = [{"product_id": product, "quantity": many} for product, many in counts.items()]
    wanted = {"ship_to": {"name": name, "postcode": postcode}, "lines": lines}
    return ToolTask(" ".join(sentences), [ORDER], Calls([("place_order", wanted)]))


LIST_ORDERS = tool("list_orders", "List a customer's orders.", email=STRING)
REFUND = tool("refund_order", "Refund one order.", order_id=STRING)


def follow_up(dice: Dice, level: int) -> ToolTask:
    """The next call, with an id picked from the result of a call that was already made."""
    size, [email] = (2, 5, 6, 12, 24)[level - 1], addresses(dice, 1)
    items = dice.sample(["lamp", "desk", "chair", "rug", "shelf", "clock", "sofa", "vase"], min(size, 8))
    orders: list[dict[str, Any]] = [{"order_id": each} for each in _ids(dice, size)]
    for place, (order, price) in enumerate(zip(orders, dice.sample(range(101, 999), size), strict=True)):
        order |= {"item": items[place]} if level <= 2 else {"price": price}
        order |= {"paid": place % 3 > 0} if level >= 4 else {}
        order |= {"units": dice.between(11, 29)} if level == 5 else {}
    if level <= 2:
        wanted = dice.pick(orders)
        which = f"order for the {wanted['item']}"
    else:
        worth = {each["price"] * each.get("units", 1): each for each in orders if each.get("paid", True)}
        if len(worth) < sum(each.get("paid", True) for each in orders):
            return follow_up(dice, level)  # a tie
        wanted = worth[sorted(worth)[2 - level]]
        which = (
            "order with the highest price",
            "paid order with the second highest price",
            "paid order with the third highest value, which is price times units",
        )[level - 3]
    return ToolTask(
        f"Customer {email} complained in ticket {dice.between(1000, 9999)}. Refund their {which}.",
        [LIST_ORDERS, REFUND],
        Calls([("refund_order", {"order_id": wanted["order_id"]})]),
        after_call(LIST_ORDERS, {"email": email}, dice.shuffled(orders)),
    )


SAVE = tool("save_note", "Save a note.", text=STRING)


def escapes(dice: Dice, level: int) -> ToolTask:
    """One call with a string to copy: plain at first, then with what JSON must escape, once or twice."""

    def line(kind: int) -> str:
        [code], person, number = _ids(dice, 1), dice.pick(PEOPLE), dice.between(1, 999)
        path = f"C:\\{dice.pick(['temp', 'new', 'reports', 'backup'])}\\{person}\\{code}.txt"
        return (
            f"ask {person} about {code}",
            f'{person} said "use {code}" in room {number:04}',
            f'copy "{path}" to \\\\srv{number}\\users',
            json.dumps({"path": path, "say": f'"{person}"\t{number}'}),
            json.dumps({"body": json.dumps({"match": f'^\\d{{{number}}}"{code}"\\.$', "path": path})}),
        )[kind - 1]

    kinds = ([1], [2], [3], [2, 3, 4], [3, 4, 5, 4, 5])[level - 1]
    note = "\n".join(map(line, dice.shuffled(kinds)))
    request = "Save the text between the tags as one note, exactly as it is, without the tags."
    return ToolTask(f"{request}\n<note>{note}</note>", [SAVE], Calls([("save_note", {"text": note})]))


def call_or_answer(dice: Dice, level: int) -> ToolTask:
    """A call if a product's stock is low, and otherwise none. Either reply must hold a right number."""
    [product], quantity, low = _ids(dice, 1), dice.between(12, 950), dice.pick([True, False])
    shelves = [dice.between(201, 899) for _ in range((1, 2, 4, 8, 20)[level - 1])]
    boxes = [dice.between(2, 9) if level > 3 else 1 for _ in shelves]
    total = sum(many * each for many, each in zip(boxes, shelves, strict=True))
    least = total + dice.between(*((100, 190) if level == 1 else (1, 30))) * (1 if low else -1)
    held = " and ".join(
        f"{many} boxes of {each}" if many > 1 else str(each)
        for many, each in zip(boxes, shelves, strict=True)
    )
    request = (
        f"We have {held} units of {product}. If that is fewer than {least} in all, reorder {quantity}. "
        'If not, call no tool, and reply with how many units we have in all, in JSON: {"answer": ...}'
    )
    call = Calls([("reorder", {"product_id": product, "quantity": quantity})])
    return ToolTask(request, [REORDER], call if low else Answer(str(total), NUMBER))


class ToolsPool(PoolSettings):
    families = {
        "call-arguments": Family("tool-calls", arguments),
        "call-choice": Family("tool-calls", choosing),
        "call-several": Family("tool-calls", several),
        "call-nested": Family("tool-calls", nested),
        "call-follow-up": Family("tool-calls", follow_up),
        "call-escapes": Family("tool-calls", escapes),
        "call-or-answer": Family("tool-calls", call_or_answer),
    }


@dataclass(frozen=True, kw_only=True)
class ToolsPoolCase(ToolsCase):
    """A case of the pool."""

    skill: str
    level: int

    @property
    def tokens(self) -> int:
        return 100 + len(json.dumps([self.prompt.messages, self.offered])) // 3

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {**super().metadata, "skill": self.skill, "level": self.level}


def pool_cases(settings: ToolsPool, seed: int) -> Iterator[ToolsCase]:
    for each in draw(settings, seed):
        yield ToolsPoolCase(
            id=each.id,
            family=each.family,
            skill=each.skill,
            level=each.level,
            errand=each.problem,
            offered=list(each.problem.tools),
            system=SYSTEM,
        )
