"""Request and reply on real Kafka, with the test in the worker's place."""

import asyncio
import gc
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
from aiokafka.producer.message_accumulator import MessageAccumulator

from evenhand import Client, InvalidInput
from evenhand.streams.client import lookups, service
from evenhand.streams.headers import TIMEOUT
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import REPLY_PARTITIONS, ensure_topics
from evenhand.streams.replies import Decided, Refused, Repeated, ReplyAddress, pack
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


def reply(system, context, answer):
    to = ReplyAddress.of(dict(context.headers))
    with closing(connections.producer(system.settings)) as producer:
        value, partition = pack([(to.request, answer)]), to.caller % REPLY_PARTITIONS
        producer.send(system.topics.replies, value, b"%d" % to.caller, partition=partition).get(30)


def log_decision(system, context):
    choice = {"policy": "random", "arms": ["tea"], "propensities": [1]}
    place = {"time": context.timestamp, "offset": context.offset}
    system.send("decisions", json.loads(context.value) | choice | place)


def decide(system, context):
    log_decision(system, context)
    reply(system, context, Decided("random", ["tea"], [1], context.timestamp, context.timestamp))


def test_a_context_with_no_reply_times_out_and_is_cancelled(system, pool):
    with Client(system.broker, system.name, timeout=3) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        context = wait_for_contexts(system, 1)
        with pytest.raises(TimeoutError, match="cancelled"):
            asking.result()
    assert 0 < int(dict(context.headers)[TIMEOUT]) <= 2100
    assert system.events("rewards") == [CANCEL]


def test_the_refusal_of_an_earlier_try_does_not_fail_a_later_one(system, pool):
    with Client(system.broker, system.name, timeout=60) as client:
        first = pool.submit(client.decide, "ann", id="e1")
        earlier = wait_for_contexts(system, 1)
        second = pool.submit(client.decide, "ann", id="e1")
        later = wait_for_contexts(system, 2)
        reply(system, earlier, Refused("bad eligible", "eligible"))
        assert isinstance(first.exception(), InvalidInput)
        decide(system, later)
        assert second.result().arms == ["tea"]


def test_a_decision_whose_reply_is_lost_is_found_in_the_log_and_not_cancelled(system, pool):
    with Client(system.broker, system.name, timeout=4) as client:
        assert not client.reward("other", 1, user="bob")  # so it is connected to the log
        asking = pool.submit(client.decide, "ann", id="e1")
        log_decision(system, wait_for_contexts(system, 1))
        assert asking.result().arms == ["tea"]
    assert CANCEL not in system.events("rewards")


def test_with_no_worker_an_id_is_looked_up_in_the_log_unless_that_is_long(system, monkeypatch):
    system.send("contexts", {"id": "e1", "user": "ann"})
    log_decision(system, wait_for_contexts(system, 1))
    with Client(system.broker, system.name, timeout=2) as client:
        with monkeypatch.context() as patched, pytest.raises(TimeoutError, match="whose id 'e1'"):
            patched.setattr(lookups, "MOST_LOG_RECORDS", 0)
            client.reward("e1", 1)
        assert client.reward("e1", 1)
    assert system.events("rewards") == [{"id": "e1", "user": "ann", "reward": 1}]


def test_a_repeat_that_cannot_be_looked_up_is_not_cancelled(system, pool, monkeypatch):
    system.send("contexts", {"id": "e1", "user": "ann"})
    log_decision(system, wait_for_contexts(system, 1))
    monkeypatch.setattr(lookups, "MOST_LOG_RECORDS", 0)
    monkeypatch.setattr(service, "MOST_LOG_RECORDS", 0)
    with Client(system.broker, system.name, timeout=5) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        reply(system, wait_for_contexts(system, 2), Repeated())
        with pytest.raises(TimeoutError, match="what became of 'e1'"):
            asking.result()
        assert client.reward("e1", 1, user="ann")
    assert CANCEL not in system.events("rewards")


def test_its_own_rejection_is_raised_and_leaves_the_id_free(system, pool):
    with Client(system.broker, system.name, timeout=60) as client:
        asking = pool.submit(client.decide, "ann", id="e1")
        reply(system, wait_for_contexts(system, 1), Refused("bad eligible", "eligible"))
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
