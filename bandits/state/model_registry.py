"""The catalogue and the models of one process, and the checks that guard them.

A request is checked whole before anything grows, so one that is refused leaves no trace.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from evenhand.bandits.catalogue.catalogue import (
    MAX_SLOTS,
    Catalogue,
    CatalogueChange,
    as_id,
    flatten_arm_features,
)
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import ColumnsNeeded, FeatureEncoder, FeatureRules, flatten
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.memory_limit import MemoryLimit, check_memory
from evenhand.bandits.state.model import Model

_NO_RULES = FeatureRules()


class CatalogueChangeNeeded(Exception):
    """The request is sound. Apply this change to the catalogue, and ask again."""

    def __init__(self, change: CatalogueChange) -> None:
        self.change = change


class ModelRegistry:
    """One `Model` for each policy label, all kept in step with one `Catalogue`."""

    def __init__(
        self,
        catalogue: Catalogue,
        partitions: int = 1,
        rules: FeatureRules = _NO_RULES,
        model_memory: float = 2048.0,
        other_limits: Callable[[], Iterable[MemoryLimit]] = tuple,
    ) -> None:
        """The catalogue grows only as far as `model_memory` and all `other_limits` allow."""
        self.catalogue = catalogue
        self.partitions = partitions
        self.rules = rules
        self.model_memory = model_memory
        self.models: dict[str, Model] = {}
        self._other_limits = other_limits
        self._encode = FeatureEncoder(catalogue.columns, rules).encode

    def add_model(self, spec: PolicySpec, is_stored: bool = False) -> Model:
        """Allocate a model. One that `is_stored` has learned already, so no limit refuses it."""
        model, sizes = Model(spec, self.catalogue, self.partitions), self.catalogue.sizes()
        limit = MemoryLimit([*self.models.values(), model], self.model_memory)
        if not is_stored and limit.needed(sizes) > limit.mib:
            raise limit.refusal(sizes)
        model.grow(sizes.slots.get(spec.label, 1))
        self.models[spec.label] = model
        return model

    def check_memory(self, change: CatalogueChange) -> CatalogueChange:
        """Raise InvalidInput if the change does not fit, or return it ready to be proposed."""
        limits = [MemoryLimit([*self.models.values()], self.model_memory), *self._other_limits()]
        slots = {label: model.positions for label, model in self.models.items()}
        return check_memory(limits, self.catalogue, change, slots)

    def apply(self, changes: Sequence[CatalogueChange]) -> None:
        """Follow the catalogue's changes. It is too late to refuse one: see `check_memory`."""
        made = [change for change in changes if self.catalogue.apply(change)]
        index = self.catalogue.index
        redescribed = [index[arm] for change in made for arm in change.arm_features if arm in index]
        for label, model in self.models.items():
            model.grow(self.catalogue.slots.get(label, 1), redescribed)

    def prepare(
        self, model: Model, features: Mapping[str, Any], eligible: Any = None, slots: int = 1
    ) -> tuple[bytes, bytes]:
        """Return the packed context and eligible arms.

        Raises InvalidInput, or else CatalogueChangeNeeded.
        """
        change = None
        if eligible is None:
            arms, count = b"", len(model.offered)
        else:
            arms, count, change = self._place(eligible)
        if type(slots) is not int or not 1 <= slots <= count or slots > MAX_SLOTS:
            raise _bad_slots(slots, count)
        try:
            x = self._encode(features)
        except ColumnsNeeded as new:
            change = change or CatalogueChange()
            change.columns = new.names
        if slots > model.positions:
            change = change or CatalogueChange()
            change.slots = {model.spec.label: slots}
        if change is not None:
            raise CatalogueChangeNeeded(self.check_memory(change))
        return x, arms

    def grow_and_prepare(
        self, model: Model, features: Mapping[str, Any], eligible: Any = None, slots: int = 1
    ) -> tuple[bytes, bytes]:
        """As `prepare`, for a process that shares its catalogue with no other."""
        while True:
            try:
                return self.prepare(model, features, eligible, slots)
            except CatalogueChangeNeeded as needed:
                self.apply([needed.change])

    def encode_known(self, features: Mapping[str, Any]) -> bytes:
        """Pack a context without growing the catalogue: names that have no column are left out."""
        try:
            return self._encode(features)
        except ColumnsNeeded:
            known = set(self.catalogue.columns.names[1:])  # the first is the intercept's
            flat = flatten(features, self.rules)
            plain = FeatureEncoder(self.catalogue.columns, _NO_RULES)
            return plain.encode({name: value for name, value in flat.items() if name in known})

    def _place(self, eligible: Any) -> tuple[bytes, int, CatalogueChange | None]:
        catalogue = self.catalogue
        if not isinstance(eligible, list | tuple) or not eligible:
            problem = f"eligible must be a list of at least one arm, got {eligible!r:.60}"
            raise InvalidInput(problem, "eligible")
        change = CatalogueChange()
        try:
            arms = dict(zip(eligible, map(catalogue.index.__getitem__, eligible), strict=True))
        except (KeyError, TypeError):
            items = [self._read_arm(item) for item in eligible]
            arms = {arm: catalogue.index.get(arm, -1) for arm, _ in items}
            change.arms = [arm for arm, number in arms.items() if number < 0]
            # Each change is a record for good, so skip features that no policy would read.
            if any(model.reads_arm_features for model in self.models.values()):
                described = {
                    arm: arm_features for arm, arm_features in items if arm_features is not None
                }
                known = catalogue.arm_features
                change.arm_features = {
                    a: new for a, new in described.items() if new != known.get(a, {})
                }
        if change.arms and catalogue.closed:
            problem = f"eligible names {change.arms[0]!r}, which is not in the closed catalogue"
            raise InvalidInput(problem, "eligible")
        for arm in catalogue.retired & arms.keys() if catalogue.retired else ():
            del arms[arm]
        needed = change if change.arms or change.arm_features else None
        return array("q", arms.values()).tobytes(), len(arms), needed

    def _read_arm(self, item: Any) -> tuple[str, dict[str, float] | None]:
        """Read an id, or {"id": ..., "features": ...}."""
        if not isinstance(item, Mapping):
            return as_id(item, "eligible"), None
        arm, features = as_id(item.get("id"), "eligible"), item.get("features")
        return arm, None if features is None else flatten_arm_features(features, self.rules)


def _bad_slots(slots: Any, arms: int) -> InvalidInput:
    if not arms:
        return InvalidInput(
            "there is no arm to choose: the catalogue is empty, or every eligible arm is retired",
            "eligible",
        )
    limit = f"the {arms} eligible arms" if arms <= MAX_SLOTS else str(MAX_SLOTS)
    return InvalidInput(f"slots must be a whole number from 1 to {limit}, got {slots!r}", "slots")
