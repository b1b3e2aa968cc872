"""Requests that test how arguments are written: nested, enumerated, optional, or strings like numbers."""

from typing import Any

from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.tools.case import ToolTask
from pytest_shiftedx.lanes.tools.definitions import (
    addresses,
    array,
    choice,
    code,
    codes,
    day,
    record,
    text,
    tool,
    typed,
)
from pytest_shiftedx.lanes.tools.grading import Calls

SERVICES = {"economy_ground": "economy ground", "two_day_air": "two-day air", "same_day": "same-day"}
SHIP = tool(
    "create_shipment",
    "Book a courier for an order.",
    ["insured_euros"],
    order_id=text("The order's id."),
    parcel=record(
        grams=typed("integer", "The weight."),
        size_cm=record(**{side: typed("integer", f"The {side}.") for side in ("length", "width", "height")}),
    ),
    service=choice(*SERVICES),
    insured_euros=typed("integer", "Optional: the insured value."),
)
REMINDERS = {"hour_before": "an hour ahead", "day_before": "a day ahead", "week_before": "a week ahead"}
MEET = tool(
    "schedule_meeting",
    "Put a meeting in the calendar.",
    ["reminder"],
    when=record(
        date=text("As YYYY-MM-DD."),
        start=text("As HH:MM on the 24-hour clock."),
        minutes=typed("integer", "The length."),
    ),
    guests=array({"type": "string"}, "Email addresses, in the order given."),
    reminder=choice(*REMINDERS),
)
HANDOVERS = {"home_delivery": "delivered to my home", "store_pickup": "held for pickup in the store"}
ORDER = tool(
    "place_order",
    "Place one order for one or more products.",
    lines=array(
        record(
            ["gift_wrap"],
            sku=text("The product's code."),
            quantity=typed("integer", "How many."),
            gift_wrap=typed("boolean", "Optional: give it only for a line that is to be wrapped."),
        ),
        "One for each product, in the order given.",
    ),
    handover=choice(*HANDOVERS),
)


def shipment(dice: Dice) -> ToolTask:
    order_id, grams, service = code(dice, "ORD"), dice.between(150, 9800), dice.pick(list(SERVICES))
    length, width, height = sorted(dice.sample(range(8, 90), 3), reverse=True)
    request = (
        f"Ship order {order_id} by {SERVICES[service]} service. The box is {height} cm high, "
        f"{length} cm long and {width} cm wide, and weighs {grams} g."
    )
    parcel = {"grams": grams, "size_cm": {"length": length, "width": width, "height": height}}
    arguments: dict[str, Any] = {"order_id": order_id, "parcel": parcel, "service": service}
    if dice.pick([True, False]):
        arguments["insured_euros"] = dice.between(50, 900)
        request += f" Insure it for {arguments['insured_euros']} euros."
    return ToolTask(request, [SHIP], Calls([("create_shipment", arguments)]))


def meeting(dice: Dice) -> ToolTask:
    (words, date), guests = day(dice), addresses(dice, dice.between(2, 3))
    hour, minute, minutes = dice.between(1, 5), dice.between(0, 11) * 5, dice.between(4, 18) * 5
    request = f"Schedule {minutes} minutes on {words} at {hour}:{minute:02} pm with {' and '.join(guests)}."
    when = {"date": date, "start": f"{hour + 12}:{minute:02}", "minutes": minutes}
    arguments: dict[str, Any] = {"when": when, "guests": guests}
    if reminder := dice.pick([None, None, *REMINDERS]):
        arguments["reminder"] = reminder
        request += f" Remind us {REMINDERS[reminder]}."
    return ToolTask(request, [MEET], Calls([("schedule_meeting", arguments)]))


def order(dice: Dice) -> ToolTask:
    skus, handover = codes(dice, "SKU", 3), dice.pick(list(HANDOVERS))
    lines: list[dict[str, Any]] = [{"sku": sku, "quantity": dice.between(2, 40)} for sku in skus]
    wrapped = dice.pick(lines)
    wrapped["gift_wrap"] = True
    listed = ", ".join(f"{line['quantity']} of {line['sku']}" for line in lines)
    request = f"Place an order for {listed}, to be {HANDOVERS[handover]}. Gift-wrap {wrapped['sku']}."
    return ToolTask(request, [ORDER], Calls([("place_order", {"lines": lines, "handover": handover})]))


def door_pin(dice: Dice) -> ToolTask:
    door, pin = dice.between(101, 989), f"{dice.between(100, 99_999):06}"
    lock = tool(
        "set_door_pin",
        "Change a door's PIN.",
        door=typed("integer", "The door's number."),
        pin=text("The new PIN."),
    )
    calls = Calls([("set_door_pin", {"door": door, "pin": pin})])
    return ToolTask(f"Change the PIN of door {door} to {pin}.", [lock], calls)


def setting(dice: Dice) -> ToolTask:
    service, restart = code(dice, "SVC"), dice.pick([True, False])
    name = dice.pick(["CACHE_MODE", "RETRY_POLICY", "TRACE_LEVEL", "BATCH_HINT"])
    value = dice.pick(["true", "false", "null", f"{dice.between(2, 9)}e5", str(dice.between(10, 9999))])
    setter = tool(
        "set_variable",
        "Set an environment variable of a service.",
        service_id=text("The service's id."),
        name=text("The variable's name."),
        value=text("The variable's value."),
        restart=typed("boolean", "Whether to restart the service."),
    )
    request = (
        f"On {service}, set {name} to {value} and {'then' if restart else 'do not'} restart the service."
    )
    arguments = {"service_id": service, "name": name, "value": value, "restart": restart}
    return ToolTask(request, [setter], Calls([("set_variable", arguments)]))


def release(dice: Dice) -> ToolTask:
    """Read as a number, version 3.10 would become 3.1."""
    service, replicas = code(dice, "SVC"), dice.between(2, 24)
    version = f"{dice.between(1, 29)}.{dice.between(1, 9)}0"
    deploy = tool(
        "deploy_service",
        "Deploy one version of a service.",
        service_id=text("The service's id."),
        version=text("The version, exactly as written."),
        replicas=typed("integer", "How many copies to run."),
    )
    calls = Calls([("deploy_service", {"service_id": service, "version": version, "replicas": replicas})])
    return ToolTask(f"Deploy version {version} of {service} with {replicas} replicas.", [deploy], calls)
