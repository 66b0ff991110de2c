import asyncio

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import NotLeaderForPartitionError

from evenhand.bandits.errors import Failure, InvalidInput, StateMismatch
from evenhand.streams.client.producer import OutgoingRecord, ProducerQueue
from evenhand.streams.kafka import batch_io, connections
from evenhand.streams.settings import Settings


def send(settings, topic, *rounds):
    """Queue each round's values together, and return every offset or error."""

    async def run():
        destination, results = TopicPartition(topic, 0), []
        queue = ProducerQueue(settings, [destination])
        sending = asyncio.create_task(queue.run())
        for values in rounds:
            records = [OutgoingRecord(destination, b"ann", value) for value in values]
            for record in records:
                queue.put(record)
            stored = asyncio.gather(*(r.stored() for r in records), return_exceptions=True)
            results += await asyncio.wait_for(stored, 60)
        assert len(queue) == 0
        sending.cancel()
        await asyncio.wait([sending])
        return results

    return asyncio.run(run())


@pytest.fixture
def failures(monkeypatch):
    """The errors of the next writes. Those after them succeed, at offset 7."""
    errors = []

    class BatchWriter(batch_io.BatchWriter):
        async def __aenter__(self):
            raise ConnectionRefusedError

        async def write(self, *_):
            if errors:
                raise errors.pop(0)
            return [batch_io.AppendedBatch(offset=7, size=1, time=0)]

    monkeypatch.setattr(batch_io, "BatchWriter", BatchWriter)
    return errors


def test_a_write_that_may_yet_succeed_is_tried_again(failures):
    failures.append(NotLeaderForPartitionError())
    assert send(Settings(), "rewards", [b"cancel"]) == [7]


@pytest.mark.parametrize("error", [batch_io.NotRetriable, StateMismatch])
def test_a_refusal_for_good_fails_its_callers_and_not_later_ones(failures, error):
    failures.append(error("ask your administrator"))
    refused, later = send(Settings(), "rewards", [b"first"], [b"second"])
    assert isinstance(refused, Failure) and "administrator" in str(refused)
    assert later == 7


@pytest.mark.parametrize(("callers", "are_shared"), [(3, False), (64, True)])
def test_only_a_busy_process_holds_records_back_to_share_a_write(monkeypatch, callers, are_shared):
    sizes = []

    class BatchWriter(batch_io.BatchWriter):
        async def __aenter__(self):
            return self

        async def write(self, topic, partition, messages, headers):
            sizes.append(len(messages))
            return [batch_io.AppendedBatch(offset=0, size=len(messages), time=0)]

    async def trickle():
        queue = ProducerQueue(Settings(), [destination := TopicPartition("contexts", 0)])
        sending = asyncio.create_task(queue.run(lambda: callers))
        for _ in range(50):
            queue.put(record := OutgoingRecord(destination, b"ann", b"{}"))
            for _ in range(5):
                await asyncio.sleep(0)
        await record.stored()
        sending.cancel()

    monkeypatch.setattr(batch_io, "BatchWriter", BatchWriter)
    asyncio.run(trickle())
    assert sum(sizes) == 50 and (max(sizes) > 1) == are_shared


def test_a_record_too_large_for_its_topic_fails_alone(system):
    topic = system.topics.contexts
    with connections.admin_client(system.settings) as admin:
        configs = {"max.message.bytes": "2000", "message.timestamp.type": "LogAppendTime"}
        admin.create_topics({topic: {"num_partitions": 1, "configs": configs}})
    values = [b"a", b"b", b"x" * 3000, b"c" * 1200, b"d" * 1200]  # the last two fit only apart
    results = send(system.settings, topic, values)
    refused = results.pop(2)
    assert isinstance(refused, InvalidInput) and refused.field == "size"
    assert "max.message.bytes" in str(refused)
    assert results == [0, 1, 2, 3]
    assert [record.value for record in system.records("contexts")] == values[:2] + values[3:]
