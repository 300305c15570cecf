"""Which manifest a job runs under.

`job.json` is written once. A retry that changes the job puts a whole new manifest into its launch's
`submission.json`, so that the change and the launch appear in one step, or not at all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..spec.errors import PlatformError, StoreError
from ..spec.platform import Platform
from . import records
from .schema import Manifest, Submission


@dataclass
class InForce:
    """The manifest of one launch of the job at `path`. Each record is read when it is needed."""

    path: Path
    launch: int
    is_pinned: bool = False
    """Whether it stays in force when a later launch is seen."""
    given: Manifest | None = None

    @cached_property
    def original(self) -> Manifest:
        record = records.read(self.path / "job.json", Manifest)
        if record is None:
            raise StoreError(f"{self.path} is not a job folder: job.json is missing.")
        return record

    @cached_property
    def manifest(self) -> Manifest:
        for number in range(self.launch, 0, -1):  # A launch that its target refuses is removed.
            path = self.path / f"launch-{number}" / "submission.json"
            if record := records.read(path, Submission):
                return record.manifest or self.original
            if self.is_pinned:
                raise StoreError(f"The job folder {self.path} is damaged: {path} is missing.")
        return self.given or self.original

    @cached_property
    def platform(self) -> Platform:
        with interpreting(self.path):
            return Platform(**self.manifest.platform)


@contextmanager
def interpreting(job: Path) -> Iterator[None]:
    """Report a value that is refused as damage to the manifest, not as the user's mistake."""
    try:
        yield
    except PlatformError as error:
        raise StoreError(
            f"The record {job / 'job.json'} is damaged or from a newer release: {error}"
        ) from None


def with_fields(
    base: Mapping[str, Any], source: Mapping[str, Any], names: Iterable[str]
) -> dict[str, Any]:
    """Return the Platform fields `base`, with these names set or unset as they are in `source`."""
    taken = set(names)
    kept = {name: value for name, value in base.items() if name not in taken}
    return kept | {name: value for name, value in source.items() if name in taken}


def differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Return the keys that only one of two dicts has, or that have different values."""
    names = dict.fromkeys([*one, *other])
    return [name for name in names if one.get(name, ...) != other.get(name, ...)]
