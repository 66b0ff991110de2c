"""Creating a name's topics, and refusing to replace those that were deleted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenhand.bandits.errors import StateMismatch
from evenhand.streams.kafka.connections import admin_client
from evenhand.streams.kafka.topic_watcher import watching_topics
from evenhand.streams.kafka.topics import Topics, ensure_topics
from tests.streams.kafka.deletion import delete_topics

REPLACEABLE = ("rejected", "replies", "lookups")


def existing(system):
    with admin_client(system.settings) as admin:
        return {*admin.list_topics()} & {*system.topics}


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
