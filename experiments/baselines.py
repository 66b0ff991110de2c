"""What a result is judged by: play that learns nothing, play that knows the data, and theory."""

import numpy as np
from scipy.special import rel_entr

from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment

RANDOM, BEST_ARM = "random play", "best single arm"
COVER, MOST_LIKED = "offline greedy cover", "most liked items"


def baselines(dataset: Dataset, experiment: Experiment) -> dict[str, float]:
    """Return the expected accuracy of a random list, and of the best fixed ones, by name.

    Under drift, a fixed list is one that follows each change at once. There are none for a whole
    catalogue, or where a rule or a history leaves no list fixed: run `popular` and `random` there.
    """
    is_fixed = not experiment.narrows_arms(dataset) and not len(dataset.history_rows)
    if not (is_fixed and isinstance(dataset.payoffs, np.ndarray)):
        return {}
    flip, slots = experiment.flip, experiment.slots
    misses = (1 - flip) - (1 - 2 * flip) * dataset.payoffs.astype(np.float64)
    weights = dataset.weights
    if dataset.timeline:
        visits = dataset.timeline.rows[: experiment.rounds]
        weights = np.bincount(visits, minlength=len(dataset)) / len(visits)
    elif experiment.visits:
        rows_of_user = np.bincount(dataset.row_users)
        weights = 1 / rows_of_user[dataset.row_users] / np.count_nonzero(rows_of_user)
    elif weights is None or experiment.in_order:
        weights = np.full(len(dataset), 1 / len(dataset))
    liked = np.argsort(weights @ misses)[:slots]
    missed = {RANDOM: _random_misses(misses, slots)}
    if slots > 1:
        missed[COVER] = _greedy_misses(misses, weights, slots)
    missed[MOST_LIKED if slots > 1 else BEST_ARM] = misses[:, liked].prod(1)
    return {name: 1 - float(weights @ by_row) for name, by_row in missed.items()}


def _random_misses(misses: Floats, slots: int) -> Floats:
    """Return each row's mean, over all lists, of the chance that every item misses."""
    by_length = np.ones((slots + 1, len(misses)))  # over the lists made of the arms so far
    for arms, miss in enumerate(misses.T, 1):
        for length in range(min(arms, slots), 0, -1):
            by_length[length] += length / arms * (miss * by_length[length - 1] - by_length[length])
    return np.asarray(by_length[slots])


def _greedy_misses(misses: Floats, weights: Floats, slots: int) -> Floats:
    """Add, one at a time, the item that pleases the most users whom the list has missed."""
    missed, shown = np.ones(len(misses)), np.zeros(misses.shape[1], bool)
    for _ in range(slots):
        item = np.argmin(np.where(shown, np.inf, (weights * missed) @ misses))
        missed, shown[item] = missed * misses[:, item], True
    return missed


def regret_bounds(means: Floats, times: Ints) -> dict[str, Floats]:
    """Return Σ (μ* − μ)/kl(μ, μ*) · ln t, over the arms below the best, and 2√(t·k·ln k)."""
    best, arms = means.max(), len(means)
    worse = means[means < best]
    divergence = rel_entr(worse, best) + rel_entr(1 - worse, 1 - best)
    return {
        "Lai and Robbins' asymptote": np.sum((best - worse) / divergence) * np.log(times),
        "EXP3's bound": 2 * np.sqrt(times * arms * np.log(arms)),
    }
