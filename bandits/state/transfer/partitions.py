"""Taking a policy's model out of a partition, and putting another in its place."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from evenhand.bandits.join.pending_decision import PendingDecision
from evenhand.bandits.numeric.layout import ARMS, USERS, ArrayKind, Arrays, walk
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.policies.base import NO_ARM
from evenhand.bandits.policies.components.history import UserHistory
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.partition import Partition
from evenhand.bandits.state.transfer.portable_model import PortableModel
from evenhand.bandits.state.transfer.records import HistoryTable

_SHOWS = "shows"


def take_model(partition: Partition, label: str) -> PortableModel:
    """Return a policy's model, from a partition that is then of no further use."""
    policy, rows = partition.policies[label], list(partition.users.values())
    policy.reserve(partition.user_rows)
    places = np.full(partition.user_rows, -1)
    places[rows] = range(len(rows))
    shows = _total_shows(*_shows(partition).values())
    # No reward will follow the model, so none of its plays may stay pending.
    partition.learn([replace(each, active=False) for each in _open_rounds(partition, label)])
    local, model = policy.dump(ArrayKind.LOCAL, True), policy.model
    return PortableModel(
        list(partition.users),
        {path: block.values() for path, block in policy.dump(ArrayKind.SUMMED, True).items()},
        {path: local[path].values()[rows] for path in _paths_by_user(model)},
        {path: HistoryTable.read(local, path).renumbered(places) for path in _histories(model)},
        shows.renumbered(places),
    )


def put_model(partition: Partition, label: str, new: PortableModel, version: int) -> None:
    """Replace a policy's model with one that is numbered as the catalogue was at `version`.

    The measures stay, and a user's shows can only rise. The rounds that are open were chosen by the
    old model, so they will be counted but not learned.
    """
    policy = partition.policies[label]
    model, rows = policy.model, np.array([partition.row_of(user) for user in new.users], np.int64)
    model.grow_for({path: StoredArray("", (), b"") for path in (*new.sums, *new.by_user)})
    if len(reused := model.catalogue.arms.reused_since(version)):
        arms = np.arange(model.rows)
        arms[reused] = -1
        new = new.renumbered(model, {ARMS: arms})
    policy.reserve(users := partition.user_rows)

    local = _raised_shows(partition, label, new.shows.renumbered(rows)).arrays(_SHOWS, users)
    for path, table in new.histories.items():
        local |= table.renumbered(rows).arrays(path, users)
    for path, array in new.by_user.items():
        local[path] = np.zeros((users, *array.shape[1:]), array.dtype)
        local[path][rows] = array
    held = policy.dump(ArrayKind.LOCAL, True)
    linked = [f"{path}.{name}" for path in _histories(model) for name in UserHistory._fields]
    replaced = {path: held[path] for path in (*local, *linked, *_paths_by_user(model))}
    policy.load(_covering(replaced, local))
    model.replace_sums(partition.number, _covering(policy.dump(ArrayKind.SUMMED, True), new.sums))
    _run_hooks(partition, label)

    pick = policy.bound_slots()[0].no_picks.dtype
    for round_ in _open_rounds(partition, label):
        picks = np.frombuffer(round_.picks, pick).copy()
        picks["own"] = NO_ARM
        round_.picks = picks.tobytes()


def _run_hooks(partition: Partition, label: str) -> None:
    policy = partition.policies[label]
    policy.model.refresh()
    states = tuple(slot.selector.state for slot in policy.bound_slots())
    nodes = [node for _, node in walk(states) if hasattr(node, "on_load")]
    for node in nodes:
        node.on_load()
    if nodes:  # which may have changed the sums
        policy.model.replace_sums(partition.number, policy.dump(ArrayKind.SUMMED, True))
        policy.model.refresh()


def _covering(held: Mapping[str, StoredArray], new: Arrays) -> dict[str, StoredArray]:
    """Pad the new arrays with zeros, so that nothing is left of those that are held."""
    blocks = {}
    for path, old in held.items():
        array: NDArray[Any] = new.get(path, np.zeros(old.shape, old.dtype))
        padding = [(0, max(0, had - has)) for had, has in zip(old.shape, array.shape, strict=True)]
        blocks[path] = StoredArray.of(np.pad(array, padding))
    return blocks


def _shows(partition: Partition) -> dict[str, HistoryTable]:
    return {
        label: HistoryTable.read(policy.dump(ArrayKind.LOCAL, True), _SHOWS)
        for label, policy in partition.policies.items()
    }


def _total_shows(*tables: HistoryTable) -> HistoryTable:
    """A record of shows holds a count and an outcome, of which the higher stays."""
    return HistoryTable.joined(tables).reduced(np.add, np.maximum)


def _raised_shows(partition: Partition, label: str, least: HistoryTable) -> HistoryTable:
    """Return a policy's shows, with all that the policies together lack of the `least`."""
    shows = _shows(partition)
    known = (replace(table, values=table.values * [-1, 0]) for table in shows.values())
    lacking = _total_shows(least, *known)
    is_new = (lacking.values > 0).any(axis=1)
    values = np.maximum(lacking.values[is_new], 0)
    lacking = HistoryTable(lacking.users[is_new], lacking.arms[is_new], values)
    return _total_shows(shows[label], lacking)


def _open_rounds(partition: Partition, label: str) -> Iterator[PendingDecision]:
    rounds = partition.join.rounds.values()
    return (each for each in rounds if isinstance(each, PendingDecision) and each.policy == label)


def _histories(model: Model) -> list[str]:
    nodes = walk((model.state_layout,) * model.instances(model.positions))
    return [path for path, node in nodes if isinstance(node, UserHistory)]


def _paths_by_user(model: Model) -> list[str]:
    heads = {f"{path}.first" for path in _histories(model)}
    local = model.of_kind(ArrayKind.LOCAL).items()
    return [path for path, array in local if array.axes[0] is USERS and path not in heads]
