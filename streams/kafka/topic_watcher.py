"""Noticing, while a role runs, that Kafka is away or that one of the name's topics was deleted.

Kafka's clients retry both for ever, and take a topic that was made again for the old one. Only the
topic's id in the metadata tells them apart.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, suppress

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from evenhand.bandits.errors import StateMismatch
from evenhand.streams.kafka.connections import connection, plain_errors
from evenhand.streams.kafka.errors import NotRetriable
from evenhand.streams.kafka.topics import Topics, deleted_topics, topic_ids
from evenhand.streams.settings import Settings

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 5
_CONFIRMATIONS = 4  # one broker of a cluster may be slow to hear of a new topic


class TopicWatcher:
    """Compares the topics with those that there were when it was made."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, Topics.of(settings.name)
        with plain_errors(settings):
            self._admin = KafkaAdminClient(
                **connection(settings),
                request_timeout_ms=1000 * _ANSWER_SECONDS,
                reconnect_backoff_max_ms=1000,
            )
            self._ids = topic_ids(self._admin, self._topics)
        self._seen_at = time.monotonic()
        self._stopped = threading.Event()

    def is_ready(self) -> bool:
        """Say whether Kafka has lately shown that it holds all the topics."""
        return time.monotonic() - self._seen_at < _ANSWER_SECONDS

    def stop(self) -> None:
        self._stopped.set()

    def run(self, on_loss: Callable[[StateMismatch], object]) -> None:
        """Block until stopped, or until a topic is lost."""
        misses = 0
        for ids in self._answers():
            replaced = [t for t, id in ids.items() if self._ids.setdefault(t, id) != id]
            missing = [topic for topic in self._topics if topic not in ids]
            self._seen_at = -math.inf if replaced or missing else time.monotonic()
            misses = misses + 1 if missing else 0
            if replaced or misses == _CONFIRMATIONS:
                on_loss(deleted_topics(self._settings.name, [*replaced, *missing]))
                return

    def _answers(self) -> Iterator[dict[str, str]]:
        with closing(self._admin):
            while not self._stopped.wait(_POLL_SECONDS):
                try:
                    yield topic_ids(self._admin, self._topics)
                except (KafkaError, NotRetriable, OSError):
                    self._seen_at = -math.inf


@asynccontextmanager
async def watching_topics(settings: Settings) -> AsyncIterator[TopicWatcher]:
    """If a topic is lost, cancel the block wherever it waits, and raise StateMismatch."""
    watcher, loop = TopicWatcher(settings), asyncio.get_running_loop()
    losses: list[StateMismatch] = []

    def interrupt(loss: StateMismatch) -> None:
        if is_inside:
            losses.append(loss)
            block.reschedule(loop.time())

    def report(loss: StateMismatch) -> None:
        with suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(interrupt, loss)

    is_inside = True
    try:
        async with asyncio.timeout(None) as block:
            threading.Thread(target=watcher.run, args=[report], daemon=True).start()
            yield watcher
    except TimeoutError:
        if not losses:
            raise
    finally:
        is_inside = False
        watcher.stop()
    if losses:
        raise losses[0]
