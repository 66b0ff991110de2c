"""Each kernel against a plain statement of its formula."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
from scipy import optimize, special, stats

from evenhand import InvalidInput, Recommender
from evenhand.bandits.policies.kl_ucb import upper_bound
from evenhand.bandits.policies.neural import starting_weights
from evenhand.bandits.policies.spec import parse_spec

ARMS = ["0", "1", "2"]
NAMES = ["f1", "f2", "f3", "f4"]
ALPHA = 1 + math.sqrt(math.log(2 / 0.1) / 2)
PROBE = np.array([1, 0.5, 0, -1, 2])


class Log(NamedTuple):
    x: np.ndarray  # with the intercept
    arms: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray

    def means(self):
        plays = np.bincount(self.arms, minlength=len(ARMS))
        return plays, np.bincount(self.arms, self.rewards, len(ARMS)) / plays

    def ridge(self, x, penalty=1.0):
        """Return θᵀx and √(xᵀM⁻¹x) by arm. QR never squares a feature, so it suits large ones."""
        found = []
        for arm in range(len(ARMS)):
            rows = np.vstack([self.x[self.arms == arm], math.sqrt(penalty) * np.eye(len(x))])
            q, r = np.linalg.qr(rows)
            solved = np.linalg.solve(r.T, x)
            rewards = np.append(self.rewards[self.arms == arm], np.zeros(len(x)))
            found.append((solved @ q.T @ rewards, np.linalg.norm(solved)))
        return np.transpose(found)


def named(x):
    return dict(zip(NAMES, x[1:].tolist(), strict=True))


def trained(policy, rounds=200, scale=1.0):
    """Play sparse, signed features and fractional rewards, and return what happened."""
    generator, recommender, rows = np.random.default_rng(0), Recommender(policy, ARMS, 1), []
    for number in range(rounds):
        present = generator.random(4) < (0.7 if number else 1)  # the first fixes the columns
        x = np.append(1, generator.uniform(-1, 1, 4) * present) * scale
        decision = recommender.decide(features=named(x))
        reward = generator.random() * (0.6 + 0.2 * int(decision.arms[0]))
        recommender.reward(decision.id, reward)
        rows.append((x, int(decision.arms[0]), reward, decision.propensities[0]))
    return recommender, Log(*map(np.array, zip(*rows, strict=True)))


def scores(recommender, x=PROBE):
    return np.array(list(recommender.scores(features=named(x)).values()))


def draws(recommender, count=1500):
    """Return a row of drawn indices for each arm. A decision moves the generator on."""
    rows = []
    for _ in range(count):
        rows.append(scores(recommender))
        recommender.decide()
    return np.transpose(rows)


def stored(recommender, path):
    return recommender._model.derived[f"0.{path}"]


def test_ucb():
    recommender, log = trained("ucb:c=4")
    plays, means = log.means()
    assert scores(recommender) == pytest.approx(means + np.sqrt(4 * math.log(201) / (2 * plays)))


@pytest.mark.parametrize("rounds", [20, 49, 50, 200])
def test_sw_ucb_counts_only_its_window(rounds):
    recommender, log = trained("sw-ucb:window=50", rounds)
    plays, means = Log(*(column[-50:] for column in log)).means()
    bonus = np.sqrt(math.log(min(rounds + 1, 50)) / (2 * plays))
    assert scores(recommender) == pytest.approx(means + bonus)


def test_sw_ucb_stops_trying_an_arm_whose_rewards_have_yet_to_come():
    recommender, _ = trained("sw-ucb:window=500", 100)
    recommender.add_arms(["new"])
    waiting = sum(recommender.decide().arms == ["new"] for _ in range(100))
    assert 0 < waiting < 30  # counting only settled plays, it would be all 100
    assert recommender.scores()["new"] == pytest.approx(math.sqrt(math.log(101) / (2 * waiting)))


def test_sw_ucb_splits_its_window_among_partitions():
    assert parse_spec("sw-ucb:window=800").policy.state_layout(8).past_arms.axes == (100,)


@pytest.mark.parametrize("policy", ["ucb", "sw-ucb", "kl-ucb", "epsilon-greedy:epsilon=0"])
def test_an_untried_arm_goes_first(policy):
    recommender, _ = trained(policy, 30)
    recommender.add_arms(["new"])
    assert recommender.decide().arms == ["new"]


@pytest.mark.parametrize(
    ("policy", "epsilon"),
    [
        ("epsilon-greedy", lambda t: 0.1),
        ("epsilon-greedy:epsilon=0.3", lambda t: 0.3),
        ("epsilon-greedy:c=10", lambda t: min(1, 10 * 3 / t)),
    ],
)
def test_epsilon_greedy(policy, epsilon):
    recommender, log = trained(policy)
    assert scores(recommender) == pytest.approx(log.means()[1])
    for past in range(20, 200):
        best = np.argmax(Log(*(column[:past] for column in log)).means()[1])
        chance = epsilon(past + 1) / 3 + (1 - epsilon(past + 1)) * (log.arms[past] == best)
        assert log.propensities[past] == pytest.approx(chance)


def test_epsilon_is_constant_or_decreasing_but_not_both():
    with pytest.raises(InvalidInput, match="not both"):
        parse_spec("epsilon-greedy:epsilon=0.1,c=2")


def kl_root(mean, allowed):
    def excess(q):
        return special.rel_entr(mean, q) + special.rel_entr(1 - mean, 1 - q) - allowed

    top = 1 - 1e-15
    return 1.0 if mean >= top or excess(top) < 0 else optimize.brentq(excess, mean, top)


def test_kl_ucb():
    recommender, log = trained("kl-ucb")
    plays, means = log.means()
    assert scores(recommender) == pytest.approx(list(map(kl_root, means, math.log(201) / plays)))


def test_kl_ucb_after_ten_plays_at_round_100():
    recommender = Recommender("kl-ucb", ARMS, 1)
    rounds = [("0", 0)] * 10 + [("1", 1)] * 10 + [("2", 0.5)] * 79
    recommender.warm_start({"arms": [arm], "reward": reward} for arm, reward in rounds)
    assert scores(recommender)[:2] == pytest.approx([0.369043, 1], abs=5e-7)


@pytest.mark.parametrize("mean", [0, 1e-12, 1e-4, 0.3, 0.9, 0.999, 1 - 1e-12, 1])
def test_the_kl_bound_holds_at_the_extremes(mean):
    for allowed in (1e-9, 1e-4, 0.01, 0.7, 3, 25):
        assert upper_bound(mean, allowed) == pytest.approx(kl_root(mean, allowed), abs=1e-8)


def test_exp3():
    _, log = trained("exp3")
    losses = np.zeros(3)
    for t, (_, arm, reward, propensity) in enumerate(zip(*log, strict=True), 1):
        chances = special.softmax(-math.sqrt(math.log(3) / (3 * t)) * losses)
        assert propensity == pytest.approx(chances[arm])
        losses[arm] += (1 - reward) / propensity


def test_exp3_weighs_a_late_reward_by_the_probability_at_its_decision():
    recommender = Recommender("exp3", ["0", "1"], 1)
    late = recommender.decide()
    for _ in range(50):  # until its arm is far less likely than the 0.5 that it had
        decision = recommender.decide()
        recommender.reward(decision.id, decision.arms != late.arms)
    arm = int(late.arms[0])
    assert special.softmax(scores(recommender))[arm] < 0.1
    before = stored(recommender, "losses.total")[arm]
    recommender.reward(late.id, 0)
    assert stored(recommender, "losses.total")[arm] - before == pytest.approx(1 / 0.5)


def test_exp3_does_not_hand_all_its_traffic_to_a_new_arm():
    recommender, _ = trained("exp3", 2000)
    recommender.add_arms(["new"])
    assert 0.02 < special.softmax(scores(recommender))[3] < 0.5


def test_exp3_skips_a_logged_round_with_no_probability_and_survives_a_tiny_one():
    recommender = Recommender("exp3", ARMS, 1)
    recommender.warm_start([{"arms": ["0"], "reward": 0}])
    assert not scores(recommender).any()
    recommender.warm_start([{"arms": ["0"], "reward": 0, "propensities": [5e-324]}])
    assert scores(recommender) == pytest.approx([-1e12 * math.sqrt(math.log(3) / 6), 0, 0])


def test_thompson_draws_from_each_arms_beta():
    recommender, log = trained("thompson", 60)
    for sample, plays, mean in zip(draws(recommender), *log.means(), strict=True):
        law = stats.beta(1 + plays * mean, 1 + plays * (1 - mean))
        assert stats.kstest(sample, law.cdf).pvalue > 0.001


def test_linucb():
    recommender, log = trained("linucb")
    estimate, spread = log.ridge(PROBE)
    assert scores(recommender) == pytest.approx(estimate + ALPHA * spread, rel=1e-9)


def test_linucb_with_its_own_parameters_and_no_intercept():
    recommender, log = trained("linucb:alpha=0.7,ridge=4,intercept=false")
    estimate, spread = log._replace(x=log.x[:, 1:]).ridge(PROBE[1:], penalty=4)
    assert scores(recommender) == pytest.approx(estimate + 0.7 * spread, rel=1e-9)


@pytest.mark.parametrize("scale", [[1, 1e6, 1, 1, 1], [1, 1e6, 1e6, 1e3, 1e-3]])
def test_linucb_with_features_near_the_limit(scale):
    recommender, log = trained("linucb", 600, np.array(scale))
    probe = np.array([1, 0.99, -0.99, 0.5, 0.5]) * scale
    estimate, spread = log.ridge(probe)
    # A rank-one update by 1e6 cancels 12 of a double's 16 digits.
    assert scores(recommender, probe) == pytest.approx(estimate + ALPHA * spread, rel=1e-3)


@pytest.mark.parametrize(
    ("policy", "window", "rounds"),
    [("sw-linucb", 3, 200), *(("sw-linucb:window=20", 20, rounds) for rounds in (19, 20, 200))],
)
def test_sw_linucb_marks_down_the_estimate_once_its_window_is_full(policy, window, rounds):
    recommender, log = trained(policy, rounds)
    estimate, spread = log.ridge(PROBE)
    occurrences = np.bincount(log.arms[-window:], minlength=3) * (rounds >= window)
    index = (1 - occurrences / window) * estimate + ALPHA * spread
    assert scores(recommender) == pytest.approx(index, rel=1e-9)


def test_lin_thompson_draws_from_each_arms_normal():
    recommender, log = trained("lin-thompson:v=0.8")
    for sample, estimate, spread in zip(draws(recommender), *log.ridge(PROBE), strict=True):
        assert stats.kstest(sample, stats.norm(estimate, 0.8 * spread).cdf).pvalue > 0.001


def test_tsrc_with_every_feature_in_its_budget_is_lin_thompson():
    (restricted, its_log), (plain, log) = trained("tsrc:budget=4"), trained("lin-thompson")
    assert its_log.arms.tolist() == log.arms.tolist()
    assert scores(restricted) == pytest.approx(scores(plain))


@pytest.mark.parametrize("window", ["", ",window=30"])
def test_tsrc_learns_from_the_features_that_it_looked_at_even_when_rewards_are_late(window):
    generator = np.random.default_rng(0)
    recommender = Recommender(f"tsrc:budget=2,v=0{window}", ARMS, 1)
    rows, masks = [], []
    for _ in range(8):
        batch = []
        for x in np.column_stack([np.ones(10), generator.uniform(-1, 1, (10, 4))]):
            decision = recommender.decide(features=named(x))
            picks = recommender._join.rounds[decision.id.encode()].picks
            word = np.frombuffer(picks, recommender._policy_partition._pick)["memo"][0, 0]
            masks.append(word >> np.arange(5) & 1)
            rows.append((x * masks[-1], int(decision.arms[0]), generator.random(), None))
            batch.append((decision.id, rows[-1][2]))
        for id, reward in batch:
            recommender.reward(id, reward)
    log, masks = Log(*map(np.array, zip(*rows, strict=True))), np.array(masks)
    assert masks[:, 0].all() and (masks.sum(1) == 3).all()
    assert stored(recommender, "linear.ridge.theta")[:3, :5] @ PROBE == pytest.approx(
        log.ridge(PROBE)[0]
    )
    counted = slice(-30 if window else 0, None)
    assert stored(recommender, "looks.total")[1:5] == pytest.approx(masks[counted, 1:].sum(0))
    assert stored(recommender, "rewards.total")[1:5] == pytest.approx(
        log.rewards[counted] @ masks[counted, 1:]
    )


def test_tsrc_settles_on_the_feature_that_matters():
    generator, recommender = np.random.default_rng(0), Recommender("tsrc:budget=1", ["0", "1"], 1)
    for signs in generator.choice([-1, 1], (1500, 4)):
        decision = recommender.decide(features=named(np.append(1, signs)))
        recommender.reward(decision.id, int(decision.arms[0]) == int(signs[2] > 0))
    assert stored(recommender, "looks.total")[3] > 0.8 * 1500


def test_tsrc_reaches_the_last_of_the_widest_catalogues_columns():
    recommender = Recommender("tsrc:budget=1056", ["0"], 1, max_columns=1024)
    features = {f"{name}{number}": 1 for name in "fgh" for number in range(500)}
    recommender.reward(recommender.decide(features=features).id, 1)
    assert Counter(stored(recommender, "looks.total").tolist())[1] == 1056
    assert stored(recommender, "linear.ridge.theta")[0, :1057].all()


def test_neural_takes_one_gradient_step_a_round():
    recommender, log = trained("neural:units=6,rate=0.5,epsilon=0.3")
    start = starting_weights(np.arange(3), 6, 6)
    u, w = start[:, 0], start[:, 1:]

    def outputs(x):
        return special.expit((u * special.expit(x @ w)).sum(1))

    for x, arm, reward, propensity in zip(*log, strict=True):
        assert propensity == pytest.approx(0.1 + 0.7 * (arm == np.argmax(outputs(x))))
        hidden, output = special.expit(x @ w[arm]), outputs(x)[arm]
        slope = (output - reward) * output * (1 - output)
        w[arm] -= 0.5 * slope * np.outer(x, u[arm] * hidden * (1 - hidden))
        u[arm] -= 0.5 * slope * hidden
    assert scores(recommender) == pytest.approx(outputs(PROBE))


def test_neural_starting_weights_are_spread_evenly_and_stay_put_as_the_catalogue_grows():
    small, large = starting_weights(np.array([1]), 9, 50), starting_weights(np.arange(3), 17, 50)
    assert np.array_equal(small[0], large[1, :9])
    assert stats.kstest(large.ravel(), stats.uniform(-0.5, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("policy", "fixed", "free"),
    [
        ("sw-ucb", {"window": 7}, {"c": 2}),
        ("lin-thompson", {"intercept": False}, {"v": 2, "ridge": 3}),
        ("tsrc", {"window": 7}, {"budget": 3}),
        ("neural", {"units": 7}, {"rate": 0.1, "epsilon": 0.5}),
    ],
)
def test_only_parameters_that_shape_the_state_are_fixed_under_a_label(policy, fixed, free):
    default = parse_spec(policy).policy
    assert msgspec.structs.replace(default, **fixed).structure() != default.structure()
    assert msgspec.structs.replace(default, **free).structure() == default.structure()
