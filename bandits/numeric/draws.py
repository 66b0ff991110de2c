"""Random draws inside kernels, from a generator whose whole state is one stored word."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import Floats

_STEP = np.uint64(0x9E3779B97F4A7C15)


@helper
def scramble(word: Any) -> Any:
    """Map 64 bits to 64 unrelated ones: SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@helper
def to_unit(word: Any) -> float:
    """Map 64 random bits to [0, 1)."""
    return float(word >> np.uint64(11)) * 2.0**-53


@compiled
class RandomDraws(NamedTuple):
    word: NDArray[np.uint64]

    def uniform(self) -> float:
        self.word[0] += _STEP
        return to_unit(scramble(self.word[0]))

    def below(self, limit: int) -> int:
        return int(self.uniform() * limit)

    def normal(self) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.uniform()))
        return radius * math.cos(2 * math.pi * self.uniform())

    def gamma(self, shape: float) -> float:
        """Draw by Marsaglia and Tsang's method (2000), which needs a shape of at least 1."""
        d = shape - 1 / 3
        while True:
            z = self.normal()
            v = (1 + z / math.sqrt(9 * d)) ** 3
            if v > 0 and math.log(1 - self.uniform()) < z * z / 2 + d * (1 - v + math.log(v)):
                return d * v

    def beta(self, a: float, b: float) -> float:
        first = self.gamma(a)
        return first / (first + self.gamma(b))

    def among(self, chances: Floats) -> int:
        """Draw an index. One whose chance is 0 is never drawn, whatever the rounding."""
        rest, last = self.uniform(), 0
        for i in range(len(chances)):
            if chances[i] > 0:
                rest, last = rest - chances[i], i
                if rest < 0:
                    break
        return last
