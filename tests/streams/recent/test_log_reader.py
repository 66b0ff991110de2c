import asyncio
import time
from types import SimpleNamespace

import msgspec

from evenhand.streams.kafka.topics import ensure_topics
from evenhand.streams.recent import log_reader


def test_after_a_long_absence_only_the_recent_records_are_read(system, monkeypatch):
    ensure_topics(msgspec.structs.replace(system.settings, partitions=1))
    reader, read = log_reader.DecisionLogReader(system.settings), []
    monkeypatch.setattr(reader.cache, "on_record", lambda _, record: read.append(record.value))

    async def scenario():
        async with reader.connected():
            system.send("decisions", b"first")
            await reader.catch_up([0])
            system.send("decisions", b"stale")
            time.sleep(0.01)
            [recent] = system.send("decisions", b"recent")
            retention = reader.cache.retention()[system.topics.decisions]
            later = SimpleNamespace(
                time=lambda: (recent.timestamp - 1) / 1000 + retention,
                monotonic=lambda: time.monotonic() + retention,
            )
            monkeypatch.setattr(log_reader, "time", later)
            assert await reader.catch_up([0], most_records=1)

    asyncio.run(scenario())
    assert read == [b"first", b"recent"]
