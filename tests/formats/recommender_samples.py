"""How the samples of a saved Recommender are made. Each has a decision "open" for one arm."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from evenhand import Recommender
from evenhand.bandits.policies import POLICIES
from tests.formats.reader import SAMPLES, recommender_format

FEATURES = {"city": "Angers", "age": 0.3}
VECTOR = [n % 5 / 4 for n in range(32)]
RICH_POLICIES = ("personal", "hybrid-linucb")
LEARNED_LOG = [
    {"user": "logged", "features": FEATURES, "arms": [arm], "propensities": [0.5], "reward": 2}
    for arm in "abd"
]


def missing_samples():
    """Return a maker for each sample that the current format lacks, by its path."""
    with TemporaryDirectory() as scratch:
        Recommender("random").save(path := Path(scratch, "saved"))
        folder = SAMPLES / f"recommender-{recommender_format(path)}"
    makers = {folder / policy: partial(plain, policy) for policy in POLICIES}
    makers |= {folder / f"rich-{policy}": partial(rich, policy) for policy in RICH_POLICIES}
    makers[folder / "shop"] = shop
    return {path: make for path, make in makers.items() if not path.exists()}


def plain(policy):
    recommender = Recommender(policy, {"a": {"size": 1}, "b": {"size": -1}}, seed=0)
    for number in range(30):
        decision = recommender.decide(f"u{number % 3}", FEATURES)
        recommender.reward(decision.id, (decision.arms == ["a"]) != (number % 3 == 0))
    recommender.decide("u0", FEATURES, id="open")
    return recommender


def rich(policy):
    """Lists, hashed columns, a warm start, a retired arm, and no option at its default."""
    arms = {arm: {"size": n, "shelf": f"s{n % 2}"} for n, arm in enumerate("abcd")}
    options = {"wait": 5, "default_reward": 0, "reward_range": (-1, 3), "max_columns": 4}
    recommender = Recommender(f"main={policy}:explore=0.1", arms, 7, **options, model_memory=512)
    recommender.warm_start(LEARNED_LOG)
    for number in range(30):
        features = FEATURES | {"street": f"s{number % 5}"}
        decision = recommender.decide(f"u{number % 3}", features, slots=1 + number % 2)
        if number % 7:  # the rest earn the default, or are still open
            recommender.reward(decision.id, {decision.arms[-1]: number % 5 - 1})
    recommender.retire_arms(["d"])
    recommender.decide("u0", FEATURES, id="open")
    return recommender


def shop():
    """Lifetimes, a reused row, vectors, shows, and a click that waits for its purchase."""
    arms = [
        {"id": arm, "features": {"shelf": f"s{n % 2}", "look": [n / 9, *VECTOR]}, "expires": 9e9}
        for n, arm in enumerate("abcd")
    ]
    options = {"aggregate": "sum", "reward_events": {"click": 0.25, "buy": 0.5}, "wait": 2}
    recommender = Recommender("hybrid-linucb", arms, 0, **options, max_arms=4, max_shows=1)
    for arm in "abd":
        decision = recommender.decide("u0", FEATURES | {"query": VECTOR}, eligible=[arm])
        recommender.reward(decision.id, event="click")
    recommender.delete_arms(["d"])
    recommender.add_arms([{"id": "e", "features": {"shelf": "s0"}, "published": 1}])
    recommender.decide("u0", FEATURES, id="open", eligible=["c"])
    recommender.reward("open", event="click")
    return recommender
