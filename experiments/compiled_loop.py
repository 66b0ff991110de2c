"""One run in a single kernel, around the same policy code that a worker uses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import offering
from evenhand.bandits.inputs.features import FeatureRules, flatten
from evenhand.bandits.kernels.batches import BoundSlot
from evenhand.bandits.metrics.measures import UnservedRule, measure
from evenhand.bandits.numeric.cells import CELL
from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.layout import Floats, Ints, Records
from evenhand.bandits.policies.spec import parse_spec
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.environment import Environment, make_environment
from evenhand.replay.experiment import RunResult
from evenhand.replay.traffic import Traffic


class _PackedContexts(NamedTuple):
    cells: Records
    starts: Ints
    users: Ints


class _DelayedRounds(NamedTuple):
    """A ring of the rounds that have been decided and not yet learned."""

    rows: Ints
    picks: Records
    rewards: Floats  # working space, for one round


def play_compiled(policy: str, traffic: Traffic) -> RunResult:
    """Play whole blocks of rounds in one kernel, which needs every arm to be always eligible."""
    dataset, experiment, seed = traffic.dataset, traffic.experiment, traffic.seed
    rounds, slots = experiment.rounds, experiment.slots
    delay = min(experiment.delay, rounds)
    registry = ModelRegistry(Catalogue())
    registry.catalogue.arms.max_arms = traffic.max_arms
    model = registry.add_model(parse_spec(policy))
    change = offering(traffic.arms())
    change.columns = list(dataset.columns)
    registry.check(change)
    registry.apply([change])
    registry.grow_and_prepare(model, {}, slots=slots)
    policy_partition = PolicyPartition(model, 0, seed)

    contexts = _encode(dataset, registry.catalogue)
    environment = make_environment(dataset, seed, experiment.drift, experiment.flip)
    picks = np.zeros((delay + 1, slots), policy_partition.bound_slots()[0].no_picks.dtype)
    ring = _DelayedRounds(np.zeros(delay + 1, np.int64), picks, np.zeros(slots))
    times = experiment.curve_times()
    earned = np.zeros((len(times), 3))
    start, blocks = 0, traffic.rows()
    while start < rounds + delay:
        rows = next(blocks)[: rounds + delay - start]
        policy_partition.reserve(len(dataset.users), len(rows))
        table = tuple(policy_partition.bound_slots()), environment, contexts, ring
        run = specialise(_run_rounds, *table, model.rebuild_flags, rows, start, times, earned)
        while len(rows):
            played = run(*table, model.rebuild_flags, rows, start, times, earned)
            model.rebuild_flagged()
            rows, start = rows[played:], start + played
    measures = measure([policy_partition.counts(UnservedRule())], registry.catalogue)
    reward, expected_first, expected_row = np.cumsum(earned, axis=0).T
    return RunResult(measures, times, reward, expected_first, float(expected_row[-1]))


def _encode(dataset: Dataset, catalogue: Catalogue) -> _PackedContexts:
    """Pack every row at once, in the columns that a worker would give them."""
    features = dataset.features
    if features.nnz:
        largest = int(np.argmax(np.abs(features.data)))
        name = dataset.columns[features.indices[largest]]
        flatten({name: features.data[largest]}, FeatureRules())
    columns = [next(iter(catalogue.columns.place({name: 1.0}))) for name in dataset.columns]
    row_starts = features.indptr[:-1]
    cells = np.zeros(features.nnz + len(dataset), CELL)
    cells["column"] = np.insert(np.array(columns, np.int64)[features.indices], row_starts, 0)
    cells["value"] = np.insert(features.data, row_starts, 1)
    starts = features.indptr.astype(np.int64) + np.arange(len(dataset) + 1)
    return _PackedContexts(cells, starts, np.array(dataset.row_users, np.int64))


def _run_rounds(
    bound_slots: tuple[BoundSlot, ...],
    environment: Environment,
    contexts: _PackedContexts,
    ring: _DelayedRounds,
    rebuild_flags: NDArray[np.bool_],
    rows: Ints,
    start: int,
    times: Ints,
    earned: Floats,
) -> int:
    """Play the rows until they end or an arm needs a rebuild, and return how many were played."""
    offered, rewards, size, point = bound_slots[0].offered, ring.rewards, len(ring.rows), 0
    for now in range(start, start + len(rows)):
        if now < times[-1]:
            row = ring.rows[now % size] = rows[now - start]
            x = contexts.cells[contexts.starts[row] : contexts.starts[row + 1]]
            picks = ring.picks[now % size]
            for slot in bound_slots:
                slot.selector.choose(
                    x, contexts.users[row], offered, len(offered), picks, 0, np.nan
                )
        due = now - (size - 1)
        if due < 0:
            continue
        row, picks, best = ring.rows[due % size], ring.picks[due % size], 0.0
        x = contexts.cells[contexts.starts[row] : contexts.starts[row + 1]]
        while due >= times[point]:
            point += 1
        for position in range(len(picks)):
            chance = environment.expected(due, row, picks[position].arm, position)
            rewards[position] = environment.draw_reward(due, picks[position].arm, chance)
            earned[point, 1] += environment.after_flips(chance) * (position == 0)
            earned[point, 2] += environment.after_flips(chance)
            best = max(best, rewards[position])
        for slot in bound_slots:
            slot.selector.count_pending(picks, -1.0)
            slot.selector.learn_pick(x, contexts.users[row], picks, rewards, np.nan)
        bound_slots[0].tallies.tally(x, contexts.users[row], picks, rewards, 0)
        earned[point, 0] += best
        for pick in picks:
            if rebuild_flags[pick.own]:
                return now + 1 - start
    return len(rows)
