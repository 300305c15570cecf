"""Collecting what a task's OmegaConf configs need on a node, without resolving them.

A config that stays unresolved follows the task's changes, and keeps secrets out of the job folder.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...node.common.config_state import HYDRA_RESOLVERS, ConfigState, resolver_table
from ...node.common.fingerprints import fingerprint
from ...spec.messages import warn

_RESOLVER = re.compile(r"\$\{\s*([\w.-]+)\s*:")
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*['\"]?(\w+)")
_NOW = re.compile(r"\$\{now:[^${}]*\}")
_TARGET = re.compile(r"'_target_': '([\w.]+)'")
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|AUTH|(^|_|API)(KEY|PASS)(_|$)", re.I
)
_SHORTEST_SECRET = 6


class Configs:
    """What the configs that have been pickled for a job refer to."""

    def __init__(self) -> None:
        self._state = ConfigState()
        self._left_behind: dict[str, str] = {}
        self.targets: set[str] = set()
        """The dotted names of the classes and functions that Hydra may instantiate from them."""

    def note(self, obj: Any) -> None:
        """Prepare an object for pickling, if it is a config. A nested node brings its root."""
        omegaconf: Any = sys.modules.get("omegaconf")
        is_config = omegaconf and issubclass(type(obj), getattr(omegaconf, "Container", ()))
        if not is_config or vars(obj).get("_parent") is not None:
            return
        api, text = omegaconf.OmegaConf, repr(obj)
        self._state.used.update(_RESOLVER.findall(text))
        self.targets.update(_TARGET.findall(text))
        variables = os.environ.keys() & _VARIABLE.findall(text)
        for name in variables:
            is_secret = _SECRET_NAME.search(name)
            self._state.variables[name] = None if is_secret else fingerprint(os.environ[name])
        for moment in set(_NOW.findall(text)):
            with suppress(Exception):  # This caches the time, so every rank and attempt gets it.
                api.create([moment], parent=obj)[0]
        secrets = [name for name in variables if _SECRET_NAME.search(name)]
        values = [os.environ[n] for n in variables if len(os.environ[n]) >= _SHORTEST_SECRET]
        for cache in api.get_cache(obj).values() if variables else ():
            for key, value in list(cache.items()):  # The node works these out again.
                if any(n in str(key) for n in secrets) or any(v in str(value) for v in values):
                    del cache[key]

    def take_resolvers(self, pickled: Callable[[object], bytes]) -> None:
        """Pickle the resolvers that are neither OmegaConf's nor Hydra's."""
        for name, resolver in list((resolver_table() or {}).items()):
            cells = (cell.cell_contents for cell in getattr(resolver, "__closure__", None) or ())
            owners = {str(getattr(one, "__module__", "")).partition(".")[0] for one in cells}
            if name in HYDRA_RESOLVERS and "hydra" in owners:
                self._state.has_hydra_resolvers = True
            elif "omegaconf" not in owners:
                try:
                    data = pickled(resolver)
                except Exception as error:
                    self._left_behind[name] = f"cannot be pickled ({error})"
                    continue
                if any(os.fsencode(secret) in data for secret in _secret_values()):
                    self._left_behind[name] = "holds a secret, which must not be stored"
                else:
                    self._state.resolvers[name] = data

    def state(self) -> ConfigState | None:
        """Return what the node needs, once every config has been noted."""
        if "omegaconf" not in sys.modules:
            return None
        if resolver_table() is None:
            warn("ddpw cannot find this OmegaConf's resolvers, so register them in the task.")
        for name in sorted(self._left_behind.keys() & self._state.used):
            warn(
                f"the resolver {name!r} {self._left_behind[name]}, so the job "
                "has it only if the task or one of its imports registers it."
            )
        holder = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
        if holder and holder.initialized():
            self._state.hydra = _hydra_as_data(holder.get())
        return self._state


def secrets_read_by(config: Any) -> dict[str, str]:
    """Return the secret variables that a config reads with `oc.env`, and their values."""
    names = filter(_SECRET_NAME.search, os.environ.keys() & _VARIABLE.findall(repr(config)))
    return {name: os.environ[name] for name in names if len(os.environ[name]) >= _SHORTEST_SECRET}


def _secret_values() -> list[str]:
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value for value in named if len(value) >= _SHORTEST_SECRET]


def _hydra_as_data(node: Any) -> dict[str, Any]:
    """Return Hydra's own config, resolved except for what comes from secret variables."""
    secrets, api = _secret_values(), sys.modules["omegaconf"].OmegaConf

    def resolved(container: Any, key: Any, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {name: resolved(container[key], name, raw[name]) for name in raw}
        if isinstance(raw, list):
            return [resolved(container[key], *item) for item in enumerate(raw)]
        if isinstance(raw, str) and "${" in raw and not _VARIABLE.search(raw):
            with suppress(Exception):  # If the task reads it, it gets the error.
                value = container[key]
                value = api.to_container(value, resolve=True) if api.is_config(value) else value
                return raw if any(secret in str(value) for secret in secrets) else value
        return raw

    raw = api.to_container(node, resolve=False)
    data = {name: resolved(node, name, raw[name]) for name in raw if not name.endswith("help")}
    job = raw.get("job", {})
    for name, value in job.get("env_set", {}).items():  # Hydra has exported each of them.
        if name in job["env_copy"] or "${" in str(value):
            data["job"]["env_set"][name] = f"${{oc.env:{name}}}"
    return data
