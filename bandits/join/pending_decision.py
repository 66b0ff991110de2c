"""A decision that is waiting for its reward. Together they make one round."""

import msgspec

from evenhand.bandits.inputs.rewards import Aggregate


class ShadowNote(msgspec.Struct, array_like=True, gc=False):
    """What a shadow policy will make of a round once it settles."""

    propensities: tuple[float | None, ...]  # of the slots that it will learn, from the top
    weight: float | None = None  # of the top slot, if the round counts in its estimate


class PendingDecision(msgspec.Struct, array_like=True, gc=False):
    """Snapshots store these by position, so a new field goes last and has a default."""

    policy: str
    user: int  # a row in the partition, or NO_USER
    x: bytes  # packed cells
    time: int = 0  # when the context came
    active: bool = True  # False until a deferred decision is activated
    arms: tuple[str, ...] = ()
    picks: bytes = b""  # packed, one for each arm
    deadline: int = 0
    default_reward: float = 0.0
    after_wait: bool = False
    rewards: tuple[float, ...] = ()  # one for each arm, once they have come
    catalogue: int = 0  # its version when the arms were chosen
    aggregate: Aggregate = "first"
    events: list[dict[str, float]] | None = None  # by slot and name, unless "first"
    shadows: dict[str, ShadowNote] | None = None  # by label
    request_time: float | None = None  # in Unix seconds, if arms have lifetimes
