"""The estimates on the Open Bandit sample, against formulas worked with `csv` and numpy alone."""

import csv
import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from evenhand import Recommender, read_log
from evenhand.bandits.state.saved import read_saved
from evenhand.experiments.evaluation import evaluate
from evenhand.replay.logs import load_log
from tests.support import need

ITEMS, ALPHA, Z = 80, 0.05, 1.959963984540054


def sample(policy):
    folders = os.environ.get("EVENHAND_DATA", "").split(os.pathsep)
    paths = [Path(folder, "obd", policy, "all", "all.csv.gz") for folder in folders]
    return need(next(filter(Path.exists, paths), None), "no obd/ in EVENHAND_DATA")


@cache
def arrays():
    """Return each log's contexts, items, clicks and propensities, in the same columns."""
    logs, names = {}, {"intercept": 0}
    for policy in ("random", "bts"):
        with gzip.open(sample(policy), "rt") as file:
            rows = list(csv.DictReader(file))
        x = np.zeros((len(rows), 128))
        x[:, 0] = 1
        for cells, row in zip(x, rows, strict=True):
            for name, value in row.items():
                if "affinity" in name and value != "0.0":
                    cells[names.setdefault(name, len(names))] = float(value)
                elif name.startswith(("user_feature", "position")):
                    cells[names.setdefault((name, value), len(names))] = 1
        columns = [("item_id", int), ("click", float), ("propensity_score", float)]
        logs[policy] = x, *(np.array([kind(row[name]) for row in rows]) for name, kind in columns)
    return logs


def linucb_choices(training, contexts):
    x, items, clicks, _ = training
    indices = []
    for item in range(ITEMS):
        seen = x[items == item]
        inverse = np.linalg.inv(np.eye(x.shape[1]) + seen.T @ seen)
        spread = np.sqrt(((contexts @ inverse) * contexts).sum(axis=1))
        indices.append(contexts @ (inverse @ seen.T @ clicks[items == item]) + ALPHA * spread)
    return np.argmax(indices, axis=0)


def ridge_predictions(x, items, clicks):
    """Predict each round for every item, from the earlier rounds only."""
    predictions = np.zeros((len(x), ITEMS))
    for item in range(ITEMS):
        rows = np.flatnonzero(items == item)
        for count, (row, following) in enumerate(zip(rows, [*rows[1:], len(x)], strict=True), 1):
            if (earned := clicks[rows[:count]]).any():
                seen, until = x[rows[:count]], slice(row + 1, following + 1)
                theta = np.linalg.solve(10 * np.eye(x.shape[1]) + seen.T @ seen, seen.T @ earned)
                predictions[until, item] = x[until] @ theta
    return predictions.clip(0, 1)


def interval(value, terms, floor=0):
    margin = Z * np.sqrt(max(terms.var(), floor) / (len(terms) - 1))
    return pytest.approx((value, value - margin, value + margin), rel=1e-6, abs=1e-11)


@pytest.mark.parametrize(
    ("logger", "trainer", "explore"), [("bts", "random", 0.3), ("random", "bts", 0)]
)
def test_estimates_equal_the_formulas(logger, trainer, explore, tmp_path):
    recommender = Recommender(f"linucb:alpha={ALPHA},explore={explore}", range(ITEMS))
    recommender.warm_start(read_log(sample(trainer)))
    recommender.save(tmp_path / "frozen")
    result = evaluate(load_log(sample(logger)), {"it": read_saved(tmp_path / "frozen")})
    policy = result.policies["it"]

    x, items, r, p = arrays()[logger]
    rows, choices = np.arange(len(x)), linucb_choices(arrays()[trainer], x)
    target = explore / ITEMS + (1 - explore) * np.eye(ITEMS)[choices]
    w, q = target[rows, items] / p, ridge_predictions(x, items, r)
    robust = (target * q).sum(axis=1) + w * (r - q[rows, items])
    normalised = w @ r / w.sum()
    assert w @ r > 0
    for estimate, expected in [
        (result.logged, interval(r.mean(), r)),
        (policy.ips, interval((w * r).mean(), w * r, r.var() * (w**2).mean())),
        (
            policy.snips,
            interval(
                normalised, w * (r - normalised) / w.mean(), r.var() * ((w / w.mean()) ** 2).mean()
            ),
        ),
        (
            policy.doubly_robust,
            interval(robust.mean(), robust, (r - q[rows, items]).var() * (w**2).mean()),
        ),
    ]:
        assert (estimate.value, estimate.low, estimate.high) == expected
    assert policy.effective_sample_size == pytest.approx(w.sum() ** 2 / (w @ w))
    if logger == "random":
        matches = r[choices == items]
        assert (policy.replay_rounds, policy.replay.value) == (len(matches), matches.mean())
    assert policy.doubts  # some 40 clicks among 80 items cannot tell policies apart
