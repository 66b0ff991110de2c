"""Vowpal Wabbit's DSJSON, which Azure Personalizer also wrote.

A round of one arm is a line for `--cb_adf`, and a list is one for `--ccb_explore_adf`. A cost is
minus the reward. `a` ranks the arms with the shown one first, and `p` holds that arm's probability
alone, since the others' are not known.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.ids import as_id
from evenhand.replay.logs.logged_round import UNIT, LoggedRound, Range, milliseconds, to_unit

_WRAPPERS = ("features", "FromUrl", "j")
_ESCAPE = "~"  # before a feature named `_x`, which Vowpal Wabbit would take for a directive


class _SlotOutcome(msgspec.Struct):
    cost: float = msgspec.field(name="_label_cost")
    ranking: list[int] | int = msgspec.field(name="_a")  # counted from 0
    chances: list[float] | float = msgspec.field(name="_p")


class _DsjsonLine(msgspec.Struct):
    context: dict[str, Any] = msgspec.field(name="c")
    cost: float | None = msgspec.field(name="_label_cost", default=None)
    probability: float | None = msgspec.field(name="_label_probability", default=None)
    index: int | None = msgspec.field(name="_labelIndex", default=None)
    action: int = msgspec.field(name="_label_Action", default=0)  # counted from 1
    outcomes: list[_SlotOutcome] = msgspec.field(name="_outcomes", default=[])
    skipped: bool = msgspec.field(name="_skipLearn", default=False)
    id: str | int | None = msgspec.field(name="EventId", default=None)
    time: datetime | None = msgspec.field(name="Timestamp", default=None)
    version: int | None = msgspec.field(name="_evenhand", default=None)
    user: str | int | None = msgspec.field(name="_user", default=None)
    policy: str | None = msgspec.field(name="_policy", default=None)
    pinned: list[str] = msgspec.field(name="_pinned", default=[])


def is_dsjson(record: Mapping[str, Any]) -> bool:
    has_context = isinstance(record.get("c"), dict) and "_multi" in record["c"]
    return has_context or "RewardValue" in record


def from_dsjson(record: Mapping[str, Any], reward_range: Range) -> LoggedRound | None:
    """Return None for a line with nothing to learn: a round never shown, or a stray reward."""
    if "RewardValue" in record:
        return None
    line = msgspec.convert(record, _DsjsonLine, strict=False)
    if line.skipped:
        return None
    actions = msgspec.convert(line.context.get("_multi"), list[dict[str, Any]])
    arms = [_arm_id(action, number) for number, action in enumerate(actions, 1)]
    if line.outcomes:
        slots = [(_first(o.ranking), _first(o.chances), o.cost) for o in line.outcomes]
    elif line.cost is None:
        raise InvalidInput("_label_cost is missing")
    else:
        slots = [
            (line.action - 1 if line.index is None else line.index, line.probability, line.cost)
        ]
    if not all(index in range(len(arms)) for index, _, _ in slots):
        raise InvalidInput(f"its label names none of the {len(arms)} actions in _multi")
    described = zip(arms, (_features(action, "i") for action in actions), strict=True)
    return LoggedRound(
        id=None if line.id is None else as_id(line.id, "EventId"),
        user=None if line.user is None else as_id(line.user, "_user"),
        policy=line.policy,
        time=milliseconds(line.time),
        features=_features(line.context),
        eligible=[arm for arm in arms if arm not in line.pinned],
        arm_features={arm: features for arm, features in described if features},
        arms=[arms[index] for index, _, _ in slots],
        propensities=[propensity for _, propensity, _ in slots],
        rewards=[to_unit(0 - cost, UNIT if line.version else reward_range) for _, _, cost in slots],
        pinned=line.pinned,
    )


def to_dsjson(round_: LoggedRound, rules: FeatureRules) -> dict[str, Any]:
    if None in round_.propensities:
        raise InvalidInput(
            f"round {round_.id!r} of policy {round_.policy!r} has no propensity, which DSJSON "
            "needs; write Parquet or JSON Lines, or serve that policy with explore=0.1"
        )
    if round_.eligible is None:
        raise InvalidInput(f"round {round_.id!r} does not list the arms on offer, as DSJSON must")
    arms = list(dict.fromkeys([*round_.eligible, *round_.arms]))
    shown = [arms.index(arm) for arm in round_.arms]
    context = {
        "features": _namespace(round_.features, rules),
        "_multi": [_action(arm, round_.arm_features.get(arm), rules) for arm in arms],
    }
    about = {
        "Timestamp": None if round_.time is None else _timestamp(round_.time),
        "Version": "1",
        "EventId": round_.id,
        "_evenhand": 1,
        "_user": round_.user,
        "_policy": round_.policy,
        "_pinned": round_.pinned or None,
    }
    about = {key: value for key, value in about.items() if value is not None}
    if len(shown) > 1:
        outcomes = [
            {"_label_cost": 0 - reward, "_a": [index], "_p": [propensity]}
            for index, propensity, reward in zip(
                shown, round_.propensities, round_.rewards, strict=True
            )
        ]
        slots: list[dict[str, Any]] = [{"_id": str(slot)} for slot in range(len(shown))]
        for slot, index in zip(slots, shown[: len(round_.pinned)], strict=False):
            slot["_inc"] = [index]  # the only action that the slot may take
        return about | {"c": context | {"_slots": slots}, "_outcomes": outcomes}
    [index] = shown
    return {
        "_label_cost": 0 - round_.rewards[0],
        "_label_probability": round_.propensities[0],
        "_label_Action": index + 1,
        "_labelIndex": index,
        **about,
        "a": [index + 1, *(other + 1 for other in range(len(arms)) if other != index)],
        "c": context,
        "p": round_.propensities,
    }


def _action(arm: str, features: Mapping[str, Any] | None, rules: FeatureRules) -> dict[str, Any]:
    described = {"j": _namespace(features, rules)} if features else {}
    return {"_tag": arm, "i": {"id": arm}} | described


def _namespace(features: Mapping[str, Any], rules: FeatureRules) -> dict[str, float]:
    flat = flatten(features, rules).items()
    return {_ESCAPE + name if name.startswith("_") else name: value for name, value in flat}


def _timestamp(time: int) -> str:
    moment = datetime.fromtimestamp(time // 1000, UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.{time % 1000:03}0000Z"


def _first(ranked: Any) -> Any:
    return next(iter(ranked), None) if isinstance(ranked, list) else ranked


def _arm_id(action: Mapping[str, Any], number: int) -> str:
    """Take the tag, or else an `id` at the top or in a namespace, or else the position."""
    places = [action, *(inner for inner in action.values() if isinstance(inner, dict))]
    named = (place["id"] for place in places if "id" in place)
    return as_id(action.get("_tag") or next(named, number), "an action's id")


def _features(example: Mapping[str, Any], *skip: str) -> dict[str, Any]:
    """Drop directives, and unwrap the namespaces that hold just what a caller sent."""
    features: dict[str, Any] = {}
    for name, value in example.items():
        parts = value if isinstance(value, list) else [value]
        if name in _WRAPPERS and all(isinstance(part, dict) for part in parts):
            for key, inner in (item for part in parts for item in part.items()):
                features[key[1:] if key.startswith(f"{_ESCAPE}_") else key] = inner
        elif not name.startswith("_") and name not in skip:
            features[name] = value
    return features
