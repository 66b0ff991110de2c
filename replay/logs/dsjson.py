"""Vowpal Wabbit's DSJSON, which Azure Personalizer also wrote.

A round of one arm is a line for `--cb_adf`, and a list is one for `--ccb_explore_adf`. A cost is
minus the reward. `a` ranks the arms with the shown one first, and `p` holds that arm's probability
alone, since the others' are not known.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import xxhash

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH, as_id
from evenhand.replay.logs.logged_round import (
    RANGE_REMEDY,
    UNIT,
    LoggedRound,
    Range,
    milliseconds,
    to_unit,
)

_WRAPPERS = ("features", "FromUrl", "j")
_ID_KEYS = ("id", "_id", "Id", "ID")
_COST_REMEDY = f"it is minus the cost, so {RANGE_REMEDY}: -2 0 for costs from 0 to 2"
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
    pdrop: float | None = None  # the chance that a round like this was left out of the log


class ActionNames:
    """Names a round's actions. A place in the list would not do, since the order may change."""

    def __init__(self) -> None:
        self._unnamed: dict[str, None] = {}

    def of(self, ids: Sequence[Any], features: Sequence[Mapping[str, Any]]) -> list[str]:
        """An action with no id is known by its features, which is all that Vowpal Wabbit sees."""
        _check_repeats(ids, features)
        names, seen = [], Counter[str]()
        for number, (id, own) in enumerate(zip(ids, features, strict=True), 1):
            if id is None:
                id = _described(own) or str(number)
                seen[id] += 1
                id += f" #{seen[id]}" * (seen[id] > 1)
                self._unnamed[id] = None
            names.append(as_id(id, "an action's id"))
        return names

    def notes(self) -> list[str]:
        if not self._unnamed:
            return []
        return [
            "Actions without an id are told apart by their features, or by their place if they "
            f"have none. That gave {len(self._unnamed):,} arms, such as "
            f"{next(iter(self._unnamed))!r:.80}. If an action's features change, give it a tag."
        ]


def _check_repeats(ids: Sequence[Any], features: Sequence[Mapping[str, Any]]) -> None:
    """An id that differing actions share is that of something else, such as their brand."""
    first: dict[str, Mapping[str, Any]] = {}
    for id, own in zip(ids, features, strict=True):
        if id is not None and first.setdefault(str(id), own) != own:
            raise InvalidInput(
                f"two different actions have the id {id!r:.60}; give each action a tag of its own"
            )


def is_dsjson(record: Mapping[str, Any]) -> bool:
    has_context = isinstance(record.get("c"), dict) and "_multi" in record["c"]
    return has_context or "RewardValue" in record


def without_checkpoints(lines: Iterable[str]) -> Iterator[str]:
    """Blank the arrays in which Personalizer notes its progress. Lines keep their numbers."""
    for line in lines:
        yield "" if line.lstrip().startswith("[") and line.rstrip().endswith("]") else line


def from_cost(cost: float, reward_range: Range) -> float:
    return to_unit(0 - cost, reward_range, _COST_REMEDY)


def from_dsjson(
    record: Mapping[str, Any], reward_range: Range, names: ActionNames
) -> LoggedRound | None:
    """Return None for a line with nothing to learn: a round never shown, or a stray reward."""
    if "RewardValue" in record:
        return None
    line = msgspec.convert(record, _DsjsonLine, strict=False)
    if line.skipped:
        return None
    actions = msgspec.convert(line.context.get("_multi"), list[dict[str, Any]])
    ids = [*map(_arm_id, actions)]
    # Beside an id, the namespace `i` holds nothing else of use.
    own = [_features(a, None if id is None else "i") for a, id in zip(actions, ids, strict=True)]
    arms = names.of(ids, own)
    if not 0 <= (pdrop := line.pdrop or 0) < 1:
        raise InvalidInput(f"pdrop is the chance of being dropped, from 0 to below 1, not {pdrop}")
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
    return LoggedRound(
        id=None if line.id is None else as_id(line.id, "EventId"),
        user=None if line.user is None else as_id(line.user, "_user"),
        policy=line.policy,
        time=milliseconds(line.time),
        features=_features(line.context),
        eligible=[arm for arm in arms if arm not in line.pinned],
        arm_features={arm: features for arm, features in zip(arms, own, strict=True) if features},
        arms=[arms[index] for index, _, _ in slots],
        propensities=[propensity for _, propensity, _ in slots],
        rewards=[from_cost(cost, UNIT if line.version else reward_range) for _, _, cost in slots],
        pinned=line.pinned,
        weight=1 / (1 - pdrop),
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


def _arm_id(action: Mapping[str, Any]) -> Any:
    """Take the tag, or else an id at the top or in a namespace."""
    if (tag := action.get("_tag")) not in (None, ""):
        return tag
    places = [action, *(inner for inner in action.values() if isinstance(inner, dict))]
    named = (place.get(key) for key in _ID_KEYS for place in places)
    return next((id for id in named if id not in (None, "")), None)


def _described(features: Mapping[str, Any]) -> str:
    """Return a name that depends on neither the features' order nor how a number is written."""
    try:
        flat = sorted(flatten(features, FeatureRules()).items())
        text = " ".join(name if value == 1 else f"{name}:{value:.15g}" for name, value in flat)
    except InvalidInput:  # a number that only a rule in [features] lets through
        text = msgspec.json.encode(features, order="sorted").decode()
    if len(text) < MAX_ID_LENGTH // 2:
        return text
    return f"{text[:40]}#{xxhash.xxh3_64_hexdigest(text.encode())}"


def _features(example: Mapping[str, Any], skip: str | None = None) -> dict[str, Any]:
    """Unwrap the namespaces that hold just what a caller sent."""
    features: dict[str, Any] = {}
    for name, value in _without_directives(example).items():
        parts = value if isinstance(value, list) else [value]
        if name in _WRAPPERS and all(isinstance(part, dict) for part in parts):
            for key, inner in (item for part in parts for item in part.items()):
                features[key[1:] if key.startswith(f"{_ESCAPE}_") else key] = inner
        elif name != skip:
            features[name] = value
    return features


def _without_directives(value: Any) -> Any:
    """At any depth, a key that starts with `_` is no feature, but `_text` gives its words."""
    if isinstance(value, list):
        return [*map(_without_directives, value)]
    if not isinstance(value, dict):
        return value
    kept = {
        key: _without_directives(inner) if isinstance(inner, dict | list) else inner
        for key, inner in value.items()
        if key[:1] != "_"
    }
    if isinstance(text := value.get("_text"), str):
        kept["_text"] = text.split()
    return kept
