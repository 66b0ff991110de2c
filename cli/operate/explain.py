"""`evenhand explain`: why a user gets what they get."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evenhand.cli.options.common import EmbeddedBroker, Json, Name, User, labels
from evenhand.cli.text import print_json, print_table, printable, read_features

if TYPE_CHECKING:
    from evenhand.operations.explain import PolicyExplanation

_ARMS_SHOWN, _FEATURES_SHOWN = 25, 3


def explain(
    user: User,
    policies: Annotated[list[str] | None, labels("those that served the user")] = None,
    features: Annotated[
        str | None, Option(metavar="JSON", help="The context.", show_default="the user's last")
    ] = None,
    broker: EmbeddedBroker = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Show a user's record, and each arm's estimate, bonus and strongest features."""
    from evenhand.streams.settings import load_settings

    settings, context = load_settings(broker=broker, name=name), read_features(features)

    from evenhand.operations.explain import explain as work_out

    found = work_out(settings, user, policies or (), context)
    if as_json:
        print_json(found)
        return
    print(f"User {user!r}" + ("" if found.known else ", of whom there is no record"))
    print(f"Features: {printable(json.dumps(found.features, ensure_ascii=False))}")
    for label, explanation in found.policies.items():
        _show(label, explanation)


def _show(label: str, found: "PolicyExplanation") -> None:
    record = "no rounds yet"
    if found.rounds:
        record = f"earned {found.reward:,.6g} in {found.rounds:,} round{'s' * (found.rounds > 1)}"
        record += f", an accuracy of {found.reward / found.rounds:.3f}"
    print(f"\n{label}: {record}")
    arms = found.arms[:_ARMS_SHOWN]
    columns: dict[str, list[Any]] = {
        "<arm": [arm.arm for arm in arms],
        "chance": [arm.chance for arm in arms],
        "estimate": [arm.estimate for arm in arms],
        "bonus": [arm.bonus for arm in arms],
        "their record": [f"{a.reward:.4g} of {a.plays}" if a.plays else None for a in arms],
        "<strongest features": [_strongest(arm.features) for arm in arms],
    }
    filled = {head: cells for head, cells in columns.items() if any(c is not None for c in cells)}
    print_table(list(filled), zip(*filled.values(), strict=True))
    if more := len(found.arms) - len(arms):
        print(f"and {more:,} more, which --json lists")


def _strongest(features: dict[str, float]) -> str | None:
    shown = list(features.items())[:_FEATURES_SHOWN]
    return ", ".join(f"{name} {amount:+.2g}" for name, amount in shown) or None
