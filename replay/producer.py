"""The replay producer: a dataset as live traffic, with a bound on what is in flight."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import msgspec
from kafka import KafkaConsumer

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.replay.contexts import ContextRecord
from evenhand.replay.experiment import Experiment
from evenhand.streams.events import Rejection
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.share_reader import ShareReader

ENDLESS = 2**62
_TICK_SECONDS = 0.25
_BURST = 256  # contexts between looks at the rewards, so that every role has work at once


@dataclass(frozen=True)
class TrafficConfig:
    """Whom to send to, and how fast. `rate` and `in_flight` count contexts, of all policies."""

    labels: Sequence[str]
    experiment: Experiment
    seed: int = 0
    rate: float | None = None
    in_flight: int = 1024


class _EventId(msgspec.Struct, gc=False):
    id: str


_decode_id = msgspec.json.Decoder(_EventId).decode


class ReplayProducer:
    """In flight is what was sent and not yet answered, rejected or past the workers' wait."""

    def __init__(
        self,
        settings: Settings,
        share_reader: ShareReader,
        contexts: Iterator[ContextRecord],
        traffic: TrafficConfig,
    ):
        self.sent = self.rejected = 0
        self.first_rejection = ""
        self.started = self.last_answer = time.monotonic()
        self._settings, self._share_reader = settings, share_reader
        self._contexts, self._traffic = contexts, traffic
        self._topics = Topics.of(settings.name)
        self._in_flight: dict[str, float] = {}  # when each id was sent, oldest first
        self._ticked_at = 0.0

    def rate(self) -> float:
        """Return the rounds per second, over all policies."""
        return (self.sent - len(self._in_flight)) / max(1e-3, self.last_answer - self.started)

    def run(self, tick: Callable[[], None]) -> None:
        """Send every round, and return once the shares count them all. `tick` is called often."""
        settings, traffic = self._settings, self._traffic
        total, topic = traffic.experiment.rounds * len(traffic.labels), self._topics.contexts
        with (
            connections.plain_errors(settings),
            closing(connections.consumer(settings, fetch_max_wait_ms=20)) as consumer,
            closing(connections.producer(settings, batch_size=128 << 10, linger_ms=1)) as producer,
        ):
            self._listen_from_now(consumer)
            self.started = time.monotonic()
            while self.sent < total or self._in_flight:
                now = time.monotonic()
                room = min(total - self.sent, traffic.in_flight - len(self._in_flight), _BURST)
                if traffic.rate:
                    room = min(room, int((now - self.started) * traffic.rate) + 1 - self.sent)
                for id, key, partition, value, headers in islice(self._contexts, max(0, room)):
                    last = producer.send(topic, value, key, headers, partition)
                    self._in_flight[id] = now
                    self.sent += 1
                if last.failed():
                    raise Failure(f"Kafka did not take a context: {last.exception}")
                self._poll(consumer, 0 if room == _BURST else 5)
                self._tick(tick)
            producer.flush()
            self._wait_for_shares(consumer, tick)

    def _listen_from_now(self, consumer: KafkaConsumer) -> None:
        spans = connections.bounds(consumer, self._topics.rewards)
        spans |= connections.bounds(consumer, self._topics.rejected)
        consumer.assign(list(spans))
        for place, span in spans.items():
            consumer.seek(place, span.stop)

    def _poll(self, consumer: KafkaConsumer, timeout_ms: int) -> None:
        for place, records in consumer.poll(timeout_ms=timeout_ms).items():
            handle = self._on_rejection if place.topic == self._topics.rejected else self._on_reward
            for record in records:
                try:
                    handle(record.value or b"")
                except ValueError:
                    continue  # someone else's
            self.last_answer = time.monotonic()

    def _on_reward(self, value: bytes) -> None:
        self._in_flight.pop(_decode_id(value).id, None)

    def _on_rejection(self, value: bytes) -> None:
        rejection = msgspec.json.decode(value, type=Rejection)
        if self._in_flight.pop(_decode_id(rejection.event or "").id, None) is not None:
            self.rejected += 1
            self.first_rejection = self.first_rejection or rejection.reason

    def _tick(self, tick: Callable[[], None]) -> None:
        now = time.monotonic()
        if self.rejected == self.sent and not self._in_flight:
            raise InvalidInput(f"the workers rejected every context: {self.first_rejection}")
        if now - self._ticked_at < _TICK_SECONDS:
            return
        self._ticked_at = now
        self._share_reader.update()
        # While the workers are away nothing expires, and sending more would only pile up.
        if self._share_reader.is_live():
            sent_by = now - self._wait_ms() / 1000
            while self._in_flight and next(iter(self._in_flight.values())) < sent_by:
                del self._in_flight[next(iter(self._in_flight))]
                self.last_answer = now
        tick()

    def _wait_ms(self) -> int:
        return max(
            each.config.join_configs[-1][1].wait for each in self._share_reader.shares.complete()
        )

    def _wait_for_shares(self, reader: KafkaConsumer, tick: Callable[[], None]) -> None:
        ends = [span.stop for span in connections.bounds(reader, self._topics.contexts).values()]
        share_reader, deadline = self._share_reader, None
        while True:
            share_reader.update(0.05)
            self._tick(tick)
            manifests, progress = share_reader.shares.complete(), share_reader.progress()
            if any(each.contexts < end for each, end in zip(progress, ends, strict=True)):
                continue
            # Other traffic under the same name may never let the counts come to rest.
            latest = max(manifest.time for manifest in manifests)
            deadline = deadline or latest + self._wait_ms() + 10_000
            is_at_rest = share_reader.is_exact() and not any(
                m.stats.open_decisions for m in manifests
            )
            if is_at_rest or all(each.horizon > deadline for each in progress):
                return
