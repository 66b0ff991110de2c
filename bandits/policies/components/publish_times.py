"""When each arm was published, where kernels can read it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenhand.bandits.numeric.jit import compiled
from evenhand.bandits.numeric.layout import ARMS, Floats, Ints, derived

if TYPE_CHECKING:  # or each edit of the catalogue would compile the kernels anew
    from evenhand.bandits.catalogue.catalogue import Catalogue


@compiled
class PublishTimes(NamedTuple):
    published: Floats  # in Unix seconds, or minus infinity for an arm that was given no time

    def rebuild(self, totals: "PublishTimes", arms: Ints, catalogue: "Catalogue") -> None:
        published, _ = catalogue.arms.lifetimes()
        held = arms[arms < len(published)]
        self.published[arms] = -np.inf
        self.published[held] = published[held]


def publish_times() -> PublishTimes:
    return PublishTimes(derived(ARMS))
