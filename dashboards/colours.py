"""One colour per policy, the same in Grafana, on the live page and in every plot."""

import math
from collections.abc import Iterable
from zlib import crc32

# Mid tones, to read on white and on black. The first four, which are the ones most often seen
# together, are from Okabe and Ito's palette for colour-blind readers.
POLICY_COLOURS = {
    "linucb": "#2f86c5",
    "sw-linucb": "#e69f00",
    "personal": "#009e73",
    "portfolio": "#cc79a7",
    "random": "#8c9196",
    "ucb": "#d55e00",
    "thompson": "#8662d6",
    "epsilon-greedy": "#56b4e9",
    "kl-ucb": "#a6761d",
    "exp3": "#d6455d",
    "sw-ucb": "#94a820",
    "lin-thompson": "#5867dd",
    "hybrid-linucb": "#17b3c1",
    "tsrc": "#b5559c",
    "neural": "#5d8a66",
    "collaborative": "#c257d9",
    "popular": "#9c6644",
    "click-rate": "#f0705a",
    "newest": "#b5a400",
}
_SPARE = ("#e0607e", "#7a6ff0", "#1fa8a0", "#c7772b", "#7aa33a", "#b463d4", "#5b8fa8", "#b09a2e")
_DISTINCT = 70.0  # the distance in red, green and blue at which two thin lines can be told apart


def colour(label: str) -> str:
    """Return a policy's colour. A label that is not a bare policy name takes a spare one.

    >>> colour("personal")
    '#009e73'
    """
    return POLICY_COLOURS.get(label) or _SPARE[crc32(label.encode()) % len(_SPARE)]


def colours(labels: Iterable[str]) -> dict[str, str]:
    """Colour policies that are shown together. A spare colour gives way if another is like it."""
    labels = list(labels)
    chosen = {label: POLICY_COLOURS[label] for label in labels if label in POLICY_COLOURS}

    def clearance(candidate: str) -> float:
        distances = (math.dist(_rgb(candidate), _rgb(taken)) for taken in chosen.values())
        return min([_DISTINCT, *distances])

    for label in labels:
        if label not in chosen:
            chosen[label] = max((colour(label), *_SPARE, *POLICY_COLOURS.values()), key=clearance)
    return {label: chosen[label] for label in labels}


def _rgb(code: str) -> bytes:
    return bytes.fromhex(code[1:])
