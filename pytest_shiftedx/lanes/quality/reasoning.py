"""Questions that take a chain of exact steps."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache, reduce
from itertools import permutations
from operator import and_, or_

from pytest_shiftedx.grading.answer_kinds import matching
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.case import Question
from pytest_shiftedx.lanes.quality.words import NAMES, listed

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip


def arithmetic(dice: Dice, level: int) -> Question:
    if level == 1:
        a, b = dice.between(101, 899), dice.between(11, 99)
        return Question(f"What is {a} + {b}?", a + b)
    if level == 2:
        a, b, c = dice.between(140, 999), dice.between(23, 98), dice.between(40, 99)
        d, e = dice.between(12, 39), dice.between(6, 19)
        return Question(f"What is {a} * {b} - ({c} + {d}) * {e}?", a * b - (c + d) * e)
    a, b = dice.between(300_001, 999_999), dice.between(30_001, 99_999)
    c, d = dice.between(10_001, 89_999), dice.between(1001, 9999)
    divisor, quotient = dice.between(113, 997), dice.between(10_001, 99_999)
    text = f"What is {a} * {b} - {c} * {d} + {divisor * quotient} / {divisor}?"
    return Question(text, a * b - c * d + quotient)


def relations(dice: Dice, level: int) -> Question:
    return coin_chain(dice, level, *((1, 0), (5, 2), (12, 5))[level - 1])


def coin_chain(dice: Dice, level: int, steps: int, asides: int) -> Question:
    """Each amount follows from earlier ones. Level 2 adds factors, and level 3 must be solved backwards."""
    names = dice.sample(NAMES, 1 + steps + asides)
    coins, facts = [dice.between(200, 899)], []
    for index, name in enumerate(names[1:], 1):
        source = index - 1 if index <= steps else dice.between(0, steps)
        amount, words = _related(dice, level, coins[source], names[source])
        coins.append(amount)
        facts.append(f"{name} has {words}.")
    if level == 3:
        middle = dice.between(3, steps - 3)
        known = f"{names[middle]} and {names[steps]} have {coins[middle] + coins[steps]} coins together."
    else:
        known = f"{names[0]} has {coins[0]} coins."
    asked = 0 if level == 3 else steps
    told = [known, *facts] if level == 1 else dice.shuffled([known, *facts])
    return Question(f"{' '.join(told)} How many coins does {names[asked]} have?", coins[asked])


def _related(dice: Dice, level: int, amount: int, name: str) -> tuple[int, str]:
    gap = dice.between(2, 30) if level == 1 else dice.between(11, 99)
    factor = dice.pick((1, 1, 2, 3)) if level > 1 else 1
    base = name if factor == 1 else f"{factor} times as many as {name}"
    if amount * factor - gap > 200 and dice.pick((True, False)):
        return amount * factor - gap, f"{gap} coins fewer than {base}"
    return amount * factor + gap, f"{gap} coins more than {base}"


def _day(text: str) -> tuple[int, ...]:
    numbers = [int(digits) for digits in re.findall("[0-9]+", text)]
    if len(numbers) == 3:
        return tuple(numbers)
    month = next((number for number, name in enumerate(MONTHS, 1) if name in text.lower()), 0)
    return numbers[1], month, numbers[0]


_MONTH, _DAY = f"(?:{'|'.join(MONTHS)})", "[0-9]{1,2}(?:st|nd|rd|th)?"
DATE = matching(
    rf"[0-9]{{4}}-[0-9]{{1,2}}-[0-9]{{1,2}}|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH}),? [0-9]{{4}}", _day
)


def calendar(dice: Dice, level: int) -> Question:
    start = date(dice.between(1990, 2089), dice.between(1, 12), dice.between(1, 19 if level == 1 else 28))
    if level == 3:
        text, end = _working_days(dice, start)
    else:
        days = dice.between(2, 9) if level == 1 else dice.between(100, 900)
        text, end = f"What is the date {days} days after {start}?", start + timedelta(days)
    return Question(f"{text} Write the date as YYYY-MM-DD.", end.isoformat(), DATE)


def _working_days(dice: Dice, start: date) -> tuple[str, date]:
    count, rest = dice.between(150, 400), sorted(dice.sample(range(7), 2))
    holidays = [start + timedelta(days) for days in sorted(dice.sample(range(1, count * 8 // 5), 7))]
    day, left = start, count
    while left:
        day += timedelta(1)
        left -= day.weekday() not in rest and day not in holidays
    return (
        f"A workshop is closed every {WEEKDAYS[rest[0]]} and {WEEKDAYS[rest[1]]}, and also on these dates: "
        f"{listed(holidays)}. It is open on all other days. An order arrives on {start}, a "
        f"{WEEKDAYS[start.weekday()]}. Day 1 of the work is the first open day after that date, and only "
        f"open days count. What is the date of day {count}?"
    ), day


_NAME = f"(?:{'|'.join(NAMES)})"
ORDER = matching(
    rf"""{_NAME}(?:[\s"',;<>\x02-]{{1,16}}+(?:and )?(?:then |followed by |[0-9][.)] )?{_NAME})+""",
    lambda text: tuple(re.findall(_NAME, text.title())),
)

# What a clue says of the places of two people, a and b. Place 0 is the front.
CLUES: dict[str, Callable[[int, int], bool]] = {
    "{a} is directly in front of {b}.": lambda a, b: b - a == 1,
    "{a} is somewhere in front of {b}.": lambda a, b: a < b,
    "Exactly one person stands between {a} and {b}.": lambda a, b: abs(a - b) == 2,
    "Exactly two people stand between {a} and {b}.": lambda a, b: abs(a - b) == 3,
    "{a} and {b} are not next to each other.": lambda a, b: abs(a - b) > 1,
}


@cache
def _orders(size: int) -> list[list[int]]:
    """For each person and place, the orders that put them there: a set, as one bit for each order."""
    everyone = list(permutations(range(size)))
    return [
        [int("".join("01"[order[person] == place] for order in everyone), 2) for place in range(size)]
        for person in range(size)
    ]


def _allowed(size: int, clue: str, a: int, b: int) -> int:
    at, holds = _orders(size), CLUES[clue]
    return reduce(or_, (at[a][i] & at[b][j] for i, j in permutations(range(size), 2) if holds(i, j)))


def _settles(clues: dict[str, int]) -> bool:
    return bool(clues) and reduce(and_, clues.values()).bit_count() == 1


def lineup(dice: Dice, level: int) -> Question:
    return queue(dice, *((4, slice(0, 1)), (5, slice(0, 3)), (7, slice(1, 5)))[level - 1])


def queue(dice: Dice, size: int, kinds: slice) -> Question:
    """Ask for the order of `size` people, from the `kinds` of CLUES."""
    order = dice.sample(NAMES, size)
    while order == sorted(order):
        order = dice.shuffled(order)
    true = [(clue, a, b) for clue in list(CLUES)[kinds] for a, b in permutations(range(size), 2)]
    clues: dict[str, int] = {}
    for clue, a, b in dice.shuffled(each for each in true if CLUES[each[0]](*each[1:])):
        clues[clue.format(a=order[a], b=order[b])] = _allowed(size, clue, a, b)
        if _settles(clues):
            break
    # With no clue to spare, none can be skipped.
    for text in list(clues):
        if _settles(fewer := {other: orders for other, orders in clues.items() if other != text}):
            clues = fewer
    text = (
        f"These people stand in a queue, in some order: {listed(sorted(order))}. {' '.join(clues)} "
        "List all the names from the front of the queue to the back."
    )
    return Question(text, listed(order), ORDER)
