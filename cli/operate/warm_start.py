"""`evenhand warm-start`: teach a running system from a log, once."""

import sys
from typing import Annotated

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.cli.options.common import EmbeddedBroker, Name, Patience, labels
from evenhand.cli.options.logs import Arm, Ignore, LogPath, Propensity, Reward, RewardRange, User

_REJECTIONS_SHOWN = 5


def warm_start(
    path: LogPath,
    policies: Annotated[list[str] | None, labels("all")] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
    patience: Patience = None,
    arm: Arm = None,
    reward: Reward = None,
    propensity: Propensity = None,
    user: User = None,
    ignore: Ignore = None,
    reward_range: RewardRange = None,
) -> None:
    """Teach running workers from a log. However often it is run, each row is learned once."""
    from evenhand.dashboards.terminal import progress
    from evenhand.replay.logs import LogColumns, load_shown
    from evenhand.replay.logs.warm_start import send_log
    from evenhand.replay.preflight import wait_for_roles
    from evenhand.streams.kafka.topics import wait_for_topics
    from evenhand.streams.settings import load_settings
    from evenhand.streams.state.share_reader import ShareReader

    settings = load_settings(broker=broker, name=name, patience=patience)
    if not path.exists():  # before any wait for the broker
        raise InvalidInput(f"cannot read {path}: there is no such file")
    with ShareReader(settings, wait_for_topics(settings)) as share_reader:
        served = wait_for_roles(settings, share_reader, policies or (), roles=["worker"])
        layout = LogColumns(arm, reward, propensity, user, ignore or ())
        config = share_reader.shares.complete()[0].config
        log = load_shown(path, layout, reward_range or config.reward_range)
        with progress(path.name, len(log.rounds) * len(served)) as advance:
            outcome = send_log(settings, share_reader, log, served, advance)
    for note in (*log.notes, *outcome.notes):
        print(note, file=sys.stderr)
    for label in served:
        now, before = outcome.learned[label], outcome.learned_before[label]
        if before and not now and not outcome.rejected:
            print(f"{label} has learned this log already; nothing was sent")
        else:
            print(f"{label} learned {now:,} rounds" + f", after {before:,} earlier" * bool(before))
    if outcome.rejected:
        first = "".join(f"\n  {line}" for line in outcome.rejected[:_REJECTIONS_SHOWN])
        where = f"all are in the topic {settings.name}.rejected"
        raise Failure(f"the workers rejected {len(outcome.rejected):,} events; {where}{first}")
