"""Behind a backlog, a worker sheds the contexts whose callers have given up, and no others."""

import asyncio
import json

import pytest

from evenhand.streams.headers import TIMEOUT, UNANSWERED, timeout_header
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import decode_manifest
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker

SETTINGS = Settings(name="t", policy=("linucb",), arms=("a", "b"))
ONE_SECOND = [timeout_header(1)]


def outcome(log):
    """Return the ids that were decided, and those that were shed."""
    assert {rejection["field"] for rejection in log.events("rejected")} <= {"deadline"}
    shed = {json.loads(rejection["event"])["id"] for rejection in log.events("rejected")}
    return [decision["id"] for decision in log.events("decisions")], sorted(shed)


def test_only_contexts_with_a_deadline_are_shed_when_late_or_cancelled(monkeypatch):
    async def scenario():
        worker = await MemoryWorker(log, SETTINGS, [0, 1]).start()
        log.send("contexts", id="late", user="u2", headers=ONE_SECOND)
        log.send("contexts", id="late elsewhere", user="u2", headers=ONE_SECOND, partition=1)
        log.send("contexts", id="replayed", user="u2")
        log.send("contexts", id="garbled", user="u2", headers=[(TIMEOUT, b"soon")])
        log.time += 1
        log.send("contexts", id="just in time", user="u2", headers=ONE_SECOND)
        log.send("contexts", id="cancelled", user="u2", headers=ONE_SECOND)
        for id in ("cancelled", "replayed"):
            log.send("rewards", id=id, user="u2", type="cancel")
        log.time += 1000
        await worker.read("rewards")
        for _ in ("forwarded", "read at home"):
            await worker.drain()
        await worker.save()

    log = MemoryLog(monkeypatch, partitions=2)
    asyncio.run(scenario())
    decided, shed = outcome(log)
    assert decided == ["replayed", "garbled", "just in time"]
    assert shed == ["cancelled", "late", "late elsewhere"]
    assert log.audit(SETTINGS).verdict == "agrees"
    log.records["t.contexts", 0][0].headers = []
    [finding] = log.audit(SETTINGS).findings
    assert finding.examples == ["the context at offset 0 was shed, yet had no deadline"]


def test_a_crash_before_the_rejection_sheds_again_and_keeps_the_decision(monkeypatch):
    async def scenario():
        worker = await MemoryWorker(log, SETTINGS).start()
        log.send("contexts", id="late", headers=ONE_SECOND)
        log.time += 2000
        log.send("contexts", id="shown", headers=ONE_SECOND)
        log.send("rewards", id="shown", reward=1)
        log.crashes = {log.writes: 1}
        with pytest.raises(Crash):
            await worker.drain()
        log.time += 2000  # now both are past their deadlines
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.drain()
        await heir.save()

    log = MemoryLog(monkeypatch)
    asyncio.run(scenario())
    assert outcome(log) == (["shown"], ["late"])
    report = log.audit(SETTINGS)
    assert (report.verdict, report.outcomes["counted"]) == ("agrees", 1)


def test_an_heir_that_has_not_read_the_cancel_still_counts_the_context_as_shed(monkeypatch):
    async def scenario():
        worker = await MemoryWorker(log, SETTINGS).start()
        log.send("rewards", id="cancelled", type="cancel")
        await worker.read("rewards")
        for id in ("cancelled", "shown"):
            log.send("contexts", id=id, headers=ONE_SECOND)
        await worker.read("contexts")
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.read("contexts")
        await heir.drain()
        await heir.save()

    log = MemoryLog(monkeypatch)
    asyncio.run(scenario())
    assert outcome(log) == (["shown"], ["cancelled"])
    assert "former owner" in log.events("rejected")[-1]["reason"]
    assert log.audit(SETTINGS).verdict == "agrees"


def test_the_clock_is_read_again_within_a_fetch(monkeypatch):
    async def scenario():
        worker = await MemoryWorker(log, SETTINGS).start()
        for number in range(100):
            log.send("contexts", id=f"{number:02}", headers=ONE_SECOND)
        # Deciding anything takes two seconds.
        log.now = lambda: log.time + 2000 * bool(log.ends["t.decisions", 0])
        await worker.drain()

    log = MemoryLog(monkeypatch)
    asyncio.run(scenario())
    decided, shed = outcome(log)
    assert decided and shed and decided + shed == [f"{number:02}" for number in range(100)]


def test_decisions_their_latency_and_fallbacks_are_counted_once_across_a_crash(monkeypatch):
    async def scenario():
        worker = await MemoryWorker(log, SETTINGS).start()
        for id, wait in (("saved", 3), ("adopted", 40)):
            log.send("contexts", id=id)
            log.send("rewards", id=f"not {id}", type="cancel", headers=[UNANSWERED])
            log.time += wait
            await worker.drain()
            if id == "saved":
                await worker.save()
        log.send("rewards", id="saved", type="cancel")
        log.time += 9000
        heir = await MemoryWorker(log, SETTINGS).start()
        await heir.drain()
        await heir.save()

    log = MemoryLog(monkeypatch)
    asyncio.run(scenario())
    last = [record for record in log.records["t.shares", 0] if record.value][-1]
    counts = decode_manifest(last.value).stats.requests
    assert (counts.decisions, counts.fallbacks, counts.last_decided) == (2, 2, log.time - 9000)
    assert [counts.latency_ms(50), counts.latency_ms(99)] == [5, 50]
