"""`evenhand evaluate`: what other policies would have earned on a log."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.options.common import AnyPolicies, Json, Seed, switch
from evenhand.cli.options.logs import Arm, Ignore, LogPath, Propensity, Reward, RewardRange, User

_POLICIES = ["random", "linucb", "personal"]


def evaluate(
    path: LogPath,
    policies: AnyPolicies = None,
    frozen: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A saved Recommender, which learns nothing more. Repeatable."),
    ] = None,
    rows: Annotated[bool, switch("--rows", "Also estimate what whole lists would earn.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
    arm: Arm = None,
    reward: Reward = None,
    propensity: Propensity = None,
    user: User = None,
    ignore: Ignore = None,
    reward_range: RewardRange = None,
    skip_missing: Annotated[
        bool, switch("--skip-missing-propensities", "Leave out the rounds that have no propensity.")
    ] = False,
) -> None:
    """Estimate what policies would have earned on a log: by default random, linucb and personal."""
    import msgspec
    from rich.console import Console

    from evenhand.dashboards.terminal import progress
    from evenhand.experiments import evaluation
    from evenhand.experiments.evaluation.display import display
    from evenhand.experiments.evaluation.target_policy import PolicySource, read_frozen
    from evenhand.experiments.evaluation.usable_log import UsableLog
    from evenhand.experiments.python_policy import PythonPolicySpec, parse_policies
    from evenhand.replay.logs import LogColumns, open_log
    from evenhand.streams.settings import load_settings

    settings = load_settings(reward_range=reward_range)
    sources: dict[str, PolicySource | PythonPolicySpec] = {}
    if policies or not frozen:
        sources |= parse_policies(policies or _POLICIES)
    for file in frozen or ():
        if str(file) in sources:
            raise InvalidInput(f"two policies have the label {str(file)!r}")
        sources[str(file)] = read_frozen(file)
    layout = LogColumns(arm, reward, propensity, user, ignore or ())
    log = UsableLog(open_log(path, layout, settings.reward_range), skip_missing, rows)
    with progress(path.name, len(log) * (1 + rows)) as advance:
        result = evaluation.evaluate(log, sources, seed, settings, advance, rows)
    for note in result.notes:
        print(note, file=sys.stderr)
    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        Console().print(display(result))
