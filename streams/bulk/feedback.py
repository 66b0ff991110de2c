"""Writing many events to the rewards topic, and following the workers' progress through them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice

from evenhand.bandits.errors import Failure
from evenhand.streams.events import Feedback, encode, key_of
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader

_STALL_SECONDS = 120  # long enough for a worker to compile a policy, or to take over from another
_EVENTS_AT_ONCE = 2000


class Stalled(Failure, TimeoutError):
    """The workers made no progress in time."""


def send_events(
    settings: Settings,
    events: Iterator[tuple[int, Feedback]],
    on_stored: Callable[[Sequence[Feedback]], None],
) -> dict[int, int]:
    """Write each event to the partition that comes with it. Return where they end in each."""
    topic, ends = Topics.of(settings.name).rewards, {}
    with closing(connections.producer(settings, linger_ms=20, batch_size=256 << 10)) as producer:
        while batch := list(islice(events, _EVENTS_AT_ONCE)):
            futures = [producer.send(topic, encode(e), key_of(e), partition=p) for p, e in batch]
            # Stop at the first failure: a log's row is lost for good once a later one is learned.
            for (partition, _), future in zip(batch, futures, strict=True):
                ends[partition] = future.get(timeout=60).offset + 1
            on_stored([event for _, event in batch])
    return ends


def wait_until_learned(
    settings: Settings, share_reader: ShareReader, ends: Mapping[int, int]
) -> None:
    """Return once the snapshots cover these offsets of the rewards topic, by partition."""
    if left := wait_for_progress(share_reader, "rewards", ends):
        raise Stalled(
            f"the workers of {settings.name!r} stopped with {left:,} events to go. Those are "
            "in Kafka and will be learned when a worker runs; it is safe to run this again"
        )


def wait_for_progress(share_reader: ShareReader, kind: str, ends: Mapping[int, int]) -> int:
    """Return 0 once the snapshots cover these offsets, or what is left if the workers stall."""
    least, deadline = None, 0.0
    while True:
        read = [getattr(progress, kind) for progress in share_reader.progress()]
        left = sum(max(0, end - (read[number] if read else 0)) for number, end in ends.items())
        if left != least:
            least, deadline = left, time.monotonic() + _STALL_SECONDS
        if not left or time.monotonic() > deadline:
            return left
        share_reader.update(0.2)
