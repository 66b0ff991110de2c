"""What a policy is.

A `Policy` holds parameters. Its `state_layout` is a named tuple, marked `@policy_state`, with:

score(request, index)
    Write an index for each of `request.arms`. May draw, and may leave a note in `request.memo` that
    comes back with the reward. Changes nothing else.
weigh(request, index, chances)
    Turn indices into probabilities. By default the best arms share them equally.
chosen(request, arm)
    Note a choice as it is made. By default, nothing.
add_pending(arm, amount)
    Count a play whose reward is awaited, or with -1 one that has settled or was cancelled. It may
    change only that arm's row. By default, nothing.
learn(observation)
    Update the summed, derived and local arrays from one settled choice.
interact(user, arm, draws)
    Learn that a user took an arm unprompted, once for each pair. Return another arm whose row
    this changed, or NO_ARM. By default, nothing.

Those are compiled (see `kernels/`). Any node of the tree that holds derived arrays also has
`rebuild(totals, arms, catalogue)`, in plain numpy, which sets them for `arms`. `totals` is the
same node with its summed arrays added over all partitions, and cut down to the rows of `arms`.

When an arm is removed, its rows are zeroed and later given to another arm. A node that holds arms'
numbers anywhere else also has `clear_arms(is_gone)`, in plain numpy, which is called just before.

Two more methods serve `evenhand explain`, in plain Python. By default they have nothing to say.

explain(request, index)
    Return an `ArmEstimate` for each of `request.arms`, given what `score` has just written.
user_records(user)
    Return a user's plays and reward by arm, or None if the policy keeps no such thing.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import compiled, helper
from evenhand.bandits.numeric.layout import (
    ARM_COLUMNS,
    COLUMNS,
    USERS,
    Floats,
    Ints,
    Records,
    described,
)

Probability = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]

NO_USER = -1
NO_ARM = -1  # in place of an arm that has been removed since it was chosen

# What a policy's choices depend on. Each includes the ones before it.
ON_ARMS, ON_CONTEXT, ON_USER = range(3)

UserRecords = dict[int, tuple[int, float]]

_State = TypeVar("_State", bound=type)


class MeanSumPaths(NamedTuple):
    """The paths of the arrays that hold each arm's plays and Σr."""

    plays: str
    rewards: str


class RegressionSumPaths(NamedTuple):
    """The paths of the arrays that hold each arm's Σxxᵀ and Σrx."""

    gram: str
    moment: str
    intercept: bool


class ArmEstimate(NamedTuple):
    """The reward that a policy expects of an arm, and the weight of each column in that."""

    reward: float | None = None
    weights: Floats | None = None


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters that every policy takes.

    Parameters
    ----------
    explore
        The chance of a uniform choice in place of the policy's own.
    list
        How the positions of a list choose and learn.
    weight
        Its share of the users in an A/B split.
    shadow
        Serve no one, and learn from the other policies' rounds.
    """

    explore: Probability = 0.0
    list: Literal["ranked", "independent"] = "ranked"
    weight: NonNegative = 1.0
    shadow: bool = False

    # Whether one state fills a whole list, from one call of `score`. `list` then has no effect.
    fills_list: ClassVar[bool] = False
    splits: ClassVar[bool] = True  # whether its statistics add up across partitions
    off_policy: ClassVar[bool] = True  # whether it can learn from other members of a portfolio

    def state_layout(self, partitions: int) -> Any:
        raise NotImplementedError

    def structure(self) -> dict[str, Any]:
        """Return the parameters that cannot change without spoiling what was learned."""
        return {}

    def is_drawn(self) -> bool:
        """Say whether the index is itself random, which hides the probability of a choice."""
        return False

    def memo_words(self) -> int:
        """Return how many integers `score` may leave in `request.memo`."""
        return 0

    def dependence(self) -> int:
        """Say what its choices depend on. By default, on whatever its arrays are indexed by."""
        axes = {axis for array in described(self.state_layout(1)).values() for axis in array.axes}
        return ON_USER if USERS in axes else ON_CONTEXT if COLUMNS in axes else ON_ARMS

    def reads_arm_features(self) -> bool:
        return any(ARM_COLUMNS in array.axes for array in described(self.state_layout(1)).values())

    def audited_sums(self) -> MeanSumPaths | RegressionSumPaths | None:
        """Name the sums that count every round once and whole, for the audit to add up again."""
        return None

    def member_rounds(self, state: Any) -> dict[str, int]:
        """Count one partition's settled rounds by member, if the policy has members."""
        return {}


class Request(NamedTuple):
    """A request for one choice."""

    x: Records  # cells; the first is the intercept
    user: int  # a row of the USERS axis, or NO_USER
    arms: Ints  # those eligible now
    offered: int  # the number of arms in the catalogue that are not retired
    draws: RandomDraws
    memo: Ints  # zeros at first
    position: int  # in the list, from 0
    time: float  # in Unix seconds; NaN unless arms have lifetimes


class Observation(NamedTuple):
    """One choice, and what it earned."""

    x: Records
    user: int
    arm: int
    reward: float  # in [0, 1]
    chance: float  # the probability of this arm when it was chosen; NaN if a log lacks it
    draws: RandomDraws
    memo: Ints  # all zeros for a choice that comes from a log
    position: int
    time: float  # of its request


@helper
def share_among_best(index: Floats, chances: Floats, uniform: float) -> None:
    """Spread `uniform` over all the arms, and the rest over those with the highest index."""
    best, ties = index[0], 0
    for i in range(len(index)):
        if index[i] > best:
            best, ties = index[i], 0
        ties += index[i] == best
    each, extra = uniform / len(index), (1 - uniform) / ties
    for i in range(len(index)):
        chances[i] = each + extra if index[i] == best else each


def policy_state(state: _State) -> _State:
    """Compile a policy's state, with the default for each optional method that it lacks."""
    for default in (weigh, chosen, add_pending, interact, explain, user_records):
        if not hasattr(state, default.__name__):
            setattr(state, default.__name__, default)
    return compiled(state)


def weigh(self: Any, request: Request, index: Floats, chances: Floats) -> None:
    share_among_best(index, chances, 0.0)


def chosen(self: Any, request: Request, arm: int) -> None:
    pass


def add_pending(self: Any, arm: int, amount: float) -> None:
    pass


def interact(self: Any, user: int, arm: int, draws: RandomDraws) -> int:
    return NO_ARM


def explain(self: Any, request: Request, index: Floats) -> list[ArmEstimate]:
    return [ArmEstimate()] * len(request.arms)


def user_records(self: Any, user: int) -> UserRecords | None:
    return None
