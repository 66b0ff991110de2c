"""The interactions of one read of the rewards topic, which are learned together."""

from collections.abc import Sequence

import numpy as np

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.state.model_registry import CatalogueChangeNeeded
from evenhand.bandits.state.partition import Partition


class InteractionBatch:
    """It holds the arms by their rows, so call `learn` before the catalogue can change."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._users: list[str] = []
        self._rows: list[int] = []

    def add(self, user: str, arms: Sequence[str]) -> None:
        """Take the arms that the catalogue holds, and only then raise InvalidInput for any others.

        Raises CatalogueChangeNeeded, having taken none, if the others are to be added.
        """
        registry = self._partition.registry
        catalogue, row_of = registry.catalogue, registry.catalogue.arms.row_of
        rows = [row_of[arm] for arm in arms if arm in row_of]
        lacking = [arm for arm in arms if arm not in row_of] if len(rows) < len(arms) else []
        if lacking and (new := catalogue.arms_to_add(lacking)):
            raise CatalogueChangeNeeded(registry.check(CatalogueChange(arms=new), rows))
        self._users += [user] * len(rows)
        self._rows += rows
        if lacking:
            others = f"; {len(rows):,} of the {len(arms):,} arms did count" if rows else ""
            raise InvalidInput(f"the catalogue has no arm {lacking[0]!r}{others}", "arms")

    def learn(self) -> None:
        if self._rows:
            self._partition.observe(self._users, np.array(self._rows, np.int64))
            self._users, self._rows = [], []
