"""The kernels that take whole batches of rounds, and the packed bytes that they read.

A batch is its rounds' bytes end to end. Joining bytes costs far less than building arrays, which
matters most when a batch holds one round.
"""

from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.kernels.slot_selector import SlotSelector
from evenhand.bandits.metrics.shows import ShowCounts
from evenhand.bandits.metrics.tallies import RoundTallies
from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.jit import unpack
from evenhand.bandits.numeric.layout import Ints, Records
from evenhand.bandits.policies.base import NO_ARM, Request

# Sizes are in bytes. No eligible arms means all that are offered. Pinned arms lead the eligible.
_COUNTS = ("user", "slots", "x_size", "eligible_size", "pinned")
_HEAD = np.dtype([*((name, "<i8") for name in _COUNTS), ("time", "<f8")])
pack_head = Struct("<5qd").pack
_CELL_SIZE = CELL.itemsize

UNCOUNTED = -1  # in place of a period: rounds that are learned, but were not ours to serve


class BoundSlot(NamedTuple):
    """All that the kernels need to fill one position of a list in one partition."""

    selector: SlotSelector
    offered: Ints
    shows: ShowCounts
    tallies: RoundTallies
    changed_arms: NDArray[np.bool_]
    no_picks: Records  # carries the policy's type of pick


def choose_batch(
    slot: BoundSlot, heads: bytes, xs: bytes, eligibles: bytes, out: bytearray
) -> None:
    """Fill in this slot in every round that is long enough."""
    cells, named = unpack(xs, CELL), unpack(eligibles, np.int64)
    picks, selector = unpack(out, slot.no_picks.dtype), slot.selector
    for head in unpack(heads, _HEAD):
        cell_count, arm_count = head.x_size // _CELL_SIZE, head.eligible_size // 8
        if selector.position < head.pinned:
            selector.pin(named[selector.position], picks)
        elif selector.position < head.slots:
            eligible = named[head.pinned : arm_count] if arm_count else slot.offered
            x, own_picks, offered = cells[:cell_count], picks[: head.slots], len(slot.offered)
            selector.choose(x, head.user, eligible, offered, own_picks, head.pinned, head.time)
        if selector.position < head.slots:
            slot.changed_arms[picks[selector.position].own] = True
            slot.shows.add_show(head.user, picks[selector.position].arm, 1.0, False)
        cells, named, picks = cells[cell_count:], named[arm_count:], picks[head.slots :]


def learn_batch(
    slot: BoundSlot,
    heads: bytes,
    xs: bytes,
    chosen: bytes,
    earned: bytes,
    period: int,
    default_reward: float,
) -> None:
    """Learn this slot of every round. The first slot also counts the round."""
    cells, rewards = unpack(xs, CELL), unpack(earned, np.float64)
    picks, selector = unpack(chosen, slot.no_picks.dtype), slot.selector
    for head in unpack(heads, _HEAD):
        x, own_picks = cells[: head.x_size // _CELL_SIZE], picks[: head.slots]
        if selector.position < head.slots:
            if period != UNCOUNTED:
                selector.count_pending(own_picks, -1.0)
            selector.learn_pick(x, head.user, own_picks, rewards, head.time)
            if rewards[selector.position] > default_reward:
                slot.shows.add_show(head.user, picks[selector.position].arm, 0.0, True)
        if selector.position == 0:
            slot.tallies.touch(head.user, own_picks)
            if period != UNCOUNTED:
                slot.tallies.tally(x, head.user, own_picks, rewards, period)
        cells, picks, rewards = cells[len(x) :], picks[head.slots :], rewards[head.slots :]


def add_pending(slot: BoundSlot, chosen: bytes, amount: float) -> None:
    """Count this slot of a round that was chosen elsewhere, or with -1 of one that is cancelled."""
    picks = unpack(chosen, slot.no_picks.dtype)
    slot.selector.count_pending(picks, amount)
    pick = picks[slot.selector.position]
    if pick.own != NO_ARM:
        slot.changed_arms[pick.own] = True


def observe_batch(slot: BoundSlot, users: Ints, arms: Ints, is_new: NDArray[np.bool_]) -> None:
    """Learn interactions. The first slot finds out which of them are new."""
    selector = slot.selector
    for i in range(len(users)):
        if selector.position == 0:
            is_new[i] = slot.shows.add_interaction(users[i], arms[i])
        if is_new[i]:
            slot.changed_arms[arms[i]] = True
            other = selector.state.interact(users[i], arms[i], selector.draws)
            if other != NO_ARM:
                slot.changed_arms[other] = True


def score_one(
    slot: BoundSlot, xs: bytes, user: int, eligible: Ints, memo: Ints, time: float
) -> None:
    """Leave each eligible arm's index and chance in the selector's working space."""
    selector, x, offered = slot.selector, unpack(xs, CELL), len(slot.offered)
    selector.consider(
        Request(x, user, eligible, offered, selector.draws, memo, selector.position, time)
    )
