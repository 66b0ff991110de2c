"""Noticing that a change of parameters has started a new model."""

import shlex
from collections.abc import Iterator, Mapping

from evenhand.bandits.policies.spec import PolicySpec, parse_spec
from evenhand.streams.state.manifest import WorkerConfig


def label_warnings(stored: WorkerConfig, specs: Mapping[str, PolicySpec]) -> Iterator[str]:
    """Name each new, unlabelled policy that takes the place of one of its kind."""
    dropped = [label for label in (*stored.serving, *stored.shadows) if label not in specs]
    for new in specs.values():
        if new.label == new.text and new.label not in stored.policies:
            former = (parse_spec(stored.policies[label]) for label in dropped)
            if old := next((spec for spec in former if spec.name == new.name), None):
                yield (
                    f"{new.label!r} starts from an empty model: a policy with no label is known by "
                    f"its whole text, so it is not {old.label!r}, whose model is still stored. "
                    + _remedy(old, new)
                )


def _remedy(old: PolicySpec, new: PolicySpec) -> str:
    if old.structure() != new.structure():
        return "That model does not fit these parameters; `evenhand warm-start` can train this one"
    if ":" not in old.label:
        relabelled = shlex.quote(f"{old.label}={new.text}")
        return f"To go on with that model, start the workers with --policy {relabelled}"
    save, load = (f"old.model --policy {shlex.quote(spec.label)}" for spec in (old, new))
    return (
        f"To go on with that model, run `evenhand model save {save}` and `evenhand model load "
        f"{load}`. A label, as in main={new.name}, keeps a model through such changes"
    )
