"""Whether the log of `collaborative`, at its defaults, can evaluate another policy.

    python -m benchmarks.judged_log [--seed N]... [--candidates 100]

`collaborative` serves `news`, and `evaluate` estimates the top slot of `click-rate` from its log.
The truth is the mean chance of a click on what `click-rate` chose as it was led through that log.
"""

import argparse
from pathlib import Path

import numpy as np

from evenhand.bandits.decision import Decision
from evenhand.bandits.policies.spec import parse_spec
from evenhand.experiments.evaluation import evaluate
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.experiments.request_loop import SimulatedRecommender, play_requests
from evenhand.replay.dataset_options import DatasetOptions
from evenhand.replay.datasets import load_dataset
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import plan_experiment
from evenhand.replay.logs import LoggedRound
from evenhand.replay.logs.logged_round import Log
from evenhand.replay.traffic import ReplayedRequest, Traffic
from evenhand.streams.settings import Settings

TARGET = parse_spec("click-rate")


class LoggingRecommender(SimulatedRecommender):
    def __init__(self, traffic: Traffic) -> None:
        super().__init__("collaborative", traffic)
        self.requests: list[ReplayedRequest] = []
        self.rounds: dict[str, LoggedRound] = {}
        self._shown: dict[str | None, set[str]] = {}

    def serve(self, request: ReplayedRequest) -> Decision:
        decision, shown = super().serve(request), self._shown.setdefault(request.user, set())
        self.requests.append(request)
        self.rounds[decision.id] = LoggedRound(
            user=request.user,
            features=request.features,
            eligible=[arm for arm in request.eligible or () if arm not in shown],
            arms=decision.arms,
            propensities=decision.propensities,
            rewards=[],
        )
        shown.update(decision.arms)
        return decision

    def settle(self, decision: Decision, rewards: list[float]) -> None:
        super().settle(decision, rewards)
        self.rounds[decision.id].rewards = rewards


def true_value(logger: LoggingRecommender, traffic: Traffic) -> float:
    target, choices = TargetPolicy(TARGET, Settings(), np.random.default_rng(0)), []
    for request, logged in zip(logger.requests, logger.rounds.values(), strict=True):
        target.set_round(logged)
        choices.append((request.round, request.row, [target.choose()]))
        target.learn_logged(logged)
    return float(np.mean(RewardFunction(traffic.dataset, traffic.seed).with_expected(choices)[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--candidates", type=int, default=100)
    options, dataset = parser.parse_args(), load_dataset("news", DatasetOptions())
    experiment = plan_experiment(dataset, candidates=options.candidates)
    print("| seed | truth | self-normalised | doubly robust | doubts |\n|--:|--:|---|---|---|")
    for seed in options.seed or range(10, 20):
        traffic = Traffic(dataset, experiment, seed)
        play_requests(logger := LoggingRecommender(traffic), traffic)
        rounds = list(logger.rounds.values())
        log = Log(Path("news"), rounds, range(1, len(rounds) + 1))
        [found] = evaluate(log, {TARGET.label: TARGET}).policies.values()
        truth = true_value(logger, traffic)
        cells = (
            f"{low:.4f} to {high:.4f}, {'held' if low <= truth <= high else 'missed'}"
            for low, high in ((each.low, each.high) for each in (found.snips, found.doubly_robust))
        )
        doubts = " ".join(found.doubts) or "none"
        print(f"| {seed} | {truth:.4f} | {' | '.join(cells)} | {doubts} |", flush=True)


if __name__ == "__main__":
    main()
