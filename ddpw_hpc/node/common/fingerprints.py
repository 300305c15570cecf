"""Comparing plain data between caller and node by its hash, because a global may hold a token."""

from __future__ import annotations

import dataclasses
import hashlib
from enum import Enum
from pathlib import PurePath

_MAX_ITEMS = 20_000


class _NotPlain(Exception):
    pass


def fingerprint(value: object) -> str | None:
    """Return a hash of a modest amount of plain data, or None for anything else."""
    budget = [_MAX_ITEMS]

    def spell(item: object) -> str:
        budget[0] -= 1
        if budget[0] < 0:
            raise _NotPlain
        if item is None or isinstance(item, int | float | complex | str | bytes | PurePath | Enum):
            return repr(item)
        if isinstance(item, list | tuple):
            return f"[{','.join(map(spell, item))}]"
        if isinstance(item, set | frozenset):
            return f"{{{','.join(sorted(map(spell, item)))}}}"
        if isinstance(item, dict):
            return spell({*(spell(pair) for pair in item.items())})
        if type(item).__name__ in ("DictConfig", "ListConfig"):  # OmegaConf shows it unresolved.
            return repr(item)
        is_record = dataclasses.is_dataclass(item) or type(item).__name__.endswith("Namespace")
        if is_record and not isinstance(item, type) and hasattr(item, "__dict__"):
            return spell(vars(item))
        raise _NotPlain

    try:
        return hashlib.sha256(spell(value).encode(errors="replace")).hexdigest()[:16]
    except (_NotPlain, RecursionError, ValueError):
        return None
