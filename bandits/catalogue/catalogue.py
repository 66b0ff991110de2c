"""The arms and feature columns, which every partition must number alike.

A catalogue changes only through `apply`, which reads no clock. So the same changes in the same
order give the same catalogue.

Workers propose changes at the same time, each checked against the catalogue as it was. So a change
carries the sizes that were found to fit, and is skipped if others have used up that room.
"""

from collections.abc import Iterable
from itertools import chain

import msgspec

from evenhand.bandits.catalogue.arm_table import ArmPlan, ArmTable, ArmTableState
from evenhand.bandits.catalogue.attribute_index import AttributeIndex
from evenhand.bandits.catalogue.change import CatalogueChange, CatalogueSizes, ModelLoad
from evenhand.bandits.catalogue.columns import ArmFeatureColumns, FeatureColumns
from evenhand.bandits.catalogue.factors import ArmFactors
from evenhand.bandits.catalogue.live_rows import LiveRows
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.numeric.layout import Floats


class CatalogueState(msgspec.Struct):
    """What a catalogue holds beyond `as_change`. The two together stand for all its changes."""

    version: int
    arms: ArmTableState
    slots: dict[str, int]
    sources: dict[int, int]
    is_bounded: bool
    loads: dict[str, ModelLoad] = {}


class Catalogue:
    def __init__(self, max_columns: int = 256) -> None:
        self.version = 0  # how many changes it has been given
        self.skipped = 0  # how many of those no longer fitted
        self.arms = ArmTable()
        self.attribute_index = AttributeIndex(self.arms)
        self.live_rows = LiveRows(self.arms)
        self.columns = FeatureColumns(max_columns)
        self.arm_columns = ArmFeatureColumns()
        self.factors = ArmFactors()
        self.hashed_arm_values = 0  # counted each time that an arm is described
        self.listed: list[str] = []
        self.closed = False
        self.dataset: tuple[str, str] | None = None
        self.slots: dict[str, int] = {}
        self.sources: dict[int, int] = {}  # the last event that each partition had applied
        self.loads: dict[str, ModelLoad] = {}  # the latest, by policy
        # Format 1 had no `within`, so its changes could add up to more than any worker can hold.
        # They may be truncated, but only until the first change that has it.
        self.is_bounded = False

    def apply(self, change: CatalogueChange) -> bool:
        """Make the change, unless it is a repeat or no longer fits. Say whether it was made."""
        self.version += 1
        if change.source and self.has_applied(*change.source):
            return False
        if change.truncate and not self.is_bounded:
            self._truncate(change.truncate)
        plan = self.plan(change)
        if change.within:
            self.is_bounded, after = True, self.sizes(change, plan)
            if plan.lacking or (after != self.sizes() and not after.fit_in(change.within)):
                self.skipped += 1
                return False
        if change.max_columns and self.columns.width() == 1:
            self.columns.limit = change.max_columns
        self.columns.extend(change.columns, change.limited_fields)
        self._apply_to_arms(change, plan)
        self.factors.apply(change, self.arms.row_of, plan.removed)
        described = [flat for arm, flat in change.arm_features.items() if arm in self.arms.row_of]
        self.arm_columns.extend(chain(change.arm_columns, *described))
        self.hashed_arm_values += sum(map(self.arm_columns.count_hashed, described))
        self.closed = self.closed if change.closed is None else change.closed
        self.dataset = self.dataset or change.dataset
        self.slots = self.sizes().with_slots(change.slots).slots
        self.sources.update([change.source] if change.source else [])
        self.loads.update({change.load.policy: change.load} if change.load else {})
        return True

    def has_applied(self, partition: int, offset: int) -> bool:
        """Say whether the change that this event asked for, or a later one's, has been made."""
        return offset <= self.sources.get(partition, -1)

    def check_known(self, arms: Iterable[str]) -> None:
        """Raise InvalidInput for an arm that is neither held nor lately removed."""
        for arm in arms:
            if arm not in self.arms.row_of and arm not in self.arms.tombstones:
                raise unknown("arm", arm, self.arms.row_of, "arms")

    def check_open(self, arms: Iterable[str], field: str = "arms") -> None:
        """Raise InvalidInput for a new arm, if the catalogue is closed."""
        for arm in arms if self.closed else ():
            if arm not in self.arms.row_of:
                problem = f"the catalogue is closed, and the workers' `arms` lack {arm!r}"
                raise InvalidInput(problem, field)

    def arms_to_add(self, arms: Iterable[str]) -> list[str]:
        """Return those of the arms that their interactions should add.

        Old orders name items that are no longer sold. So an owner who adds arms decides which there
        are, and only a catalogue that requests alone have filled takes new ones from interactions.
        """
        table = self.arms
        if self.closed or len(table.implicit) < len(table.row_of):
            return []
        return [arm for arm in arms if arm not in table.row_of and arm not in table.tombstones]

    def plan(self, change: CatalogueChange) -> ArmPlan:
        return self.arms.plan(change, self._newly_listed(change))

    def sizes(
        self, change: CatalogueChange | None = None, plan: ArmPlan | None = None
    ) -> CatalogueSizes:
        """Return the sizes as they are, or as they would be after a change."""
        if change is None:
            widths = self.columns.width(), self.arm_columns.width()
            return CatalogueSizes(len(self.arms.ids), *widths, self.slots)
        return CatalogueSizes(
            (plan or self.plan(change)).rows,
            self.columns.width(change.columns),
            self.arm_columns.width(chain(*change.arm_features.values())),
            self.slots,
        ).with_slots(change.slots)

    def as_change(self, with_features: bool = True) -> CatalogueChange:
        """Return the arms and columns in their order. It shares memory with the catalogue."""
        return CatalogueChange(
            max_columns=self.columns.limit,
            columns=self.columns.names[1:],
            limited_fields=list(self.columns.limited),
            arms=self.arms.ids,
            retire=sorted(self.arms.retired),
            arm_columns=self.arm_columns.names[1:],
            arm_features=dict(self.arms.features) if with_features else {},
            listed=self.listed,
            closed=self.closed,
            dataset=self.dataset,
            history=self.factors.history,
            factors=self.factors.by_arm,
        )

    def state(self) -> CatalogueState:
        arms = self.arms.state()
        counters = self.slots, self.sources, self.is_bounded, self.loads
        return CatalogueState(self.version, arms, *counters)

    def restore(self, base: CatalogueChange, state: CatalogueState | None) -> None:
        """Fill an empty catalogue from `as_change` and `state`. Format 1 stored only the first."""
        if state is None:
            self.apply(msgspec.structs.replace(base, arms=[], offer=base.arms))
            return
        self.apply(msgspec.structs.replace(base, arms=[], retire=[], listed=None, arm_features={}))
        self.arms.restore(base.arms, base.arm_features, state.arms)
        self.factors.apply(base, self.arms.row_of, ())
        self.attribute_index.clear()
        self.version, self.listed = state.version, base.listed or []
        self.slots, self.sources, self.is_bounded = state.slots, state.sources, state.is_bounded
        self.loads = state.loads

    def write_arm_features(self, arm: int, row: Floats) -> None:
        """Fill `row` with an arm's own features, after a constant 1. Padding gets zeros."""
        row[:] = 0
        if arm < len(self.arms.ids):
            row[0] = 1
            flat = self.arms.features.get(self.arms.ids[arm], {})
            for column, value in self.arm_columns.place(flat).items():
                row[column] = value

    def _newly_listed(self, change: CatalogueChange) -> list[str]:
        before = set(self.listed) if change.listed else set()
        return [arm for arm in change.listed or () if arm not in before]

    def _apply_to_arms(self, change: CatalogueChange, plan: ArmPlan) -> None:
        offer, retire = change.offer + self._newly_listed(change), change.retire
        if change.listed is not None:
            still_listed = set(change.listed)
            retire = retire + [arm for arm in self.listed if arm not in still_listed]
            self.listed = change.listed
        self.arms.apply(change, plan, offer, retire, self.version)

    def _truncate(self, sizes: CatalogueSizes) -> None:
        self.arms.truncate(sizes.arms, self.version)
        self.attribute_index.clear()
        self.listed = [arm for arm in self.listed if arm in self.arms.row_of]
        names, self.columns = self.columns.names, FeatureColumns(self.columns.limit)
        self.columns.extend(names[1 : sizes.columns])
