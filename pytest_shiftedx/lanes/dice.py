"""Seeded choices that come out the same on every platform and Python version."""

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pytest_shiftedx.records.base import fingerprint

T = TypeVar("T")


class Dice:
    """Seeded random choices that are the same on every Python.

    Built on `Random.random` alone, the one method whose sequence Python promises to keep.
    """

    def __init__(self, *seed: int | str) -> None:
        self.fraction = random.Random(int(fingerprint(seed), 16)).random

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self.fraction() * (high - low + 1))

    def pick(self, items: Sequence[T]) -> T:
        return items[int(self.fraction() * len(items))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.fraction())

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        """Return `count` items from different places in `items`."""
        if count > len(items):
            raise ValueError(f"cannot take {count} of {len(items)} items")
        places: dict[int, None] = {}
        while len(places) < count:
            places[self.between(0, len(items) - 1)] = None
        return [items[place] for place in places]
