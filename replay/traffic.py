"""A run's traffic, described once for the simulator and for a replay through Kafka.

Whoever plays it offers `arms`, imports `history`, and then sends `requests` in order, with the
experiment's `slots` and `max_shows`. A `RewardFunction` of the same seed says what they earn.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evenhand.bandits.catalogue.change import DEFAULT_MAX_ARMS
from evenhand.bandits.numeric.layout import Ints
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.experiment import Experiment

Arm = dict[str, Any]  # as `add_arms` takes it: `id`, `features`, and any `published` and `expires`

_ROWS_AT_ONCE = 1 << 16
_ARMS_AT_ONCE = 12  # of those still to be published, since each change to a catalogue has a cost
_ROWS, _CANDIDATES, _POLICY = 0, 2, 3  # the seed's streams; the environment has 1


class ReplayedRequest(NamedTuple):
    round: int
    row: int  # of the dataset
    user: str
    features: dict[str, float]  # shared by the requests of one row
    time: int | None  # Unix seconds, if the arms have lifetimes or the visits have times
    eligible: list[str] | None
    new_arms: list[Arm]  # to add before this request; to add them earlier changes nothing


class Traffic:
    """Everything here follows from the three arguments, and nothing from what a policy does."""

    def __init__(self, dataset: Dataset, experiment: Experiment, seed: int = 0) -> None:
        dataset = dataset.for_seed(seed)
        if experiment.keep_features is not None:
            dataset = dataset.keep_features(experiment.keep_features, seed)
        self.dataset, self.experiment, self.seed = dataset, experiment, seed
        self.max_arms = max(DEFAULT_MAX_ARMS, len(dataset.arms))  # that a catalogue must hold

    def arms(self) -> list[Arm]:
        """Return the catalogue as it is at the first round."""
        return [self.dataset.describe_arm(number) for number in range(len(self.dataset.arms))]

    def history(self) -> list[tuple[str, str]]:
        """Return the interactions that are given beforehand, as (user, arm)."""
        dataset, rows = self.dataset, self.dataset.history_rows
        if not len(rows):
            return []
        places, arms = csr_array(dataset.payoffs)[rows].nonzero()
        pairs = zip(dataset.row_users[rows[places]].tolist(), arms.tolist(), strict=True)
        return [(dataset.users[user], dataset.arms[arm]) for user, arm in pairs]

    def policy_generator(self) -> np.random.Generator:
        """Return draws for a policy's own use, which have nothing in common with the traffic's."""
        return np.random.default_rng([self.seed, _POLICY])

    def rows(self) -> Iterator[Ints]:
        """Yield the row of each round, many at a time and without end."""
        experiment = self.experiment
        if experiment.visits:
            return repeat(_draw_visits(self.dataset, experiment, self.seed))
        return draw_rows(self.dataset, self.seed, experiment.in_order)

    def requests(self, first_round: int = 0) -> Iterator[ReplayedRequest]:
        """A later `first_round` brings, as its new arms, all that are live by then."""
        dataset, schedule, count = self.dataset, self.dataset.schedule, self.experiment.candidates
        generator = np.random.default_rng([self.seed, _CANDIDATES])
        live = len(dataset.arms)
        added = 0 if first_round else live
        time, oldest, eligible = None, 0, None
        seconds = dataset.timeline.seconds if dataset.timeline else None

        @lru_cache(maxsize=1 << 16)
        def visitor(row: int) -> tuple[str, dict[str, float]]:
            return dataset.users[dataset.row_users[row]], dataset.context(row)

        rows = chain.from_iterable(block.tolist() for block in self.rows())
        rounds = range(first_round, first_round + self.experiment.rounds)
        for round_, row in zip(rounds, rows, strict=False):
            new_arms = []
            if seconds is not None:
                time = int(seconds[round_ % len(seconds)])
            if schedule:
                time = schedule.time_of_round(round_)
                oldest = schedule.oldest_live(time)
                if added < oldest + live:
                    numbers = range(max(added, oldest), added := oldest + live + _ARMS_AT_ONCE - 1)
                    new_arms = [*map(dataset.describe_arm, numbers)]
            if count:
                drawn = oldest + generator.choice(live, count, replace=False)
                eligible = dataset.arm_ids(drawn.tolist())
            yield ReplayedRequest(round_, row, *visitor(row), time, eligible, new_arms)


def draw_rows(dataset: Dataset, seed: int, in_order: bool = False) -> Iterator[Ints]:
    """Yield the row of each round, many at a time and without end."""
    generator, start, rows = np.random.default_rng([seed, _ROWS]), 0, dataset.visiting_rows()
    if dataset.timeline:
        rows, in_order = dataset.timeline.rows, True
    while True:
        if in_order:
            yield rows[np.arange(start, start := start + _ROWS_AT_ONCE) % len(rows)]
        else:
            yield rows[generator.choice(len(rows), _ROWS_AT_ONCE, p=dataset.weights)]


def _draw_visits(dataset: Dataset, experiment: Experiment, seed: int) -> Ints:
    """Bring each user equally often. One who has several rows comes with any of them."""
    generator, rows = np.random.default_rng([seed, _ROWS]), dataset.visiting_rows()
    rows = rows[np.argsort(dataset.row_users[rows], kind="stable")]
    _, starts, counts = np.unique(dataset.row_users[rows], return_index=True, return_counts=True)
    places = np.arange(len(starts) * experiment.visits)
    visits, users = places // len(starts), places % len(starts)
    if not experiment.in_order:
        users = generator.permutation(users)
        visits = generator.integers(counts[users])
    return rows[starts[users] + visits % counts[users]]
