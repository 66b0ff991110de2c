"""Two workers, an oracle and a monitor on real Kafka, checked against the log in plain numpy."""

import json
from collections import Counter

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from evenhand.bandits.policies.linucb import LinUCB
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import is_available, load_dataset
from evenhand.replay.experiment import Experiment
from tests.support import eventually, need
from tests.system import System

ROUNDS = 15_000
POLICIES = ("linucb", "sw-linucb")


@pytest.fixture(scope="module")
def loop(broker, tmp_path_factory):
    need(is_available("rsasm"), "RS-ASM is not here; run `evenhand datasets fetch rsasm`")
    with System(broker, tmp_path_factory.mktemp("loop")) as system:
        system.set(policy=" ".join(POLICIES), partitions=8)
        system.workers = [system.start("worker"), system.start("worker")]
        system.monitor = system.start("monitor")
        system.start("oracle", "rsasm")
        for worker in [worker.ready() for worker in system.workers]:
            eventually(lambda worker=worker: metrics(worker).get(("evenhand_partitions",)) == 4)
        system.replay("rsasm", "--rounds", 1000)
        system.summary = system.replay("rsasm", "--rounds", ROUNDS - 1000, "--seed", 1)
        rewards = {event["id"]: event["reward"] for event in system.events("rewards")}
        system.log = [d | {"reward": rewards[d["id"]]} for d in system.events("decisions")]
        yield system


def metrics(role):
    """Return samples by (metric, *label values), leaving out the name."""
    return {
        (sample.name, *(v for k, v in sorted(sample.labels.items()) if k != "name")): sample.value
        for family in text_string_to_metric_families(role.get("/metrics"))
        for sample in family.samples
    }


def test_two_replays_are_counted_exactly_and_their_ids_never_collide(loop):
    assert [loop.summary[policy]["rounds"] for policy in POLICIES] == [ROUNDS, ROUNDS]
    assert len({decision["id"] for decision in loop.log}) == len(loop.log) == 2 * ROUNDS


def test_partitions_do_not_change_what_is_learned(loop):
    experiment, dataset = Experiment(ROUNDS, delay=512), load_dataset("rsasm")
    alone = [simulate(dataset, "linucb", experiment, seed).measures.accuracy for seed in range(3)]
    # One short run varies by about 0.015; eight isolated models would be 0.1 behind this early.
    assert loop.summary["linucb"]["accuracy"] == pytest.approx(np.mean(alone), abs=0.06)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_monitor_equals_a_recomputation_from_the_topics(loop, policy):
    rounds = [round_ for round_ in loop.log if round_["policy"] == policy]
    rewards = np.array([round_["reward"] for round_ in rounds])
    _, users = np.unique([round_["user"] for round_ in rounds], return_inverse=True)
    visits, plays = np.bincount(users), list(Counter(r["arms"][0] for r in rounds).values())
    accuracies = np.bincount(users, rewards) / visits
    judged = accuracies[visits * rewards.mean() >= 3]
    expected = {
        "rounds_total": len(rounds),
        "reward_total": rewards.sum(),
        "accuracy": rewards.mean(),
        "diversity": 1 - np.std(plays, ddof=1) / np.mean(plays) / np.sqrt(18),
        "unserved_share": np.mean(judged <= rewards.mean() / 8),
    }
    monitor = loop.monitor.ready()
    eventually(
        lambda: (
            {n: metrics(monitor).get((f"evenhand_{n}", policy)) for n in expected}
            == pytest.approx(expected)
        )
    )
    served = metrics(monitor)
    for rank in (10, 25, 50, 75, 90):
        exact = np.percentile(accuracies, rank, method="inverted_cdf")
        assert served["evenhand_user_accuracy", str(rank), policy] == pytest.approx(
            exact, abs=0.001
        )


def test_every_worker_chooses_by_the_sums_over_the_whole_log(loop):
    dataset = load_dataset("rsasm")

    def vector(features):
        return np.array([1, *(features.get(column, 0) for column in dataset.columns)], float)

    def index(arm, x):
        rounds = [r for r in loop.log if r["policy"] == "linucb" and r["arms"] == [arm]]
        seen = np.array([vector(round_["features"]) for round_ in rounds])
        inverse = np.linalg.inv(np.eye(seen.shape[1]) + seen.T @ seen)
        estimate = x @ inverse @ seen.T @ [round_["reward"] for round_ in rounds]
        return estimate + LinUCB().width() * np.sqrt(np.einsum("ij,jk,ik->i", x, inverse, x))

    # LinUCB keeps the indices close together, so a model that lacked a few rounds would differ.
    probes = [dataset.context(row) for row in range(0, len(dataset), 4)]
    x = np.array([vector(features) for features in probes])
    best = np.argmax([index(arm, x) for arm in dataset.arms], axis=0)
    loop.send(
        "contexts",
        *({"id": f"probe-{n}", "features": f, "policy": "linucb"} for n, f in enumerate(probes)),
    )
    share_reader = loop.drained(open_decisions=len(probes))
    assert len({manifest.config.owner for manifest in share_reader.shares.complete()}) == 2
    chosen = {decision["id"]: decision["arms"][0] for decision in loop.events("decisions")}
    assert [chosen[f"probe-{n}"] for n in range(len(probes))] == [dataset.arms[arm] for arm in best]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["control"], "holds the dataset rsasm"),
        (["rsasm", "--policy", "linubc"], "did you mean 'linucb'"),
        (["rsasm", "--name", "nobody"], "no worker"),
    ],
)
def test_a_replay_that_cannot_be_served_names_the_mismatch(loop, arguments, cause):
    done = loop.run("replay", *arguments, "--patience", 0.5)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_clicks_only_with_lost_rewards_never_stalls_and_settles_every_round(system):
    system.set(policy="linucb", wait=2, settle="after-wait", partitions=2)
    worker = system.start("worker").ready()
    done = system.run("replay", "control", "--patience", 0.5)
    assert (done.returncode, "no oracle" in done.stderr) == (2, True), done.stderr
    system.start("oracle", "control", "--clicks-only", "--drop", 0.3, "--delay", 0.1)
    summary = system.replay("control", "--rounds", 400, "--in-flight", 200)["linucb"]
    clicks = [json.loads(record.value)["reward"] for record in system.records("rewards")]
    assert summary["rounds"] == 400 and set(clicks) == {1}
    assert 0 < summary["accuracy"] <= len(clicks) / 400 < 0.7
    assert "after-wait" not in worker.said()
