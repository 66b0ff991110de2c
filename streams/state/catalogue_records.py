"""The catalogue's changes as records of its topic."""

import logging
from itertools import chain

import msgspec
from msgspec.structs import replace

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput

log = logging.getLogger(__name__)

_RECORD_BYTES = 900_000
_ARM_LISTS = ("delete", "arms", "offer", "retire")
_ARM_MAPPINGS = ("arm_features", "attributes", "lifetimes", "factors")


def encode_change(change: CatalogueChange) -> list[bytes]:
    """Return one record, or several if one would be too large. Each arm is whole in one."""
    record = msgspec.json.encode(change)
    if len(record) <= _RECORD_BYTES:
        return [record]
    arms = list(dict.fromkeys(chain(*(getattr(change, f) for f in _ARM_LISTS + _ARM_MAPPINGS))))
    if len(arms) < 2:
        raise InvalidInput(
            f"these arms take {len(record):,} bytes, too many for one record", "arms"
        )
    middle = len(arms) // 2
    rest = CatalogueChange(within=change.within, time=change.time, history=change.history)
    first = _with_arms(change, change, set(arms[:middle]))
    rest = _with_arms(rest, change, set(arms[middle:]))
    # Room is made only as it is needed, so the last arms to be added are those that need it.
    cut = max(0, len(change.evict) - len(rest.arms) - len(rest.offer))
    first.evict, rest.evict = change.evict[:cut], change.evict[cut:]
    first.load, rest.load = None, change.load  # which needs all the rest
    return encode_change(first) + encode_change(rest)


def decode_change(value: bytes | None) -> CatalogueChange:
    """Read a record. Every reader skips the same stray ones, so all still number the arms alike."""
    try:
        return msgspec.json.decode(value or b"{}", type=CatalogueChange)
    except (ValueError, RecursionError) as error:
        log.warning("skipping a record of the catalogue that evenhand did not write: %s", error)
        return CatalogueChange()


def _with_arms(base: CatalogueChange, whole: CatalogueChange, arms: set[str]) -> CatalogueChange:
    lists = {field: [arm for arm in getattr(whole, field) if arm in arms] for field in _ARM_LISTS}
    mappings = {
        field: {arm: held for arm, held in getattr(whole, field).items() if arm in arms}
        for field in _ARM_MAPPINGS
    }
    return replace(base, **lists, **mappings)
