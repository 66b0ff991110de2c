"""Erasing a user from the live state and the snapshots."""

import time
from contextlib import closing

from evenhand.bandits.errors import Failure
from evenhand.bandits.inputs.ids import as_id
from evenhand.operations.stored_state import StoredState
from evenhand.operations.topic_reader import open_topics
from evenhand.streams.events import Feedback, encode, key_of, partition_of
from evenhand.streams.kafka import connections
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader
from evenhand.streams.state.snapshots import PRIVATE


def forget(settings: Settings, user: str) -> bool:
    """Return once no live snapshot holds the user's record, and say whether one did."""
    event = Feedback(user=as_id(user, "user"), type="forget")
    with open_topics(settings) as topic_reader:
        home = partition_of(key_of(event), topic_reader.partitions)
        was_known = user in StoredState(topic_reader.snapshot(home, [PRIVATE])).users
        with closing(connections.producer(settings)) as producer:
            sent = producer.send(
                topic_reader.topics.rewards, encode(event), key_of(event), partition=home
            )
            offset = sent.get(timeout=30).offset
        with ShareReader(settings, topic_reader.partitions, streams=()) as share_reader:
            _wait_until_erased(settings, share_reader, home, offset)
    return was_known


def _wait_until_erased(
    settings: Settings, share_reader: ShareReader, home: int, offset: int
) -> None:
    """Wait for the second snapshot that covers `offset`: by then, what came before is deleted."""
    silence = max(settings.patience, 5 * settings.snapshot_interval)
    seen, covered_in, reported_at = None, None, time.monotonic()
    while time.monotonic() - reported_at < silence:
        manifest = share_reader.shares[home].manifest
        if manifest and (manifest.epoch, manifest.number) != seen:
            if manifest.epoch == covered_in:
                return
            seen, reported_at = (manifest.epoch, manifest.number), time.monotonic()
            covered_in = manifest.epoch if manifest.progress.rewards > offset else None
        share_reader.update(0.1)
    raise Failure(
        f"no worker has saved partition {home} for {silence:g} s, so the user may not be erased "
        "yet. The request is in Kafka, and the next worker to run will carry it out"
    )
