"""Lists the public surface of the ddpw_hpc that Python finds, with one fact on each line.

At a release, `python tests/promises/surface.py` prints the lines to add to `released.txt`.
"""

import dataclasses
import inspect
import re
import sys

import ddpw_hpc
from ddpw_hpc.api.remote import RemoteFunction
from ddpw_hpc.api.wrapper import WrappedFunction
from ddpw_hpc.cli.app import build
from ddpw_hpc.control.trial import Trial
from ddpw_hpc.dashboard.routes import application
from ddpw_hpc.node.context import Context
from ddpw_hpc.training.run import Run

# Users get objects of these classes from us, although no module exports them.
HANDED_OUT = (Context, RemoteFunction, Run, Trial, WrappedFunction)
PROTOCOLS = ("__call__", "__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__bool__")


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("ddpw_hpc")


def _parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind, own = parameter.kind, parameter.name
        if kind is parameter.VAR_POSITIONAL:
            yield f"{name} takes *args"
        elif kind is parameter.VAR_KEYWORD:
            yield f"{name} takes **kwargs"
        elif own != "self":
            if kind is not parameter.KEYWORD_ONLY:
                yield f"{name} takes {own} at position {position}"
            if kind is not parameter.POSITIONAL_ONLY:
                yield f"{name} takes {own} by name"
            if parameter.default is parameter.empty:
                yield f"{name} requires {own}"
            elif isinstance(parameter.default, int | float | str | None):
                yield f"{name} has the default {own}={parameter.default!r}"


def _members(name, cls):
    for base in cls.__mro__[1:-1]:
        if not base.__name__.startswith("_") and (not _is_ours(base) or issubclass(cls, Exception)):
            yield f"{name} derives from {base.__name__}"
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    is_made_by_users = cls not in HANDED_OUT
    for position, field in enumerate(fields if is_made_by_users else ()):
        yield f"{name} has the field {field} at position {position}"
    own = [base for base in cls.__mro__ if _is_ours(base)]
    members = {member for base in own for member in vars(base)}
    members |= {*fields, *getattr(cls, "__members__", ())}
    for source in (inspect.getsource(base) for base in own):
        for targets in re.findall(r"(?m)^ +(self\.[\w., ]+)(?::.*)? = ", source):
            members |= set(re.findall(r"self\.(\w+)(?![\w.])", targets))
    for member in members:
        if member in PROTOCOLS:
            yield f"{name}.{member} exists"
        elif not member.startswith("_") or (member == "__init__" and is_made_by_users):
            yield from _describe(f"{name}.{member}", getattr(cls, member, None), deep=False)


def _describe(name, thing, deep=True):
    yield f"{name} exists"
    if inspect.ismodule(thing):
        for export in thing.__all__:
            yield from _describe(f"{name}.{export}", getattr(thing, export))
    elif inspect.isclass(thing) and deep:
        yield from _members(name, thing)
    elif inspect.isroutine(thing) and _is_ours(thing):
        yield from _parameters(name, thing)


def _commands(name, command):
    yield f"{name} exists"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        yield f"{name} takes an argument at position {position}"
        if argument.required:
            yield f"{name} requires argument {position}"
    for option in (one for one in command.params if one not in arguments):
        value = "" if option.is_flag else " VALUE"
        yield from (f"{name} takes {flag}{value}" for flag in option.opts + option.secondary_opts)
        if option.required:
            yield f"{name} requires {option.opts[0]}"
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", below)


def _routes():
    for route in application(None).routes:
        for method in getattr(route, "methods", {"GET"}) - {"HEAD"}:
            yield f"{method} {route.path or '/'} exists"


def facts():
    found = {*_describe("ddpw_hpc", ddpw_hpc), *_commands("ddpw", build(None)), *_routes()}
    return found.union(*(_describe(cls.__name__, cls) for cls in HANDED_OUT))


if __name__ == "__main__":
    sys.stdout.writelines(f"{fact}\n" for fact in sorted(facts()))
