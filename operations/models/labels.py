"""Which of a name's policies a command means."""

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.streams.state.manifest import WorkerConfig


def choose_label(config: WorkerConfig, given: str | None, likely: str = "") -> str:
    """Return the label that was given, or else the `likely` one, or else the only one serving."""
    if given is not None:
        if given not in config.policies:
            raise unknown("policy", given, config.policies, "policy")
        return given
    if likely in (*config.serving, *config.shadows):
        return likely
    if len(config.serving) > 1:
        raise InvalidInput(f"say which policy with --policy: {', '.join(config.policies)}")
    return config.serving[0]
