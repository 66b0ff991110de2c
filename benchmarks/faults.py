"""Stream rounds through crashes of every kind, then audit what was stored."""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from kafka.admin import ConfigResource, ConfigResourceType

from benchmarks.system import System, eventually
from evenhand.streams.events import EffectiveDecisionFilter
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, free_port

FAULTS = ("kill", "freeze", "join", "kill_oracle", "terminate", "kill_broker")
DATASET, PARTITIONS = "control-truncated", 4
SESSION_SECONDS = 6  # the default
COMPACT_AT_ONCE = {
    "segment.ms": "2000",
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "1000",
}


class Saboteur:
    """Each method named in FAULTS does one kind of harm, and leaves at least two workers."""

    def __init__(self, system: System, kafka: EmbeddedBroker) -> None:
        self.takeovers: list[float] = []
        self._system, self._kafka, self._random = system, kafka, random.Random(0)
        self._workers = [system.start("worker"), system.start("worker")]
        self._oracle = self._start_oracle()

    def wait_until_steady(self) -> None:
        assert self._oracle.poll() is None, self._oracle.said()
        for worker in self._workers:
            worker.ready()

    def kill(self) -> None:
        victim, start = self._victim(), time.monotonic()
        victim.kill()
        with self._system.share_reader() as share_reader:

            def is_replaced() -> bool:
                share_reader.update(0.1)
                owners = [manifest.config.owner for manifest in share_reader.shares.complete()]
                return not any(owner.endswith(f"-{victim.pid}") for owner in owners)

            eventually(is_replaced)
        self.takeovers.append(round(time.monotonic() - start, 1))
        self._keep_two()

    def terminate(self) -> None:
        victim = self._victim()
        victim.terminate()
        assert victim.wait(60) == 0, victim.said()
        self._keep_two()

    def freeze(self) -> None:
        victim = self._random.choice(self._workers)
        victim.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + self._random.uniform(0.5, 3))
        victim.send_signal(signal.SIGCONT)

    def join(self) -> None:
        self._workers.append(self._system.start("worker"))

    def kill_oracle(self) -> None:
        self._oracle.kill()
        self._oracle = self._start_oracle()

    def kill_broker(self) -> None:
        self._kafka.stop()  # it is not durable, so this is kill -9
        self._kafka.start()

    def _victim(self) -> Any:
        return self._workers.pop(self._random.randrange(len(self._workers)))

    def _keep_two(self) -> None:
        if len(self._workers) < 2:
            self.join()

    def _start_oracle(self) -> Any:
        return self._system.start("oracle", DATASET, "--drop", 0.0005)


def fault_run(
    folder: Path,
    rounds: int,
    faults: Sequence[str],
    rate: float,
    say: Callable[[str], None] = print,
) -> dict[str, Any]:
    """Stream at least `rounds`, and raise AssertionError unless the totals and the audit agree."""
    eager = {"log.cleaner.backoff.ms": "500"}
    with (
        EmbeddedBroker(folder, free_port(), durable=False, extra=eager) as kafka,
        System(kafka.address, folder) as system,
    ):
        system.set(policy="linucb personal", partitions=PARTITIONS, wait=10, snapshot_interval=1)
        saboteur = Saboteur(system, kafka)
        saboteur.wait_until_steady()
        _force_compaction(system)
        replay = system.start("replay", DATASET, "--endless", "--rate", rate)

        def wait_for_traffic(at_least: int = 0) -> None:
            enough = max(at_least, _sent(system) + 2000)  # more than can be in flight
            eventually(lambda: replay.poll() is not None or _sent(system) >= enough, timeout=3600)
            assert replay.poll() is None, replay.said()

        for fault in faults:
            wait_for_traffic()
            say(f"{fault}, after {_sent(system):,} contexts")
            getattr(saboteur, fault)()
            saboteur.wait_until_steady()
        wait_for_traffic(rounds)
        replay.terminate()
        replay.wait(60)

        share_reader, sent = system.drained(), _sent(system)
        measures = {label: each.lifetime for label, each in share_reader.policy_measures().items()}
        assert sum(each.rounds for each in measures.values()) == sent
        audit = system.run("audit", timeout=1800)
        assert audit.returncode == 0, audit.stdout + audit.stderr
        effective, second_tries = _count_decisions(system)
        state = system.records("state")
        written = sum({record.partition: record.offset + 1 for record in state}.values())
        return {
            "contexts": sent,
            "decided_exactly_once": sum(count == 1 for count in effective.values()),
            "second_tries_by_frozen_workers": second_tries,
            "takeover_seconds": saboteur.takeovers,
            "state_left_by_compaction": len(state) / written,
            "outcomes": sum(
                (Counter(m.stats.outcomes) for m in share_reader.shares.complete()), Counter()
            ),
            "accuracy": {label: each.accuracy for label, each in measures.items()},
        }


def _sent(system: System) -> int:
    time.sleep(0.3)  # it is polled, and a new connection is not cheap
    with closing(connections.consumer(system.settings)) as reader:
        return sum(map(len, connections.bounds(reader, system.topics.contexts).values()))


def _force_compaction(system: System) -> None:
    topics = (system.topics.state, system.topics.shares)
    with connections.admin_client(system.settings) as admin:
        admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, t, COMPACT_AT_ONCE) for t in topics]
        )


def _count_decisions(system: System) -> tuple[Counter[str], int]:
    readers = [EffectiveDecisionFilter() for _ in range(PARTITIONS)]
    effective: Counter[str] = Counter()
    second_tries = 0
    reader = connections.consumer(system.settings)
    for record in connections.read(reader, connections.bounds(reader, system.topics.decisions)):
        decision = json.loads(record.value)
        if readers[record.partition](decision["offset"]):
            effective[decision["id"]] += 1
        else:
            second_tries += 1
    reader.close()
    return effective, second_tries


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1_000_000)
    parser.add_argument("--cycles", type=int, default=4, help="of the six kinds of fault")
    parser.add_argument("--rate", type=float, default=5000)
    parser.add_argument("--folder", type=Path, help="keep the logs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plan = FAULTS * options.cycles
        result = fault_run(options.folder or Path(scratch), options.rounds, plan, options.rate)
    print(json.dumps(result, indent=2))
    sys.exit(result["decided_exactly_once"] != result["contexts"])
