"""Taking numbers of any size, from callers who wrote for a service that had no limit."""

import math
from typing import Any

from evenhand.bandits.inputs.features import MAX_DEPTH, MAX_VALUE, FeatureRules, signed_log

_LONGEST_NAME = 400  # or a long key over a long list would cost the product of their lengths


def with_logarithms(features: dict[str, Any], rules: FeatureRules) -> dict[str, Any]:
    """Move each number that `flatten` would refuse to the column that the `log` rule gives it.

    >>> with_logarithms({"car": {"price": 5e6, "doors": 2}}, FeatureRules())
    {'car': {'price': None, 'doors': 2}, 'log(car.price)': 15.424948670398354}
    """
    logarithms: dict[str, float] = {}

    def kept(name: str, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH or name in rules.ignore:
            return value
        if isinstance(value, dict):
            prefix = f"{name[:_LONGEST_NAME]}." if depth else ""
            return {key: kept(prefix + key, inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list):
            name = name[:_LONGEST_NAME]
            return [
                kept(name if isinstance(item, dict) else f"{name}[{place}]", item, depth + 1)
                for place, item in enumerate(value)
            ]
        is_large = isinstance(value, int | float) and MAX_VALUE < abs(value) < math.inf
        if is_large and name not in rules.log:
            logarithms[f"log({name})"] = signed_log(value)
            return None
        return value

    return {**kept("", features, 0), **logarithms}
