"""Whole catalogues without repeats: our policies beside `implicit` and Vowpal Wabbit.

    python -m benchmarks.no_repeats [--case news]... [--policy collaborative]... [--again]
    python -m benchmarks.no_repeats --table

All go through `evenhand.simulate`, so each seed gives them the same users and the same luck. A peer
plays each setting of its sweep on the first seed, and its best on the others. Every run is kept in
the cache folder, and the table shows all that is there. The held-out cases run only when named.
"""

import argparse
import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote

import evenhand
from benchmarks.ranking_peers import ImplicitALS, VowpalBandit, VowpalLogistic, VowpalLowRank
from evenhand.bandits.cache import cache_folder

IMPLICIT, VOWPAL = "implicit", "vowpal-wabbit"
POLICIES = (
    "random",
    "newest",
    "popular",
    "click-rate",
    "personal",
    IMPLICIT,
    VOWPAL,
    "collaborative",
)

Summary = dict[str, Any]
Sweep = dict[str, Any]  # what `simulate` takes as a policy, by a description of its setting


def als(*settings: tuple[int, float, float]) -> Sweep:
    name = "factors={} regularization={:g} alpha={:g}"
    return {name.format(*each): partial(ImplicitALS, *each) for each in settings}


def vowpal(
    logistic: Sequence[str], low_rank: Sequence[str] = (), bandit: Sequence[str] = ()
) -> Sweep:
    kinds = {"logistic": VowpalLogistic, "low rank": VowpalLowRank, "cb_explore_adf": VowpalBandit}
    return {
        f"{name} {options}": partial(kind, options)
        for (name, kind), listed in zip(kinds.items(), (logistic, low_rank, bandit), strict=True)
        for options in listed
    }


class Case(NamedTuple):
    dataset: str
    options: dict[str, Any]
    sweeps: dict[str, Sweep]
    seeds: tuple[int, ...] = (0, 1, 2)
    swept_as: str | None = None  # the case whose best settings it takes


_WHOLE = {"items": "all", "max_shows": 1}
_RATES = ["-l 0.1", "-l 0.25", "-l 0.5"]
_WITH_HISTORY = {VOWPAL: vowpal(["-l 0.1", "-l 0.5"], ["--lrq ua8 -l 0.1"])}
_MOVIELENS_ALS = als((16, 10, 2), (16, 1, 1), (32, 10, 1), (32, 3, 1), (64, 10, 1), (128, 10, 1))
_LASTFM_ALS = als((8, 10, 2), (16, 10, 2), (16, 30, 5), (64, 10, 1))
_NEWS = {IMPLICIT: als((8, 10, 10)), VOWPAL: vowpal(_RATES)}
_NEWS_100 = _NEWS | {VOWPAL: vowpal(_RATES, bandit=["--squarecb --gamma_scale 1000 -l 0.01"])}
CASES = {
    "movielens-history": Case(
        "movielens",
        _WHOLE | {"history": 0.8, "visits": 50},
        _WITH_HISTORY | {IMPLICIT: _MOVIELENS_ALS},
    ),
    "lastfm-history": Case(
        "lastfm", _WHOLE | {"history": 0.8, "visits": 20}, _WITH_HISTORY | {IMPLICIT: _LASTFM_ALS}
    ),
    "movielens-cold": Case(
        "movielens",
        _WHOLE | {"visits": 100},
        {IMPLICIT: als((2, 10, 1), (8, 10, 1)), VOWPAL: vowpal(["-l 0.1", "-l 0.5"])},
    ),
    "news": Case("news", {}, _NEWS),
    "news-100": Case("news", {"candidates": 100}, _NEWS_100),
}
HELD_OUT = {
    "jester-history": Case(
        "jester",
        _WHOLE | {"history": 0.8, "visits": 10},
        {
            IMPLICIT: als((2, 100, 1), (4, 1000, 2), (8, 1000, 2)),
            VOWPAL: vowpal(["-l 0.1", "-l 0.5"]),
        },
    ),
    "news-seed-3": CASES["news"]._replace(seeds=(3,), swept_as="news"),
    "news-100-seed-3": CASES["news-100"]._replace(seeds=(3,), swept_as="news-100"),
}
ALL_CASES = CASES | HELD_OUT


def path_of(name: str, policy: str, setting: str, seed: int) -> Path:
    folder = cache_folder("benchmarks") / "no_repeats" / name / quote(policy, safe="=,")
    return folder / f"{quote(setting, safe='=')}-{seed}.json"


def cached(name: str, policy: str, setting: str, seed: int) -> Summary | None:
    path = path_of(name, policy, setting, seed)
    return json.loads(path.read_text()) if path.exists() else None


def reward(summary: Summary) -> float:
    """With one slot and recorded ratings, this is the accuracy."""
    return summary["expected_reward_per_round"]


def sweep_of(name: str, policy: str) -> Sweep:
    return ALL_CASES[name].sweeps.get(policy, {"defaults": policy})


def best_setting(name: str, policy: str) -> str:
    name = ALL_CASES[name].swept_as or name
    seed = ALL_CASES[name].seeds[0]
    runs = {setting: cached(name, policy, setting, seed) for setting in sweep_of(name, policy)}
    return max(runs, key=lambda setting: reward(runs[setting]) if runs[setting] else -1)


def play(name: str, policy: str, setting: str, seed: int, again: bool) -> None:
    case, path = ALL_CASES[name], path_of(name, policy, setting, seed)
    if path.exists() and not again:
        return
    start, chosen = time.process_time(), {policy: sweep_of(name, policy)[setting]}
    summary = evenhand.simulate(case.dataset, chosen, seed=seed, **case.options)["policies"][policy]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(summary))
    took = f"{time.process_time() - start:.0f} CPU s"
    print(f"{name}, {policy}, {setting}, seed {seed}: {reward(summary):.4f}, {took}", flush=True)


def play_case(name: str, policy: str, most_seeds: int, again: bool) -> None:
    case = ALL_CASES[name]
    if policy == "newest" and case.dataset != "news":
        return  # with no times of publication, it plays at random
    seeds = case.seeds[:most_seeds]
    if not case.swept_as:
        for setting in sweep_of(name, policy):
            play(name, policy, setting, seeds[0], again)
        seeds = seeds[1:]
    for seed in seeds:
        play(name, policy, best_setting(name, policy), seed, again)


def print_table() -> None:
    print("| case | policy | reward per round | by seed | p10 | coverage | setting |")
    print("|---|---|--:|---|--:|--:|---|")
    for name, case in ALL_CASES.items():
        for policy in POLICIES:
            setting = best_setting(name, policy)
            runs = [run for seed in case.seeds if (run := cached(name, policy, setting, seed))]
            if runs:
                cells = (
                    f"{fmean(map(reward, runs)):.4f}",
                    " ".join(f"{reward(run):.4f}" for run in runs),
                    f"{fmean(run['user_accuracy']['p10'] for run in runs):.2f}",
                    f"{fmean(run['coverage'] for run in runs):.0%}",
                )
                print("|", " | ".join((name, policy, *cells, setting)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--case", action="append", choices=ALL_CASES)
    parser.add_argument("--policy", action="append", choices=POLICIES)
    parser.add_argument("--seeds", type=int, default=3, choices=(1, 2, 3), help="play this many")
    parser.add_argument("--again", action="store_true", help="replace the runs in the cache")
    parser.add_argument("--table", action="store_true", help="play nothing")
    options = parser.parse_args()
    for name in () if options.table else options.case or CASES:
        for policy in options.policy or POLICIES:
            play_case(name, policy, options.seeds, options.again)
    print_table()


if __name__ == "__main__":
    main()
