"""The commands, beside a running worker. The tests that add traffic come last."""

import json

import numpy as np
import pytest
import zstandard

from evenhand.bandits.errors import InvalidInput
from evenhand.operations.audit.checks import audit
from evenhand.operations.topic_reader import open_topics
from evenhand.replay.logs import load_log
from evenhand.streams.state.snapshots import PRIVATE, SHARED
from tests.operations.shop import ARMS, JOINED, PLAIN_ROUNDS, USERS, VISITS, command, open_shop
from tests.support import eventually


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with open_shop(broker, tmp_path_factory.mktemp("shop")) as system:
        yield system


def as_json(shop, *arguments):
    result = command(shop, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def shown(shop, name, count=40):
    """Send contexts to `random`, and return the arms that they get."""
    events = [{"id": f"{name}-{n}", "user": "browser"} for n in range(count)]
    shop.send("rewards", *(event | {"reward": 0} for event in events))
    shop.send("contexts", *(event | {"policy": "random"} for event in events))
    shop.drained()
    return {d["arms"][0] for d in shop.events("decisions") if d["id"].startswith(name)}


def test_audit_agrees_with_a_worker_that_met_every_kind_of_mess(shop):
    report = as_json(shop, "audit")
    assert (report["verdict"], report["findings"], report["unread"]) == ("agrees", [], 0)
    assert report["policies"] == {
        "linucb": {"rounds": PLAIN_ROUNDS + 14, "reward": 549.75, "sums_checked": True},
        "random": {"rounds": PLAIN_ROUNDS, "reward": 270, "sums_checked": False},
        "personal": {"rounds": PLAIN_ROUNDS, "reward": 540, "sums_checked": False},
    }
    counted = 3 * PLAIN_ROUNDS + 13
    assert report["outcomes"] == {"open": 0, "counted": counted, "defaulted": 1, "cancelled": 2}


def test_status_shows_owners_rejections_and_the_difference_between_policies(shop):
    status = as_json(shop, "status")
    [worker] = status["workers"]
    assert worker.endswith(str(shop.roles[0].pid))
    for each in status["partitions"]:
        assert (each["owner"], each["contexts_lag"], each["open_decisions"]) == (worker, 0, 0)
    assert (status["rejected"], len(status["rejections"])) == (12, 5)
    assert status["policies"]["random"]["accuracy"] == 0.375
    worse, alike = status["comparisons"]
    assert (worse["policy"], worse["baseline"], worse["paired_users"]) == ("random", "linucb", 60)
    assert worse["interval"][0] < -0.375 < worse["interval"][1] < 0
    assert alike["interval"][0] < 0 < alike["interval"][1]
    text = command(shop, "status").stdout
    assert "linucb is ahead" in text and "no clear difference" in text


def test_status_names_the_unserved_and_what_they_share(shop):
    status = as_json(shop, "status", "--unserved")
    left_out = status["unserved"]["personal"]
    assert (left_out["unserved_users"], left_out["judged_users"]) == (15, 60)
    assert status["policies"]["personal"]["unserved_share"] == 15 / 60
    assert {each["user"] for each in left_out["worst"]} < set(USERS[:15])
    assert left_out["features"] == [{"feature": "city=Brest", "unserved": 1, "others": 0}]
    assert "city=Brest" in command(shop, "status", "--unserved").stdout


def test_explain_gives_the_estimate_of_a_regression_over_all_partitions(shop):
    found = as_json(shop, "explain", "--user", "user-20", "--policy", "linucb")
    assert found["features"] == {"city": "Angers", "age": 40, "joined": JOINED}
    [record] = found["policies"].values()
    assert (record["rounds"], record["reward"], len(record["arms"])) == (VISITS, VISITS, len(ARMS))

    def row(features):
        city, is_mess = features.get("city"), "likes" in features
        return [1, features.get("age", 0), city == "Angers", city == "Brest", is_mess]

    # "jam" also learned from the warm start.
    command(shop, "export", shop.folder / "linucb.jsonl", "--policy", "linucb")
    rounds = [r for r in load_log(shop.folder / "linucb.jsonl").rounds if r.arms[0] == "tea"]
    x, y = np.array([row(r.features) for r in rounds], float), [r.rewards[0] for r in rounds]
    theta = np.linalg.solve(x.T @ x + np.eye(5), x.T @ y)
    [tea] = [arm for arm in record["arms"] if arm["arm"] == "tea"]
    assert tea["estimate"] == pytest.approx(theta @ row(found["features"]))


def test_explain_shows_a_users_own_record_and_refuses_what_it_cannot_know(shop):
    text = command(shop, "explain", "--user", "user-20", "--policy", "personal").stdout
    assert "earned 12 in 12 rounds" in text and "their record" in text
    stranger = ("explain", "--user", "stranger", "--policy", "linucb")
    assert not as_json(shop, *stranger, "--features", '{"age": 3}')["known"]
    for arguments, message in [
        (stranger, "no record of the user 'stranger'"),
        ((*stranger, "--features", "[1]"), "takes a JSON object"),
        ((*stranger, "--features", '{"age": 1e9}'), "'age'"),
        ((*stranger, "--policy", "linubc"), "did you mean 'linucb'"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            command(shop, *arguments)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "dsjson"])
def test_an_export_holds_each_settled_round_once(shop, tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    assert f"Wrote {3 * PLAIN_ROUNDS + 14:,} rounds" in command(shop, "export", path).stdout
    rounds = {(r.user, r.id): r for r in load_log(path).rounds}
    assert len(rounds) == 3 * PLAIN_ROUNDS + 14
    assert sum(max(r.rewards) for r in rounds.values()) == 549.75 + 270 + 540
    assert all(r.eligible == list(ARMS) for r in rounds.values())
    listed = rounds["mess", "list-0"]
    assert dict(zip(listed.arms, listed.rewards, strict=True)) == {
        "tea": 0.5,
        "jam": 0,
        "oil": 0.75,
    }


def test_an_export_of_an_unknown_policy_writes_nothing(shop, tmp_path):
    with pytest.raises(InvalidInput, match="did you mean 'random'"):
        command(shop, "export", tmp_path / "log.jsonl", "--policy", "randm")
    assert not list(tmp_path.iterdir())


def test_reset_refuses_while_a_worker_serves(shop):
    with pytest.raises(InvalidInput, match="stop its worker"):
        command(shop, "reset", "--yes")
    assert shop.records("decisions")


def test_arms_appear_and_retire_with_no_restart(shop, tmp_path):
    command(shop, "arms", "add", "salt", "--features", '{"price": 2}')
    assert shown(shop, "added") == {*ARMS, "salt"}
    assert "on offer: 2" in command(shop, "arms", "retire", "tea", "jam").stdout
    assert shown(shop, "retired") == {"oil", "salt"}
    arms = {arm["id"]: arm for arm in as_json(shop, "arms", "list")["arms"]}
    assert not arms["tea"]["offered"] and arms["tea"]["plays"]
    assert arms["salt"]["features"] == {"price": 2}
    command(shop, "arms", "add", "tea", "jam")
    assert "retired" not in command(shop, "arms", "list").stdout

    command(shop, "export", tmp_path / "log.jsonl", "--policy", "random")
    rounds = {r.id: r for r in load_log(tmp_path / "log.jsonl").rounds}
    assert rounds["random-0"].eligible == list(ARMS)
    assert rounds["retired-0"].eligible == ["oil", "salt"]
    assert rounds["retired-0"].arm_features == {"salt": {"price": 2}}


def test_too_large_a_catalogue_is_refused_with_the_figure(shop):
    before = len(shop.records("catalogue"))
    with pytest.raises(InvalidInput, match=r"need \d+ MiB, more than model_memory allows \(8 MiB"):
        command(shop, "arms", "add", *range(9000))
    with pytest.raises(InvalidInput, match="did you mean 'tea'"):
        command(shop, "arms", "retire", "oil", "teas")
    assert len(shop.records("catalogue")) == before


def live_state(shop):
    """Return all that a compacted `.state` would keep, with its chunks unpacked."""
    with open_topics(shop.settings) as topic_reader:
        snapshots = [topic_reader.snapshot(number) for number in range(topic_reader.partitions)]
    held = []
    for snapshot in snapshots:
        assert {key.split(b"/")[0] for key in snapshot.records} <= {b"0", b"%d" % snapshot.epoch}
        held += [snapshot.manifest, list(snapshot.records)]
        for key, value in snapshot.records.items():
            if key.split(b"/")[1].decode() in (*SHARED, PRIVATE):
                held.append(zstandard.decompress(value[1:]))
    return repr(held)


def test_a_forgotten_user_is_in_no_live_record_and_audit_still_agrees(shop, tmp_path):
    user, before = "user-33", audit(shop.settings)
    assert user in live_state(shop)
    assert "Forgot" in command(shop, "forget", "--user", user).stdout
    assert user not in live_state(shop)
    after = audit(shop.settings)
    assert (after.verdict, after.policies, after.users) == (
        "agrees",
        before.policies,
        before.users - 1,
    )
    assert "no record" in command(shop, "forget", "--user", user).stdout

    # They come back as someone new. Audit agrees both before and after that round settles.
    shop.send("contexts", {"id": "again", "user": user, "policy": "random"})
    eventually(lambda: not audit(shop.settings).unread)
    assert audit(shop.settings).verdict == "agrees"
    shop.send("rewards", {"id": "again", "user": user, "reward": 1})
    shop.drained()
    assert audit(shop.settings).verdict == "agrees"
    result = command(shop, "export", tmp_path / "log.jsonl")
    assert f"Left out {3 * VISITS} of forgotten users" in result.stdout
    assert [r.id for r in load_log(tmp_path / "log.jsonl").rounds if r.user == user] == ["again"]


def test_a_reward_that_awaits_its_decision_does_not_keep_a_forgotten_users_id(shop):
    shop.send("rewards", {"id": "never decided", "user": "user-34", "reward": 1})
    eventually(lambda: "never decided" in live_state(shop))  # held whole, with its user
    command(shop, "forget", "--user", "user-34")
    assert "user-34" not in live_state(shop)
