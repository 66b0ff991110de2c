"""Which users took which arms unprompted, found afresh and set against the state.

An interaction does not say which version of the catalogue its worker had. So it is held against
the state only if it was not rejected, and if no other arm has had its arm's id.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from evenhand.operations.audit.catalogue_history import SnapshotArms
from evenhand.operations.stored_state import StoredState


def interaction_differences(
    logged: Mapping[Any, Mapping[str, int | None]],
    arms: SnapshotArms,
    stored: StoredState,
    labels: Iterable[str],
    loaded: Container[tuple[str | None, int]],
) -> Iterator[str]:
    """`logged` is a `ReferenceJoin`'s. A model that was loaded may have brought the `loaded`."""
    held = stored.interactions(labels)
    for user, own in logged.items():
        for arm, offset in own.items():
            if (row := arms.row_of(arm)) is None:
                continue
            if (user, row) in held:
                held.remove((user, row))
            elif offset is not None and arms.is_only_one(arm):
                yield f"{user!r} took {arm!r} at offset {offset}, which the state does not know"
    for user, row in sorted(held, key=repr):
        if (user, row) not in loaded:
            name = arms.ids[row] if 0 <= row < len(arms.ids) else None
            yield f"{user!r} took {name or f'#{row}'!r} in the state, and not in the log"
