"""As arms come and go, nothing learned about one reaches another, and no decision breaks a rule.

Two workers share a small catalogue, read by fits, and crash at any write. For a longer run:
`TEST_EXAMPLES=300 pytest tests/agents/worker/test_arm_turnover.py`.
"""

import asyncio
import os
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from evenhand.agents.worker import catalogue_checkpoints
from evenhand.bandits.numeric.layout import ARMS
from evenhand.bandits.policies.base import NO_ARM
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.operations.audit.checks import AuditReport
from evenhand.streams.settings import Settings
from tests.agents.worker.memory_log import Crash, MemoryLog, MemoryWorker
from tests.agents.worker.plain_model import EVENTS, WAIT_MS, PlainModel

# These learn only about the arms that they showed, which is all that the plain model knows.
PLAIN = {
    "personal": "personal:list=independent",
    "window": "sw-ucb:window=12,list=independent",
    "linear": "sw-linucb:window=5,list=independent",
}
RANKED = "linucb"  # which also takes warm starts, and is left to the audit
ASSIGNMENTS = [([0, 1], [2]), ([0], [1, 2]), ([1], [2, 0])]
IDS, USERS, SHELVES = "abcdefghijk", ["u0", "u1", "u2", "bob", "cy"], ["shoes", "bags"]
MAX_ARMS, STEPS = 6, 60


class Traffic:
    """Sends the events of one seed."""

    def __init__(self, log, model, draw):
        self.log, self.model, self.draw, self.sent = log, model, draw, 0

    def send_some(self):
        kinds = [self.context, self.feedback, self.arm_event, self.forget, self.warm_start]
        for send in self.draw.choices(kinds, [12, 8, 4, 0.4, 0.6], k=self.draw.randint(3, 10)):
            self.log.time += 1
            self.sent += 1
            send()

    def some_ids(self, most):
        return self.draw.sample(IDS, self.draw.randint(1, most))

    def context(self):
        draw, address = self.draw, {"id": f"e{self.sent}", "user": self.draw.choice(USERS)}
        rules = {
            "eligible": self.some_ids(5),
            "where": {"shelf": draw.choice(SHELVES)},
            "exclude": self.some_ids(3),
            "pinned": self.some_ids(2),
            "max_shows": draw.randint(1, 2),
            "skip_rewarded": True,
            "min_slots": draw.randint(0, 1),
        }
        context = {name: rule for name, rule in rules.items() if draw.random() < 0.2}
        context |= {"slots": draw.randint(1, 3), "deferred": draw.random() < 0.15}
        context |= {"policy": draw.choice([*PLAIN, RANKED]), "features": {"x": draw.random()}}
        for _ in range(1 + (draw.random() < 0.05)):
            self.log.send("contexts", **address, **context)
        for id in self.some_ids(4) if draw.random() < 0.3 else ():  # ahead of the decision
            self.log.send("rewards", **address, type="reward", event="click", arm=id)

    def feedback(self):
        draw = self.draw
        if recent := [each for each in self.model.decisions[-25:] if each.arms]:
            decision = draw.choice(recent)
            reward = {"event": draw.choice([*EVENTS]), "arm": draw.choice(decision.arms)}
            [kind] = draw.choices(["reward", "activate", "cancel"], [6, 2, 1])
            for _ in range(draw.randint(1, 2)):
                self.log.send("rewards", id=decision.id, user=decision.user, type=kind, **reward)

    def arm_event(self):
        draw, now, ids = self.draw, self.log.time / 1000, self.some_ids(2)
        [kind] = draw.choices(["add_arms", "retire_arms", "delete_arms"], [4, 1, 1.5])
        event = {"type": kind, "arms": ids}
        if kind == "add_arms":
            event["arms"] = {id: {"shelf": draw.choice(SHELVES)} for id in ids}
            event["published"] = draw.choice([None, None, now + 2])
            event["expires"] = draw.choice([None, now + 4, now + 15])
        self.log.send("rewards", draw.randrange(self.log.partitions), **event)

    def forget(self):
        self.log.send("rewards", type="forget", user=self.draw.choice(USERS))

    def warm_start(self):
        logged = {"log": "old", "row": self.sent, "policies": [RANKED], "arms": self.some_ids(1)}
        self.log.send("rewards", type="logged", id=self.sent, logged=logged, reward=1)


class Cluster:
    """Two workers. One that crashes is replaced at once, from what reached the log."""

    def __init__(self, log, settings):
        self.log, self.settings, self.workers = log, settings, {}

    async def assign(self, assignment):
        for worker in self.workers.values():
            worker.kill()
        self.workers = {}
        for numbers in assignment:
            await self.restart(tuple(numbers))

    async def restart(self, numbers):
        while True:
            if numbers in self.workers:
                self.workers[numbers].kill()
            for topic in ("t.state", "t.shares"):
                self.log.compact(topic, numbers[0])
            self.workers[numbers] = MemoryWorker(self.log, self.settings, numbers)
            try:
                return await self.workers[numbers].start()
            except Crash:
                continue

    async def run(self, workers, step, *arguments):
        """Let these workers take a step at the same time, so that their changes race."""
        steps = (step(self.workers[numbers], *arguments) for numbers in workers)
        results = await asyncio.gather(*steps, return_exceptions=True)
        for numbers, result in zip(workers, results, strict=True):
            if isinstance(result, Crash):
                await self.restart(numbers)
            elif result:
                raise result

    async def act(self, draw):
        one = [draw.choice([*self.workers])]
        match draw.choice("cccrrrdddsssmmmkR"):
            case "c" | "r" as kind:
                topic, count = "contexts" if kind == "c" else "rewards", draw.choice([2, 100])
                await self.run([*self.workers], MemoryWorker.read, topic, count)
            case "d":
                await self.run(draw.choice([one, [*self.workers]]), MemoryWorker.drain)
            case "s":
                await self.run(one, MemoryWorker.save)
            case "m":
                await self.run(one, MemoryWorker.merge)
            case "k":
                await self.restart(*one)
            case "R" if draw.random() < 0.3:
                await self.assign(draw.choice(ASSIGNMENTS))

    async def settle(self):
        self.log.crashes = {}
        await self.run([*self.workers], MemoryWorker.drain)
        self.log.time += 2 * WAIT_MS
        for step in (MemoryWorker.drain, MemoryWorker.merge, MemoryWorker.save, MemoryWorker.merge):
            await self.run([*self.workers], step)


def records_of(history, users):
    """Follow each user's list, as the kernels do. Yield the user, the arm's row and the values."""
    for user, row in users.items():
        record = history.first[row] if row < len(history.first) else 0
        while record:
            yield user, int(history.arm[record]), history.values[record]
            record = history.following[record]


def check_nothing_is_inherited(worker, model):
    """At any moment, all that a row holds must be explained by the shows of its present arm."""
    registry = worker.replica.registry
    arms = model.arms_by_row(registry.catalogue.version)
    shows = Counter()
    for decision in model.decisions:
        for arm in (arm for arm in decision.shown if arms.get(arm.row) is arm):
            shows[decision.policy, decision.partition, arm.row] += 1
            shows[decision.policy, decision.user, arm.row] += 1
    for label in PLAIN:
        learned = registry.models[label]
        for number, sums in learned.sums.items():  # its own partitions', and the others' as merged
            for path, array in sums.items():
                if learned.layout[path].axes[0] is ARMS:
                    # No round adds more than 1 to any cell, but for those that say when it was.
                    each = len(model.decisions) if "times.rounds" in path or "halv" in path else 1
                    for row, most in enumerate(np.abs(array.reshape(len(array), -1)).max(axis=1)):
                        assert most <= each * shows[label, number, row], f"inherited {path}"
    for task in worker.tasks.values():
        partition = task.processor.partition
        for label in PLAIN:
            slots = partition.policies[label].bound_slots()
            states = [slot.selector.state for slot in slots]
            histories = [slots[0].shows.history]
            histories += [state.history for state in states if label == "personal"]
            for history in histories:
                for user, row, values in records_of(history, partition.users):
                    assert values[0] <= shows[label, user, row] > 0, f"inherited by {user}"
            for rows, counts in (w for state in states for w in windows_of(label, state)):
                held = np.bincount(rows[rows != NO_ARM], minlength=len(counts))
                assert held.tolist() == counts.tolist(), f"inherited in the window of {label}"
                assert all(n <= shows[label, task.number, row] for row, n in enumerate(held))


def windows_of(label, state):
    """Yield the rows in each sliding window, and the counts that should mirror them."""
    if label == "window":
        yield state.past_arms[: state.lessons[0]], state.means.plays.own
        yield state.shown_arms[: state.choices[0]], state.shown.own
    elif label == "linear":
        yield state.ring[slice(*state.ends)], state.occurrences


def check_nothing_is_lost(worker, model):
    """Once all has settled, each row holds exactly the rounds of its present arm."""
    registry = worker.replica.registry
    arms, expected = model.arms_by_row(registry.catalogue.version), defaultdict(lambda: np.zeros(2))
    for decision in model.decisions:
        if decision.policy == "linear" and model.given_back_at(decision) == np.inf:
            for position, arm in enumerate(decision.shown):
                if arms.get(arm.row) is arm:
                    earned = model.earned(decision, arm)
                    expected[decision.partition, position, arm.row] += 1, earned
    learned = registry.models["linear"]
    for position, row in np.ndindex(learned.positions, learned.rows):
        gram, moment = (f"{position}.ridge.{name}" for name in ("gram", "moment"))
        for number, sums in learned.sums.items():
            held = sums[gram][row, 0, 0], sums[moment][row, 0]
            assert held == pytest.approx(tuple(expected[number, position, row]))
        # What the policy chooses by must follow from those sums.
        total = {
            path: sum(sums[path][row] for sums in learned.sums.values()) for path in (gram, moment)
        }
        theta = np.linalg.solve(total[gram] + np.eye(len(total[gram])), total[moment])
        assert learned.derived[f"{position}.ridge.theta"][row] == pytest.approx(theta, abs=1e-9)


async def play(monkeypatch, seed):
    draw = random.Random(seed)
    crashes = {n: draw.choice([0, 0.5, 1]) for n in range(5000) if draw.random() < 0.02}
    log = MemoryLog(monkeypatch, crashes, partitions=3)
    monkeypatch.setattr(catalogue_checkpoints, "_LEAST_BYTES", 0)
    settings = Settings(
        name="t",
        policy=(RANKED, *(f"{label}={text}" for label, text in PLAIN.items())),
        arms=("a", "b"),
        max_arms=MAX_ARMS,
        max_shows=[1, None][seed % 2],
        aggregate=["sum", "first", "sum"][seed % 3],
        reward_events=EVENTS,
        wait=WAIT_MS / 1000,
        seed=seed,
    )
    model, cluster = PlainModel(log, settings), Cluster(log, settings)
    traffic = Traffic(log, model, draw)
    await cluster.assign(ASSIGNMENTS[0])
    for step in range(STEPS):
        traffic.send_some()
        log.time += draw.choice([1, 100, 3000])
        for _ in range(3):
            await cluster.act(draw)
        model.update()
        for worker in cluster.workers.values():
            check_nothing_is_inherited(worker, model)
        if step % 10 == 9:
            assert not (findings := log.audit(settings).findings), str(findings)
    await cluster.settle()
    model.update()
    for decision in model.decisions:
        model.check_rules(decision)
    for worker in cluster.workers.values():
        check_nothing_is_inherited(worker, model)
        check_nothing_is_lost(worker, model)
    report = log.audit(settings)
    assert (report.findings, report.unread, report.outcomes["open"]) == ([], 0, 0), str(report)
    assert report.decisions == len(model.decisions) > STEPS
    assert len({arm for decision in model.decisions for arm in decision.shown}) > MAX_ARMS


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_EXAMPLES", 3))))
def test_arms_stay_apart_and_rules_hold(monkeypatch, seed):
    asyncio.run(play(monkeypatch, seed))


def test_the_audit_allows_for_a_logged_row_that_found_room_only_after_a_crash(monkeypatch):
    asyncio.run(play(monkeypatch, 105))


count_shows = Partition.count_shows


def only_give_back(partition, round_, shows):
    count_shows(partition, round_, min(0, shows))


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ((Model, "clear_reused", lambda *_: None), "inherited"),
        ((PolicyPartition, "clear_reused", lambda *_: None), "inherited"),
        ((Partition, "clear_reused", lambda *_: None), "inherited"),
        ((Partition, "count_shows", only_give_back), "shown again"),
    ],
)
def test_the_plain_model_notices_a_fault(monkeypatch, fault, failure):
    monkeypatch.setattr(*fault)
    monkeypatch.setattr(MemoryLog, "audit", lambda *_: AuditReport())
    with pytest.raises(AssertionError, match=failure):
        asyncio.run(play(monkeypatch, 0))
