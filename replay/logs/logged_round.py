"""A log and its rounds: what was asked, what was shown, and what it earned."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.rewards import scale_reward

Range = tuple[float, float]
UNIT: Range = (0.0, 1.0)
RANGE_REMEDY = "give the log's scale with --reward-range LOW HIGH (in Python, reward_range=)"


class LoggedRound(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """`arms`, `propensities` and `rewards` hold one entry for each slot, from the top.

    A propensity is the probability of that arm given the slots above it, or None if unknown.
    """

    id: str | None = None
    user: str | None = None
    policy: str | None = None  # the label of the policy that chose
    time: int | None = None  # milliseconds since 1970
    features: dict[str, Any] = {}
    eligible: list[str] | None = None  # the policy's candidates; None if the log does not say
    arm_features: dict[str, dict[str, Any]] = {}
    arms: list[str]
    propensities: list[float | None]
    rewards: list[float]  # in [0, 1]
    pinned: list[str] = []  # the first of `arms`, which a rule placed and the policy did not choose
    weight: float = 1.0  # how many rounds it stands for, if the log was thinned


class RoundSource(Protocol):
    """A file's rounds, each with its place in it. They can be gone through again and again."""

    @property
    def path(self) -> Path: ...

    @property
    def unit(self) -> str:
        """The word for a place."""

    @property
    def notes(self) -> list[str]:
        """What was assumed. It is complete once the rounds have been gone through."""

    def __iter__(self) -> Iterator[tuple[int, LoggedRound]]: ...


@dataclass(frozen=True)
class Log:
    """A file's rounds in order, with each one's place in it and notes on what was assumed."""

    path: Path
    rounds: list[LoggedRound]
    places: Sequence[int]
    unit: str = "line"
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[int, LoggedRound]]:
        return zip(self.places, self.rounds, strict=True)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.places[row]}"

    def error_at(self, row: int, error: Exception) -> InvalidInput:
        return InvalidInput(f"{self.where(row)}: {error}")


def check_round(round_: LoggedRound, eligible: Container[str]) -> None:
    """Refuse a round that contradicts itself. Its features are checked when it is learned."""
    arms = round_.arms
    if not arms or len(set(arms)) < len(arms):
        raise InvalidInput("arms must list at least one arm, and none twice")
    if not len(arms) == len(round_.propensities) == len(round_.rewards):
        raise InvalidInput(f"propensities and rewards need one entry for each of {len(arms)} arms")
    if round_.pinned != arms[: len(round_.pinned)]:
        raise InvalidInput("pinned must list the first of the arms shown, in their order")
    for arm, propensity in zip(arms, round_.propensities, strict=True):
        if propensity is not None and not 0 < propensity <= 1:
            raise InvalidInput(f"a propensity is null, or above 0 and at most 1, not {propensity}")
        if not (round_.eligible is None or arm in eligible or arm in round_.pinned):
            raise InvalidInput(f"the arm {arm!r} was shown, but is not among the eligible ones")


def to_unit(reward: float, reward_range: Range, remedy: str = RANGE_REMEDY) -> float:
    """Bring a reward from the file's scale to [0, 1]."""
    try:
        return scale_reward(reward, *reward_range)
    except InvalidInput as error:
        raise InvalidInput(f"{error}; {remedy}") from None


def earned(round_: LoggedRound, reward_range: Range) -> dict[str, Any]:
    """Return `reward`, or `rewards` by arm, on the scale that a recommender expects."""
    low, high = reward_range
    rewards = [min(high, low + reward * (high - low)) for reward in round_.rewards]
    if len(rewards) == 1:
        return {"reward": rewards[0]}
    return {"rewards": dict(zip(round_.arms, rewards, strict=True))}


def milliseconds(time: datetime | int | None) -> int | None:
    """A time with no zone is taken as UTC."""
    if not isinstance(time, datetime):
        return time
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
