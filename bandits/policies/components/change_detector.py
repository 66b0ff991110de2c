"""Noticing that an arm's rewards have abruptly stopped being what a model predicts.

Two cumulative sums test for odds that are three times, or a third of, those predicted. While the
predictions hold, either takes about e^THRESHOLD plays or more to raise a false alarm. Each
partition tests its own rounds, and the first alarm serves them all.

References
----------
Page (1954), Biometrika 41, 100-115.
"""

import math
from typing import NamedTuple

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, Floats, local

THRESHOLD = 12.0
_ODDS_RATIO = 3.0
_RISE, _FALL, _LEVEL = range(3)


@compiled
class ChangeDetector(NamedTuple):
    evidence: Floats  # by arm: the log-likelihood ratios, and the level that they were summed at

    def has_changed(self, arm: int, level: float, reward: float, low: float, high: float) -> bool:
        """Take a reward in [0, 1], whose mean should lie between `low` and `high`.

        The tests start again when the arm's level moves, which the caller sees to after an alarm.
        """
        own = self.evidence[arm]
        if own[_LEVEL] != level:
            own[_RISE], own[_FALL], own[_LEVEL] = 0.0, 0.0, level
        low, high = min(1.0, max(0.0, low)), min(1.0, max(0.0, high))
        gain = reward * math.log(_ODDS_RATIO)
        own[_RISE] = max(0.0, own[_RISE] + gain - math.log(1 + (_ODDS_RATIO - 1) * high))
        own[_FALL] = max(0.0, own[_FALL] - gain - math.log(1 + (1 / _ODDS_RATIO - 1) * low))
        return bool(max(own[_RISE], own[_FALL]) > THRESHOLD)

    def on_load(self) -> None:
        self.evidence[:] = 0


def change_detector() -> ChangeDetector:
    return ChangeDetector(local(ARMS, 3))
