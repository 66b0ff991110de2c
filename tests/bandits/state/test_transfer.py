"""A model keeps its meaning under other numbers for its arms and columns, in any partitions."""

import numpy as np
import pytest

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.inputs.interactions import read_interactions
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.numeric.layout import ArrayKind
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.interactions import learn_interactions
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.transfer import matching
from evenhand.bandits.state.transfer.partitions import put_model, take_model
from evenhand.bandits.state.transfer.portable_model import PortableModel

ARMS = ["a", "b", "c", "d"]
USERS = [f"u{number}" for number in range(9)]
# These also go by a partition's own latest choices, which are no part of a model.
BY_OWN_CHOICES = {"sw-linucb", "sw-ucb", "portfolio", "exp3"}


def cluster(policy, count, arms=ARMS, columns=(), max_columns=256):
    registry = ModelRegistry(Catalogue(max_columns), partitions=count)
    registry.add_model(parse_spec(f"main={policy}"))
    registry.apply([CatalogueChange(columns=[*columns], offer=arms)])
    return [Partition(registry, RewardJoin(JoinConfig(9, 9)), n, 1) for n in range(count)]


def features_of(user):
    return {"likes": ARMS[int(user[1:]) % 4], "age": int(user[1:]) / 9}


def home(partitions, user):
    return partitions[int(user[1:]) % len(partitions)]


def decide(partition, user, slots=1):
    registry = partition.registry
    x, _ = registry.grow_and_prepare(registry.models["main"], features_of(user), None, slots)
    round_ = PendingDecision("main", partition.row_of(user), x)
    partition.choose([round_], [slots], [None])
    return round_


def play(partitions, rounds, users=USERS, pays=lambda user, arm: arm == features_of(user)["likes"]):
    for user in np.random.default_rng(0).choice(users, rounds).tolist():
        round_ = decide(home(partitions, user), user, slots=2)
        round_.rewards = tuple(float(pays(user, arm)) for arm in round_.arms)
        home(partitions, user).learn([round_])


def move(source, target):
    old, registry = source[0].registry, target[0].registry
    new = matching.missing_arms(old.catalogue, registry.catalogue, None)
    registry.apply([matching.change_to_hold(old.catalogue, new)])
    model = PortableModel.merged([take_model(each, "main") for each in source])
    model = model.renumbered(
        old.models["main"], matching.numbering(old.catalogue, registry.catalogue)
    )
    registry.apply([matching.change_of_factors(old.models["main"], registry.catalogue)])
    homes = np.array([home(target, user).number for user in model.users])
    for partition, part in zip(target, model.split(homes, len(target)), strict=True):
        put_model(partition, "main", part, registry.catalogue.version)


def indices(partitions, user, arms=ARMS):
    partition = home(partitions, user)
    registry, policy = partition.registry, partition.policies["main"]
    rows = np.array([registry.catalogue.arms.row_of[arm] for arm in arms])
    policy.bound_slots()[0].selector.draws.word[0] = 7
    return policy.consider(registry.encode_known(features_of(user)), partition.users[user], rows)[0]


def totals(partitions):
    return PortableModel.merged([take_model(each, "main") for each in partitions]).sums


def shows(partition, user):
    counts = np.zeros(partition.registry.models["main"].rows)
    partition.policies["main"].read_shows(partition.users[user], 0.0, counts, counts > 0)
    return {arm: counts[row] for arm, row in partition.registry.catalogue.arms.row_of.items()}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_moved_model_scores_as_it_did_whatever_was_there_before(policy):
    counts = (2, 3) if POLICIES[policy].splits else (1, 1)
    source = cluster(policy, counts[0])
    target = cluster(policy, counts[1], ["d", "b", "c"], ["age", "likes=d", "likes=b"])
    play(source, 120)
    play(target, 60, [*USERS[:4], "u77"], pays=lambda user, arm: arm == "d")
    before = [indices(source, user) for user in USERS]
    move(source, target)
    if policy in BY_OWN_CHOICES:
        moved, original = totals(target), totals(source)
        assert {path: sums.sum() for path, sums in moved.items()} == pytest.approx(
            {path: sums.sum() for path, sums in original.items()}, abs=2
        )
    else:
        assert np.allclose([indices(target, user) for user in USERS], before, atol=1e-9)
    play(target, 60)
    assert not np.isnan([indices(target, user) for user in USERS]).any()


@pytest.mark.parametrize("policy", ["sw-ucb:window=24", "tsrc:budget=2,window=24"])
def test_a_loaded_window_runs_out(policy):
    source, target = cluster(policy, 1), cluster(policy, 2)
    play(source, 100, pays=lambda user, arm: True)
    move(source, target)
    path = "0.means.rewards.own" if policy.startswith("sw") else "0.rewards.own"
    assert totals(target)[path].sum() >= 20
    play(target, 100, pays=lambda user, arm: False)
    assert not totals(target)[path].any()


@pytest.mark.parametrize("users", [(30, 0), (30, 300), (0, 30)])
def test_a_model_brings_its_own_imported_history_or_none(users):
    source, target = cluster("collaborative", 1), cluster("collaborative", 1, ARMS[::-1])
    for [partition], count in zip((source, target), users, strict=True):
        pairs = [(f"u{n}", ARMS[(n + k * count) % 4]) for n in range(count) for k in (0, 1)]
        if pairs:
            learn_interactions(partition, read_interactions(pairs))
        play([partition], 60)
    before = [indices(source, user) for user in USERS]
    move(source, target)
    assert np.allclose([indices(target, user) for user in USERS], before)


def test_hashed_columns_keep_their_meaning_and_one_that_has_no_room_is_dropped():
    source = cluster("linucb", 1, columns=["age", "unused"], max_columns=2)
    target = cluster("linucb", 1, columns=["other", "age"], max_columns=2)
    play(source, 120)
    before = [indices(source, user) for user in USERS]
    move(source, target)
    assert np.allclose([indices(target, user) for user in USERS], before)


def test_shows_never_fall_and_the_measures_stay():
    source, [target] = cluster("personal", 1), cluster("personal", 1)
    play(source, 30, ["u1", "u2"])
    play([target], 20, ["u1", "u3"])
    ours, theirs, third = shows(target, "u1"), shows(source[0], "u1"), shows(target, "u3")
    tallies = target.policies["main"].tallies.arms.copy()
    for _ in range(2):
        move(source, [target])
        assert shows(target, "u1") == {arm: max(ours[arm], theirs[arm]) for arm in ARMS}
    assert (shows(target, "u2"), shows(target, "u3")) == (shows(source[0], "u2"), third)
    assert np.array_equal(target.policies["main"].tallies.arms, tallies)
    assert (
        not target.policies["main"].bound_slots()[0].selector.state.user_records(target.users["u3"])
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_open_rounds_leave_no_trace_in_a_model_that_is_saved_or_loaded(policy):
    source, [target], untouched = (cluster(policy, 1) for _ in range(3))
    for partitions in (source, untouched):
        play(partitions, 30)
    source[0].join.open([b"left behind"], [decide(source[0], "u1")], 0)
    target.join.open([b"paid", b"cancelled"], opened := [decide(target, "u1") for _ in "12"], 0)
    move(source, [target])
    loaded = target.policies["main"].dump(ArrayKind.SUMMED, True)
    opened[0].rewards, opened[1].active = (1.0,), False
    target.learn(opened)
    assert target.policies["main"].dump(ArrayKind.SUMMED, True) == loaded
    assert target.policies["main"].tallies.columns[0, 0] == 1
    if policy not in BY_OWN_CHOICES:
        assert np.allclose(indices([target], "u1"), indices(untouched, "u1"))


def test_a_row_that_changes_hands_on_the_way_gets_nothing():
    [source], [target] = cluster("personal", 1), cluster("personal", 1)
    play([source], 60)
    model, version = take_model(source, "main"), target.registry.catalogue.version
    change = matching.change_to_hold(source.registry.catalogue, [])
    target.registry.apply([change, CatalogueChange(delete=["a"]), CatalogueChange(offer=["e"])])
    put_model(target, "main", model, version)
    plays = totals([target])["0.means.plays.own"]
    assert plays[0] == 0 and plays[1:4].all()
    assert not any(shows(target, user)["e"] for user in USERS)
