"""One run of one policy in one process, by the quickest loop that can play it."""

from evenhand.experiments.compiled_loop import play_compiled
from evenhand.experiments.python_policy import PythonPolicySpec
from evenhand.experiments.request_loop import PythonRecommender, SimulatedRecommender, play_requests
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.experiment import Experiment, RunResult
from evenhand.replay.traffic import Traffic


def simulate(
    dataset: Dataset, policy: str | PythonPolicySpec, experiment: Experiment, seed: int = 0
) -> RunResult:
    """Play the experiment. The seed fixes the users, their rewards and the policy's draws."""
    traffic = Traffic(dataset, experiment, seed)
    if isinstance(policy, PythonPolicySpec):
        return play_requests(PythonRecommender(policy, traffic), traffic)
    if experiment.narrows_arms(dataset) or len(dataset.history_rows):
        return play_requests(SimulatedRecommender(policy, traffic), traffic)
    return play_compiled(policy, traffic)
