"""Reading a policy as people write it: `linucb`, `linucb:alpha=1,ridge=4`, `main=linucb`."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.base import Policy

_PYTHON_PATH = re.compile(
    r"((?P<label>[^:=]+)=)?(?P<module>[^\W\d][\w-]*(\.\w+)*):(?P<name>[^\W\d]\w*)"
)


class PolicySpec(NamedTuple):
    text: str
    label: str  # keys the policy's state, events and metrics
    name: str
    policy: Policy

    def structure(self) -> dict[str, Any]:
        """Return what stored state depends on, and must therefore stay as it is."""
        return {"policy": self.name, "list": self.policy.list, **self.policy.structure()}


def python_path(text: str) -> re.Match[str] | None:
    """Read a policy in plain Python, written `module:Class` or `label=module:Class`."""
    path = _PYTHON_PATH.fullmatch(text)
    return path if path and path["module"] not in POLICIES else None


def parse_spec(text: str) -> PolicySpec:
    """Read one policy. Its label is the text as typed, unless one is given.

    >>> spec = parse_spec("main=linucb:alpha=1")
    >>> spec.label, spec.name, spec.policy.alpha
    ('main', 'linucb', 1.0)
    """
    head, _, tail = as_id(text, "policy").partition(":")
    label, _, name = (part.strip() for part in head.rpartition("="))
    if name not in POLICIES:
        if label and (first := re.split(r"[\s,;(]", label)[0]) in POLICIES and first != label:
            problem = f"policy {text!r}: parameters follow a colon, as in {first}:NAME=VALUE"
            raise InvalidInput(problem, "policy")
        if python_path(text):
            problem = f"{text!r} names a policy in plain Python, which runs only when given to"
            hint = unknown("policy", name, POLICIES)
            raise InvalidInput(f"{problem} simulate or evaluate; here it is an {hint}", "policy")
        raise unknown("policy", name, POLICIES, "policy")
    parameters: dict[str, str] = {}
    for item in filter(str.strip, tail.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if key not in POLICIES[name].__struct_fields__:
            raise unknown(f"{name} parameter", key, POLICIES[name].__struct_fields__, "policy")
        if not equals or key in parameters:
            raise InvalidInput(f"policy {text!r}: give {key} once, as {key}=VALUE", "policy")
        parameters[key] = f"0{value}" if value.startswith(".") else value
    try:
        policy = msgspec.convert(parameters, POLICIES[name], strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).rstrip("`").partition(" - at `$.")
        problem = problem.replace("`str`", repr(parameters.get(key))).replace(" | null", "")
        raise InvalidInput(f"policy {text!r}: {key}{': ' * bool(key)}{problem}", "policy") from None
    return PolicySpec(text, label or text, name, policy)


def parse_specs(texts: Iterable[str]) -> dict[str, PolicySpec]:
    """Read several policies, by label."""
    specs: dict[str, PolicySpec] = {}
    for spec in map(parse_spec, texts):
        if specs.setdefault(spec.label, spec) is not spec:
            raise InvalidInput(f"two policies have the label {spec.label!r}", "policy")
    return specs
