"""The part of the public surface that can be read from the code, with no broker.

Each fact is a line of its own, so that a change which breaks no caller falsifies none.
"""

import inspect
from typing import Literal, get_args, get_origin

import msgspec
from typer.main import get_command

import evenhand
from evenhand.bandits.policies import POLICIES
from evenhand.cli.main import app
from evenhand.experiments.studies import STUDIES
from evenhand.replay.datasets import BUILT_IN
from evenhand.streams.events import Context, DecisionEvent, Feedback, Rejection
from evenhand.streams.settings import Settings

SECTIONS = ("python", "command", "setting", "policy", "event", "dataset", "study")
_EVENTS = {
    "context": Context,
    "decision": DecisionEvent,
    "reward": Feedback,
    "rejection": Rejection,
}
_PUBLIC_DUNDERS = ("__enter__", "__exit__")


def lines():
    found = {*_python(), *_command("command evenhand", get_command(app))}
    found.update(_fields("setting ", Settings))
    for name, policy in POLICIES.items():
        # A policy's defaults are tuning, which a release may improve.
        found.update([f"policy {name}", *_fields(f"policy {name}:", policy, defaults=False)])
    for name, event in _EVENTS.items():
        found.update(_fields(f"event {name}.", event))
    return found | {f"dataset {name}" for name in BUILT_IN} | {f"study {name}" for name in STUDIES}


def _python():
    for name in evenhand.__all__:
        member, line = getattr(evenhand, name), f"python {name}"
        yield from _callable(line, member)
        if not inspect.isclass(member):
            continue
        yield from (f"{line} is a {b.__name__}" for b in member.__mro__ if _is_built_in_error(b))
        for attribute in dir(member):
            is_public = not attribute.startswith("_") or attribute in _PUBLIC_DUNDERS
            if is_public and not hasattr(Exception, attribute):
                yield from _callable(f"{line}.{attribute}", getattr(member, attribute))
    yield from (f"python InvalidInput.{name}" for name in vars(evenhand.InvalidInput("")))
    yield from (f"python Recommender.summary()[{key!r}]" for key in _summary())


def _is_built_in_error(base):
    return issubclass(base, Exception) and base.__module__ == "builtins"


def _summary():
    return evenhand.Recommender("random", ["arm"]).summary()


def _callable(line, member):
    yield line
    if not callable(member) or line.endswith(_PUBLIC_DUNDERS):
        return
    if inspect.ismethod(member):
        yield f"{line} is a class method"
    arguments = [a for a in inspect.signature(member).parameters.values() if a.name != "self"]
    for position, argument in enumerate(arguments, 1):
        named = f"{line}({argument.name})"
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            yield f"{line} takes {argument.kind.description} arguments"
        if argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD):
            yield f"{named} at position {position}"
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            yield f"{named} by keyword"
        if argument.default is not argument.empty:
            yield f"{named} defaults to {argument.default!r}"


def _command(line, command):
    yield line
    position = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            names = [f"argument {(position := position + 1)}"]
        else:
            names = [] if parameter.hidden else [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield from (f"{line} {name} {fact}" for fact in _parameter(parameter))
    for name, child in getattr(command, "commands", {}).items():
        yield from _command(f"{line} {name}", child)


def _parameter(parameter):
    if getattr(parameter, "is_flag", False):
        yield "is a switch"
        return
    yield {1: "takes a value", -1: "takes values"}.get(parameter.nargs, f"takes {parameter.nargs}")
    if parameter.multiple:
        yield "repeats"
    if not parameter.required:
        yield "is optional"
    if parameter.default is not None:
        yield f"defaults to {parameter.default}"


def _fields(prefix, struct, defaults=True):
    for field in msgspec.structs.fields(struct):
        line = f"{prefix}{field.encode_name}"
        yield line
        if get_origin(field.type) is Literal:
            yield from (f"{line} may be {choice}" for choice in get_args(field.type))
        if isinstance(field.default, msgspec.Struct):
            yield from _fields(f"{line}.", field.type, defaults)
        elif defaults and isinstance(field.default, str | int | float | tuple | None):
            yield f"{line} defaults to {field.default!r}"
