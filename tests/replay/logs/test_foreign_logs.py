"""Logs that others wrote: DSJSON as it is found, and Vowpal Wabbit's text."""

import gzip
import json

import pytest
import vowpalwabbit

from evenhand import InvalidInput, Recommender, read_log
from evenhand.experiments.evaluation.usable_log import UsableLog
from evenhand.replay.logs import LoggedRound, load_log, load_shown, open_log

CHECKPOINT = '[{"PartitionId":"0","Offset":"1024"}]'
SINGLE = """\
2:0.5:0.25 | a b
1 3:0:0.5 'e2 |user:2 age:3 city=Angers age |page kind:news 7:-1.5e-1
3:1:1 e3|user a:0
| never shown
"""
MULTI = """\
shared 'e1 |user age:31
|item id=boots price:0.5
0:-1:0.75 |item id=tote

shared |user age:2
1:0:0.25 |item id=tote
|item id=boots price:0.5

|item id=boots price:0.5
|item id=tote
"""


@pytest.fixture
def written(tmp_path):
    def write(*lines, name="log", save=str.encode):
        text = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in lines)
        (path := tmp_path / name).write_bytes(save(text))
        return path

    return write


def dsjson(actions, index=0, context=None, **fields):
    label = {"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": index}
    return label | {"c": (context or {}) | {"_multi": actions}} | fields


def test_an_action_with_no_id_keeps_its_name_when_the_order_changes(written):
    boots, tote = {"i": {"kind": "boots", "size": 2}}, {"_text": "a tote"}
    same_boots = {"i": {"size": 2.0, "kind": "boots"}}
    log = load_log(written(dsjson([boots, tote]), dsjson([tote, same_boots], 1)))
    assert [round_.arms for round_ in log.rounds] == [["i.kind=boots i.size:2"]] * 2
    assert log.rounds[1].eligible[0] == "_text=a _text=tote"
    assert "without an id" in log.notes[0] and "2 arms" in log.notes[0]


def test_actions_with_no_id_never_merge(written):
    long = [{"text": "x" * 300 + end} for end in "ab"]
    actions = [{"a": 1}, {"a": 1}, {}, {"_tag": 0}, {"big": 1e9}, *long]
    [round_] = load_log(written(dsjson(actions))).rounds
    assert round_.eligible[:4] == ["a", "a #2", "3", "0"] and len(round_.eligible) == 7


@pytest.mark.parametrize("save", [str.encode, lambda text: text.encode("utf-16")])
def test_checkpoint_lines_are_passed_over(written, save):
    line = dsjson([{"_tag": "a"}])
    log = load_log(written(CHECKPOINT, line, CHECKPOINT, line, CHECKPOINT, save=save))
    assert log.places == [2, 4]
    with pytest.raises(InvalidInput, match="line 2: expected a JSON object"):
        load_log(written({"arms": ["a"], "reward": 1}, CHECKPOINT, save=save))


def test_no_key_that_starts_with_an_underscore_is_a_feature(written):
    context = {"u": {"x": 1, "_id": 7, "in": [{"_a": 1, "b": 2}]}, "FromUrl": [{"_q": 1, "r": 1}]}
    [round_] = load_log(written(dsjson([{"_tag": "a", "j": [{"_z": 1}]}], 0, context))).rounds
    assert (round_.features, round_.arm_features) == ({"u": {"x": 1, "in": [{"b": 2}]}, "r": 1}, {})


def test_pdrop_gives_the_weight_that_vowpal_wabbit_gives(written):
    line = dsjson([{"_tag": "a", "x": 1}], a=[1], p=[0.5], pdrop=0.75)
    shared, _ = vowpalwabbit.Workspace("--cb_adf --dsjson --quiet").parse(json.dumps(line))[:2]
    assert load_log(written(line)).rounds[0].weight == shared.get_label().weight == 4
    with pytest.raises(InvalidInput, match="line 1: pdrop"):
        load_log(written(line | {"pdrop": 1}))


def test_a_round_on_each_line(written):
    log = load_log(written(SINGLE))
    features = {"user.age": 8, "user.city=Angers": 2, "page.kind=news": 1, "page.7": -0.15}
    assert log.rounds[:2] == [
        LoggedRound(features={"a": 1, "b": 1}, arms=["2"], propensities=[0.25], rewards=[0.5]),
        LoggedRound(
            id="e2",
            features=features,
            eligible=["1", "3"],
            arms=["3"],
            propensities=[0.5],
            rewards=[1],
        ),
    ]
    assert "Skipped 1 " in log.notes[0] and "1 minus the cost" in log.notes[1]
    assert Recommender("linucb").warm_start(read_log(log.path)) == 3


def test_a_line_for_each_action(written):
    log = load_log(written(MULTI))
    assert [(r.id, r.features, r.eligible, r.arms, r.rewards) for r in log.rounds] == [
        ("e1", {"user.age": 31}, ["boots", "tote"], ["tote"], [1]),
        (None, {"user.age": 2}, ["tote", "boots"], ["tote"], [0]),
    ]
    assert log.places == [1, 5] and log.rounds[0].arm_features["boots"]["item.price"] == 0.5


@pytest.mark.parametrize(
    ("text", "arms"),
    [
        ("0:0:0.5 | x\n| y z:2\n\n| y z:2\n0:0:0.5 | x", ["x", "y z:2"]),
        ("0:0:0.5 'a | x\n'b | x", ["a", "b"]),
        ("0:0:0.5 'event | x\n| y", ["x", "y"]),
        ("shared | u\n0:0:0.5 | x\n| y\nshared | v\n| y\n0:0:0.5 | x", ["x", "y"]),
    ],
)
def test_how_the_actions_of_text_are_named(written, text, arms):
    rounds = load_log(written(text)).rounds
    assert rounds[0].eligible == arms and {round_.arms[0] for round_ in rounds} == {arms[0]}


@pytest.mark.parametrize(("options", "text"), [("--cb 3", SINGLE), ("--cb_adf", MULTI)])
def test_vowpal_wabbit_reads_the_same_labels_and_values(written, options, text):
    workspace = vowpalwabbit.Workspace(f"{options} --quiet --noconstant")
    is_adf = "adf" in options
    rounds = load_log(written(text), reward_range=(-1, 1)).rounds
    for ours, lines in zip(rounds, text.split("\n\n" if is_adf else "\n"), strict=False):
        parsed = workspace.parse(lines)
        context, *actions = parsed if is_adf else (parsed, parsed)
        [(place, label)] = [
            (place, label)
            for place, action in enumerate(actions)
            for label in action.get_label().costs
            if label.probability > 0
        ]
        assert ours.arms == [ours.eligible[place] if is_adf else str(label.action)]
        assert (ours.propensities, ours.rewards) == ([label.probability], [(1 - label.cost) / 2])
        total = sum(value for _, value in context.iter_features())
        assert sum(ours.features.values()) == pytest.approx(total)


@pytest.mark.parametrize("text", [SINGLE, MULTI])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", " \r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
    ],
)
def test_text_reads_alike_however_it_was_saved_or_named(written, text, save):
    expected = load_log(written(text)).rounds
    assert load_log(written(text, name="log.xz", save=save)).rounds == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1:2:0.4 | a", "line 1: .*minus the cost.*--reward-range"),
        ("1:0:0.4 | a\n1:0:0.4 a", "line 2: .*no `|`"),
        ("1:0:0.4 | a\n1:x:0.4 | a", "line 2: a label is action:cost:probability"),
        ("1:0:0.4 | a\n1:0:4 | a", "line 2: a propensity"),
        ("1:0:0.4 | a\n1:0 2:1 | a", "line 2: 2 actions have a cost"),
        ("ccb shared | a\nccb action | b", "line 1: of lists, only DSJSON"),
    ],
)
def test_bad_text_is_refused_with_its_line(written, text, message):
    with pytest.raises(InvalidInput, match=message):
        load_log(written(text))


def test_a_table_with_bars_is_still_a_table(written):
    log = load_log(written("time|arm|reward", "12:30|a|1", "12:31:0|b|0"))
    assert [round_.arms for round_ in log.rounds] == [["a"], ["b"]]


def test_arms_that_differ_only_in_case_or_spaces_are_flagged(written):
    table = written("arm,reward,propensity", "Boots,1,0.5", "boots ,0,0.5", name="table")
    rounds = [{"arms": [arm], "reward": 1, "propensities": [0.5]} for arm in ("Boots", "boots ")]
    for path in (table, written(*rounds)):
        for notes in (load_shown(path).notes, UsableLog(open_log(path)).notes):
            assert "differ only in case or spaces" in notes[-1] and "'Boots' and" in notes[-1]


@pytest.mark.parametrize(
    "line",
    [
        dsjson([{"brand": {"id": "nike"}, "kind": kind} for kind in ("boots", "tote")]),
        "0:-1:0.5 |brand id=nike |item boots\n|brand id=nike |item tote",
    ],
)
def test_actions_that_share_the_id_of_something_else_are_refused(written, line):
    with pytest.raises(InvalidInput, match="line 1: two different actions have the id 'nike'"):
        load_log(written(line))


@pytest.mark.parametrize(
    ("text", "arms"),
    [
        ("2:-1:0.5 | a\n\n| b\n\n3:0:0.5 | c", ["2", "3"]),
        ("1 2:-1:0.5 | a\n1 2 | b", ["2"]),
        ("boots|item a\n0:-1:0.5 tote|item b", ["tote"]),
    ],
)
def test_the_two_forms_of_text_are_told_apart_without_a_shared_line(written, text, arms):
    assert [round_.arms[0] for round_ in load_log(written(text)).rounds] == arms


def test_a_guess_at_the_encoding_is_noted(written):
    line = '{"arms": ["café"], "reward": 1}'
    log = load_log(written(line, line, save=lambda text: text.encode("cp1252")))
    assert "not UTF-8" in log.notes[0] and "'café'" in log.notes[0]


def test_a_header_is_not_doubted_for_flags_that_repeat_their_names(written):
    log = load_log(written("arm,reward,vip,new,app", "a,1,vip,,app", "b,0,,new,"))
    assert log.rounds[1].features == {"new": "new"}
