"""The kernels that take whole batches of rounds, and the packed bytes that they read.

A batch is its rounds' bytes end to end. Joining bytes costs far less than building arrays, which
matters most when a batch holds one round.
"""

from struct import Struct
from typing import NamedTuple

import numpy as np

from evenhand.bandits.inputs.features import CELL
from evenhand.bandits.kernels.slot_selector import SlotSelector
from evenhand.bandits.metrics.tallies import RoundTallies
from evenhand.bandits.numeric.jit import unpack
from evenhand.bandits.numeric.layout import Ints, Records
from evenhand.bandits.policies.base import Request

# Sizes are in bytes. No eligible arms means all that are offered.
_HEAD = np.dtype([("user", "<i8"), ("slots", "<i8"), ("x_size", "<i8"), ("eligible_size", "<i8")])
pack_head = Struct("<4q").pack
_CELL_SIZE = CELL.itemsize

UNCOUNTED = -1  # in place of a period: rounds that are learned, but were not ours to serve


class Slot(NamedTuple):
    """All that the kernels need to fill one position of a list in one partition."""

    selector: SlotSelector
    offered: Ints
    no_picks: Records  # carries the policy's type of pick


def choose_batch(slot: Slot, heads: bytes, xs: bytes, eligibles: bytes, out: bytearray) -> None:
    """Fill in this slot in every round that is long enough."""
    cells, named = unpack(xs, CELL), unpack(eligibles, np.int64)
    picks, selector = unpack(out, slot.no_picks.dtype), slot.selector
    for head in unpack(heads, _HEAD):
        cell_count, arm_count = head.x_size // _CELL_SIZE, head.eligible_size // 8
        if selector.position < head.slots:
            eligible = named[:arm_count] if arm_count else slot.offered
            selector.choose(cells[:cell_count], head.user, eligible, len(slot.offered), picks)
        cells, named, picks = cells[cell_count:], named[arm_count:], picks[head.slots :]


def learn_batch(
    slot: Slot,
    tallies: RoundTallies,
    heads: bytes,
    xs: bytes,
    chosen: bytes,
    earned: bytes,
    period: int,
) -> None:
    """Learn this slot of every round. The first slot also counts the round."""
    cells, rewards = unpack(xs, CELL), unpack(earned, np.float64)
    picks, selector = unpack(chosen, slot.no_picks.dtype), slot.selector
    for head in unpack(heads, _HEAD):
        x, own_picks = cells[: head.x_size // _CELL_SIZE], picks[: head.slots]
        if selector.position < head.slots:
            selector.settle(x, head.user, own_picks, rewards)
        if selector.position == 0:
            tallies.touch(head.user, own_picks)
            if period != UNCOUNTED:
                tallies.tally(x, head.user, own_picks, rewards, period)
        cells, picks, rewards = cells[len(x) :], picks[head.slots :], rewards[head.slots :]


def score_one(slot: Slot, xs: bytes, user: int, eligible: Ints, memo: Ints) -> None:
    """Leave each eligible arm's index and chance in the selector's working space."""
    selector = slot.selector
    selector.consider(
        Request(unpack(xs, CELL), user, eligible, len(slot.offered), selector.draws, memo)
    )
