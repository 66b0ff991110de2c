"""A streaming bandit recommender that shows how well it serves each user.

The names below are the whole public Python API. They load on first use, so that the command
line starts without numba or Kafka.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenhand.bandits.decision import Decision
    from evenhand.bandits.errors import InvalidInput
    from evenhand.bandits.recommender import Recommender
    from evenhand.experiments.api import simulate
    from evenhand.experiments.python_policy import PolicyRequest
    from evenhand.replay.logs import read_log
    from evenhand.streams.client.blocking import Client

__all__ = ["Client", "Decision", "InvalidInput", "PolicyRequest", "Recommender", "read_log", "simulate"]

_HOMES = {
    "Client": "streams.client.blocking",
    "Decision": "bandits.decision",
    "InvalidInput": "bandits.errors",
    "PolicyRequest": "experiments.python_policy",
    "Recommender": "bandits.recommender",
    "read_log": "replay.logs",
    "simulate": "experiments.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evenhand' has no attribute {name!r}")
    return getattr(import_module(f"evenhand.{_HOMES[name]}"), name)
