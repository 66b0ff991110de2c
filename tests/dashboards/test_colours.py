from evenhand.bandits.policies import POLICIES
from evenhand.dashboards.colours import POLICY_COLOURS, colour, colours


def test_a_policy_keeps_its_colour_in_any_company():
    assert colours(["main", "personal", "linucb"])["linucb"] == colour("linucb")
    assert len(set(POLICY_COLOURS.values())) == len(POLICY_COLOURS)


def test_variants_of_one_policy_are_told_apart():
    labels = ["linucb", *(f"linucb:alpha={alpha}" for alpha in range(12))]
    assert len(set(colours(labels).values())) == len(labels)


def test_every_policy_has_a_colour_of_its_own():
    assert set(POLICIES) <= set(POLICY_COLOURS)


def test_a_spare_colour_gives_way_to_a_policys_that_is_like_it():
    label = "linucb:alpha=0.25,explore=0.05"
    assert colour(label) == "#1fa8a0"  # a green, as personal's is
    assert colours([label, "personal"]) == {label: "#e0607e", "personal": colour("personal")}
