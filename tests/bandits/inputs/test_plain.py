"""Values from a data frame or a database teach exactly what Python's own would."""

import datetime
import enum
import math
import sqlite3
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from evenhand import InvalidInput, Recommender
from evenhand.bandits.catalogue.change import offering
from evenhand.bandits.inputs.ids import as_id
from evenhand.streams.client.encoding import as_json

ID = UUID(int=7)
MISSING = [math.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "ns"), Decimal("sNaN")]
LIKES = [
    *((missing, None) for missing in MISSING),
    (Decimal("0.25"), 0.25),
    (Decimal("3.00"), 3),
    (Fraction(1, 4), 0.25),
    (np.longdouble(0.25), 0.25),
    (np.bool_(True), True),
    (ID, str(ID)),
    (enum.Enum("Tier", {"GOLD": "gold"}).GOLD, "gold"),
    (datetime.date(2026, 1, 2), "2026-01-02"),
    (pd.Timestamp("2026-01-02"), "2026-01-02T00:00:00"),
    (np.datetime64("2026-01-02", "ns"), "2026-01-02T00:00:00"),
    (pd.Timedelta(minutes=1), 60.0),
    (np.timedelta64(60 * 10**9, "ns"), 60.0),
    ({"b", "a", ID}, [str(ID), "a", "b"]),
    (frozenset({2, 1}), [1, 2]),
    (pd.array([1, None]), [1, None]),
    (pl.Series(["a", None]), ["a", None]),
    (np.array([0.5, np.nan]), [0.5, None]),
]


def fresh(arms=("7", "8", str(ID)), **options):
    return Recommender("linucb", arms, seed=0, **options)


def state(recommender, folder):
    recommender.save(folder / "model")
    return (folder / "model").read_bytes()


@pytest.mark.parametrize(("given", "like"), LIKES)
def test_a_feature_is_read_as_its_like_wherever_it_stands(tmp_path, given, like):
    def learned(value):
        features = {"x": value, "list": [value], "in": {"x": value}, "v": [value, *[0.5] * 30]}
        recommender = fresh()
        recommender.reward(recommender.decide(features=features).id, 1)
        recommender.decide(features={"x": value})
        arm = offering({"arm": features})
        return state(recommender, tmp_path), arm, as_json(features=features)

    assert learned(given) == learned(like)


@pytest.mark.parametrize("missing", MISSING)
def test_a_missing_argument_is_left_out(tmp_path, missing):
    def learned(gap):
        arm = {"id": "new", "features": gap, "published": gap, "expires": gap}
        recommender = fresh(["7", arm], max_shows=5, reward_events={"click": Decimal("0.5")})
        names = ["id", "eligible", "where", "exclude", "pinned", "max_shows", "skip_rewarded"]
        options = dict.fromkeys([*names, "min_slots", "time"], gap)
        recommender.reward(recommender.decide(gap, gap, **options).id, gap, event="click", arm=gap)
        row = recommender.decide("u", eligible=[arm, "7"], slots=2)
        recommender.reward(row.id, {"7": 1, "new": gap}, event=gap)
        logged = dict.fromkeys(["user", "features", "rewards", "arm_features"], gap)
        recommender.warm_start([logged | {"arms": ["7"], "reward": 1, "propensities": [gap]}])
        return state(recommender, tmp_path), recommender.scores(gap, gap)

    assert learned(missing) == learned(None)


@pytest.mark.parametrize("missing", MISSING)
def test_a_missing_value_that_is_required_is_refused_by_name(missing):
    recommender = fresh()
    id = recommender.decide(eligible=[7]).id
    for field, call in [
        ("reward", lambda: recommender.reward(id, missing)),
        ("reward", lambda: recommender.reward(id, {7: missing})),
        ("eligible", lambda: recommender.decide(eligible=[7, missing])),
        ("interaction 2: arm", lambda: recommender.import_interactions([(1, 7), (1, missing)])),
    ]:
        with pytest.raises(InvalidInput, match=field):
            call()
    assert recommender.reward(id, Decimal("0.5"))


@pytest.mark.parametrize("given", [7.0, np.float32(7), Decimal("7.0"), np.uint8(7), ID])
def test_an_id_is_its_text_everywhere(given):
    recommender, text = fresh([given, "other"]), str(ID) if given is ID else "7"
    decision = recommender.decide(given, id=given, eligible={given})
    assert (decision.id, decision.user, decision.arms) == (text, text, [text])
    assert recommender.reward(given, pd.Series({given: Decimal(1)}))
    assert recommender.decide(exclude={given}).arms == ["other"]
    assert recommender.import_interactions(pd.DataFrame({"user": ["u"], "arm": [given]})) == 1
    assert recommender.forget(given)


def test_an_id_never_loses_digits():
    assert as_id(Decimal(10**30 + 1), "user") == str(10**30 + 1)
    for inexact in (float(2**53 + 1), 7.5, Decimal("7.5"), Decimal("1e999999")):
        with pytest.raises(InvalidInput, match="user"):
            as_id(inexact, "user")


def test_rules_match_them():
    recommender = fresh({"a": {"price": Decimal("9.99"), "by": {ID}}, "b": {"price": pd.NA}})
    for where in ({"price": {"max": Decimal(10)}}, {"price": Decimal("9.99")}, {"by": {ID}}):
        assert recommender.decide(where=where, slots=2, min_slots=Decimal(0)).arms == ["a"]


def test_a_row_serves_as_features(tmp_path):
    def learned(features):
        recommender = fresh()
        recommender.reward(recommender.decide(features=features).id, 1)
        return state(recommender, tmp_path)

    frame = pd.DataFrame({"age": [3], "city": ["Angers"], "paid": [np.nan]})
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        stored = database.execute("select 3 as age, 'Angers' as city, null as paid").fetchone()
    rows = frame.iloc[0], next(frame.itertuples(index=False)), stored
    assert {*map(learned, rows)} == {learned({"age": 3, "city": "Angers"})}
    with pytest.raises(InvalidInput, match="got DataFrame"):
        learned(frame)
