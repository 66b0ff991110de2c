"""The catalogue and the models of one process, and the checks that guard them.

A request is checked whole before anything grows, so one that is refused leaves no trace.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import numpy as np

from evenhand.bandits.catalogue.candidates import (
    NamedArms,
    change_for,
    check_slots,
    read_eligible,
)
from evenhand.bandits.catalogue.catalogue import Catalogue, CatalogueState
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.columns import ColumnsNeeded
from evenhand.bandits.catalogue.encoder import FeatureEncoder
from evenhand.bandits.catalogue.eviction import LastNamed, TrafficClock, make_room
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.inputs.rules import Rules
from evenhand.bandits.numeric.layout import Ints
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.state.memory_limit import MemoryLimit, check_memory
from evenhand.bandits.state.model import Model

log = logging.getLogger(__name__)

_NO_FEATURE_RULES = FeatureRules()
_STORED_BY_A_REQUEST = 768 << 10  # bytes of arm features, where the catalogue is a topic


class CatalogueChangeNeeded(Exception):
    """The request is sound. Apply this change to the catalogue, and ask again."""

    def __init__(self, change: CatalogueChange) -> None:
        self.change = change


class CatalogueHost(Protocol):
    """What a registry asks of the process that it runs in, before the catalogue may change."""

    def other_limits(self) -> Iterable[MemoryLimit]:
        """Return the limits of the other processes that follow the catalogue."""

    def others_last_named(self) -> Iterable[Ints]:
        """Return their `LastNamed.times`."""

    def traffic_clock(self) -> TrafficClock: ...

    def time_of_day(self) -> float: ...


class SingleProcess:
    """The host of a catalogue that no other process shares."""

    def __init__(self, time_of_day: Callable[[], float] = float) -> None:
        self.clock = TrafficClock()
        self._time_of_day = time_of_day

    def other_limits(self) -> Iterable[MemoryLimit]:
        return ()

    def others_last_named(self) -> Iterable[Ints]:
        return ()

    def traffic_clock(self) -> TrafficClock:
        return self.clock

    def time_of_day(self) -> float:
        return self._time_of_day()


class ModelRegistry:
    """One `Model` for each policy label, all kept in step with one `Catalogue`."""

    def __init__(
        self,
        catalogue: Catalogue,
        partitions: int = 1,
        rules: FeatureRules = _NO_FEATURE_RULES,
        model_memory: float = 2048.0,
        host: CatalogueHost | None = None,
    ) -> None:
        self.catalogue = catalogue
        self.partitions = partitions
        self.rules = rules
        self.model_memory = model_memory
        self.models: dict[str, Model] = {}
        self.last_named = LastNamed()
        self._host = host or SingleProcess()
        self._room = math.inf if isinstance(self._host, SingleProcess) else _STORED_BY_A_REQUEST
        self._encoder = FeatureEncoder(catalogue.columns, rules)
        self._encode = self._encoder.encode

    def add_model(self, spec: PolicySpec, is_stored: bool = False) -> Model:
        """Allocate a model. One that `is_stored` has learned already, so no limit refuses it."""
        model, sizes = Model(spec, self.catalogue, self.partitions), self.catalogue.sizes()
        limit = MemoryLimit([*self.models.values(), model], self.model_memory)
        if not is_stored and limit.needed(sizes) > limit.mib:
            raise limit.refusal(sizes)
        model.grow(sizes.slots.get(spec.label, 1))
        self.models[spec.label] = model
        return model

    def check(self, change: CatalogueChange, keep: Collection[int] = ()) -> CatalogueChange:
        """Raise InvalidInput if the change cannot fit, or return it ready to be proposed."""
        host = self._host
        clock = host.traffic_clock()
        change = make_room(
            self.catalogue, change, clock, host.time_of_day, self.merge_last_named, keep
        )
        limits = [MemoryLimit([*self.models.values()], self.model_memory), *host.other_limits()]
        slots = {label: model.positions for label, model in self.models.items()}
        return check_memory(limits, self.catalogue, change, slots)

    def merge_last_named(self) -> LastNamed:
        for times in self._host.others_last_named():
            self.last_named.merge(times)
        return self.last_named

    def apply(self, changes: Sequence[CatalogueChange]) -> None:
        """Follow the catalogue's changes. It is too late to refuse one: see `check`."""
        history = self.catalogue.factors.history
        made = [change for change in changes if self.catalogue.apply(change)]
        for field in dict.fromkeys(field for each in made for field in each.limited_fields):
            log.warning("%r has its share of the feature columns; more values are left out", field)
        row_of = self.catalogue.arms.row_of
        named = (arm for c in made for arm in chain(c.arm_features, c.lifetimes, c.factors))
        is_replaced = history and history != self.catalogue.factors.history
        is_replaced = is_replaced or any(change.resets_factors for change in made)
        described = [row_of[arm] for arm in (row_of if is_replaced else named) if arm in row_of]
        for label, model in self.models.items():
            model.grow(self.catalogue.slots.get(label, 1), described)

    def restore(self, base: CatalogueChange, state: CatalogueState | None) -> None:
        """Fill an empty catalogue, before any partition has loaded its state."""
        self.catalogue.restore(base, state)
        for label, model in self.models.items():
            model.grow(self.catalogue.slots.get(label, 1), range(len(self.catalogue.arms.ids)))

    def prepare(
        self,
        model: Model,
        features: Mapping[str, Any],
        eligible: Any = None,
        slots: int = 1,
        rules: Rules | None = None,
        tick: int = 0,
    ) -> tuple[bytes, bytes | None]:
        """Return the packed context and eligible arms, where None is all that are offered.

        `tick` orders the requests, to tell which arm has gone unnamed for longest.
        Raises InvalidInput, or else CatalogueChangeNeeded.
        """
        if eligible is rules is None and type(slots) is int and slots == 1 and len(model.offered):
            try:  # the usual request, of which only the features can be wrong or new
                return self._encode(features), None
            except ColumnsNeeded:
                pass
        rows, change = None, None
        named: list[NamedArms] = []
        if eligible is None and rules is None:
            check_slots(slots, count := len(model.offered))
        else:
            named, count = self._read_arms(eligible, rules)
            check_slots(slots, count, rules.min_slots if rules else None)
            rows = None if eligible is None else named[0].rows
            if any(each.new or each.features for each in named):
                is_read = any(model.reads_arm_features for model in self.models.values())
                keep_features = is_read or bool(rules and rules.where)
                change = change_for(self.catalogue, named, self.rules, keep_features, self._room)
        try:
            x = self._encode(features)
        except ColumnsNeeded as new:
            change = change or CatalogueChange()
            change.columns, change.limited_fields = self.catalogue.columns.share_out(new)
        if slots > model.positions and count > model.positions:
            change = change or CatalogueChange()
            change.slots = {model.spec.label: min(slots, count)}
        if change is not None:
            change.time = rules.time if rules else None
            keep = np.frombuffer(b"".join(each.rows for each in named), np.int64).tolist()
            raise CatalogueChangeNeeded(self.check(change, keep))
        for each in named if self.catalogue.arms.implicit else ():
            self.last_named.note(np.frombuffer(each.rows, np.int64), tick, model.rows)
        return x, rows

    def grow_and_prepare(
        self,
        model: Model,
        features: Mapping[str, Any],
        eligible: Any = None,
        slots: int = 1,
        rules: Rules | None = None,
        tick: int = 0,
    ) -> tuple[bytes, bytes | None]:
        """As `prepare`, for a process that shares its catalogue with no other."""
        while True:
            try:
                return self.prepare(model, features, eligible, slots, rules, tick)
            except CatalogueChangeNeeded as needed:
                self.apply([needed.change])

    def grow_and_encode(self, features: Mapping[str, Any], model: Model, slots: int) -> bytes:
        """As `grow_and_prepare`, for a list whose arms were chosen elsewhere."""
        change = CatalogueChange()
        if slots > model.positions:
            check_slots(slots, slots)
            change.slots = {model.spec.label: slots}
        try:
            self._encode(features)
        except ColumnsNeeded as new:
            change.columns, change.limited_fields = self.catalogue.columns.share_out(new)
        if change.slots or change.columns or change.limited_fields:
            self.apply([self.check(change)])
        return self._encode(features)

    def encode_known(self, features: Mapping[str, Any]) -> bytes:
        """Pack a context without growing the catalogue: names that have no column are left out."""
        return self._encoder.encode_known(features)

    def _read_arms(self, eligible: Any, rules: Rules | None) -> tuple[list[NamedArms], int]:
        """Read the eligible arms and then the pinned ones, and count those that could be shown."""
        if rules is None:
            named = read_eligible(self.catalogue, eligible)
            return [named], len(named.rows) // 8 + len(named.new)
        given = [eligible] * (eligible is not None) + [rules.pinned] * bool(rules.pinned)
        lists = [read_eligible(self.catalogue, arms, rules.time) for arms in given]
        is_offered = self.catalogue.live_rows.at(rules.time)
        if eligible is not None:
            rows = np.frombuffer(b"".join(each.rows for each in lists), np.int64)
            is_offered = is_offered[np.unique(rows) if rules.pinned else rows]
        new = {arm for each in lists for arm in each.new}
        return lists, int(np.count_nonzero(is_offered)) + len(new)
