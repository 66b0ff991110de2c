"""What `personal` keeps for one user and one arm, and how much of it the shared model may learn."""

import math

from evenhand.bandits.numeric.jit import helper
from evenhand.bandits.numeric.layout import Floats
from evenhand.bandits.policies.components.fading import catch_up

# n and D, which fade with the user's visits, and D in the rewards' unit; the plain record, which is
# only ever shown; the arm's level when the others were written; and the surprise and the weight
# that the shared model has had from this record. Their order is part of the stored format.
EVIDENCE, SURPRISE, PLAYS, REWARD, LEVEL, TAUGHT, WEIGHT = range(7)
RECORD_SIZE = 7

_SET_ASIDE = -1.0  # in place of a WEIGHT
_STANDARD_DEVIATIONS = 3.0


@helper
def follow_level(record: Floats, level: float) -> None:
    """Forget as much as the shared model has forgotten of the arm."""
    if record[LEVEL] < level:
        kept = catch_up(record, LEVEL, level)
        record[EVIDENCE] *= kept
        record[SURPRISE] *= kept
        record[TAUGHT] *= kept
        record[WEIGHT] = max(0.0, record[WEIGHT]) * kept


@helper
def play_weight(record: Floats, trust: float) -> float:
    """n plays by one user are worth n(κ + 1)/(κ + n) independent ones; this is the next step."""
    total = trust + record[EVIDENCE]
    return float(trust * (trust + 1) / (total * (total + 1)))


@helper
def is_set_aside(record: Floats, noise: float) -> bool:
    """Say whether a record is ignored. That ends once D is no more than this noise explains."""
    if record[WEIGHT] == _SET_ASIDE and record[SURPRISE] ** 2 <= noise * record[EVIDENCE]:
        record[WEIGHT] = 0.0
    return bool(record[WEIGHT] == _SET_ASIDE)


@helper
def influence_limit(record: Floats, trust: float, noise: float, largest: float) -> float:
    """Return the most surprise that one user may teach: two top rewards, and what luck explains."""
    two_plays = 1 + trust / (trust + 2)
    return two_plays * largest + _STANDARD_DEVIATIONS * math.sqrt(noise * record[WEIGHT])


@helper
def set_aside(record: Floats) -> float:
    """Stop learning from a record, and return the surprise that it has taught."""
    taught = float(record[TAUGHT])
    record[TAUGHT], record[WEIGHT] = 0.0, _SET_ASIDE
    return taught
