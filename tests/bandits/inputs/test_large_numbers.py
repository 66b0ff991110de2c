import pytest

from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.inputs.large_numbers import with_logarithms

FEATURES = {"a": [{"born": 1.7e9, "age": 1e6}, {"debt": -(10**400)}], "b": [1, 2e6, [3e6], "c"]}
LARGE = ("a.born", "a.debt", "b[1]", "b[2][0]")


@pytest.mark.parametrize(
    "rules", [FeatureRules(), FeatureRules(log=("a.born",)), FeatureRules(ignore=("a", "b[1]"))]
)
def test_large_numbers_take_the_columns_that_the_log_rule_would_give(rules):
    as_if_listed = flatten(FEATURES, FeatureRules(rules.ignore, LARGE))
    assert flatten(with_logarithms(FEATURES, rules), rules) == as_if_listed


def test_features_within_the_limit_are_left_as_they_are():
    features = {"a": [{"age": -1e6, "member": True}], "b": "9999999", "c": None}
    assert with_logarithms(features, FeatureRules()) == features
