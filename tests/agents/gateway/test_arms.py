"""Changing the arms over HTTP and through a `Client`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from evenhand import Client, InvalidInput
from evenhand.bandits.catalogue.change import offering
from evenhand.streams.headers import catalogue_header
from evenhand.streams.kafka import connections
from evenhand.streams.state.catalogue_records import encode_change
from tests.agents.gateway.callers import arm, decide, post, reward
from tests.support import eventually

CONFIRMED = (200, {"confirmed": True})
YEAR_2100 = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("id", ["boots", "a/b//é 靴?#/", "100%2F", "{x}\n", ".."])
def test_an_arm_is_put_read_and_deleted_whatever_its_id(store, id):
    features = {"shelf": "shoes", "price": 80, "sizes": [38, 39.5], "stock": {"paris": 0}}
    gateway = store.gateway
    assert arm(gateway, "PUT", id, features=features, expires=YEAR_2100.isoformat()) == CONFIRMED
    assert arm(gateway, "PUT", id) == CONFIRMED
    assert arm(gateway, "GET", id).body == {
        "id": id,
        "offered": True,
        "retired": False,
        "published": None,
        "expires": YEAR_2100.timestamp(),
        "features": {"shelf": "shoes", "price": 80, "sizes": [38, 39.5], "stock.paris": 0},
    }
    assert arm(gateway, "DELETE", id) == arm(gateway, "DELETE", id) == CONFIRMED
    assert arm(gateway, "GET", id).status == 404
    assert decide(gateway, id=id, eligible=[id], min_slots=0).body["arms"] == []


def test_many_arms_are_added_and_retired_at_once(store):
    def state(id):
        held = arm(store.gateway, "GET", id).body
        return held["offered"], held["retired"]

    arms = ["now", 7, {"id": "soon", "published": YEAR_2100.timestamp()}]
    assert post(store.gateway, "/v1/arms", {"arms": arms}) == CONFIRMED
    assert post(store.gateway, "/v1/arms", {"type": "retire_arms", "arms": [7]}) == CONFIRMED
    assert [*map(state, ["now", "7", "soon"])] == [(True, False), (False, True), (False, False)]


def test_every_arm_route_needs_the_key(store):
    for method in ("GET", "PUT", "DELETE"):
        assert arm(store.gateway, method, "any", headers={}).status == 401
    assert post(store.gateway, "/v1/arms", {"arms": ["any"]}, {}).status == 401


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"arms": ["sound"], "expire": 1}, "did you mean 'expires'"),
        ({"arms": ["sound", {"id": "bad", "expires": "noon"}]}, "ISO 8601"),
        ({"arms": {"sound": {}, "bad": {"born": 1e9}}}, "'born'"),
        ({"arms": ["nobody's"], "type": "retire_arms"}, "unknown arm"),
    ],
)
def test_a_bad_request_is_refused_whole_with_the_reason(store, body, words):
    status, answer = post(store.gateway, "/v1/arms", body)
    assert status == 400 and words in answer["error"]["message"]
    assert arm(store.gateway, "GET", "sound").status == 404


def test_the_reward_route_sends_arm_events_elsewhere(store):
    status, answer = reward(store.gateway, type="delete_arms", arms=["a"], user="ann")
    assert status == 400 and "/v1/arms" in answer["error"]["message"]


def test_a_refused_change_is_not_confirmed_by_a_later_one(store):
    def change(n):
        try:
            (store.client.add_arms if n % 2 else store.client.retire_arms)([f"mixed-{n}"])
        except InvalidInput:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(change, range(40))) == [False, True] * 20


def test_a_large_call_goes_as_several_events_and_one_bad_arm_stops_them_all(store):
    arms = {np.int64(n): {"text": f"{n:0>150}", "sizes": np.arange(3)} for n in range(1000, 3000)}
    sent = len(store.records("rewards"))
    with pytest.raises(InvalidInput, match="born"):
        store.client.add_arms(arms | {"last": {"born": 1e9}})
    with pytest.raises(InvalidInput, match="256 KiB"):
        store.client.add_arms(arms | {"last": {"text": "x" * 300_000}})
    assert len(store.records("rewards")) == sent

    store.client.add_arms(arms, expires=YEAR_2100)
    events = [record for record in store.records("rewards") if b'"text"' in record.value]
    assert len(events) > 2 and {record.partition for record in events} == {0}
    assert sum(len(json.loads(record.value)["arms"]) for record in events) == 2000
    assert store.client.decide(where={"text": f"{2999:0>150}"}).arms == ["2999"]

    more = {f"more-{n}": {"text": "x" * 190} for n in range(1500)}
    with pytest.raises(InvalidInput, match=r"at most 3,000 arms.* of the 1,500 arms did take"):
        store.client.add_arms(more)
    store.client.delete_arms([*arms, *more])
    assert arm(store.gateway, "GET", "2999").status == 404


def test_the_next_decision_sees_a_change_on_either_worker(store):
    for n in range(30):
        store.client.add_arms({"dial": {"turn": n}})
        assert store.client.decide(f"u{n}", where={"turn": n}).arms == ["dial"]


def test_a_context_waits_for_the_change_that_its_header_names_but_not_for_ever(system):
    def send(id, catalogue_end):
        context = json.dumps({"id": id, "where": {"new": True}}).encode()
        producer.send(system.topics.contexts, context, headers=[catalogue_header(catalogue_end)])
        producer.flush()

    def rows():
        return [event["arms"] for event in system.events("decisions")]

    system.set(policy="random", partitions=1, arms="tea")
    system.start("worker").ready()
    [change] = encode_change(offering({"juice": {"new": True}}))
    with closing(connections.producer(system.settings)) as producer:
        end = producer.send(system.topics.catalogue, b"{}").get(30).offset + 1
        send("early", end + 1)
        time.sleep(0.1)  # time enough for a worker that does not wait to decide
        producer.send(system.topics.catalogue, change)
        send("wrong", 10**9)
    eventually(lambda: len(rows()) == 2)
    assert rows() == [["juice"], ["juice"]]


def test_a_change_that_no_worker_confirms_is_kept_for_the_next(system):
    system.set(policy="random", partitions=1)
    gateway = system.start("gateway", env={"EVENHAND_PATIENCE": "3"}).ready()
    status, answer = arm(gateway, "PUT", "tea")
    assert (status, answer["confirmed"]) == (202, False) and "kept" in answer["message"]
    with (
        Client(system.broker, system.name, timeout=3) as client,
        pytest.raises(TimeoutError, match="kept"),
    ):
        client.retire_arms(["tea"])
    assert arm(gateway, "GET", "tea").status == 404
    system.start("worker").ready()
    eventually(lambda: arm(gateway, "GET", "tea").body.get("retired"))


def test_a_new_client_reads_the_catalogue_only_from_its_checkpoint_and_on_demand(store):
    for n in range(50):
        store.client.add_arms({"old": {"turn": n}})
    bulky = {f"bulky-{n}": {"text": "x" * 190} for n in range(900)}
    for _ in range(2):  # enough bytes for a checkpoint after those fifty
        store.client.add_arms(bulky)
    store.client.delete_arms(bulky)
    store.covered()
    with Client(store.broker, store.name, timeout=60) as client:
        replies = client._service.replies
        assert replies.catalogue_copy.end == 0
        before = replies.records_read
        client.retire_arms(["old"])
        assert replies.records_read - before < 25
        assert replies.catalogue_copy.catalogue.attribute_index.attributes("old") == {"turn": [49]}
