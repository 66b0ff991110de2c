import gzip
import json
import os

import pytest
from msgspec.structs import replace

from evenhand import InvalidInput, Recommender, read_log
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.replay.logs import FORMATS, LogColumns, LoggedRound, load_log, write_log, writing
from tests.replay.logs.sample_log import ARMS, TASTES, make_rounds

AWKWARD = [
    LoggedRound(
        id="é 1",
        user="007",
        policy="main",
        time=1767225600123,
        features={"_label": 2, "a|b": "c: d", "on": True, "likes": ["x", "y"], "at": {"v": [1, 2]}},
        eligible=["7", "007", "a b"],
        arm_features={"7": {"colour": "red", "price": 2.5}},
        arms=["007"],
        propensities=[1 / 3],
        rewards=[0.25],
    ),
    LoggedRound(eligible=["a", "b", "c"], arms=["c", "a"], propensities=[0.5, 1.0], rewards=[0, 1]),
]


def as_a_model_sees(round_):
    flat = {arm: flatten(each, FeatureRules()) for arm, each in round_.arm_features.items()}
    return replace(round_, features=flatten(round_.features, FeatureRules()), arm_features=flat)


def written(tmp_path, text, name="log.csv"):
    (path := tmp_path / name).write_text(text)
    return path


@pytest.mark.parametrize("format", FORMATS)
def test_a_log_reads_back_as_written(tmp_path, format, monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_AT_ONCE", 7)
    rounds = AWKWARD + make_rounds(100)
    assert write_log(tmp_path / "any[name]", iter(rounds), format) == 102
    expected = list(map(as_a_model_sees, rounds)) if format == "dsjson" else rounds
    assert load_log(tmp_path / "any[name]").rounds == expected


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, format):
    def failing():
        yield from make_rounds(5)
        raise KeyboardInterrupt

    path = written(tmp_path, "old", f"log.{format}")
    with pytest.raises(KeyboardInterrupt):
        write_log(path, failing())
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_an_unknown_propensity_is_never_invented(tmp_path):
    rounds = [replace(AWKWARD[0], propensities=[None])]
    for name in ("log.jsonl", "log.parquet"):
        write_log(tmp_path / name, rounds)
        assert load_log(tmp_path / name).rounds == rounds
    with pytest.raises(InvalidInput, match=r"no propensity.*explore"):
        write_log(tmp_path / "log.dsjson", rounds)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("log.txt", None, r"\.parquet, \.jsonl or \.dsjson"),
        ("log", "parqet", "did you mean 'parquet'"),
        ("none/log.jsonl", None, "no folder"),
        (".", "jsonl", "not a plain file"),
    ],
)
def test_a_bad_destination_is_refused(tmp_path, name, format, message):
    with pytest.raises(InvalidInput, match=message):
        write_log(tmp_path / name, [], format)


def train_vowpal_wabbit(path, reduction):
    from vowpalwabbit import Workspace

    model = path.with_suffix(".vw")
    options = [reduction, "--dsjson", "--strict_parse", "--quiet"]
    Workspace(arg_list=[*options, "-q", "fi", "-d", str(path), "-f", str(model)]).finish()
    return Workspace(arg_list=[*options, "-t", "-i", str(model)])


def test_vowpal_wabbit_learns_each_taste_from_our_dsjson(tmp_path):
    rounds = make_rounds(2000)
    write_log(path := tmp_path / "log.dsjson", rounds)
    workspace, lines = train_vowpal_wabbit(path, "--cb_explore_adf"), path.read_text().split("\n")
    for round_, line in zip(rounds[:30], lines, strict=False):
        chances = workspace.predict(workspace.parse(line))
        assert chances.index(max(chances)) == TASTES.index(round_.features["likes"][0])


def test_vowpal_wabbit_learns_from_our_lists(tmp_path):
    rounds = []
    for round_ in make_rounds(2000, chances=[1 / 3] * 3):
        second = ARMS[(ARMS.index(round_.arms[0]) + 1 + len(rounds) % 2) % 3]
        arms, best = [round_.arms[0], second], ARMS[TASTES.index(round_.features["likes"][0])]
        rewards = [float(arm == best) for arm in arms]
        rounds.append(replace(round_, arms=arms, propensities=[1 / 3, 1 / 2], rewards=rewards))
    write_log(path := tmp_path / "log.dsjson", rounds)
    workspace, lines = train_vowpal_wabbit(path, "--ccb_explore_adf"), path.read_text().split("\n")
    for round_, line in zip(rounds[:30], lines, strict=False):
        top_slot = workspace.predict(workspace.parse(line))[0]
        best, _ = max(top_slot, key=lambda pair: pair[1])
        assert best == TASTES.index(round_.features["likes"][0])


def test_vowpal_wabbit_keeps_a_pinned_arm_in_its_slot(tmp_path):
    pin = {"pinned": ["gift"], "propensities": [1.0, 0.5], "rewards": [0.0, 1.0]}
    rounds = [replace(round_, arms=["gift", *round_.arms], **pin) for round_ in make_rounds(20)]
    write_log(path := tmp_path / "log.dsjson", rounds)
    workspace = train_vowpal_wabbit(path, "--ccb_explore_adf")
    assert workspace.predict(workspace.parse(path.read_text().split("\n")[0]))[0] == [(3, 1.0)]


def test_dsjson_in_personalizers_shape(tmp_path):
    actions = [
        {"_tag": arm, "i": {"constant": 1, "id": arm}, "j": [{"spice": n}]}
        for n, arm in enumerate(["pasta", "salad"])
    ]
    line = {
        "_label_cost": -2,
        "_label_probability": 0.9,
        "_label_Action": 2,
        "Timestamp": "2026-01-01T00:00:00.1230000Z",
        "EventId": "e1",
        "a": [2, 1],
        "c": {"FromUrl": [{"time": "noon"}, {"taste": "salty"}], "_multi": actions},
        "p": [0.9, 0.1],
    }
    lines = [{"RewardValue": 1, "EventId": "e0"}, line, line | {"_skipLearn": True}]
    path = written(tmp_path, "\n".join(map(json.dumps, lines)), "log.json")
    log = load_log(path, reward_range=(0, 4))
    assert log.rounds == [
        LoggedRound(
            id="e1",
            time=1767225600123,
            features={"time": "noon", "taste": "salty"},
            eligible=["pasta", "salad"],
            arm_features={"pasta": {"spice": 0}, "salad": {"spice": 1}},
            arms=["salad"],
            propensities=[0.9],
            rewards=[0.5],
        )
    ]
    assert "Skipped 2 lines" in log.notes[0]


def test_a_table_keeps_its_features_as_live_traffic_has_them(tmp_path):
    text = (
        "Who;Shown;Stars;P;age;city;member;timestamp;spent\n"
        "7;007;5;0,25;31;Angers;yes;1767225600;12\n"
        "8;12;2;0,5;;Nantes;no;1767225601;0\n"
    )
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    columns = {"arm": "shown", "reward": "stars", "propensity": "p", "user": "who"}
    assert read_log(path, **columns, ignore=["spent"], reward_range=(1, 5)) == [
        {
            "user": "7",
            "features": {"age": 31, "city": "Angers", "member": 1},
            "arms": ["007"],
            "propensities": [0.25],
            "reward": 5,
            "reward_range": (1, 5),
        },
        {
            "user": "8",
            "features": {"city": "Nantes"},
            "arms": ["12"],
            "propensities": [0.5],
            "reward": 2,
            "reward_range": (1, 5),
        },
    ]


def test_a_table_may_hold_the_fields_of_a_context(tmp_path):
    contexts = [
        {"features": {"age": 31, "fee": 5, "at": [0.5, 2]}, "eligible": ["a", "b"]},
        {"features": {"age": 40, "at": [1.5, 3]}, "eligible": ["a", "c"]},
    ]
    lines = [json.dumps(context | {"arm": "a", "reward": 1}) for context in contexts]
    rounds = load_log(written(tmp_path, "\n".join(lines))).rounds
    for round_, context in zip(rounds, contexts, strict=True):
        assert round_.features == flatten(context["features"], FeatureRules())
        assert round_.eligible == context["eligible"]


def test_another_outcome_is_no_feature_and_the_notes_say_what_is(tmp_path):
    path = written(tmp_path, "arm,click,bought,time,age\na,1,1,am,20\nb,0,0,pm,30\n")
    log = load_log(path, LogColumns(reward="bought"))
    assert [round_.features for round_ in log.rounds] == [{"age": 20}, {"age": 30}]
    assert log.notes[1:] == ["Not used: 'click', 'time'.", "Features: 'age'."]


def test_a_table_may_come_through_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"arm,reward\na,1\n")
    os.close(writer)
    with os.fdopen(reader):
        assert read_log(f"/dev/fd/{reader}")[0]["arms"] == ["a"]


def test_open_bandit_brings_its_items_and_positions(tmp_path):
    header = ",timestamp,item_id,position,click,propensity_score\n"
    path = written(tmp_path, header + "0,2019-11-24,1,3,0,0.5\n1,2019-11-24,0,1,1,0.25\n")
    written(tmp_path, ",item_id,kind\n0,0,hat\n1,1,hat\n2,2,shoe\n", "item_context.csv")
    first, second = load_log(path).rounds
    assert (first.features["position"], second.features["position"]) == ("#3", "#1")
    assert first.eligible == ["0", "1", "2"] and first.arm_features["2"]["kind"] == "shoe"


GOOD = '{"arms": ["a"], "rewards": [1]}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("shown,reward\na,1\n", "name it with --arm.*shown, reward"),
        ("arm,reward\na,1\nb,4\n", r"line 3: '4'.*--reward-range"),
        ("arm,reward\na,1\nb,\n", "line 3.*what a miss earns"),
        ("arm,reward\na,1\n,0\n", "line 3: an empty cell in column 'arm' is no arm"),
        ("item_id,action,reward\na,view,1\n", "'action' and 'item_id'.*--arm"),
        ('{"arm": "a", "reward": 1, "eligible": ["b"]}', "line 1.*not among the eligible"),
        ("arm,reward,propensity\na,1,0.5\nb,0,0\n", "line 3.*not a probability"),
        (GOOD + '{"arms": ["a"], "rew', "line 2: not JSON"),
        (GOOD + "[1]", "line 2: expected a JSON object"),
        (GOOD + '{"arms": ["a"]}', "line 2: it has no rewards"),
        (GOOD + '{"arms": ["a"], "reward": NaN}', "line 2: reward must be a number"),
        (GOOD + '{"arms": ["a"], "rewards": [4]}', r"line 2: .*\[0, 1\].*as `reward`"),
        (GOOD + '{"arms": ["a", "b"], "rewards": [1]}', "line 2.*one entry for each"),
        (GOOD + '{"arms": ["a"], "reward": 1, "eligible": ["b"]}', "line 2.*not among the eli"),
        (GOOD + '{"arms": ["a"], "reward": 1, "propensities": [2]}', "line 2.*at most 1"),
        (GOOD + '{"arms": ["a"], "reward": 1, "features": 3}', "line 2.*features"),
        ('{"_label_cost": 0, "_labelIndex": 4, "c": {"_multi": [{}]}}', "line 1.*names none"),
    ],
)
def test_a_bad_log_is_refused_with_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=message):
        load_log(written(tmp_path, text))


@pytest.mark.parametrize("shown", [{"arms": ["a"]}, {"arm": "a"}])
def test_an_arm_offered_twice_counts_once_as_it_did_live(tmp_path, shown):
    line = json.dumps(shown | {"reward": 1, "eligible": ["b", "a", "b"]})
    assert load_log(written(tmp_path, line)).rounds[0].eligible == ["b", "a"]


def test_column_flags_are_refused_where_they_would_do_nothing(tmp_path):
    with pytest.raises(InvalidInput, match="not a plain table"):
        load_log(written(tmp_path, GOOD), LogColumns(ignore=["age"]))


def test_every_format_warm_starts_a_recommender_alike(tmp_path):
    scores = []
    for format, scale in zip(FORMATS, [(0, 1), (1, 5), (-1, 0)], strict=True):
        write_log(path := tmp_path / f"log.{format}", make_rounds(300) + AWKWARD[1:])
        recommender = Recommender("linucb", ARMS, reward_range=scale)
        assert recommender.warm_start(read_log(path, reward_range=scale)) == 301
        assert recommender.decide(features={"likes": ["art"]}, eligible=ARMS).arms == ["museum"]
        scores.append(recommender.scores(features={"likes": ["art"], "home": {"size": 0.5}}))
    with pytest.raises(InvalidInput, match="reward_range"):
        Recommender("linucb", reward_range=(0, 5)).warm_start(read_log(path))
    assert scores[0] == pytest.approx(scores[1]) and scores[0] == pytest.approx(scores[2])
