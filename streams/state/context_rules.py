"""A context's rules, with the settings' own and the time at which lifetimes are judged."""

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.rules import Rules, parse_rules
from evenhand.bandits.inputs.times import as_time
from evenhand.streams.events import Context
from evenhand.streams.state.manifest import WorkerConfig


def rules_for(
    context: Context, arrival_ms: int, config: WorkerConfig, catalogue: Catalogue
) -> tuple[Rules | None, float | None]:
    """Return the rules, or None if there are none, and the time that the context itself gave."""
    rules = parse_rules(
        context.where,
        context.exclude,
        context.pinned,
        config.max_shows if context.max_shows is None else context.max_shows,
        config.skip_rewarded if context.skip_rewarded is None else context.skip_rewarded,
        context.min_slots,
    )
    try:
        given = None if context.time is None else as_time(context.time, "time")
    except InvalidInput:
        if catalogue.arms.has_lifetimes:
            raise
        given = None  # it may be a field of the caller's own, which earlier releases ignored
    if catalogue.arms.is_timed():
        rules = rules or Rules()
        rules.time = arrival_ms / 1000 if given is None else given
    return rules, given
