"""Code exercises that state rules: branches, a counter, or the commands of a small stack machine."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add, mul, sub

from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.exercise import Exercise
from pytest_shiftedx.lanes.quality.words import THINGS

CHECKS = 24


@dataclass(frozen=True)
class Operation:
    words: str
    pops: int
    pushes: Callable[..., list[int]]


OPERATIONS = (
    Operation("pop a, pop b, push b - a", 2, lambda a, b: [b - a]),
    Operation("pop a, pop b, push a * b + 1", 2, lambda a, b: [a * b + 1]),
    Operation("pop a, pop b, push the smaller, push the larger", 2, lambda a, b: sorted([a, b])),
    Operation("pop a, push a, push a + 1", 1, lambda a: [a, a + 1]),
    Operation("pop a, pop b, push b, push a, push b", 2, lambda a, b: [b, a, b]),
    Operation("pop a, pop b, pop c, push a, push c, push b", 3, lambda a, b, c: [a, c, b]),
    Operation("pop a, push half of a rounded toward zero", 1, lambda a: [a // 2 if a > 0 else -(-a // 2)]),
)


@dataclass(frozen=True)
class Control:
    """Level 3's further commands and limits."""

    skip: str
    back: str
    undo: str
    distance: int
    bound: int
    steps: int

    @property
    def words(self) -> str:
        return (
            f'- "{self.skip}": pop a; if a is odd, pass over the next token, which is then not a step\n'
            f'- "{self.back}": pop a; if a > 0, push a - 1 and continue at the token {self.distance} places '
            "before this one, or at the first token if there are not that many\n"
            f'- "{self.undo}": put the stack back as it was before the latest step that changed its contents '
            f'and has not been undone; do nothing if there is none. A "{self.undo}" is itself never undone\n'
            f"Every value that is pushed is first wrapped into the range {-self.bound} to {self.bound - 1} "
            f"by adding or subtracting a multiple of {2 * self.bound}. Each token that is run is one step, "
            f"even if it does nothing. Stop after {self.steps} steps if the program has not ended by then.\n"
        )


def _pushed(token: str, stack: list[int], operations: dict[str, Operation]) -> tuple[int, list[int]]:
    """Return how many values an integer or an operation pops, and what it pushes."""
    if token not in operations:
        return 0, [int(token)]
    operation = operations[token]
    if len(stack) < operation.pops:
        return 0, []
    return operation.pops, operation.pushes(*stack[: -operation.pops - 1 : -1])


def _run_straight(tokens: list[str], operations: dict[str, Operation]) -> list[int]:
    stack: list[int] = []
    for token in tokens:
        pops, pushes = _pushed(token, stack, operations)
        stack = stack[: len(stack) - pops] + pushes
    return stack


def _run_controlled(tokens: list[str], operations: dict[str, Operation], control: Control) -> list[int]:
    history: list[list[int]] = [[]]
    place = 0
    for _ in range(control.steps):
        if place >= len(tokens):
            break
        token, stack, pops, pushes = tokens[place], history[-1], 0, list[int]()
        place += 1
        if token == control.undo:
            history = history[:-1] or history
            continue
        if token not in (control.skip, control.back):
            pops, pushes = _pushed(token, stack, operations)
        elif stack:
            pops = 1
            if token == control.skip:
                place += stack[-1] % 2
            elif stack[-1] > 0:
                place, pushes = max(place - 1 - control.distance, 0), [stack[-1] - 1]
        wrapped = [(value + control.bound) % (2 * control.bound) - control.bound for value in pushes]
        if (after := stack[: len(stack) - pops] + wrapped) != stack:
            history.append(after)
    return history[-1]


def _counter(dice: Dice) -> Exercise:
    up, down, *others = words = dice.sample(THINGS, 4)
    start, gain, loss = dice.between(10, 99), dice.between(2, 30), dice.between(31, 60)
    inputs = [[up, others[0], up, down], *([dice.pick(words) for _ in range(size)] for size in range(CHECKS))]
    example, *checks = [(said, start + gain * said.count(up) - loss * said.count(down)) for said in inputs]
    text = (
        f"Write a Python function solve(words). It takes a list of strings. A counter starts at {start}. "
        f'Each "{up}" in the list adds {gain} to it, each "{down}" subtracts {loss}, and other words do '
        "nothing. Return the counter."
    )
    return Exercise(text, example, checks)


def machine(dice: Dice, level: int) -> Exercise:
    if level == 1:
        return _counter(dice)
    names = dice.sample(THINGS, 8)
    operations = dict(zip(names[3:], dice.sample(OPERATIONS, 2 + level), strict=False))
    skip, back, undo = names[:3]
    control = Control(skip, back, undo, dice.between(2, 5), dice.between(20, 50), dice.between(30, 45))
    commands = [*operations, *(names[:3] if level == 3 else [])]

    def check(size: int) -> tuple[str, list[int]]:
        tokens = [
            dice.pick(commands) if dice.fraction() < 0.55 else str(dice.between(-60, 60)) for _ in range(size)
        ]
        if level == 2:
            return " ".join(tokens), _run_straight(tokens, operations)
        return " ".join(tokens), _run_controlled(tokens, operations, control)

    told = "".join(f'- "{name}": {operation.words}\n' for name, operation in operations.items())
    text = (
        "Write a Python function solve(program). The program is a string of tokens separated by spaces, and "
        "may be empty. Run the tokens from left to right on a stack that starts empty. "
        f"An integer token, which may be negative, is pushed. The other tokens are:\n{told}"
        f"{control.words if level == 3 else ''}"
        "A token that needs to pop more values than the stack holds does nothing at all. "
        "Return the final stack as a list, bottom first."
    )
    return Exercise(text, check(8), [check(size) for size in range(CHECKS * (level - 1))])


# A condition's words, the values that its number k can take, and its test of the argument n.
CONDITIONS: tuple[tuple[str, range, Callable[[int, int], bool]], ...] = (
    ("is greater than {k}", range(40, 90), lambda n, k: n > k),
    ("is less than {k}", range(10, 40), lambda n, k: n < k),
    ("is a multiple of {k}", range(3, 10), lambda n, k: n % k == 0),
    ("has digits that add up to {k}", range(7, 12), lambda n, k: n // 10 + n % 10 == k),
    ("has the digit {k} in it", range(1, 10), lambda n, k: str(k) in str(n)),
)
RESULTS: tuple[tuple[str, Callable[[int, int], int]], ...] = (
    ("n plus {k}", add),
    ("n minus {k}", sub),
    ("n times {k}", mul),
    ("{k} minus n", lambda n, k: k - n),
)


def branches(dice: Dice, count: int) -> Exercise:
    """A function of one number, with `count` conditions. It is checked on every number that it may get."""
    tests = [(words, dice.pick(ks), test) for words, ks, test in dice.sample(CONDITIONS[: count + 2], count)]
    results = [(*dice.pick(RESULTS), k) for k in dice.sample(range(2, 100), count + 1)]

    def solve(n: int) -> int:
        first = next((place for place, (_, k, test) in enumerate(tests) if test(n, k)), count)
        _, result, k = results[first]
        return result(n, k)

    openings = [f"if n {words.format(k=k)}, " for words, k, _ in tests] + [""]
    rules = [
        f"{opening}return {words.format(k=k)}."
        for opening, (words, _, k) in zip(openings, results, strict=True)
    ]
    told = "I" + "\nOtherwise, ".join(rules)[1:]
    example = dice.between(0, 99)
    text = f"Write a Python function solve(n). It takes an integer from 0 to 99.\n{told}"
    return Exercise(text, (example, solve(example)), [(n, solve(n)) for n in range(100)])
