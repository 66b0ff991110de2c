"""The whole recommender in one process, with no Kafka."""

import os
from collections.abc import Iterable, Mapping, Sequence
from threading import RLock
from typing import Any, Self

import msgspec
import xxhash

from evenhand.bandits.catalogue.catalogue import Catalogue, CatalogueChange, as_id, offering
from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.rewards import scale_default, scale_reward
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import FeedbackSignal, JoinConfig, RewardJoin
from evenhand.bandits.metrics.measures import UnservedRule, measure
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.saved import (
    RecommenderOptions,
    SavedRecommender,
    damage_errors,
    read_saved,
    write_saved,
)

Id = str | int
Features = Mapping[str, Any]
Arms = Iterable[Id] | Mapping[Any, Features]
Eligible = Sequence[Id | Mapping[str, Any]]


class Recommender:
    """A contextual bandit that chooses arms and learns from their rewards.

    Threads may share one. Their calls take effect one at a time.

    Parameters
    ----------
    policy
        Such as "linucb" or "linucb:alpha=1,ridge=4".
    arms
        Ids, or a mapping from each id to that arm's features.
    seed
        Fixes every choice.
    wait
        A decision that has had no reward after this many later decisions earns `default_reward`,
        which is the bottom of `reward_range` unless given.
    model_memory
        The most MiB that the model may take. A request that would need more is refused.

    Examples
    --------
    >>> recommender = Recommender("linucb", arms=["concert", "museum"], seed=0)
    >>> for _ in range(100):
    ...     decision = recommender.decide(user="u7", features={"likes": ["jazz"]})
    ...     _ = recommender.reward(decision.id, decision.arms == ["concert"])
    >>> recommender.decide(user="u7", features={"likes": ["jazz"]}).arms
    ['concert']
    """

    def __init__(
        self,
        policy: str = "personal",
        arms: Arms = (),
        seed: int | None = None,
        *,
        wait: int = 100_000,
        default_reward: float | None = None,
        reward_range: tuple[float, float] = (0.0, 1.0),
        max_columns: int = 256,
        model_memory: float = 2048.0,
    ) -> None:
        ends = [*map(_plain, reward_range)] if isinstance(reward_range, Iterable) else reward_range
        self._options = options = RecommenderOptions.checked(
            policy=_plain(policy),
            seed=_plain(seed),
            wait=_plain(wait),
            default_reward=_plain(default_reward),
            reward_range=ends,
            max_columns=_plain(max_columns),
            model_memory=_plain(model_memory),
        )
        self._lock = RLock()  # guards all the state; a log's generator may call back in
        self._save_lock = RLock()  # keeps saves in order, while the disk holds up no decision
        self._registry = ModelRegistry(
            Catalogue(options.max_columns), model_memory=options.model_memory
        )
        self._model = self._registry.add_model(parse_spec(options.policy))
        self._label = self._model.spec.label
        default = scale_default(options.default_reward, *options.reward_range)
        self._join = RewardJoin(
            JoinConfig(options.wait, memory=options.wait, default_reward=default)
        )
        self._partition = Partition(self._registry, self._join, seed=options.seed)
        self._policy_partition = self._partition.policies[self._label]
        self._decisions = 0  # also the join's clock
        self._logs: list[str] = []
        self.add_arms(arms)

    def decide(
        self,
        user: Id | None = None,
        features: Features | None = None,
        *,
        id: Id | None = None,
        eligible: Eligible | None = None,
        slots: int = 1,
    ) -> Decision:
        """Choose `slots` arms. Repeating the id of an open decision returns that decision."""
        user = None if user is None else as_id(user, "user")
        with self._lock:
            id = self._new_id() if id is None else as_id(id, "id")
            key, join = id.encode(), self._join
            if key in join.rounds:
                return self._repeat(id, user)
            slots = _plain(slots)
            x, arms = self._prepare(features, _plain(eligible), slots)
            self._decisions = now = self._decisions + 1
            if expired := join.expire(now):
                self._partition.learn(expired)
            round_ = PendingDecision(self._label, self._partition.row_of(user), x)
            propensities = self._partition.choose_one(round_, slots, arms)
            join.open([key], [round_], now)
            return Decision(id, user, self._label, [*round_.arms], [*propensities])

    def reward(self, id: Id, reward: float | dict[str, float]) -> bool:
        """Learn what a decision earned; for a list, by arm. False if it had already settled."""
        key = as_id(id, "id").encode()
        with self._lock:
            join = self._join
            if key not in join.rounds:
                raise InvalidInput(f"no recent decision has the id {id!r}", "id")
            scaled = scale_reward(reward, *self._options.reward_range)
            if settled := join.signal(key, FeedbackSignal("reward", self._decisions, scaled)):
                self._partition.learn([settled])
            return settled is not None

    def scores(self, user: Id | None = None, features: Features | None = None) -> dict[str, float]:
        """Return each offered arm's index, of which the highest is chosen. Changes nothing."""
        user = None if user is None else as_id(user, "user")
        with self._lock:
            offered, names = self._model.offered, self._registry.catalogue.arms
            x = self._registry.encode_known({} if features is None else features)
            row = NO_USER if user is None else self._partition.users.get(user, NO_USER)
            if not len(offered):
                return {}
            indices, _ = self._policy_partition.consider(x, row, offered)
            return {names[arm]: index for arm, index in zip(offered, indices.tolist(), strict=True)}

    def summary(self) -> dict[str, Any]:
        """Return the measures of the settled rounds, as `--json` gives them for a policy."""
        with self._lock:
            counts = self._policy_partition.counts(UnservedRule())
            return measure([counts], self._registry.catalogue.offered()).summary()

    def add_arms(self, arms: Arms) -> None:
        """Offer new arms, bring back retired ones, or give arms new features."""
        change = offering(arms)
        with self._lock:
            self._registry.check_memory(change)
            self._registry.apply([change])

    def retire_arms(self, arms: Iterable[Id]) -> None:
        """Stop offering these arms. What was learned about them is kept."""
        change = CatalogueChange(retire=offering(arms).offer)
        with self._lock:
            for arm in change.retire:
                if arm not in self._registry.catalogue.index:
                    raise unknown("arm", arm, self._registry.catalogue.arms, "arms")
            self._registry.apply([change])

    def warm_start(self, log: Iterable[Mapping[str, Any]]) -> int:
        """Learn from logged rounds, such as those of `evenhand.read_log`, and return how many.

        Each has `arms` and `reward` (or `rewards`, by arm), and may have `user`, `features` and
        `propensities`. The measures leave them out. A log that was learned before is refused, and
        so is the whole of a log that has a bad row, or that was read with another `reward_range`.
        """
        if isinstance(log, str) or not isinstance(log, Iterable):
            raise InvalidInput(f"warm_start takes rounds, as from read_log(path), got {log!r:.60}")
        with self._lock:
            trial = self._from_saved(self._saved())
            count = trial._on_logged(log)
            # Other threads may be waiting on our locks, so those stay.
            vars(self).update(vars(trial), _lock=self._lock, _save_lock=self._save_lock)
        return count

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, open decisions included. The file is replaced whole or not at all."""
        with self._save_lock:
            write_saved(path, self._saved())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. The result continues exactly as the original would."""
        saved = read_saved(path)
        with damage_errors(path):
            return cls._from_saved(saved)

    def _saved(self) -> SavedRecommender:
        with self._lock:
            return SavedRecommender.of(self._options, self._partition, self._decisions, self._logs)

    @classmethod
    def _from_saved(cls, saved: SavedRecommender) -> Self:
        recommender = cls(**msgspec.structs.asdict(saved.options))
        saved.restore(recommender._partition)
        recommender._decisions, recommender._logs = saved.decisions, saved.logs
        return recommender

    def _new_id(self) -> str:
        id = str(self._decisions + 1)
        while id.encode() in self._join.rounds:  # the caller has used it
            id += "'"
        return id

    def _repeat(self, id: str, user: str | None) -> Decision:
        round_ = self._join.rounds[id.encode()]
        row = NO_USER if user is None else self._partition.users.get(user)
        if not isinstance(round_, PendingDecision) or round_.user != row:
            raise InvalidInput(f"the id {id!r} has been used; each decision needs its own", "id")
        propensities = list(self._policy_partition.propensities(round_.picks))
        return Decision(id, user, self._label, list(round_.arms), propensities)

    def _prepare(self, features: Any, eligible: Any, slots: int) -> tuple[bytes, bytes]:
        features = {} if features is None else features
        return self._registry.grow_and_prepare(self._model, features, eligible, slots)

    def _on_logged(self, log: Iterable[Any]) -> int:
        """Learn a log. One that is refused leaves this half changed, so call it on a copy."""
        retired = self._registry.catalogue.retired
        self.add_arms(retired)  # a log may show them
        rounds = []
        for number, row in enumerate(log, 1):
            try:
                rounds.append(self._logged_round(row))
            except InvalidInput as error:
                raise InvalidInput(f"row {number} of the log: {error}", error.field) from None
        digest = xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode(rounds))
        if rounds and digest in self._logs:
            raise InvalidInput("this log has been learned already")
        self.retire_arms(retired)
        self._partition.learn_logged(rounds)
        self._logs.append(digest)
        return len(rounds)

    def _logged_round(self, row: Any) -> PendingDecision:
        if not isinstance(row, Mapping) or not isinstance(_plain(row.get("arms")), list | tuple):
            raise InvalidInput("it must be a mapping with a list of arms", "arms")
        arms = [as_id(arm, "arms") for arm in row["arms"]]
        if not arms or len(set(arms)) < len(arms):
            raise InvalidInput("arms must list at least one arm, and none twice", "arms")
        ours, its = self._options.reward_range, _plain(row.get("reward_range"))
        if its not in (None, ours, list(ours)):
            problem = f"it was read with reward_range={its}; give read_log the Recommender's {ours}"
            raise InvalidInput(problem, "reward")
        user = None if row.get("user") is None else as_id(row["user"], "user")
        earned = row.get("reward") if row.get("rewards") is None else row["rewards"]
        reward = scale_reward(earned, *ours)
        x, _ = self._prepare(row.get("features"), arms, len(arms))
        propensities = _plain(row.get("propensities"))
        return self._partition.logged_round(self._label, user, x, arms, propensities, reward)


def _plain(value: Any) -> Any:
    """Turn a number or a column of numpy's or pandas' into Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value
