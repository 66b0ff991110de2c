"""A file of finished runs, one JSON line each, from which an interrupted study can go on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from evenhand.bandits.metrics.measures import Measures
from evenhand.experiments.trials import Trial, run_trials
from evenhand.replay.datasets import Dataset
from evenhand.replay.experiment import Experiment, RunResult


class _CachedRun(msgspec.Struct):
    dataset: str
    fingerprint: str
    policy: str
    experiment: Experiment
    seed: int
    measures: Measures
    curves: tuple[list[int], list[float], list[float]]
    expected_row_reward: float = 0.0


class RunCache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs: dict[tuple[str, str, Trial], RunResult] = {}
        whole_lines = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(msgspec.DecodeError):  # cut short by the interruption
                entry = msgspec.json.decode(line, type=_CachedRun)
                trial = Trial(entry.policy, entry.experiment, entry.seed)
                times, reward, expected = map(np.array, entry.curves)
                run = RunResult(entry.measures, times, reward, expected, entry.expected_row_reward)
                self._runs[entry.dataset, entry.fingerprint, trial] = run
                whole_lines.append(line + b"\n")
        path.write_bytes(b"".join(whole_lines))

    def __len__(self) -> int:
        return len(self._runs)

    def run_trials(
        self, dataset: Dataset, trials: Sequence[Trial]
    ) -> Iterator[tuple[Trial, RunResult]]:
        """Like `trials.run_trials`, but yield the cached runs first, and cache the rest."""
        source = dataset.name, dataset.fingerprint
        cached = {trial: self._runs.get((*source, trial)) for trial in trials}
        yield from ((trial, run) for trial, run in cached.items() if run)
        for trial, run in run_trials(dataset, [trial for trial in trials if not cached[trial]]):
            curves = run.times.tolist(), run.reward.tolist(), run.expected_reward.tolist()
            policy, experiment, seed = trial
            entry = _CachedRun(
                *source, policy, experiment, seed, run.measures, curves, run.expected_row_reward
            )
            with self.path.open("ab") as file:
                file.write(msgspec.json.encode(entry) + b"\n")
            yield trial, run

    def close(self, finished: bool) -> None:
        """Remove the file, unless it holds runs that a later try can use."""
        if finished or not self.path.stat().st_size:
            self.path.unlink()
