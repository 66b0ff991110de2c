"""What an imported history says about each arm: its place among the users' tastes.

Finding these factors takes the whole history at once, which no partition has. So whoever imports
it fits them, and they reach every worker through the catalogue.
"""

from collections.abc import Container, Iterable, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from evenhand.bandits.catalogue.change import CatalogueChange, ImportedHistory
from evenhand.bandits.inputs.interactions import Interactions
from evenhand.bandits.numeric.layout import Floats

FACTOR_WIDTH = 24
_STORED = np.dtype("<f4")
_LEAST_USERS = 20
_SPARE_DIRECTIONS, _PASSES = 16, 4


class ArmFactors:
    """The factors of one history. A later one replaces them, unless it is under half as long."""

    def __init__(self) -> None:
        self.history: ImportedHistory | None = None
        self.by_arm: dict[str, bytes] = {}  # its share of the users, and then its factors

    def width(self) -> int:
        return FACTOR_WIDTH if self.history else 0

    def accepts(self, history: ImportedHistory) -> bool:
        return self.history is None or 2 * history.interactions >= self.history.interactions

    def apply(self, change: CatalogueChange, held: Container[str], removed: Iterable[str]) -> None:
        """One history's factors may come in several changes."""
        for arm in removed:
            self.by_arm.pop(arm, None)
        if change.resets_factors:
            self.history, self.by_arm = None, {}
        if change.history and self.accepts(change.history):
            if change.history != self.history:
                self.history, self.by_arm = change.history, {}
            self.by_arm |= {arm: own for arm, own in change.factors.items() if arm in held}

    def users(self) -> int:
        return self.history.users if self.history else 0

    def shares(self, arms: Sequence[str]) -> Floats:
        """Return the share of the history's users who took each arm."""
        return np.clip(self._rows(arms)[:, 0], 0, 0.999).astype(np.float64)

    def vectors(self, arms: Sequence[str]) -> NDArray[np.float32]:
        """Return a row for each arm, of zeros if the history lacked it."""
        return self._rows(arms)[:, 1:]

    def _rows(self, arms: Sequence[str]) -> NDArray[np.float32]:
        blank = bytes((1 + self.width()) * _STORED.itemsize)
        packed = (self.by_arm.get(arm, blank) for arm in arms)
        rows = b"".join([own if len(own) == len(blank) else blank for own in packed])
        return np.nan_to_num(np.frombuffer(rows, _STORED).reshape(len(arms), 1 + self.width()))


def fit_factors(history: Interactions) -> CatalogueChange:
    """Return the change that gives arms their factors. It is empty if the history is too short.

    With X the users-by-arms matrix of 1s and 0s, less each column's mean, the factors V are such
    that VVᵀ is the best approximation of its rank to the covariance XᵀX/users.

    References
    ----------
    Halko, Martinsson and Tropp (2011), arXiv:0909.4061, algorithm 4.4.
    """
    from scipy.sparse import csr_array  # which takes a tenth of a second that few need

    users, arms = len(history.users), len(history.arms)
    if users < _LEAST_USERS:
        return CatalogueChange()
    cells = history.user_codes, history.arm_codes
    taken = csr_array((np.ones(len(history.user_codes), np.float32), cells), (users, arms))
    means = taken.sum(0) / np.float32(users)
    span = np.random.default_rng(0).standard_normal(
        (arms, FACTOR_WIDTH + _SPARE_DIRECTIONS), np.float32
    )
    for _ in range(_PASSES + 1):
        basis = np.linalg.qr(span).Q
        scores = taken @ basis - means @ basis
        span = taken.T @ scores / np.float32(users)  # the scores add up to 0, so this is centred
    variances, directions = np.linalg.eigh(basis.T @ span)
    found = (basis @ directions * np.sqrt(np.maximum(variances, 0)))[:, ::-1][:, :FACTOR_WIDTH]
    factors = np.zeros((arms, 1 + FACTOR_WIDTH), _STORED)
    factors[:, 0], factors[:, 1 : 1 + found.shape[1]] = means * users / (users + 1), found
    digest = xxhash.xxh3_64_hexdigest(factors.tobytes())
    return CatalogueChange(
        history=ImportedHistory(digest, users, len(history.user_codes)),
        factors={arm: own.tobytes() for arm, own in zip(history.arms, factors, strict=True)},
    )
