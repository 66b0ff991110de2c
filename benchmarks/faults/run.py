"""One fault run, from the broker's start to the audit."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

from kafka.admin import ConfigResource, ConfigResourceType

from benchmarks.faults import shop
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.saboteur import DATASET, Saboteur
from benchmarks.faults.shoppers import Shoppers
from benchmarks.system import System
from evenhand.streams.headers import SHED
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, free_port

PARTITIONS = 6
REPLAYED = ("linucb", "personal")
SHOP_SHARE = 0.1  # of the contexts, which go through Kafka to `collaborative`
_STALL_SECONDS = 120
_IN_FLIGHT_SECONDS = 6  # so the replay goes on through a takeover, and catches up in large batches
_COMPACT_AT_ONCE = {
    "segment.ms": "5000",
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "1000",
}


def fault_run(
    folder: Path,
    contexts: int,
    faults: Sequence[str],
    rate: float,
    http_rate: float,
    wait: float,
    server: str = "serve",
    say: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Have at least `contexts` decided, and raise AssertionError unless every check agrees."""
    eager = {"log.cleaner.backoff.ms": "500"}
    with (
        EmbeddedBroker(folder, free_port(), durable=False, extra=eager) as kafka,
        System(kafka.address, folder) as system,
    ):
        _configure(system, wait)
        saboteur = Saboteur(system, kafka, server)
        _wait_until("the roles are ready", saboteur.is_steady, saboteur.check)
        _force_compaction(system)
        policies = [f"--policy={label}" for label in REPLAYED]
        in_flight = round(_IN_FLIGHT_SECONDS * rate)
        pace = "--endless", "--in-flight", in_flight, "--rate", rate * (1 - SHOP_SHARE)
        replay = system.start("replay", DATASET, *policies, *pace)
        with Shoppers(system, saboteur.ports, PARTITIONS, wait, http_rate, SHOP_SHARE) as shoppers:
            counts = shoppers.ledger.counts

            def check() -> None:
                saboteur.check()
                shoppers.check()
                assert replay.poll() is None, f"{replay.log}:\n{replay.said()}"

            def progress() -> tuple[int, int]:
                return shoppers.decisions_read, counts["answers through Kafka"]

            def describe_progress() -> str:
                decided, shopped = progress()
                return (
                    f"{decided:,} decisions ({shopped:,} for the app on Kafka, "
                    f"{counts['answers over HTTP']:,} over HTTP)"
                )

            def wait_for_traffic(share: float) -> None:
                """Wait until every source is served again, and this share of the run is done."""
                _wait_until("the new roles have joined", saboteur.have_joined, check)
                for turn in count(1):
                    _wait_until_served(saboteur, shoppers, system, check)
                    decided, shopped = progress()
                    if decided >= share * contexts and shopped >= share * contexts * SHOP_SHARE:
                        return
                    if turn % 20 == 0:
                        say(f"waiting for traffic, after {describe_progress()}")

            for number, fault in enumerate(faults, 1):
                # The traffic may lag behind the faults, and catch up later.
                wait_for_traffic(0.8 * (number - 1) / len(faults))
                say(f"{number}/{len(faults)} {fault}, after {describe_progress()}")
                getattr(saboteur, fault)()
            wait_for_traffic(1)
            replay.terminate()
            replay.wait(60)
        _wait_until("the roles are ready", saboteur.is_steady, saboteur.check)
        say("waiting for the open decisions to settle")
        result = _verify(system, shoppers.ledger, wait, say)
        saboteur.check()
        assert result["decisions"] >= contexts, result
        return result | {
            "faults": len(faults),
            "seconds to take over": saboteur.takeovers,
            "MiB of each server and worker at the end": saboteur.memory(),
        }


def _configure(system: System, wait: float) -> None:
    system.set(
        policy=" ".join([*REPLAYED, *shop.POLICIES.values()]),
        arms=" ".join(shop.STAPLES),
        max_arms=2 * shop.LIVE_ITEMS,  # so that new arms take the rows of retired ones
        aggregate="sum",
        reward_events=" ".join(f"{name}={worth}" for name, worth in shop.REWARD_EVENTS.items()),
    )
    system.set(partitions=PARTITIONS, wait=wait, snapshot_interval=2, api_key="", host="127.0.0.1")
    system.set(decision_timeout=2)  # fallbacks should come from faults, not a busy machine


def _wait_until(what: str, condition: Callable[[], bool], check: Callable[[], None]) -> None:
    deadline = time.monotonic() + _STALL_SECONDS
    while True:
        check()
        if condition():
            return
        assert time.monotonic() < deadline, f"after {_STALL_SECONDS} s, it is not true that {what}"
        time.sleep(0.5)


def _wait_until_served(
    saboteur: Saboteur, shoppers: Shoppers, system: System, check: Callable[[], None]
) -> None:
    since, ends, counts = time.monotonic(), system.ends("decisions"), shoppers.ledger.counts
    shopped, decided_at = counts["answers through Kafka"], shoppers.caller.decided_at
    time.sleep(1)
    conditions = {
        "each server gives decisions": lambda: all(
            decided_at.get(port, 0) > since for port in saboteur.ports()
        ),
        "contexts in Kafka are decided": lambda: counts["answers through Kafka"] > shopped,
        "each partition decides": lambda: all(map(int.__gt__, system.ends("decisions"), ends)),
    }
    for what, condition in conditions.items():
        _wait_until(what, condition, check)


def _verify(
    system: System, ledger: Ledger, wait: float, say: Callable[[str], None]
) -> dict[str, Any]:
    share_reader = system.drained(timeout=wait + _STALL_SECONDS)
    totals = {label: each.lifetime for label, each in share_reader.policy_measures().items()}
    say("auditing, and comparing the log with what the callers were told")
    with ThreadPoolExecutor(1) as thread:
        auditing = thread.submit(system.run, "audit", "--json", timeout=1800)
        try:
            counts = ledger.compare(system.read, wait, totals)
        finally:
            audit = auditing.result()
            (system.folder / "audit.json").write_text(audit.stdout)
            assert audit.returncode == 0, audit.stdout + audit.stderr
    report = json.loads(audit.stdout)
    assert (report["decisions"], report["unread"]) == (counts["decisions"], 0), (report, counts)
    for label in REPLAYED:
        assert totals[label].rounds == counts[f"decisions by {label}"], (totals[label], counts)
    rejections = system.events("rejected")
    refused = [each for each in rejections if each["field"] != SHED]
    assert not refused, f"{len(refused):,} sound events were rejected, such as {refused[:3]}"
    outcomes = sum((Counter(m.stats.outcomes) for m in share_reader.shares.complete()), Counter())
    return {
        **dict(sorted((counts | ledger.counts).items())),
        "fallbacks": len(ledger.fallbacks),
        "contexts shed": len(rejections),
        "outcomes": dict(outcomes),
        "share of the state left by compaction": round(
            len(system.records("state")) / sum(system.ends("state")), 3
        ),
    }


def _force_compaction(system: System) -> None:
    topics = (system.topics.state, system.topics.shares)
    with connections.admin_client(system.settings) as admin:
        admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, t, _COMPACT_AT_ONCE) for t in topics]
        )
