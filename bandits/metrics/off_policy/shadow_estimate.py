"""What a shadow policy would have earned, or why that cannot be told."""

import msgspec

from evenhand.bandits.metrics.off_policy.weighted_sums import (
    ENOUGH_ROUNDS,
    Estimate,
    Flaw,
    WeightedSums,
)

_NO_ROUNDS = (
    "No round has settled in which a serving policy chose at random. Give one some exploration, "
    "such as explore=0.1."
)
_DOUBTS: dict[Flaw, str] = {
    "few rounds": (
        f"Its choices have been tried in fewer than {ENOUGH_ROUNDS} effective rounds. Wait, or "
        "raise the serving policy's explore."
    ),
    "few rewards": "Too few of its choices have earned anything yet. Wait.",
    "untried choices": (
        "The serving policies seldom or never make some of its choices. Raise their explore."
    ),
    "weights too large": "A few unlikely rounds outweigh the rest. Wait.",
}


class ShadowEstimate(msgspec.Struct, frozen=True):
    """Rewards are those of the top slot, from 0 to 1. With a `doubt` there is no estimate."""

    rounds: int
    served: float  # what the serving policies earned in those rounds
    reward: Estimate | None = None
    gain: Estimate | None = None  # over `served`
    doubt: str | None = None

    @classmethod
    def of(cls, sums: WeightedSums) -> "ShadowEstimate":
        if not sums.rounds:
            return cls(0, 0.0, doubt=_NO_ROUNDS)
        if flaws := list(sums.flaws()):
            return cls(sums.rounds, sums.mean_reward, doubt=_DOUBTS[flaws[-1]])
        return cls(sums.rounds, sums.mean_reward, sums.reward(), sums.gain())
