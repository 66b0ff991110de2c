"""Learning a log in a partition that shares its catalogue with no other process."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import xxhash

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id, optional_id
from evenhand.bandits.inputs.plain import plain, plain_row
from evenhand.bandits.inputs.rewards import plain_reward, scale_reward
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.state.partition import Partition

_DIGESTED_FIELDS = 11  # of each round: those of format 1, so that a stored digest still matches


def learn_log(
    partition: Partition, log: Iterable[Any], reward_range: tuple[float, float]
) -> tuple[int, str]:
    """Return how many rounds were learned, and their digest. A refusal leaves things half done.

    A round that shows a deleted arm teaches nothing about that arm, and does not bring it back.
    """
    rounds = []
    for number, row in enumerate(log, 1):
        try:
            rounds.append(_logged_round(partition, row, reward_range))
        except InvalidInput as error:
            raise InvalidInput(f"row {number} of the log: {error}", error.field) from None
    fields = [msgspec.structs.astuple(round_)[:_DIGESTED_FIELDS] for round_ in rounds]
    digest = xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode(fields))
    partition.learn_logged(rounds)
    return len(rounds), digest


def _logged_round(
    partition: Partition, row: Any, reward_range: tuple[float, float]
) -> PendingDecision:
    row = plain_row(row)
    if not isinstance(row, Mapping) or not isinstance(plain(row.get("arms")), list | tuple):
        raise InvalidInput("it must be a mapping with a list of arms", "arms")
    arms = [as_id(arm, "arms") for arm in plain(row["arms"])]
    if not arms or len(set(arms)) < len(arms):
        raise InvalidInput("arms must list at least one arm, and none twice", "arms")
    if (its := plain(row.get("reward_range"))) not in (None, reward_range, list(reward_range)):
        problem = f"it was read with reward_range={its}; give read_log the Recommender's"
        raise InvalidInput(f"{problem} {reward_range}", "reward")
    user = optional_id(row.get("user"), "user")
    if (earned := plain_reward(row.get("rewards"))) is None:
        earned = plain_reward(row.get("reward"))
    reward = scale_reward(earned, *reward_range)
    [(label, policy)], registry = partition.policies.items(), partition.registry
    _add_arms(partition, arms, plain(row.get("arm_features")) or {})
    features = {} if (given := plain_row(row.get("features"))) is None else given
    x = registry.grow_and_encode(features, policy.model, len(arms))
    if isinstance(propensities := plain(row.get("propensities")), list | tuple):
        propensities = [*map(plain, propensities)]
    return partition.logged_round(label, user, x, arms, propensities, reward)


def _add_arms(partition: Partition, arms: list[str], described: Any) -> None:
    """Add the new arms. The log's features go to those that have none of their own."""
    if not isinstance(described, Mapping):
        raise InvalidInput("arm_features must be a mapping from arms to features", "arms")
    registry, table = partition.registry, partition.registry.catalogue.arms
    arms = [arm for arm in arms if arm not in table.tombstones]
    change = CatalogueChange(arms=[arm for arm in arms if arm not in table.row_of])
    for arm in arms:
        if arm not in table.features and described.get(arm):
            change.describe(arm, described[arm], registry.rules, registry.catalogue.arm_columns)
    if change.arms or change.arm_features:
        held = [table.row_of[arm] for arm in arms if arm in table.row_of]
        registry.apply([registry.check(change, held)])
