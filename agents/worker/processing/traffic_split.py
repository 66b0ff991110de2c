"""Which policy serves a user, when several share a name."""

import math
from collections.abc import Mapping

import xxhash


def pick_policy(user: bytes, weights: Mapping[str, float]) -> str:
    """Split users by weighted rendezvous hashing: a new policy moves only the users it takes."""

    def score(label: str) -> float:
        draw = (xxhash.xxh3_64_intdigest(label.encode() + b"\0" + user) >> 12) + 0.5
        return -weights[label] / math.log(draw / 2**52)

    return max(weights, key=score)
