"""How policies fare when rewards come late, rates change, rewards are money, or one user floods.

    python -m benchmarks.over_time personal thompson:pending=true [--only turnover] [--seeds 5]

turnover
    Twenty live items, of which the oldest is replaced every 200 rounds. Their click rates are
    0.03·exp(N(0, 1) − 0.5), and rewards come 500 rounds late.
kafka
    The same through two workers, with 500 rounds in flight. It runs only if named.
rise
    Five arms spread evenly from 2% to 5%, of which the worst rises to 8% after 50,000 rounds. Then
    the same at ten times those rates, and with 20 arms.
steady
    The same arms for 60,000 rounds with no rise, in the simulator, which allows many seeds.
money
    Ten arms sell in 2% to 10% of the rounds, for about 20. The range goes to 40, or to 500.
flood
    Twenty arms at 1% to 5%. After 30,000 rounds, one id rewards the worst arm 1,500 times.

Every policy meets the same luck. Earnings are the true rates of the arms chosen, not counts of
clicks. The output is a Markdown table.
"""

import argparse
import copy
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from benchmarks.system import System, kafka
from evenhand import Client, Recommender
from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import NO_USER
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment
from evenhand.streams.kafka import connections

ROUNDS, LIVE, REPLACED_EVERY, DELAY = 60_000, 20, 200, 500
RISES_AT, KAFKA_BATCH = 50_000, 25

Figures = dict[str, float]


def serve(
    recommender: Recommender,
    rates: Floats,
    draws: np.random.Generator,
    users: Sequence[int | None],
    price: Callable[[], float] = lambda: 1.0,
) -> list[int]:
    """Reward each visit at once, and return the arms chosen. An arm's id is its place."""
    arms = []
    for user, luck in zip(users, draws.random(len(users)).tolist(), strict=True):
        decision = recommender.decide(user)
        arms.append(int(decision.arms[0]))
        recommender.reward(decision.id, price() if luck < rates[arms[-1]] else 0.0)
    return arms


def items_and_luck(seed: int) -> tuple[Floats, Floats]:
    draws = np.random.default_rng(seed)
    rates = 0.03 * np.exp(draws.normal(size=LIVE + ROUNDS // REPLACED_EVERY) - 0.5)
    return np.minimum(rates, 1), draws.random(ROUNDS)


def replace_item(host: Recommender | Client, round_: int) -> None:
    if round_ and round_ % REPLACED_EVERY == 0:
        oldest = round_ // REPLACED_EVERY - 1
        host.delete_arms([oldest])
        host.add_arms([oldest + LIVE])


def turnover(policy: str, seed: int) -> Figures:
    (rates, luck), recommender = items_and_luck(seed), Recommender(policy, range(LIVE), seed)
    chances, waiting = np.zeros(ROUNDS), deque[tuple[str, bool]]()
    for round_ in range(ROUNDS):
        replace_item(recommender, round_)
        decision = recommender.decide()
        chances[round_] = rates[int(decision.arms[0])]
        waiting.append((decision.id, bool(luck[round_] < chances[round_])))
        if len(waiting) > DELAY:
            recommender.reward(*waiting.popleft())
    return {"turnover: clicks a round": float(chances.mean())}


def turnover_over_kafka(policy: str, seed: int) -> Figures:
    with kafka() as new_system, new_system() as system:
        system.set(policy=policy, seed=seed, snapshot_interval=1)
        for worker in [system.start("worker") for _ in range(2)]:
            worker.ready()
        chances = send_turnover(system, seed)
        system.drained()
        system.run("audit").check_returncode()
    return {"turnover over Kafka: clicks a round": float(chances.mean())}


def send_turnover(system: System, seed: int) -> Floats:
    (rates, luck), chances = items_and_luck(seed), np.zeros(ROUNDS)
    with (
        Client(name=system.name, broker=system.broker, timeout=60) as client,
        closing(connections.producer(system.settings)) as producer,
        closing(connections.consumer(system.settings)) as consumer,
    ):

        def send(topic: str, events: Iterable[dict[str, object]]) -> None:
            for event in events:
                producer.send(topic, json.dumps(event).encode(), str(event["id"]).encode())
            producer.flush()

        client.add_arms(range(LIVE))
        consumer.assign(list(connections.bounds(consumer, system.topics.decisions)))
        consumer.seek_to_beginning()
        for start in range(0, ROUNDS + DELAY, KAFKA_BATCH):
            if start < ROUNDS:
                replace_item(client, start)
                undecided = set(range(start, start + KAFKA_BATCH))
                send(system.topics.contexts, ({"id": str(n)} for n in sorted(undecided)))
                while undecided:
                    for records in consumer.poll(100).values():
                        for decision in (json.loads(record.value) for record in records):
                            chances[int(decision["id"])] = rates[int(decision["arms"][0])]
                            undecided.discard(int(decision["id"]))
            due = range(max(0, start - DELAY), start - DELAY + KAFKA_BATCH)
            rewards = ({"id": str(n), "reward": int(luck[n] < chances[n])} for n in due)
            send(system.topics.rewards, rewards)
    return chances


def rise(policy: str, seed: int, arms: int = 5, times: int = 1) -> Figures:
    rates, draws = times * np.linspace(0.02, 0.05, arms), np.random.default_rng(seed)
    recommender, case = Recommender(policy, range(arms), seed), f"rise, {arms} arms, ×{times}"
    serve(recommender, rates, draws, [None] * RISES_AT)
    rates[0] = times * 0.08
    last = serve(recommender, rates, draws, [None] * (ROUNDS - RISES_AT))[-1000:]
    return {f"{case}: seeds in which it has most of the last 1,000 rounds": last.count(0) > 500}


def steady(policy: str, seed: int, arms: int = 5, times: int = 1) -> Figures:
    rates = times * np.linspace(0.02, 0.05, arms, dtype=np.float32)[None]
    ids, anonymous = tuple(map(str, range(arms))), np.array([NO_USER])
    dataset = Dataset("steady", ids, (), csr_array((1, 0)), rates, ("unused",), anonymous)
    earned = simulate(dataset, policy, Experiment(ROUNDS), seed).expected_reward[-1]
    return {f"steady, {arms} arms, ×{times}: clicks a round": float(earned / ROUNDS)}


def money(policy: str, seed: int, top: int) -> Figures:
    rates, draws = np.linspace(0.02, 0.1, 10), np.random.default_rng(seed)
    recommender = Recommender(policy, range(10), seed, reward_range=(0, top))
    arms = serve(recommender, rates, draws, [None] * 20_000, partial(draws.uniform, 10, 30))
    return {f"money, range to {top}: earned a round, of 2": 20 * float(rates[arms].mean())}


def flood(policy: str, seed: int, users: int) -> Figures:
    """The same 600 new users come to a copy that was spared the flood."""
    rates, draws = np.linspace(0.01, 0.05, 20), np.random.default_rng(seed)
    flooded = Recommender(policy, range(20), seed)
    serve(flooded, rates, draws, draws.integers(users, size=30_000).tolist())
    spared = Recommender._from_saved(flooded._saved())
    for _ in range(1500):
        flooded.reward(flooded.decide("bot", eligible=[0]).id, 1)
    others = range(users, users + 600)
    shown = [
        serve(each, rates, copy.deepcopy(draws), others).count(0) for each in (flooded, spared)
    ]
    return {f"flood, among {users:,} users: points gained by its arm": (shown[0] - shown[1]) / 6}


Scenario = Callable[[str, int], Figures]
SCENARIOS: dict[str, tuple[int, list[Scenario]]] = {  # with the usual number of seeds
    "turnover": (5, [turnover]),
    "kafka": (5, [turnover_over_kafka]),
    "rise": (10, [rise, partial(rise, times=10), partial(rise, arms=20)]),
    "steady": (100, [steady, partial(steady, times=10), partial(steady, arms=20)]),
    "money": (5, [partial(money, top=40), partial(money, top=500)]),
    "flood": (10, [partial(flood, users=3000), partial(flood, users=10**9)]),
}


def rows(scenario: Scenario, policies: Sequence[str], seeds: int) -> Iterator[str]:
    runs = [[scenario(policy, seed) for seed in range(seeds)] for policy in policies]
    for name, first in runs[0][0].items():
        found = ([figures[name] for figures in own] for own in runs)
        is_count = isinstance(first, bool)
        cells = (f"{sum(own)} of {seeds}" if is_count else f"{np.mean(own):.4g}" for own in found)
        yield f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("policies", nargs="+")
    parser.add_argument("--only", choices=SCENARIOS, action="append")
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    print(f"| | {' | '.join(f'`{policy}`' for policy in options.policies)} |")
    print("|---" + "|--:" * len(options.policies) + "|")
    for name in options.only or [name for name in SCENARIOS if name != "kafka"]:
        seeds, scenarios = SCENARIOS[name]
        for scenario in scenarios:
            print(*rows(scenario, options.policies, options.seeds or seeds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
