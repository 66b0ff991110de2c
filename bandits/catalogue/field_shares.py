"""How many columns one field may take, so that one with endless values leaves room for the rest.

A field is known by a pattern that its columns match. Each column is in a few fields:

    session=*   the values of a feature        clicks.*   the keys of an object
    sizes[*]    the places of a list           item_*     top-level keys that differ in a number

The patterns are stored, so a name must always match the same ones. The shares may be changed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from evenhand.bandits.inputs.features import KEPT_OF_NAME, is_shortened

_LEAST_SHARE = 32
_MANY_KEYS = 32  # an object with fewer is a group of fields, each with a share of its own

_END_OF_PATH = re.compile(r"[=\[]")
_ENDINGS = {"=": "=*", "[": "[*]"}
# A word with a digit in it. Of one such as `item12`, the letters are kept.
_NUMBERED = re.compile(r"(?<![^\W_])(?:([^\W\d_]+)\d+|[^\W\d_]*\d[^\W_]*)(?![^\W_])")


def fields_of(name: str) -> Iterator[tuple[str, str | None]]:
    """Yield the fields of a column, the innermost first, each with the key that it has there.

    >>> list(fields_of("cart.sku7.size=M"))
    [('cart.sku7.size=*', None), ('cart.sku7.*', 'size'), ('cart.*', 'sku7')]
    >>> list(fields_of("seen_1b9f")), list(fields_of("age"))
    ([('seen_*', 'seen_1b9f')], [])
    """
    start = name[:KEPT_OF_NAME] if is_shortened(name) else name
    path = start[: end.start()] if (end := _END_OF_PATH.search(start)) else start
    if path != name:
        yield path + _ENDINGS.get(name[len(path)], "#*"), None
    while "." in path:
        path, _, key = path.rpartition(".")
        yield f"{path}.*", key
    if (pattern := _NUMBERED.sub(_without_number, path)) != path:
        yield pattern, path


def _without_number(word: re.Match[str]) -> str:
    return f"{word[1] or ''}*"


class FieldShares:
    """Counts each field's columns. Values may have a quarter of `limit`, and keys a half.

    Endless keys come a few at a time. So keys are not limited while one `request` uses half of
    their columns, unless it has more names than all the columns could hold.
    """

    def __init__(self, limit: int, names: Iterable[str], request: Collection[str]) -> None:
        names_used = request if len(request) <= limit else ()
        self._used = Counter(field for name in names_used for field, _ in fields_of(name))
        self._share = max(_LEAST_SHARE, limit // 4)
        self._columns: Counter[str] = Counter()
        self._keys = defaultdict[str, set[str]](set)
        for name in names:
            self.count(name)

    def count(self, name: str) -> None:
        for field, key in fields_of(name):
            self._columns[field] += 1
            if key is not None:
                self._keys[field].add(key)

    def used_up(self, name: str) -> str | None:
        """Return the innermost field of this name that has no room for it, if there is one."""
        for field, key in fields_of(name):
            if self._columns[field] >= self._share and (key is None or self._is_endless(field)):
                return field
        return None

    def _is_endless(self, field: str) -> bool:
        allowed = 2 * max(self._share, self._used[field])
        return self._columns[field] >= allowed and len(self._keys[field]) >= _MANY_KEYS
