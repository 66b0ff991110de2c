"""Checking rewards, and matching them to the arms that were shown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.ids import as_id, optional_id
from evenhand.bandits.inputs.plain import plain, plain_row

Reward = float | dict[str, float]  # for a list, by arm
Aggregate = Literal["first", "sum", "max"]  # how several rewards for one arm of a decision combine


def plain_reward(given: Any) -> Any:
    """Take a reward from Python. Of rewards by arm, one that is missing is left out.

    >>> plain_reward({7.0: 1, 8.0: math.nan})
    {'7': 1}
    """
    if type(given) is int or (type(given) is float and given == given):
        return given
    if not isinstance(reward := plain_row(given), Mapping):
        return reward
    by_arm = {as_id(arm, "reward"): plain(value) for arm, value in reward.items()}
    return {arm: value for arm, value in by_arm.items() if value is not None} or by_arm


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


def resolve_reward(
    reward: Any, event: Any, arm: Any, reward_events: Mapping[str, float]
) -> tuple[Any, str]:
    """Return what was earned, in the caller's units, and the name under which it counts once.

    >>> resolve_reward(None, "click", "boots", {"click": 0.2})
    ({'boots': 0.2}, 'click')
    """
    name = "" if plain(event) in (None, "") else as_id(event, "event")
    if reward is None:
        if not name:
            raise InvalidInput("give a reward, rewards by arm, or the name of an event", "reward")
        if name not in reward_events:
            problem = unknown("event", name, reward_events)
            raise InvalidInput(f"{problem} (list it in reward_events, or give a reward)", "event")
        reward = reward_events[name]
    if (arm := optional_id(arm, "arm")) is None:
        return reward, name
    if isinstance(reward, dict):
        raise InvalidInput("give either arm, or rewards by arm", "arm")
    return {arm: reward}, name


def check_reward_events(reward_events: Mapping[str, float], low: float, high: float) -> None:
    for name, value in reward_events.items():
        if not low <= value <= high:
            raise ValueError(f"reward_events gives {name!r:.60} {value}, outside [{low}, {high}]")


def combine(rewards: Sequence[float], aggregate: Aggregate, zero: float) -> float:
    """Combine one arm's scaled rewards. `zero` is what a caller's 0 is on that scale.

    In the range [-1, 1], -0.5 and -0.25 add up to -0.75:

    >>> combine([0.25, 0.375], "sum", zero=0.5)
    0.125
    """
    if aggregate == "max":
        return max(rewards)
    return min(1.0, max(0.0, math.fsum(rewards) - (len(rewards) - 1) * zero))


def rewards_by_slot(reward: Reward, arms: Sequence[str], default: float) -> tuple[float, ...]:
    """Match a reward to the arms shown. One that it leaves out earns the default."""
    if not isinstance(reward, dict):
        if len(arms) == 1:
            return (reward,)
        if reward == default:
            return (default,) * len(arms)
        raise InvalidInput(
            'a list takes its rewards by arm: give "arm", or "rewards": {"arm": 1}', "reward"
        )
    shown = set(arms)
    for arm in reward:
        if arm not in shown:
            raise InvalidInput(f"rewards names {arm!r:.60}, which was not shown", "reward")
    return tuple(reward.get(arm, default) for arm in arms)
