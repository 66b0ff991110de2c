import msgspec
import numpy as np
import pytest

from benchmarks.users import tallies_of
from evenhand import Recommender
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.metrics.arm_use import LISTED_ARMS, OTHER, diversity
from evenhand.bandits.metrics.counts import read_counts
from evenhand.bandits.metrics.measures import PartitionCounts, UnservedRule, measure
from evenhand.bandits.metrics.tallies import LIFETIME


def test_a_large_catalogue_is_reported_briefly_and_measured_exactly():
    size, generator = 100_000, np.random.default_rng(0)
    catalogue = Catalogue()
    catalogue.apply(CatalogueChange(offer=list(map(str, range(size))), max_arms=size))
    plays = generator.poisson(0.03, (2, size))
    plays[:, 77] = 70_000
    reports = []
    for own in plays:
        tallies = tallies_of(np.array([own.sum()]), np.zeros(1), size)
        tallies.arms[:, 0] = own
        reports.append(msgspec.msgpack.encode(read_counts(tallies, LIFETIME, UnservedRule())))
    assert max(map(len, reports)) < 25_000
    found = measure([msgspec.msgpack.decode(r, type=PartitionCounts) for r in reports], catalogue)
    total = plays.sum(axis=0)
    assert (found.coverage, found.diversity) == (np.mean(total > 0), diversity(total))
    assert found.catalogue.top_share == np.sort(total)[-1000:].sum() / total.sum()
    assert len(found.arm_plays) == LISTED_ARMS + 1 and found.arm_plays[OTHER] > 0
    assert (found.arm_plays["77"], sum(found.arm_plays.values())) == (140_000, total.sum())


def test_counts_from_before_a_row_changed_hands_do_not_reach_its_new_arm():
    catalogue = Catalogue()
    catalogue.apply(CatalogueChange(offer=["old", "kept"]))
    counts = PartitionCounts(rounds=8, arm_plays=[5, 3], catalogue_version=catalogue.version)
    catalogue.apply(CatalogueChange(delete=["old"], offer=["new"], time=0))
    assert measure([counts], catalogue).arm_plays == {"new": 0, "kept": 3}


def test_live_arms_and_how_soon_they_are_shown_follow_the_traffics_time():
    """An arm comes each minute, lives 100, and is first shown at the age of 5."""
    arms = [{"id": n, "published": 60 * n, "expires": 60 * (n + 100)} for n in range(200)]
    recommender = Recommender("random", arms)
    for minute in range(5, 150):
        recommender.reward(recommender.decide(eligible=[minute - 5], time=60 * minute).id, 1)
    found = recommender._measures().catalogue
    assert (found.live_arms, found.shown_arms) == (100, 95)
    assert (found.first_show_seconds, found.newest_coverage) == (300, 0.5)


def test_rows_that_rules_shorten_are_counted_and_saved(tmp_path):
    recommender = Recommender("random", list("abcde"), max_shows=1)
    assert [len(recommender.decide("ann", slots=2).arms) for _ in range(5)] == [2, 2, 1, 0, 0]
    recommender.save(tmp_path / "saved")
    found = Recommender.load(tmp_path / "saved")._measures().catalogue
    assert (found.shortened_rows, found.empty_rows) == (3, 2)
    assert found.first_show_seconds is None and found.top_share == pytest.approx(0)
