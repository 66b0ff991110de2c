"""Shadows in a worker, and the warning that a change has started a new model."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from benchmarks.system import eventually
from evenhand.agents.worker.label_warnings import label_warnings
from evenhand.bandits.policies.spec import parse_specs
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import WorkerConfig
from tests.agents.worker.memory_log import MemoryLog, MemoryWorker
from tests.operations.shop import command

SETTINGS = Settings(name="t", policy=("random", "new=linucb:shadow=true"), arms=("a", "b", "c"))


@pytest.fixture
def log(monkeypatch):
    return MemoryLog(monkeypatch)


async def serve(log, worker, name, count, **fields):
    for number in range(count):
        log.send("contexts", id=f"{name}{number}", user=f"u{number}", **fields)
    await worker.drain()


async def pay(log, worker, name, count):
    for number in range(count):
        log.send("rewards", id=f"{name}{number}", user=f"u{number}", rewards={})
    await worker.drain()


def plays(worker, position=0):
    sums = worker.replica.registry.models["new"].sums[0]
    return sums[f"{position}.ridge.gram"][:3, 0, 0].tolist()


def test_a_shadow_serves_no_one_and_learns_each_round_once_across_a_restart(log):
    async def play():
        worker = await MemoryWorker(log, SETTINGS).start()
        await serve(log, worker, "settled", 30, slots=2)
        await pay(log, worker, "settled", 30)
        await serve(log, worker, "open", 20, slots=2, exclude=["c"])
        await serve(log, worker, "pinned", 5, pinned=["c"])
        await serve(log, worker, "cancelled", 1)
        await serve(log, worker, "asked for", 1, policy="new")
        await worker.save()
        worker = await MemoryWorker(log, SETTINGS).start()
        log.send("rewards", id="cancelled0", user="u0", type="cancel")
        await pay(log, worker, "open", 20)
        await pay(log, worker, "pinned", 5)
        await worker.save()
        return worker

    worker = asyncio.run(play())
    assert {each["policy"] for each in log.events("decisions")} == {"random"}
    assert (sum(plays(worker)), sum(plays(worker, position=1))) == (55, 50)
    sums = worker.processor.shadows.sums["new"]
    assert (sums.rounds, sums.mean_weight) == (50, pytest.approx(1, abs=0.5))
    report = log.audit(SETTINGS)
    assert report.verdict == "agrees" and report.policies["new"].rounds == 0


def test_new_parameters_start_the_estimate_again_and_a_shadow_can_go_on_to_serve(log):
    async def play():
        worker = await MemoryWorker(log, SETTINGS).start()
        await serve(log, worker, "first", 30)
        await pay(log, worker, "first", 20)
        await worker.save()
        changed = replace(SETTINGS, policy=("random", "new=linucb:shadow=true,alpha=2"))
        worker = await MemoryWorker(log, changed).start()
        await pay(log, worker, "first", 30)
        assert worker.processor.shadows.sums["new"].rounds == 0
        await worker.save()
        worker = await MemoryWorker(log, replace(SETTINGS, policy=("new=linucb",))).start()
        await serve(log, worker, "own", 4)
        await pay(log, worker, "own", 4)
        await worker.save()
        return sum(plays(worker))

    assert asyncio.run(play()) == 24
    assert log.audit(SETTINGS).verdict == "agrees"


def test_a_shadow_that_has_no_room_for_a_list_costs_no_request(log):
    async def play():
        worker = await MemoryWorker(log, replace(SETTINGS, model_memory=0.007)).start()
        await serve(log, worker, "long", 3, slots=3)
        await pay(log, worker, "long", 3)
        return worker

    worker = asyncio.run(play())
    assert len(log.events("decisions")) == 3 == sum(plays(worker))
    assert worker.replica.registry.models["new"].positions == 1


@pytest.mark.parametrize(
    ("before", "after", "remedy"),
    [
        (["linucb"], ["linucb:alpha=2"], "--policy linucb=linucb:alpha=2"),
        (["my own=linucb"], ["linucb:alpha=2"], "--policy 'my own=linucb:alpha=2'"),
        (["linucb:alpha=1"], ["linucb:alpha=2"], "model save old.model --policy linucb:alpha=1"),
        (["linucb"], ["linucb:intercept=false"], "does not fit"),
        (["linucb"], ["linucb", "linucb:alpha=2"], None),
        (["linucb"], ["fresh=linucb:alpha=2"], None),
        (["main=linucb"], ["main=linucb:alpha=2"], None),
        (["linucb"], ["personal"], None),
    ],
)
def test_a_warning_comes_only_when_a_change_starts_a_new_model(before, after, remedy):
    policies = {label: spec.text for label, spec in parse_specs(before).items()}
    stored = WorkerConfig(policies=policies, serving=list(policies))
    warnings = list(label_warnings(stored, parse_specs(after)))
    assert [remedy in warning for warning in warnings] == [True] * bool(remedy)


def test_pinned_rows_teach_a_shadow_whose_estimate_reaches_status_and_the_metrics(system):
    def send(name, count, **fields):
        ids = [{"id": name, "user": f"u{number}"} for number in range(count)]
        system.send("contexts", *(each | fields for each in ids))
        system.covered()
        shown = [each for each in system.events("decisions") if each["id"] == name]
        paid = [{"id": name, "user": e["user"], "reward": int(e["arms"] == ["jam"])} for e in shown]
        system.send("rewards", *paid)
        system.drained()

    system.set(policy="random new=linucb:shadow=true", arms="tea,jam", partitions=2)
    worker, monitor = system.start("worker"), system.start("monitor")
    worker.ready()
    for arm in ("tea", "jam"):
        send(f"old system: {arm}", 40, pinned=[arm])
    assert "new: cannot tell. No round has settled" in command(system, "status").stdout
    send("own", 400)
    status = json.loads(command(system, "status", "--json").stdout)
    assert list(status["policies"]) == ["random"]
    estimate = status["shadows"]["new"]
    assert (estimate["rounds"], estimate["reward"]["value"]) == (400, pytest.approx(1))
    assert "in 400 rounds: more" in command(system, "status").stdout
    sample = f'evenhand_shadow_reward{{name="{system.name}",policy="new"}} 1.0'
    eventually(lambda: sample in monitor.ready().get("/metrics"), timeout=20)

    worker.terminate()
    worker.wait()
    changed = system.start("worker", env={"EVENHAND_POLICY": "random:explore=0.5"})
    eventually(lambda: "start the workers with --policy random=random:explore" in changed.said())
