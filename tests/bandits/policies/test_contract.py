"""What every policy must do. Each entry in POLICIES is enrolled, as is the manual's example."""

import copy
from collections import Counter

import numpy as np
import pytest

from evenhand import InvalidInput, Recommender
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.policies.base import NO_USER, ON_CONTEXT, MeanSumPaths
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from tests.bandits.example_policy import WITH_EXAMPLE as POLICIES

pytestmark = pytest.mark.usefixtures("register_example")

ARMS = ["a", "b", "c", "d"]
COLUMN_NAMES = ["likes=a", "likes=b", "likes=c", "likes=d", "age"]

# Windows short enough to roll over here, and a budget that forces a choice.
VARIANTS = ["epsilon-greedy:c=2", "sw-ucb:window=24", "tsrc:budget=2,window=24"]
VARIANTS += ["linucb:half_life=100,pending=true"]

LEARNERS = [name for name in POLICIES if name not in ("random", "newest")]

every_policy = pytest.mark.parametrize("policy", [*POLICIES, *VARIANTS])


def visits(count, seed=0):
    """Yield users, some of them anonymous, with their features. Each likes one arm."""
    for number in np.random.default_rng(seed).integers(12, size=count).tolist():
        features = {"likes": [ARMS[number % 4]], "age": number / 12}
        yield (f"u{number}" if number < 9 else None), features


def play(recommender, count, seed=0, **request):
    decisions = []
    for user, features in visits(count, seed):
        decision = recommender.decide(user, features, **request)
        recommender.reward(decision.id, {arm: arm in features["likes"] for arm in decision.arms})
        decisions.append(decision)
    return decisions


def cluster(policy, count):
    """Return partitions that share one live model, as those of a worker do."""
    registry = ModelRegistry(Catalogue(), partitions=count)
    registry.add_model(parse_spec(policy))
    registry.apply([CatalogueChange(columns=COLUMN_NAMES, offer=ARMS)])
    return [
        Partition(registry, RewardJoin(JoinConfig(1, memory=1)), number, 1)
        for number in range(count)
    ]


def serve(partition, policy, user, features):
    x, arms = partition.registry.prepare(partition.registry.models[policy], features)
    round_ = PendingDecision(policy, partition.row_of(user), x)
    partition.choose([round_], [1], [arms])
    round_.rewards = (0.9 if round_.arms[0] in features["likes"] else 0.1,)
    partition.learn([round_])


@every_policy
def test_the_seed_fixes_the_choices(policy):
    first, again, other = (play(Recommender(policy, ARMS, seed), 60) for seed in (1, 1, 2))
    assert first == again != other


@every_policy
def test_inputs_are_left_untouched(policy):
    inputs = list(ARMS), {"likes": ["a"], "home": {"size": 2}}, ["b", "a"], {"a": 1, "b": 0}
    before = copy.deepcopy(inputs)
    arms, features, eligible, rewards = inputs
    recommender = Recommender(policy, arms, 1)
    decision = recommender.decide("u1", features, eligible=eligible, slots=2)
    recommender.reward(decision.id, rewards)
    recommender.scores("u1", features)
    assert inputs == before


@every_policy
def test_scores_change_nothing(policy, tmp_path):
    recommender = Recommender(policy, ARMS, 1)
    play(recommender, 40)
    recommender.save(tmp_path / "before")
    for user, features in [*visits(5), ("stranger", {"unheard": "of"})]:
        scores = recommender.scores(user, features)
        assert list(scores) == ARMS
        assert recommender.scores(user, features) == scores
    recommender.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@every_policy
@pytest.mark.parametrize("explore", [0, 0.2])
def test_probabilities_sum_to_one_over_the_eligible_arms(policy, explore):
    policy += f"{',' if ':' in policy else ':'}explore={explore}"
    [partition] = cluster(policy, 1)
    for user, features in visits(30):
        x = partition.registry.encode_known(features)
        for eligible in ([0, 1, 2, 3], [3, 1], [2]):
            row = partition.users.get(user, NO_USER)
            _, chances = partition.policies[policy].consider(x, row, np.array(eligible))
            assert len(chances) == len(eligible)
            assert chances.sum() == pytest.approx(1)
            assert chances.min() >= explore / len(eligible) - 1e-12
        serve(partition, policy, user, features)


@every_policy
def test_only_eligible_arms_are_chosen(policy):
    recommender = Recommender(policy, ARMS, 1)
    play(recommender, 30)
    assert {d.arms[0] for d in play(recommender, 40, eligible=["d", "b"])} <= {"b", "d"}


@every_policy
def test_a_propensity_is_how_often_the_arm_is_drawn_or_is_absent(policy):
    def choose(seed):
        """Make the same decision from the same state, with other draws."""
        for path, array in before.items():
            state[path][:] = array
        policy_partition._own["draws"][0] = seed
        round_ = PendingDecision(policy, partition.row_of("u1"), x)
        [[propensity]] = partition.choose([round_], [1], [b""])
        return round_.arms[0], propensity

    [partition] = cluster(policy, 1)
    for user, features in [("u1", {"likes": ["b"]}), *visits(9)]:
        serve(partition, policy, user, features)
    policy_partition, x = partition.policies[policy], partition.registry.encode_known({"age": 0.5})
    state = policy_partition._own | policy_partition.model.sums[0] | policy_partition.model.derived
    before = copy.deepcopy(state)
    counts = Counter(map(choose, range(1000)))
    if parse_spec(policy).policy.is_drawn():
        assert {propensity for _, propensity in counts} == {None}
        return
    for (_, propensity), count in counts.items():
        deviation = (1000 * propensity * (1 - propensity)) ** 0.5
        assert count == pytest.approx(1000 * propensity, abs=4 * deviation)


@every_policy
def test_with_exploration_inverse_propensities_are_unbiased(policy):
    recommender = Recommender(f"{policy}{',' if ':' in policy else ':'}explore=0.5", ARMS, 1)
    decisions = [recommender.decide(*request) for request in visits(40)]
    for decision in decisions:
        recommender.reward(decision.id, decision.arms == ["c"])
    decisions = [recommender.decide(*request) for request in visits(3000)]
    for arm in ARMS:
        weights = [(d.arms == [arm]) / d.propensities[0] for d in decisions]
        assert np.mean(weights) == pytest.approx(1, abs=0.2)  # a standard error is at most 0.05


@every_policy
def test_a_restored_copy_continues_identically(policy, tmp_path):
    original = Recommender(policy, ARMS, 1)
    play(original, 50, slots=2)
    still_open = original.decide("u1", {"likes": ["b"]})
    original.save(tmp_path / "saved")
    restored = Recommender.load(tmp_path / "saved")
    for recommender in (original, restored):
        assert recommender.reward(still_open.id, 1)
    assert play(restored, 50, seed=1, slots=2) == play(original, 50, seed=1, slots=2)
    assert restored.scores("u1", {"likes": ["b"]}) == original.scores("u1", {"likes": ["b"]})
    assert restored.summary() == original.summary()


@every_policy
@pytest.mark.parametrize("kind", ["ranked", "independent"])
def test_a_list_never_repeats_an_arm(policy, kind):
    recommender = Recommender(f"{policy}{',' if ':' in policy else ':'}list={kind}", ARMS, 1)
    assert all(len(set(d.arms)) == 3 for d in play(recommender, 40, slots=3))
    assert all(sorted(d.arms) == ARMS for d in play(recommender, 10, slots=4))
    with pytest.raises(InvalidInput, match="from 1 to the 4 eligible arms, got 5"):
        recommender.decide(slots=5)


@every_policy
def test_arms_and_features_can_arrive_midway(policy):
    recommender = Recommender(policy, ARMS, 1)
    play(recommender, 60)
    decided_before = recommender.decide("u1", {"likes": ["b"]})
    sums_before = copy.deepcopy(recommender._model.sums[0])
    recommender.add_arms([f"new{number}" for number in range(20)])
    for path, before in sums_before.items():
        grown = recommender._model.sums[0][path]
        padding = [(0, new - old) for new, old in zip(grown.shape, before.shape, strict=True)]
        assert np.array_equal(grown, np.pad(before, padding)), path
    wide = {f"fresh{number}": 0.2 for number in range(20)}
    chosen = []
    for _ in range(300):
        decision = recommender.decide(None, wide)
        recommender.reward(decision.id, decision.arms[0] not in ARMS)
        chosen += decision.arms
    assert recommender.reward(decided_before.id, 1)
    assert recommender.summary()["rounds"] == 361
    if policy != "popular":  # which keeps to what has sold, whatever it earns now
        assert np.mean([arm not in ARMS for arm in chosen[-100:]]) > 0.6


@pytest.mark.parametrize("policy", LEARNERS)
def test_it_finds_the_one_arm_that_pays(policy):
    recommender, hits = Recommender(policy, ARMS, 1), []
    for user, features in visits(600):
        decision = recommender.decide(user, features)
        hits.append(decision.arms == ["c"])
        recommender.reward(decision.id, hits[-1])
    # Chance gives 0.25 ± 0.03. A policy that seeks diversity gives up part of the rest.
    assert np.mean(hits[-200:]) > 0.6


@pytest.mark.parametrize(
    "policy", [name for name in POLICIES if POLICIES[name]().dependence() >= ON_CONTEXT]
)
def test_with_context_it_learns_who_likes_what(policy):
    recommender, hits = Recommender(policy, ARMS, 1), []
    for _, features in visits(2500):
        decision = recommender.decide(None, features)
        hits.append(decision.arms == features["likes"])
        recommender.reward(decision.id, hits[-1])
    assert np.mean(hits[-300:]) > 0.6  # no rule that ignores the context passes 0.25


@pytest.mark.parametrize("policy", LEARNERS)
def test_it_learns_from_a_log(policy):
    recommender, features = Recommender(policy, ARMS, 1), {"age": 0.5}
    recommender.warm_start(
        {"features": features, "arms": [arm], "propensities": [0.25], "reward": arm == "c"}
        for arm in ARMS * 200
    )
    assert np.mean([recommender.decide(None, features).arms == ["c"] for _ in range(100)]) > 0.5


@every_policy
def test_the_partitions_stored_sums_add_up_to_the_live_model(policy):
    count = 3 if parse_spec(policy).policy.splits else 1
    live, copies = cluster(policy, count), cluster(policy, count)
    for number, (user, features) in enumerate(visits(150), 1):
        serve(live[round(12 * features["age"]) % count], policy, user, features)
        if number % 5 == 0:  # often enough that most dumps leave some arms out
            for partition, other in zip(live, copies, strict=True):
                other.load_sums(partition.dump(all_sums=False, all_private=False)[0])
    model, rebuilt = (partitions[0].registry.models[policy] for partitions in (live, copies))
    rebuilt.refresh()
    assert model.derived or policy == "random"
    for path, array in model.derived.items():
        if not path.endswith("drift"):  # which a rebuild clears
            np.testing.assert_allclose(rebuilt.derived[path], array, atol=1e-8, err_msg=path)


@pytest.mark.parametrize(
    "policy", [name for name in POLICIES if POLICIES[name]().audited_sums() is not None]
)
def test_the_sums_declared_to_the_audit_count_every_round_once(policy):
    recommender, declared = Recommender(policy, ARMS, 1), POLICIES[policy]().audited_sums()
    xs = np.column_stack([np.ones(2100), np.random.default_rng(0).random((2100, 30))])
    arms = np.arange(2100) % 4  # more rounds than any default window, and more columns than budget
    recommender.warm_start(
        {"features": {"x": x[1:16], "y": x[16:]}, "arms": [ARMS[arm]], "reward": x[1]}
        for x, arm in zip(xs, arms, strict=True)
    )
    first, second = (recommender._model.sums[0][f"0.{path}"] for path in declared[:2])
    for arm in range(4):
        own = xs[arms == arm]
        if isinstance(declared, MeanSumPaths):
            assert (first[arm], second[arm]) == pytest.approx((len(own), own[:, 1].sum()))
        else:
            assert first[arm, :31, :31] == pytest.approx(own.T @ own)
            assert second[arm, :31] == pytest.approx(own[:, 1] @ own)


@pytest.mark.parametrize("policy", [name for name in POLICIES if not POLICIES[name].splits])
def test_one_whose_state_is_no_sum_refuses_partitions(policy):
    with pytest.raises(InvalidInput, match="needs a single partition, not 2"):
        cluster(policy, 2)


@every_policy
def test_no_play_stays_pending_once_its_round_has_ended(policy):
    [partition] = cluster(policy, 1)
    model = partition.registry.models[policy]
    x, _ = partition.registry.grow_and_prepare(model, {}, None, 2)
    rounds = [PendingDecision(policy, partition.row_of(user), x) for user in ("u1", "u2", None)]
    partition.choose(rounds, [2, 1, 2], [None] * 3)
    counts = [array for path, array in model.sums[0].items() if "pending.plays" in path]
    is_counting = counts and getattr(model.spec.policy, "pending", True)
    assert not is_counting or sum(array.sum() for array in counts) >= 5
    for round_ in rounds:
        round_.rewards = (1.0,) * len(round_.arms)
    rounds[0].active = False
    partition.learn(rounds)
    assert not any(array.any() for array in counts)
