"""Finding the arms of interactions, and learning them where no other process is involved."""

import logging
from collections.abc import Sequence

import numpy as np

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.factors import fit_factors
from evenhand.bandits.inputs.interactions import Interactions
from evenhand.bandits.policies.base import NO_ARM
from evenhand.bandits.state.partition import Partition

log = logging.getLogger(__name__)


def arms_to_add(catalogue: Catalogue, arms: Sequence[str]) -> list[str]:
    """Return those of the arms that their interactions should add to the catalogue.

    Old orders name items that are no longer sold. So an owner who adds arms decides which there
    are, and only a catalogue that requests alone have filled takes new ones from interactions.
    """
    table = catalogue.arms
    if catalogue.closed or len(table.implicit) < len(table.row_of):
        return []
    return [arm for arm in arms if arm not in table.row_of and arm not in table.tombstones]


def learn_interactions(partition: Partition, history: Interactions) -> int:
    """Return how many were new. A refusal changes nothing."""
    registry, row_of = partition.registry, partition.registry.catalogue.arms.row_of
    change = fit_factors(history)
    change.arms = arms_to_add(registry.catalogue, history.arms)
    if change != CatalogueChange():
        held = [row_of[arm] for arm in history.arms if arm in row_of]
        registry.apply([registry.check(change, held)])
    rows = np.array([row_of.get(arm, NO_ARM) for arm in history.arms], np.int64)[history.arm_codes]
    is_held = rows != NO_ARM
    if len(rows) > 1 and not is_held.all():
        example = history.arms[history.arm_codes[np.argmin(is_held)]]
        problem = "skipped %d of %d interactions, with arms that the catalogue lacks, such as %r"
        log.warning(problem, np.count_nonzero(~is_held), len(rows), example)
    users = [history.users[code] for code in history.user_codes[is_held].tolist()]
    return partition.observe(users, rows[is_held])
