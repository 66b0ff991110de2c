"""A snapshot's contents as plain arrays, read with no model and no kernel."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.metrics.tallies import REWARD, ROUNDS
from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.state.partition import Blocks, PrivateState
from evenhand.streams.state.snapshots import PRIVATE, SUMS, SnapshotReader

_INTERACTED = 2  # in the second column of a record of shows


class StoredState:
    """One partition's state. The sums are left out, unless asked for."""

    def __init__(self, snapshot: SnapshotReader, with_sums: bool = False) -> None:
        self.users: list[str | None] = []  # by row; None for one who was forgotten
        self.open_keys: set[bytes] = set()
        self._blocks: dict[tuple[str, str], list[StoredArray]] = defaultdict(list)
        if snapshot.manifest is None:
            return
        for private in snapshot.segments(PRIVATE, PrivateState):
            self.users += private.new_users
            self._keep(private.arrays)
            rounds = private.join.rounds
            self.open_keys.difference_update(rounds)
            self.open_keys.update(
                key for key, held in rounds.items() if isinstance(held, PendingDecision)
            )
        for sums in snapshot.segments(SUMS, Blocks) if with_sums else ():
            self._keep(sums)

    def array(self, label: str, path: str, *least: int) -> NDArray[Any]:
        """Return one of a policy's arrays, padded with zeros to at `least` this shape."""
        blocks = self._blocks.get((label, path), [])
        shapes = [
            (int(block.row_numbers().max(initial=-1)) + 1, *block.shape[1:]) for block in blocks
        ]
        array = np.zeros(np.max([least, *shapes], axis=0))
        for block in blocks:
            block.write_into(array)
        return array

    def tallies(self, label: str, axis: str, rows: int = 1) -> Floats:
        """Return the lifetime's rounds and reward, by "users", "arms" or "columns"."""
        return self.array(label, f"tallies.{axis}", rows, 2)[:, [ROUNDS, REWARD]]

    def user_tallies(self, label: str) -> Floats:
        """Return the rounds and reward of each of `users`."""
        return self.tallies(label, "users", len(self.users))[: len(self.users)]

    def shows(self, labels: Iterable[str]) -> Counter[tuple[str | None, int]]:
        """Return how often these policies have shown each user each arm's row."""
        shows: Counter[tuple[str | None, int]] = Counter()
        for label in labels:
            counts = self.array(label, "shows.values", 1, 2)[:, 0]
            for pair, record in self._show_records(label, counts != 0):
                shows[pair] += int(counts[record])
        return shows

    def interactions(self, labels: Iterable[str]) -> set[tuple[str | None, int]]:
        """Return each user and arm's row whose interaction any of these policies has."""
        found: set[tuple[str | None, int]] = set()
        for label in labels:
            outcomes = self.array(label, "shows.values", 1, 2)[:, 1]
            found.update(pair for pair, _ in self._show_records(label, outcomes == _INTERACTED))
        return found

    def _show_records(
        self, label: str, is_wanted: NDArray[np.bool_]
    ) -> Iterator[tuple[tuple[str | None, int], int]]:
        """Yield the user and the arm's row of each wanted record, and its number."""
        records = np.flatnonzero(is_wanted)
        owners, arms = (
            self.array(label, f"shows.{name}", len(is_wanted))[records].astype(int).tolist()
            for name in ("owner", "arm")
        )
        for owner, arm, record in zip(owners, arms, records.tolist(), strict=True):
            yield (self.users[owner] if owner < len(self.users) else None, arm), record

    def _keep(self, blocks: Blocks) -> None:
        for label, arrays in blocks.items():
            for path, block in arrays.items():
                self._blocks[label, path].append(block)
