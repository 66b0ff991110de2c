"""The shop's traffic, over HTTP and straight through Kafka, in a thread of its own."""

import asyncio
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from aiokafka import TopicPartition

from benchmarks.faults.http_caller import HttpCaller
from benchmarks.faults.ledger import Event, Ledger, OffsetRule
from benchmarks.faults.shop import POLICIES, REWARD_EVENTS, Shop
from benchmarks.system import System
from evenhand.agents.role_process import new_event_loop
from evenhand.streams.events import encode, partition_of
from evenhand.streams.kafka import batch_io

_VISITS, _IN_FLIGHT = 64, 300  # at most, over HTTP and through Kafka
_HEAD_START = 100
_TICK_SECONDS = 0.1


class Shoppers:
    """Leaving the block waits until every request has its answer, and every reward is accepted."""

    def __init__(
        self,
        system: System,
        ports: Callable[[], Sequence[int]],
        partitions: int,
        wait: float,
        http_rate: float,
        kafka_share: float,
    ) -> None:
        self.ledger = Ledger({*POLICIES})
        self.caller = HttpCaller(self.ledger, ports)
        self._system, self._partitions, self._wait = system, partitions, wait
        self._http_rate, self._kafka_share = http_rate, kafka_share
        self.decisions_read = 0  # the effective ones, of all policies
        self._in_flight: set[str] = set()
        self._ending, self._failed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        thread = ThreadPoolExecutor(1)
        self._done = thread.submit(self._run)
        thread.shutdown(wait=False)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._ending.set()
        try:
            if not error:
                self._done.result(timeout=180)
        finally:
            self._failed.set()

    def check(self) -> None:
        """Raise whatever has stopped the traffic."""
        if self._done.done():
            self._done.result()

    def _run(self) -> None:
        async def until_failed() -> None:
            traffic = asyncio.create_task(self._traffic())
            while not traffic.done() and not self._failed.is_set():
                await asyncio.wait([traffic], timeout=0.5)
            if traffic.done():
                traffic.result()

        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(until_failed())

    async def _traffic(self) -> None:
        async with (
            self.caller,
            batch_io.BatchWriter(self._system.settings) as self._writer,
            asyncio.TaskGroup() as tasks,
        ):
            changes = Shop("arms").arm_changes()
            await self.caller.post("arms", next(changes))
            for number in range(_VISITS):
                tasks.create_task(self._visit(f"http{number}"))
            shop = Shop("kafka")
            tasks.create_task(self._send_contexts(shop))
            tasks.create_task(self._reward_decisions(shop))
            while not self._ending.is_set():
                await self.caller.post("arms", next(changes))
                self.ledger.counts["changes to the arms"] += 1
                await asyncio.sleep(0.5)

    async def _visit(self, seed: str) -> None:
        shop, draws = Shop(seed), random.Random(seed)
        while not self._ending.is_set():
            await asyncio.sleep(draws.uniform(0, 2 * _VISITS / self._http_rate))
            context, asked_at = shop.context(draws.choice([*POLICIES])), time.monotonic()
            answer = await self.caller.decide(context)
            if answer and draws.random() < 0.05:  # as if the response had been lost
                answer = await self.caller.decide(context)
                self.ledger.counts["retries answered" if answer else "retries that fell back"] += 1
            for event in shop.rewards(answer) if answer else ():
                id_alone_until = asked_at + self._wait / 2 if draws.random() < 0.3 else 0.0
                await self.caller.reward(event, REWARD_EVENTS[event["event"]], id_alone_until)

    async def _send_contexts(self, shop: Shop) -> None:
        """Keep to a share of all decisions, so that a slow machine gets the same mix."""
        sent = 0
        while not self._ending.is_set():
            due = int(self.decisions_read * self._kafka_share) + _HEAD_START - sent
            room = min(due, _IN_FLIGHT - len(self._in_flight))
            contexts = [shop.context("collaborative") for _ in range(room)]
            self._in_flight.update(context["id"] for context in contexts)
            sent += len(contexts)
            await self._write("contexts", contexts)
            await asyncio.sleep(_TICK_SECONDS)

    async def _reward_decisions(self, shop: Shop) -> None:
        rule, topic = OffsetRule(), self._system.topics.decisions
        async with batch_io.reader(self._system.settings) as reader:
            reader.assign([TopicPartition(topic, number) for number in range(self._partitions)])
            while self._in_flight or not self._ending.is_set():
                rewards: list[Event] = []
                for records in (await reader.getmany(timeout_ms=500)).values():
                    for decision in filter(None, map(rule.effective, records)):
                        self.decisions_read += 1
                        if decision.id in self._in_flight:
                            self._in_flight.remove(decision.id)
                            self.ledger.note_answer(answer := decision.as_answered())
                            self.ledger.counts["answers through Kafka"] += 1
                            rewards += shop.rewards(answer)
                await self._write("rewards", rewards)
                for event in rewards:
                    self.ledger.note_reward(event, REWARD_EVENTS[event["event"]])
                await asyncio.sleep(_TICK_SECONDS)

    async def _write(self, kind: str, events: Iterable[Event]) -> None:
        async def write(partition: int, messages: list[batch_io.Message]) -> None:
            while True:
                try:
                    await self._writer.write(topic, partition, messages)
                    return
                except batch_io.TRANSIENT:  # some may have been stored, and so come twice
                    await asyncio.sleep(0.5)

        topic, batches = getattr(self._system.topics, kind), defaultdict(list)
        for event in events:
            key = event["user"].encode()
            batches[partition_of(key, self._partitions)].append((key, encode(event)))
        await asyncio.gather(*(write(*batch) for batch in batches.items()))
