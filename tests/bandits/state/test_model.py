"""Sums that come from another partition cost what they hold, and not what the catalogue does."""

import numpy as np

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition

PLAYS = "0.means.plays"


def registry_of(arms):
    registry = ModelRegistry(Catalogue(), partitions=2)
    registry.apply([CatalogueChange(offer=[*map(str, range(arms))], max_arms=arms)])
    return registry, registry.add_model(parse_spec("ucb"))


def test_a_new_base_rebuilds_only_the_arms_in_which_it_differs(monkeypatch):
    _, model = registry_of(100)
    path = next(
        path for path in model.layout if path.startswith(PLAYS) and path not in model.derived
    )
    model.replace_sums(1, {path: StoredArray.of(np.arange(100.0), np.array([10, 20, 30]))})
    model.refresh()
    rebuilt, rebuild = [], model._rebuild_arms
    monkeypatch.setattr(model, "_rebuild_arms", lambda arms: (rebuilt.extend(arms), rebuild(arms)))
    model.clear(1)
    model.replace_sums(1, {path: StoredArray.of(np.arange(100.0), np.array([20, 30, 40]))})
    model.refresh()
    assert set(rebuilt) - {0} == {10, 40}
    assert np.flatnonzero(model.derived[f"{PLAYS}.total"]).tolist() == [20, 30, 40]


def test_a_large_catalogue_s_snapshot_holds_only_the_arms_that_learned():
    registry, model = registry_of(30_000)
    partition = Partition(registry, RewardJoin(JoinConfig.of(1, 1, (0.0, 1.0), None, "first")))
    path = next(path for path in model.sums[0] if path.startswith(PLAYS))
    model.sums[0][path][[5, 29_999]] = 1, 2
    sums, _ = partition.dump(all_sums=True, all_private=True, sparse=True)
    assert sum(len(block.data) for block in sums["ucb"].values()) < 100
    model.replace_sums(1, sums["ucb"])
    assert np.array_equal(model.sums[1][path], model.sums[0][path])
