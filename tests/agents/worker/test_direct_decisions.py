"""Decisions that `serve` makes with no context in Kafka, and the replies to any caller."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress

import pytest

from evenhand.agents.worker.partition_task import Watermark
from evenhand.streams.events import FIRST_NUMBER
from evenhand.streams.headers import timeout_header
from evenhand.streams.kafka import batch_io
from evenhand.streams.replies import Decided, Refused, Repeated, ReplyAddress
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

SETTINGS = Settings(name="t", policy=("epsilon-greedy:epsilon=0.5",), arms=tuple("abcdef"), wait=10)


@pytest.fixture
def log(monkeypatch):
    return MemoryLog(monkeypatch)


def start(log):
    return MemoryWorker(log, SETTINGS).start()


def effective(log):
    """Follow the rule of docs/events.md."""
    highest, kept = -1, []
    for decision in log.events("decisions"):
        kept += [decision] if decision["offset"] > highest else []
        highest = max(highest, decision["offset"])
    return kept


async def audit(log):
    owner = await start(log)
    log.time += 30_000
    await owner.drain()
    await owner.save()
    return log.audit(SETTINGS)


async def play(log, seed):
    """Former owners live on, and wake at any moment. Return the answers that callers got."""
    draw, answers, owners = random.Random(seed), [], [await start(log)]
    await owners[0].ask({"id": "first"})
    log.crashes = {write: draw.choice([0, 1]) for write in draw.sample(range(9, 120), 8)}
    for _ in range(80):
        log.time += draw.choice([1, 100, 1500])
        owner = owners[-1] if draw.random() < 0.7 else draw.choice(owners)
        contexts = [
            {"id": f"e{draw.randrange(25)}", "user": f"u{draw.randrange(2)}"}
            for _ in range(draw.randint(1, 4))
        ]
        try:
            match draw.choice("aaaacrrCRDST"):
                case "a":
                    answers += zip(contexts, await owner.ask(*contexts), strict=True)
                case "c":
                    log.send("contexts", **contexts[0])
                case "r":
                    log.send("rewards", **contexts[0], reward=1)
                case "C" | "R" as step:
                    await owner.read({"C": "contexts", "R": "rewards"}[step], draw.randint(1, 3))
                case "D":
                    await owner.drain()
                case "S":
                    await owner.save()
                case "T":
                    owner = None
                    owners.append(await start(log))
        except (Crash, batch_io.Fenced):
            owners = [each for each in owners if each is not owner]
            while not owners:
                with suppress(Crash):
                    owners.append(await start(log))
    log.crashes = {}
    return [(context, reply) for context, reply in answers if isinstance(reply, Decided)]


def test_with_crashes_and_former_owners_every_answer_is_the_effective_decision(monkeypatch):
    totals = Counter()
    for seed in range(30):
        log = MemoryLog(monkeypatch)
        with asyncio.Runner() as runner:
            answers = runner.run(play(log, seed))
            report = runner.run(audit(log))
        assert (report.verdict, report.findings) == ("agrees", []), seed
        decided = {(d["id"], d["user"]): d["arms"] for d in effective(log)}
        assert len(decided) == len(effective(log)) == report.decisions, seed
        for context, reply in answers:
            assert decided[context["id"], context["user"]] == [*reply.arms], seed
        totals.update(answers=len(answers), void=len(log.events("decisions")) - len(decided))
    assert totals["answers"] > 500 and totals["void"] > 50


def test_a_decisions_offset_is_its_contexts_until_the_first_direct_one(log):
    async def scenario():
        owner = await start(log)
        log.send("contexts", id="before")
        await owner.drain()
        await owner.ask({"id": "direct"})
        log.send("contexts", id="after")
        await (await start(log)).drain()

    asyncio.run(scenario())
    before, direct, after = effective(log)
    assert (before["offset"], after["context_offset"]) == (0, 1)
    assert FIRST_NUMBER <= direct["offset"] < after["offset"]
    assert "context_offset" not in before | direct


@pytest.mark.parametrize(("count", "size"), [(2500, 1), (12, 200_000)])
def test_a_former_owners_long_batch_is_void_beside_one_decision_of_the_new_owner(log, count, size):
    async def scenario():
        frozen = await start(log)
        await frozen.ask({"id": "first"})
        heir = await start(log)
        await heir.drain()
        await heir.ask({"id": "second"})
        for number in range(count):
            log.send("contexts", id=number, meta="x" * size)
        with pytest.raises(batch_io.Fenced):
            await frozen.read("contexts")
        assert [decision["id"] for decision in effective(log)] == ["first", "second"]
        return await audit(log)

    report = asyncio.run(scenario())
    assert (report.verdict, report.decisions) == ("agrees", 2 + count)


def test_an_idle_owner_notices_a_former_owners_decision_before_its_reward_can_expire(log):
    async def scenario():
        frozen, heir = await start(log), await start(log)
        [reply] = await frozen.ask({"id": "e", "user": "u"})
        assert isinstance(reply, Decided)
        log.send("rewards", id="e", user="u", reward=1)
        with pytest.raises(batch_io.Fenced):
            await heir.drain()
        return await audit(log)

    assert asyncio.run(scenario()).outcomes["counted"] == 1


def test_a_direct_context_is_refused_or_repeated_as_any_other(log):
    async def scenario():
        owner = await start(log)
        log.send("rewards", id="gone", type="cancel")
        await owner.drain()
        new_arm = {"id": "e", "eligible": ["z"]}
        return await owner.ask({"id": "e", "policy": "nope"}, new_arm, {"id": "e"}, {"id": "gone"})

    refused, decided, repeated, cancelled = asyncio.run(scenario())
    assert isinstance(refused, Refused) and refused.field == "policy"
    assert [*decided.arms] == ["z"] and repeated == cancelled == Repeated()
    assert [(r["field"], r["offset"]) for r in log.events("rejected")] == [
        ("policy", -1),
        ("deadline", -1),
    ]


def test_a_new_owner_takes_no_direct_request_while_a_cancel_may_be_unread(log):
    async def scenario():
        log.send("rewards", id="e", type="cancel")
        owner = await start(log)
        [task] = owner.tasks.values()
        assert not task.is_caught_up()
        task.add_watermark(Watermark(0, 1, log.time, 0, time.monotonic()))
        await owner.read("contexts")
        assert not task.is_caught_up()
        await owner.read("rewards")
        assert task.is_caught_up()
        assert await owner.ask({"id": "e"}) == [Repeated()]

    asyncio.run(scenario())


def test_the_retry_of_a_shed_context_is_told_to_look_for_its_cancel(log):
    async def scenario():
        owner = await start(log)
        log.send("contexts", id="e", headers=[timeout_header(0.1), ReplyAddress(7, 1).header()])
        log.send("rewards", id="e", type="cancel")
        log.time += 1000
        log.send("contexts", id="e", headers=[timeout_header(0.1), ReplyAddress(8, 1).header()])
        await owner.read("contexts")
        return owner.replies

    assert asyncio.run(scenario()) == [(ReplyAddress(8, 1), Repeated())]
