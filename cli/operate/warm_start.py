"""`evenhand warm-start`: teach a running system from a log, once."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from evenhand.bandits.errors import Failure, InvalidInput
from evenhand.cli.options.common import EmbeddedBroker, Name, Patience, labels, switch
from evenhand.cli.options.datasets import Header
from evenhand.cli.options.logs import Arm, Ignore, LogPath, Propensity, Reward, RewardRange, User

if TYPE_CHECKING:
    from evenhand.streams.settings import Settings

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
    interactions: Annotated[
        bool, switch("--interactions", "The file is a history, such as orders: users and items.")
    ] = False,
    event_types: Annotated[
        list[str] | None,
        Option("--event-type", metavar="TYPE", help="Take only such interactions. Repeatable."),
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="The interactions' times.")] = None,
    header: Header = None,
) -> None:
    """Teach running workers from a log or a history. However often it is run, a row counts once."""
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
    if interactions:
        of_logs = {"policy": policies, "reward": reward, "propensity": propensity, "ignore": ignore}
        for flag, value in (of_logs | {"reward-range": reward_range}).items():
            if value:
                raise InvalidInput(f"--{flag} does not apply to --interactions")
        _import_interactions(settings, path, user, arm, event_types or [], time, header)
        return
    of_histories = {"event-type": event_types, "time": time, "header": header}
    for flag, given in (of_histories | {"no-header": header is False}).items():
        if given:
            raise InvalidInput(f"--{flag} needs --interactions")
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


def _import_interactions(
    settings: "Settings",
    path: Path,
    user: str | None,
    arm: str | None,
    event_types: list[str],
    time: str | None,
    header: bool | None,
) -> None:
    from evenhand.bandits.inputs.interactions import read_interactions
    from evenhand.dashboards.terminal import progress
    from evenhand.replay.preflight import wait_for_roles
    from evenhand.replay.tables.interactions import read_interaction_table
    from evenhand.streams.bulk.interactions import send_interactions
    from evenhand.streams.kafka.topics import wait_for_topics
    from evenhand.streams.state.share_reader import ShareReader

    table, notes = read_interaction_table(path, user, arm, event_types, time, header)
    history = read_interactions(table)
    if repeats := len(table) - len(history.user_codes):
        notes.append(f"{repeats:,} rows repeat a user and an arm, which count once.")
    print(*notes, sep="\n", file=sys.stderr)
    with ShareReader(settings, wait_for_topics(settings)) as share_reader:
        wait_for_roles(settings, share_reader, (), roles=["worker"])
        with progress(path.name, len(history.user_codes)) as advance:
            result = send_interactions(settings, share_reader, history, advance)
    if not result.sent:
        raise InvalidInput(
            f"the catalogue has none of the arms in {path}, such as {history.arms[0]!r}; "
            "add them first, or name their column with --arm"
        )
    if added := result.added_arms:
        print(f"Added {len(added):,} arms to the catalogue, such as {added[0]!r}.", file=sys.stderr)
    if result.skipped:
        print(result.describe_skipped(), file=sys.stderr)
    print(f"the workers of {settings.name!r} have stored {result.sent:,} interactions")
