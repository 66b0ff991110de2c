"""A record of our own JSON Lines or Parquet, or one written by hand in its likeness."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.inputs.rewards import rewards_by_slot
from evenhand.replay.logs.logged_round import UNIT, LoggedRound, Range, milliseconds, to_unit

_UNIT_REMEDY = "on another scale, write it as `reward`, or as `rewards` by arm"


class _NativeRecord(msgspec.Struct):
    arms: list[str | int]
    id: str | int | None = None
    user: str | int | None = None
    policy: str | None = None
    time: Any = None
    features: dict[str, Any] | str | None = None  # text is JSON, as in Parquet
    eligible: list[str | int] | None = None
    arm_features: dict[str, dict[str, Any]] | str | None = None
    propensities: list[float | None] | None = None
    rewards: list[float] | dict[str, float] | None = None
    reward: float | bool | None = None
    pinned: Any = None  # a log of someone's own may have another field by this name


def is_native(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("arms"), list)


def from_native(fields: Mapping[str, Any], reward_range: Range) -> LoggedRound:
    """Rewards by slot are in [0, 1] already. Those written as in a reward event are not."""
    record = msgspec.convert(fields, _NativeRecord, strict=False)
    arms = [as_id(arm, "arms") for arm in record.arms]
    if isinstance(record.rewards, list):
        rewards = [to_unit(reward, UNIT, _UNIT_REMEDY) for reward in record.rewards]
    elif record.rewards is not None:
        by_arm = {arm: to_unit(reward, reward_range) for arm, reward in record.rewards.items()}
        rewards = list(rewards_by_slot(by_arm, arms, 0.0))
    elif record.reward is not None:
        rewards = list(rewards_by_slot(to_unit(record.reward, reward_range), arms, 0.0))
    else:
        raise InvalidInput("it has no rewards; `evenhand export` joins decisions with theirs")
    eligible = [as_id(arm, "eligible") for arm in record.eligible or ()]
    listed = record.pinned if isinstance(record.pinned, list) else ()
    pinned = [as_id(arm, "pinned") for arm in listed]
    return LoggedRound(
        id=None if record.id is None else as_id(record.id, "id"),
        user=None if record.user is None else as_id(record.user, "user"),
        policy=record.policy,
        time=milliseconds(record.time) if isinstance(record.time, datetime | int) else None,
        features=_object(record.features, dict[str, Any]),
        eligible=eligible if eligible or (pinned and record.eligible == []) else None,
        arm_features=_object(record.arm_features, dict[str, dict[str, Any]]),
        arms=arms,
        propensities=record.propensities or [None] * len(arms),
        rewards=rewards,
        pinned=pinned,
    )


def _object(value: dict[str, Any] | str | None, shape: Any) -> dict[str, Any]:
    found: dict[str, Any] | None
    found = msgspec.json.decode(value, type=shape) if isinstance(value, str) else value
    return found or {}
