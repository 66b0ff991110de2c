"""What a starting worker asks of the catalogue. What callers put there never stops the start."""

import logging
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange, CatalogueSizes
from evenhand.bandits.errors import InvalidInput, StateMismatch
from evenhand.bandits.state.memory_limit import MemoryLimit
from evenhand.streams.settings import Settings
from evenhand.streams.state.manifest import Manifest
from evenhand.streams.state.worker_limits import memory_limits

log = logging.getLogger(__name__)

_FORMAT_1_OVERSHOOT = 1.25  # of model_memory, past which a worker of that format stopped


def first_change(
    catalogue: Catalogue,
    settings: Settings,
    check: Callable[[Catalogue, CatalogueChange], CatalogueChange],
) -> CatalogueChange:
    """Return the change that puts the catalogue under these settings."""
    if catalogue.columns.limit != settings.max_columns and catalogue.columns.width() > 1:
        raise StateMismatch(
            f"columns were given out with max_columns = {catalogue.columns.limit}, not "
            f"{settings.max_columns}; restore it, use a new --name, or run `evenhand reset`"
        )
    listed = list(settings.arms) or None
    change = CatalogueChange(settings.max_columns, listed=listed, closed=settings.closed_catalogue)
    change.max_arms = settings.max_arms
    try:
        return check(catalogue, change)
    except InvalidInput as error:
        check(Catalogue(), change)  # the settings themselves may be at fault
        known = {*catalogue.arms.row_of, *catalogue.listed}
        new = [arm for arm in settings.arms if arm not in known]
        log.warning("leaving out %d of `arms`, such as %r: %s", len(new), new[0], error)
        listed = [arm for arm in settings.arms if arm in known]
        return check(catalogue, replace(change, listed=listed or None))


def sizes_before_overflow(
    changes: Sequence[CatalogueChange],
    manifests: Sequence[Manifest],
    limit: MemoryLimit,
    partitions: int,
) -> CatalogueSizes | None:
    """Return the sizes to go back to, if the catalogue has outgrown every worker.

    Workers of format 1 could write changes that fitted one by one and not together. They stopped
    on reading the change that was too much, so nothing was decided or learned with it.
    """
    if not manifests or any(change.within for change in changes):
        return None
    limits, catalogue = [limit, *memory_limits(manifests, partitions)], Catalogue()
    in_use = max(manifest.progress.catalogue for manifest in manifests)
    for offset, change in enumerate(changes):
        sizes = catalogue.sizes(change)
        if offset >= in_use and all(
            each.needed(sizes) > _FORMAT_1_OVERSHOOT * each.mib for each in limits
        ):
            log.warning(
                "setting aside the arms and columns that were added from offset %d of the "
                "catalogue on: %s",
                offset,
                limit.refusal(sizes),
            )
            return catalogue.sizes()
        catalogue.apply(change)
    return None
