"""Tables of options as people type them, in a file or after `--set`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_SWITCHES = ("sync_env", "verified")
_NUMBERS = ("busy_threshold", "gpu_ids")
_TEXTS = ("project", "entity", "group", "tags", "network", "subnetwork", "ssh_user")
_LISTS = ("gpu_ids", "zones")


def options(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the table with underscores in its keys, and its values in the types they need.

    A value that cannot be converted is left as it is, so that its own check refuses it.
    """
    named = {str(key).replace("-", "_"): value for key, value in table.items()}
    for key in _LISTS:
        if isinstance(named.get(key), str):
            named[key] = re.findall(r"[^\s,]+", named[key]) or named[key]
    return {key: _value(key, value) for key, value in named.items()}


def _value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_value(key, item) for item in value]
    if key in _TEXTS:
        return str(value) if type(value) is int else value
    if key in _SWITCHES and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    if key in _NUMBERS and isinstance(value, str) and re.fullmatch(r"-?\d{1,9}(\.\d\d?)?", value):
        value = float(value)
    return int(value) if type(value) is float and value.is_integer() else value
