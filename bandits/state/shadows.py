"""The policies of a partition that serve no one, and follow the rounds of those that do.

A shadow is judged when a round is decided, and learns when it settles. So it is never judged on a
round that it has learned.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from evenhand.bandits.catalogue.arm_table import FREE
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.join.pending_decision import PendingDecision, ShadowNote
from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.numeric.layout import Ints
from evenhand.bandits.policies.base import NO_ARM, ON_CONTEXT
from evenhand.bandits.state.model_registry import CatalogueChangeNeeded
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.policy_partition import Propensities

_LEAST_PROPENSITY = 1e-12  # so that a squared weight stays finite


class ShadowPolicies:
    def __init__(
        self, partition: Partition, sums: Mapping[str, WeightedSums], seed: int | None = None
    ) -> None:
        """`sums` has an entry for each shadow's label."""
        self.sums = dict(sums)
        self._partition, self._refused_positions = partition, 0
        self._random = np.random.default_rng(None if seed is None else [seed, partition.number, 1])
        self._dependence = {
            label: each.model.spec.policy.dependence() for label, each in partition.policies.items()
        }

    def check_positions(self, positions: int) -> None:
        """Raise CatalogueChangeNeeded until the shadows can learn lists this long.

        If they would not fit in memory, they learn the top of each list and no request is refused.
        """
        if positions <= self._refused_positions:
            return
        registry = self._partition.registry
        short = (label for label in self.sums if registry.models[label].positions < positions)
        if slots := dict.fromkeys(short, positions):
            try:
                change = registry.check(CatalogueChange(slots=slots))
            except InvalidInput:
                self._refused_positions = positions
            else:
                raise CatalogueChangeNeeded(change)

    def watch(
        self,
        round_: PendingDecision,
        candidates: Ints,
        pinned: int = 0,
        is_stranger: bool = False,
        time: float | None = None,
    ) -> None:
        """Note in a round that has just been decided what each shadow makes of it.

        A stranger is a user of whom no policy knows anything, or no user at all.
        """
        server = self._partition.policies[round_.policy]
        propensities = server.propensities(round_.picks)
        rested_on = self._dependence[round_.policy]
        rested_on = min(rested_on, ON_CONTEXT) if is_stranger else rested_on
        chance = propensities[pinned] if pinned < len(propensities) else None
        # A choice that was certain says nothing of what another would have earned.
        is_random = chance is not None and chance < 1
        uniform = self._uniform_part(round_, chance, len(candidates))
        round_.shadows = {}
        for label in self.sums:
            policy = self._partition.policies[label].model.spec.policy
            # Otherwise it would take a hit that is owed to what it cannot see for the arm's merit.
            is_sound = self._dependence[label] >= rested_on and (policy.off_policy or is_random)
            note = ShadowNote(propensities if is_sound else propensities[:pinned] + uniform)
            if chance and is_random and not pinned:
                own = self._chance(label, round_, candidates, time)
                note.weight = own / max(chance, _LEAST_PROPENSITY)
            round_.shadows[label] = note

    def learn(self, ended: Sequence[PendingDecision]) -> None:
        """Take in the rounds that the join has ended."""
        for label in self.sums:
            noted = [
                (round_, round_.shadows[label])
                for round_ in ended
                if round_.active and round_.shadows and label in round_.shadows
            ]
            if judged := [(r.rewards[0], n.weight) for r, n in noted if n.weight is not None]:
                self.sums[label] += WeightedSums.of(*np.array(judged).T)
            self._partition.learn_logged(list(self._as_logged(label, noted)))

    def restart(self, label: str) -> None:
        """Drop what was noted of a shadow whose model or parameters have been replaced."""
        if label in self.sums:
            self.sums[label] = WeightedSums()
            for round_ in self._partition.join.rounds.values():
                if isinstance(round_, PendingDecision) and round_.shadows:
                    round_.shadows.pop(label, None)

    def _uniform_part(
        self, round_: PendingDecision, chance: float | None, candidates: int
    ) -> Propensities:
        """Keep the first free slot so rarely that every candidate is as likely to be kept."""
        explore = self._partition.policies[round_.policy].model.spec.policy.explore
        if explore and chance and self._random.random() * chance < explore / candidates:
            return (1 / candidates,)
        return ()

    def _chance(
        self, label: str, round_: PendingDecision, candidates: Ints, time: float | None
    ) -> float:
        """Return a shadow's probability of the arm shown. For a random index, one draw will do."""
        shadow = self._partition.policies[label]
        shadow.reserve(self._partition.user_rows)
        shadow.bound_slots()[0].selector.draws.word[0] = self._random.bit_generator.random_raw()
        _, chances = shadow.consider(round_.x, round_.user, candidates, time=time)
        shown = self._partition.registry.catalogue.arms.row_of[round_.arms[0]]
        return float(chances[candidates == shown].sum())

    def _as_logged(
        self, label: str, noted: Iterable[tuple[PendingDecision, ShadowNote]]
    ) -> Iterable[PendingDecision]:
        partition, shadow = self._partition, self._partition.policies[label]
        for round_, note in noted:
            if slots := min(len(note.propensities), shadow.model.positions):
                rows = partition.policies[round_.policy].shown_rows(round_)
                ids = partition.registry.catalogue.arms.ids
                arms = tuple(FREE if row == NO_ARM else ids[row] for row in rows[:slots])
                logged = PendingDecision(label, round_.user, round_.x, arms=arms)
                logged.picks = shadow.picks_for(arms, note.propensities[:slots])
                logged.rewards, logged.request_time = round_.rewards[:slots], round_.request_time
                logged.catalogue = partition.registry.catalogue.version
                yield logged
