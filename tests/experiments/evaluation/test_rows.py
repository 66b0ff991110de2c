"""Whole rows against a known truth: users read from the top, and stop at their first click."""

import json
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from evenhand import InvalidInput, Recommender
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.saved import read_saved
from evenhand.cli.main import app
from evenhand.experiments.evaluation import evaluate
from evenhand.experiments.evaluation.rows import LoggedSlots, estimate_rows
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.replay.logs import LoggedRound, write_log
from evenhand.streams.settings import Settings
from tests.replay.logs.sample_log import as_log

RATES = {"a": 0.5, "b": 0.3, "c": 0.1, "d": 0.05}
LEANING = {"a": 1, "b": 1, "c": 2, "d": 2}  # of the logging policy


def worth(row):
    return 1 - np.prod([1 - RATES[arm] for arm in row])


def clicks(row, draws):
    hits = draws.random(len(row)) < [RATES[arm] for arm in row]
    return (hits & (np.cumsum(hits) == 1)).astype(float).tolist()


def make_rounds(count, seed=0, lengths=(2,)):
    draws, rounds = np.random.default_rng(seed), []
    for number in range(count):
        left, row, propensities = dict(LEANING), [], []
        for _ in range(lengths[number % len(lengths)]):
            cut = draws.random() * (total := sum(left.values()))
            row.append([*left][np.searchsorted(np.cumsum([*left.values()]), cut)])
            propensities.append(left.pop(row[-1]) / total)
        rewards = clicks(row, draws)
        rounds.append(
            LoggedRound(eligible=[*RATES], arms=row, propensities=propensities, rewards=rewards)
        )
    return rounds


def trained(policy, tmp_path):
    recommender, draws = Recommender(policy, [*RATES], seed=0), np.random.default_rng(0)
    for _ in range(300):
        decision = recommender.decide(slots=3)
        recommender.reward(
            decision.id, dict(zip(decision.arms, clicks(decision.arms, draws), strict=True))
        )
    recommender.save(tmp_path / "frozen")
    return read_saved(tmp_path / "frozen")


def own_rows(saved, slots, count=4000):
    """Return the share of each row that a saved model shows, given no more to learn."""
    recommender, rows = Recommender._from_saved(saved), Counter()
    for _ in range(count):
        decision = recommender.decide(slots=slots)
        rows[tuple(decision.arms)] += 1 / count
        round_ = recommender._join.rounds[decision.id.encode()]
        recommender._partition.learn([replace(round_, active=False)])
    return rows


@pytest.mark.parametrize(
    "policy",
    ["linucb:explore=0.3", "linucb:explore=0.3,list=independent", "collaborative:explore=0.2"],
)
def test_a_rows_probability_is_how_often_the_policy_shows_it(policy, tmp_path):
    saved = trained(policy, tmp_path)
    target = TargetPolicy(saved, Settings(), np.random.default_rng(0))
    target.set_round(make_rounds(1)[0], slots=3)
    for row, share in own_rows(saved, 3).items():
        error = np.sqrt(share * (1 - share) / 4000)
        assert target.row_chances([*row])[-1] == pytest.approx(share, abs=4 * error + 0.002)


def test_the_estimate_finds_what_a_frozen_policy_earns_in_rows_of_two_lengths(tmp_path):
    saved = trained("linucb:explore=0.2", tmp_path)
    truth = np.mean(
        [sum(worth(row) * share for row, share in own_rows(saved, n).items()) for n in (1, 2)]
    )
    result = evaluate(as_log(make_rounds(4000, lengths=(1, 2))), {"it": saved}, whole_rows=True)
    rows = result.policies["it"].rows
    assert rows.reward.low < truth < rows.reward.high and not rows.doubts
    assert rows.gain.low > 0.1 and rows.reward.high - rows.reward.low < 0.12
    assert not result.notes


def test_the_interval_holds_the_truth_at_least_as_often_as_it_says():
    """The policy always shows a, b. The log's row is uniform among the twelve."""
    draws, held, count = np.random.default_rng(0), 0, 2000
    rounds, positions = np.repeat(np.arange(count), 2), np.tile([0, 1], count)
    for _ in range(300):
        rows = np.argsort(draws.random((count, 4)), axis=1)[:, :2]
        hits = draws.random((count, 2)) < np.array([*RATES.values()])[rows]
        rewards = hits & (np.cumsum(hits, axis=1) == 1)
        weights = np.cumprod((rows == [0, 1]) * [4.0, 3.0], axis=1)
        found = estimate_rows(
            LoggedSlots(rounds, positions, rewards.ravel() * 1.0), weights.ravel()
        )
        held += found.reward.low < worth("ab") < found.reward.high
    assert held >= 274  # 285, less three standard errors


def test_a_slot_that_the_log_is_too_thin_for_is_named(tmp_path):
    sources = {"it": trained("linucb:list=independent", tmp_path)}
    policy = evaluate(as_log(make_rounds(1000)), sources, whole_rows=True).policies["it"]
    assert not policy.doubts and policy.rows.doubts[0].startswith("In slot 2: The effective sample")


def test_a_lower_slot_with_no_propensity_is_refused():
    rounds = make_rounds(20)
    rounds[6].propensities[1] = None
    with pytest.raises(InvalidInput, match="line 7: --rows needs a propensity for every slot"):
        evaluate(as_log(rounds), {"it": parse_spec("random")}, whole_rows=True)


class BestFirst:
    def choose(self, request):
        return sorted(request.arms)

    def learn(self, request, rewards):
        assert len(rewards) == request.slots


def test_the_command_judges_a_policy_in_plain_python(tmp_path):
    write_log(path := tmp_path / "log.jsonl", make_rounds(4000))
    words = ["evaluate", str(path), "--rows", "--policy", f"best={__name__}:BestFirst"]
    said = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    assert "best, whole rows: better than the logging policy" in said
    found = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["policies"]["best"]
    assert found["rows"]["reward"]["low"] < worth("ab") < found["rows"]["reward"]["high"]
