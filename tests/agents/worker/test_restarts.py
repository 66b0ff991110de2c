"""Stopping a worker on real Kafka, and starting it again later or with other settings."""

import time

import pytest
from kafka import TopicPartition

from evenhand.streams.kafka.connections import admin_client
from tests.system import System


def stop(worker):
    worker.terminate()
    assert worker.wait(30) == 0, worker.said()


def serve(system, *ids, **fields):
    system.send("contexts", *({"id": id, "user": "u", "features": {"x": 1}} | fields for id in ids))


def reward(system, *ids):
    system.send("rewards", *({"id": id, "user": "u", "reward": 1} for id in ids))


@pytest.fixture(scope="module")
def stopped(broker, tmp_path_factory):
    """A name that has learned that "b" pays, and whose worker has stopped."""
    with System(broker, tmp_path_factory.mktemp("restarts")) as system:
        system.set(policy="main=linucb old=random", arms="a b c", partitions=2)
        worker = system.start("worker").ready()
        serve(system, *range(30), policy="main", eligible=["b"])
        serve(system, "open", policy="old")
        reward(system, *range(30))
        system.drained(open_decisions=1)
        stop(worker)
        yield system


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("PARTITIONS", "3", "count cannot change"),
        ("POLICY", "main=ucb", "new label"),
        ("REWARD_RANGE", "0,5", "restore it"),
        ("MAX_COLUMNS", "64", "max_columns = 256"),
        ("ARMS", " ".join(map(str, range(10_001))), "at most 10,000"),
    ],
    ids=lambda value: value[:12],
)
def test_a_change_that_would_spoil_the_state_stops_the_start(stopped, setting, value, remedy):
    done = stopped.run("worker", "--port", 0, env={f"EVENHAND_{setting}": value})
    assert (done.returncode, remedy in done.stderr) == (2, True), done.stderr
    assert "Traceback" not in done.stderr


def test_other_policies_arms_and_alpha_keep_what_was_learned(stopped):
    changes = {"EVENHAND_POLICY": "main=linucb:alpha=0.1 ucb", "EVENHAND_ARMS": "b c d"}
    worker = stopped.start("worker", env=changes).ready()
    serve(stopped, "again", policy="main")
    serve(stopped, *(f"new-{n}" for n in range(30)), policy="ucb")
    reward(stopped, "open")
    policy_measures = stopped.drained(open_decisions=31).policy_measures()
    stop(worker)
    arms = {decision["id"]: decision["arms"][0] for decision in stopped.events("decisions")}
    assert arms["again"] == "b"
    assert {arms[f"new-{n}"] for n in range(30)} == {"b", "c", "d"}
    assert {label: s.lifetime.reward for label, s in policy_measures.items()} == {
        "main": 30,
        "ucb": 0,
        "old": 1,
    }


def test_offsets_that_retention_has_deleted_stop_the_start_until_accepted(stopped):
    [sent] = stopped.send("contexts", {"id": "lost"})
    with admin_client(stopped.settings) as admin:
        admin.delete_records({TopicPartition(sent.topic, sent.partition): sent.offset + 1})
    done = stopped.run("worker", "--port", 0)
    assert (done.returncode, "--skip-lost" in done.stderr) == (2, True), done.stderr
    stop(stopped.start("worker", "--skip-lost").ready())


def test_partitions_added_to_every_topic_stop_the_start(stopped):
    with admin_client(stopped.settings) as admin:
        topics = stopped.topics
        admin.create_partitions(
            dict.fromkeys({*topics} - {topics.catalogue, topics.replies, topics.lookups}, 3)
        )
    done = stopped.run("worker", "--port", 0, env={"EVENHAND_PARTITIONS": "3"})
    assert (done.returncode, "had 2 partitions, not 3" in done.stderr) == (2, True), done.stderr


def test_a_worker_that_was_down_past_the_wait_still_counts_what_came_in_time(system):
    system.set(policy="random", arms="a b", wait=8, partitions=2, session_timeout=2)
    worker = system.start("worker").ready()
    serve(system, "in time", "misplaced", "late", "never")
    system.drained(open_decisions=4)
    worker.kill()
    reward(system, "in time")
    home = system.records("decisions")[0].partition
    system.send("rewards", {"id": "misplaced", "user": "u", "reward": 1}, partition=1 - home)
    time.sleep(8.5)
    reward(system, "late")
    system.start("worker").ready()
    outcomes = system.drained().shares.complete()[home].stats.outcomes
    assert outcomes == {"counted": 2, "defaulted": 2, "late": 1}


def test_a_topic_that_is_set_up_wrongly_stops_the_start(system):
    with admin_client(system.settings) as admin:
        admin.create_topics({system.topics.contexts: {"num_partitions": 2}})
    done = system.run("worker", "--port", 0, "--policy", "random")
    assert (done.returncode, "LogAppendTime" in done.stderr) == (2, True), done.stderr
