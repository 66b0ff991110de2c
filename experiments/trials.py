"""Many runs of an experiment: spread over the cores, and averaged."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from statistics import fmean
from threading import Thread
from typing import Any, NamedTuple

from evenhand.bandits.errors import Failure
from evenhand.experiments.python_policy import PythonPolicySpec, parse_policies
from evenhand.experiments.simulation import simulate
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment, RunResult

Results = dict[str, list[RunResult]]  # by policy label, in the order of the seeds

_WORTH_A_POOL = 3e7  # arms scored in all: a few seconds, which is what processes take to start

_dataset: Dataset  # in a pool's process


class Trial(NamedTuple):
    policy: str
    experiment: Experiment
    seed: int


TrialRunner = Callable[[Dataset, Sequence[Trial]], Iterator[tuple[Trial, RunResult]]]


def run_trials(dataset: Dataset, trials: Sequence[Trial]) -> Iterator[tuple[Trial, RunResult]]:
    """Yield each trial with its run as it ends. The number of cores changes only the order."""
    work = sum(trial.experiment.rounds * trial.experiment.slots for trial in trials)
    processes = min(len(trials), _cores())
    if processes > 1 and work * len(dataset.arms) >= _WORTH_A_POOL:
        yield from _run_in_pool(dataset, trials, processes)
    else:
        yield from run_in_turn(dataset, trials)


def run_in_turn(dataset: Dataset, trials: Sequence[Trial]) -> Iterator[tuple[Trial, RunResult]]:
    return ((trial, simulate(dataset, *trial)) for trial in trials)


def compare(
    dataset: Dataset,
    policies: Any,
    experiment: Experiment,
    seeds: range,
    advance: Callable[[int], None] = lambda rounds: None,
    runner: TrialRunner = run_trials,
) -> Results:
    """Run each policy once for each seed, so that all meet the same users and the same luck.

    `policies` are as `parse_policies` takes them. Those in plain Python run first, and in this
    process, where their errors show at once and a debugger can reach them.
    """
    specs = parse_policies(policies)
    results: Results = {label: [] for label in specs}
    texts = {}
    for label, spec in specs.items():
        if not isinstance(spec, PythonPolicySpec):
            texts[label] = spec.text
            continue
        for seed in seeds:
            results[label].append(simulate(dataset, spec, experiment, seed))
            advance(experiment.rounds)
    trials = [Trial(text, experiment, seed) for seed in seeds for text in texts.values()]
    runs = {}
    for trial, run in runner(dataset, trials):
        runs[trial.policy, trial.seed] = run
        advance(experiment.rounds)
    return results | {label: [runs[text, seed] for seed in seeds] for label, text in texts.items()}


def summarise(results: Results, seconds: float) -> dict[str, Any]:
    """Return what `simulate --json` prints."""
    rounds = sum(run.measures.rounds for runs in results.values() for run in runs)
    summaries = {label: mean_summary(runs) for label, runs in results.items()}
    return {"rounds_per_second": round(rounds / seconds), "policies": summaries}


def mean_summary(runs: Sequence[RunResult]) -> dict[str, Any]:
    """Average `Measures.summary()` over the runs, with the reward that only a simulation knows."""
    mean: dict[str, Any] = _mean([_summary(run) for run in runs])
    return mean


def _summary(run: RunResult) -> dict[str, Any]:
    expected = run.expected_row_reward / max(1, run.measures.rounds)
    return run.measures.summary() | {"expected_reward_per_round": expected}


def _mean(values: Sequence[Any]) -> Any:
    if None in values:  # a run had too little to tell
        return None
    if isinstance(values[0], list | tuple):
        return [_mean(each) for each in zip(*values, strict=True)]
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    return values[0] if len(set(values)) == 1 else fmean(values)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_in_pool(
    dataset: Dataset, trials: Sequence[Trial], processes: int
) -> Iterator[tuple[Trial, RunResult]]:
    context = get_context("spawn")  # a fork would copy locks that other threads hold
    # Only this process holds the writing end, so however it stops, the pool stops with it.
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(processes, context, _join_pool, (dataset, lifeline))
    with lifeline, pool, held:
        try:
            futures = {pool.submit(_run_one, trial): trial for trial in trials}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenExecutor:
            raise Failure("a simulation's process was killed; is memory short?") from None


def _join_pool(dataset: Dataset, lifeline: Connection) -> None:
    def leave_when_cut() -> None:
        wait([lifeline])
        os._exit(0)

    global _dataset
    _dataset = dataset
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=leave_when_cut, daemon=True).start()


def _run_one(trial: Trial) -> RunResult:
    return simulate(_dataset, *trial)
