"""Thompson sampling with restricted context: learn which few features are worth looking at.

A set of features is a mask, with one bit for each column. The intercept is always in it.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.draws import RandomDraws
from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import COLUMNS, Floats, Ints, Records, local, scratch
from evenhand.bandits.policies.base import ArmEstimate, Observation, Request, policy_state
from evenhand.bandits.policies.components.pooled import PooledSum, pooled
from evenhand.bandits.policies.lin_thompson import LinThompson, LinThompsonState

_MASK_WORDS = 17  # the intercept, 1,024 named columns, 24 for vectors and 32 hashed ones


class RestrictedThompson(LinThompson, frozen=True, kw_only=True):
    """Look at a few features, and play `lin-thompson` on those alone.

    They are the ones with the highest draws from Beta(1 + S, 1 + N − S), where N counts the
    rounds that looked at a feature and S sums the rewards of those rounds.

    Parameters
    ----------
    budget
        How many feature columns to look at. The intercept is free.
    window
        Limits N and S to this many of the latest rounds, of which each partition keeps its share.

    References
    ----------
    Bouneffouf, Rish, Cecchi and Féraud (2017), arXiv:1705.03821.
    """

    budget: Annotated[int, Meta(ge=1, le=1_000_000)] = 20
    window: Annotated[int, Meta(ge=1, le=100_000)] | None = None

    def state_layout(self, partitions: int) -> "RestrictedThompsonState":
        share = math.ceil((self.window or 0) / partitions)
        return RestrictedThompsonState(
            budget=self.budget,
            linear=super().state_layout(partitions),
            looks=pooled(COLUMNS),
            rewards=pooled(COLUMNS),
            last_column=local(1, dtype=np.int64),
            past_masks=local(share, _MASK_WORDS, dtype=np.int64),
            past_rewards=local(share),
            lessons=local(1, dtype=np.int64),
            mask=scratch(_MASK_WORDS, dtype=np.int64),
            by_column=scratch(COLUMNS),
            cells=scratch(COLUMNS, dtype=CELL),
        )

    def structure(self) -> dict[str, Any]:
        return {**super().structure(), "window": self.window}

    def memo_words(self) -> int:
        return _MASK_WORDS

    def audited_sums(self) -> None:
        return None  # they hold only the features that were looked at


@helper
def _holds(mask: Ints, column: int) -> bool:
    return bool(mask[column >> 6] >> (column & 63) & 1)


@helper
def _copy(source: Ints, target: Ints) -> None:
    for word in range(_MASK_WORDS):
        target[word] = source[word]


@policy_state
class RestrictedThompsonState(NamedTuple):
    budget: int
    linear: LinThompsonState
    looks: PooledSum  # N
    rewards: PooledSum  # S
    last_column: Ints  # the highest seen; those past it are padding
    past_masks: Ints  # this and the next are a ring, which is empty without a window
    past_rewards: Floats
    lessons: Ints  # how many observations it has learned; the name is part of the stored format
    mask: Ints
    by_column: Floats
    cells: Records

    def score(self, request: Request, index: Floats) -> None:
        self.draw_mask(request.x, request.draws)
        _copy(self.mask, request.memo)
        x = self.cells[: self.mask_cells(request.x)]
        _, user, arms, offered, draws, memo, position, time = request
        self.linear.score(Request(x, user, arms, offered, draws, memo, position, time), index)

    def add_pending(self, arm: int, amount: float) -> None:
        self.linear.add_pending(arm, amount)

    def learn(self, observation: Observation) -> None:
        self.last_column[0] = self.highest_column(observation.x)
        if observation.memo[0]:
            _copy(observation.memo, self.mask)
            self.credit_mask(self.mask, observation.reward, 1.0)
            if len(self.past_rewards):
                self.slide_window(observation.reward)
        else:  # chosen elsewhere, so no feature earned the reward
            self.draw_mask(observation.x, observation.draws)
        x = self.cells[: self.mask_cells(observation.x)]
        self.linear.ridge.fit(observation.arm, x, observation.reward, 1.0)

    def explain(self, request: Request, index: Floats) -> list[ArmEstimate]:
        ridge, mask = self.linear.ridge, request.memo
        looked_at = np.array([_holds(mask, column) for column in range(len(self.by_column))])
        return [
            ridge.estimate_with(ridge.theta[arm] * looked_at, request.x) for arm in request.arms
        ]

    def on_load(self) -> None:
        """Fill the ring with rounds that add up to the loaded N and S, so that those expire too."""
        looks, earned = self.looks.own, self.rewards.own
        self.last_column[0] = np.flatnonzero(looks).max(initial=self.last_column[0])
        if not len(self.past_rewards):
            return
        hits, misses = (
            np.arange(round(counts.max()))[:, None] < np.round(counts)
            for counts in (earned, looks - earned)
        )
        order = np.random.default_rng(0).permutation(len(hits) + len(misses))
        order = order[: len(self.past_rewards)]
        seen, rewards = np.vstack([hits, misses])[order], order < len(hits)
        bits = np.pad(seen, [(0, 0), (0, 64 * _MASK_WORDS - len(looks))])
        self.past_masks[:], self.lessons[0] = 0, len(order)
        self.past_masks[: len(order)] = np.packbits(bits, axis=1, bitorder="little").view("<i8")
        self.past_rewards[: len(order)] = rewards
        looks[:], earned[:] = seen.sum(axis=0), seen[rewards].sum(axis=0)

    def highest_column(self, x: Records) -> int:
        highest: int = self.last_column[0]
        for cell in x:
            highest = max(highest, cell.column)
        return highest

    def draw_mask(self, x: Records, draws: RandomDraws) -> None:
        """Put the features to look at in `mask`."""
        features, samples = self.highest_column(x), self.by_column
        for word in range(_MASK_WORDS):
            self.mask[word] = word == 0
        for column in range(1, features + 1):
            looks, earned = self.looks.total[column], self.rewards.total[column]
            must_choose = features > self.budget
            samples[column] = draws.beta(1 + earned, 1 + looks - earned) if must_choose else 0.0
        for _ in range(min(self.budget, features)):
            best = 1
            for column in range(2, features + 1):
                if samples[column] > samples[best]:
                    best = column
            self.mask[best >> 6] |= 1 << (best & 63)
            samples[best] = -1.0

    def mask_cells(self, x: Records) -> int:
        """Put what `mask` lets through in `cells`, one cell a column, and count them."""
        values, count = self.by_column, 0
        for column in range(len(values)):
            values[column] = 0.0
        for cell in x:
            values[cell.column] += cell.value
        for column in range(len(values)):
            if values[column] and _holds(self.mask, column):
                self.cells[count].column, self.cells[count].value = column, values[column]
                count += 1
        return count

    def credit_mask(self, mask: Ints, reward: float, rounds: float) -> None:
        for column in range(1, len(self.by_column)):
            if _holds(mask, column):
                self.looks.add(column, rounds)
                self.rewards.add(column, rounds * reward)

    def slide_window(self, reward: float) -> None:
        oldest = self.lessons[0] % len(self.past_rewards)
        self.credit_mask(self.past_masks[oldest], self.past_rewards[oldest], -1.0)
        _copy(self.mask, self.past_masks[oldest])
        self.past_rewards[oldest] = reward
        self.lessons[0] += 1
