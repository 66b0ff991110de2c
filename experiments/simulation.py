"""One run of one policy in one process, on the kernels that a worker uses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.bandits.batches import Seat
from evenhand.bandits.catalogue import Catalogue, offering
from evenhand.bandits.features import CELL, FeatureRules, flatten
from evenhand.bandits.kernels import specialise
from evenhand.bandits.layout import Floats, Ints, Records
from evenhand.bandits.learner import Learner
from evenhand.bandits.measures import Unserved, measure
from evenhand.bandits.part import Part
from evenhand.bandits.spec import parse_spec
from evenhand.bandits.tallies import Tallies
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.environment import Environment, draw_rows, make_environment
from evenhand.replay.experiment import Experiment, RunResult

CURVE_POINTS = 200


class _PackedContexts(NamedTuple):
    cells: Records
    starts: Ints
    users: Ints


class _DelayedRounds(NamedTuple):
    """A ring of the rounds that have been decided and not yet learned."""

    rows: Ints
    picks: Records
    rewards: Floats  # working space, for one round


def simulate(dataset: Dataset, policy: str, experiment: Experiment, seed: int = 0) -> RunResult:
    """Play the experiment. The seed fixes the users, their rewards and the policy's draws."""
    if experiment.keep_features is not None:
        dataset = dataset.keep_features(experiment.keep_features, seed)
    rounds, slots = experiment.rounds, experiment.slots
    delay = min(experiment.delay, rounds)
    learner = Learner(Catalogue())
    model = learner.add_model(parse_spec(policy))
    change = offering({arm: dataset.arm_features.get(arm, {}) for arm in dataset.arms})
    change.columns = list(dataset.columns)
    learner.check_room(change)
    learner.apply([change])
    learner.grow_and_prepare(model, {}, slots=slots)
    part = Part(model, 0, seed)

    contexts = _encode(dataset, learner.catalogue)
    environment = make_environment(dataset, seed, experiment.drift, experiment.flip)
    picks = np.zeros((delay + 1, slots), part.seats()[0].no_picks.dtype)
    ring = _DelayedRounds(np.zeros(delay + 1, np.int64), picks, np.zeros(slots))
    times = np.unique(np.linspace(0, rounds, CURVE_POINTS + 1).astype(np.int64))[1:]
    earned = np.zeros((len(times), 2))
    start, blocks = 0, draw_rows(dataset, seed, experiment.in_order)
    while start < rounds + delay:
        rows = next(blocks)[: rounds + delay - start]
        part.reserve(len(dataset.users), len(rows))
        table = (tuple(part.seats()), part.tallies, environment, contexts, ring)
        run = specialise(_run_rounds, *table, model.rebuild_flags, rows, start, times, earned)
        while len(rows):
            played = run(*table, model.rebuild_flags, rows, start, times, earned)
            model.rebuild_flagged()
            rows, start = rows[played:], start + played
    measures = measure([part.counts(Unserved())], learner.catalogue.offered())
    return RunResult(measures, times, *np.cumsum(earned, axis=0).T)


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
    seats: tuple[Seat, ...],
    tallies: Tallies,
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
    offered, rewards, size, point = seats[0].offered, ring.rewards, len(ring.rows), 0
    for now in range(start, start + len(rows)):
        if now < times[-1]:
            row = ring.rows[now % size] = rows[now - start]
            x = contexts.cells[contexts.starts[row] : contexts.starts[row + 1]]
            picks = ring.picks[now % size]
            for seat in seats:
                seat.player.choose(x, contexts.users[row], offered, len(offered), picks)
        due = now - (size - 1)
        if due < 0:
            continue
        row, picks, best = ring.rows[due % size], ring.picks[due % size], 0.0
        x = contexts.cells[contexts.starts[row] : contexts.starts[row + 1]]
        for position in range(len(picks)):
            rewards[position] = environment.draw_reward(due, row, picks[position].arm)
            best = max(best, rewards[position])
        for seat in seats:
            seat.player.settle(x, contexts.users[row], picks, rewards)
        tallies.tally(x, contexts.users[row], picks, rewards, 0)
        while due >= times[point]:
            point += 1
        earned[point, 0] += best
        earned[point, 1] += environment.expected(due, row, picks[0].arm)
        for pick in picks:
            if rebuild_flags[pick.own]:
                return now + 1 - start
    return len(rows)
