"""Finding the arms of interactions, and learning them where no other process is involved."""

import logging

import numpy as np

from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.factors import fit_factors
from evenhand.bandits.inputs.interactions import Interactions
from evenhand.bandits.policies.base import NO_ARM
from evenhand.bandits.state.partition import Partition

log = logging.getLogger(__name__)


def learn_interactions(partition: Partition, history: Interactions) -> int:
    """Return how many were new. A refusal changes nothing."""
    registry, row_of = partition.registry, partition.registry.catalogue.arms.row_of
    change = fit_factors(history)
    change.arms = registry.catalogue.arms_to_add(history.arms)
    held = [row_of[arm] for arm in history.arms if arm in row_of]
    # A history of other arms altogether would replace the factors with none.
    if (held or change.arms) and change != CatalogueChange():
        registry.apply([registry.check(change, held)])
    rows = np.array([row_of.get(arm, NO_ARM) for arm in history.arms], np.int64)[history.arm_codes]
    is_held = rows != NO_ARM
    if len(rows) > 1 and not is_held.all():
        example = history.arms[history.arm_codes[np.argmin(is_held)]]
        problem = "skipped %d of %d interactions, with arms that the catalogue lacks, such as %r"
        log.warning(problem, np.count_nonzero(~is_held), len(rows), example)
    # A user's records form a linked list, which is ten times as quick to walk if they lie together.
    order = np.flatnonzero(is_held)[np.argsort(history.user_codes[is_held], kind="stable")]
    users = [history.users[code] for code in history.user_codes[order].tolist()]
    return partition.observe(users, rows[order])
