"""How well the measures tell who is served: true rates, winners, segments, and their cost.

    python -m benchmarks.users [rates] [ranking] [segments] [cost]

Each part prints a Markdown table. `ranking` takes some minutes, and the others about one in all.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.random import Generator

from evenhand import Decision, Recommender
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.metrics.comparison import compare_policies
from evenhand.bandits.metrics.counts import read_counts
from evenhand.bandits.metrics.measures import Measures, UnservedRule, measure
from evenhand.bandits.metrics.tallies import LIFETIME, TALLIES, RoundTallies
from evenhand.bandits.metrics.true_rates import estimate_rates
from evenhand.bandits.numeric import layout
from evenhand.bandits.numeric.layout import Floats, Ints
from evenhand.experiments.request_loop import SimulatedRecommender, play_requests
from evenhand.replay.datasets import load_dataset
from evenhand.replay.environment import RewardFunction
from evenhand.replay.experiment import plan_experiment
from evenhand.replay.traffic import ReplayedRequest, Traffic

RANKS = (10, 50, 90)
POPULATIONS: dict[str, Callable[[Generator, int], Floats]] = {
    "users differ smoothly": lambda g, n: np.minimum(1, 0.023 * np.exp(g.normal(0, 0.69, n))),
    "all are alike": lambda g, n: np.full(n, 0.03),
    "a fifth get next to nothing": lambda g, n: np.where(g.random(n) < 0.2, 0.002, 0.037),
}
# For each kind of feature: its value in the planted tenth and elsewhere, and the segment's name.
PLANTED: dict[str, tuple[Sequence[Any], Sequence[Any], str]] = {
    "text": (["free"], ["basic", "plus", "team"], "plan = free"),
    "flag": ([False], [True], "plan = false"),
    "number": (range(70, 90), range(18, 70), "plan >= 70"),
}
_COMPARED = {
    "shop": ("random", "linucb", "personal"),
    "news": ("random", "newest", "click-rate", "collaborative"),
}


def uneven_visits(generator: Generator, users: int, visits: int) -> Ints:
    weights = 1 / (np.arange(users) + 50)
    return generator.multinomial(visits, weights / weights.sum())


def tallies_of(rounds: Ints, reward: Ints | Floats, arms: int = 0) -> RoundTallies:
    """Return the tallies of a partition whose users had these rounds and rewards."""
    arrays: layout.Arrays = {}
    sizes = {layout.USERS: len(rounds), layout.COLUMNS: 1, layout.ARMS: arms}
    layout.allocate(arrays, layout.described(TALLIES), sizes)
    tallies: RoundTallies = layout.bind(TALLIES, arrays)
    tallies.users[:, 0], tallies.users[:, 1] = rounds, reward
    tallies.columns[0] = tallies.users.sum(axis=0)
    return tallies


def measure_users(rounds: Ints, reward: Ints | Floats, partitions: int = 1) -> Measures:
    split = (tallies_of(rounds[n::partitions], reward[n::partitions]) for n in range(partitions))
    return measure([read_counts(each, LIFETIME, UnservedRule()) for each in split], Catalogue())


def has_winner(generator: Generator, rounds: Ints, rates: Floats) -> bool:
    """Split the users at random between two copies of a model that gives them these rates."""
    reward, is_first = generator.binomial(rounds, rates), generator.random(len(rounds)) < 0.5
    halves = {"a": is_first, "b": ~is_first}
    found = compare_policies({k: measure_users(rounds[v], reward[v]) for k, v in halves.items()})
    return bool(found.best_accuracy or found.fewest_unserved)


def planted_visits(
    seed: int, kind: str | None, rounds: int, rate: float
) -> Iterator[tuple[str, dict[str, Any], float]]:
    """Yield each visit's user, features and reward. With a `kind`, nothing pleases a tenth.

    Users differ widely and some come very often, but 20 of their features have no part in it.
    """
    generator, count = np.random.default_rng(seed), rounds // 5
    inside, outside, _ = PLANTED[kind or "text"]
    is_inside = generator.random(count) < 0.1
    rates = rate * np.exp(generator.normal(-0.25, 0.7, count)) * ~(is_inside & bool(kind))
    plans = (generator.choice(values, count) for values in (inside, outside))
    columns = {"plan": np.where(is_inside, *plans)}
    columns |= {f"text{n}": generator.choice(list("abcde")[: 2 + n % 4], count) for n in range(10)}
    columns |= {f"flag{n}": generator.random(count) < 0.1 + 0.15 * n for n in range(5)}
    columns |= {f"number{n}": generator.exponential(3**n, count).round(2) for n in range(5)}
    users = np.repeat(np.arange(count), uneven_visits(generator, count, rounds))
    for user in generator.permutation(users).tolist():
        features = {name: values[user].item() for name, values in columns.items()}
        yield f"user-{user}", features, float(generator.random() < rates[user])


def named_segments(policy: str, seed: int, kind: str | None, rounds: int, rate: float) -> list[str]:
    recommender = Recommender(policy, list("abcde"), seed)
    for user, features, reward in planted_visits(seed, kind, rounds, rate):
        recommender.reward(recommender.decide(user, features).id, reward)
    return [segment.name for segment in recommender._measures().worst_segments]


class _RecordingRecommender(SimulatedRecommender):
    """Adds up each user's rounds, and the chances that their lists had of a click."""

    def __init__(self, policy: str, traffic: Traffic) -> None:
        super().__init__(policy, traffic)
        self._reward_of = RewardFunction(traffic.dataset, traffic.seed, 0, 0)
        self.totals: dict[Any, Floats] = defaultdict(lambda: np.zeros(2))

    def serve(self, request: ReplayedRequest) -> Decision:
        decision = super().serve(request)
        if decision.arms:
            _, chances = self._reward_of.with_expected(
                [(request.round, request.row, decision.arms)]
            )
            self.totals[request.user] += 1, 1 - np.prod(np.subtract(1, chances))
        return decision


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _figures(values: Any, digits: int = 3) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def _rates() -> None:
    _row("population", "visits", "median error", "intervals that hold the truth", "8 as 1")
    for name, draw in POPULATIONS.items():
        for visits in ("1,000,000, uneven", "Poisson(2) each"):
            errors, holds, alike = [], [], []
            for generator in map(np.random.default_rng, range(10)):
                rates, rounds = draw(generator, 100_000), generator.poisson(2, 100_000)
                if "uneven" in visits:
                    rounds = uneven_visits(generator, 100_000, 1_000_000)
                reward = generator.binomial(rounds, rates)
                one, eight = (measure_users(rounds, reward, n).estimate for n in (1, 8))
                assert one
                truth = dict(zip(RANKS, np.percentile(rates, RANKS), strict=True))
                errors.append([abs(one.percentiles[f"p{r}"] - truth[r]) for r in RANKS])
                holds += [np.clip(truth[r], *one.intervals[f"p{r}"]) == truth[r] for r in RANKS]
                alike.append(one == eight)
            held = f"{sum(holds)} of {len(holds)}"
            _row(name, visits, _figures(np.median(errors, axis=0), 4), held, all(alike))


def _ranking() -> None:
    _row("dataset", "seed", "policy", "true p10, p50, p90", "estimate", "own accuracy")
    for name, policies in _COMPARED.items():
        dataset, agreed = load_dataset(name), []
        for seed in range(2):
            traffic, found = Traffic(dataset, plan_experiment(dataset), seed), []
            for policy in policies:
                recommender = _RecordingRecommender(policy, traffic)
                measures = play_requests(recommender, traffic).measures
                assert measures.estimate
                rounds, chances = np.array([*recommender.totals.values()]).T
                truth = np.percentile(chances / rounds, RANKS)
                both = measures.estimate.percentiles, measures.user_accuracy
                estimate, own = (np.array([each[f"p{r}"] for r in RANKS]) for each in both)
                found.append((truth, estimate))
                _row(name, seed, policy, *map(_figures, (truth, estimate, own)))
            agreed += [(a[0] < b[0]) == (a[1] < b[1]) for a, b in combinations(found, 2)]
        print(f"\n{name}: of {len(agreed)} pairs, {np.sum(agreed, axis=0)} are ranked rightly.")
        generators = map(np.random.default_rng, range(200))
        wins = sum(has_winner(g, rounds.astype(int), chances / rounds) for g in generators)
        print(f"Two copies of the last policy, frozen, got a winner in {wins} of 200 runs.\n")


def _segments() -> None:
    _row("planted", "named first", "named no other", "runs")
    for kind in (*PLANTED, None):
        seeds = range(5 if kind else 20)
        found = [named_segments("linucb", seed, kind, 20_000, 0.05) for seed in seeds]
        wanted = [PLANTED[kind][2]] if kind else []
        first = sum(names[:1] == wanted for names in found) if kind else "-"
        _row(kind or "nothing", first, sum(names == wanted for names in found), len(found))


def _cost() -> None:
    def least_ms(work: Callable[[], object]) -> str:
        times = []
        for _ in range(5):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        return f"{1e3 * min(times):.0f} ms"

    _row("arms and users", "a partition's report", "its size", "merging four", "the fit")
    generator = np.random.default_rng(0)
    for size in (1000, 100_000, 1_000_000):
        catalogue = Catalogue()
        catalogue.apply(CatalogueChange(offer=list(map(str, range(size))), max_arms=size))
        rounds = uneven_visits(generator, size // 4, 5 * size)
        tallies = tallies_of(rounds, generator.binomial(rounds, 0.03), size)
        tallies.arms[:, 0] = generator.permutation(uneven_visits(generator, size, 5 * size))
        arguments = tallies, LIFETIME, UnservedRule()
        counts = read_counts(*arguments)
        cells = tuple(measure([counts] * 4, catalogue).user_cells)
        _row(
            f"{size:,}",
            least_ms(partial(read_counts, *arguments)),
            f"{len(zstandard.compress(msgspec.msgpack.encode(counts))) / 1000:,.0f} kB",
            least_ms(partial(measure, [counts] * 4, catalogue)),
            least_ms(partial(estimate_rates.__wrapped__, cells)),
        )


def main() -> None:
    parts = {"rates": _rates, "ranking": _ranking, "segments": _segments, "cost": _cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in chosen:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
