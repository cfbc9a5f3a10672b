"""Random choices that lean towards the sizes at which kernels change their ways."""

import random
from collections.abc import Mapping
from typing import TypeVar

_Choice = TypeVar("_Choice")


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def weighted(self, weights: Mapping[_Choice, float]) -> _Choice:
        return self.choices(list(weights), list(weights.values()))[0]

    def size(self, largest: int, multiple: int = 1) -> int:
        """A multiple of `multiple`: often the least one, or at or next to a whole number of tiles."""
        most = max(1, largest // multiple)
        if self.chance(0.12):
            return multiple
        if self.chance(0.35):
            return multiple * self.randint(1, most)
        tiles = self.choice((1, 1, 1, 3, 5)) << self.randrange(most.bit_length())
        return multiple * max(1, min(most, tiles + self.choice((-1, 0, 0, 1))))
