"""Which column of a file of arms is which."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.replay.tables.table import loosely

# From the surest to the least sure. Two columns of one rank are ambiguous.
_ID_NAMES = (
    ("id",),
    ("arm", "arm_id", "item_id", "product_id", "article_id"),
    ("sku",),
    ("item", "product", "article"),
)
_TIME_NAMES = {
    "published": (("published_at", "published_on", "publish_date"), ("published",)),
    "expires": (
        ("expires_at", "expires_on", "expiry_date", "expiration_date"),
        ("expires", "expiry"),
    ),
}
_NAMES_LISTED = 20


class ArmColumns(NamedTuple):
    """What the user says about the columns. An `id` of None is looked for by its usual names."""

    id: str | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    lists: Sequence[str] = ()
    header: bool | None = None

    def expected(self) -> list[str]:
        """Return the names that tell a header from a title above it."""
        ranks = (*_ID_NAMES, *_TIME_NAMES["published"], *_TIME_NAMES["expires"])
        return [*filter(None, [self.id]), *(name for rank in ranks for name in rank)]


class ColumnRoles(NamedTuple):
    """The same, in the file's own spelling."""

    id: str
    times: dict[str, str]  # by field
    features: list[str]
    ignore: set[str]
    text: set[str]
    lists: set[str]

    def describe(self) -> str:
        roles = {"id": self.id} | self.times
        return f"Columns: {', '.join(f'{role} is {name!r}' for role, name in roles.items())}."


def assign_roles(
    path: Path, names: Collection[str], nested: Iterable[str], given: ArmColumns
) -> ColumnRoles:
    """`nested` holds the names inside a `features` object, which can only be features."""
    every = dict.fromkeys((*names, *nested))

    def spelt(wanted: Iterable[str]) -> set[str]:
        return {_spelling(path, every, name) for name in wanted}

    ignored = spelt(given.ignore)
    free = [name for name in names if name not in ignored]
    id = _spelling(path, names, given.id) if given.id else _find(path, free, _ID_NAMES, "id")
    if id is None:
        raise InvalidInput(
            f"{path} has no column called 'id'; name the one that holds the ids with --id. "
            f"Its columns are {', '.join(map(repr, list(names)[:_NAMES_LISTED]))}"
            "; if these are a row of data, give --no-header and --id 1"
        )
    found = {field: _find(path, free, ranks, field) for field, ranks in _TIME_NAMES.items()}
    times = {field: name for field, name in found.items() if name}
    features = [name for name in free if name != id and name not in times.values()]
    return ColumnRoles(id, times, features, ignored, spelt(given.text), spelt(given.lists))


def _spelling(path: Path, names: Collection[str], wanted: str) -> str:
    alike = [name for name in names if loosely(name) == loosely(wanted)]
    if wanted not in alike and len(alike) != 1:
        raise InvalidInput(f"{path}: {unknown('column', wanted, names)}")
    return wanted if wanted in alike else alike[0]


def _find(
    path: Path, names: Sequence[str], ranks: Iterable[Sequence[str]], role: str
) -> str | None:
    for rank in ranks:
        usual = set(map(loosely, rank))
        found = [name for name in names if loosely(name) in usual]
        if len(found) > 1:
            remedy = "name it with --id" if role == "id" else "leave one out with --ignore"
            either = " and ".join(map(repr, found))
            raise InvalidInput(f"{path}: {either} could each be the {role} column; {remedy}")
        if found:
            return found[0]
    return None
