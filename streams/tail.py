"""A thread that keeps `Recent` up to date for `Client`, and wakes those who wait on it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.streams import cluster
from evenhand.streams.deadline import SHED
from evenhand.streams.recent import Recent, Unavailable, refusal, rewound
from evenhand.streams.settings import Settings
from evenhand.streams.terms import TermsWatch
from evenhand.streams.topics import Topics

RECONNECT = {"reconnect_backoff_max_ms": 1000}  # the default outlasts a broker's restart by far


class Tail:
    """Hold `news` while you look at `recent`."""

    def __init__(self, settings: Settings, tick: Callable[[], None]) -> None:
        """Read what is recent before returning. `tick` is called a few times a second."""
        self.recent, self.news = Recent(settings, rewards=True), threading.Condition()
        self._settings, self._tick = settings, tick
        self._rejected = Topics.of(settings.name).rejected
        self._watched: dict[int, tuple[bytes, list[InvalidInput]]] = {}  # by thread
        self._failure: Exception | None = None
        self._probing = threading.Lock()
        self._terms = TermsWatch(settings, self.recent.adopt)  # first: the wait says where to start
        self._positions = {
            TopicPartition(*place): start
            for place, start in self.recent.starts(time.time()).items()
        }
        self._places = [place for place in self._positions if place.topic != self._rejected]
        # A broker answers one request of a connection at a time, and the reader's is a long poll.
        self._reader = cluster.consumer(settings, **RECONNECT)
        self._prober = cluster.consumer(settings, **RECONNECT)
        ends = self._prober.end_offsets(self._places)
        self._reader.assign(list(self._positions))
        for place, start in self._positions.items():
            self._reader.seek(place, start)
        self._thread = threading.Thread(target=self._follow, name="evenhand", daemon=True)
        self._thread.start()
        while not self._has_read(ends):
            if not self._advances():
                self.close()
                raise self._silence()

    def close(self) -> None:
        with self.news:
            self._failure = Failure("the client is closed")
            self.news.notify_all()
        self._terms.close()
        self._thread.join(1)
        self._prober.close(timeout_ms=500)

    def wait_for(self, condition: Callable[[], Any], deadline: float) -> bool:
        """Say whether the condition came true in time. Deadlines are on the monotonic clock."""
        with self.news:
            met = self.news.wait_for(
                lambda: self._failure or condition(), deadline - time.monotonic()
            )
        self.check()
        return bool(met)

    def check(self) -> None:
        """Raise what stopped the reading, if anything has."""
        if self._failure:
            raise Failure(str(self._failure)) from self._failure

    def catch_up(self, deadline: float) -> None:
        """Return once all that Kafka holds now has been read, or raise Unavailable."""
        self.check()
        if not self._probing.acquire(timeout=max(0, deadline - time.monotonic())):
            raise self._silence()
        try:
            left = max(1, int(1000 * (deadline - time.monotonic())))
            ends = self._prober.end_offsets(self._places, timeout_ms=left)
        except KafkaError:
            raise self._silence() from None
        finally:
            self._probing.release()
        if not self.wait_for(lambda: self._has_read(ends), deadline):
            raise self._silence()

    @contextmanager
    def refusals(self, event: bytes) -> Iterator[list[InvalidInput]]:
        """Give a list that gains the reason, should a worker reject this event."""
        thread, reasons = threading.get_ident(), list[InvalidInput]()
        with self.news:
            self._watched[thread] = event, reasons
        try:
            yield reasons
        finally:
            with self.news:
                del self._watched[thread]

    def _has_read(self, ends: dict[TopicPartition, int]) -> bool:
        return all(self._positions[place] >= end for place, end in ends.items())

    def _advances(self) -> bool:
        """Wait for the reader to move. The first read takes as long as it needs, if it does."""
        before = dict(self._positions)
        deadline = time.monotonic() + max(10, self._settings.patience)
        return self.wait_for(lambda: self._positions != before, deadline)

    def _silence(self) -> Unavailable:
        return Unavailable(f"Kafka at {self._settings.broker} did not answer in time")

    def _follow(self) -> None:
        try:
            while not self._failure:
                self._take(self._reader.poll(timeout_ms=200, max_records=1000))
                self._tick()
        except Exception as error:  # raised again in whoever calls next
            with self.news:
                self._failure = self._failure or error
                self.news.notify_all()
        finally:
            self._reader.close(timeout_ms=500)

    def _take(self, batches: dict[TopicPartition, list[Any]]) -> None:
        # A transaction's markers move a position without giving a record.
        moved = {p: r[-1].offset + 1 for p, r in batches.items()} or {
            place: self._reader.position(place, timeout_ms=0) for place in self._places
        }
        with self.news:
            for place, records in batches.items():
                for record in records:
                    if place.topic != self._rejected:
                        self.recent.take(record)
                    elif self._watched:
                        self._refuse(*refusal(record))
            for place, position in moved.items():
                if position is not None:
                    if position < self._positions[place]:
                        raise rewound(place.topic)
                    self._positions[place] = position
            self.recent.expire(time.time())
            self.news.notify_all()

    def _refuse(self, event: bytes, reason: InvalidInput) -> None:
        for watched, reasons in self._watched.values():
            if watched == event and reason.field != SHED:  # that one times out
                reasons.append(reason)
