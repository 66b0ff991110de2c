"""Before a replay: is anyone there to serve it, and do they agree on what it is?"""

import time
from collections.abc import Callable, Sequence

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import offering
from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.interactions import read_interactions
from evenhand.bandits.inputs.rules import MAX_SLOTS
from evenhand.replay.datasets.dataset import Dataset
from evenhand.replay.traffic import Traffic
from evenhand.streams.bulk.interactions import send_interactions
from evenhand.streams.kafka import connections
from evenhand.streams.kafka.topics import members_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import claim_dataset, publish_change
from evenhand.streams.state.manifest import WorkerConfig
from evenhand.streams.state.share_reader import ShareReader

_RESTORE_SECONDS = 60  # once workers have joined, for them to restore their partitions


def check_slots(dataset: Dataset, slots: int) -> None:
    if slots > (most := min(len(dataset.arms), MAX_SLOTS)):
        raise InvalidInput(f"--slots is at most {most} on {dataset.name}, got {slots}")


def prepare(
    settings: Settings,
    share_reader: ShareReader,
    traffic: Traffic,
    policies: Sequence[str],
    tick: Callable[[], None],
) -> tuple[list[str], int]:
    """Publish the arms and the history. Return the labels to send to, and the first round."""
    dataset = traffic.dataset
    if share_reader.catalogue.dataset:
        claim_dataset(settings, share_reader, dataset.name, dataset.fingerprint)
    labels = wait_for_roles(settings, share_reader, policies, tick)
    claim_dataset(settings, share_reader, dataset.name, dataset.fingerprint)
    first_round = _first_round(dataset, share_reader.catalogue)
    change = offering([] if first_round else traffic.arms())
    change.columns = list(dataset.columns)
    if not dataset.schedule:  # as `arms`, so that one which was retired stays so
        change.arms, change.offer = change.offer, []
    end = publish_change(settings, share_reader, change)
    while any(progress.catalogue < end for progress in share_reader.progress()):
        share_reader.update(0.1)
        tick()
    if history := traffic.history():
        send_interactions(settings, share_reader, read_interactions(history))
    return labels, first_round


def _first_round(dataset: Dataset, catalogue: Catalogue) -> int:
    """Where arms expire, time cannot go back. So go on from the last arm of any earlier replay."""
    newest = max(map(dataset.arm_number, catalogue.arms.row_of), default=0)
    if dataset.schedule is None or newest < len(dataset.arms):
        return 0
    return dataset.schedule.round_at(dataset.schedule.time_of_arrival(newest))


def wait_for_roles(
    settings: Settings,
    share_reader: ShareReader,
    policies: Sequence[str],
    tick: Callable[[], None] = lambda: None,
    roles: Sequence[str] = ("worker", "oracle"),
) -> list[str]:
    """Return the labels of these policies, or by default of all, once the roles serve them."""
    wanted = [_label(text) for text in policies]
    deadline = time.monotonic() + settings.patience
    with connections.admin_client(settings) as admin:
        while True:
            share_reader.update(0.2)
            tick()
            members = {role: members_of(admin, settings.name, role) for role in roles}
            configs, now = [m.config for m in share_reader.shares.complete()], time.monotonic()
            is_restored = configs and all(each.owner in members["worker"] for each in configs)
            served = _served(configs, "oracle" not in roles) if is_restored else []
            lacking = [label for label in wanted if label not in served]
            if served and all(members.values()) and not lacking:
                return list(dict.fromkeys(wanted)) or served
            if now < deadline + (_RESTORE_SECONDS if members["worker"] and not is_restored else 0):
                continue
            if not served:
                raise _absent("worker", "", settings)
            if lacking:
                problem = unknown("policy", lacking[0], served)
                raise InvalidInput(f"the workers of {settings.name!r} lack it: {problem}")
            raise _absent("oracle", " DATASET", settings)


def _served(configs: Sequence[WorkerConfig], with_shadows: bool) -> list[str]:
    """A shadow takes no requests, but may be taught from a log."""
    labels = [config.serving + config.shadows * with_shadows for config in configs]
    return [label for label in labels[0] if all(label in each for each in labels)]


def _label(text: str) -> str:
    """Take a policy as a worker was given it, or its label alone."""
    label, equals, _ = text.partition(":")[0].rpartition("=")
    return label.strip() if equals else text


def _absent(role: str, arguments: str, settings: Settings) -> InvalidInput:
    return InvalidInput(
        f"no {role} serves the name {settings.name!r}; start one with `evenhand {role}{arguments} "
        f"--name {settings.name}`, or wait longer for it with --patience"
    )
