"""The worker and then the broker are killed while callers keep coming."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenhand import Client
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from tests.agents.gateway.callers import decide, outcomes, reward
from tests.support import eventually, free_port
from tests.system import System

CALLERS = 8


class Traffic:
    """Each caller rewards the decisions that it gets, and retries a reward until it is taken."""

    def __init__(self, gateway):
        self.gateway, self.stop = gateway, threading.Event()
        self.answers, self.rewarded = {}, set()
        self._numbers = itertools.count()

    def call(self):
        while not self.stop.wait(0.2):
            number = next(self._numbers)
            status, choice = decide(self.gateway, id=(id := f"e{number}"), user=number % 50)
            assert status in (200, 503), choice
            answer = "503" if status == 503 else "fallback" if choice["fallback"] else "decision"
            self.answers[id] = answer
            while answer == "decision" and id not in self.rewarded:
                status, body = reward(self.gateway, id=id, reward=1)
                assert status in (202, 503), body
                if status == 202:
                    self.rewarded.add(id)
                elif self.stop.wait(0.1):
                    return

    def wait_for(self, answer, count=2 * CALLERS):
        def seen():
            return Counter(list(self.answers.values()))[answer]

        start = seen()
        eventually(lambda: seen() >= start + count, timeout=120)


@pytest.mark.servers
def test_every_request_ends_and_only_what_was_shown_is_learned(tmp_path):
    with (
        EmbeddedBroker(tmp_path / "kafka", free_port(), durable=False) as kafka,
        System(kafka.address, tmp_path) as system,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        system.set(policy="random", arms="a b c", partitions=2, session_timeout=3)
        worker, gateway = system.start("worker"), system.start("gateway")
        worker.ready()
        traffic = Traffic(gateway.ready())
        callers = [pool.submit(traffic.call) for _ in range(CALLERS)]
        try:
            traffic.wait_for("decision")
            worker.kill()
            system.start("worker")
            traffic.wait_for("fallback", CALLERS)
            traffic.wait_for("decision")

            with Client(system.broker, system.name, timeout=1) as client:
                kafka.stop()  # kill -9, since it is not durable
                with pytest.raises(TimeoutError):
                    client.decide("ann", id="in-the-dark")
                with pytest.raises(TimeoutError):
                    client.reward("e0", 1)
                for n in range(2):  # the callers may all be retrying rewards
                    assert decide(gateway, id=f"dark{n}", user=n).status == 503
                    traffic.answers[f"dark{n}"] = "503"
                eventually(lambda: not gateway.is_ready())
                kafka.start()
                traffic.wait_for("decision")
                eventually(lambda: "in-the-dark" in {e["id"] for e in system.events("rewards")})
        finally:
            traffic.stop.set()
        for caller in callers:
            caller.result()
        for id in traffic.answers.keys() - traffic.rewarded:
            if traffic.answers[id] == "decision":
                assert reward(gateway, id=id, reward=1).status == 202
                traffic.rewarded.add(id)

        # None is left open, though the wait is ten minutes: each was rewarded or cancelled.
        ended = outcomes(system.drained())
        decided = {event["id"] for event in system.events("decisions")}
        refused = {id for id, answer in traffic.answers.items() if answer == "503"}
        delivered = {event["id"] for event in system.events("contexts")}  # decided, or else shed
        print(Counter(traffic.answers.values()), ended, len(decided & refused))
        assert delivered & refused, "no context was delivered after its caller had gone"
        assert ended["counted"] == len(traffic.rewarded)
        assert ended.get("cancelled", 0) == len(decided - traffic.rewarded)
