import math

import numpy as np
import pytest
import xxhash

from evenhand.bandits.catalogue.columns import ArmFeatureColumns, FeatureColumns
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.vectors import VECTOR_COLUMNS, project

NUMBERS = [math.sin(place) for place in range(100)]


def flat(features, **rules):
    return flatten(features, FeatureRules(**rules), FeatureColumns(256))


def test_the_projection_is_the_one_that_stored_models_were_learned_on():
    state, sums = xxhash.xxh3_64_intdigest(b"text"), [0] * 24
    for number in range(100):
        word = state = (state + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        is_negative, column = divmod((word ^ word >> 31) % 48, 24)
        sums[column] += -number if is_negative else number
    expected = {f"(vector)[{n}]": each / math.hypot(*sums) for n, each in enumerate(sums) if each}
    assert flat({"text": list(range(100))}) == pytest.approx(expected, rel=1e-14)


def test_similar_vectors_stay_similar():
    first, noise, other = np.random.default_rng(0).normal(size=(3, 384))
    a, near, far = (np.array(project("v", v, 24, 1)) for v in (first, first + noise / 4, other))
    assert a @ near > 0.9 and abs(a @ far) < 0.6  # three deviations, of 1/√24 each


def test_a_long_vector_is_scaled_down_and_a_short_one_is_not_scaled_up():
    assert math.hypot(*flat({"v": [1e6] * 131_000}).values()) == pytest.approx(1)
    assert math.hypot(*flat({"v": [0.25] + [0] * 99}).values()) == 0.25
    of_arm = flatten({"v": NUMBERS}, FeatureRules(), ArmFeatureColumns())
    first, second = np.reshape(list(of_arm.values()), (2, 16))
    assert [math.hypot(*first), math.hypot(*second)] == pytest.approx([0.125, 0.125])
    assert abs(first @ second) < 0.75 * 0.125**2  # the two projections are unrelated
    columns = ArmFeatureColumns()
    columns.extend(of_arm)
    assert (columns.width(), len(columns.place(of_arm)), columns.count_hashed(of_arm)) == (
        17,
        16,
        0,
    )


@pytest.mark.parametrize(
    "same", [tuple(NUMBERS), np.array(NUMBERS), list(np.array(NUMBERS)), [None, *NUMBERS[1:]]]
)
def test_every_way_to_write_a_vector_gives_the_same_columns(same):
    assert flat({"v": same}) == flat({"v": NUMBERS})


def test_only_a_long_list_of_numbers_is_a_vector():
    assert list(flat({"v": [1] * 24})) == [f"v[{place}]" for place in range(24)]
    assert set(flat({"v": [1] * 25, "k" * 999: NUMBERS})) <= set(VECTOR_COLUMNS)
    assert "v=1" in flat({"v": [*NUMBERS, "1"]})


def test_rules_reach_a_vector_and_its_places():
    assert flat({"v": NUMBERS}, ignore=("v",)) == {}
    assert len(flat({"v": NUMBERS}, ignore=("v[7]",))) == 98


@pytest.mark.parametrize("value", [-math.inf, 2e6, 10**400])
def test_a_bad_number_in_a_vector_is_refused_by_its_place(value):
    with pytest.raises(InvalidInput, match=r"'v\[100\]'"):
        flat({"v": [*NUMBERS, value]})
