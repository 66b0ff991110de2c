"""Creating a name's topics, and refusing to replace those that were deleted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import PolicyViolationError

from evenhand.bandits.errors import Failure, StateMismatch
from evenhand.streams.kafka import topic_configs
from evenhand.streams.kafka.batch_io import BatchWriter
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.topic_watcher import watching_topics
from evenhand.streams.kafka.topics import Topics, ensure_topics
from tests.streams.kafka import rights
from tests.streams.kafka.deletion import delete_topics

REPLACEABLE = ("rejected", "replies", "lookups")


def existing(system):
    with admin_client(system.settings) as admin:
        return {*admin.list_topics()} & {*system.topics}


def configs(system, topic):
    with admin_client(system.settings) as admin:
        found = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    return {key: config["value"] for key, config in found["topic"][topic].items()}


def test_the_manual_lists_each_topics_settings():
    listed = {}
    for kinds, _, required, tuning in (row.values() for row in rights.table("topics")):
        listed |= dict.fromkeys(
            kinds, (["message.timestamp.type=LogAppendTime", *required], tuning)
        )
    kinds = topic_configs.required_configs, topic_configs.tuning_configs
    assert listed == {
        kind: tuple([f"{key}={value}" for key, value in of(kind).items()] for of in kinds)
        for kind in (*Topics._fields, "models")
    }


def test_only_the_tuning_that_is_refused_is_left_out(system, monkeypatch, caplog):
    monkeypatch.setitem(topic_configs._COMPACT_SOON, "segment.bytes", "1")  # below Kafka's least
    ensure_topics(system.settings)
    found = configs(system, system.topics.state)
    assert "segment.bytes" not in found
    assert (found["cleanup.policy"], found["segment.ms"]) == ("compact", "600000")
    assert f"{system.topics.state} goes without segment.bytes" in caplog.text


def test_a_refusal_that_names_no_setting_costs_all_the_tuning(system, monkeypatch):
    create = KafkaAdminClient.create_topics

    def with_policy(admin, wanted, **options):
        tuned = [topic for topic in wanted if "segment.ms" in wanted[topic]["configs"]]
        refusal = {"error_code": PolicyViolationError.errno, "error_message": "not on this plan"}
        rest = {topic: wanted[topic] for topic in wanted.keys() - tuned}
        made = create(admin, rest, **options)["topics"] if rest else []
        return {"topics": made + [refusal | {"name": topic} for topic in tuned]}

    monkeypatch.setattr(KafkaAdminClient, "create_topics", with_policy)
    ensure_topics(system.settings)
    found = configs(system, system.topics.shares)
    assert found["cleanup.policy"] == "compact" and "max.compaction.lag.ms" not in found


def test_a_required_setting_is_never_left_out(system, monkeypatch):
    monkeypatch.setitem(topic_configs._SNAPSHOTS, "cleanup.policy", "refused")
    with pytest.raises(Failure, match=r"will not create .*cleanup\.policy"):
        ensure_topics(system.settings)
    assert system.topics.state not in existing(system)


def test_a_writer_notices_a_topic_without_the_brokers_times(system):
    with admin_client(system.settings) as admin:
        admin.create_topics({system.topics.state: {"num_partitions": 1}}, wait_for_metadata=True)

    async def write():
        async with BatchWriter(system.settings) as writer:
            await writer.write(system.topics.state, 0, [(b"key", b"value")])

    with pytest.raises(StateMismatch, match="CreateTime, but needs LogAppendTime"):
        asyncio.run(write())


def test_roles_that_start_together_finish_a_half_made_name(system):
    ensure_topics(system.settings)
    system.send("contexts", {"id": "sent before any worker started"})
    delete_topics(system, "catalogue", "shares", "rewards")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ensure_topics, [system.settings] * 4)) == [4] * 4
    assert existing(system) == {*system.topics}


@pytest.mark.parametrize("kind", [kind for kind in Topics._fields if kind not in REPLACEABLE])
def test_a_topic_of_a_name_that_has_served_is_not_made_again(system, kind):
    ensure_topics(system.settings)
    system.send("decisions" if kind == "state" else "state", b"written by a worker")
    delete_topics(system, kind)
    with pytest.raises(StateMismatch, match=rf"\.{kind} was deleted.*evenhand reset") as raised:
        ensure_topics(system.settings)
    assert ("export" in str(raised.value)) == (kind not in ("decisions", "rewards"))
    assert getattr(system.topics, kind) not in existing(system)


def test_the_topics_that_hold_nothing_learned_are_made_again(system):
    ensure_topics(system.settings)
    system.send("state", b"written by a worker")
    delete_topics(system, *REPLACEABLE)
    ensure_topics(system.settings)
    assert existing(system) == {*system.topics}


@pytest.mark.parametrize("kind", Topics._fields)
def test_the_watcher_tells_a_topic_that_was_made_again_between_two_looks(system, kind):
    ensure_topics(system.settings)

    async def serve():
        async with watching_topics(system.settings) as watcher:
            assert watcher.is_ready()
            delete_topics(system, kind)
            ensure_topics(system.settings)
            await asyncio.sleep(60)

    with pytest.raises(StateMismatch, match=rf"\.{kind} was deleted"):
        asyncio.run(serve())
