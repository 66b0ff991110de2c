"""Inputs for the fuzz tests: sound samples, changed in their values or in their bytes.

Every parser must give a result that can be used, or raise InvalidInput. The suite runs a few
seeded examples of each. `TEST_FUZZ_SCALE=50 pytest tests/fuzz` runs 50 times as many, unseeded.
"""

import json
import os
from copy import deepcopy

from hypothesis import HealthCheck, reject, settings
from hypothesis import strategies as st

from evenhand.bandits.errors import InvalidInput

SCALE = int(os.environ.get("TEST_FUZZ_SCALE", 1))


def examples(count):
    return settings(
        max_examples=count * SCALE,
        derandomize=SCALE == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def unless_refused(parse, *arguments, **options):
    """Return the result, or None if the input was refused with a message that can be shown."""
    try:
        return parse(*arguments, **options)
    except InvalidInput as error:
        assert str(error) and error.field.encode()
        return None


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


_EDGES = [
    *(0, 1, -1, 2, 7, 256, 10**6, 2**31, 2**63, -(2**63) - 1, 10**400),
    *(0.5, -0.0, 5e-324, 1e308, float("inf"), float("nan")),
    *(
        "",
        " ",
        "a",
        "b",
        "7",
        "007",
        "1.5",
        "1,234",
        "NaN",
        "true",
        "\0",
        "\udce9",
        "😀",
        "x" * 257,
    ),
    *("*", "^a$", " ^a$ ", "{}", "[" * 2000, "2026-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59"),
    *(None, True, False, [], {}, [[]], [None], [1, 2], ["a", "a"], nested(9), nested(190)),
]
scalars = st.sampled_from(_EDGES) | st.integers() | st.floats() | st.text(max_size=8)
names = st.sampled_from([edge for edge in _EDGES if isinstance(edge, str)]) | st.text(max_size=4)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)


def _places(value, depth=0):
    if isinstance(value, dict | list) and depth < 10:
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key], depth + 1)


@st.composite
def altered(draw, sample, replacements=values):
    """The sample, with a few values replaced, removed, renamed or copied from elsewhere in it."""
    sample = deepcopy(sample)
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(sample))):
            reject()
        place = st.integers(0, len(places) - 1).map(places.__getitem__)
        holder, key = draw(place)
        match draw(st.sampled_from(["replace", "replace", "remove", "rename", "copy"])):
            case "replace":
                holder[key] = deepcopy(draw(replacements))
            case "rename" if isinstance(holder, dict):
                holder[draw(names)] = holder.pop(key)
            case "copy":
                source, name = draw(place)
                holder[key] = deepcopy(source[name])
            case _:
                del holder[key]
    return sample


_INSERTS = [
    *(bytes([byte]) for byte in b'\0\n\r\t ",;|:=\\[]{}.-09e\x1f\xff'),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"1e999", b"null", b"9" * 5000, b"[" * 2000),
]


@st.composite
def damaged(draw, sample):
    """The bytes, with a few runs overwritten, inserted, removed or repeated."""
    data = bytearray(sample)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        run = slice(start, start + draw(st.sampled_from([0, 1, 2, 10, len(data)])))
        new = draw(st.sampled_from([b"", bytes(data[run]) * 2, *_INSERTS]) | st.binary(max_size=4))
        data[slice(start, start + len(new)) if draw(st.booleans()) else run] = new
    return bytes(data)


def as_json(value):
    return json.dumps(value).encode()


def json_like(sample):
    """The sample as JSON, changed in either way."""
    return altered(sample).map(as_json) | damaged(as_json(sample))
