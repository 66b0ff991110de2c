"""Vowpal Wabbit's text format, with contextual bandit labels: `action:cost:probability`.

For `--cb` a round is one line. For `--cb_adf` it is a `shared` line, if any, and then a line for
each action, of which the one shown has the label. A cost is minus the reward.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.replay.logs.dsjson import ActionNames, from_cost
from evenhand.replay.logs.logged_round import UNIT, LoggedRound, Range

Example = list[str]  # the lines of one round

_LINES_SAMPLED = 10_000
_COSTS_TO_ONE: Range = (-1.0, 0.0)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL = re.compile(rf"(\d+)(?::({_NUMBER})(?::({_NUMBER}))?)?")
_LABELLED = re.compile(rf"\s*(?:\d+\s+)*(\d+):({_NUMBER})(?::{_NUMBER})?(?:\s[^|]*)?\|")
_SHARED = re.compile(r"\s*(?:(?:ccb|slates)\s+)?shared(?:\s[^|]*)?\|")
_UNLABELLED = re.compile(r"\s*(?:\d+\s+)*(?:'[^\s|]*\s*)?\|")
_TAGGED_AND_LABELLED = re.compile(rf"\s*\d+:{_NUMBER}:(?:0?\.\d+|1|1\.0+)\s+[^\s|]+\|")
_SEVERAL_ACTIONS = re.compile(r"\s*\d+(?::[^\s|]*)?\s+\d+[\s:]")


class _Label(NamedTuple):
    action: str
    cost: float | None
    probability: float | None


class _TextLine(NamedTuple):
    labels: list[_Label]
    tag: str | None
    features: dict[str, float]


def is_vw_text(lines: Iterable[str]) -> bool:
    """A table whose columns are separated by `|` starts with a header, or has no labels."""
    sample = islice(filter(str.strip, lines), _LINES_SAMPLED)
    first = next(sample, "")
    if _SHARED.match(first) or _LABELLED.match(first):
        return True
    # An action's bare tag looks like a header, so then it takes a whole label to tell.
    label = _LABELLED if _UNLABELLED.match(first) else _TAGGED_AND_LABELLED
    return "|" in first and any(map(label.match, sample))


def is_multiline(lines: Iterable[str]) -> bool:
    """Tell `--cb_adf`, in which at most one of the lines between two gaps has a label."""
    has_choice = False
    for _, group in examples(islice(lines, _LINES_SAMPLED), multiline=True):
        if _SHARED.match(group[0]):
            return True
        labels = sum(bool(_LABELLED.match(line)) for line in group)
        if labels > 1 or any(map(_SEVERAL_ACTIONS.match, group)):
            return False
        has_unlabelled = any("|" in line and ":" not in line.partition("|")[0] for line in group)
        has_choice = has_choice or (labels == 1 and has_unlabelled)
    return has_choice


def examples(lines: Iterable[str], multiline: bool) -> Iterator[tuple[int, Example]]:
    """Yield each round's lines, with the number of the first."""
    for is_filled, run in groupby(enumerate(lines, 1), lambda each: bool(each[1].strip())):
        start = 0
        group: Example = []
        for number, line in run if is_filled else ():
            if group and (not multiline or _SHARED.match(line)):
                yield start, group
                group = []
            start = start if group else number
            group.append(line)
        if group:
            yield start, group


def cost_scale(lines: Iterable[str], given: Range) -> tuple[Range, list[str]]:
    """Costs are often 0 for a hit and 1 for a miss, which no reward in [0, 1] could explain."""
    costs = (float(found[2]) for line in lines if (found := _LABELLED.match(line)))
    if given == UNIT and next(filter(None, costs), 0) > 0:
        return _COSTS_TO_ONE, ["The costs are positive, so each reward is 1 minus the cost."]
    return given, []


def from_line(example: Example, reward_range: Range) -> LoggedRound | None:
    """Return None for a line with no cost. One that lists several actions offered only those."""
    labels, tag, features = _parse(example[0])
    if (shown := _shown([labels])) is None:
        return None
    label = shown[1]
    assert label.cost is not None
    return LoggedRound(
        id=None if tag is None else as_id(tag, "the tag"),
        features=features,
        eligible=[each.action for each in labels] if len(labels) > 1 else None,
        arms=[label.action],
        propensities=[label.probability],
        rewards=[from_cost(label.cost, reward_range)],
    )


def from_lines(example: Example, reward_range: Range, names: ActionNames) -> LoggedRound | None:
    """The label's place says which action was shown, and its number says nothing."""
    has_shared = bool(_SHARED.match(example[0]))
    if has_shared and not example[0].lstrip().startswith("shared"):
        raise InvalidInput("of lists, only DSJSON is read, and not the text of --ccb or --slates")
    shared = _parse(example[0].replace("shared", "", 1)) if has_shared else _TextLine([], None, {})
    actions = [*map(_parse_action, example[has_shared:])]
    if (shown := _shown([action.labels for action in actions])) is None:
        return None
    index, label = shown
    assert label.cost is not None
    tags = [action.tag for action in actions]
    are_ids = None not in tags and len(set(tags)) == len(tags)  # or else they name the event
    ids = tags if are_ids else [_id_feature(action.features) for action in actions]
    arms = names.of(ids, [action.features for action in actions])
    described = zip(arms, actions, strict=True)
    return LoggedRound(
        id=None if shared.tag is None else as_id(shared.tag, "the tag"),
        features=shared.features,
        eligible=arms,
        arm_features={arm: action.features for arm, action in described if action.features},
        arms=[arms[index]],
        propensities=[label.probability],
        rewards=[from_cost(label.cost, reward_range)],
    )


def _shown(lines: Sequence[list[_Label]]) -> tuple[int, _Label] | None:
    found = [
        (n, each) for n, labels in enumerate(lines) for each in labels if each.cost is not None
    ]
    if len(found) > 1:
        raise InvalidInput(
            f"{len(found)} actions have a cost, but a round shows one; with a line for each "
            "action, put an empty line after each round"
        )
    return found[0] if found else None


def _id_feature(features: dict[str, Any]) -> str | None:
    pairs = (name.partition("=") for name in features)
    return next((id for name, _, id in pairs if id and name.rpartition(".")[2] == "id"), None)


def _parse(line: str) -> _TextLine:
    head, *namespaces = line.split("|")
    if not namespaces:
        raise InvalidInput(f"{line.strip()!r:.60} has no `|` before its features")
    words, tag = head.split(), None
    # A last word is a tag if it touches the bar. A label that does is still meant as a label.
    if words and (words[-1][0] == "'" or not (head[-1].isspace() or _is_cost(words[-1]))):
        tag = words.pop().removeprefix("'") or None
    features: dict[str, float] = {}
    for namespace in namespaces:
        _add_features(namespace, features)
    return _TextLine([*map(_label, words)], tag, features)


_parse_action = lru_cache(4096)(_parse)  # most rounds repeat the lines of the one before


def _is_cost(word: str) -> bool:
    return ":" in word and bool(_LABEL.fullmatch(word))


def _label(word: str) -> _Label:
    if not (found := _LABEL.fullmatch(word)):
        raise InvalidInput(f"a label is action:cost:probability, not {word!r:.60}")
    cost, probability = (None if part is None else float(part) for part in found.groups()[1:])
    return _Label(found[1].lstrip("0") or "0", cost, probability)


def _add_features(namespace: str, features: dict[str, float]) -> None:
    words, prefix, scale, unnamed = namespace.split(), "", 1.0, 0
    if words and not namespace[0].isspace():
        name, scale = _feature(words.pop(0))
        prefix = f"{name}." * bool(name)
    for word in words:
        name, value = _feature(word)
        if not name:  # as in `:0.5 :0.25`, which go by their places
            name, unnamed = f"[{unnamed}]", unnamed + 1
        if value == value:
            features[prefix + name] = features.get(prefix + name, 0.0) + scale * value


def _feature(word: str) -> tuple[str, float]:
    """Read `name`, `name:number` or `name:text`."""
    name, _, value = word.partition(":")
    try:
        if "_" not in value:  # Python would take 1_0 for a number
            return name, float(value or 1)
    except ValueError:
        pass
    return f"{name}={value}", 1.0
