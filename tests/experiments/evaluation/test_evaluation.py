import json

import numpy as np
import pytest
from msgspec.structs import replace

from evenhand import InvalidInput, Recommender, read_log
from evenhand.bandits.policies.spec import parse_spec, parse_specs
from evenhand.bandits.state.saved import read_saved
from evenhand.experiments.evaluation import evaluate
from evenhand.experiments.evaluation.reward_models import (
    REGRESSION,
    FeatureRewardModel,
    MeanRewardModel,
)
from evenhand.experiments.evaluation.target_policy import TargetPolicy
from evenhand.experiments.evaluation.usable_log import UsableLog
from evenhand.replay.logs import LoggedRound, open_log, write_log
from evenhand.streams.settings import Settings
from tests.replay.logs.sample_log import ARMS, HIT, MISS, as_log, make_rounds
from tests.support import evenhand

ESTIMATORS = ("ips", "snips", "doubly_robust", "replay")


def evaluate_one(rounds, policy="linucb", seed=0):
    source = parse_spec(policy) if isinstance(policy, str) else policy
    return evaluate(as_log(rounds), {"it": source}, seed).policies["it"]


def covers(estimate, truth):
    """Within 1.5 times the interval, which is three standard errors."""
    return abs(estimate.value - truth) <= 0.75 * (estimate.high - estimate.low)


@pytest.fixture
def trained(tmp_path):
    write_log(path := tmp_path / "training.jsonl", make_rounds(1000, seed=1))
    recommender = Recommender("linucb:alpha=0", ARMS)
    recommender.warm_start(read_log(path))
    return recommender


def frozen(recommender, tmp_path):
    recommender.save(tmp_path / "frozen")
    return read_saved(tmp_path / "frozen")


def test_every_estimator_finds_the_true_values_under_a_skewed_logger(trained, tmp_path):
    sources = {"best": frozen(trained, tmp_path), "random": parse_spec("random")}
    result = evaluate(as_log(make_rounds(4000)), sources)
    for label, truth in {"best": HIT, "random": (HIT + 2 * MISS) / 3}.items():
        policy = result.policies[label]
        assert all(covers(getattr(policy, name), truth) for name in ESTIMATORS)
        assert policy.replay_rounds == pytest.approx(4000 * 0.2, rel=0.1) and not policy.doubts
    best = result.policies["best"]
    assert best.doubly_robust.high - best.doubly_robust.low < best.ips.high - best.ips.low
    assert best.gain.low > 0.4 and covers(result.policies["random"].gain, 0)


def test_a_policy_learns_unless_it_is_frozen(tmp_path):
    rounds = make_rounds(2000)
    learner = evaluate_one(rounds)
    assert learner.doubly_robust.low > 0.7 and learner.replay.low > 0.6
    blank = evaluate_one(rounds, frozen(Recommender("linucb", ARMS), tmp_path))
    assert covers(blank.ips, 1 / 3) and covers(blank.replay, 1 / 3)


def test_no_round_is_learned_before_it_is_scored():
    """Rewards are coin tosses, and each round has a feature of its own to remember it by."""
    tosses = np.random.default_rng(0).integers(2, size=250).tolist()
    rounds = [
        replace(round_, features={f"only{n}": 100}, rewards=[float(tosses[n])])
        for n, round_ in enumerate(make_rounds(250, chances=[1 / 3] * 3))
    ]
    policy = evaluate_one(rounds, "linucb:alpha=0")
    assert all(covers(getattr(policy, name), 0.5) for name in ESTIMATORS)
    # A reward model that had seen the answers would leave no residual, and so a narrow interval.
    steady = evaluate_one(rounds, "random").doubly_robust
    assert steady.high - steady.low > 0.11


def test_an_arm_that_a_saved_recommender_retired_is_never_its_choice(trained, tmp_path):
    trained.retire_arms(["concert"])
    policy = evaluate_one(make_rounds(2000), frozen(trained, tmp_path))
    assert covers(policy.doubly_robust, (2 * HIT + MISS) / 3)


def test_a_random_index_is_averaged_over_draws():
    target = TargetPolicy(parse_spec("thompson"), Settings(), np.random.default_rng(0))
    target.set_round(round_ := replace(make_rounds(1)[0], eligible=["a", "b"], arms=["a"]))
    target.learn_logged(replace(round_, rewards=[1.0]))
    chances = np.array([target.chances()[0] for _ in range(40)])
    assert 0.3 < chances.min() < chances.max() < 1
    assert chances.mean() == pytest.approx(2 / 3, abs=0.04)  # P(Beta(2, 1) > Beta(1, 1))


def test_a_seed_fixes_a_result_whatever_else_is_evaluated():
    rounds = make_rounds(300)
    together = evaluate(as_log(rounds), parse_specs(["ucb", "random"]), seed=3)
    assert together.policies["random"] == evaluate_one(rounds, "random", seed=3)
    assert together.policies["random"] != evaluate_one(rounds, "random", seed=4)


def changed(count=300, **fields):
    return [replace(round_, **fields) for round_ in make_rounds(count)]


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        (changed(propensities=[None]), "no round has a propensity.*--propensity.*explore"),
        (make_rounds(9) + changed(1, propensities=[None]), "1 of 10 rounds, first at line 10"),
        (changed(propensities=[1.0]), "deterministic.*explore"),
        (make_rounds(5) + changed(1, propensities=[1e-300]), "line 6 is 1e-300"),
        (changed(arms=["gift"], pinned=["gift"]), "in 300 rounds a rule pinned the top slot"),
        (make_rounds(1), "only one round"),
        (make_rounds(5) + changed(1, features={"at": 1e12}), "line 6: feature 'at'"),
    ],
)
def test_a_log_that_can_show_nothing_is_refused(rounds, message):
    with pytest.raises(InvalidInput, match=message):
        evaluate_one(rounds)


@pytest.mark.parametrize(
    ("rounds", "doubt"),
    [
        (make_rounds(50), "effective sample is"),
        (make_rounds(6) + changed(rewards=[0.0]), "Too few rewards"),
        (changed(rewards=[1.0]), "Every round earned 1"),
        (make_rounds(300, chances=[0.5, 0.5, 0]), "weights average 0.67"),
        (changed(propensities=[0.1]), "too small to be the true ones"),
        (sorted(make_rounds(300), key=lambda round_: round_.arms), "sorted by arm"),
        ([replace(r, features={"name": r.arms[0]}) for r in make_rounds(300)], "'name' has one"),
    ],
)
def test_a_weak_log_is_doubted(rounds, doubt):
    assert doubt in " ".join(evaluate_one(rounds, "random").doubts)


def test_the_deterministic_side_of_a_split_is_left_out():
    rounds = changed(100, policy="greedy", propensities=[1.0]) + make_rounds(200)
    result = evaluate(as_log(rounds), parse_specs(["random"]))
    assert result.rounds == 200 and "100 rounds of 'greedy'" in result.notes[0]


def test_lists_are_judged_on_their_top_slot_and_it_says_so():
    rounds = make_rounds(300)
    lists = [
        replace(
            r,
            arms=[*r.arms, ARMS[ARMS.index(r.arms[0]) - 1]],
            propensities=[*r.propensities, 1.0],
            rewards=[*r.rewards, 1.0],
        )
        for r in rounds
    ]
    result = evaluate(as_log(lists), parse_specs(["linucb"]))
    assert result.policies["linucb"] == evaluate_one(rounds) and "top slot" in result.notes[0]


def passing_arms(count):
    """Four arms are on offer, of which one changes every fifth round. Only "concert" pays."""
    random, rounds = np.random.default_rng(0), []
    for number in range(count):
        eligible = ["concert", *(f"story-{number // 5 + n}" for n in range(3))]
        arm = eligible[random.integers(4)]
        outcome = {"arms": [arm], "propensities": [0.25], "rewards": [float(arm == "concert")]}
        rounds.append(LoggedRound(features={"likes": ["jazz"]}, eligible=eligible, **outcome))
    return rounds


def test_a_log_may_hold_more_arms_than_fit_at_once(tmp_path):
    saved = Recommender("linucb:alpha=0", ["concert", "story-50", "story-51"], max_arms=3)
    saved.warm_start([{"arms": ["concert"], "reward": 1}])
    saved.delete_arms(["story-50"])
    sources = {"frozen": frozen(saved, tmp_path), "learning": parse_spec("linucb:alpha=0")}
    log = as_log(passing_arms(600))
    # The memory is enough for a few dozen of the 123 arms.
    tight = evaluate(log, sources, settings=Settings(max_arms=10, model_memory=0.05))
    roomy = evaluate(log, sources)
    for label, policy in tight.policies.items():
        assert policy.doubly_robust.value == pytest.approx(
            roomy.policies[label].doubly_robust.value
        )
        assert policy.ips == roomy.policies[label].ips and policy.snips.value > 0.95
    with pytest.raises(InvalidInput, match="model_memory"):
        evaluate(log, sources, settings=Settings(model_memory=0.05))


def test_a_round_whose_candidates_a_saved_recommender_all_retired_earns_it_nothing(
    trained, tmp_path
):
    trained.retire_arms(["concert", "museum"])
    narrow = changed(eligible=ARMS[:2], arms=["museum"], propensities=[0.5])
    policy = evaluate_one(make_rounds(300) + narrow, frozen(trained, tmp_path))
    assert policy.mean_weight == pytest.approx(0.5, abs=0.15)
    assert "weights average" in policy.doubts[-1]


def test_a_policy_follows_the_arms_features_as_the_log_changes_them():
    target = TargetPolicy(parse_spec("hybrid-linucb"), Settings(), np.random.default_rng(0))
    offers = [{"a": {"price": 1}, "b": {"price": 2}}, {"b": {"price": 3}, "c": {"new": 1}}]
    for described in offers:
        target.set_round(replace(make_rounds(1)[0], eligible=[*described], arm_features=described))
    assert target._registry.catalogue.arms.features == offers[0] | offers[1]


def test_rows_with_no_propensity_are_named_and_can_be_left_out(tmp_path):
    rows = [f"{ARMS[n % 3]},{n % 2},{'' if n % 10 == 3 else 0.33}" for n in range(70)]
    (path := tmp_path / "log.csv").write_text("\n".join(["arm,reward,propensity", *rows]))
    named = "first at line 5, then 15, 25, 35, 45 and 2 more"
    with pytest.raises(InvalidInput, match=f"7 of 70 rounds, {named}.*--skip-missing-propensities"):
        UsableLog(open_log(path))
    done = evenhand("evaluate", path, "--policy=random", "--skip-missing-propensities", "--json")
    assert json.loads(done.stdout)["rounds"] == 63
    assert f"Left out 7 rounds with no propensity, {named}" in done.stderr


def test_skipping_goes_by_the_slots_that_are_evaluated_and_never_takes_every_round():
    row = {"arms": ARMS[:2], "propensities": [0.5, None], "rewards": [0.0, 1.0]}
    log = as_log([*make_rounds(9), replace(make_rounds(1)[0], **row)])
    assert [len(UsableLog(log, True, whole_rows)) for whole_rows in (False, True)] == [10, 9]
    with pytest.raises(InvalidInput, match="no round has a propensity"):
        UsableLog(as_log([replace(r, propensities=[None]) for r in make_rounds(9)]), True)


def test_a_thinned_log_gives_the_rates_of_the_whole_traffic(tmp_path):
    """One round in ten earns, and only a tenth of the misses were kept."""
    random, lines = np.random.default_rng(0), []
    for _ in range(10_000):
        index, is_hit = int(random.integers(2)), random.random() < 0.1
        if is_hit or random.random() < 0.1:
            label = {"_label_cost": -is_hit, "_label_probability": 0.5, "_labelIndex": index}
            context = {"_multi": [{"_tag": "a"}, {"_tag": "b"}]}
            lines.append(json.dumps(label | {"c": context, "pdrop": 0 if is_hit else 0.9}))
    (path := tmp_path / "log.json").write_text("\n".join(lines))
    result = evaluate(open_log(path), parse_specs(["random"]), whole_rows=True)
    [policy] = result.policies.values()
    estimates = [getattr(policy, name) for name in ESTIMATORS]
    for estimate in (result.logged, policy.rows.logged, policy.rows.reward, *estimates):
        assert covers(estimate, 0.1) and estimate.high - estimate.low < 0.06
    assert "thinned" in result.notes[0]
    learned = [round_["reward"] for round_ in read_log(path)]
    assert np.mean(learned) == pytest.approx(result.logged.value, abs=0.002)


def test_a_file_that_is_replaced_between_passes_is_refused(tmp_path):
    write_log(path := tmp_path / "log.jsonl", make_rounds(50))
    log = UsableLog(open_log(path))
    write_log(path, make_rounds(50, seed=1))
    with pytest.raises(InvalidInput, match="changed while it was being read"):
        evaluate(log, parse_specs(["random"]))


def test_the_command(trained, tmp_path):
    write_log(path := tmp_path / "log.parquet", make_rounds(1000))
    trained.save(tmp_path / "saved")
    arguments = ("evaluate", path, "--policy", "random", "--frozen", "saved")
    policies = json.loads(evenhand(*arguments, "--json", cwd=tmp_path).stdout)["policies"]
    assert [(label, each["frozen"]) for label, each in policies.items()] == [
        ("random", False),
        ("saved", True),
    ]
    shown = evenhand(*arguments, cwd=tmp_path).stdout
    assert "saved: better than the logging policy" in shown
    assert f"{policies['saved']['doubly_robust']['value']:.3f}" in shown


def test_the_reward_model_without_features_is_the_same_regression():
    regression = TargetPolicy(REGRESSION, Settings(), np.random.default_rng(0))
    general, quick = FeatureRewardModel(regression), MeanRewardModel(ARMS[::-1])
    for round_ in changed(50, features={}):
        expected = general.predict_then_learn(round_, 0)
        assert quick.predict_then_learn(round_, 0) == pytest.approx(expected, abs=1e-12)
    assert expected.min() > 0
