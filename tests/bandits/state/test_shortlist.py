"""`collaborative` on a catalogue that counts as large here, though it has only 3,000 arms."""

from collections import Counter

import numpy as np
import pytest

from evenhand import Recommender
from evenhand.bandits.numeric import vector_index
from evenhand.bandits.state import model
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.replay.logs import load_log
from tests.operations.test_export import USERS, Site

ARMS, DAY = 3000, 86_400
NOW = 30 * DAY
TOPICS = np.random.default_rng(0).normal(0, 1 / 6, (6, 36))


def arm(number, published=None):
    embedding = TOPICS[number % 6] + np.random.default_rng(number).normal(0, 1 / 12, 36)
    features = {"shelf": f"s{number % 6}", "brand": f"b{number % 500}", "text": embedding.tolist()}
    published = NOW - number * 300 if published is None else published
    return {"id": str(number), "features": features, "published": published}


@pytest.fixture(autouse=True)
def shortlists(monkeypatch):
    """Each decision's shortlist, or None, and the share of the exact top 10 that it held."""
    monkeypatch.setattr(model, "MOST_EXACT", 400)
    monkeypatch.setattr(vector_index, "_MOST_LOOSE", 128)
    made, shortlist = [], PolicyPartition.shortlist

    def noted(policy, round_, slots, is_allowed):
        found, rows = shortlist(policy, round_, slots, is_allowed), np.flatnonzero(is_allowed)
        scores, _ = policy.consider(round_.x, round_.user, rows, time=round_.request_time)
        made.append((found, found is None or np.isin(rows[np.argsort(-scores)[:10]], found).mean()))
        return found

    monkeypatch.setattr(PolicyPartition, "shortlist", noted)
    return made


def shop(policy="collaborative", **options):
    return Recommender(policy, map(arm, range(ARMS)), seed=0, **options)


def serve(recommender, rounds, **rules):
    """User n likes the shelf n % 6."""
    draws, shown = np.random.default_rng(1), []
    for user in draws.integers(60, size=rounds).tolist():
        decision = recommender.decide(user, slots=3, **{"time": NOW} | rules)
        chances = {each: 0.3 if int(each) % 6 == user % 6 else 0.02 for each in decision.arms}
        recommender.reward(decision.id, {a: int(draws.random() < p) for a, p in chances.items()})
        shown.append(decision.arms)
    return shown


def import_history(recommender):
    draws = np.random.default_rng(2)
    taken = ((user, draws.zipf(1.2, 40) % 500 * 6 + user % 6) for user in range(300))
    recommender.import_interactions([(user, int(n)) for user, arms in taken for n in arms])


@pytest.mark.parametrize("has_history", [False, True])
def test_a_shortlist_is_short_and_holds_the_best_arms(shortlists, has_history):
    recommender = shop(max_shows=1)
    serve(recommender, 50)
    if has_history:
        import_history(recommender)
    serve(recommender, 400)
    assert max(len(rows) for rows, _ in shortlists) < ARMS / 10
    assert np.mean([recall for _, recall in shortlists[50:]]) >= 0.95


def test_the_search_vectors_give_the_policy_s_own_index():
    recommender = shop()
    import_history(recommender)
    serve(recommender, 50)
    recommender.decide(time=NOW)  # which leaves a play pending
    index = np.array(list(recommender.scores(7).values()))
    state = recommender._policy_partition.bound_slots()[0].selector.state
    vectors, weights = state.search_vectors(np.arange(ARMS), NOW), state.features.logit_weights()
    of_logit, of_taste = np.hsplit(vectors, [len(weights)])
    chances = 1 / (1 + np.exp(-state.features.shared_logit() - of_logit @ weights))
    assert index == pytest.approx(chances + of_taste @ state.tastes.taste_weights(), abs=1e-6)


def test_every_rule_holds_and_a_narrow_filter_is_scored_whole(shortlists):
    recommender, rows = shop(max_shows=1), np.arange(ARMS)
    favourites = {each for row in serve(recommender, 60) for each in row}
    retired, excluded = sorted(favourites)[::2], sorted(favourites)[1::2]
    recommender.retire_arms(retired)
    rules = {"where": {"shelf": ["s1", "s2"]}, "exclude": excluded, "time": NOW - 300 * 600}
    is_allowed = np.isin(rows % 6, (1, 2)) & (rows >= 600) & ~np.isin(rows, [*map(int, favourites)])
    pinned = next(str(row) for row in range(ARMS - 6, 0, -6) if str(row) not in favourites)
    for _ in range(5):
        first, *others = recommender.decide("new", slots=20, pinned=[pinned], **rules).arms
        assert first == pinned and len(others) == 19
        assert is_allowed[shortlists[-1][0]].all()
        is_allowed[[*map(int, others)]] = False
    row = recommender.decide(slots=6, where={"brand": "b7"}, time=NOW).arms
    assert shortlists[-1][0] is None
    assert set(row) == {str(number) for number in range(7, ARMS, 500)} - set(retired)


def test_the_longest_row_is_filled():
    assert len(set(shop().decide(slots=256, time=NOW).arms)) == 256


def test_new_arms_are_candidates_at_once_and_no_arm_is_left_out_for_good(shortlists):
    recommender = shop()
    serve(recommender, 50)
    recommender.delete_arms(range(100))
    recommender.add_arms([arm(ARMS + n, published=0) for n in range(200)])
    shortlists.clear()
    serve(recommender, 500)
    ids = recommender._registry.catalogue.arms.ids
    listed = Counter(int(ids[row]) for rows, _ in shortlists for row in rows.tolist())
    assert min(listed[ARMS + n] for n in range(200)) >= 5  # each expects about 20
    assert min(listed) == 100 and len(listed) > 0.98 * (ARMS + 100)


def test_an_arm_is_read_again_as_it_ages():
    recommender = shop()
    serve(recommender, 40)
    search, read = recommender._model.search, set()
    vectors_of = search._index._vectors_of
    search._index._vectors_of = lambda rows: read.update(rows.tolist()) or vectors_of(rows)
    serve(recommender, 1, time=NOW + 3600)
    assert read > set(range(30)) and len(read) < ARMS / 5


def test_a_seed_fixes_a_run():
    assert serve(shop(), 80) == serve(shop(), 80)


def test_workers_log_their_shortlists_and_find_what_other_partitions_learned(
    monkeypatch, tmp_path, shortlists
):
    site, (teacher, other) = Site(monkeypatch, tmp_path, 2, policy=("collaborative",)), USERS

    async def traffic():
        await site.change("add_arms", [str(number) for number in range(ARMS)])
        for number in range(40):
            await site.ask(f"before-{number}", other, slots=2)
        for number in range(6):
            await site.ask(f"teach-{number}", teacher, pinned=["1234"])
            site.log.send("rewards", id=f"teach-{number}", user=teacher, reward=1)
        await site.step()
        await site.workers[0].save()
        await site.step()
        await site.ask("after", other)

    site.run(traffic)
    assert 1234 in shortlists[-1][0]
    assert not (findings := site.log.audit(site.settings).findings), str(findings)
    made = sorted([str(row) for row in rows] for rows, _ in shortlists)
    for compact in (False, True):
        rounds = load_log(site.export(f"{compact}.jsonl", compact)).rounds
        assert sorted(each.eligible for each in rounds) == made
