"""Changing a running system's catalogue from outside the workers."""

import time
from contextlib import closing

from evenhand.bandits.catalogue import Change
from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.memory import check_room
from evenhand.streams import cluster
from evenhand.streams.changes import encode_change
from evenhand.streams.limits import memory_limits
from evenhand.streams.overview import Overview
from evenhand.streams.settings import Settings
from evenhand.streams.topics import Topics

_CONFIRM_SECONDS = 30


def announce(settings: Settings, overview: Overview, change: Change) -> int:
    """Write a change, unless the workers lack the memory for it. Return the catalogue's new end."""
    catalogue = overview.catalogue
    for arm in (*change.arms, *change.offer) if catalogue.closed else ():
        if arm not in catalogue.index:
            raise InvalidInput(f"the catalogue is closed, and the workers' `arms` lack {arm!r}")
    while True:
        limits = memory_limits(overview.shares.latest().values(), len(overview.shares))
        end = _propose(settings, overview, check_room(limits, catalogue, change, {}))
        if not catalogue.is_grown_by(change):  # or else another change took the room first
            return end


def _propose(settings: Settings, overview: Overview, change: Change) -> int:
    """Write a change, and read it back in the order that the log gave it."""
    topic = Topics.of(settings.name).catalogue
    with cluster.plain_errors(settings), closing(cluster.producer(settings)) as producer:
        sent = [producer.send(topic, record) for record in encode_change(change)]
        end = max(int(future.get(timeout=_CONFIRM_SECONDS).offset) for future in sent) + 1
        deadline = time.monotonic() + _CONFIRM_SECONDS
        while overview.catalogue_end < end:
            if time.monotonic() > deadline:
                raise Failure(f"Kafka stopped answering while {topic} was being read")
            overview.update(0.1)
    return end


def claim_dataset(settings: Settings, overview: Overview, name: str, fingerprint: str) -> None:
    """Tie the name to a dataset, or raise InvalidInput if it holds another."""
    if overview.catalogue.dataset is None:
        announce(settings, overview, Change(dataset=(name, fingerprint)))
    assert overview.catalogue.dataset is not None
    held_name, held_fingerprint = overview.catalogue.dataset
    if held_fingerprint != fingerprint:
        held = f"{name} read with other options" if held_name == name else held_name
        raise InvalidInput(
            f"the name {settings.name!r} holds the dataset {held}, not this {name}; "
            "use another --name, or run `evenhand reset`"
        )
