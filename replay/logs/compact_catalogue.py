"""The arms on offer at one point of a compact log, and which of them a round could have had."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.arm_table import ArmTable
from evenhand.bandits.catalogue.attribute_index import AttributeIndex
from evenhand.bandits.inputs.attributes import Attributes
from evenhand.bandits.inputs.rules import parse_rules

ArmFeatures = dict[str, dict[str, Any]]


class ArmLine(msgspec.Struct, tag_field="type", tag="arm", omit_defaults=True):
    """An arm is on offer from here on. This replaces all that an earlier line said of it."""

    id: str
    position: int  # candidates are listed in this order
    features: dict[str, Any] = {}
    attributes: Attributes = {}  # what `where` compares
    published: float | None = None
    expires: float | None = None


class RemovalLine(msgspec.Struct, tag_field="type", tag="removal"):
    """An arm is no longer on offer."""

    id: str


class Narrowing(msgspec.Struct, omit_defaults=True):
    """What kept arms on offer from being a round's candidates."""

    as_of: float | None = None  # when lifetimes were judged
    where: dict[str, Any] = {}  # as a request gives it
    exclude: list[str] = []
    blocked: list[str] = []  # by the user's own history


class _OrderedArms:
    """The arms as arrays. They are made again after any change."""

    def __init__(self, arms: Sequence[ArmLine]) -> None:
        self.table = table = ArmTable()
        table.ids = [arm.id for arm in arms]
        table.row_of = dict(zip(table.ids, range(len(arms)), strict=True))
        table.attributes.update((arm.id, arm.attributes) for arm in arms if arm.attributes)
        self.index = AttributeIndex(table)
        self.ids = np.array(table.ids, object)
        # None becomes NaN, with which every comparison is false.
        self.published = np.array([arm.published for arm in arms], float)
        self.expires = np.array([arm.expires for arm in arms], float)

    def allowed(self, narrowing: Narrowing, pinned: Sequence[str]) -> NDArray[np.bool_]:
        row_of, time = self.table.row_of, narrowing.as_of
        allowed = np.ones(len(row_of), np.bool_)
        if time is not None:
            allowed &= ~((time < self.published) | (self.expires <= time))
        if narrowing.where and (rules := parse_rules(narrowing.where)):
            allowed &= self.index.matches(rules.where)
        if ruled_out := [*narrowing.exclude, *narrowing.blocked, *pinned]:
            allowed[[row_of[arm] for arm in ruled_out if arm in row_of]] = False
        return allowed


class CompactCatalogue:
    """While nothing changes, each round is given the same list and the same dict as the last."""

    def __init__(self) -> None:
        self._arms: dict[str, ArmLine] = {}
        self._features: ArmFeatures = {}
        self._ordered: _OrderedArms | None = None
        self._candidates: tuple[bytes, list[str]] = b"", []
        self._described: tuple[Any, ArmFeatures] = None, {}

    def apply(self, line: ArmLine | RemovalLine) -> bool:
        """Take in a line, and say whether it changed anything."""
        arm = line if isinstance(line, ArmLine) else None
        if self._arms.get(line.id) == arm:
            return False
        self._arms.pop(line.id, None)
        self._features.pop(line.id, None)
        if arm:
            self._arms[arm.id] = arm
            self._features |= {arm.id: arm.features} if arm.features else {}
        self._ordered, self._candidates, self._described = None, (b"", []), (None, {})
        return True

    def candidates(self, narrowing: Narrowing, pinned: Sequence[str]) -> list[str]:
        if self._ordered is None:
            self._ordered = _OrderedArms(sorted(self._arms.values(), key=lambda arm: arm.position))
        is_narrowed = narrowing.where or narrowing.exclude or narrowing.blocked or pinned
        if narrowing.as_of is None and not is_narrowed:
            return self._ordered.table.ids
        allowed = self._ordered.allowed(narrowing, pinned)
        if (key := allowed.tobytes()) != self._candidates[0]:
            self._candidates = key, self._ordered.ids[allowed].tolist()
        return self._candidates[1]

    def features(self, eligible: list[str], pinned: list[str]) -> ArmFeatures:
        """Return the features of those of these arms that have any."""
        if (held := self._features) and (eligible, pinned) != self._described[0]:
            described = {arm: held[arm] for arm in eligible + pinned if arm in held}
            self._described = (eligible, pinned), described
        return self._described[1]
