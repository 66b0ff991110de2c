"""Measurements through Kafka: draining a backlog, the whole loop, and latency."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.forwarders import READY, SESSION_SECONDS
from benchmarks.system import System, cpu_seconds, eventually, resident_mib
from evenhand.replay.contexts import ContextEncoder
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment
from evenhand.replay.producer import ReplayProducer, TrafficConfig
from evenhand.replay.traffic import Traffic
from evenhand.streams.events import encode, partition_of
from evenhand.streams.kafka import batch_io, connections
from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.state.catalogue_writer import publish_change

Event = dict[str, Any]
_IDS = count()


class Drain(NamedTuple):
    per_cpu_second: float
    resident_mib: float


def contexts_of(dataset: Dataset, rounds: int) -> list[Event]:
    rows = np.random.default_rng(0).integers(0, len(dataset), rounds).tolist()
    features = {row: dataset.context(row) for row in set(rows)}
    users = [dataset.users[user] for user in dataset.row_users[rows]]
    return [
        {"id": f"e{next(_IDS)}", "user": user, "features": features[row]}
        for row, user in zip(rows, users, strict=True)
    ]


def rewards_for(contexts: Iterable[Event]) -> Iterator[Event]:
    """A backlog is written before any decision, so these cannot depend on the arm."""
    for number, context in enumerate(contexts):
        yield {"id": context["id"], "user": context["user"], "reward": number % 2}


def fill(system: System, kind: str, events: Iterable[Event], partitions: int) -> None:
    async def write(pending: Iterator[Event]) -> None:
        async with batch_io.BatchWriter(system.settings) as writer:
            while some := list(islice(pending, 1000 * partitions)):
                batches: list[list[batch_io.Message]] = [[] for _ in range(partitions)]
                for event in some:
                    key = event["user"].encode()
                    batches[partition_of(key, partitions)].append((key, encode(event)))
                topic = getattr(system.topics, kind)
                await asyncio.gather(*(writer.write(topic, *each) for each in enumerate(batches)))

    asyncio.run(write(iter(events)))


def drain(
    process: subprocess.Popen[Any], rounds: int, write: Callable[[], None], wait: Callable[[], Any]
) -> Drain:
    """Pause a process while a backlog is written, then count the CPU time that it takes over it."""
    process.send_signal(signal.SIGSTOP)
    write()
    before = cpu_seconds(process)
    process.send_signal(signal.SIGCONT)
    wait()
    return Drain(rounds / (cpu_seconds(process) - before), resident_mib(process))


def start_worker(system: System, arms: Iterable[str], policy: str, partitions: int = 4) -> Any:
    """With the default snapshot interval, and a session long enough for `drain`."""
    system.set(arms=" ".join(arms), policy=policy, partitions=partitions, snapshot_interval=1)
    system.set(session_timeout=SESSION_SECONDS)
    return system.start("worker").ready()


def drain_worker(
    system: System, worker: Any, contexts: list[Event], rewarded: bool = True
) -> Drain:
    """Until a snapshot covers it all."""
    partitions = int(system.env["EVENHAND_PARTITIONS"])

    def write() -> None:
        fill(system, "contexts", contexts, partitions)
        fill(system, "rewards", rewards_for(contexts) if rewarded else (), partitions)

    return drain(worker, len(contexts), write, lambda: system.covered(timeout=900))


@contextmanager
def forwarder(system: System, kind: str, source: str, target: str) -> Iterator[Any]:
    ensure_topics(system.settings)
    topics = [getattr(system.topics, topic) for topic in (source, target)]
    command = [sys.executable, "-m", "benchmarks.forwarders", kind, system.broker, *topics]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline().strip() == READY
            yield process
        finally:
            process.kill()


def drain_forwarder(system: System, process: Any, contexts: list[Event]) -> Drain:
    with closing(connections.consumer(system.settings)) as reader:

        def size(topic: str) -> int:
            return sum(map(len, connections.bounds(reader, topic).values()))

        def wait() -> None:
            wanted = size(system.topics.contexts)
            eventually(lambda: size(system.topics.decisions) >= wanted, timeout=900)

        return drain(process, len(contexts), lambda: fill(system, "contexts", contexts, 4), wait)


class _BareReplay(ReplayProducer):
    """The same producer, for a loop that has no shares to follow."""

    def _tick(self, tick: Callable[[], None]) -> None:
        pass

    def _wait_for_shares(self, *_: Any) -> None:
        pass


@contextmanager
def forwarding_loop(system: System, dataset: Dataset) -> Iterator[Callable[[int], float]]:
    """Yield a function from a number of rounds to their rate by the clock."""
    with ExitStack() as stack:
        stack.enter_context(forwarder(system, "batched", "contexts", "decisions"))
        stack.enter_context(forwarder(system, "batched", "decisions", "rewards"))
        share_reader = stack.enter_context(system.share_reader())
        partitions = len(share_reader.shares)

        def run(rounds: int) -> float:
            config = TrafficConfig(["-"], Experiment(rounds))
            encoder = ContextEncoder(Traffic(dataset, config.experiment), ["-"], partitions)
            contexts = encoder.records(0, partial(publish_change, system.settings, share_reader))
            replay = _BareReplay(system.settings, share_reader, contexts, config)
            replay.run(lambda: None)
            return replay.rate()

        yield run


def real_loop_rate(system: System, dataset: Dataset, rounds: int) -> float:
    done = system.run("replay", dataset.name, "--rounds", rounds, "--json")
    assert done.returncode == 0, done.stderr
    return float(json.loads(done.stdout)["rounds_per_second"])


def latencies_ms(system: System, contexts: list[Event], rate: float) -> tuple[float, float]:
    """Return the median and the 99th percentile, from each send until its answer is read."""
    sent: dict[str, float] = {}
    taken: list[float] = []

    async def send(writer: AIOKafkaProducer) -> None:
        start = time.perf_counter()
        for number, context in enumerate(contexts):
            if (early := start + number / rate - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            sent[context["id"]] = time.perf_counter()
            await writer.send(system.topics.contexts, encode(context), context["user"].encode())

    async def measure() -> None:
        async with (
            AIOKafkaConsumer(system.topics.decisions, bootstrap_servers=system.broker) as reader,
            AIOKafkaProducer(bootstrap_servers=system.broker) as writer,
        ):
            await reader.seek_to_end()
            sending = asyncio.create_task(send(writer))
            while len(taken) < len(contexts):
                record = await reader.getone()
                taken.append(time.perf_counter() - sent[json.loads(record.value)["id"]])
            await sending

    asyncio.run(measure())
    median, tail = 1000 * np.percentile(taken[len(taken) // 10 :], [50, 99])
    return median, tail
