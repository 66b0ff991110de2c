"""One run, request by request through a `Recommender`: for all that one kernel cannot play."""

from collections import deque
from copy import deepcopy
from types import MappingProxyType
from typing import Any

import numpy as np

from evenhand.bandits.catalogue.candidates import rows_of
from evenhand.bandits.decision import Decision
from evenhand.bandits.inputs.rules import Rules
from evenhand.bandits.metrics.measures import Measures
from evenhand.bandits.recommender import Recommender
from evenhand.experiments.python_policy import PolicyRequest, PythonPolicy, PythonPolicySpec
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import RunResult
from evenhand.replay.traffic import Arm, ReplayedRequest, Traffic


class SimulatedRecommender(Recommender):
    """A recommender that is set up for some traffic, and takes its requests as they are."""

    def __init__(self, policy: str, traffic: Traffic) -> None:
        experiment = traffic.experiment
        self._slots = experiment.slots
        super().__init__(
            policy,
            seed=traffic.seed,
            wait=experiment.delay + 1,
            max_arms=traffic.max_arms,
            max_shows=experiment.max_shows or None,
        )

    def offer(self, arms: list[Arm]) -> None:
        self.add_arms(arms)

    def learn_history(self, history: list[tuple[str, str]]) -> None:
        self.import_interactions(history)

    def serve(self, request: ReplayedRequest) -> Decision:
        _, _, user, features, time, eligible, _ = request
        return self.decide(user, features, eligible=eligible, slots=self._slots, time=time)

    def settle(self, decision: Decision, rewards: list[float]) -> None:
        self.reward(decision.id, dict(zip(decision.arms, rewards, strict=True)))

    def measures(self) -> Measures:
        return self._measures()


class PythonRecommender(SimulatedRecommender):
    """Pins the rows that a policy in plain Python chooses, so the rules and measures are shared."""

    def __init__(self, spec: PythonPolicySpec, traffic: Traffic) -> None:
        super().__init__("random", traffic)
        self._policy, self._random = PythonPolicy(spec), traffic.policy_generator()
        self._arm_features: dict[str, dict[str, Any]] = {}
        self._published: dict[str, float] = {}
        self._asked: dict[str, PolicyRequest] = {}  # by the id of an open decision

    def offer(self, arms: list[Arm]) -> None:
        super().offer(arms)
        self._arm_features |= {arm["id"]: deepcopy(arm["features"]) for arm in arms}
        self._published |= {arm["id"]: arm["published"] for arm in arms if "published" in arm}
        self._ids = np.array(self._registry.catalogue.arms.ids, object)

    def learn_history(self, history: list[tuple[str, str]]) -> None:
        self._policy.import_interactions(history)  # its users never come, so no rule needs it

    def serve(self, request: ReplayedRequest) -> Decision:
        _, _, user, features, time, eligible, _ = request
        catalogue, partition = self._registry.catalogue, self._partition
        rules = Rules(max_shows=self._options.max_shows, time=time)
        named = None if eligible is None else rows_of(catalogue, eligible)
        rows = partition.allowed_rows(partition.row_of(user), named, rules)
        if not len(rows):
            return super().serve(request)
        asked = PolicyRequest(
            user=user,
            features=dict(features),
            arms=self._ids[rows].tolist(),
            slots=min(self._slots, len(rows)),
            arm_features=MappingProxyType(self._arm_features),
            time=time,
            published=MappingProxyType(self._published),
            random=self._random,
        )
        row = self._policy.choose(asked, lambda arm: catalogue.arms.row_of.get(arm, -1) in rows)
        decision = self.decide(
            user, features, eligible=row, pinned=row, slots=self._slots, min_slots=1, time=time
        )
        self._asked[decision.id] = asked
        return decision

    def settle(self, decision: Decision, rewards: list[float]) -> None:
        super().settle(decision, rewards)
        by_arm = dict(zip(decision.arms, rewards, strict=True))
        self._policy.learn(self._asked.pop(decision.id), by_arm)


def play_requests(recommender: SimulatedRecommender, traffic: Traffic) -> RunResult:
    experiment = traffic.experiment
    reward_of = RewardFunction(traffic.dataset, traffic.seed, experiment.drift, experiment.flip)
    times = experiment.curve_times()
    ends, totals = set(times.tolist()), []
    earned = expected_first = expected_row = 0.0
    waiting: deque[tuple[int, Decision, list[float]]] = deque()
    recommender.offer(traffic.arms())
    if history := traffic.history():
        recommender.learn_history(history)
    for request in traffic.requests():
        if request.new_arms:
            recommender.offer(request.new_arms)
        decision = recommender.serve(request)
        if decision.arms:  # a user who has seen everything gets an empty row, which is no round
            shown = request.round, request.row, decision.arms
            rewards, expected = reward_of.with_expected([shown])
            waiting.append((request.round + experiment.delay, decision, rewards))
            earned += max(rewards)
            expected_first += expected[0]
            expected_row += sum(expected)
        if waiting and waiting[0][0] == request.round:
            recommender.settle(*waiting.popleft()[1:])
        if request.round + 1 in ends:
            totals.append((earned, expected_first))
    for _, decision, rewards in waiting:
        recommender.settle(decision, rewards)
    reward, expected_reward = np.array(totals).T
    return RunResult(recommender.measures(), times, reward, expected_reward, expected_row)
