"""What a worker on real Kafka does with bad events, and with other people's producers."""

import base64
import json
import time
from contextlib import closing

import confluent_kafka
import pytest

from evenhand import Client
from evenhand.streams.events import partition_of
from evenhand.streams.kafka import connections
from tests.support import eventually
from tests.system import System

DEEP = json.loads('{"a":' * 9 + "1" + "}" * 9)
BAD_CONTEXTS = [
    (b"\xff\xfe not JSON", "json"),
    (b"[1, 2]", "json"),
    (b"[" * 100_000, "json"),
    (b'{"id": "x", "meta": ' + b"[" * 100_000, "json"),
    (b'{"id": "x", "meta": "\xff"}', "json"),
    ({"user": "u"}, "id"),
    ({"id": "x" * 257}, "id"),
    ({"id": "x", "user": 1.5}, "user"),
    ({"id": "x", "features": {"new": 1, "big": 1e200}}, "features"),
    ({"id": "x", "features": {"time": 1767225600}}, "features"),
    ({"id": "x", "features": {"nan": float("nan")}}, "features"),
    ({"id": "x", "features": DEEP}, "features"),
    ({"id": "x", "meta": DEEP}, "meta"),
    ({"id": "x", "policy": "linubc"}, "policy"),
    ({"id": "x", "eligible": ["a", "z"]}, "eligible"),
    ({"id": "x", "slots": 4}, "slots"),
    ({"id": "x", "meta": "x" * 300_000}, "size"),
]
BAD_REWARDS = [
    ({"id": "good-0", "user": "u", "reward": float("nan")}, "reward"),
    ({"id": "good-0", "user": "u", "reward": 1.5}, "reward"),
    ({"id": "good-0", "user": "u"}, "reward"),
    ({"id": "good-0", "user": "u", "rewards": {"z": 1}}, "reward"),
    ({"id": "good-0", "user": "u", "type": "click"}, "type"),
    ({"user": "u", "reward": 1}, "id"),
]


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    with System(broker, tmp_path_factory.mktemp("intake")) as system:
        system.set(policy="linucb", arms="a b c", closed_catalogue=True, partitions=4)
        system.worker = system.start("worker").ready()
        yield system


def totals(system):
    measures = system.drained().policy_measures()["linucb"].lifetime
    return measures.rounds, measures.reward, measures.users


def test_bad_events_are_set_aside_and_the_good_ones_around_them_are_served(served):
    def among_good(bad, good):
        return [event for n, (spoilt, _) in enumerate(bad) for event in (spoilt, good(n), None)]

    count = len(BAD_CONTEXTS)
    served.send(
        "contexts",
        *among_good(
            BAD_CONTEXTS, lambda n: {"id": f"good-{n}", "user": "u", "features": {"ok": 1}}
        ),
    )
    served.send("rewards", *(event for event, _ in BAD_REWARDS))
    served.send("rewards", *({"id": f"good-{n}", "user": "u", "reward": 0.5} for n in range(count)))

    assert totals(served) == (count, count / 2, 1)
    catalogue = served.drained().catalogue
    assert (catalogue.arms.ids, catalogue.columns.names[1:]) == (["a", "b", "c"], ["ok"])
    fields = {
        (r["event"].encode() if "event" in r else base64.b64decode(r["event_base64"])): r["field"]
        for r in served.events("rejected")
    }
    assert fields == {
        event if isinstance(event, bytes) else json.dumps(event).encode(): field
        for event, field in BAD_CONTEXTS + BAD_REWARDS
    }
    assert served.run("audit").returncode == 0
    eventually(lambda: 'reason="features"} 4.0' in served.worker.get("/metrics"))


def test_a_decision_repeats_its_context(served):
    context = {"id": 7, "user": 7, "features": {"ok": 2}, "eligible": ["b"], "meta": {"x": [1.50]}}
    served.send("contexts", context | {"unknown": "ignored"}, context | {"id": "7", "user": "7"})
    served.send("rewards", {"id": "7", "user": 7, "reward": 1})
    served.drained()
    [decision] = [event for event in served.events("decisions") if event["id"] == "7"]
    assert decision.items() >= (context | {"id": "7", "user": "7", "arms": ["b"]}).items()
    assert (decision["policy"], decision["propensities"]) == ("linucb", [1.0])
    assert decision["time"] == pytest.approx(1000 * time.time(), abs=600_000)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd", "transactional"])
def test_librdkafka_gives_the_same_totals_as_our_own_client(served, codec):
    is_transactional = codec == "transactional"
    options = {"transactional.id": served.name} if is_transactional else {"compression.type": codec}
    producer, misplaced = (
        confluent_kafka.Producer({"bootstrap.servers": served.broker} | options),
        [],
    )

    def note(error, message):
        assert error is None
        misplaced.append(message.partition() != partition_of(message.key(), 4))

    def send(run, reward):
        for number in range(120):
            names = {"id": f"{run}-{number}", "user": f"{codec}-{number % 40}"}
            for topic, event in (("rewards", names | {"reward": reward}), ("contexts", names)):
                topic = getattr(served.topics, topic)
                producer.produce(topic, json.dumps(event), names["user"], on_delivery=note)
        assert producer.flush(60) == 0

    rounds, reward, users = totals(served)
    if is_transactional:
        producer.init_transactions(60)
    for run, is_kept in (
        [("kept", False), ("kept", True), ("last", False)] if is_transactional else [("kept", True)]
    ):
        if is_transactional:
            producer.begin_transaction()
        send(run, 0.25 if is_kept else 1)
        if is_transactional:
            (producer.commit_transaction if is_kept else producer.abort_transaction)(60)
    assert any(misplaced)
    assert totals(served) == (rounds + 120, reward + 30, users + 40)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_a_header_whose_name_is_not_text_stops_no_reader(served, codec):
    class NotText(str):
        def encode(self, *_):
            return b"\xff"

    rounds, reward, _ = totals(served)
    with closing(connections.producer(served.settings, compression_type=codec)) as producer:
        for number in range(3):
            names = {"id": f"{codec}-{number}", "user": "u"}
            headers = [(NotText("x"), b"")] if number == 1 else []
            for topic, event in (("contexts", names), ("rewards", names | {"reward": 1})):
                value = json.dumps(event).encode()
                producer.send(getattr(served.topics, topic), value, b"u", headers)
    assert totals(served)[:2] == (rounds + 3, reward + 3)
    assert served.run("audit").returncode == 0
    with Client(served.broker, served.name) as client:
        assert not client.reward(f"{codec}-1", 1)


def test_a_worker_warns_when_only_positive_rewards_arrive(served):
    eventually(lambda: 'settle = "after-wait"' in served.worker.said())
