"""One run, request by request through a `Recommender`: for rules, lifetimes and a history."""

from collections import deque

import numpy as np

from evenhand.bandits.decision import Decision
from evenhand.bandits.metrics.measures import Measures
from evenhand.bandits.recommender import Recommender
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import RunResult
from evenhand.replay.traffic import ReplayedRequest, Traffic


class SimulatedRecommender(Recommender):
    """A recommender that is set up for some traffic, and takes its requests as they are."""

    def __init__(self, policy: str, traffic: Traffic) -> None:
        experiment = traffic.experiment
        self._slots = experiment.slots
        super().__init__(
            policy,
            traffic.arms(),
            traffic.seed,
            wait=experiment.delay + 1,
            max_arms=traffic.max_arms,
            max_shows=experiment.max_shows or None,
        )
        if history := traffic.history():
            self.import_interactions(history)

    def serve(self, request: ReplayedRequest) -> Decision:
        _, _, user, features, time, eligible, _ = request
        return self.decide(user, features, eligible=eligible, slots=self._slots, time=time)

    def settle(self, decision: Decision, rewards: list[float]) -> None:
        self.reward(decision.id, dict(zip(decision.arms, rewards, strict=True)))

    def measures(self) -> Measures:
        return self._measures()


def play_requests(recommender: SimulatedRecommender, traffic: Traffic) -> RunResult:
    experiment = traffic.experiment
    reward_of = RewardFunction(traffic.dataset, traffic.seed, experiment.drift, experiment.flip)
    times = experiment.curve_times()
    ends, totals = set(times.tolist()), []
    earned = expected_first = expected_row = 0.0
    waiting: deque[tuple[int, Decision, list[float]]] = deque()
    for request in traffic.requests():
        if request.new_arms:
            recommender.add_arms(request.new_arms)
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
