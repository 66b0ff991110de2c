"""How the shows fall on the catalogue, in a few passes over arrays for any number of arms."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.arm_table import FREE, ArmTable
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.bandits.numeric.stored_array import StoredArray

OTHER = "(other)"
LISTED_ARMS = 1000

_STEPS_AN_OCTAVE = 8  # of age


class PackedPlays(msgspec.Struct, array_like=True):
    """The arms that were played, in two or three bytes each."""

    gaps: StoredArray  # between their rows
    plays: StoredArray

    @classmethod
    def of(cls, rows: Ints, plays: Ints) -> "PackedPlays":
        both = np.diff(rows, prepend=0), plays
        return cls(*(StoredArray.of(a.astype(np.min_scalar_type(a.max(initial=0)))) for a in both))

    def unpack(self) -> tuple[Ints, Ints]:
        return np.cumsum(self.gaps.values(), dtype=np.int64), self.plays.values().astype(np.int64)


class CatalogueMeasures(msgspec.Struct, frozen=True):
    """How a policy uses the catalogue. An arm is live if a request could be given it now."""

    live_arms: int
    shown_arms: int  # of the live ones
    top_share: float  # of the shows, that went to the most shown hundredth of the arms
    # These two need arms with a time of publication.
    newest_coverage: float | None  # the share of the newest tenth that has been shown
    first_show_seconds: float | None  # the age by which half are shown; None if half never are
    shortened_rows: int  # by rules, those with no arm included
    empty_rows: int


def diversity(plays: Sequence[int] | Ints) -> float:
    """Return 1 − cv(plays)/√k, with the sample deviation: 0 for one arm alone, 1 for even use.

    >>> diversity([5, 5]), diversity([10, 0])
    (1.0, 0.0)
    """
    if len(plays) < 2 or not np.any(plays):
        return 0.0
    return max(0.0, 1 - float(np.sqrt(np.var(plays, ddof=1) / len(plays)) / np.mean(plays)))


def named_plays(plays: Ints, rows: Ints, arms: ArmTable) -> dict[str, int]:
    """Name the plays of these rows. Of too many, keep the most played and add up the rest."""
    kept = rows
    if len(rows) > LISTED_ARMS:
        kept = rows[plays[rows] > 0]
        kept = np.sort(kept[np.argsort(-plays[kept], kind="stable")[:LISTED_ARMS]])
    named = dict(zip((arms.ids[row] for row in kept.tolist()), plays[kept].tolist(), strict=True))
    named.pop(FREE, None)
    if len(kept) < len(rows):
        named[OTHER] = named.get(OTHER, 0) + int(plays.sum() - plays[kept].sum())
    return named


def measure_catalogue(
    plays: Ints, arms: ArmTable, now: float | None, short_rows: tuple[int, int]
) -> CatalogueMeasures:
    """`plays` is by row. Without `now`, every arm that is not retired is live."""
    live = arms.offered_rows(now if arms.has_lifetimes else None)
    is_shown = plays[live] > 0
    played = np.sort(plays[plays > 0])
    top = played[-max(1, len(live) // 100) :].sum() / max(1, played.sum())
    newest = first_show = None
    if now is not None and arms.has_lifetimes:
        ages = now - arms.published(live)
        if (is_dated := np.isfinite(ages)).any():
            ages, was_shown = ages[is_dated], is_shown[is_dated]
            newest = float(was_shown[ages <= np.quantile(ages, 0.1, method="lower")].mean())
            first_show = _median_first_show(ages, was_shown)
    shown = int(np.count_nonzero(is_shown))
    return CatalogueMeasures(len(live), shown, float(top), newest, first_show, *short_rows)


def _median_first_show(ages: Floats, is_shown: NDArray[np.bool_]) -> float | None:
    """Return the age from which most arms have been shown, which needs no record of when.

    This is where the isotonic regression of being shown on age passes a half.
    """
    steps = (np.log2(1 + ages) * _STEPS_AN_OCTAVE).astype(np.int64)
    from_each = np.bincount(steps, is_shown - 0.5)[::-1].cumsum()[::-1]
    if from_each.max() <= 0:
        return None
    return float(ages.min(where=steps >= from_each.argmax(), initial=math.inf))
