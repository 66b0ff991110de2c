"""The whole recommender in one process, with no Kafka."""

import os
import time as clock
from collections.abc import Iterable, Mapping, Sequence
from threading import RLock
from typing import Any, Self

import msgspec

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import DEFAULT_MAX_ARMS, CatalogueChange, offering
from evenhand.bandits.decision import Decision
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id, as_ids, optional_id
from evenhand.bandits.inputs.interactions import read_interactions
from evenhand.bandits.inputs.plain import plain, plain_row
from evenhand.bandits.inputs.rewards import Aggregate, plain_reward, resolve_reward, scale_reward
from evenhand.bandits.inputs.rules import Rules, parse_rules
from evenhand.bandits.inputs.times import Time, optional_time
from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.join.reward_join import FeedbackSignal, JoinConfig, RewardJoin
from evenhand.bandits.metrics.measures import Measures, UnservedRule, measure
from evenhand.bandits.policies.base import NO_USER
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.interactions import learn_interactions
from evenhand.bandits.state.model_registry import ModelRegistry, SingleProcess
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.saved import (
    RecommenderOptions,
    SavedRecommender,
    damage_errors,
    read_saved,
    write_saved,
)
from evenhand.bandits.state.warm_start import learn_log

Id = str | int
Features = Mapping[str, Any]
Arms = Iterable[Id | Mapping[str, Any]] | Mapping[Any, Features]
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
    max_arms
        The most arms to hold. Past it, a new arm takes the room of one that is retired or idle.
    max_shows, skip_rewarded
        Rules for every request, which `decide` may override.
    aggregate, reward_events
        How several rewards for one decision combine, and what each named event is worth.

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
        max_arms: int = DEFAULT_MAX_ARMS,
        max_shows: int | None = None,
        skip_rewarded: bool = False,
        aggregate: Aggregate = "first",
        reward_events: Mapping[str, float] | None = None,
    ) -> None:
        ends = [*map(plain, reward_range)] if isinstance(reward_range, Iterable) else reward_range
        self._options = options = RecommenderOptions.checked(
            policy=plain(policy),
            seed=plain(seed),
            wait=plain(wait),
            default_reward=plain(default_reward),
            reward_range=ends,
            max_columns=plain(max_columns),
            model_memory=plain(model_memory),
            max_arms=plain(max_arms),
            max_shows=plain(max_shows),
            skip_rewarded=plain(skip_rewarded),
            aggregate=aggregate,
            reward_events={} if reward_events is None else plain_reward(reward_events),
        )
        self._lock = RLock()  # guards all the state; a log's generator may call back in
        self._save_lock = RLock()  # keeps saves in order, while the disk holds up no decision
        self._host, catalogue = SingleProcess(lambda: clock.time()), Catalogue(options.max_columns)
        catalogue.arms.max_arms = options.max_arms
        self._registry = ModelRegistry(
            catalogue, model_memory=options.model_memory, host=self._host
        )
        self._model = self._registry.add_model(parse_spec(options.policy))
        self._label = self._model.spec.label
        scale = options.reward_range, options.default_reward, options.aggregate
        self._join = RewardJoin(JoinConfig.of(options.wait, options.wait, *scale))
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
        where: Mapping[str, Any] | None = None,
        exclude: Iterable[Id] | None = None,
        pinned: Iterable[Id] | None = None,
        max_shows: int | None = None,
        skip_rewarded: bool | None = None,
        min_slots: int | None = None,
        time: Time | None = None,
    ) -> Decision:
        """Choose `slots` arms, within the rules. An open decision's id returns that decision."""
        # What a request leaves out costs it no call, since calls are most of a decision's time.
        user = None if user is None else optional_id(user, "user")
        id = None if id is None else optional_id(id, "id")
        if type(features) is not dict and (features := plain_row(features)) is None:
            features = {}
        if eligible is not None or type(slots) is not int:
            eligible, slots = plain(eligible), plain(slots)
        if max_shows is None or plain(max_shows) is None:
            max_shows = self._options.max_shows
        if skip_rewarded is None or plain(skip_rewarded) is None:
            skip_rewarded = self._options.skip_rewarded
        rules = parse_rules(where, exclude, pinned, max_shows, skip_rewarded, min_slots)
        given = None if time is None else optional_time(time, "time")
        with self._lock:
            id = self._new_id() if id is None else id
            key, join, partition = id.encode(), self._join, self._partition
            if key in join.rounds:
                return self._repeat(id, user)
            is_timed = self._registry.catalogue.arms.is_timed()
            if rules is None and (is_timed or (eligible is None and self._model.is_searched())):
                rules = Rules()
            if rules and is_timed:
                rules.time = clock.time() if given is None else given
            registry, now = self._registry, self._decisions + 1
            x, arms = registry.grow_and_prepare(self._model, features, eligible, slots, rules, now)
            if is_timed or given is not None:
                self._host.clock.observe(given, rules.time if rules else None)
            self._decisions = now
            if expired := join.expire(now):
                partition.learn(expired)
            round_ = PendingDecision(self._label, partition.row_of(user), x)
            if rules is None:
                propensities = self._policy_partition.choose_one(round_, slots, arms or b"")
            else:
                propensities, *_ = partition.choose_by_rules(round_, slots, arms, rules)
            join.open((key,), (round_,), now)  # the garbage collector skips a tuple of bytes
            return Decision(id, user, self._label, [*round_.arms], [*propensities])

    def reward(
        self,
        id: Id,
        reward: float | dict[str, float] | None = None,
        *,
        event: str | None = None,
        arm: Id | None = None,
    ) -> bool:
        """Count what a decision earned; for a list, by arm. False if it was late or a repeat."""
        key, options, name = as_id(id, "id").encode(), self._options, ""
        reward = plain_reward(reward)
        if reward is None or event is not None or arm is not None:
            reward, name = resolve_reward(reward, event, arm, options.reward_events)
        with self._lock:
            join = self._join
            if (round_ := join.rounds.get(key)) is None:
                raise InvalidInput(f"no recent decision has the id {id!r}", "id")
            low, high = options.reward_range
            scaled, repeats = scale_reward(reward, low, high), join.outcomes["repeated"]
            if ended := join.signal(
                key, FeedbackSignal("reward", self._decisions, scaled, None, name)
            ):
                self._policy_partition.learn_one(ended, 0, join.config.default_reward)
                return True
            if not isinstance(round_, PendingDecision) or join.outcomes["repeated"] > repeats:
                return False
            self._partition.note_rewards(round_)
            return True

    def observe(self, user: Id, arm: Id) -> bool:
        """Learn that a user took an arm with no recommendation. False if that is nothing new."""
        one = read_interactions([(as_id(user, "user"), as_id(arm, "arm"))])
        with self._lock:
            if not self._registry.catalogue.arms_to_add(one.arms):
                self._registry.catalogue.check_known(one.arms)
            return bool(learn_interactions(self._partition, one))

    def import_interactions(self, interactions: Any) -> int:
        """Learn a whole history, and return how many of its interactions were new.

        Give (user, arm) pairs, oldest first, or a table with those two columns. If arms were ever
        added, interactions with other arms are skipped. Otherwise those arms are added.
        """
        history = read_interactions(interactions)
        with self._lock:
            return learn_interactions(self._partition, history)

    def scores(self, user: Id | None = None, features: Features | None = None) -> dict[str, float]:
        """Return each offered arm's index, of which the highest is chosen. Changes nothing."""
        user, features = optional_id(user, "user"), plain_row(features)
        with self._lock:
            arms = self._registry.catalogue.arms
            now = self._host.clock.now(clock.time) if arms.has_lifetimes else None
            offered, names = arms.offered_rows(now), arms.ids
            x = self._registry.encode_known({} if features is None else features)
            row = NO_USER if user is None else self._partition.users.get(user, NO_USER)
            if not len(offered):
                return {}
            indices, _ = self._policy_partition.consider(x, row, offered, time=now)
            return {names[arm]: index for arm, index in zip(offered, indices.tolist(), strict=True)}

    def summary(self) -> dict[str, Any]:
        """Return the measures of the settled rounds, as `--json` gives them for a policy."""
        return self._measures().summary()  # which fits the estimate outside the lock

    def _measures(self) -> Measures:
        with self._lock:
            counts = self._policy_partition.counts(UnservedRule())
            catalogue, scale = self._registry.catalogue, self._options.reward_range
            now = self._host.clock.now(clock.time) if catalogue.arms.has_lifetimes else None
            return measure([counts], catalogue, reward_range=scale, now=now)

    def add_arms(
        self, arms: Arms, *, published: Time | None = None, expires: Time | None = None
    ) -> None:
        """Offer new arms, bring back retired ones, or give arms new features or a new lifetime."""
        self._change(offering(arms, published, expires, self._registry.catalogue.arm_columns))

    def retire_arms(self, arms: Iterable[Id]) -> None:
        """Stop offering these arms. What was learned about them is kept."""
        change = CatalogueChange(retire=as_ids(arms, "arms"))
        with self._lock:
            self._registry.catalogue.check_known(change.retire)
            self._change(change)

    def delete_arms(self, arms: Iterable[Id]) -> None:
        """Remove these arms with all that was learned about them. One that is gone is skipped."""
        self._change(CatalogueChange(delete=as_ids(arms, "arms")))

    def forget(self, user: Id) -> bool:
        """Erase a user's id and record, and say whether there was one.

        Their rounds stay in the shared model and the totals. Their open ones go on without a user.
        """
        user = as_id(user, "user")
        with self._lock:
            is_known = user in self._partition.users
            self._partition.forget({user: self._decisions})
            return is_known

    def warm_start(self, log: Iterable[Mapping[str, Any]]) -> int:
        """Learn from logged rounds, such as those of `evenhand.read_log`, and return how many.

        Each has `arms` and `reward` (or `rewards`, by arm), and may have `user`, `features`,
        `arm_features` and `propensities`. The measures leave them out. A log that was learned
        before is refused, and so is the whole of a log that has a bad row, or that was read with
        another `reward_range`.
        """
        if isinstance(log, str) or not isinstance(log, Iterable):
            raise InvalidInput(f"warm_start takes rounds, as from read_log(path), got {log!r:.60}")
        with self._lock:
            trial = self._from_saved(self._saved())
            count, digest = learn_log(trial._partition, log, self._options.reward_range)
            if count and digest in self._logs:
                raise InvalidInput("this log has been learned already")
            trial._logs.append(digest)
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
            counters = self._decisions, self._logs, self._host.clock
            return SavedRecommender.of(self._options, self._partition, *counters)

    @classmethod
    def _from_saved(cls, saved: SavedRecommender) -> Self:
        recommender = cls(**msgspec.structs.asdict(saved.options))
        saved.restore(recommender._partition)
        recommender._decisions, recommender._logs = saved.decisions, saved.logs
        recommender._host.clock = saved.clock
        return recommender

    def _change(self, change: CatalogueChange) -> None:
        with self._lock:
            self._registry.apply([self._registry.check(change)])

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
