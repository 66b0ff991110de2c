"""What `model load` has put in a partition, which its decisions and rewards cannot account for."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from evenhand.bandits.numeric.layout import Arrays
from evenhand.operations.audit.catalogue_history import SnapshotArms
from evenhand.streams.events import Record
from evenhand.streams.state.manifest import AppliedLoad
from evenhand.streams.state.model_records import decode_parts


class LoadedModels:
    """A load replaces the sums, so only the last counts. Users and shows may be from any."""

    def __init__(
        self, records: Iterable[Record], applied: dict[str, AppliedLoad], arms: SnapshotArms
    ) -> None:
        self.applied = applied
        self.users: set[str] = set()
        self.shows: Counter[tuple[str | None, int]] = Counter()  # the most, by user and row
        self.sums: dict[str, Arrays] = {}  # by label; the audit reads only those that are by arm
        labels = {load.id: label for label, load in applied.items()}
        for id, part in decode_parts(records if applied else ()):
            model, version = part.model, part.catalogue_version
            self.users.update(model.users)
            shows = (model.shows.users, model.shows.arms, model.shows.values[:, 0].astype(int))
            for user, row, count in zip(*(column.tolist() for column in shows), strict=True):
                pair = model.users[user], row
                self.shows[pair] = max(count, self.shows[pair])
            if id in labels:
                rows = range(max(map(len, model.sums.values()), default=0))
                is_kept = np.array([arms.keeps(row, version) for row in rows], np.bool_)
                self.sums[labels[id]] = {
                    path: (sums.T * is_kept[: len(sums)]).T for path, sums in model.sums.items()
                }

    def is_whole(self) -> bool:
        return self.sums.keys() == self.applied.keys()
