"""Sending changes to the arms, and waiting until a worker has made or refused each."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from aiokafka import TopicPartition

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.client.arm_batches import ArmBatch
from evenhand.streams.client.consumer import ReplyConsumer, resolve, wait_for_reply
from evenhand.streams.client.deadline import Deadline
from evenhand.streams.client.errors import Unconfirmed
from evenhand.streams.client.producer import OutgoingRecord, ProducerQueue
from evenhand.streams.replies import Refused, Reply

ARMS_PARTITION = 0  # of the rewards topic; in one partition, arm events keep their order


async def change_arms(
    batches: Sequence[ArmBatch],
    topic: str,
    queue: ProducerQueue,
    replies: ReplyConsumer,
    timeout: float,
) -> None:
    """A refusal comes as a reply. A change that was made shows in the catalogue."""
    loop, destination = asyncio.get_running_loop(), TopicPartition(topic, ARMS_PARTITION)
    verdicts: list[asyncio.Future[Reply | None]] = [loop.create_future() for _ in batches]
    made: set[tuple[int, int]] = set()  # one may be read before its event's offset is known
    sent: dict[tuple[int, int], asyncio.Future[Reply | None]] = {}

    def on_change(source: tuple[int, int]) -> None:
        made.add(source)
        if source in sent:
            resolve(sent[source], None)

    with ExitStack() as stack:
        replies.on_change.add(on_change)
        stack.callback(replies.on_change.remove, on_change)
        for batch, verdict in zip(batches, verdicts, strict=True):
            address = replies.expect(partial(resolve, verdict))
            stack.callback(replies.forget, address)
            record = OutgoingRecord(destination, b"arms", batch.event, headers=[address.header()])
            sent[ARMS_PARTITION, await queue.store(record, Deadline(timeout))] = verdict
        refusal, changed = None, 0
        for batch, (source, verdict) in zip(batches, sent.items(), strict=True):
            reply = None if source in made else await wait_for_reply(verdict, timeout)
            replies.check()
            if isinstance(reply, Refused):
                refusal = refusal or reply
            elif source in made:
                changed += batch.arms
            else:
                raise Unconfirmed(
                    f"no worker confirmed the change within {timeout:g} seconds; is one "
                    "running? The request is kept in Kafka, and the next worker will take it up"
                )
    if refusal:
        total = sum(batch.arms for batch in batches)
        partly = f" ({changed:,} of the {total:,} arms did take effect)" if changed else ""
        raise InvalidInput(f"{refusal.reason}{partly}", refusal.field)
