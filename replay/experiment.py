"""What a run is made of, and what comes of it, whether it is replayed or simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.plain import plain
from evenhand.bandits.metrics.measures import Measures
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.replay.datasets.dataset import Dataset

_CURVE_POINTS = 200
_MOST_VISITS = 50_000_000  # of all users, whose order is drawn at once

_Fields = TypeVar("_Fields")
_Count = Annotated[int, Meta(ge=0, le=2**62)]
_Positive = Annotated[int, Meta(ge=1, le=2**62)]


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
    max_shows
        How often a user may be shown an arm, or 0 for no limit.
    visits
        How often each user comes, or 0 to draw a row for each round.
    candidates
        How many random arms are eligible in each request, or 0 for all.
    """

    rounds: _Positive = 100_000
    slots: _Positive = 1
    delay: Annotated[int, Meta(ge=0, le=10**6)] = 0
    drift: _Count = 0
    flip: Annotated[float, Meta(ge=0, le=1)] = 0.0
    in_order: bool = False
    keep_features: float | None = None
    max_shows: Annotated[int, Meta(ge=0, le=10**9)] = 0
    visits: _Count = 0
    candidates: _Count = 0

    def narrows_arms(self, dataset: Dataset) -> bool:
        """Say whether requests differ in the arms that they may be shown."""
        return bool(self.max_shows or self.candidates or dataset.schedule)

    def curve_times(self) -> Ints:
        """Return the rounds after which a run notes its totals."""
        return np.unique(np.linspace(0, self.rounds, _CURVE_POINTS + 1).astype(np.int64))[1:]


def plan_experiment(dataset: Dataset, **fields: Any) -> Experiment:
    """Check the fields of an experiment. Those that are None take the dataset's own defaults."""
    given = {name: value for name, value in fields.items() if value is not None}
    if "rounds" in given and given.setdefault("visits", 0):
        raise InvalidInput("--visits sets the number of rounds, so give it or --rounds, not both")
    defaults = dict(dataset.defaults)
    if dataset.timeline:
        if given.get("visits"):
            raise InvalidInput("--by-time says who comes when, so give it or --visits, not both")
        defaults["rounds"] = len(dataset.timeline.rows)
    experiment = convert_fields(defaults | given, Experiment)
    slots, arms = experiment.slots, len(dataset.arms)
    if experiment.candidates and not slots <= experiment.candidates <= arms:
        raise InvalidInput(
            f"--candidates must lie between the {slots:,} slots and the {arms:,} arms of "
            f"{dataset.name}, got {experiment.candidates:,}"
        )
    if not experiment.visits:
        return experiment
    users = len(np.unique(dataset.row_users[dataset.visiting_rows()]))
    if users * experiment.visits > _MOST_VISITS:
        raise InvalidInput(
            f"{experiment.visits:,} visits by each of {users:,} users are more than the limit of "
            f"{_MOST_VISITS:,}; lower --visits, or give --rounds"
        )
    return replace(experiment, rounds=users * experiment.visits)


def convert_fields(fields: Mapping[str, Any], kind: type[_Fields]) -> _Fields:
    """Build a dataclass from a caller's values, or say which of them does not fit its field."""
    given = {name: plain(value) for name, value in fields.items()}
    try:
        return msgspec.convert(given, kind, dec_hook=lambda _, path: Path(path))
    except msgspec.ValidationError as error:
        problem, _, name = str(error).rstrip("`").partition(" - at `$.")
        value = f"{name} is {given[name]!r:.60}: " if name else ""
        raise InvalidInput(value + problem, name or "options") from None


@dataclass(frozen=True)
class RunResult:
    """The result. The curves are running totals, after each of `times` rounds."""

    measures: Measures
    times: Ints
    reward: Floats
    expected_reward: Floats  # of the first arm shown, without the luck
    expected_row_reward: float = 0.0  # of all arms shown in the run; a replay does not know it
