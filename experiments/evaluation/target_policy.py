"""A policy under evaluation, which is led through a log one round at a time."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from evenhand.bandits.catalogue.candidates import change_for, read_eligible
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import JoinConfig, RewardJoin
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.bandits.policies.spec import PolicySpec, parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.saved import SavedRecommender, read_saved
from evenhand.replay.logs import LoggedRound
from evenhand.streams.settings import Settings

DRAWS = 50  # of a random index, in each round. Any number is unbiased; more is less noisy.

# A policy that starts from nothing and learns, or one that is frozen.
PolicySource = PolicySpec | SavedRecommender


def read_frozen(path: Path) -> SavedRecommender:
    try:
        return read_saved(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error


class TargetPolicy:
    """Call `set_round` with each round. The other methods are about the round that was last set."""

    def __init__(
        self,
        source: PolicySource,
        settings: Settings,
        random: np.random.Generator,
        departures: Mapping[str, int] | None = None,
    ) -> None:
        """`departures` holds the place of the last round of each arm that may then be dropped."""
        saved = source if isinstance(source, SavedRecommender) else None
        spec = parse_spec(source.options.policy) if isinstance(source, SavedRecommender) else source
        limits = saved.options if saved else settings
        self._registry = ModelRegistry(
            Catalogue(limits.max_columns), rules=settings.features, model_memory=limits.model_memory
        )
        self._model = self._registry.add_model(spec)
        self._partition = Partition(self._registry, RewardJoin(JoinConfig(1, memory=1)))
        if saved:
            saved.restore(self._partition)
        # The log alone says which arms were on offer, and how many.
        self._table = self._registry.catalogue.arms
        self._table.max_arms = sys.maxsize
        self._table.tombstones.clear()
        self._departures = departures or {}
        self._described: dict[str, dict[str, Any]] = {}  # as the log last had each arm
        self._policy_partition = self._partition.policies[spec.label]
        self._is_frozen = saved is not None
        self._random = random
        self._offer: tuple[Any, Any] = (None, None)
        self._reseed()

    def set_round(self, logged: LoggedRound, place: int = 0, slots: int = 1) -> None:
        """Take in what was known before the choice: the user, the features and the offer.

        Only the first `slots` of the round are chosen and learned.
        """
        self._slots = slots
        assert logged.eligible is not None
        if (logged.eligible, logged.arm_features) != self._offer:  # quick if they are shared
            self._take_offer(logged.eligible, logged.arm_features, place)
        x = self._registry.grow_and_encode(logged.features, self._model, slots)
        self._round = PendingDecision(
            self._model.spec.label, self._partition.row_of(logged.user), x
        )
        self._policy_partition.reserve(self._round.user + 1)

    def indices(self) -> Floats:
        """Return each eligible arm's index."""
        return self._aligned(self._consider()[0])

    def chances(self) -> Floats:
        """Return each eligible arm's probability of the top slot."""
        if not self._model.spec.policy.is_drawn():
            return self._aligned(self._consider()[1])
        total = np.zeros(len(self._arms))
        for _ in range(DRAWS):
            self._reseed()
            total += self._consider()[1]
        return self._aligned(total / DRAWS)

    def row_chances(self, row: list[str]) -> Floats:
        """Return the probability that its own row would begin as this one does, for each length."""
        draws = DRAWS if self._model.spec.policy.is_drawn() else 1
        shown, total = [self._table.row_of[arm] for arm in row], np.zeros(len(row))
        for _ in range(draws):
            chance = 1.0
            for position in range(len(row)):
                self._reseed()
                if not (chance := chance * self._slot_chance(shown[: position + 1])):
                    break
                total[position] += chance
        return total / draws

    def choose(self) -> str | None:
        """Make its own choice, of which some policies keep a record. None if all are retired."""
        if not len(self._arms):
            return None
        slots = min(self._slots, len(self._arms))
        self._partition.choose([self._round], [slots], [self._arms.tobytes()])
        return self._round.arms[0]

    def learn_own(self, reward: float) -> None:
        """Learn what its own choice earned."""
        if not self._is_frozen:
            self._partition.learn_logged([msgspec.structs.replace(self._round, rewards=(reward,))])

    def learn_logged(self, logged: LoggedRound) -> None:
        """Learn what the logged choice earned. One state for all slots learns from them all."""
        if not self._is_frozen:
            slots = len(logged.arms) if self._model.spec.policy.fills_list else self._slots
            if slots > self._model.positions:
                self._model.grow(slots)
            arms = logged.arms[:slots]
            rewards = dict(zip(arms, logged.rewards, strict=False))
            outcome = (arms, logged.propensities[:slots], rewards)
            asked = (self._round.policy, logged.user, self._round.x)
            self._partition.learn_logged([self._partition.logged_round(*asked, *outcome)])

    def _take_offer(
        self, eligible: list[str], described: dict[str, dict[str, Any]], place: int
    ) -> None:
        table, self._offer = self._table, (eligible, described)
        news: dict[str, Any] = {arm: None for arm in eligible if arm not in table.row_of}
        if news and self._departures:
            self._drop_arms_gone_by(place)
        if described and self._model.reads_arm_features:
            known = self._described
            changed = {
                a: described[a] for a in eligible if described.get(a, known.get(a)) != known.get(a)
            }
            known |= changed
            news = {arm: changed.get(arm) for arm in eligible if arm in news or arm in changed}
        if news:
            named = read_eligible(
                self._registry.catalogue, [{"id": a, "features": f} for a, f in news.items()]
            )
            if change := change_for(self._registry.catalogue, [named], self._registry.rules, True):
                self._registry.apply([self._registry.check(change)])
        rows = np.fromiter(map(table.row_of.__getitem__, eligible), np.int64, len(eligible))
        self._is_offered = table.is_offered(rows, None)
        self._arms = rows[self._is_offered]

    def _drop_arms_gone_by(self, place: int) -> None:
        """Free the rows of the arms that no later round offers, so that nothing of use is lost."""
        gone = [arm for arm in self._table.row_of if self._departures.get(arm, place) < place]
        if gone:
            self._registry.apply([CatalogueChange(delete=gone)])
            self._table.tombstones.clear()
        for arm in gone:
            self._described.pop(arm, None)

    def _slot_chance(self, shown: list[int]) -> float:
        """Return the probability of the last of these rows, given those above it."""
        *above, last = shown
        policy, arms = self._model.spec.policy, self._arms
        if last not in arms:
            return 0.0
        is_above = np.isin(arms, above)
        if policy.list == "ranked" and not policy.fills_list:
            # It picks among all the arms, and replaces one that is shown above by any other.
            chances = self._consider(arms, len(above))[1]
            replaced = chances[is_above].sum() / (len(arms) - len(above))
            return float(chances[arms == last].sum() + replaced)
        left = arms[~is_above]
        return float(self._consider(left, len(above))[1][left == last].sum())

    def _consider(self, arms: Ints | None = None, position: int = 0) -> tuple[Floats, Floats]:
        if not len(arms := self._arms if arms is None else arms):
            return np.zeros(0), np.zeros(0)
        x, user = self._round.x, self._round.user
        return self._policy_partition.consider(x, user, arms, position=position)

    def _aligned(self, values: Floats) -> Floats:
        """Give 0 to the arms that a saved Recommender has retired."""
        if len(values) == len(self._is_offered):
            return values
        aligned = np.zeros(len(self._is_offered))
        aligned[self._is_offered] = values
        return aligned

    def _reseed(self) -> None:
        self._policy_partition.bound_slots()[0].selector.draws.word[0] = (
            self._random.bit_generator.random_raw()
        )
