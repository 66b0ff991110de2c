"""The rounds of a log that can support an estimate, found in a first pass through it.

A few numbers are kept of each round. The rounds themselves are read again for each later pass.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.logs import LoggedRound, RoundSource
from evenhand.replay.tables.lookalikes import note_lookalikes

TOP_SLOT_ONLY = (
    "The log holds lists, and only their top slot is evaluated. Add --rows for the rest."
)
SKIP_MISSING = "or leave them out with --skip-missing-propensities"
_PLACES_LISTED = 5
_LEAST_PROPENSITY = 1e-12  # below this, squared weights lose all meaning
_EXPLORE = "serve a policy that explores, such as linucb:explore=0.1, and evaluate that log"
_NO_PROPENSITY = (
    "no round has a propensity, the probability that its arm had of being shown. Name a table's "
    f"column with --propensity, or {_EXPLORE}"
)
_PINNED = "a rule pinned the top slot, so the policy did not choose it"


def _listed(unit: str, places: Sequence[int]) -> str:
    first, *others = map(str, places[:_PLACES_LISTED])
    more = len(places) - _PLACES_LISTED
    then = f", then {', '.join(others)}" * bool(others) + f" and {more:,} more" * (more > 0)
    return f"first at {unit} {first}{then}"


class _PolicyRounds:
    """The top slots of one logging policy's rounds, and what they could have held."""

    def __init__(self) -> None:
        self.places, self.shown = array("q"), array("q")
        self.rewards, self.propensities = array("d"), array("d")
        self.counts = array("d")
        self.offer_sizes = array("q")  # 0 where the log does not say
        self.last_offered: dict[str, int] = {}  # a place, by arm
        self.offer: list[str] | None = None  # the latest that a round listed
        self.has_one_offer = True

    def add(self, place: int, round_: LoggedRound, shown: int) -> None:
        eligible = round_.eligible
        if eligible and eligible is not self.offer:
            if self.offer and eligible != self.offer:
                self.end_offer()
                self.has_one_offer = False
            self.offer = eligible
        self.places.append(place)
        self.shown.append(shown)
        self.rewards.append(round_.rewards[0])
        self.propensities.append(round_.propensities[0] or math.nan)
        self.counts.append(round_.weight)
        self.offer_sizes.append(len(eligible or ()))

    def end_offer(self) -> None:
        self.last_offered.update(dict.fromkeys(self.offer or (), self.places[-1]))

    def flaw(self, unit: str, arms_shown: int) -> str | None:
        """Say why these rounds are of no use, unless the policy explored and said how much."""
        propensities, sizes = np.array(self.propensities), np.array(self.offer_sizes)
        missing = np.flatnonzero(np.isnan(propensities))
        if len(missing) == len(propensities):
            return _NO_PROPENSITY
        if len(missing):
            places = _listed(unit, np.array(self.places)[missing].tolist())
            return (
                f"the propensity is missing in {len(missing):,} of {len(propensities):,} rounds, "
                f"{places}. Fill them in, {SKIP_MISSING}"
            )
        if (least := propensities.min()) < _LEAST_PROPENSITY:
            place = self.places[propensities.argmin()]
            return (
                f"the propensity at {unit} {place} is {least:g}, too small to be true; correct it"
            )
        of_choices = propensities[np.where(sizes, sizes, arms_shown) > 1]
        if 2 * np.count_nonzero(of_choices == 1) >= len(of_choices):
            return (
                "the logging policy was deterministic (its propensity is 1, or there was one arm), "
                f"so nothing shows what another choice would have earned. Instead, {_EXPLORE}"
            )
        return None


class UsableLog:
    """Going through it yields each usable round with its place, and with its `eligible` listed.

    `rewards`, `propensities` and `shown`, a number for the arm, describe their top slots.
    `counts` says how many rounds each stands for, which is 1 unless the log was thinned.
    """

    def __init__(
        self, source: RoundSource, skip_missing: bool = False, whole_rows: bool = False
    ) -> None:
        """Read the log, or raise InvalidInput if it can say nothing about any policy.

        `skip_missing` leaves out rounds with no propensity: in the top slot, or for `whole_rows`
        in any.
        """
        by_policy: dict[str | None, _PolicyRounds] = defaultdict(_PolicyRounds)
        numbers: dict[str, int] = {}  # of the arms shown
        pinned, has_lists, skipped = 0, False, array("q")
        for place, round_ in source:
            for arm in round_.arms[len(round_.pinned) :]:
                numbers.setdefault(arm, len(numbers))
            if round_.pinned:
                pinned += 1
            elif skip_missing and None in round_.propensities[: None if whole_rows else 1]:
                skipped.append(place)
            else:
                has_lists = has_lists or len(round_.arms) > 1
                by_policy[round_.policy].add(place, round_, numbers[round_.arms[0]])
        self._source, self._all_arms, self.notes = source, sorted(numbers), list(source.notes)
        self._note_assumptions(by_policy, has_lists, pinned)
        if skipped:
            if not by_policy:
                raise InvalidInput(f"{source.path} cannot support an estimate: {_NO_PROPENSITY}")
            self.notes.append(
                f"Left out {len(skipped):,} rounds with no propensity, "
                f"{_listed(source.unit, skipped)}. The estimates hold only if whether a round has "
                "one depends on neither its arm nor its reward."
            )
        kept = self._sound_policies(by_policy, pinned)

        def column(name: str) -> np.ndarray:
            return np.concatenate([getattr(rounds, name) for rounds in kept])

        order = np.argsort(column("places"), kind="stable")
        self._places, self.shown = column("places")[order], column("shown")[order]
        self.rewards, self.propensities = column("rewards")[order], column("propensities")[order]
        self.counts = column("counts")[order]
        if self.counts.max() > 1:
            self.notes.append(
                f"The log was thinned (pdrop), so its rounds stand for {self.counts.sum():,.0f} "
                "and are weighted to match. A --policy still learns from each of them once."
            )
        self.last_offered: dict[str, int] = {}  # every arm, with the place of its last round
        offers = [rounds.offer for rounds in kept if rounds.offer]
        for rounds in kept:
            rounds.end_offer()
            for arm, place in rounds.last_offered.items():
                self.last_offered[arm] = max(place, self.last_offered.get(arm, place))
        if not column("offer_sizes").all():
            offers.append(self._all_arms)
            self.last_offered.update(dict.fromkeys(self._all_arms, int(self._places[-1])))
        self.notes += note_lookalikes([*self._all_arms, *self.last_offered])
        is_steady = all(rounds.has_one_offer for rounds in kept)
        self.has_one_offer = is_steady and all(offer == offers[0] for offer in offers)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[tuple[int, LoggedRound]]:
        rounds = iter(self._source)
        for wanted, reward, propensity in zip(
            self._places, self.rewards, self.propensities, strict=True
        ):
            place, round_ = next((each for each in rounds if each[0] >= wanted), (0, None))
            top = round_ and (place, round_.rewards[0], round_.propensities[0], round_.pinned)
            if round_ is None or top != (wanted, reward, propensity, []):
                raise InvalidInput(f"{self._source.path} changed while it was being read")
            if not round_.eligible:
                round_ = msgspec.structs.replace(round_, eligible=self._all_arms)
            yield place, round_

    def error_at(self, place: int, error: Exception) -> InvalidInput:
        return InvalidInput(f"{self._source.path}, {self._source.unit} {place}: {error}")

    def _note_assumptions(
        self, by_policy: dict[str | None, _PolicyRounds], has_lists: bool, pinned: int
    ) -> None:
        if any(0 in rounds.offer_sizes for rounds in by_policy.values()):
            count = len(self._all_arms)
            self.notes.append(
                f"Took all {count:,} arms that the log shows to be on offer throughout."
            )
        if has_lists:
            self.notes.append(TOP_SLOT_ONLY)
        if pinned:
            self.notes.append(
                f"Left out {pinned:,} rounds in which {_PINNED}. The estimates are for the others."
            )

    def _sound_policies(
        self, by_policy: dict[str | None, _PolicyRounds], pinned: int
    ) -> list[_PolicyRounds]:
        kept, flaws = [], []
        for policy, rounds in by_policy.items():
            if flaw := rounds.flaw(self._source.unit, len(self._all_arms)):
                flaws.append(flaw)
                self.notes.append(
                    f"Left out the {len(rounds.places):,} rounds of {policy!r}: {flaw}."
                )
            else:
                kept.append(rounds)
        if sum(len(rounds.places) for rounds in kept) < 2:
            if pinned:
                flaws.append(
                    f"in {pinned:,} rounds {_PINNED}. Leave some requests without `pinned`"
                )
            flaw = next(iter(flaws), "it has only one round")
            raise InvalidInput(f"{self._source.path} cannot support an estimate: {flaw}")
        return kept
