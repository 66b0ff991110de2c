"""Checking rewards, and matching them to the arms that were shown."""

from collections.abc import Sequence
from typing import Any, overload

from evenhand.bandits.errors import InvalidInput

Reward = float | dict[str, float]  # for a list, by arm


@overload
def scale_reward(reward: float, low: float = ..., high: float = ...) -> float: ...
@overload
def scale_reward(reward: Any, low: float = ..., high: float = ...) -> Reward: ...
def scale_reward(reward: Any, low: float = 0.0, high: float = 1.0) -> Reward:
    """Check a reward, or a mapping of them by arm, and bring it to [0, 1]."""
    try:
        if not isinstance(reward, dict):
            if low <= reward <= high:
                return (float(reward) - low) / (high - low)
        elif all(low <= value <= high for value in reward.values()):
            return {
                str(arm): scale_reward(float(value), low, high) for arm, value in reward.items()
            }
    except (TypeError, ValueError):
        pass
    problem = f"reward must be a number in [{low:g}, {high:g}], got {reward!r:.60}"
    raise InvalidInput(problem, "reward")


def scale_default(default: float | None, low: float, high: float) -> float:
    """Bring the default reward to [0, 1]. Unless given, it is the bottom of the range."""
    return 0.0 if default is None else scale_reward(default, low, high)


def rewards_by_slot(reward: Reward, arms: Sequence[str], default: float) -> tuple[float, ...]:
    """Match a reward to the arms shown. One that it leaves out earns the default."""
    if not isinstance(reward, dict):
        if len(arms) == 1:
            return (reward,)
        if reward == default:
            return (default,) * len(arms)
        raise InvalidInput('a list takes its rewards by arm, as "rewards": {"arm": 1}', "reward")
    shown = set(arms)
    for arm in reward:
        if arm not in shown:
            raise InvalidInput(f"rewards names {arm!r:.60}, which was not shown", "reward")
    return tuple(reward.get(arm, default) for arm in arms)
