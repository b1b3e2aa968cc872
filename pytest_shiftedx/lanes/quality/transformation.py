"""Questions that turn given data into another shape."""

import re
from collections import Counter
from decimal import Decimal
from string import ascii_uppercase

from pytest_shiftedx.grading.answer_kinds import matching
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.case import Question
from pytest_shiftedx.lanes.quality.words import NAMES, THINGS, listed

_NUMBER = r"-?[0-9]++(?:\.[0-9]++)?"
NUMBERS = matching(
    rf"""{_NUMBER}(?:[\s"',;]{{1,16}}+(?:and )?{_NUMBER})+""",
    lambda text: tuple(map(Decimal, re.findall(_NUMBER, text))),
)
# Among other words, only capitals stand out as an answer.
LETTERS = matching(
    r"""\A[a-z]++\Z|(?-i:[A-Z]{4,}+|[A-Z](?:[ "',-]{1,4}+[A-Z]\b){3,})""",
    lambda text: re.sub("[^A-Z]", "", text.upper()),
)


def records(dice: Dice, level: int) -> Question:
    if level == 1:
        rooms = dict(zip(dice.sample(NAMES, 4), dice.sample(range(101, 1000), 4), strict=True))
        name = dice.pick(list(rooms))
        facts = " ".join(f"{person} is in room {room}." for person, room in rooms.items())
        return Question(f"{facts} What is the number of the room that {name} is in?", rooms[name])
    buyers, items = dice.sample(NAMES, level + 1), dice.sample(THINGS, 4)
    prices = {item: dice.between(13, 97) for item in items}
    statuses = ("paid", "paid", "refunded") if level == 2 else ("paid", "paid", "paid", "refunded", "open")
    orders = [
        (buyer, dice.pick(items), dice.between(41, 199), "paid" if turn < 3 else dice.pick(statuses))
        for buyer in buyers
        for turn in range(6 if level == 2 else 9)
    ]
    table = "\n".join(["buyer, item, units, status", *map(listed, dice.shuffled(orders))])
    if level == 2:
        units = sum(units for buyer, _, units, status in orders if (buyer, status) == (buyers[0], "paid"))
        return Question(f"{table}\n\nHow many units in all are in the paid orders of {buyers[0]}?", units)
    balances = Counter[str]()
    for buyer, item, units, status in orders:
        balances[buyer] += {"paid": units * prices[item], "refunded": -units, "open": 0}[status]
    text = (
        f"{table}\n\nUnit prices: {listed(f'{item} {price}' for item, price in prices.items())}. "
        "A paid order adds its units times the unit price to its buyer's total. A refunded order subtracts "
        "1 for each unit. An open order changes nothing. What is the sum of the two highest buyer totals?"
    )
    return Question(text, sum(total for _, total in balances.most_common(2)))


def sorting(dice: Dice, level: int) -> Question:
    if level == 1:
        numbers = dice.sample(range(10, 100), 4)
        rule, answer = "from smallest to largest", sorted(numbers)
    elif level == 2:
        numbers = dice.sample(range(-400, 1000), 12)
        numbers = dice.shuffled(numbers + numbers[:3])
        rule, answer = "from largest to smallest, leaving out repeats", sorted(set(numbers), reverse=True)
    else:
        numbers = dice.sample(range(10_000, 100_000), 26)
        rule = "by the sum of their digits, smallest sum first; where sums are equal, the larger number first"
        answer = sorted(numbers, key=lambda number: (sum(map(int, str(number))), -number))
    if numbers == answer:
        return sorting(dice, level)
    text = f"Sort these numbers {rule}: {listed(numbers)}. The answer is the whole sorted list."
    return Question(text, listed(answer), NUMBERS)


def _shifted(text: str, shifts: list[int]) -> str:
    places = (ascii_uppercase.index(letter) + shifts[at % len(shifts)] for at, letter in enumerate(text))
    return "".join(ascii_uppercase[place % 26] for place in places)


def letters(dice: Dice, level: int) -> Question:
    if level == 1:
        words = dice.sample(THINGS, 4)
        text = f"Take the first letter of each of these words, in order: {listed(words)}."
        answer = "".join(word[0] for word in words).upper()
    elif level == 2:
        start, shift = "".join(dice.sample(ascii_uppercase, 8)), dice.between(1, 5)
        text = (
            f"Reverse the letters of {start}. Then move each letter forward in the alphabet by {shift}, "
            "going on from Z to A."
        )
        answer = _shifted(start[::-1], [shift])
    else:
        start = "".join(dice.pick(ascii_uppercase) for _ in range(24))
        shifts, cut = dice.sample(range(2, 25), 5), dice.between(3, 11)
        text = (
            f"Start with {start}. First, move the first {cut} letters to the end, keeping their order. "
            f"Second, move each letter forward in the alphabet, going on from Z to A: the first five letters "
            f"by {listed(shifts)} respectively, the next ones by the same amounts again, and so on. "
            "Third, write the letters at even positions (2nd, 4th, ...) in order, followed by the letters "
            "at odd positions in reverse order."
        )
        moved = _shifted(start[cut:] + start[:cut], shifts)
        answer = moved[1::2] + moved[::2][::-1]
    return Question(f"{text} Write the result as one word in capital letters.", answer, LETTERS)


def _in_base(number: int, base: int) -> str:
    return (_in_base(number // base, base) if number >= base else "") + str(number % base)


def radix(dice: Dice, level: int) -> Question:
    if level == 1:
        digits = [dice.between(2, 9) for _ in range(4)]
        parts = map("{} {}".format, digits, ("thousands", "hundreds", "tens", "ones"))
        return Question(
            f"Which number is made of {listed(dice.shuffled(parts))}?", int("".join(map(str, digits)))
        )
    first, second, target = dice.sample(range(3, 10), 3)
    a, b = dice.between(2000, 30_000), dice.between(300, 3000)
    if level == 2:
        return Question(f"Write the base-{first} number {_in_base(a, first)} in base 10.", a)
    text = (
        f"Multiply the base-{first} number {_in_base(a, first)} by the base-{second} number "
        f"{_in_base(b, second)}. Write the product in base {target}, as digits only."
    )
    return Question(text, _in_base(a * b, target))
