"""Plain sums over all partitions, and the arms' means that context-free policies share."""

from typing import TYPE_CHECKING, NamedTuple

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, Axis, Floats, Ints, derived, summed
from evenhand.bandits.policies.base import ArmEstimate, MeanSumPaths, Policy, Request

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue

# Of an `ArmMeans` in the field `means`.
MEAN_SUMS = MeanSumPaths("means.plays.own", "means.rewards.own")


@compiled
class PooledSum(NamedTuple):
    """A vector: read `total`, and change it with `add`."""

    own: Floats
    total: Floats
    by_arm: bool

    def add(self, row: int, amount: float) -> None:
        self.own[row] += amount
        self.total[row] += amount

    def rebuild(self, totals: "PooledSum", arms: Ints, catalogue: "Catalogue") -> None:
        self.total[arms if self.by_arm else slice(None)] = totals.own


def pooled(length: Axis | int, whole: bool = False) -> PooledSum:
    return PooledSum(summed(length, whole=whole), derived(length), length is ARMS and not whole)


@compiled
class PendingPlays(NamedTuple):
    """Each arm's plays that await their reward, in all partitions. Read `plays.total`."""

    plays: PooledSum
    is_counting: bool  # if not, what was counted before still runs out

    def add_pending(self, arm: int, amount: float) -> None:
        # A decision that was open before these were counted has nothing to give back.
        if self.is_counting or amount < 0:
            self.plays.add(arm, max(amount, -self.plays.own[arm]))


def pending_plays(is_counting: bool = True) -> PendingPlays:
    return PendingPlays(pooled(ARMS), is_counting)


class PublishedPolicy(Policy, frozen=True, kw_only=True):
    """The parameters of a policy from a paper in which every reward comes at once.

    Parameters
    ----------
    pending
        Depart from the paper, and count the plays whose rewards are still awaited. Otherwise an
        arm that is new keeps its whole bonus until the first of them comes.
    """

    pending: bool = False


@compiled
class ArmMeans(NamedTuple):
    """Each arm's plays N and reward sum S, and the number of rounds t."""

    plays: PooledSum
    rewards: PooledSum
    rounds: PooledSum

    def observe(self, arm: int, reward: float, plays: float) -> None:
        self.plays.add(arm, plays)
        self.rewards.add(arm, plays * reward)
        self.rounds.add(0, plays)

    def estimates(self, request: Request) -> list[ArmEstimate]:
        """Explain each arm by its mean, if it has been played."""
        plays, earned = self.plays.total.tolist(), self.rewards.total.tolist()
        return [
            ArmEstimate(earned[arm] / plays[arm] if plays[arm] else None) for arm in request.arms
        ]


def means(whole: bool = False) -> ArmMeans:
    return ArmMeans(pooled(ARMS, whole), pooled(ARMS, whole), pooled(1))
