"""Kafka's log as lists, so that a worker can be crashed at any chosen write."""

import asyncio
import json
import math
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

from evenhand.agents.worker import takeover
from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.partition_task import PartitionTask, Watermark
from evenhand.bandits.policies.spec import parse_specs
from evenhand.operations.audit import checks
from evenhand.operations.topic_reader import TopicReader
from evenhand.streams.client.direct import DirectRequest
from evenhand.streams.events import decode_context, partition_of
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.role import FetchedBatch
from evenhand.streams.kafka.topics import Topics

MAX_RECORD_BYTES = 1_000_000  # a little under the broker's default


class Crash(Exception):
    pass


class MemoryLog:
    """Stands in for the writer and the readers. Write number n crashes if `crashes` holds n."""

    def __init__(self, monkeypatch, crashes=None, partitions=1):
        self.time = 1_000_000
        self.writes = 0
        self.crashes = crashes or {}  # the share of the write's records that reach the log
        self.partitions = partitions
        self.records = defaultdict(list)
        self.ends = defaultdict(int)
        self.appended = asyncio.Event()
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(batch_io, "read_to_end", self.read_to_end)

    def now(self):
        return self.time

    def append(self, topic, partition, key, value, headers=()):
        assert len(key or b"") + len(value or b"") <= MAX_RECORD_BYTES, f"too large for {topic}"
        place = topic, partition
        record = SimpleNamespace(
            offset=self.ends[place], timestamp=self.time, key=key, value=value, headers=headers
        )
        self.records[place].append(record)
        self.ends[place] += 1
        self.appended.set()

    def send(self, kind, partition=None, headers=(), **event):
        """Append an event, by default to its user's partition."""
        if partition is None:
            key = str(event.get("user") or event.get("id")).encode()
            partition = partition_of(key, self.partitions)
        value = json.dumps(event, separators=(",", ":"), ensure_ascii=False, default=list).encode()
        self.append(f"t.{kind}", partition, None, value, list(headers))

    def events(self, kind):
        places = [(f"t.{kind}", number) for number in range(self.partitions)]
        return [json.loads(record.value) for place in places for record in self.records[place]]

    def compact(self, topic, partition=0):
        records = self.records[topic, partition]
        latest = {record.key: record for record in records}
        records[:] = [r for r in records if r is latest[r.key] and (r.value or r is records[-1])]

    def audit(self, settings):
        topic_reader = MemoryArchive(self, settings)
        self._monkeypatch.setattr(checks, "open_topics", lambda _: nullcontext(topic_reader))
        return checks.audit(settings)

    async def write(self, topic, partition, messages, headers=()):
        messages = list(messages)
        if not messages:
            return []
        await asyncio.sleep(0)  # others may write first
        share, offset = self.crashes.get(self.writes), self.ends[topic, partition]
        self.writes += 1
        kept = messages if share is None else messages[: round(share * len(messages))]
        for message, own in zip(kept, headers or [()] * len(messages), strict=False):
            self.append(topic, partition, *message, own)
        if share is not None:
            raise Crash
        return [batch_io.AppendedBatch(offset, len(messages), self.time)]

    async def read_to_end(self, settings, topic, partition, start=0):
        for record in list(self.records[topic, partition]):
            if record.offset >= start:
                yield record

    async def beginning_offsets(self, places):
        return dict.fromkeys(places, 0)

    async def end_offsets(self, places):
        return {place: self.ends[tuple(place)] for place in places}


class MemoryConsumer:
    def __init__(self, log):
        self._log, self._paused = log, set()
        self.beginning_offsets, self.end_offsets = log.beginning_offsets, log.end_offsets

    def assign(self, places):
        self._positions = dict.fromkeys(places, 0)

    def pause(self, place):
        self._paused.add(place)

    def resume(self, place):
        self._paused.discard(place)

    def seek(self, place, offset):
        self._positions[place] = offset

    async def position(self, place):
        return self._positions[place]

    async def getmany(self, timeout_ms):
        log = self._log
        starts = {p: start for p, start in self._positions.items() if p not in self._paused}
        while (ends := await log.end_offsets(starts)) == starts:
            log.appended.clear()
            await log.appended.wait()
        self._positions |= ends
        return {p: [r for r in log.records[p] if r.offset >= start] for p, start in starts.items()}


class MemoryArchive(TopicReader):
    def __init__(self, log, settings):
        self.settings, self.topics, self.partitions = settings, Topics.of("t"), log.partitions
        self._log, self._rejected, self._rejected_ends = log, defaultdict(dict), {}

    def spans(self, kind):
        return [range(self._log.ends[f"t.{kind}", n]) for n in range(self.partitions)]

    def records(self, kind, number, start=0, stop=None):
        stop = self._log.ends[f"t.{kind}", number] if stop is None else stop
        return (r for r in self._log.records[f"t.{kind}", number] if start <= r.offset < stop)


class MemoryWorker:
    """A worker's real catalogue, shares, processors and checkpoints, moved on step by step."""

    def __init__(self, log, settings, numbers=(0,)):
        self.log, self.settings, self.numbers = log, settings, numbers
        self.specs = parse_specs(settings.policy)
        self.replica = ModelReplica(settings, self.specs, log.partitions, log)
        self.tasks, self.replies, self._following = {}, [], None

    @property
    def processor(self):
        return self.tasks[self.numbers[0]].processor

    async def start(self):
        log, settings, replica = self.log, self.settings, self.replica
        await replica.start(consumer := MemoryConsumer(log))
        self._following = asyncio.create_task(replica.follow(consumer))
        replica.assigned, owner = self.numbers, f"worker-{self.numbers[0]}"
        for number in self.numbers:
            restored = await takeover.claim(settings, log, log, number, False)
            await replica.catch_up(restored.catalogue_end)
            processor = takeover.make_processor(
                restored, replica.registry, self.specs, settings, owner
            )
            self.tasks[number] = PartitionTask(
                restored, processor, replica, log, settings, self.replies.extend
            )
        await self.save()
        return self

    def kill(self):
        if self._following:
            self._following.cancel()

    async def read(self, kind, count=10**9):
        async def take(task):
            place, start = task.places[kind], getattr(task.processor.progress, kind)
            records = self.log.records[tuple(place)][start : start + count]
            await task.process({place: FetchedBatch(start, start + len(records), records)})

        steps = [asyncio.create_task(take(task)) for task in self.tasks.values()]
        try:
            await asyncio.gather(*steps)
        finally:  # a crash in one partition ends the others too
            for step in steps:
                step.cancel()

    async def ask(self, *contexts):
        """Hand contexts to the first partition directly, and return the replies."""
        loop, values = asyncio.get_running_loop(), [json.dumps(c).encode() for c in contexts]
        requests = [
            DirectRequest(decode_context(v), v, (), 0, 0, math.inf, loop.create_future())
            for v in values
        ]
        for request in requests:
            request.timestamp = self.log.time
        await self.tasks[self.numbers[0]].decide_directly(requests)
        return [dict(self.replies).get(request) for request in requests]

    async def drain(self, horizon=None):
        """Read everything, and expire what is due."""
        for task in self.tasks.values():
            ends = [self.log.ends[tuple(place)] for place in task.places.values()]
            now = self.log.time
            times, log_end = (now, now if horizon is None else horizon, 0), self.log.ends[task.log]
            task.add_watermark(Watermark(*ends, *times, log_end))
        await self.read("contexts")
        await self.read("rewards")

    async def save(self):
        for task in self.tasks.values():
            task.save()
            await task.finish_saving()

    async def merge(self):
        await asyncio.sleep(0)  # for `follow` to read the shares
        await self.replica.catch_up()
        self.replica.merge(self.tasks)
