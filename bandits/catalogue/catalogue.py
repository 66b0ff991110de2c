"""The arms and feature columns, which every partition must number alike.

A catalogue changes only through `apply`, and never renumbers an arm or a column that is in use.
So the same changes in the same order give the same catalogue, and a repeated change does no harm.

Workers propose changes at the same time, each checked against the catalogue as it was. So a change
carries the sizes that were found to fit, and is skipped if others have used up that room.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import SURROGATE, FeatureColumns, FeatureRules, flatten
from evenhand.bandits.numeric.layout import Floats

MAX_ARMS = 10_000
MAX_SLOTS = 256
MAX_ID_LENGTH = 256
_ID_TYPES = (str, int, np.integer)
_NAMED_ARM_COLUMNS, _HASHED_ARM_COLUMNS, _MOST_ARM_FEATURES = 31, 8, 512


_Count = Annotated[int, Meta(ge=0)]


class CatalogueSizes(msgspec.Struct, frozen=True):
    """What the memory of a model depends on."""

    arms: _Count
    columns: _Count
    arm_columns: _Count
    slots: dict[str, int] = {}  # the longest list of each policy, by label

    def with_slots(self, slots: Mapping[str, int]) -> "CatalogueSizes":
        longer = {label: n for label, n in slots.items() if n > self.slots.get(label, 1)}
        return msgspec.structs.replace(self, slots=self.slots | longer)

    def fit_in(self, room: "CatalogueSizes") -> bool:
        return (
            self.arms <= room.arms
            and self.columns <= room.columns
            and self.arm_columns <= room.arm_columns
            and room.with_slots(self.slots) == room
        )


class CatalogueChange(msgspec.Struct, omit_defaults=True):
    """An edit to the catalogue. Its fields take effect in this order."""

    max_columns: Annotated[int, Meta(ge=1, le=1024)] | None = None  # only before the first column
    columns: list[str] = []
    arms: list[str] = []  # added if new; one that was retired stays so
    offer: list[str] = []  # added, or brought back
    retire: list[str] = []
    # The next two keep their stored names. The features are flattened.
    arm_columns: list[str] = msgspec.field(default=[], name="trait_columns")
    arm_features: dict[str, dict[str, float]] = msgspec.field(default={}, name="traits")
    listed: list[str] | None = None  # the settings' arms: those no longer listed retire
    closed: bool | None = None
    dataset: tuple[str, str] | None = None  # name and fingerprint; the first one stays
    slots: dict[str, Annotated[int, Meta(ge=1, le=MAX_SLOTS)]] = {}  # longer lists, by policy
    # Skip all of this, if it would grow the catalogue past these.
    within: CatalogueSizes | None = None
    truncate: CatalogueSizes | None = None  # before all else; see `Catalogue.is_bounded`


class Catalogue:
    def __init__(self, max_columns: int = 256) -> None:
        self.columns = FeatureColumns(max_columns)
        self.arm_columns = FeatureColumns(_NAMED_ARM_COLUMNS, _HASHED_ARM_COLUMNS)
        self.arms: list[str] = []
        self.index: dict[str, int] = {}
        self.retired: set[str] = set()
        self.arm_features: dict[str, dict[str, float]] = {}
        self.listed: list[str] = []
        self.closed = False
        self.dataset: tuple[str, str] | None = None
        self.slots: dict[str, int] = {}
        # Format 1 had no `within`, so its changes could add up to more than any worker can hold.
        # They may be truncated, but only until the first change that has it.
        self.is_bounded = False

    def apply(self, change: CatalogueChange) -> bool:
        """Make the change, unless it no longer fits. Say whether it was made."""
        if change.truncate and not self.is_bounded:
            self._truncate(change.truncate)
        if change.within:
            self.is_bounded = True
            if self.is_grown_by(change) and not self.sizes(change).fit_in(change.within):
                return False
        if change.max_columns and self.columns.width() == 1:
            self.columns.limit = change.max_columns
        for name in change.columns:
            self.columns.add(name)
        offer, retire = set(change.offer), set(change.retire)
        if change.listed is not None:
            offer |= {*change.listed} - {*self.listed}
            retire |= {*self.listed} - {*change.listed}
            self.listed = change.listed
        for arm in (*change.arms, *change.offer, *(change.listed or ())):
            if arm not in self.index and len(self.arms) < MAX_ARMS:
                self.index[arm] = len(self.arms)
                self.arms.append(arm)
        self.retired = (self.retired - offer) | {arm for arm in retire if arm in self.index}
        arm_features = {
            arm: features for arm, features in change.arm_features.items() if arm in self.index
        }
        self.arm_features |= arm_features
        for name in chain(change.arm_columns, *arm_features.values()):
            self.arm_columns.add(name)
        self.closed = self.closed if change.closed is None else change.closed
        self.dataset = self.dataset or change.dataset
        self.slots = self.sizes(CatalogueChange(slots=change.slots)).slots
        return True

    def as_change(self) -> CatalogueChange:
        """Return the one change that turns an empty catalogue into this one."""
        return CatalogueChange(
            max_columns=self.columns.limit,
            columns=self.columns.names[1:],
            arms=self.arms,
            retire=sorted(self.retired),
            arm_columns=self.arm_columns.names[1:],
            arm_features=self.arm_features,
            listed=self.listed,
            closed=self.closed,
            dataset=self.dataset,
        )

    def sizes(self, change: CatalogueChange | None = None) -> CatalogueSizes:
        """Return the sizes as they would be after a change, with no limit on arms."""
        change = change or CatalogueChange()
        arms = {*change.arms, *change.offer, *(change.listed or ())}
        return CatalogueSizes(
            len(self.arms) + sum(arm not in self.index for arm in arms),
            self.columns.width(change.columns),
            self.arm_columns.width(chain(*change.arm_features.values())),
            self.slots,
        ).with_slots(change.slots)

    def is_grown_by(self, change: CatalogueChange) -> bool:
        return self.sizes(change) != self.sizes()

    def offered(self) -> dict[str, bool]:
        """Return every arm, in order, and whether it is still offered."""
        return {arm: arm not in self.retired for arm in self.arms}

    def write_arm_features(self, arm: int, row: Floats) -> None:
        """Fill `row` with an arm's own features, after a constant 1. Padding gets zeros."""
        row[:] = 0
        if arm < len(self.arms):
            row[0] = 1
            for column, value in self.arm_columns.place(
                self.arm_features.get(self.arms[arm], {})
            ).items():
                row[column] = value

    def _truncate(self, sizes: CatalogueSizes) -> None:
        for arm in self.arms[sizes.arms :]:
            del self.index[arm]
            self.retired.discard(arm)
            self.arm_features.pop(arm, None)
        del self.arms[sizes.arms :]
        names, self.columns = self.columns.names, FeatureColumns(self.columns.limit)
        for name in names[1 : sizes.columns]:
            self.columns.add(name)


def as_id(value: Any, field: str) -> str:
    """Return an id as text: 7 and "7" are one id, and "007" is another."""
    if type(value) is not str and isinstance(value, _ID_TYPES) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidInput(
            f"{field} takes an integer or 1 to {MAX_ID_LENGTH} characters, got {value!r:.60}", field
        )
    if not value.isascii() and SURROGATE.search(value):
        raise InvalidInput(f"{field} is not valid Unicode: {value!r:.60}", field)
    return value


def flatten_arm_features(features: Any, rules: FeatureRules) -> dict[str, float]:
    """Check and flatten an arm's own features."""
    if len(arm_features := flatten(features, rules)) > _MOST_ARM_FEATURES:
        problem = f"an arm may have {_MOST_ARM_FEATURES} features, not {len(arm_features):,}"
        raise InvalidInput(problem, "eligible")
    return arm_features


def offering(arms: Any) -> CatalogueChange:
    """Describe new arms, given as a list of ids or as a mapping from id to features."""
    if isinstance(arms, str | bytes) or not hasattr(arms, "__iter__"):
        raise InvalidInput(f"arms must be a list of ids, got {arms!r:.60}", "arms")
    described = arms if isinstance(arms, Mapping) else {}
    ids = [as_id(arm, "arms") for arm in arms]
    return CatalogueChange(
        # A set's order differs from one process to the next, and with it what a seed chooses.
        offer=sorted(ids) if isinstance(arms, set | frozenset) else ids,
        arm_features={
            as_id(arm, "arms"): flatten_arm_features(features, FeatureRules())
            for arm, features in described.items()
            if (features if isinstance(features, Mapping) else features is not None)
        },
    )
