"""What every dataset becomes: rows of features, and what each arm pays on each row."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evenhand.replay.datasets.payoffs import ArmSchedule, ClickModel

_LONGEST_NAME = 48
_ARM_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")
_EARLIEST = 1e8  # as Unix seconds, in 1973; a smaller time is a count, or a date like 20240131


class Timeline(NamedTuple):
    """The visits that a file records, oldest first."""

    rows: NDArray[np.int64]
    seconds: NDArray[np.int64] | None  # Unix times, if all are known and in the past

    @classmethod
    def of(cls, rows: NDArray[np.integer[Any]], times: NDArray[Any]) -> "Timeline":
        """Take times in any unit and order.

        >>> Timeline.of(np.array([7, 8]), np.array([2e11, 1.5e11])).seconds.tolist()
        [150000000, 200000000]
        """
        order = np.argsort(times, kind="stable")
        rows, times = rows[order].astype(np.int64), times[order]
        for per_second in (1, 10**3, 10**6, 10**9):
            if times[0] / per_second > _EARLIEST and times[-1] / per_second <= time.time():
                return cls(rows, (times // per_second).astype(np.int64))
        return cls(rows, None)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data to replay. Each round draws a row, and an arm pays 1 with the chance in `payoffs`.

    Attributes
    ----------
    arms
        The ids. Where arms come and go, these are the first, and every id is the arm's number.
    columns, features
        One name per column of the sparse matrix. An indicator is named `feature=value`, which is
        the column that the string feature `{"feature": "value"}` gets.
    payoffs
        Rows by arms, or a model that gives the chances. Recorded data holds only 0 and 1, and
        the table of a whole catalogue is sparse.
    users, row_users
        The user ids, and each row's index into them.
    weights
        Each row's chance of being drawn, or None for uniform draws.
    facts
        What a reader needs to judge a result, such as the threshold and the share unrated.
    notes
        What was done to the source, a sentence each, for the command to print.
    history_rows
        The rows whose users do not come. What pays on them is given beforehand, as interactions.
    timeline
        The rows in the order in which they come, if they are not drawn.
    defaults
        Fields of an `Experiment` that suit this dataset.
    generate, seed
        For a dataset that each seed draws anew: how, and which one this is.
    """

    name: str
    arms: tuple[str, ...]
    columns: tuple[str, ...]
    features: csr_array
    payoffs: NDArray[np.float32] | csr_array | ClickModel
    users: tuple[str, ...]
    row_users: NDArray[np.int64]
    weights: NDArray[np.float64] | None = None
    arm_features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    history_rows: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    timeline: Timeline | None = None
    defaults: Mapping[str, int] = field(default_factory=dict)
    generate: "Callable[[int], Dataset] | None" = None
    seed: int = 0

    def __len__(self) -> int:
        return len(self.row_users)

    @property
    def schedule(self) -> ArmSchedule | None:
        """Say when the arms come and go, if they do."""
        return self.payoffs.schedule if isinstance(self.payoffs, ClickModel) else None

    @property
    def table(self) -> NDArray[np.float32]:
        """Return the payoffs, which must be a dense table."""
        if not isinstance(self.payoffs, np.ndarray):
            raise TypeError(f"{self.name} has no dense table of payoffs")
        return self.payoffs

    def for_seed(self, seed: int) -> "Dataset":
        """Return the dataset that a run with this seed meets. Most are the same for every seed."""
        return self.generate(seed) if self.generate and seed != self.seed else self

    def visiting_rows(self) -> NDArray[np.int64]:
        return np.delete(np.arange(len(self)), self.history_rows)

    def arm_ids(self, numbers: Iterable[int]) -> list[str]:
        return [*map(str if self.schedule else self.arms.__getitem__, numbers)]

    def arm_number(self, arm: str) -> int:
        """Return the number of the arm with this id, or -1 if there never is one."""
        if (number := self._arm_numbers.get(arm)) is not None:
            return number
        return int(arm) if self.schedule and _ARM_NUMBER.fullmatch(arm) else -1

    def describe_arm(self, number: int) -> dict[str, Any]:
        """Return what a policy may know of an arm, as `add_arms` takes it."""
        [arm], model = self.arm_ids([number]), self.payoffs
        if not isinstance(model, ClickModel):
            return {"id": arm, "features": self.arm_features.get(arm, {})}
        embedding = model.embeddings[number % len(model.embeddings)]
        return {
            "id": arm,
            "features": {"embedding": embedding.astype(np.float64).round(5).tolist()},
            "published": model.schedule.time_of_arrival(number),
            "expires": model.schedule.time_of_arrival(number + model.schedule.live),
        }

    def context(self, row: int) -> dict[str, float]:
        """Return a row's non-zero features, as a context event carries them."""
        cells = slice(*self.features.indptr[row : row + 2])
        columns, values = self.features.indices[cells].tolist(), self.features.data[cells].tolist()
        return {
            self.columns[column]: int(value) if value == int(value) else value
            for column, value in zip(columns, values, strict=True)
        }

    def keep_features(self, share: float, seed: int) -> "Dataset":
        """Return the same dataset with a random `share` of its columns, and at least one."""
        if share == 1 or not self.columns:
            return self
        count = max(1, round(share * len(self.columns)))
        kept = np.sort(np.random.default_rng(seed).permutation(len(self.columns))[:count])
        return replace(
            self,
            columns=tuple(self.columns[column] for column in kept),
            features=self.features[:, kept],
            facts={**self.facts, "features kept": f"{count} of {len(self.columns)}"},
        )

    @cached_property
    def fingerprint(self) -> str:
        """Identify the arms and what they pay, which is what a replay and its oracle must share."""
        digest = xxhash.xxh3_64("\0".join(self.arms).encode())
        if isinstance(self.payoffs, ClickModel):  # whose last digits may differ between machines
            digest.update(f"{self.name} {self.seed}".encode())
        elif isinstance(self.payoffs, np.ndarray):
            digest.update(self.payoffs.tobytes())
        else:
            digest.update(np.array(self.payoffs.nonzero(), np.int64).tobytes())
        return digest.hexdigest()

    @cached_property
    def _arm_numbers(self) -> dict[str, int]:
        return {arm: number for number, arm in enumerate(self.arms)}


def numbered(count: int) -> tuple[str, ...]:
    """Return ids for rows that come with none."""
    return tuple(map(str, range(count)))


def topic_name(text: str) -> str:
    """Turn any text into a name that Kafka takes as the start of a topic's.

    >>> topic_name("Ventes d'été (2)")
    'Ventes-d-ete-2'
    """
    plain = normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", plain).strip("._-")
    if 0 < len(name) <= _LONGEST_NAME:
        return name
    digest = xxhash.xxh32_hexdigest(text.encode(errors="replace"))
    return f"{name[: _LONGEST_NAME - 9] or 'dataset'}-{digest}"
