"""An edit to the catalogue, as it is stored, and how a caller's arms become one."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from evenhand.bandits.catalogue.columns import ArmFeatureColumns
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.attributes import Attributes, attributes_of
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.ids import as_id, as_ids
from evenhand.bandits.inputs.plain import plain, plain_row
from evenhand.bandits.inputs.rules import MAX_SLOTS
from evenhand.bandits.inputs.times import optional_time

DEFAULT_MAX_ARMS = 10_000
MaxArms = Annotated[int, Meta(ge=1, le=10_000_000)]
Lifetime = tuple[float | None, float | None]  # published and expires; None leaves it as it is

_ARM_FIELDS = ("id", "features", "published", "expires")
_MOST_ARM_FEATURES = 512
_Count = Annotated[int, Meta(ge=0)]


class CatalogueSizes(msgspec.Struct, frozen=True):
    """What the memory of a model depends on."""

    arms: _Count  # rows, free ones included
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


class ModelLoad(msgspec.Struct, frozen=True):
    """An order to replace a policy's model. The catalogue's log gives all partitions one order."""

    id: str
    policy: str  # a label
    offsets: list[int]  # where each partition's part begins, in the topic that carries them


class ImportedHistory(msgspec.Struct, frozen=True):
    """Which history of interactions some factors were fitted on."""

    digest: str
    users: _Count
    interactions: _Count


class CatalogueChange(msgspec.Struct, omit_defaults=True):
    """An edit to the catalogue. Arms are removed first, then added, then described."""

    max_columns: Annotated[int, Meta(ge=1, le=1024)] | None = None  # only before the first column
    columns: list[str] = []
    arms: list[str] = []  # added if new, as by an `eligible` list; one that was retired stays so
    offer: list[str] = []  # added, or brought back
    retire: list[str] = []
    arm_columns: list[str] = msgspec.field(default=[], name="trait_columns")
    arm_features: dict[str, dict[str, float]] = msgspec.field(default={}, name="traits")  # flat
    listed: list[str] | None = None  # the settings' arms: those no longer listed retire
    closed: bool | None = None
    dataset: tuple[str, str] | None = None  # name and fingerprint; the first one stays
    slots: dict[str, Annotated[int, Meta(ge=1, le=MAX_SLOTS)]] = {}  # longer lists, by policy
    within: CatalogueSizes | None = None  # skip it all, if it would grow the catalogue past these
    truncate: CatalogueSizes | None = None  # before all else; see `Catalogue.is_bounded`
    max_arms: MaxArms | None = None
    attributes: dict[str, Attributes] = {}  # of the arms in `arm_features`
    lifetimes: dict[str, Lifetime] = {}
    delete: list[str] = []
    evict: list[str] = []  # removed in this order, as far as the new arms need room
    time: float | None = None  # now, if that matters; see `TrafficClock`
    expired_by: float | None = None  # remove the arms that had expired by then
    source: tuple[int, int] | None = None  # the partition and offset of the event that asked
    limited_fields: list[str] = []  # these get no more columns, after those in `columns`
    load: ModelLoad | None = None
    resets_factors: bool = False  # drop those held first, as a loaded model needs
    history: ImportedHistory | None = None
    factors: dict[str, bytes] = {}  # of that history, by arm; see `factors.py`

    def describe(
        self, arm: str, features: Any, rules: FeatureRules, columns: ArmFeatureColumns
    ) -> None:
        """Give an arm these features in place of any that it has."""
        self.arm_features[arm] = flatten_arm_features(features, rules, columns)
        self.attributes[arm] = attributes_of(features)


def flatten_arm_features(
    features: Any, rules: FeatureRules, columns: ArmFeatureColumns
) -> dict[str, float]:
    """Check and flatten an arm's own features."""
    if len(flat := flatten(features, rules, columns)) > _MOST_ARM_FEATURES:
        problem = f"an arm may have {_MOST_ARM_FEATURES} features, not {len(flat):,}"
        raise InvalidInput(problem, "eligible")
    return flat


def offering(
    arms: Any, published: Any = None, expires: Any = None, columns: ArmFeatureColumns | None = None
) -> CatalogueChange:
    """Describe new arms: ids, a mapping from id to features, or objects with an `id`.

    An object may have `features`, and a `published` or `expires` of its own. Give the `columns` of
    a catalogue that may hold arms already, so that a vector which has columns there keeps them.
    """
    change, columns = CatalogueChange(), columns or ArmFeatureColumns()
    for item in as_objects(arms):
        for name in item:  # or a misspelt `expires` would offer the arm for good
            if name not in _ARM_FIELDS:
                raise unknown("field of an arm", str(name), _ARM_FIELDS, "arms")
        arm, features = as_id(item.get("id"), "arms"), plain_row(item.get("features"))
        change.offer.append(arm)
        if features if isinstance(features, Mapping) else features is not None:
            change.describe(arm, features, FeatureRules(), columns)
        given = {"published": item.get("published"), "expires": item.get("expires")}
        start, end = (
            optional_time(shared if plain(own) is None else own, field)
            for (field, own), shared in zip(given.items(), (published, expires), strict=True)
        )
        if start is not None and end is not None and end <= start:
            raise InvalidInput(f"the arm {arm!r} expires before it is published", "expires")
        if (start, end) != (None, None):
            change.lifetimes[arm] = start, end
    return change


def as_objects(arms: Any) -> Iterable[Mapping[str, Any]]:
    """Bring each form that `offering` takes to objects with an `id`."""
    if isinstance(arms, Mapping):
        return ({"id": arm, "features": features} for arm, features in arms.items())
    if isinstance(arms, str | bytes | set | frozenset) or not isinstance(arms, Iterable):
        arms = as_ids(arms, "arms")
    return (item if isinstance(item, Mapping) else {"id": item} for item in arms)
