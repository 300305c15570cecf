"""Giving a rank what its OmegaConf configs resolve with: resolvers, and the state of Hydra."""

from __future__ import annotations

import functools
import io
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from ...spec.messages import warn
from ...store import pickles
from .fingerprints import fingerprint
from .import_hooks import when_imported

HYDRA_RESOLVERS = ("hydra", "now", "python_version")


@dataclass
class ConfigState:
    """What the caller's configs refer to outside themselves. They travel unresolved."""

    resolvers: dict[str, bytes] = field(default_factory=dict)
    """The user's resolvers, each in a pickle of its own, so that one cannot fail the others."""
    python: tuple[int, int] = sys.version_info[:2]
    """The version of Python that the resolvers were compiled for."""
    used: set[str] = field(default_factory=set)
    """The names of the resolvers that the task's configs use."""
    has_hydra_resolvers: bool = False
    hydra: dict[str, Any] | None = None
    """What `HydraConfig.get()` gave, as plain data."""
    variables: dict[str, str | None] = field(default_factory=dict)
    """The caller's variables that `oc.env` reads, with fingerprints unless they are secret."""


def resolver_table() -> dict[str, Any] | None:
    """Return OmegaConf's table of resolvers, which is private, or None if it is not there."""
    container = getattr(sys.modules.get("omegaconf.basecontainer"), "BaseContainer", None)
    return getattr(container, "_resolvers", None)


def restore(state: ConfigState, *, warnings: bool) -> None:
    when_imported("omegaconf", lambda it: _add_resolvers(state, it.OmegaConf, warnings))
    if state.has_hydra_resolvers:
        if state.used.intersection(HYDRA_RESOLVERS) or (state.hydra and resolver_table()):
            try:
                __import__("hydra")
            except ImportError as error:
                warn(f"Hydra's resolvers, such as ${{now:...}}, will not work here: {error}.")
        when_imported("hydra", lambda _: _enter_hydra(state))
    for name, digest in state.variables.items() if warnings else ():
        if name not in os.environ or digest not in (None, fingerprint(os.environ[name])):
            here = "has another value" if name in os.environ else "is not set"
            warn(
                f"a config reads ${{oc.env:{name}}}, which {here} here, unlike in the caller. To "
                "send the caller's value, name it in `env` or `secrets`."
            )


def _add_resolvers(state: ConfigState, api: Any, warnings: bool) -> None:
    table = resolver_table()
    if inherited := state.resolvers.keys() - (table or {}).keys():
        for method in filter(vars(api).get, ("register_new_resolver", "legacy_register_resolver")):
            setattr(api, method, staticmethod(_giving_way(getattr(api, method), inherited)))
    for name, data in state.resolvers.items():
        try:
            if state.python != sys.version_info[:2] or table is None:
                raise ValueError("this node has another version of Python or OmegaConf")
            table[name] = pickles.Unpickler(io.BytesIO(data)).load()
        except Exception as error:
            if warnings and name in state.used and name not in (table or ()):
                warn(f"the resolver {name!r} cannot be loaded: {error}. Register it in the task.")


def _giving_way(register: Any, inherited: set[str]) -> Any:
    """Let a module that the task imports later register its resolver, as it did in the caller."""

    @functools.wraps(register)
    def replacing(name: str, *args: Any, **kwargs: Any) -> Any:
        if name in inherited and (resolver_table() or {}).pop(name, None):
            inherited.remove(name)
        return register(name, *args, **kwargs)

    return replacing


def _enter_hydra(state: ConfigState) -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.utils import setup_globals
    from omegaconf import OmegaConf

    table = resolver_table() or {}
    own = {name: table[name] for name in HYDRA_RESOLVERS if name in table}
    setup_globals()
    table.update(own)
    if state.hydra:
        flags = {"readonly": True, "struct": True, "allow_objects": True}
        holder: Any = HydraConfig.instance()
        holder.cfg = OmegaConf.create({"hydra": state.hydra}, flags=flags)
