"""The catalogue and the models of one process, and the checks that guard them.

A request is checked whole before anything grows, so one that is refused leaves no trace.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from evenhand.bandits.catalogue import MAX_SLOTS, Catalogue, Change, as_id, traits_of
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.features import Encoder, FeatureRules, NewColumns, flatten
from evenhand.bandits.memory import MemoryLimit, check_room
from evenhand.bandits.model import Model
from evenhand.bandits.spec import Spec

_NO_RULES = FeatureRules()


class Unlisted(Exception):
    """The request is sound. Apply this change to the catalogue, and ask again."""

    def __init__(self, change: Change) -> None:
        self.change = change


class Learner:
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
        self._encode = Encoder(catalogue.columns, rules).encode

    def add_model(self, spec: Spec, is_stored: bool = False) -> Model:
        """Allocate a model. One that `is_stored` has learned already, so no limit refuses it."""
        model, sizes = Model(spec, self.catalogue, self.partitions), self.catalogue.sizes()
        limit = MemoryLimit([*self.models.values(), model], self.model_memory)
        if not is_stored and limit.needed(sizes) > limit.mib:
            raise limit.refusal(sizes)
        model.grow(sizes.slots.get(spec.label, 1))
        self.models[spec.label] = model
        return model

    def check_room(self, change: Change) -> Change:
        """Raise InvalidInput if the change does not fit, or return it ready to be proposed."""
        limits = [MemoryLimit([*self.models.values()], self.model_memory), *self._other_limits()]
        slots = {label: model.positions for label, model in self.models.items()}
        return check_room(limits, self.catalogue, change, slots)

    def apply(self, changes: Sequence[Change]) -> None:
        """Follow the catalogue's changes. It is too late to refuse one: see `check_room`."""
        made = [change for change in changes if self.catalogue.apply(change)]
        index = self.catalogue.index
        redescribed = [index[arm] for change in made for arm in change.traits if arm in index]
        for label, model in self.models.items():
            model.grow(self.catalogue.slots.get(label, 1), redescribed)

    def prepare(
        self, model: Model, features: Mapping[str, Any], eligible: Any = None, slots: int = 1
    ) -> tuple[bytes, bytes]:
        """Return the packed context and eligible arms. Raises InvalidInput, or else Unlisted."""
        change = None
        if eligible is None:
            arms, count = b"", len(model.offered)
        else:
            arms, count, change = self._place(eligible)
        if type(slots) is not int or not 1 <= slots <= count or slots > MAX_SLOTS:
            raise _bad_slots(slots, count)
        try:
            x = self._encode(features)
        except NewColumns as new:
            change = change or Change()
            change.columns = new.names
        if slots > model.positions:
            change = change or Change()
            change.slots = {model.spec.label: slots}
        if change is not None:
            raise Unlisted(self.check_room(change))
        return x, arms

    def grow_and_prepare(
        self, model: Model, features: Mapping[str, Any], eligible: Any = None, slots: int = 1
    ) -> tuple[bytes, bytes]:
        """As `prepare`, for a process that shares its catalogue with no other."""
        while True:
            try:
                return self.prepare(model, features, eligible, slots)
            except Unlisted as unlisted:
                self.apply([unlisted.change])

    def encode_known(self, features: Mapping[str, Any]) -> bytes:
        """Pack a context without growing the catalogue: names that have no column are left out."""
        try:
            return self._encode(features)
        except NewColumns:
            known = set(self.catalogue.columns.names[1:])  # the first is the intercept's
            flat = flatten(features, self.rules)
            plain = Encoder(self.catalogue.columns, _NO_RULES)
            return plain.encode({name: value for name, value in flat.items() if name in known})

    def _place(self, eligible: Any) -> tuple[bytes, int, Change | None]:
        catalogue = self.catalogue
        if not isinstance(eligible, list | tuple) or not eligible:
            problem = f"eligible must be a list of at least one arm, got {eligible!r:.60}"
            raise InvalidInput(problem, "eligible")
        change = Change()
        try:
            arms = dict(zip(eligible, map(catalogue.index.__getitem__, eligible), strict=True))
        except (KeyError, TypeError):
            items = [self._read_arm(item) for item in eligible]
            arms = {arm: catalogue.index.get(arm, -1) for arm, _ in items}
            change.arms = [arm for arm, number in arms.items() if number < 0]
            # Each change is a record for good, so skip features that no policy would read.
            if any(model.reads_traits for model in self.models.values()):
                described = {arm: traits for arm, traits in items if traits is not None}
                known = catalogue.traits
                change.traits = {a: new for a, new in described.items() if new != known.get(a, {})}
        if change.arms and catalogue.closed:
            problem = f"eligible names {change.arms[0]!r}, which is not in the closed catalogue"
            raise InvalidInput(problem, "eligible")
        for arm in catalogue.retired & arms.keys() if catalogue.retired else ():
            del arms[arm]
        needed = change if change.arms or change.traits else None
        return array("q", arms.values()).tobytes(), len(arms), needed

    def _read_arm(self, item: Any) -> tuple[str, dict[str, float] | None]:
        """Read an id, or {"id": ..., "features": ...}."""
        if not isinstance(item, Mapping):
            return as_id(item, "eligible"), None
        arm, features = as_id(item.get("id"), "eligible"), item.get("features")
        return arm, None if features is None else traits_of(features, self.rules)


def _bad_slots(slots: Any, arms: int) -> InvalidInput:
    if not arms:
        return InvalidInput(
            "there is no arm to choose: the catalogue is empty, or every eligible arm is retired",
            "eligible",
        )
    limit = f"the {arms} eligible arms" if arms <= MAX_SLOTS else str(MAX_SLOTS)
    return InvalidInput(f"slots must be a whole number from 1 to {limit}, got {slots!r}", "slots")
