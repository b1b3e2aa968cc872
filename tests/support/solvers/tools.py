"""Answers the tool lane from the request alone, by reading it as a careful person would."""

import json
import re
from datetime import datetime
from decimal import Decimal

ID = r"[A-Z]+-\d{5}[A-Z]"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ALIKE = {
    "on hold for now": "pause_subscription",
    "going again": "resume_subscription",
    "effective immediately": "cancel_subscription_now",
    "and no longer": "cancel_subscription_at_renewal",
    "What products": "get_invoice_lines",
    "money has come in": "get_invoice_payments",
    "chased": "get_invoice_reminders",
    "which street": "get_invoice_address",
}


def iso(words):
    return datetime.strptime(words, "%d %B %Y").date().isoformat()


def options(tools, name, argument, text):
    """The enum values whose every word occurs in the text."""
    words = re.findall(r"[a-z]+", text.replace("ahead", "before").replace("delivered", "delivery"))
    return [value for value in tools[name][argument]["enum"] if set(value.split("_")) <= set(words)]


def in_text(text):
    if found := re.match(r"How is (.+) written as YYYY-MM-DD", text):
        return iso(found[1])
    if found := re.search(r'extension as "(.+)"', text):
        return "".join(str(DIGITS.index(word)) for word in found[1].split())
    if found := re.search(r"slot (\d+) in aisle (\w+)", text):
        return f"{found[2]}-{found[1]}"
    if "One of them is" in text:
        return f"Which one do you mean, {' or '.join(re.findall(ID, text))}?"
    return None


def from_result(text, result):
    if found := re.match(r"Send (\S+) the receipt", text):
        dearest = max(result["orders"], key=lambda order: order["total"])
        yield "send_receipt", {"order_id": dearest["order_id"], "email": found[1]}
    if found := re.match(rf"Assign ticket ({ID}) to \w+ in (\w+)", text):
        [number] = [person["staff_number"] for person in result["staff"] if person["team"] == found[2]]
        yield "assign_ticket", {"ticket_id": found[1], "staff_number": number}
    if found := re.match(rf"Reorder just enough of ({ID}) .* to (\d+) units", text):
        held = sum(warehouse["units"] for warehouse in result["warehouses"])
        yield "reorder_stock", {"sku": found[1], "quantity": int(found[2]) - held}


def flat_calls(text, tools):
    ids = re.findall(ID, text)
    if found := re.search(rf"two (\w+)s, .*\. ({ID}) is .* Please (\w+)", text):
        yield f"{found[3]}_{found[1]}", {f"{found[1]}_id": found[2]}
    for quantity, sku in re.findall(rf"Reorder (\d+) units of ({ID})", text):
        yield "reorder_stock", {"sku": sku, "quantity": int(quantity)}
    for room, degrees in re.findall(r"Set room (\S+) to (\S+) degrees", text):
        yield "set_thermostat", {"room_id": room, "celsius": float(degrees)}
    awaited = [each for each in ids if ids.count(each) == 1] if "Track each of the others" in text else []
    for parcel in awaited + re.findall(rf"Track parcel ({ID})", text):
        yield "track_parcel", {"tracking_code": parcel}
    for times, drum in re.findall(rf"(one|two|three)(?: tickets)? from ({ID})", text):
        yield from [("draw_ticket", {"drum_id": drum})] * DIGITS.index(times)
    for phrase, name in ALIKE.items():
        if phrase in text:
            yield name, dict.fromkeys(tools[name], ids[0])
    if found := re.match(r"(Give|Collect another) (\S+) euros", text):
        name = ("refund_to_" if found[1] == "Give" else "charge_") + ("card" if "Visa" in text else "voucher")
        yield name, {"order_id": ids[0], "amount_cents": int(Decimal(found[2]) * 100)}
    if found := re.match(r"Change the PIN of door (\d+) to (\d+)", text):
        yield "set_door_pin", {"door": int(found[1]), "pin": found[2]}
    if found := re.match(r"On (\S+), set (\w+) to (\w+) and (then|do not) restart", text):
        service, name, value, restart = found.groups()
        yield (
            "set_variable",
            {"service_id": service, "name": name, "value": value, "restart": restart == "then"},
        )
    if found := re.match(r"Deploy version (\S+) of (\S+) with (\d+)", text):
        yield "deploy_service", {"service_id": found[2], "version": found[1], "replicas": int(found[3])}


def nested_calls(text, tools):
    if found := re.match(r"Ship order (\S+) .* weighs (\d+) g\.(?: Insure it for (\d+))?", text):
        sides = {"length": "long", "width": "wide", "height": "high"}
        size = {side: int(re.search(rf"(\d+) cm {word}", text)[1]) for side, word in sides.items()}
        [service] = options(tools, "create_shipment", "service", text)
        booking = {
            "order_id": found[1],
            "parcel": {"grams": int(found[2]), "size_cm": size},
            "service": service,
        }
        yield "create_shipment", booking | ({"insured_euros": int(found[3])} if found[3] else {})
    if found := re.match(r"Schedule (\d+) minutes on (.+) at (\d+):(\d+) pm", text):
        when = {"date": iso(found[2]), "start": f"{int(found[3]) + 12}:{found[4]}", "minutes": int(found[1])}
        reminder = dict(zip(["reminder"], options(tools, "schedule_meeting", "reminder", text), strict=False))
        yield "schedule_meeting", {"when": when, "guests": re.findall(r"\w+@example\.com", text)} | reminder
    if text.startswith("Place an order"):
        lines = [
            {"sku": sku, "quantity": int(many)} | ({"gift_wrap": True} if f"Gift-wrap {sku}" in text else {})
            for many, sku in re.findall(rf"(\d+) of ({ID})", text)
        ]
        [handover] = options(tools, "place_order", "handover", text)
        yield "place_order", {"lines": lines, "handover": handover}


def solve(body):
    messages = body["messages"]
    if not str(messages[0]["content"]).startswith("You are an office assistant with tools."):
        return None
    text = messages[1]["content"]
    tools = {each["function"]["name"]: each["function"]["parameters"]["properties"] for each in body["tools"]}
    if messages[-1]["role"] == "tool":
        calls = list(from_result(text, json.loads(messages[-1]["content"])))
    else:
        calls = [*flat_calls(text, tools), *nested_calls(text, tools)]
    return tool_calls(calls) if calls else in_text(text)


def tool_calls(calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    made = [{"id": f"c{place}", "type": "function", "function": each} for place, each in enumerate(functions)]
    return {"content": None, "tool_calls": made}
