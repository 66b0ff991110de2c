"""Ids that a person would take for one, though they are different arms."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

_LISTED = 3


def note_lookalikes(arms: Iterable[str]) -> list[str]:
    """Return a note if some arms differ only in case or spaces. An arm may come many times.

    >>> note_lookalikes(["Boots", "hat", "boots ", "hat"])
    ["Some arms differ only in case or spaces, and stay separate: 'Boots' and 'boots '."]
    """
    spellings: dict[str, list[str]] = defaultdict(list)
    for arm in dict.fromkeys(arms):
        spellings["".join(normalize("NFKC", arm).casefold().split())].append(arm)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return []
    listed = [" and ".join(map(repr, group[:_LISTED])) for group in groups[:_LISTED]]
    if len(groups) > _LISTED:
        listed.append(f"and {len(groups) - _LISTED:,} more")
    return [f"Some arms differ only in case or spaces, and stay separate: {'; '.join(listed)}."]
