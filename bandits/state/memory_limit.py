"""Refusing a change to the catalogue that would make the models too large."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, CatalogueSizes
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import ARMS, COLUMNS
from evenhand.bandits.state.model import Model, capacities

_MIB = 1 << 20


class MemoryLimit(NamedTuple):
    """One process's models, and the MiB that they may take together."""

    models: Sequence[Model]
    mib: float
    worker: str = ""  # whose limit it is, if not our own

    def needed(self, sizes: CatalogueSizes) -> float:
        """Return the MiB that the models take at these sizes."""
        padded = capacities(sizes.arms, sizes.columns, sizes.arm_columns)
        return sum(m.nbytes(padded, sizes.slots.get(m.spec.label, 1)) for m in self.models) / _MIB

    def refusal(self, sizes: CatalogueSizes) -> InvalidInput:
        slots = max(sizes.slots.values(), default=1)
        lists = f" and lists of {slots}" if slots > 1 else ""
        where = f" on the worker {self.worker}" if self.worker else ""
        return InvalidInput(
            f"{sizes.arms:,} arms with {sizes.columns} feature columns{lists} need "
            f"{self.needed(sizes):,.0f} MiB, more than model_memory allows ({self.mib:,.0f} MiB"
            f"{where}); raise it, or use fewer features, policies or partitions",
            "memory",
        )


def check_memory(
    limits: Iterable[MemoryLimit],
    catalogue: Catalogue,
    change: CatalogueChange,
    slots: Mapping[str, int],
) -> CatalogueChange:
    """Raise InvalidInput if the change does not fit, or return it bound to the sizes that do.

    `slots` holds the longest list of each policy so far. Models that are past a limit already,
    because it was lowered, may still change in any way that takes no more memory.
    """
    now, after = catalogue.sizes().with_slots(slots), catalogue.sizes(change).with_slots(slots)
    for limit in limits:
        if limit.needed(after) > max(limit.mib, limit.needed(now)):
            raise limit.refusal(after)
    # The padding is paid for, so a change that another one overtakes can still use it.
    padded = capacities(after.arms, after.columns, after.arm_columns)
    room = replace(after, arms=padded[ARMS], columns=padded[COLUMNS])
    return replace(change, within=room)
