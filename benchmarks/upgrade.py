"""Whether this release takes over an older one's state, with decisions open, and loses nothing.

    python -m benchmarks.upgrade OLDER_CHECKOUT [--only CASE]

The first cases must pass. Those that mix the two releases only report what happens.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.faults.http_caller import HttpCaller
from benchmarks.faults.ledger import Answer, Event, Ledger
from benchmarks.system import Role, System, checkout_env, eventually, kafka, kept_on_failure

POLICIES, ARMS = ("linucb", "personal"), "boots clogs sandals tote"
WAIT, ROUNDS = 600, 300  # so no decision ends for want of its reward
_AT_ONCE = 20
# An app that asks for a decision for each line of its input, and rewards it.
_APP = """
import json, sys
from evenhand import Client

with Client() as client:
    for line in sys.stdin:
        decision = client.decide(**json.loads(line))
        assert client.reward(decision.id, float(decision.user > "u5"))
        fields = "id", "user", "policy", "arms", "propensities"
        print(json.dumps({name: getattr(decision, name) for name in fields}), flush=True)
"""


class UpgradedName:
    """A name whose roles may be of either release, and the app that calls it."""

    def __init__(self, system: System, older: Path) -> None:
        self.system, self.ledger = system, Ledger({*POLICIES})
        self._older, self._numbers, self._draws = checkout_env(older), count(), random.Random(0)
        system.set(policy=" ".join(POLICIES), arms=ARMS, wait=WAIT, snapshot_interval=1)
        system.set(decision_timeout=3, api_key="", host="127.0.0.1")

    def old(self, command: str) -> Role:
        return self.system.start(command, env=self._older)

    def new(self, command: str) -> Role:
        return self.system.start(command)

    def old_app(self) -> subprocess.Popen[bytes]:
        env, pipe = os.environ | self.system.env | self._older, subprocess.PIPE
        command = [sys.executable, "-c", _APP]
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)

    def contexts(self, rounds: int) -> list[Event]:
        users = [self._draws.randrange(100) for _ in range(rounds)]
        return [
            {"id": f"e{next(self._numbers)}", "user": f"u{user}", "features": {"age": user / 100}}
            for user in users
        ]

    def decide(self, server: Role, contexts: list[Event]) -> list[Event]:
        """Return the contexts that got a real decision."""
        answers = self._call(server, HttpCaller.decide, contexts)
        return [context for context, answer in zip(contexts, answers, strict=True) if answer]

    def reward(self, server: Role, contexts: list[Event], by_id_alone: bool = False) -> None:
        async def reward(caller: HttpCaller, context: Event) -> None:
            worth = float(context["user"] > "u5")
            event = {"id": context["id"], "user": context["user"], "reward": worth}
            await caller.reward(event, worth, time.monotonic() + 60 if by_id_alone else 0)

        self._call(server, reward, contexts)

    def formats(self) -> set[int]:
        """Return the format of each partition's latest manifest."""
        records = self.system.records("shares")
        latest = {r.partition: r.value for r in records if r.value and b"/manifest/" in r.key}
        return {json.loads(value)["format"] for value in latest.values()}

    def verify(self) -> str:
        """Call it once every decision has its reward."""
        measures = self.system.drained().policy_measures()
        totals = {label: each.lifetime for label, each in measures.items()}
        counts = self.ledger.compare(self.system.read, WAIT, totals)
        audit = self.system.run("audit")
        assert audit.returncode == 0, audit.stdout + audit.stderr
        answers = len(self.ledger.answers)
        assert counts["rewards counted"] == answers, counts
        return f"{answers:,} answers and their rewards are counted once, and the audit agrees"

    def _call(
        self, server: Role, call: Callable[[HttpCaller, Event], Awaitable[Any]], events: list[Event]
    ) -> list[Any]:
        async def call_all() -> list[Any]:
            async def one(event: Event) -> Any:
                async with turn:
                    return await call(caller, event)

            turn = asyncio.Semaphore(_AT_ONCE)
            async with HttpCaller(self.ledger, lambda: [server.port]) as caller:
                return await asyncio.gather(*map(one, events))

        return asyncio.run(call_all())


def take_over(name: UpgradedName, is_killed: bool, commands: list[str]) -> None:
    workers, gateway = [name.old("worker").ready(), name.old("worker")], name.old("gateway")
    _wait_until_shared(name, workers)
    name.reward(gateway.ready(), name.decide(gateway, name.contexts(ROUNDS)))
    still_open = name.decide(gateway, name.contexts(ROUNDS))
    name.system.covered()
    still_open += name.decide(gateway, name.contexts(ROUNDS))  # the last are in no snapshot yet
    _end(workers, is_killed)
    name.reward(gateway, still_open[::3])  # these wait in Kafka
    _end([gateway], is_killed)
    formats = name.formats()

    *_, server = [role.ready() for role in [*map(name.new, commands)]]
    assert name.decide(server, still_open) == still_open, "a retry did not get its decision"
    name.reward(server, still_open[1::3], by_id_alone=True)
    name.reward(server, still_open)
    fresh = name.contexts(ROUNDS)
    assert name.decide(server, fresh) == fresh, "a new request got a fallback"
    name.reward(server, fresh)
    print(f"  {name.verify()}")
    print(f"  {len(still_open)} were open, and the format went from {formats} to {name.formats()}")


def old_callers(name: UpgradedName) -> None:
    """The workers are upgraded first, while a gateway and a `Client` go on running."""
    worker, gateway = name.old("worker").ready(), name.old("gateway").ready()
    with name.old_app() as app:
        _probe(name, gateway, "before")
        _probe_app(name, app, "before")
        for command in ("worker", "serve"):
            _end([worker])
            worker = name.new(command).ready()
            if command == "serve":  # from here on, the decisions are numbered
                _probe(name, worker, "serve itself")
            _probe(name, gateway, f"a new {command}")
            _probe_app(name, app, f"a new {command}")
    _end([gateway])
    _probe(name, name.old("gateway"), "an old gateway starts")
    with name.old_app() as app:
        _probe_app(name, app, "an old Client starts")
    _finish(name, worker, worker)


def new_gateway(name: UpgradedName) -> None:
    """The gateways are upgraded first."""
    worker, gateway = name.old("worker").ready(), name.new("gateway")
    _probe(name, gateway, "a new gateway")
    _end([worker])
    _finish(name, name.new("worker"), gateway if gateway.poll() is None else name.new("gateway"))


def both_workers(name: UpgradedName) -> None:
    """A new worker joins an old one."""
    old, gateway = name.old("worker").ready(), name.old("gateway").ready()
    _probe(name, gateway, "before")
    worker = name.new("worker")
    _probe(name, gateway, "a new worker joins", worker, old)
    _end([old, gateway])
    _finish(name, worker, name.new("gateway"))


def rolling_back(name: UpgradedName) -> None:
    """Old roles are started on what new ones wrote."""
    roles = [name.new("worker").ready(), name.new("gateway").ready()]
    _probe(name, roles[-1], "before")
    _end(roles)
    roles = [name.old("worker"), name.old("gateway")]
    _probe(name, roles[-1], "old roles", roles[0])
    _end(roles)
    _finish(name, name.new("worker"), name.new("gateway"))


def _probe(name: UpgradedName, server: Role, when: str, *others: Role) -> None:
    """Say what the callers get, once the roles have had time to start or to give up."""
    roles, deadline = [server, *others], time.monotonic() + 60
    eventually(lambda: time.monotonic() > deadline or all(map(_has_started_or_ended, roles)))
    time.sleep(3)
    if server.poll() is None:
        start = time.monotonic()
        decided = name.decide(server, name.contexts(_AT_ONCE))
        took = time.monotonic() - start
        print(f"  {when}: {len(decided)} of {_AT_ONCE} requests got a decision, in {took:.1f} s")
        name.reward(server, decided[::2])
    for role in roles:
        if role.poll() is not None:
            last = role.said().strip().splitlines()[-1]
            print(f"  {when}: {role.log.stem} exited with {role.returncode}: {last}")


def _probe_app(name: UpgradedName, app: Any, when: str) -> None:
    for context in name.contexts(_AT_ONCE):
        app.stdin.write(msgspec.json.encode(context) + b"\n")
        app.stdin.flush()
        if not (line := app.stdout.readline()):
            print(f"  {when}: the Client raised {app.stderr.read().decode().splitlines()[-1]}")
            return
        name.ledger.note_answer(msgspec.json.decode(line, type=Answer))
    print(f"  {when}: the Client got all its {_AT_ONCE} decisions")


def _has_started_or_ended(role: Role) -> bool:
    try:
        return role.is_ready()
    except AssertionError:
        return True


def _finish(name: UpgradedName, worker: Role, server: Role) -> None:
    _probe(name, server, "new roles only", worker)
    answers = name.ledger.answers.values()
    name.reward(server, [{"id": each.id, "user": each.user} for each in answers])
    print(f"  {name.verify()}")


def _wait_until_shared(name: UpgradedName, workers: list[Role]) -> None:
    def is_shared(share_reader: Any) -> bool:
        return len({each.config.owner for each in share_reader.shares.complete()}) == len(workers)

    name.system.covered(condition=is_shared)


def _end(roles: Iterable[Role], is_killed: bool = False) -> None:
    running = [role for role in roles if role.poll() is None]
    for role in running:
        role.kill() if is_killed else role.terminate()
    for role in running:
        assert role.wait(60) == 0 or is_killed, role.said()


CASES: dict[str, Callable[[UpgradedName], None]] = {
    "stopped": partial(take_over, is_killed=False, commands=["worker", "gateway"]),
    "killed": partial(take_over, is_killed=True, commands=["worker", "gateway"]),
    "killed_then_serve": partial(take_over, is_killed=True, commands=["serve"]),
    **{case.__name__: case for case in (old_callers, new_gateway, both_workers, rolling_back)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("older", type=Path, help="a checkout of the older release")
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--folder", type=Path, help="keep the logs here")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with kept_on_failure(options.folder) as folder, kafka() as new_system:
        for case in options.only or CASES:
            print(case, flush=True)
            with System(new_system().broker, folder) as system:
                CASES[case](UpgradedName(system, options.older))


if __name__ == "__main__":
    main()
