"""How often a shadow's interval holds the truth, and how often an A/B test names a false winner.

python -m benchmarks.intervals [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np

from evenhand import Recommender
from evenhand.agents.worker.processing.traffic_split import pick_policy
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.shadows import ShadowPolicies
from evenhand.operations.ab_comparison import RewardSample, compare

ARMS = ["a", "b", "c", "d", "e"]
CITIES, USERS, DELAY = 4, 1000, 100
SHADOWS = [  # the serving policy, the shadow, the mean click rate, and the rounds
    ("personal:explore=0.2", "linucb", 0.2, 5000),
    ("linucb:explore=0.2", "personal", 0.2, 5000),
    ("personal:explore=0.1", "personal:alpha=2", 0.03, 20_000),
]


class Audience(NamedTuple):
    """Users whose click rates depend on their city, on how keen they are and on their own taste."""

    rates: np.ndarray  # by user and arm
    draws: np.random.Generator

    @classmethod
    def drawn(cls, seed, rate):
        draws = np.random.default_rng(seed)
        by_city = draws.normal(0, 0.5, (CITIES, len(ARMS)))[np.arange(USERS) % CITIES]
        own = draws.normal(0, 0.5, (USERS, 1)) + draws.normal(0, 0.3, (USERS, len(ARMS)))
        return cls(np.minimum(1, rate * np.exp(by_city + own - 0.3)), draws)

    def visits(self, rounds):
        weights = 1 / (np.arange(USERS) + 50)
        return self.draws.choice(USERS, rounds, p=weights / weights.sum()).tolist()

    def click(self, user, arm):
        return float(self.draws.random() < self.rates[user, ARMS.index(arm)])


def features_of(user):
    return {"city": f"city {user % CITIES}"}


def shadow_run(seed, server, shadow, rate, rounds):
    """Return the estimate, and what the shadow's choices were truly worth in the same rounds."""
    audience, registry = Audience.drawn(seed, rate), ModelRegistry(Catalogue())
    model = registry.add_model(parse_spec(f"server={server}"))
    registry.add_model(parse_spec(f"shadow={shadow}"))
    registry.apply([CatalogueChange(offer=ARMS)])
    xs = [registry.grow_and_prepare(model, features_of(user))[0] for user in range(CITIES)]
    partition = Partition(registry, RewardJoin(JoinConfig(1, 1)), seed=seed)
    shadows, truth = ShadowPolicies(partition, {"shadow": WeightedSums()}, seed), []
    for _ in range(rounds // DELAY):
        users, known = audience.visits(DELAY), partition.user_rows
        batch = [PendingDecision("server", partition.row_of(str(u)), xs[u % CITIES]) for u in users]
        partition.choose(batch, [1] * DELAY, [None] * DELAY)
        for user, round_ in zip(users, batch, strict=True):
            shadows.watch(round_, model.offered, is_stranger=round_.user >= known)
            round_.rewards = (audience.click(user, round_.arms[0]),)
            if round_.shadows["shadow"].weight is not None:
                choice = partition.policies["shadow"].consider(round_.x, round_.user, model.offered)
                truth.append(choice[1] @ audience.rates[user])
        partition.learn(batch)
        shadows.learn(batch)
    return ShadowEstimate.of(shadows.sums["shadow"]), np.mean(truth or [np.nan])


def has_winner(seed, is_frozen, rate=0.2, rounds=10_000):
    """Split the users between two copies of `personal`, and say whether one is named."""
    audience, weights = Audience.drawn(seed, rate), {f"a{seed}": 1.0, f"b{seed}": 1.0}
    copies = {label: Recommender("personal", ARMS, 2 * seed + n) for n, label in enumerate(weights)}
    side = [pick_policy(b"%d" % user, weights) for user in range(USERS)]
    tallies = {label: np.zeros((USERS, 2)) for label in weights}

    def play(recommender, user, id):
        decision = recommender.decide(id, features_of(user))
        recommender.reward(decision.id, reward := audience.click(user, decision.arms[0]))
        return reward

    if is_frozen:  # it has met none of these users, so its choice goes by their city
        trained = Recommender("personal", ARMS, seed)
        for user in audience.visits(1000):
            play(trained, user, None)
        frozen = [trained.decide(None, features_of(user)).arms[0] for user in range(CITIES)]
    for user in audience.visits(rounds):
        if is_frozen:
            tallies[side[user]][user] += 1, audience.click(user, frozen[user % CITIES])
        else:
            tallies[side[user]][user] += 1, play(copies[side[user]], user, user)
    samples = {label: RewardSample(users, *users.sum(axis=0)) for label, users in tallies.items()}
    low, high = compare(*weights, samples).interval
    return not low <= 0 <= high


def main(runs=200):
    print("| serving | shadow | click rate | rounds | with an interval | which held | half-width |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for server, shadow, rate, rounds in SHADOWS:
        results = [shadow_run(seed, server, shadow, rate, rounds) for seed in range(runs)]
        told = [(estimate.reward, truth) for estimate, truth in results if not estimate.doubt]
        held = sum(reward.low <= truth <= reward.high for reward, truth in told)
        width = np.mean([(reward.high - reward.low) / 2 / truth for reward, truth in told])
        setting = f"`{server}` | `{shadow}` | {rate:.0%} | {rounds:,}"
        print(f"| {setting} | {len(told)} | {held} | {width:.0%} |", flush=True)
    for kind, is_frozen in ("one frozen model", True), ("a learning policy", False):
        winners = sum(has_winner(seed, is_frozen) for seed in range(runs))
        print(f"Two copies of {kind}: a winner in {winners} of {runs} runs", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
