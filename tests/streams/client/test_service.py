"""Request and reply on real Kafka, with the test in the worker's place."""

import asyncio
import gc
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from aiokafka.producer.message_accumulator import MessageAccumulator

from evenhand import Client, InvalidInput
from evenhand.streams.headers import TIMEOUT
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import ensure_topics
from tests.support import eventually

CANCEL = {"id": "e1", "user": "ann", "type": "cancel"}


@pytest.fixture
def system(system):
    ensure_topics(msgspec.structs.replace(system.settings, partitions=1))
    return system


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def wait_for_contexts(system, count):
    eventually(lambda: len(system.records("contexts")) == count)
    return system.records("contexts")[-1]


def reject(system, context, field):
    place = {"topic": context.topic, "partition": 0, "offset": context.offset}
    reason = {"reason": f"bad {field}", "field": field, "event": context.value.decode()}
    system.send("rejected", reason | place)


def decide(system, context):
    choice = {"policy": "random", "arms": ["tea"], "propensities": [1]}
    place = {"time": context.timestamp, "offset": context.offset}
    system.send("decisions", json.loads(context.value) | choice | place)


def test_a_context_that_was_shed_times_out_and_is_cancelled(system, pool):
    with Client(system.broker, system.name, timeout=3) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        context = wait_for_contexts(system, 1)
        reject(system, context, "deadline")
        with pytest.raises(TimeoutError, match="cancelled"):
            asking.result()
    assert 0 < int(dict(context.headers)[TIMEOUT]) <= 2100
    assert system.events("rewards") == [CANCEL]


@pytest.mark.parametrize("field", ["deadline", "eligible"])
def test_the_rejection_of_an_earlier_try_does_not_fail_a_later_one(system, pool, field):
    with Client(system.broker, system.name, timeout=60) as client:
        system.send("contexts", b'{"id":"e1","user":"ann","slots":1}')
        asking = pool.submit(client.decide, "ann", id="e1")
        wait_for_contexts(system, 2)
        earlier, later = system.records("contexts")
        assert earlier.value == later.value
        reject(system, earlier, field)
        assert not client.reward("other", 1, user="bob")  # so it has read that rejection
        decide(system, later)
        assert asking.result().arms == ["tea"]


def test_its_own_rejection_is_raised_and_leaves_the_id_free(system, pool):
    with Client(system.broker, system.name, timeout=60) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        system.send("rejected", b"not a rejection")
        reject(system, wait_for_contexts(system, 1), "eligible")
        with pytest.raises(InvalidInput, match="bad eligible"):
            asking.result()
    assert system.events("rewards") == []


def test_closing_ends_and_cancels_another_threads_request(system, pool):
    with Client(system.broker, system.name, timeout=60) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        wait_for_contexts(system, 1)
    with pytest.raises(RuntimeError, match="closed"):
        asking.result()
    assert system.events("rewards") == [CANCEL]


def test_a_reward_in_an_aborted_transaction_does_not_count(system, pool):
    with Client(system.broker, system.name, timeout=60) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        decide(system, wait_for_contexts(system, 1))
        asking.result()
        producer = connections.producer(system.settings, transactional_id=system.name)
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(system.topics.rewards, b'{"id":"e1","user":"ann","reward":1}').get(30)
        producer.abort_transaction()
        producer.close()
        assert client.reward("e1", 1)


HOST = """
import gc, signal, sys
from evenhand import Client

def state():
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return handlers, gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval()

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have left it ignored
before = state()
never_closed = Client(*sys.argv[1:])
Client(*sys.argv[1:]).close()
try:
    with Client(*sys.argv[1:], timeout=60) as client:
        assert state() == before
        client.decide("ann", id="e1")
except KeyboardInterrupt:
    print("interrupted")
gc.collect()
"""


def test_ctrl_c_cancels_and_the_host_sees_nothing_else(system):
    warnings = ["-W", "always::ResourceWarning", "-W", "always::RuntimeWarning"]
    command = [sys.executable, *warnings, "-c", HOST, system.broker, system.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as host:
        wait_for_contexts(system, 1)
        host.send_signal(signal.SIGINT)
        assert host.communicate(timeout=60)[0].decode() == "interrupted\n"
    assert system.events("rewards") == [CANCEL]


def test_no_connection_stays_open_when_kafka_never_confirms_a_batch(system, monkeypatch, recwarn):
    async def never(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(MessageAccumulator, "close", never)  # as when the broker is frozen
    with Client(system.broker, system.name, timeout=60) as client:
        client.activate("e1", user="ann")
    del client
    gc.collect()
    assert [str(w.message) for w in recwarn if "AIOKafka" in str(w.message)] == []
