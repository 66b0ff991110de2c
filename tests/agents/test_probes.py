"""What the roles say and do when Kafka goes away, or loses a topic."""

import shutil

import pytest

from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from tests.streams.kafka.deletion import delete_topics
from tests.support import eventually, free_port
from tests.system import System


def start_all(system):
    system.set(policy="random", arms="a b", partitions=1, session_timeout=3)
    roles = [system.start(command) for command in ("worker", "gateway", "monitor")]
    return [role.ready() for role in roles]


def learn(system, id):
    system.send("contexts", {"id": id})
    system.send("rewards", {"id": id, "reward": 1})
    return system.drained().policy_measures()["random"].lifetime.reward


def assert_stops(role, *words):
    assert role.wait(60) != 0
    error = role.said().splitlines()[-1]
    assert all(word in error for word in words), role.said()
    assert "Traceback" not in role.said()


def test_a_deleted_catalogue_stops_every_role_and_export_and_reset_still_work(system, tmp_path):
    roles = start_all(system)
    learn(system, "e1")
    delete_topics(system, "catalogue")
    for role in [*roles, system.start("worker")]:
        assert_stops(role, system.topics.catalogue, "evenhand export")
    assert "lack some eligible arms" in system.run("export", tmp_path / "log.jsonl").stderr
    delete_topics(system, "state", "shares", "contexts")
    assert "Wrote 1 rounds" in system.run("export", tmp_path / "log.jsonl").stdout
    delete_topics(system, "rewards")  # without them, every round would seem to have earned nothing
    assert "rewards was deleted" in system.run("export", tmp_path / "log.jsonl").stderr
    eventually(lambda: system.run("reset", "--yes").returncode == 0)


@pytest.mark.parametrize("while_serving", [True, False])
def test_a_state_topic_that_was_made_again_is_not_taken_for_a_new_name(system, while_serving):
    system.set(policy="random", arms="a b", partitions=1, session_timeout=3)
    worker = system.start("worker").ready()
    learn(system, "e1")
    if not while_serving:
        worker.kill()
    delete_topics(system, "state")
    configs = {"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"}
    with admin_client(system.settings) as admin:
        admin.create_topics({system.topics.state: {"num_partitions": 1, "configs": configs}})
    if while_serving:
        assert_stops(worker, system.topics.state, "evenhand export")
    # A worker that was serving may have written part of a snapshot to the new topic.
    cause = "" if while_serving else system.topics.state
    assert_stops(system.start("worker"), cause, "evenhand export")


@pytest.mark.servers
def test_roles_outlast_a_broker_that_is_away_but_not_one_that_comes_back_empty(tmp_path):
    with (
        EmbeddedBroker(tmp_path / "kafka", free_port(), durable=False) as kafka,
        System(kafka.address, tmp_path) as system,
    ):
        roles = start_all(system)
        assert learn(system, "before") == 1
        kafka.stop()
        eventually(lambda: not any(role.is_ready() for role in roles), timeout=30)
        kafka.start()
        for role in roles:
            role.ready()
        assert learn(system, "after") == 2

        kafka.stop()
        shutil.rmtree(tmp_path / "kafka")
        kafka.start()
        for role in roles:
            assert_stops(role, system.topics.state, "the broker lost its data")
