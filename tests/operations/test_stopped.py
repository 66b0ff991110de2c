"""The commands, on what a worker has left: whole, tampered with, cut short, and at last deleted."""

import json
from contextlib import closing, contextmanager
from copy import deepcopy
from types import SimpleNamespace

import msgspec
import pytest
from kafka import TopicPartition

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.state.partition import Blocks, PrivateState
from evenhand.operations.audit.checks import audit
from evenhand.operations.topic_reader import open_topics
from evenhand.replay.logs import load_log
from evenhand.streams.events import partition_of
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import members_of
from evenhand.streams.state.snapshots import (
    MARKS,
    PRIVATE,
    SUMMARY,
    SUMS,
    SnapshotPlanner,
    SnapshotSegment,
    claim_key,
)
from tests.operations.shop import PLAIN_ROUNDS, USERS, command, open_shop
from tests.support import eventually

HOME = partition_of(USERS[0].encode(), 2)
STRANGER = next(user for user in USERS if partition_of(user.encode(), 2) != HOME)
ROUNDS = 3 * PLAIN_ROUNDS + 14


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with open_shop(broker, tmp_path_factory.mktemp("shop")) as system:
        system.roles[0].terminate()
        system.roles[0].wait()
        with connections.admin_client(system.settings) as admin:
            eventually(lambda: not members_of(admin, system.name, "worker"))
        yield system


def store(shop, state, kind="state"):
    """Write a snapshot under a new epoch, as a worker would."""
    topic = getattr(shop.topics, kind)
    with closing(connections.producer(shop.settings)) as producer:
        claim = producer.send(shop.topics.state, b"{}", claim_key("test"), partition=HOME)
        writer = SnapshotPlanner(claim.get(timeout=30).offset)
        for stream in (SUMMARY, SUMS, MARKS, PRIVATE):
            for place, segment in enumerate(getattr(state, stream)):
                segments = {
                    stream: SnapshotSegment(msgspec.msgpack.encode(segment), is_base=not place)
                }
                plan = writer.plan(segments, state.manifest)
                for key, value in plan.chunks:
                    producer.send(topic, state.spoil(value), key, partition=HOME)
        key, value = plan.manifest
        producer.send(topic, state.spoil_manifest(value), key, partition=HOME).get(timeout=30)


@contextmanager
def tampered(shop, change, kinds=("state",)):
    with open_topics(shop.settings) as topic_reader:
        snapshot = topic_reader.snapshot(HOME)
    state = SimpleNamespace(manifest=snapshot.manifest, spoil=bytes, spoil_manifest=bytes)
    for stream, kind in {SUMMARY: dict, SUMS: Blocks, MARKS: dict, PRIVATE: PrivateState}.items():
        setattr(state, stream, list(snapshot.segments(stream, kind)))
    change(changed := deepcopy(state))
    try:
        for kind in kinds:
            store(shop, changed, kind)
        yield
    finally:
        for kind in kinds:
            store(shop, state, kind)


def nudge(label, path, column=0, amount=1.0):
    """Add to one number in the first row of a stored array."""

    def change(state):
        for arrays in [*state.sums, *(private.arrays for private in state.private)]:
            if (block := arrays.get(label, {}).get(path)) and block.shape[0]:
                values = block.values().copy()
                values[0].flat[column] += amount
                arrays[label][path] = StoredArray(
                    block.dtype, block.shape, values.tobytes(), block.rows
                )

    return change


def open_a_round(state):
    state.private[-1].join.rounds[b"0123456789abcdef"] = PendingDecision("random", 0, b"")


def spoil_chunks(state):
    state.spoil = lambda chunk: chunk[:-1]


def cut(shop, kind, offset):
    with connections.admin_client(shop.settings) as admin:
        admin.delete_records({TopicPartition(getattr(shop.topics, kind), HOME): offset})


def checks(shop):
    return {(finding.partition, finding.check) for finding in audit(shop.settings).findings}


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (nudge("random", "tallies.columns"), "rounds"),
        (nudge("personal", "tallies.arms"), "arms"),
        (nudge("personal", "tallies.users", column=1, amount=0.001), "users"),
        (nudge("linucb", "0.ridge.gram", column=1, amount=0.01), "model"),
        (nudge("linucb", "0.ridge.moment", amount=0.001), "model"),
        (open_a_round, "open"),
        (lambda state: state.private[-1].new_users.append("ghost"), "users"),
        (lambda state: state.manifest.stats.outcomes.update(defaulted=9), "outcomes"),
        (spoil_chunks, "state"),
    ],
)
def test_audit_names_what_was_tampered_with(shop, change, check):
    with tampered(shop, change):
        assert checks(shop) == {(HOME, check)}


def test_audit_exits_1_on_a_difference_and_0_without(shop):
    with tampered(shop, nudge("random", "tallies.arms")):
        result = command(shop, "audit")
    assert result.exit_code == 1 and "random, 'tea': the log has" in result.stdout
    assert command(shop, "audit").exit_code == 0


def test_audit_finds_contexts_that_were_skipped_or_decided_twice(shop):
    first = next(d for d in shop.events("decisions") if d["user"] == USERS[0])
    events = [{"id": first["id"], "user": USERS[0]}, {"id": "skipped", "user": USERS[0]}]
    misplaced = {"id": "never forwarded", "user": STRANGER}
    repeat, _, last = shop.send("contexts", *events, misplaced, partition=HOME)
    shop.send("decisions", first)  # a frozen worker's second try, which is no fault
    assert audit(shop.settings).verdict == "agrees"
    shop.send("decisions", first | {"offset": repeat.offset, "deferred": True})
    with tampered(
        shop, lambda state: setattr(state.manifest.progress, "contexts", last.offset + 1)
    ):
        found = checks(shop)
    assert found >= {(HOME, "doubled"), (HOME, "unanswered"), (HOME, "forwarding")}


def test_status_and_forget_say_that_no_worker_runs(shop):
    status = json.loads(command(shop, "status", "--json").stdout)
    assert [each["owner"] for each in status["partitions"]] == [None, None]
    assert status["warnings"] == ["no worker is serving this name"]
    with pytest.raises(Failure, match="the next worker to run will carry it out"):
        command(shop, "forget", "--user", "elder", "--patience", 0.1)


def test_export_works_on_damaged_chunks(shop, tmp_path):
    path = tmp_path / "log.jsonl"
    with tampered(shop, spoil_chunks):
        command(shop, "export", path)
    assert len(load_log(path).rounds) == ROUNDS


# From here on, the damage cannot be undone.


def test_a_log_cut_short_is_unverifiable_but_can_be_exported(shop, tmp_path):
    path = tmp_path / "log.jsonl"
    cut(shop, "decisions", 10)
    result = command(shop, "audit")
    assert result.exit_code == 3 and f"{shop.topics.decisions} before offset 10" in result.stdout
    assert "cut the log short" in command(shop, "export", path).stderr
    assert len(load_log(path).rounds) == ROUNDS - 10


def test_export_needs_no_readable_manifest(shop, tmp_path):
    def spoil_manifest(state):
        state.spoil_manifest = lambda _: b"{"

    command(shop, "export", before := tmp_path / "before.jsonl")
    with tampered(shop, spoil_manifest, ["state", "shares"]):
        result = command(shop, "export", after := tmp_path / "after.jsonl")
    assert "cannot be read" in result.stderr and "this command's wait" in result.stderr
    assert after.read_bytes() == before.read_bytes()


def test_a_round_whose_reward_was_deleted_is_not_exported_as_unrewarded(shop, tmp_path):
    path = tmp_path / "log.jsonl"
    cut(shop, "rewards", -1)
    assert "whose rewards retention may have deleted" in command(shop, "export", path).stdout
    assert {partition_of((r.user or r.id).encode(), 2) for r in load_log(path).rounds} == {1 - HOME}


def test_rewards_are_exported_after_topics_were_given_more_partitions(shop, tmp_path):
    command(shop, "export", before := tmp_path / "before.jsonl")
    with connections.admin_client(shop.settings) as admin:
        admin.create_partitions({shop.topics.decisions: 4})
        eventually(lambda: len(admin.describe_topics([shop.topics.decisions])[0]["partitions"]) > 2)
    command(shop, "export", after := tmp_path / "after.jsonl")
    assert load_log(after).rounds == load_log(before).rounds


def test_reset_asks_and_then_deletes_this_name_alone(shop):
    def held():
        with connections.admin_client(shop.settings) as admin:
            names = [*admin.list_topics(), *(group["group_id"] for group in admin.list_groups())]
        return {name for name in names if name.startswith(shop.name)}

    neighbour = f"{shop.name}.other.state"
    with connections.admin_client(shop.settings) as admin:
        admin.create_topics({neighbour: {"num_partitions": 1}})
    everything = {*shop.topics, f"{shop.name}.worker", neighbour}
    assert command(shop, "reset", input="n\n").exit_code == 1
    eventually(lambda: held() == everything)
    assert "Deleted 9 topics" in command(shop, "reset", input="y\n").stdout
    assert held() == {neighbour}
    assert "Nothing to delete" in command(shop, "reset", "--yes").stdout
    with pytest.raises(InvalidInput, match="no worker has ever served"):
        command(shop, "audit")
