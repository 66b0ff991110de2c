"""Baselines that learn nothing: each copies one topic to another, as a process of its own."""

import asyncio
import sys
import tempfile
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from evenhand.agents.role_process import run_role, serve_until_stopped
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.faust_adapter import running_agent
from evenhand.streams.kafka.role import Fetch, GroupFeed
from evenhand.streams.settings import Settings

READY = "forwarding"
SESSION_SECONDS = 300  # so that it can be paused while a backlog is written


def plain_faust(broker: str, source: str, target: str) -> None:
    """An agent as Faust's manual would have it, with raw bytes and one `send` per event."""
    import faust

    async def serve(folder: str) -> None:
        app = faust.App(
            f"{source}.plain",
            loop=asyncio.get_running_loop(),
            broker=f"kafka://{broker}",
            datadir=folder,
            web_enabled=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            broker_session_timeout=SESSION_SECONDS,
            broker_request_timeout=SESSION_SECONDS + 1,
        )
        out = app.topic(target)

        @app.agent(app.topic(source))
        async def forward(stream: Any) -> None:
            async for key, value in stream.items():
                await out.send(key=key, value=value)

        await app.start()
        print(READY, flush=True)
        await serve_until_stopped()

    with tempfile.TemporaryDirectory() as folder:
        run_role(serve(folder))


def batched(broker: str, source: str, target: str) -> None:
    """Our own Faust app and writer, with nothing between them."""

    class Forward:
        generation = None

        def __init__(self, writer: batch_io.BatchWriter) -> None:
            self.writer = writer

        async def handle(self, fetch: Fetch, feed: GroupFeed) -> None:
            if fetch.generation != self.generation:
                self.generation = fetch.generation
                for number in fetch.partitions:
                    feed.follow(TopicPartition(source, number), 0)
                print(READY, flush=True)
            await asyncio.gather(
                *(
                    self.writer.write(target, p.partition, [(r.key, r.value) for r in b.records])
                    for p, b in fetch.batches.items()
                )
            )

        async def release(self) -> None:
            pass

    async def serve(settings: Settings) -> None:
        async with (
            batch_io.BatchWriter(settings) as writer,
            running_agent(settings, f"{source}.batched", [source], Forward(writer)) as agent,
        ):
            await serve_until_stopped(agent)

    run_role(serve(Settings(broker=broker)))


def echo(broker: str, source: str, target: str) -> None:
    """aiokafka alone."""

    async def serve() -> None:
        async with (
            AIOKafkaConsumer(
                source, bootstrap_servers=broker, auto_offset_reset="earliest"
            ) as reader,
            AIOKafkaProducer(bootstrap_servers=broker) as writer,
        ):
            print(READY, flush=True)
            async for record in reader:
                await writer.send(target, record.value, record.key, record.partition)

    run_role(serve())


if __name__ == "__main__":
    {kind.__name__: kind for kind in (plain_faust, batched, echo)}[sys.argv[1]](*sys.argv[2:])
