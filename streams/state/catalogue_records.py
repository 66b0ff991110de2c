"""The catalogue's changes as records of its topic."""

import logging

import msgspec
from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import CatalogueChange
from evenhand.bandits.errors import InvalidInput

log = logging.getLogger(__name__)

_RECORD_BYTES = 900_000


def encode_change(change: CatalogueChange) -> list[bytes]:
    """Return one record, or several if one would be too large for the broker."""
    record = msgspec.json.encode(change)
    if len(record) <= _RECORD_BYTES:
        return [record]
    # Arms go before their features, which need them.
    for field in ("arm_features", "offer", "arms", "columns"):
        held = getattr(change, field)
        if len(held) > 1 or (
            held
            and field == "arm_features"
            and change != CatalogueChange(arm_features=held, within=change.within)
        ):
            items, kind = list(held.items() if field == "arm_features" else held), type(held)
            first = replace(change, **{field: kind(items[: len(items) // 2])})
            rest = replace(
                CatalogueChange(within=change.within), **{field: kind(items[len(items) // 2 :])}
            )
            return encode_change(first) + encode_change(rest)
    raise InvalidInput(f"these arms take {len(record):,} bytes, too many for one record", "arms")


def decode_change(value: bytes | None) -> CatalogueChange:
    """Read a record. Every reader skips the same stray ones, so all still number the arms alike."""
    try:
        return msgspec.json.decode(value or b"{}", type=CatalogueChange)
    except (ValueError, RecursionError) as error:
        log.warning("skipping a record of the catalogue that evenhand did not write: %s", error)
        return CatalogueChange()
