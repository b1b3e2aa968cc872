"""Solves the pool's cases from the request alone, by other methods than the ones that made them."""

import json
import re
from datetime import date, timedelta
from decimal import Decimal
from itertools import product

from tests.support.solvers.quality import arithmetic, lineup, numbers, only, relations
from tests.support.solvers.quality_code import write_function
from tests.support.solvers.tools import ALIKE, iso, tool_calls


def solve(body):
    messages = body["messages"]
    system, text = (str(message.get("content")) for message in (messages * 2)[:2])
    if system.startswith("Use the tools to do what is asked."):
        return use_tools(text, messages[-1]["content"])
    if system.startswith("Reply with the function"):
        return f"```python\n{branches(text) if 'solve(n)' in text else write_function(text)}\n```"
    if system.startswith("Reply with the sentence alone."):
        return sentence(text)
    if system.startswith("Reply in JSON, with no explanation"):
        solver = next(solver for mark, solver in SOLVERS.items() if re.search(mark, text))
        return json.dumps({"answer": solver(text)}, ensure_ascii=False)
    return None


def locker(text):
    """Follow the thing backwards, to the last line that gives its locker."""
    *lines, question = text.splitlines()
    thing = re.search(r"\w+'s \w+", question)[0]
    for line in reversed(lines):
        named = re.findall(r"\w+'s \w+", line)
        if thing in named and len(named) == 1:
            return only(numbers(line))
        if thing in named:
            thing = only(set(named) - {thing})
    raise AssertionError(text)


def key(text):
    owner = re.search(r"Copy (\w+)'s", text)[1]
    groups = re.search(rf"^{owner}'s key: (.*)", text, re.MULTILINE)[1].split("-")
    if "reverse order" in text:
        groups = [group for group in reversed(groups) if not re.match(r"\d", group)]
    if "backwards" in text:
        kept = [group for group in groups if re.search(r"\d", group)]
        groups = [group if re.search(r"\d$", group) else "".join(reversed(group)) for group in kept]
    return "-".join(groups)


def table(text):
    _, *lines, question = text.splitlines()
    rows = [line.split(", ") for line in lines]
    tests = {
        r"buyer is (\w+)": lambda row, name: row[1] == name,
        r"status is (?!not)(\w+)": lambda row, status: row[3] == status,
        r"status is not (\w+)": lambda row, status: row[3] != status,
        r"more than (\d+)": lambda row, least: int(row[2]) > int(least),
    }
    for pattern, test in tests.items():
        for value in re.findall(pattern, question):
            rows = [row for row in rows if test(row, value)]
    if "most units" in question:
        rows.sort(key=lambda row: int(row[2]), reverse=True)
    return [int(row[0]) for row in rows]


STEPS = {
    "Reverse": "w.reverse()",
    "Move": "w.append(w.pop(0))",
    "Remove the second": "del w[1]",
    "Swap": "w[0], w[-1] = w[-1], w[0]",
    "Spell": "w[1::2] = [''.join(reversed(each)) for each in w[1::2]]",
    "Remove the last": "w[:] = [each[: max(5, len(each) - 1)] for each in w]",
    "Sort": "w[:] = [each for size in range(20) for each in w if len(each) == size]",
    "In each": "w[:] = [(each * 2)[1 : len(each) + 1] for each in w]",
    "Write": "w[:] = map(str.upper, w)",
}


def reformat(text):
    given, *steps, join = text.splitlines()
    words = given.removeprefix("Words: ").split(", ")
    for step in steps:
        exec(only(code for opening, code in STEPS.items() if step.startswith(opening)), {"w": words})
    return join.split('"')[1].join(words)


# What stands before and after the name, in the sentence that says where someone lives.
LIVES = r"(?:Ο |يسكن )?(.+?)(?: живёт|住在|は| 씨는| في الغرفة| कमरा| μένει)"  # noqa: RUF001


def resident(text):
    *lines, question = text.splitlines()
    room = only(numbers(question))
    for line in reversed(lines):
        if numbers(line) == [room]:
            return re.match(LIVES, line)[1]
        if room in numbers(line):
            room = sum(numbers(line)) - room
    raise AssertionError(text)


TAKEN_OUT = "вывезли|运出|出荷|나갔|أخرج|निकाला|έφυγαν"


def rice(text):
    *lines, question = text.splitlines()
    stock = {}
    for line in lines:
        (store, *other), amount = re.findall("[ABC]", line), sum(numbers(line))
        if store not in stock:
            stock[store] = amount
        elif other:
            stock[store], stock[other[0]] = stock[store] - amount, stock[other[0]] + amount
        else:
            stock[store] += -amount if re.search(TAKEN_OUT, line) else amount or stock[store]
    return stock[only(re.findall("[ABC]", question))]


SOLVERS = {
    r"^What is \d": arithmetic,
    r"How many coins": relations,
    r"stand in a queue": lineup,
    r"number of the locker": locker,
    r"'s key: ": key,
    r"^id, buyer": table,
    r"^Words: ": reformat,
    r"[ABC]": rice,
    r"": resident,
}


def sentence(text):
    """Put the given words in their places, and made-up words of the right length in the others."""
    words = [None] * int(re.search(r"(\d+) words", text)[1])
    for place, word in re.findall(r'Its (\w+) word is "(\w+)"', text):
        words[{"first": 0, "last": -1}[place] if place.isalpha() else int(place[:-2]) - 1] = word
    for word in re.findall(r'contains the (?:word "|number )(\w+)', text):
        words[words.index(None)] = word
    gaps = [place for place, word in enumerate(words) if word is None]
    letters = re.search(r"(\d+) letters", text)
    left = int(letters[1]) - len(re.findall("[A-Za-z]", "".join(filter(None, words)))) if letters else 80
    usable = [letter for letter in "zqjxk" if f'letter "{letter}"' not in text]
    for done, (place, start) in enumerate(zip(gaps, product(usable, repeat=3), strict=False)):
        words[place] = "".join(start).ljust(left // (len(gaps) - done), start[0])
        left -= len(words[place])
    return " ".join(words) + "."


PHRASES = {
    r"n is greater than": "n >",
    r"n is less than": "n <",
    r"n is a multiple of": "0 == n %",
    r"n has digits that add up to": "sum(map(int, str(n))) ==",
    r"n has the digit (\d) in it": r"\1 in map(int, str(n))",
    r"plus": "+",
    r"minus": "-",
    r"times": "*",
    r"Otherwise, ": "",
    r"If": "if",
    r", return": ": return",
}


def branches(text):
    code = "\n    ".join(line.rstrip(".") for line in text.splitlines()[1:-1])
    for phrase, python in PHRASES.items():
        code = re.sub(phrase, python, code)
    return f"def solve(n):\n    {code}"


ID = r"[A-Z]{2}\d{4}"
PARCEL = {"got to": "track_parcel", "to go out": "cancel_parcel", "sticker": "print_label"}


def cents(euros):
    return int(Decimal(euros) * 100)


def booking(text):
    found = {"room_id": re.search(ID, text)[0], "people": int(re.search(r"(\d+) people", text)[1])}
    if teams := re.search(r"(\d+) teams of (\d+) people, less (\d+)", text):
        found["people"] = int(teams[1]) * int(teams[2]) - int(teams[3])
    if day := re.search(r"on (?:the day (\d+) days after )?(.+?), in (\w+) layout", text):
        found |= {
            "date": str(date.fromisoformat(iso(day[2])) + timedelta(int(day[1] or 0))),
            "layout": day[3],
        }
    times = [(int(hour) + 12, int(minute)) for hour, minute in re.findall(r"(\d+):(\d+) pm", text)]
    if times:
        found |= {"start": "{}:{:02}".format(*times[0]), "projector": "without" not in text}
    if price := re.search(r"([\d.]+) euros", text):
        found["minutes"] = 60 * (times[1][0] - times[0][0]) + times[1][1] - times[0][1]
        found["catering_cents"] = found["people"] * cents(price[1])
    return found


def claim(text):
    cap = re.search(r"at most ([\d.]+)", text)
    total = 0
    for kind, times, euros in re.findall(r"(taxi|hotel|meal) (?:(\d) x )?([\d.]+) euros", text):
        total += int(times or 1) * min(map(cents, [euros, cap[1]] if cap and kind == "meal" else [euros]))
    name = "approve_claim" if total < 20_000 else "send_to_manager" if total < 40_000 else "send_to_finance"
    return name, {"claim_id": re.search(ID, text)[0], "total_cents": total}


def amounts(text):
    return {product: int(many) for many, product in re.findall(rf"(\d+) of ({ID})", text)}


def reorders(text):
    wanted = amounts(text)
    if target := re.search(r"to reach (\d+)", text):
        wanted = {product: int(target[1]) - held for product, held in wanted.items() if held < int(target[1])}
    for pack in re.findall(r"multiple of (\d+)", text):
        wanted = {product: many + -many % int(pack) for product, many in wanted.items()}
    return [("reorder", {"product_id": product, "quantity": many}) for product, many in wanted.items()]


CHANGES = {
    rf"Double ({ID})": r"\1 *= 2",
    rf"Lower ({ID}) by": r"\1 -=",
    rf"Raise ({ID}) by": r"\1 +=",
    rf"Set ({ID}) to (\d+) more than ({ID}) is now": r"\1 = \2 + \3",
    r"\. ?": "\n",
}


def order(text):
    counts, program = amounts(text), text.partition("step by step. ")[2]
    for words, python in CHANGES.items():
        program = re.sub(words, python, program)
    exec(program, {}, counts)
    name, postcode = re.search(r"Ship to (\w+), postcode (\d+)", text).groups()
    lines = [{"product_id": product, "quantity": many} for product, many in counts.items()]
    return {"ship_to": {"name": name, "postcode": postcode}, "lines": lines}


def refund(text, orders):
    if item := re.search(r"order for the (\w+)", text):
        return only(each for each in orders if each["item"] == item[1])["order_id"]
    worth = [
        (each["price"] * each.get("units", 1), each["order_id"]) for each in orders if each.get("paid", 1)
    ]
    dearer = 2 if "third" in text else 1 if "second" in text else 0
    return only(name for value, name in worth if sum(other > value for other, _ in worth) == dearer)


def use_tools(text, last):
    if note := re.search(r"<note>(.*)</note>", text, re.DOTALL):
        return tool_calls([("save_note", {"text": note[1]})])
    if stock := re.match(rf"We have (.*) units of ({ID}).* fewer than (\d+) in all, reorder (\d+)", text):
        total = eval(stock[1].replace("boxes of", "*").replace("and", "+"))
        call = ("reorder", {"product_id": stock[2], "quantity": int(stock[4])})
        return tool_calls([call]) if total < int(stock[3]) else json.dumps({"answer": total})
    if text.startswith("Book room"):
        return tool_calls([("book_room", booking(text))])
    if text.startswith("Handle claim"):
        return tool_calls([claim(text)])
    if text.startswith(("Reorder", "In stock")):
        return tool_calls(reorders(text))
    if text.startswith("Order "):
        return tool_calls([("place_order", order(text))])
    if text.startswith("Customer"):
        return tool_calls([("refund_order", {"order_id": refund(text, json.loads(last))})])
    name = only(name for phrase, name in (PARCEL | ALIKE).items() if phrase in text)
    argument = "parcel_id" if name in PARCEL.values() else "subscription_id"
    return tool_calls([(name, {argument: re.search(ID, text)[0]})])
