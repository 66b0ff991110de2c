"""The built-in datasets, against what their publishers and papers say of them."""

import re
import subprocess
import sys

import numpy as np
import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.replay.datasets import DatasetOptions, is_available, load_dataset
from evenhand.replay.datasets.dataset import topic_name
from tests.support import need


def published(name, **options):
    need(is_available(name), f"{name} is not here: evenhand datasets fetch {name}")
    return load_dataset(name, DatasetOptions(**options))


def best_by_context(dataset):
    """The accuracy of the best policy that sees only the features."""
    _, context = np.unique(dataset.features.toarray(), axis=0, return_inverse=True)
    totals = [dataset.payoffs[context == each].sum(axis=0).max() for each in set(context)]
    return sum(totals) / len(dataset)


def five_most_liked(dataset):
    return dataset.payoffs[:, np.argsort(-dataset.payoffs.sum(axis=0))[:5]].max(axis=1).mean()


@pytest.mark.parametrize(("name", "ceiling"), [("control", 1), ("control-truncated", 0.75)])
def test_context_explains_control_fully_and_its_truncation_in_part(name, ceiling):
    dataset = load_dataset(name)
    assert dataset.payoffs.sum(axis=0).tolist() == [250] * 4
    assert best_by_context(dataset) == ceiling


def test_shop_has_rare_clicks_and_room_to_personalise():
    shop = load_dataset("shop")
    by_arm = shop.weights @ shop.payoffs
    best = shop.weights @ shop.payoffs.max(axis=1)
    design = shop.features.toarray()
    fit = np.linalg.lstsq(design.T @ design, design.T @ shop.payoffs)[0]
    by_features = shop.weights @ shop.payoffs[np.arange(len(shop)), (design @ fit).argmax(axis=1)]
    assert by_arm.mean() == pytest.approx(0.02, abs=1e-4)
    assert 0.03 < by_arm.max() < by_features - 0.002 < best - 0.006
    assert 0.045 < best < 0.05
    assert set(shop.arm_features) == set(shop.arms)

    visits = np.random.default_rng(0).multinomial(200_000, shop.weights)
    assert (visits == 1).sum() > 0.7 * (visits > 0).sum()
    assert (visits > 100).sum() == 400
    assert shop.fingerprint == "fb147e61af7cb18b"  # the same for a replay and a distant oracle


def test_rsasm():
    rsasm = published("rsasm")
    assert rsasm.features.shape == (2152, 55)
    assert len(set(rsasm.users)) == 2152
    assert rsasm.payoffs.mean() == pytest.approx(0.312, abs=5e-4)
    assert rsasm.payoffs.mean(axis=0).max() == pytest.approx(0.592, abs=5e-4)
    assert [sum(kind.values()) for kind in rsasm.arm_features.values()] == [1] * 18


def test_covertype_bins_hold_a_fifth_of_the_rows_each():
    covertype = published("covertype")
    assert covertype.features.shape == (581_012, 94)
    assert covertype.features[:, :5].mean(axis=0) == pytest.approx([0.2] * 5, abs=0.005)
    assert covertype.payoffs.sum(axis=0)[:2].tolist() == [211_840, 283_301]


def test_poker_hand_reads_the_files_present_and_counts_their_rows():
    poker = published("poker-hand")
    assert poker.features.shape[1] == len(poker.arms) == 10
    assert poker.facts["rows"].startswith(f"{len(poker):,} of")
    assert poker.payoffs[:, 0].mean() == pytest.approx(0.501, abs=0.005)  # the odds of no hand


@pytest.mark.parametrize(
    ("name", "threshold", "users", "covered"),
    [("movielens", 2, 943, 0.881), ("movielens", 4, 943, 0.600), ("jester", 7, 24_983, 0.507)],
)
def test_ratings_pay_strictly_above_the_threshold(name, threshold, users, covered):
    dataset = published(name, threshold=threshold)
    assert dataset.payoffs.shape == (users, 100)
    assert five_most_liked(dataset) == pytest.approx(covered, abs=1e-3)
    assert dataset.facts["threshold"] == str(threshold)


def test_only_the_whole_of_movielens_has_genres():
    whole = published("movielens", items="all", history=0.8)
    assert (whole.payoffs.shape, whole.payoffs.nnz) == ((943, 1682), 55_375)
    assert whole.arm_features["1"] == {"genre": ["Animation", "Children's", "Comedy"]}
    assert len(whole.visiting_rows()) == 189
    assert not published("movielens").arm_features


def test_lastfm_pays_for_every_listed_artist():
    lastfm = published("lastfm")
    assert (lastfm.payoffs.shape, lastfm.payoffs.nnz) == ((1892, 17_632), 92_834)


def test_bernoulli_arms_pay_their_means():
    dataset = load_dataset("bernoulli:0.5, 0.25,0")
    assert dataset.payoffs.tolist() == [[0.5, 0.25, 0]]
    assert dataset.context(0) == {}
    assert dataset.name == "bernoulli-0.5-0.25-0.0"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("rsams", {}, "did you mean 'rsasm'"),
        ("absent.csv", {}, "cannot read absent.csv: No such file"),
        ("bernoulli", {}, "two or more means"),
        ("bernoulli:0.1,nan", {}, "from 0 to 1"),
        ("bernoulli:0.1;0.2", {}, "got '0.1;0.2'"),
        ("bernoulli:0.1,0.2", {"keep_features": 0.5}, "has no features"),
        ("control", {"threshold": 0}, "--threshold does not apply to control"),
        ("jester", {"label": "x"}, "--label does not apply to jester, which takes --threshold"),
        ("jester", {"items": 1}, "--items must be 2 or more"),
        ("jester", {"threshold": float("nan")}, "finite"),
        ("control", {"keep_features": 25}, "at most 1"),
    ],
)
def test_a_mistake_is_named(source, options, message):
    with pytest.raises(InvalidInput, match=message):
        load_dataset(source, DatasetOptions(**options))


def test_keeping_features_draws_columns_by_seed_and_leaves_the_rewards():
    control = load_dataset("control")
    half = control.keep_features(0.5, seed=1)
    assert len(half.columns) == 2
    for row in range(4):
        assert half.context(row) == {c: 1 for c in control.context(row) if c in half.columns}
    assert half.fingerprint == control.fingerprint
    assert half.columns == control.keep_features(0.5, seed=1).columns
    assert len({control.keep_features(0.5, seed).columns for seed in range(9)}) > 1
    assert len(control.keep_features(0.01, seed=1).columns) == 1


def test_any_text_makes_a_distinct_topic_name():
    names = {topic_name(text) for text in ("数据", "данные", "..", "x" * 300, "x" * 301, "_a b")}
    assert len(names) == 6
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}", name) for name in names)


def test_heavy_libraries_load_only_when_needed():
    script = (
        "import sys, evenhand.cli.options.datasets as options; assert 'numpy' not in sys.modules;"
        "options.open_dataset('control', options.DatasetOptions());"
        "assert not {'polars', 'pooch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
