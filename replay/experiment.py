"""What a run is made of, and what comes of it, whether it is replayed or simulated."""

from dataclasses import dataclass

from evenhand.bandits.metrics.measures import Measures
from evenhand.bandits.numeric.layout import Floats, Ints


@dataclass(frozen=True)
class Experiment:
    """What a run is made of, other than its dataset, policy and seed.

    Attributes
    ----------
    delay
        How many later decisions are made before a round's reward is learned.
    drift, flip
        See `make_environment`.
    keep_features
        The share of the columns that is kept, drawn anew for each seed.
    """

    rounds: int = 100_000
    slots: int = 1
    delay: int = 0
    drift: int = 0
    flip: float = 0.0
    in_order: bool = False
    keep_features: float | None = None


@dataclass(frozen=True)
class RunResult:
    """The result. The curves are running totals, after each of `times` rounds."""

    measures: Measures
    times: Ints
    reward: Floats
    expected_reward: Floats  # of the first arm shown, without the luck
