"""One policy's live model in one process: the sum of what every partition has learned.

Invariant: the derived arrays reflect this process's partitions at once, and the other
partitions as of the last `refresh`.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from evenhand.bandits.catalogue.arm_table import RowMask
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.numeric.layout import (
    ARM_COLUMNS,
    ARMS,
    COLUMNS,
    FACTORS,
    TRIANGLE,
    ArrayKind,
    Arrays,
    ArraySpec,
    Axis,
    Ints,
    allocate,
    bind,
    described,
    walk,
)
from evenhand.bandits.numeric.stored_array import StoredArray, nonzero_rows
from evenhand.bandits.numeric.totals import add_up
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.shortlist import MOST_EXACT, ArmSearch

_REBUILD_BYTES = 64 << 20  # of totals at a time, so that a rebuild needs little spare memory


def capacities(arms: int, columns: int, arm_columns: int) -> dict[Axis, int]:
    """Round sizes up, so that growth is rare and rows suit vector instructions."""
    arm_step = 1 << max(0, arms.bit_length() - 4)
    columns = -(-columns // 8) * 8
    return {
        ARMS: -(-arms // arm_step) * arm_step,
        COLUMNS: columns,
        TRIANGLE: columns * (columns + 2) // 2,
        ARM_COLUMNS: arm_columns,
    }


class Model:
    def __init__(self, spec: PolicySpec, catalogue: Catalogue, partitions: int = 1) -> None:
        if partitions > 1 and not spec.policy.splits:
            raise InvalidInput(
                f"policy {spec.label!r} needs a single partition, not {partitions}: what it learns "
                "is not a sum. Run it under a name of its own, with --partitions 1"
            )
        self.spec = spec
        self.catalogue = catalogue
        self.partitions = partitions
        self.state_layout = spec.policy.state_layout(partitions)
        self.reads_arm_features = spec.policy.reads_arm_features()
        self._has_columns_by_arm = any(
            {ARMS, COLUMNS} <= set(array.axes) for array in described(self.state_layout).values()
        )
        self._is_searchable = hasattr(self.state_layout, "search_vectors")
        self.search: ArmSearch | None = None  # from the first request that needs it
        self.positions = 0
        self.rows = 0  # the length of the axis ARMS, as looking up an Enum is slow
        self.layout: dict[str, ArraySpec] = {}  # of every position, by a path that starts with it
        self.sizes: dict[Axis, int] = {}
        self.derived: Arrays = {}
        self.cached: Arrays = {}
        self.sums: dict[int, Arrays] = {}  # by partition
        self._flag_bytes = bytearray()  # far quicker to search than the array that views it
        self.rebuild_flags = np.frombuffer(self._flag_bytes, np.bool_)  # by arm, for all positions
        self.offered: Ints = np.zeros(0, np.int64)
        self.version = 0  # counts the times that arrays were replaced, so that kernels bind anew
        self._stale: set[int] = set()
        self._former: tuple[int, Arrays] | None = None  # a partition's sums before `clear`
        self._catalogue_version = catalogue.version

    def nbytes(self, sizes: Mapping[Axis, int], positions: int = 1) -> int:
        """Return the memory that these sizes need, not counting what grows with the users."""
        return self.instances(max(positions, self.positions)) * sum(
            array.nbytes(sizes) * (1 if array.kind is ArrayKind.DERIVED else self.partitions)
            for array in described(self.state_layout).values()
            if array.kind is not ArrayKind.CACHED
        )

    def instances(self, positions: int) -> int:
        """Return how many instances of the policy's state serve a list this long."""
        return min(1, positions) if self.spec.policy.fills_list else positions

    def is_searched(self, is_allowed: RowMask | None = None) -> bool:
        """Say whether the offered arms, or the allowed ones, are too many for all to be scored."""
        may_be = self._is_searchable and len(self.offered) > MOST_EXACT
        return may_be and (is_allowed is None or int(np.count_nonzero(is_allowed)) > MOST_EXACT)

    def of_kind(self, *kinds: ArrayKind) -> dict[str, ArraySpec]:
        return {path: array for path, array in self.layout.items() if array.kind in kinds}

    def grow(self, positions: int = 1, redescribed: Iterable[int] = ()) -> None:
        """Catch up with the catalogue, in which the `redescribed` arms have new features."""
        self._note_differences()
        catalogue, old = self.catalogue, self.sizes
        self.sizes = capacities(
            len(catalogue.arms.ids), catalogue.columns.width(), catalogue.arm_columns.width()
        )
        self.sizes[FACTORS] = catalogue.factors.width()
        if self.sizes[FACTORS] < old.get(FACTORS, 0):  # a model with no history has been loaded
            self.derived.clear()
        grown = {axis for axis, size in self.sizes.items() if size != old.get(axis)} - {ARMS}
        if grown == {COLUMNS, TRIANGLE} and not self._has_columns_by_arm:
            self._stale.update(range(min(1, self.rows)))  # any rebuild takes in what is not by arm
            grown = set()
        same_rows = not grown and self.instances(positions) <= self.instances(self.positions)
        self._stale.update(redescribed, range(self.rows if same_rows else 0, self.sizes[ARMS]))
        self.rows = self.sizes[ARMS]
        for position in range(self.instances(self.positions), self.instances(positions)):
            self.layout |= described(self.state_layout, str(position))
        self.positions = max(positions, self.positions)
        allocate(self.derived, self.of_kind(ArrayKind.DERIVED), self.sizes)
        if self.sizes != old:
            self.cached.clear()
        allocate(self.cached, self.of_kind(ArrayKind.CACHED), self.sizes)
        for sums in self.sums.values():
            allocate(sums, self.of_kind(ArrayKind.SUMMED), self.sizes)
        self._flag_bytes = bytearray(self.sizes[ARMS])
        self.rebuild_flags = np.frombuffer(self._flag_bytes, np.bool_)
        for partition in self.sums:
            self.clear_reused(partition, self._catalogue_version)
        self._stale.update(catalogue.arms.reused_since(self._catalogue_version).tolist())
        self.offered, self._catalogue_version = catalogue.arms.offered_rows(), catalogue.version
        self.version += 1
        self.refresh()

    def clear(self, partition: int) -> None:
        """Start a partition's sums from nothing."""
        self._note_differences()
        if partition in self.sums:
            self._former = partition, self.sums[partition]
        self.sums[partition] = {}
        allocate(self.sums[partition], self.of_kind(ArrayKind.SUMMED), self.sizes)

    def clear_reused(self, partition: int, version: int) -> None:
        """Zero the rows that have changed hands since these sums' version of the catalogue."""
        rows = self.catalogue.arms.reused_since(version)
        if len(rows) and partition in self.sums:
            self._stale.update(rows.tolist())
            for path, array in self.sums[partition].items():
                if self.layout[path].axes[0] is ARMS:
                    array[rows] = 0

    def replace_sums(self, partition: int, blocks: Mapping[str, StoredArray]) -> None:
        """Take rows of a partition's sums in place of those held. A repeat changes nothing."""
        self.grow_for(blocks)
        if partition not in self.sums:
            self.clear(partition)
        is_compared_later = self._former is not None and self._former[0] == partition
        for path, block in blocks.items():
            block.write_into(self.sums[partition][path])
            if self.layout[path].axes[0] is ARMS and not is_compared_later:
                rows = block.row_numbers()
                self._stale.update(rows[rows < self.sizes[ARMS]].tolist())

    def grow_for(self, blocks: Mapping[str, StoredArray]) -> None:
        heads = (path.partition(".")[0] for path in blocks)
        positions = 1 + max((int(head) for head in heads if head.isdigit()), default=0)
        if positions > self.positions:
            self.grow(positions)

    def refresh(self) -> None:
        """Rebuild the arms whose sums were replaced, which also clears their rounding drift."""
        self._note_differences()
        if self._stale:
            arms, self._stale = np.array(sorted(self._stale), np.int64), set()
            self._rebuild_arms(arms)

    def rebuild_flagged(self) -> None:
        """Rebuild the arms that the policy flagged. Call this after any kernel that learns."""
        if 1 in self._flag_bytes:
            self._rebuild_arms(np.flatnonzero(self.rebuild_flags))
            self.rebuild_flags[:] = False

    def _note_differences(self) -> None:
        """Sums that are loaded afresh mostly repeat the former ones, so few arms need a rebuild."""
        if self._former is None:
            return
        (partition, former), self._former = self._former, None
        self._stale.update(range(min(1, self.rows)))  # any rebuild takes in what is not by arm
        for path, array in self.sums[partition].items():
            if self.layout[path].axes[0] is ARMS:
                self._stale.update(nonzero_rows(array != former[path]).tolist())

    def _rebuild_arms(self, arms: Ints) -> None:
        if self.search:
            self.search.mark_changed(arms)
        one_arm, no_arm = (self.nbytes(self.sizes | {ARMS: count}) for count in (1, 0))
        instances = self.instances(self.positions)
        arm_bytes = (one_arm - no_arm) // (self.partitions * instances)
        step = max(1, _REBUILD_BYTES // max(1, arm_bytes))
        for start in range(0, len(arms), step):
            for position in range(instances):
                self._rebuild(str(position), arms[start : start + step])

    def _rebuild(self, position: str, arms: Ints) -> None:
        totals: Arrays = {}
        spare: Arrays = {}
        for path, array in described(self.state_layout, position).items():
            if array.kind is ArrayKind.SCRATCH:
                spare[path] = np.zeros(array.shape(self.sizes), array.dtype)
            elif array.kind is ArrayKind.SUMMED:
                rows: Any = arms if array.rows else slice(None)
                shape = array.shape(self.sizes | {ARMS: len(arms)} if array.rows else self.sizes)
                totals[path] = add_up(np.zeros(shape), path, self.sums.values(), rows)
        live = bind(self.state_layout, ChainMap(self.derived, self.cached, spare), position)
        for (_, node), (_, total) in zip(
            walk(live), walk(bind(self.state_layout, totals, position)), strict=True
        ):
            if hasattr(node, "rebuild"):
                node.rebuild(total, arms, self.catalogue)
