"""Changing a running system's catalogue from outside the workers."""

import time
from collections.abc import Collection
from contextlib import closing
from functools import partial

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.eviction import LastNamed, make_room
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.state.memory_limit import check_memory
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_records import encode_change
from evenhand.streams.state.share_reader import ShareReader
from evenhand.streams.state.worker_limits import memory_limits

_CONFIRM_SECONDS = 30


def publish_change(
    settings: Settings,
    share_reader: ShareReader,
    change: CatalogueChange,
    keep: Collection[int] = (),
) -> int:
    """Write a change, unless the workers lack the memory for it. Return the catalogue's new end.

    The arms in the rows of `keep` do not make room for it.
    """
    catalogue, shares = share_reader.catalogue, share_reader.shares
    catalogue.check_open((*change.arms, *change.offer))
    while True:
        named = partial(LastNamed, shares.last_named())
        with_room = make_room(catalogue, change, shares.traffic_clock(), time.time, named, keep)
        limits, skipped = memory_limits(shares.latest().values(), len(shares)), catalogue.skipped
        end = _propose(settings, share_reader, check_memory(limits, catalogue, with_room, {}))
        if catalogue.skipped == skipped:  # or else another change may have taken the room first
            return end


def _propose(settings: Settings, share_reader: ShareReader, change: CatalogueChange) -> int:
    """Write a change, and read it back in the order that the log gave it."""
    topic = Topics.of(settings.name).catalogue
    with connections.plain_errors(settings), closing(connections.producer(settings)) as producer:
        sent = [producer.send(topic, record) for record in encode_change(change)]
        end = max(int(future.get(timeout=_CONFIRM_SECONDS).offset) for future in sent) + 1
        deadline = time.monotonic() + _CONFIRM_SECONDS
        while share_reader.catalogue_end < end:
            if time.monotonic() > deadline:
                raise Failure(f"Kafka stopped answering while {topic} was being read")
            share_reader.update(0.1)
    return end


def claim_dataset(
    settings: Settings, share_reader: ShareReader, name: str, fingerprint: str
) -> None:
    """Tie the name to a dataset, or raise InvalidInput if it holds another."""
    if share_reader.catalogue.dataset is None:
        publish_change(settings, share_reader, CatalogueChange(dataset=(name, fingerprint)))
    assert share_reader.catalogue.dataset is not None
    held_name, held_fingerprint = share_reader.catalogue.dataset
    if held_fingerprint != fingerprint:
        held = f"{name} with other options or another seed" if held_name == name else held_name
        raise InvalidInput(
            f"the name {settings.name!r} holds the dataset {held}, not this {name}; "
            "use another --name, or run `evenhand reset`"
        )
