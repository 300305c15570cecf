"""A folder of records, on which each folder in `folder` builds."""

from __future__ import annotations

import copy
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..spec.errors import StoreError
from . import records
from .outages import patiently
from .schema import End

R = TypeVar("R")
F = TypeVar("F", bound="Folder")
_LONGEST_CACHING = 70.0


def numbered(names: list[str], prefix: str, suffix: str = "") -> list[int]:
    """Return, in order, the number N of each name of the form `{prefix}-N{suffix}`."""
    ours = (name for name in names if name.startswith(f"{prefix}-") and name.endswith(suffix))
    numbers = (name[len(prefix) + 1 : len(name) - len(suffix)] for name in ours)
    return sorted(int(number) for number in numbers if number.isdecimal())


@dataclass(frozen=True)
class Folder:
    """A folder that holds records."""

    path: Path

    def names(self, *, fresh: bool = False) -> list[str]:
        kept: list[str] | None = vars(self).get("_names")
        return records.names_in(self.path, fresh=fresh) if kept is None else kept

    def listed(self: F, *, fresh: bool = False) -> F:
        """List the folder now, and return a copy of it that answers from that one listing.

        Use the copy for one look only, because it never sees a file that appears later.
        """
        view = copy.copy(self)
        vars(view)["_names"] = records.names_in(self.path, fresh=fresh)
        return view

    def read(self, name: str, kind: type[R]) -> R | None:
        return records.read(self.path / name, kind) if name in self.names() else None

    def by_node(self, prefix: str, kind: type[R]) -> dict[int, R]:
        """Return the records named `{prefix}-N.json`, by node number N."""
        nodes = numbered(self.names(), prefix, ".json")
        found = {node: records.read(self.path / f"{prefix}-{node}.json", kind) for node in nodes}
        return {node: record for node, record in found.items() if record is not None}

    def end(self) -> End | None:
        return self.read("end.json", End)

    def conclude(self, end: End, *, durable: bool = True) -> End:
        """Record the end, unless one is recorded already, and return the one that stands."""
        return self.first("end.json", end, durable=durable)

    def add_folder(self, name: str, fill: Callable[[Path], object], own: str, record: R) -> bool:
        """Create a subfolder in one step, and return False if another writer has its name.

        It holds `record` under the name `own`, and what `fill` writes.
        """
        path = self.path / name
        draft = records.temporary_name(path)
        with records.writing(path):
            patiently(lambda: draft.mkdir(exist_ok=True), draft)
            try:
                fill(draft)
                records.write(draft / own, record)
                patiently(lambda: draft.rename(path), draft)
            except (OSError, StoreError):
                shutil.rmtree(draft, ignore_errors=True)
                # File systems differ in the error, so look at the outcome.
                if name not in records.names_in(self.path, fresh=True):
                    raise
                # NFS may resend the request, which then fails on the rename that we made ourselves.
                return Folder(path).read(own, type(record)) == record
        return True

    def first(self, name: str, record: R, *, durable: bool = False) -> R:
        """Write a record unless another writer was first, and return the one that stands."""
        if records.write_once(self.path / name, record, durable=durable):
            return record
        start = time.monotonic()
        while (waited := time.monotonic() - start) < _LONGEST_CACHING:
            if standing := records.read(self.path / name, type(record)):
                return standing
            records.refresh(self.path)
            time.sleep(min(waited / 4, 1))
        raise StoreError(f"{self.path / name} exists, but its file system does not show it here.")
