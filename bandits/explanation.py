"""Why a policy ranks the arms as it does, for one user in one context."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.base import Request
from evenhand.bandits.state.policy_partition import PolicyPartition, or_nan

STRONGEST_FEATURES = 5


class ArmExplanation(msgspec.Struct, frozen=True):
    """How one arm fares at the top of a list. What the policy does not have is None, or empty.

    Attributes
    ----------
    index
        What the policy ranks arms by. Infinite for an untried arm, under some policies.
    chance
        The arm's probability. Where the index is drawn, both are those of one draw.
    estimate
        The reward expected, on a scale of 0 to 1. A linear model can overshoot either end.
    bonus
        The index less the estimate: optimism, the luck of a draw, or a window's markdown.
    features
        What the strongest columns of the context add to the estimate, strongest first.
    plays, reward
        This user's record with the arm.
    """

    arm: str
    index: float
    chance: float
    estimate: float | None
    bonus: float | None
    features: dict[str, float]
    plays: int | None
    reward: float | None


class _Cell(NamedTuple):
    """Lets a kernel's method run as plain Python, far quicker than on a record array."""

    column: int
    value: float


def explain(
    policy_partition: PolicyPartition, x: bytes, user: int, time: float | None = None
) -> list[ArmExplanation]:
    """Explain every arm offered then, best first. `user` is a row, or NO_USER. Changes nothing."""
    catalogue, unretired = policy_partition.model.catalogue, policy_partition.model.offered
    offered = unretired[catalogue.arms.is_offered(unretired, time)]
    if not len(offered):
        return []
    policy_partition.reserve(user + 1)
    memo, selector = policy_partition.blank_memo(), policy_partition.bound_slots()[0].selector
    indices, chances = policy_partition.consider(x, user, offered, memo, time)
    cells: Any = [_Cell(*cell) for cell in np.frombuffer(x, CELL).tolist()]
    request = Request(cells, user, offered, len(unretired), selector.draws, memo, 0, or_nan(time))
    estimates, records = selector.state.explain(request, indices), selector.state.user_records(user)

    explanations = []
    for place in np.argsort(-indices, kind="stable"):
        arm, index = int(offered[place]), float(indices[place])
        estimate, weights = estimates[place]
        plays, reward = (None, None) if records is None else records.get(arm, (0, 0.0))
        explanations.append(
            ArmExplanation(
                arm=catalogue.arms.ids[arm],
                index=index,
                chance=float(chances[place]),
                estimate=estimate,
                bonus=None if estimate is None else index - estimate,
                features=_strongest(weights, cells, catalogue.columns.names),
                plays=plays,
                reward=reward,
            )
        )
    return explanations


def _strongest(weights: Floats | None, cells: list[_Cell], names: list[str]) -> dict[str, float]:
    if weights is None:
        return {}
    added: dict[str, float] = {}
    for column, value in cells[1:]:
        name = names[column] if column < len(names) else "(hashed)"
        added[name] = added.get(name, 0.0) + float(weights[column] * value)
    ranked = sorted(added.items(), key=lambda feature: -abs(feature[1]))
    return {name: amount for name, amount in ranked[:STRONGEST_FEATURES] if amount}
