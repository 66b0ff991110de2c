"""Kafka's log as lists, so that a worker can be crashed at any chosen write."""

import asyncio
import json
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

from evenhand.agents import takeover
from evenhand.agents.commons import Commons
from evenhand.agents.tenure import Probe, Tenure
from evenhand.bandits.spec import parse_specs
from evenhand.operations import audit
from evenhand.operations.archive import Archive
from evenhand.streams import wire
from evenhand.streams.app import Batch
from evenhand.streams.events import partition_of
from evenhand.streams.topics import Topics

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
        monkeypatch.setattr(wire, "read_to_end", self.read_to_end)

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
        archive = MemoryArchive(self, settings)
        self._monkeypatch.setattr(audit, "open_archive", lambda _: nullcontext(archive))
        return audit.audit(settings)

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
        return [wire.Ack(offset, len(messages), self.time)]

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
        self._log, self.end_offsets = log, log.end_offsets

    def assign(self, places):
        self._positions = dict.fromkeys(places, 0)

    async def position(self, place):
        return self._positions[place]

    async def getmany(self, timeout_ms):
        log, starts = self._log, self._positions
        while (ends := await log.end_offsets(starts)) == starts:
            log.appended.clear()
            await log.appended.wait()
        self._positions = ends
        return {p: [r for r in log.records[p] if r.offset >= start] for p, start in starts.items()}


class MemoryArchive(Archive):
    def __init__(self, log, settings):
        self.settings, self.topics, self.partitions = settings, Topics.of("t"), log.partitions
        self._log, self._rejected, self._rejected_ends = log, defaultdict(dict), {}

    def spans(self, kind):
        return [range(self._log.ends[f"t.{kind}", n]) for n in range(self.partitions)]

    def records(self, kind, number, start=0, stop=None):
        stop = self._log.ends[f"t.{kind}", number] if stop is None else stop
        return (r for r in self._log.records[f"t.{kind}", number] if start <= r.offset < stop)


class MemoryWorker:
    """A worker's real catalogue, shares, shards and checkpoints, moved on step by step."""

    def __init__(self, log, settings, numbers=(0,)):
        self.log, self.settings, self.numbers = log, settings, numbers
        self.specs = parse_specs(settings.policy)
        self.commons = Commons(settings, self.specs, log.partitions, log)
        self.tenures = {}

    @property
    def shard(self):
        return self.tenures[self.numbers[0]].shard

    async def start(self):
        log, settings, commons = self.log, self.settings, self.commons
        await commons.start(consumer := MemoryConsumer(log))
        self._following = asyncio.create_task(commons.follow(consumer))
        commons.assigned, owner = self.numbers, f"worker-{self.numbers[0]}"
        for number in self.numbers:
            estate = await takeover.claim(settings, log, log, number, False)
            await commons.catch_up(estate.catalogue_end)
            shard = takeover.make_shard(estate, commons.learner, self.specs, settings, owner)
            self.tenures[number] = Tenure(estate, shard, commons, log, settings)
        await self.save()
        return self

    def kill(self):
        self._following.cancel()

    async def read(self, kind, count=10**9):
        async def take(tenure):
            place, start = tenure.places[kind], getattr(tenure.shard.progress, kind)
            records = self.log.records[tuple(place)][start : start + count]
            await tenure.take({place: Batch(start, start + len(records), records)})

        await asyncio.gather(*map(take, self.tenures.values()))

    async def drain(self, horizon=None):
        """Read everything, and expire what is due."""
        for tenure in self.tenures.values():
            ends = [self.log.ends[tuple(place)] for place in tenure.places.values()]
            now = self.log.time
            tenure.add_probe(Probe(*ends, now, now if horizon is None else horizon))
        await self.read("contexts")
        await self.read("rewards")

    async def save(self):
        for tenure in self.tenures.values():
            tenure.save()
            await tenure.finish_saving()

    async def merge(self):
        await asyncio.sleep(0)  # for `follow` to read the shares
        await self.commons.catch_up()
        self.commons.merge(self.tenures)
