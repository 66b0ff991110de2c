"""What every dataset becomes: rows of features, and what each arm pays on each row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.sparse import csr_array

_LONGEST_NAME = 48


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data to replay. Each round draws a row, and an arm pays 1 with the chance in `payoffs`.

    Attributes
    ----------
    columns, features
        One name per column of the sparse matrix. An indicator is named `feature=value`, which is
        the column that the string feature `{"feature": "value"}` gets.
    payoffs
        Rows by arms. Recorded data holds only 0 and 1.
    users, row_users
        The user ids, and each row's index into them.
    weights
        Each row's chance of being drawn, or None for uniform draws.
    facts
        What a reader needs to judge a result, such as the threshold and the share unrated.
    notes
        What was done to the source, a sentence each, for the command to print.
    """

    name: str
    arms: tuple[str, ...]
    columns: tuple[str, ...]
    features: csr_array
    payoffs: NDArray[np.float32]
    users: tuple[str, ...]
    row_users: NDArray[np.int64]
    weights: NDArray[np.float64] | None = None
    arm_features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.payoffs)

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
        digest.update(self.payoffs.tobytes())
        return digest.hexdigest()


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
