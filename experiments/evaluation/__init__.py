"""What other policies would have earned on a log. `docs/logs.md` says exactly what is estimated."""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from evenhand.bandits.metrics.off_policy.weighted_sums import WeightedSums
from evenhand.bandits.state.saved import SavedRecommender
from evenhand.experiments.evaluation import diagnostics, estimators, passes, reward_models
from evenhand.experiments.evaluation.estimators import Estimate
from evenhand.experiments.evaluation.python_target import PythonTarget
from evenhand.experiments.evaluation.rows import RowEvaluation, evaluate_rows
from evenhand.experiments.evaluation.target_policy import PolicySource, TargetPolicy
from evenhand.experiments.evaluation.usable_log import TOP_SLOT_ONLY, UsableLog
from evenhand.experiments.python_policy import PythonPolicySpec
from evenhand.replay.logs import RoundSource
from evenhand.streams.settings import Settings

_DEFAULTS = Settings()


class PolicyEvaluation(msgspec.Struct, omit_defaults=True):
    """One policy's estimates of reward per round. Any doubt means that they are not to be used."""

    frozen: bool
    replay: Estimate | None
    replay_rounds: int
    ips: Estimate
    snips: Estimate | None
    doubly_robust: Estimate
    gain: Estimate  # doubly robust minus logged, paired by round
    effective_sample_size: float
    mean_weight: float
    doubts: list[str]
    rows: RowEvaluation | None = None  # if asked for; all the rest is about the top slot


class Evaluation(msgspec.Struct):
    rounds: int
    logged: Estimate  # what the logging policy earned
    policies: dict[str, PolicyEvaluation]
    notes: list[str]


def evaluate(
    log: RoundSource | UsableLog,
    sources: Mapping[str, PolicySource | PythonPolicySpec],
    seed: int = 0,
    settings: Settings = _DEFAULTS,
    advance: Callable[[int], None] = lambda _: None,
    whole_rows: bool = False,
) -> Evaluation:
    """Evaluate policies by label, or raise InvalidInput if the log can say nothing about any."""

    def start(source: PolicySource | PythonPolicySpec, stream: int) -> passes.Target:
        # A generator each, so that no result depends on which other policies are listed.
        random = np.random.default_rng([seed, stream])
        if isinstance(source, PythonPolicySpec):
            return PythonTarget(source, random)
        return TargetPolicy(source, settings, random, departures)

    log = log if isinstance(log, UsableLog) else UsableLog(log)
    rewards, propensities, counts = log.rewards, log.propensities, log.counts
    # Arms are dropped only where they must be, as some policies go by how many there are.
    departures = log.last_offered if len(log.last_offered) > settings.max_arms else {}
    reward_model: reward_models.RewardModel = reward_models.MeanRewardModel(log.last_offered)
    if len(log.last_offered) <= reward_models.MOST_ARMS_WITH_FEATURES:
        regression = reward_models.REGRESSION, settings, np.random.default_rng([seed, 1])
        reward_model = reward_models.FeatureRewardModel(TargetPolicy(*regression, departures))
    targets = [start(source, 1) for source in sources.values()]
    scores = passes.score_rounds(log, targets, reward_model, advance)
    del targets, reward_model

    # Rejection sampling: this leaves every eligible arm the same chance of having been shown.
    draws = np.random.default_rng([seed, 2]).random(len(rewards))
    sampled = draws < (propensities / counts).min() / (propensities / counts)
    replays = passes.replay(log, [start(source, 3) for source in sources.values()], sampled)
    shared_doubts, policies = list(diagnostics.doubts_about_log(log)), {}
    for number, (label, source) in enumerate(sources.items()):
        weights, expected = scores.chances[number] / propensities, scores.expected[number]
        terms = estimators.doubly_robust_terms(rewards, weights, expected, scores.predicted)
        replayed, sums = replays[number], WeightedSums.of(rewards, weights * counts / counts.mean())
        floors = [
            estimators.floor_for(w, rewards - scores.predicted, counts)
            for w in (weights, weights - 1)
        ]
        policies[label] = PolicyEvaluation(
            frozen=isinstance(source, SavedRecommender),
            replay=estimators.wilson(replayed),
            replay_rounds=len(replayed),
            ips=estimators.ips(rewards, weights, counts),
            snips=sums.reward(),
            doubly_robust=estimators.mean(terms, floors[0], counts),
            gain=estimators.mean(terms - rewards, floors[1], counts),
            effective_sample_size=sums.effective_rounds,
            mean_weight=sums.mean_weight,
            doubts=[*shared_doubts, *diagnostics.doubts_about_policy(sums)],
        )
    notes = log.notes
    if whole_rows:
        found = evaluate_rows(log, [start(source, 4) for source in sources.values()], advance)
        for policy, rows in zip(policies.values(), found, strict=True):
            policy.rows = replace(rows, doubts=[*shared_doubts, *rows.doubts])
        notes = [note for note in notes if note != TOP_SLOT_ONLY]
    return Evaluation(len(rewards), estimators.mean(rewards, counts=counts), policies, notes)
