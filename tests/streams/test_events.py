"""Whether an event is valid depends on its bytes alone, not on who reads it."""

import pytest

from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import (
    DecisionEvent,
    decode_context,
    decode_decision,
    decode_feedback,
    encode,
    reward_of,
)

# The @ of each is two levels down.
PLACES = [
    '{"id": 1, "features": {"ignored": @}}',
    '{"id": 1, "eligible": [@]}',
    '{"id": 1, "unknown": [@]}',
    '{"id": 1, "features": {"twice": @, "twice": 1}}',
]


def nested(depth):
    return "[" * depth + "]" * depth


def from_deep_stack(frames, function, *arguments):
    return from_deep_stack(frames - 1, function, *arguments) if frames else function(*arguments)


@pytest.mark.parametrize("frames", [0, 600])
@pytest.mark.parametrize("place", PLACES)
def test_the_deepest_context_can_be_echoed_and_read_again(place, frames):
    def round_trip():
        context = decode_context(place.replace("@", nested(198)).encode())
        features = context.features or {}
        decision = DecisionEvent("1", None, "p", ("a",), (1.0,), 0, features, 0, context.eligible)
        assert decode_decision(encode(decision)) == decision

    from_deep_stack(frames, round_trip)


@pytest.mark.parametrize("frames", [0, 600])
@pytest.mark.parametrize("depth", [199, 700, 100_000])
@pytest.mark.parametrize("place", PLACES)
def test_a_deeper_one_is_refused_by_every_reader(place, depth, frames):
    with pytest.raises(InvalidInput, match="nested more than 200 deep") as refusal:
        from_deep_stack(frames, decode_context, place.replace("@", nested(depth)).encode())
    assert refusal.value.field == "json"


@pytest.mark.parametrize(
    "meta",
    [
        nested(8),
        f'[{nested(7)}, 1e999, {"9" * 5000}, "{"[" * 300}\\"{"{" * 300}", {"[], " * 300}1]',
    ],
    ids=["eight deep", "huge numbers and quoted brackets"],
)
def test_meta_is_echoed_as_it_came(meta):
    assert bytes(decode_context(f'{{"id": 1, "meta": {meta}}}'.encode()).meta) == meta.encode()


@pytest.mark.parametrize("meta", [nested(9), f'{{"twice": {nested(8)}, "twice": 1}}'])
def test_meta_stops_at_eight_deep(meta):
    with pytest.raises(InvalidInput, match="meta is nested more than 8 deep"):
        decode_context(f'{{"id": 1, "meta": {meta}}}'.encode())


def test_an_event_cut_short_among_escaped_quotes_is_named_as_such():
    with pytest.raises(InvalidInput, match="truncated"):
        decode_context(b'{"id": 1, "meta": [' + b"[]," * 300 + b'"' + b'\\"' * 125_000)


def test_the_field_that_holds_a_nan_is_the_one_named():
    with pytest.raises(InvalidInput, match="features holds NaN"):
        decode_context(rb'{"id": "\u0000", "user": "NaN", "features": {"x": [NaN]}}')


def test_unknown_fields_are_accepted_and_a_few_short_names_are_reported():
    unknown = []
    assert decode_context(b'{"id": 1, "slots": 2}', unknown).slots == 2
    assert decode_feedback(b'{"id": 1, "reward": 1, "evnt": 1e999}', unknown).reward == 1
    assert unknown == ["evnt"]
    crowded = {"x" * 1000: 1, "id": 1} | {f"own{n}": n for n in range(1000)}
    assert decode_context(encode(crowded), unknown).id == "1"
    assert unknown == ["evnt", "x" * 64, *(f"own{n}" for n in range(7))]


@pytest.mark.parametrize(
    "reward",
    [
        {"reward": 1, "event": {"page": "home"}, "arm": ["control"]},
        {"rewards": {"a": 1}, "event": 0.5, "arm": "control"},
    ],
)
def test_a_callers_own_event_and_arm_do_not_spoil_a_whole_reward(reward):
    feedback = decode_feedback(encode({"id": 1} | reward))
    assert reward_of(feedback, {}) == (reward.get("rewards", 1), "")


def test_an_unknown_field_does_not_hide_a_real_mistake():
    with pytest.raises(InvalidInput, match="slots") as refusal:
        decode_context(b'{"own": 1, "id": 1, "slots": "two"}', [])
    assert refusal.value.field == "slots"


def test_a_logged_round_names_each_policy_once():
    logged = {"log": "", "row": 0, "arms": ["a"], "policies": ["q", "p"] * 1000}
    feedback = decode_feedback(encode({"id": 1, "type": "logged", "reward": 1, "logged": logged}))
    assert feedback.logged.policies == ["q", "p"]
