"""Questions whose answer stands in the prompt, and must be found and copied exactly."""

from collections import Counter
from itertools import product

from pytest_shiftedx.grading.answer_kinds import matching
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.case import Question
from pytest_shiftedx.lanes.quality.transformation import NUMBERS
from pytest_shiftedx.lanes.quality.words import NAMES, THINGS, listed

# None of these can be mistaken for another.
SYMBOLS = "ACDEFGHJKLMNPRTUVWXY23456789"
KEY = matching(r"(?<!-)(?-i:[A-Z0-9]++(?:-[A-Z0-9]++)++)(?!-)", str)
STATUSES = ("paid", "open", "lost")


def lookup(dice: Dice, level: int) -> Question:
    """Things lie in lockers. From level 3 they move, often to wherever another thing is at the time."""
    owners, kinds, moves = ((2, 2, 0), (4, 3, 0), (3, 2, 3), (4, 3, 12), (4, 4, 36))[level - 1]
    pairs = product(dice.sample(NAMES, owners), dice.sample(THINGS, kinds))
    things = dice.shuffled(f"{name}'s {thing}" for name, thing in pairs)
    free = dice.sample(range(101, 1000), len(things) + moves)
    lockers = {thing: free.pop() for thing in things}
    lines = [f"{thing} is in locker {locker}." for thing, locker in lockers.items()]
    steps = Counter[str]()
    for _ in range(moves):
        thing, other = dice.sample(things, 2)
        if dice.fraction() < 0.25:
            lockers[thing], steps[thing] = free.pop(), 1
            lines.append(f"Then {thing} moves to locker {lockers[thing]}.")
        else:
            lockers[thing], lockers[other] = lockers[other], lockers[thing]
            steps[thing], steps[other] = steps[other] + 1, steps[thing] + 1
            lines.append(f"Then {thing} and {other} swap lockers.")
    asked = max(dice.shuffled(things), key=steps.__getitem__)
    question = f"What is the number of the locker that {asked} is in{' now' if moves else ''}?"
    return Question("\n".join([*lines, question]), lockers[asked])


def _group(dice: Dice) -> str:
    return "".join(dice.pick(SYMBOLS) for _ in range(4))


def copying(dice: Dice, level: int) -> Question:
    """The keys differ in two groups each, so that a copy can slip from one into another."""
    people, size = ((2, 3), (3, 6), (4, 12), (2, 12), (2, 28))[level - 1]
    shared, keys = [_group(dice) for _ in range(size)], dict[str, list[str]]()
    for name in dice.sample(NAMES, people):
        own = dice.sample(range(size), 2)
        keys[name] = [_group(dice) if place in own else group for place, group in enumerate(shared)]
    asked = dice.pick(list(keys))
    groups, how = keys[asked], " exactly"
    if level == 4:
        groups = [group for group in groups[::-1] if group[0].isalpha()]
        how = (
            ", hyphens too, with its groups in reverse order, leaving out each group that starts with a digit"
        )
    elif level == 5:
        groups = [group[::-1] if group[-1].isalpha() else group for group in groups if not group.isalpha()]
        how = (
            ", hyphens too, leaving out each group that has no digit, "
            "and spelling backwards each other group that ends in a letter"
        )
    if len(groups) < 3:
        return copying(dice, level)
    lines = [f"{name}'s key: {'-'.join(key)}" for name, key in keys.items()]
    return Question("\n".join([*lines, f"Copy {asked}'s key{how}."]), "-".join(groups), KEY)


def table(dice: Dice, level: int) -> Question:
    """Ask for the rows that meet up to three conditions. At least two do, and at most half."""
    size, buyers = (4, 7, 12, 22, 44)[level - 1], dice.sample(NAMES, 3 if level < 4 else 2)
    status, least = dice.pick(STATUSES), dice.between(20, 50)
    columns = zip(dice.sample(range(101, 1000), size), dice.sample(range(10, 100), size), strict=True)
    rows = [(order, dice.pick(buyers), units, dice.pick(STATUSES)) for order, units in columns]
    wanted, which = [row for row in rows if row[1] == buyers[0]], f"whose buyer is {buyers[0]}"
    if level == 3:
        wanted, which = [row for row in wanted if row[3] == status], f"{which} and whose status is {status}"
    elif level > 3:
        wanted = [row for row in wanted if row[3] != status and row[2] > least]
        which += f", whose status is not {status} and that have more than {least} units"
    if not 2 <= len(wanted) <= size // 2:
        return table(dice, level)
    order = "in the order of the table"
    if level == 5:
        wanted, order = sorted(wanted, key=lambda row: -row[2]), "from most units to fewest"
    lines = ["id, buyer, units, status", *map(listed, rows), f"List the ids of all rows {which}, {order}."]
    return Question("\n".join(lines), listed(row[0] for row in wanted), NUMBERS)
