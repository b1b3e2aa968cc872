"""Code exercises: a function that takes a list of integers through several steps."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, groupby

from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.exercise import Exercise

Numbers = list[int]
Change = Callable[[Numbers, int], Numbers]
SEARCHED_INPUTS = 60


@dataclass(frozen=True)
class Step:
    words: str
    apply: Change
    k: range = range(1)
    """The values that the number in the step's words can take."""
    slip: Change | None = None
    """A likely misreading, which some hidden input must expose."""


def _chunks(numbers: Numbers, k: int, least: int) -> Numbers:
    chunks = (numbers[start : start + k] for start in range(0, len(numbers), k))
    return [n for chunk in chunks for n in (chunk[::-1] if len(chunk) >= least else chunk)]


def _merge(numbers: Numbers, k: int) -> Numbers:
    merged: Numbers = []
    for n in numbers:
        while merged and (merged[-1] - n) % k == 0:
            n += merged.pop()
        merged.append(n)
    return merged


def _next_greater(numbers: Numbers, k: int) -> Numbers:
    return [next((m - n for m in numbers[i + 1 : i + 1 + k] if m > n), n) for i, n in enumerate(numbers)]


def _sort_some(numbers: Numbers, k: int, first: int = 1) -> Numbers:
    movers = sorted((n for n in numbers if n % k), key=lambda n: (abs(n), -n * first), reverse=True)
    return [movers.pop() if n % k else n for n in numbers]


def _rising_runs(numbers: Numbers, k: int, rise: int = 1) -> Numbers:
    runs: list[Numbers] = []
    for n in numbers:
        if not runs or n < runs[-1][-1] + rise:
            runs.append([])
        runs[-1].append(n)
    return [n for run in runs for n in ([run[-1] - run[0], len(run)] if len(run) >= k else run)]


FILTERS = (
    Step(
        "Keep only the numbers greater than {k}.",
        lambda ns, k: [n for n in ns if n > k],
        range(-25, 16),
        slip=lambda ns, k: [n for n in ns if n >= k],
    ),
    Step(
        "Keep only the numbers less than {k}.",
        lambda ns, k: [n for n in ns if n < k],
        range(-5, 36),
        slip=lambda ns, k: [n for n in ns if n <= k],
    ),
    Step("Remove the multiples of {k}.", lambda ns, k: [n for n in ns if n % k], range(2, 10)),
)
MAPS = (
    Step("Add {k} to each number.", lambda ns, k: [n + k for n in ns], range(2, 100)),
    Step("Subtract {k} from each number.", lambda ns, k: [n - k for n in ns], range(2, 100)),
    Step("Multiply each number by {k}.", lambda ns, k: [n * k for n in ns], range(2, 100)),
)
MIDDLING = (
    Step("Keep only the first occurrence of each value.", lambda ns, _: list(dict.fromkeys(ns))),
    Step("Replace each number by the sum of itself and all before it.", lambda ns, _: list(accumulate(ns))),
    Step(
        "Rotate the list to the left {k} times; one rotation moves the first number to the end.",
        lambda ns, k: [ns[(i + k) % len(ns)] for i in range(len(ns))],
        range(3, 10),
        slip=lambda ns, k: ns[k:] + ns[:k],
    ),
    Step(
        "Divide each number by {k}, rounding toward zero.",
        lambda ns, k: [n // k if n > 0 else -(-n // k) for n in ns],
        range(2, 6),
        slip=lambda ns, k: [n // k for n in ns],
    ),
    Step(
        "Replace each maximal run of neighbours that are all odd or all even by its largest number.",
        lambda ns, _: [max(run) for _, run in groupby(ns, lambda n: n % 2)],
    ),
    Step(
        "Cut the list into groups of {k} from the left, and reverse each group that is full.",
        lambda ns, k: _chunks(ns, k, least=k),
        range(3, 6),
        slip=lambda ns, k: _chunks(ns, k, least=1),
    ),
)
HARD = (
    Step(
        "While some two neighbours differ by a multiple of {k} (zero included), "
        "replace the leftmost such pair by its sum.",
        _merge,
        range(4, 10),
        slip=lambda ns, k: _merge(ns[::-1], k)[::-1],
    ),
    Step(
        "For each number, find the first greater one among the {k} that follow it (fewer near the end), and "
        "replace the number by how much greater that one is; leave it if there is none. "
        "Look only at the values from before this step.",
        _next_greater,
        range(2, 6),
        slip=lambda ns, k: _next_greater(ns, k + 1),
    ),
    Step(
        "Leave the multiples of {k} where they are, and sort the other numbers among the remaining places "
        "by absolute value, smallest first; on a tie, the positive one comes first.",
        _sort_some,
        range(3, 6),
        slip=lambda ns, k: _sort_some(ns, k, first=-1),
    ),
    Step(
        "Split the list into maximal runs of strictly increasing neighbours. Replace each run of at least "
        "{k} numbers by two numbers: its last minus its first, then its length.",
        _rising_runs,
        range(2, 4),
        slip=lambda ns, k: _rising_runs(ns, k, rise=0),
    ),
)


def _through(changes: list[tuple[Change, int]], numbers: Numbers) -> Numbers:
    for change, k in changes:
        numbers = change(numbers, k)
    return numbers


def _choose(dice: Dice, level: int) -> list[Step]:
    if level == 1:
        return [dice.pick(FILTERS), dice.pick(MAPS)]
    if level == 2:
        return [dice.pick(FILTERS), *dice.sample(MIDDLING, 3)]
    return dice.shuffled([*dice.sample(MIDDLING, 3), *HARD])


def _random_list(dice: Dice, size: int) -> Numbers:
    """Some lists come from a narrow range, so that they hold ties."""
    reach = dice.pick((8, 40, 40))
    return [dice.between(-reach, reach) for _ in range(size)]


def _checks(dice: Dice, steps: list[tuple[Step, int]]) -> list[tuple[Numbers, Numbers]] | None:
    """Return inputs that expose each missing step and each slip, with their results, if there are any."""
    right, edge = [(step.apply, k) for step, k in steps], steps[0][1]
    inputs = [[], [edge], [edge + 1, edge - 1, edge, edge], *(_random_list(dice, n) for n in range(2, 18))]
    checks = [(numbers, _through(right, numbers)) for numbers in inputs]
    rivals = [right[:at] + right[at + 1 :] for at in range(len(steps))]
    rivals += [[*right[:at], (s.slip, k), *right[at + 1 :]] for at, (s, k) in enumerate(steps) if s.slip]
    for rival in rivals:
        if all(_through(rival, numbers) == result for numbers, result in reversed(checks)):
            others = (_random_list(dice, dice.between(2, 14)) for _ in range(SEARCHED_INPUTS))
            telling = next((ns for ns in others if _through(rival, ns) != _through(right, ns)), None)
            if telling is None:
                return None
            checks.append((telling, _through(right, telling)))
    return checks


def pipeline(dice: Dice, level: int) -> Exercise:
    return list_exercise(dice, lambda: _choose(dice, level), 3 + level * 2)


def list_exercise(dice: Dice, choose: Callable[[], list[Step]], example_size: int) -> Exercise:
    """Choose steps until hidden inputs can tell whether each of them was carried out."""
    checks = None
    while checks is None:
        steps = [(step, dice.pick(step.k)) for step in choose()]
        checks = _checks(dice, steps)
    told = "\n".join(f"{number}. {step.words.format(k=k)}" for number, (step, k) in enumerate(steps, 1))
    example = [dice.between(-40, 40) for _ in range(example_size)]
    text = (
        "Write a Python function solve(numbers). It takes a list of integers, which may be empty, "
        f"applies these steps in order and returns the resulting list.\n{told}"
    )
    return Exercise(text, (example, _through([(step.apply, k) for step, k in steps], example)), checks)
