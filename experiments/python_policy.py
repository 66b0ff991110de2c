"""Policies in plain Python: what they are asked, and how their answers are checked.

They run in `simulate` and `evaluate`, and never in a worker. `docs/python.md` gives the contract.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.bandits.errors import InvalidInput, unknown
from evenhand.bandits.inputs.ids import as_id
from evenhand.bandits.policies import POLICIES
from evenhand.bandits.policies.spec import PolicySpec, parse_spec, python_path


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyRequest:
    """What a policy in plain Python is asked to `choose` for, and is later given to `learn`.

    Attributes
    ----------
    user, features
        Who is asking, if that is known, and their context.
    arms
        The ids that may be shown, after the rules. There are at least `slots` of them.
    slots
        How many will be shown.
    arm_features
        The features of each of `arms`, and perhaps of other arms too.
    time, published
        Unix seconds, where the data has them: of this request, and by arm.
    random
        A generator that the run's seed fixes.
    """

    user: str | None
    features: Mapping[str, Any]
    arms: list[str] = field(repr=False)
    slots: int
    arm_features: Mapping[str, Mapping[str, Any]] = field(repr=False)
    time: float | None
    published: Mapping[str, float] = field(repr=False)
    random: np.random.Generator = field(repr=False)


@dataclass(frozen=True)
class PythonPolicySpec:
    label: str
    create: Callable[[], Any]  # a policy that has learned nothing from any run


class PythonPolicy:
    """One run's instance of someone's policy."""

    def __init__(self, spec: PythonPolicySpec) -> None:
        self._label, self._policy = spec.label, spec.create()
        _check_methods(spec.label, self._policy)

    def choose(self, request: PolicyRequest, is_allowed: Callable[[str], bool]) -> list[str]:
        """Return the row to show. `is_allowed` does not rely on a list that the policy may edit."""
        answer = self._policy.choose(request)
        is_one = isinstance(answer, str) or not isinstance(answer, Iterable)
        if isinstance(answer, set | frozenset):
            raise self._error("a set, which has no order")
        row = [answer] if is_one else list(islice(answer, request.slots))
        for place, arm in enumerate(row):
            if not isinstance(arm, str) or not is_allowed(arm):
                raise self._error(f"{arm!r:.60}, which is not among request.arms")
            if arm in row[:place]:
                raise self._error(f"{arm!r} twice")
        if len(row) < request.slots:
            raise self._error(f"only {len(row)} of the {request.slots} arms asked for")
        return [*map(str, row)]

    def learn(self, request: PolicyRequest, rewards: dict[str, float]) -> None:
        self._policy.learn(request, rewards)

    def import_interactions(self, interactions: list[tuple[str, str]]) -> None:
        if hasattr(self._policy, "import_interactions"):
            self._policy.import_interactions(interactions)

    def _error(self, answer: str) -> InvalidInput:
        return InvalidInput(f"policy {self._label!r}: choose returned {answer}", "policy")


AnySpec = PolicySpec | PythonPolicySpec


def parse_policies(policies: Any) -> dict[str, AnySpec]:
    """Read names, `module:Class` paths, classes and objects: one, a list, or a dict by label."""
    if isinstance(policies, Mapping):
        named = [(as_id(label, "policy"), policy) for label, policy in policies.items()]
        labelled = [(label, _parse(policy, label)) for label, policy in named]
    else:
        listed = policies if isinstance(policies, list | tuple) else [policies]
        labelled = [(spec.label, spec) for spec in map(_parse, listed)]
    specs: dict[str, AnySpec] = {}
    for label, spec in labelled:
        if specs.setdefault(label, spec) is not spec:
            raise InvalidInput(f"two policies have the label {label!r}", "policy")
    if not specs:
        raise InvalidInput("give at least one policy", "policy")
    return specs


def _parse(policy: Any, label: str = "") -> AnySpec:
    if isinstance(policy, str):
        if not (path := python_path(policy)):
            return parse_spec(policy)
        return _parse(_import(path["module"], path["name"]), label or path["label"] or policy)
    is_factory = isinstance(policy, type) or (callable(policy) and not hasattr(policy, "choose"))
    label = label or getattr(policy, "__name__", type(policy).__name__)
    if isinstance(policy, type) or not is_factory:
        _check_methods(label, policy)
    return PythonPolicySpec(label, policy if is_factory else partial(_copy, label, policy))


def _import(module: str, name: str) -> Any:
    """Look in the current folder too, as `python -m` does."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        found = vars(import_module(module.removesuffix(".py")))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and lacks something of its own
        problem = f"there is no module {module!r} in {folder} or on Python's path"
        raise InvalidInput(f"{problem}; {unknown('policy', module, POLICIES)}", "policy") from None
    if name not in found or isinstance(found[name], str):
        classes = [key for key, value in found.items() if hasattr(value, "choose")]
        raise unknown(f"policy in {module}:", name, classes, "policy")
    return found[name]


def _copy(label: str, policy: Any) -> Any:
    try:
        return deepcopy(policy)
    except (TypeError, RuntimeError) as error:
        raise InvalidInput(
            f"policy {label!r} cannot be copied for each run ({error}); give its class instead, "
            "or a function that makes it",
            "policy",
        ) from error


def _check_methods(label: str, policy: Any) -> None:
    for method in ("choose(request)", "learn(request, rewards)"):
        if not callable(getattr(policy, method.partition("(")[0], None)):
            raise InvalidInput(f"policy {label!r} has no method {method}", "policy")
