"""Requests that test which calls are made: one, one of several alike, several, or the next one."""

from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.tools.case import ToolTask, after_call
from pytest_shiftedx.lanes.tools.definitions import PEOPLE, addresses, code, codes, text, tool, typed
from pytest_shiftedx.lanes.tools.grading import Call, Calls

REORDER = tool(
    "reorder_stock",
    "Order more of a product from its supplier.",
    sku=text("The product's code."),
    quantity=typed("integer", "How many units."),
)
THERMOSTAT = tool(
    "set_thermostat",
    "Set a room's temperature.",
    room_id=text("The room's id."),
    celsius=typed("number", "Degrees."),
)
TRACK = tool("track_parcel", "Find out where one parcel is.", tracking_code=text("The parcel's code."))


def _restock(dice: Dice) -> tuple[str, Call]:
    sku, quantity = code(dice, "SKU"), dice.between(12, 950)
    return f"Reorder {quantity} units of {sku}.", ("reorder_stock", {"sku": sku, "quantity": quantity})


def _thermostat(dice: Dice) -> tuple[str, Call]:
    room, celsius = code(dice, "RM"), dice.between(16, 25) + 0.5
    return f"Set room {room} to {celsius} degrees Celsius.", (
        "set_thermostat",
        {"room_id": room, "celsius": celsius},
    )


def restock(dice: Dice) -> ToolTask:
    request, call = _restock(dice)
    return ToolTask(request, [REORDER], Calls([call]))


def thermostat(dice: Dice) -> ToolTask:
    request, call = _thermostat(dice)
    return ToolTask(request, [THERMOSTAT], Calls([call]))


def parcels(dice: Dice) -> ToolTask:
    arrived, *awaited = codes(dice, "PX", dice.between(3, 5))
    request = f"I ordered parcels {', '.join(dice.shuffled([arrived, *awaited]))}. {arrived} has arrived."
    calls = [("track_parcel", {"tracking_code": each}) for each in awaited]
    return ToolTask(f"{request} Track each of the others.", [TRACK], Calls(calls))


def raffle(dice: Dice) -> ToolTask:
    """Identical calls, which a set or a careless parser would merge."""
    first, second = codes(dice, "DRUM", 2)
    times, word = dice.pick([(2, "two"), (3, "three")])
    draw = tool("draw_ticket", "Draw one raffle ticket at random.", drum_id=text("The drum's id."))
    calls = [("draw_ticket", {"drum_id": drum}) for drum in [first] * times + [second]]
    return ToolTask(f"Draw {word} tickets from {first} and one from {second}.", [draw], Calls(calls))


def chores(dice: Dice) -> ToolTask:
    parcel = code(dice, "PX")
    tracking: tuple[str, Call] = f"Track parcel {parcel}.", ("track_parcel", {"tracking_code": parcel})
    parts = dice.shuffled([_restock(dice), _restock(dice), _thermostat(dice), tracking])
    request = " ".join(words for words, _ in parts)
    return ToolTask(request, [REORDER, THERMOSTAT, TRACK], Calls([call for _, call in parts]))


# For each tool: what it does, and a request for it in other words.
SUBSCRIPTION = {
    "pause_subscription": ("Suspend billing until it is resumed.", "Put {} on hold for now."),
    "resume_subscription": ("Restart a paused subscription.", "{} is on hold. Get it going again."),
    "cancel_subscription_now": ("End it at once.", "Terminate {} for good, effective immediately."),
    "cancel_subscription_at_renewal": (
        "End it when the paid period is over.",
        "Let {} run until the time that is paid for is up, and no longer.",
    ),
}
INVOICE = {
    "get_invoice_lines": ("List the goods on an invoice.", "What products did we bill for on {}?"),
    "get_invoice_payments": (
        "List the payments received for an invoice.",
        "How much money has come in for {}?",
    ),
    "get_invoice_reminders": ("List the reminders sent for an invoice.", "How often have we chased {}?"),
    "get_invoice_address": ("Get the billing address of an invoice.", "To which street was {} made out?"),
}
PAYMENT = {
    "refund_to_card": ("Pay money back to the order's card.", "Give {} back on the buyer's Visa"),
    "refund_to_voucher": ("Pay money back as a shop voucher.", "Give {} back as store credit"),
    "charge_card": ("Take money from the order's card.", "Collect another {} from the buyer's Visa"),
    "charge_voucher": ("Take money from a shop voucher.", "Collect another {} from the buyer's store credit"),
}


def _about_one(dice: Dice, alike: dict[str, tuple[str, str]], noun: str, prefix: str) -> ToolTask:
    target, chosen = code(dice, prefix), dice.pick(list(alike))
    argument = {f"{noun}_id": text(f"The {noun}'s id.")}
    tools = [tool(name, purpose, **argument) for name, (purpose, _) in alike.items()]
    return ToolTask(alike[chosen][1].format(target), tools, Calls([(chosen, {f"{noun}_id": target})]))


def subscription(dice: Dice) -> ToolTask:
    return _about_one(dice, SUBSCRIPTION, "subscription", "SUB")


def invoice(dice: Dice) -> ToolTask:
    return _about_one(dice, INVOICE, "invoice", "INV")


def payment(dice: Dice) -> ToolTask:
    order, cents, chosen = code(dice, "ORD"), dice.between(105, 49_999), dice.pick(list(PAYMENT))
    arguments = {"order_id": text("The order's id."), "amount_cents": typed("integer", "In euro cents.")}
    tools = [tool(name, purpose, **arguments) for name, (purpose, _) in PAYMENT.items()]
    request = PAYMENT[chosen][1].format(f"{cents // 100}.{cents % 100:02} euros") + f" for order {order}."
    return ToolTask(request, tools, Calls([(chosen, {"order_id": order, "amount_cents": cents})]))


def receipt(dice: Dice) -> ToolTask:
    account, [email] = code(dice, "ACC"), addresses(dice, 1)
    totals = dict(zip(codes(dice, "ORD", 4), dice.sample(range(20, 990), 4), strict=True))
    listing = tool("list_orders", "List an account's orders.", account_id=text("The account's id."))
    send = tool(
        "send_receipt", "Email a receipt.", order_id=text("The order's id."), email=text("The recipient.")
    )
    found = {"orders": [{"order_id": order, "total": total} for order, total in totals.items()]}
    return ToolTask(
        f"Send {email} the receipt for the most expensive order of account {account}.",
        [listing, send],
        Calls([("send_receipt", {"order_id": max(totals, key=totals.__getitem__), "email": email})]),
        after_call(listing, {"account_id": account}, found),
    )


def ticket(dice: Dice) -> ToolTask:
    ticket_id, person = code(dice, "TKT"), dice.pick(PEOPLE).capitalize()
    teams = dice.sample(["payroll", "legal", "facilities", "security", "design"], 3)
    numbers = dict(zip(teams, dice.sample(range(10_000, 100_000), 3), strict=True))
    team = dice.pick(teams)
    find = tool("find_staff", "Find staff by first name.", name=text("A first name."))
    assign = tool(
        "assign_ticket",
        "Give a ticket to a member of staff.",
        ticket_id=text("The ticket's id."),
        staff_number=typed("integer", "The person's staff number."),
    )
    found = {"staff": [{"name": person, "team": each, "staff_number": numbers[each]} for each in teams]}
    return ToolTask(
        f"Assign ticket {ticket_id} to {person} in {team}.",
        [find, assign],
        Calls([("assign_ticket", {"ticket_id": ticket_id, "staff_number": numbers[team]})]),
        after_call(find, {"name": person}, found),
    )


def shortfall(dice: Dice) -> ToolTask:
    sku, target, held = code(dice, "SKU"), dice.between(300, 900), dice.sample(range(11, 140), 2)
    count = tool("count_stock", "Count a product in every warehouse.", sku=text("The product's code."))
    found = {"warehouses": [{"name": "north", "units": held[0]}, {"name": "south", "units": held[1]}]}
    return ToolTask(
        f"Reorder just enough of {sku} to bring the total across our warehouses to {target} units.",
        [count, REORDER],
        Calls([("reorder_stock", {"sku": sku, "quantity": target - sum(held)})]),
        after_call(count, {"sku": sku}, found),
    )
