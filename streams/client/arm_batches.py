"""Checking all of a call's arms, and cutting them into events that a worker can take whole."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Raw

from evenhand.bandits.catalogue.change import as_objects, offering
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_ids
from evenhand.bandits.inputs.plain import plain_row
from evenhand.streams.client.encoding import as_json
from evenhand.streams.events import MAX_EVENT_BYTES, ArmEvent, Feedback, encode

_BATCH_BYTES = MAX_EVENT_BYTES // 2
_MAX_ARM_BYTES = MAX_EVENT_BYTES - 100  # the rest is for the event around it
# An event's change must fit in one record of the catalogue, which may be this much larger.
_CHANGE_RATIO = 4


class ArmBatch(NamedTuple):
    event: bytes
    arms: int


def arm_batches(
    kind: ArmEvent, arms: Any, published: Any = None, expires: Any = None
) -> list[ArmBatch]:
    """Take what `Recommender`'s method of this name takes. One bad arm raises InvalidInput."""
    if kind == "add_arms":
        items = (_describe(arm, published, expires) for arm in as_objects(arms))
    else:
        items = ((item, len(item)) for item in map(encode, as_ids(arms, "arms")))
    return [ArmBatch(encode(Feedback(type=kind, arms=each)), len(each)) for each in _cut(items)]


def _describe(arm: Mapping[str, Any], published: Any, expires: Any) -> tuple[bytes, int]:
    """Return an arm as JSON, and how much of a batch it takes up."""
    change = offering([arm], published, expires)
    [id] = change.offer
    start, end = change.lifetimes.get(id, (None, None))
    item = as_json(id=id, features=plain_row(arm.get("features")), published=start, expires=end)
    if len(item) > _MAX_ARM_BYTES:
        raise InvalidInput(f"the arm {id!r} has {len(item):,} bytes; the limit is 256 KiB", "size")
    return item, max(len(item), len(encode(change)) // _CHANGE_RATIO)


def _cut(items: Iterable[tuple[bytes, int]]) -> list[list[Raw]]:
    batches: list[list[Raw]] = []
    room = 0
    for item, size in items:
        if size >= room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(Raw(item))
        room -= size + 1
    return batches
