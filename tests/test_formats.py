"""What a release stored must open for good. `python -m tests.formats` adds missing samples.

The rule is "load, then save": all that a sample holds must be held again, under the same names.
Today's code may store more. Scores are not pinned, so that the policies are free to improve.
"""

import json
from base64 import b64decode

import pytest

from evenhand import InvalidInput, Recommender, read_log
from evenhand.replay.logs import load_log
from evenhand.streams.events import partition_of
from evenhand.streams.state.catalogue_records import decode_change, encode_change
from evenhand.streams.state.manifest import FORMAT
from tests.formats import reader
from tests.formats.reader import SAMPLES
from tests.formats.recommender_samples import LEARNED_LOG, missing_samples
from tests.formats.records import StoredRecord, put_back, read_records, records_of, select
from tests.system import System

RECOMMENDERS = sorted(SAMPLES.glob("recommender-*/*"))
NAMES = sorted(SAMPLES.glob("name-*"))
# What a new owner changes in a manifest, before it has read an event.
CHANGED_BY_TAKEOVER = {"owner", "catalogue", "catalogue_version", "totals", "judged_over"}
MOVED_IN_FORMAT_2 = {"marks", "forgotten"}  # from the manifest to a stream


def sample_id(path):
    return path.relative_to(SAMPLES).as_posix()


def assert_holds(found, stored, where=""):
    """All that was stored is still there. A dict may have gained keys, and so may its values."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key, value in stored.items():
            assert key in found, f"{where}/{key} is gone"
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(stored, list) and isinstance(found, list):
        assert len(found) == len(stored), f"{where} has another length"
        for number, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{where}/{number}")
    else:
        expected = pytest.approx(stored) if isinstance(stored, float) else stored
        assert found == expected, f"{where} has changed"


def assert_same_state(found, stored):
    """A round and a signal are stored by position, so either may have gained fields at its end."""
    join, old = found["private"]["join"], stored["private"]["join"]
    assert join["rounds"].keys() == old["rounds"].keys()
    for key, held in old["rounds"].items():
        if isinstance(held, list):
            del join["rounds"][key][len(held) :]
    for key, signals in old["early"].items():
        for signal in join["early"].get(key, ()):
            del signal[len(signals[0]) :]
    assert_holds(found, stored)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_current_formats_have_their_samples():
    assert list(missing_samples()) == [], "run `python -m tests.formats`"
    assert SAMPLES / f"name-{FORMAT}" in NAMES, "run `python -m tests.formats`"


@pytest.mark.parametrize("path", RECOMMENDERS, ids=sample_id)
def test_a_saved_recommender_loses_nothing_when_loaded_and_saved(path, tmp_path):
    Recommender.load(path).save(tmp_path / "saved")
    assert_same_state(reader.read_recommender(tmp_path / "saved"), reader.read_recommender(path))


@pytest.mark.parametrize("path", [p for p in RECOMMENDERS if p.name != "shop"], ids=sample_id)
def test_a_saved_recommender_goes_on_from_its_counts(path):
    stored, recommender = reader.read_recommender(path), Recommender.load(path)
    label = stored["options"]["policy"].partition("=")[0]
    tallies = stored["private"]["arrays"][f"{label} tallies.columns"]
    rounds, reward = tallies.at(0, 0), tallies.at(0, 1)
    assert_holds(recommender.summary(), {"rounds": rounds, "accuracy": reward / rounds, "users": 3})

    assert recommender.reward("open", stored["options"]["reward_range"][1])
    after = {"rounds": rounds + 1, "accuracy": (reward + 1) / (rounds + 1)}
    assert_holds(recommender.summary(), after)


@pytest.mark.parametrize("path", [p for p in RECOMMENDERS if "rich" in p.name], ids=sample_id)
def test_a_saved_recommender_remembers_its_log_and_its_retired_arm(path):
    recommender = Recommender.load(path)
    with pytest.raises(InvalidInput, match="learned already"):
        recommender.warm_start(LEARNED_LOG)
    assert sorted(recommender.decide("u0", slots=3, eligible=[*"abcd"]).arms) == [*"abc"]


@pytest.mark.parametrize("path", [p for p in RECOMMENDERS if p.name == "shop"], ids=sample_id)
def test_a_saved_shop_remembers_its_shows_its_arms_and_its_events(path):
    recommender = Recommender.load(path)
    assert not recommender.reward("open", event="click")
    assert recommender.reward("open", event="buy")
    assert recommender.decide("u0", slots=4, min_slots=0).arms == ["e"]
    assert sorted(recommender.decide("new", slots=4, where={"shelf": "s0"}, min_slots=0).arms) == [
        *"ace"
    ]
    assert recommender.decide("newer", slots=4, min_slots=0, time=9e9).arms == ["e"]
    assert_holds(recommender.summary(), {"rounds": 4, "accuracy": (3 * 0.25 + 0.75) / 4})


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("name-*/export.*")), ids=sample_id)
def test_an_exported_log_gives_the_same_rounds(path):
    stored = json_lines(path.with_name(f"rounds-of-{path.suffix[1:]}.jsonl"))
    assert_holds(json.loads(json.dumps(read_log(path))), stored)


@pytest.mark.parametrize("folder", NAMES, ids=sample_id)
def test_a_catalogue_loses_nothing_when_read_and_written(folder):
    for record in select(read_records(folder / "records.jsonl"), "catalogue"):
        [written] = encode_change(decode_change(record.value))
        assert_holds(json.loads(written), json.loads(record.value))


def output(system, *command):
    done = system.run(*command, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("folder", NAMES, ids=sample_id)
def test_the_commands_read_a_stored_name_as_its_release_did(system, folder, tmp_path):
    put_back(system, read_records(folder / "records.jsonl"))
    for command in (["status"], ["audit"], ["arms", "list"]):
        stored = json.loads((folder / f"{command[0]}.json").read_text())
        assert_holds(output(system, *command), stored, command[0])
    system.run("export", tmp_path / "export.jsonl").check_returncode()
    assert_holds(json_lines(tmp_path / "export.jsonl"), json_lines(folder / "export.jsonl"))
    system.run("export", tmp_path / "compact.jsonl", "--compact").check_returncode()
    assert load_log(tmp_path / "compact.jsonl").rounds == load_log(folder / "export.jsonl").rounds


def events_after_the_crash(records):
    """Return what callers sent while no worker ran. Their times are the sample's, not today's."""
    now = max(record.time for record in records)

    def event(kind, time=now, **fields):
        key = fields["user"].encode()
        return StoredRecord(kind, partition_of(key, 2), time, key, json.dumps(fields).encode())

    events = []
    for decision in (json.loads(record.value) for record in select(records, "decisions")):
        names = {"id": decision["id"], "user": decision["user"]}
        if decision.get("deferred"):
            events.append(event("rewards", **names, type="activate"))
        if decision["id"].startswith(("open", "unsaved")):
            events.append(event("rewards", **names, rewards={decision["arms"][0]: 3}))
    events.append(event("contexts", id="early", user="bob", policy="main"))
    # This one is as old as the `forget`, so it must not bring its user back.
    rewards = select(records, "rewards")
    [forgotten_at] = [record.time for record in rewards if b'"forget"' in record.value]
    events.append(event("contexts", forgotten_at, id="overtaken", user="gone", policy="main"))
    events.append(event("rewards", id="overtaken", user="gone", reward=3))
    # These are repeats: a settled context, a forwarded reward, and the rows of a warm start.
    events.append(event("contexts", id="counted-0", user="ann"))
    return events + [r._replace(time=now) for r in rewards if r.headers or b'"logged"' in r.value]


@pytest.fixture(scope="module", params=NAMES, ids=sample_id)
def taken_over(request, broker, tmp_path_factory):
    """A sample's folder, and its name once today's worker has caught up with it."""
    records = read_records(request.param / "records.jsonl")
    with System(broker, tmp_path_factory.mktemp("taken-over")) as system:
        system.set(config=request.param / "evenhand.toml")
        put_back(system, records + events_after_the_crash(records))
        system.start("worker").ready()
        system.drained()
        yield request.param, system


def assert_first_snapshot_holds(system, records, partition):
    """A new owner saves before it reads any event, so that snapshot is the sample, saved again."""
    stored = select(records, "state", partition)
    written = select(records_of(system, ["state"]), "state", partition)[len(stored) :]
    old, new = reader.manifests(stored)[-1], reader.manifests(written)[0]
    expected = reader.read_snapshot(stored, old)
    # These move on in the manifest even when no segment is written.
    join = expected["private"]["join"]
    join |= {field: old["progress"][field] for field in ("horizon", "outcomes")}
    join["cohorts"] = {entry for entry in join["cohorts"] if entry[1] >= join["horizon"]}
    assert_same_state(reader.read_snapshot(written, new), expected)

    fields = old["progress"].keys() - (MOVED_IN_FORMAT_2 if old["format"] == 1 else set())
    assert new.keys() >= old.keys()
    assert fields - new["progress"].keys() == set()
    kept = fields - CHANGED_BY_TAKEOVER
    assert_holds(new["progress"], {field: old["progress"][field] for field in kept}, "progress")

    if "marks" in old["streams"]:
        marks = reader.segments(stored, old, "marks")[-1]
    else:
        marks = {field: old["progress"][field] for field in MOVED_IN_FORMAT_2}
    assert_holds(reader.segments(written, new, "marks")[-1], marks, "marks")

    [summary], [summary_now] = (
        reader.segments(*snapshot, "summary") for snapshot in ((stored, old), (written, new))
    )
    for label, (lifetime, _) in summary.items():
        assert summary_now[label][0].keys() >= lifetime.keys()


@pytest.mark.parametrize("partition", [0, 1])
def test_a_worker_loses_nothing_of_a_stored_name(taken_over, partition):
    folder, system = taken_over
    assert_first_snapshot_holds(system, read_records(folder / "records.jsonl"), partition)


def test_a_worker_counts_what_was_open_once_and_no_repeat(taken_over):
    folder, system = taken_over
    before, after = json.loads((folder / "status.json").read_text()), output(system, "status")
    decisions = system.events("decisions")
    ids = [decision["id"] for decision in decisions]
    assert len(ids) == len(set(ids))
    settled = [d for d in decisions if d["id"].startswith(("open", "unsaved", "early", "overt"))]
    assert len(settled) == 30

    counted = before["outcomes"]["counted"] + len(settled)
    outcomes = {outcome: count for outcome, count in after["outcomes"].items() if count}
    assert outcomes == {"counted": counted, "defaulted": 6, "cancelled": 1}
    assert after["rejected"] == before["rejected"]
    for label, was in before["policies"].items():
        more = sum(decision["policy"] == label for decision in settled)  # each earned the most
        rounds, reward = was["rounds"] + more, was["rounds"] * was["accuracy"] + more
        assert_holds(after["policies"][label], {"rounds": rounds, "accuracy": reward / rounds})


def test_the_audit_agrees_after_a_takeover(taken_over):
    """It recounts the models' sums, so it would see a warm start's row learned twice."""
    _, system = taken_over
    assert_holds(output(system, "audit"), {"verdict": "agrees", "users": 4, "unread": 0})


def test_a_stored_name_remembers_its_warm_start_and_not_its_forgotten_user(taken_over):
    folder, system = taken_over
    system.run("arms", "add", "d").check_returncode()  # or else its row would be skipped
    said = system.run("warm-start", folder / "warm-start.jsonl").stdout
    assert said.count("has learned this log already") == 6
    assert not output(system, "explain", "--user", "gone", "--features", "{}")["known"]


def test_a_worker_loses_nothing_of_the_first_sample_of_a_snapshot(system):
    """It is from before the release, and holds one partition's records without their times."""
    rows = json.loads((SAMPLES / "snapshot-1.json").read_text())
    records = [
        StoredRecord(topic[2:], 0, 1_000_000, key and key.encode(), value and b64decode(value))
        for topic, key, value in rows
    ]
    put_back(system, records)
    system.set(policy="main=personal sw-linucb")
    system.start("worker").ready()
    assert_first_snapshot_holds(system, records, 0)


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda value: value.replace(b'"format":1', b'"format":99'), "upgrade evenhand"),
        (lambda value: value[:-3] if value[0] == 0 else value, "damaged"),
    ],
    ids=["later", "damaged"],
)
def test_state_that_cannot_be_read_stops_the_start(system, spoil, remedy):
    records = [
        r._replace(value=spoil(r.value)) if r.kind == "state" and r.value else r
        for r in read_records(SAMPLES / "name-1" / "records.jsonl")
    ]
    put_back(system, records)
    system.set(config=SAMPLES / "name-1" / "evenhand.toml")
    worker = system.start("worker")
    assert worker.wait(300) == 2
    assert remedy in worker.said()
