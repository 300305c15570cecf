"""Sharing a host's GPUs and cores among one user's jobs, by locks that end with their holder.

Each GPU and core has a file, which its job keeps locked. Each waiting claim also keeps a file
locked, which says what it wants. Files are examined and taken only under one more lock, the gate.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from ..spec.errors import StoreError
from ..spec.messages import plural
from ..spec.platform import Platform
from . import gpu_matching, gpus, processes

_GPU, _CORE, _WAITING = "gpu-", "core-", "waiting-"
_GATE_SECONDS = 2.0
"""How long to wait for the gate. It is held only for moments, unless its holder is suspended."""

_Wish = list[tuple[int, list[str]]]
"""What a claim wants of GPUs, then of cores: how many, and the files of those that would do."""


@dataclass
class Slots:
    """The GPUs that a job has locked, and the descriptors that hold its GPU and core locks."""

    gpus: list[str] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)

    def close(self) -> None:
        """Close this process's descriptors. A child that has inherited them keeps the locks."""
        while self.descriptors:
            os.close(self.descriptors.pop())


class Claim:
    """A job's entry in the host's queue, from the first `attempt` until one succeeds or `close`."""

    def __init__(self, platform: Platform, created: float, name: str) -> None:
        self._platform, self._name = platform, name
        # Names sort in the order of the queue.
        order = f"{created:020.6f}-{time.time_ns():020}-{os.urandom(4).hex()}"
        self._path = _folder() / f"{_WAITING}{order}"
        self._descriptor: int | None = None
        self.why = "Waiting for its turn on this host."

    def attempt(self) -> Slots | None:
        """Try once to lock all that the job needs. Return the locks, or None if it must wait."""
        count, cores = gpu_matching.needed(self._platform), self._platform.n_cpus_per_node or 0
        if not count and not cores:
            return Slots()
        # Read the locks before the devices. Otherwise a job of ours that ends in between would
        # look like someone else's process on its GPU.
        ours = taken()[0] if count else set()
        devices = gpu_matching.suitable(gpus.devices(), self._platform) if count else []
        with _gate() as entered:
            if not entered:
                return None
            locked = _locked()
            usable = [
                _file(gpu.entry)
                for gpu in devices
                if not gpu.busy or gpu.entry in ours or _file(gpu.entry) in locked
            ]
            wish = [(count, usable), (cores, [f"{_CORE}{core}" for core in _cores()])]
            self._announce(wish)
            held = locked | {_file(gpu.entry) for gpu in devices if gpu.busy}
            promised = _promised(locked, before=self._path.name)
            shares = _pick(wish, held | promised.keys())
            if [len(share) for share in shares] != [count, cores]:
                self.why = _explain(wish, len(devices), held, promised)
                return None
            slots = _take([name for share in shares for name in share])
            if slots:
                self.close()
            return slots

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._descriptor)
            self._descriptor = None

    def _announce(self, wish: _Wish) -> None:
        if self._descriptor is None:
            self._descriptor = _lock(self._path, fcntl.LOCK_EX)
        if self._descriptor is not None:
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, json.dumps([self._name, wish]).encode(), 0)


def taken(*, promised: bool = False) -> tuple[set[str], int]:
    """Return the entries of the locked GPUs, and the number of locked cores.

    With `promised`, those that are kept for waiting claims count too.
    """
    if not _folder().is_dir():
        return set(), 0
    with _gate() as entered:
        names = _locked()
        if promised and entered:
            names |= _promised(names).keys()
    return set(_entries(sorted(names))), sum(name.startswith(_CORE) for name in names)


def _folder() -> Path:
    return Path.home() / ".ddpw" / "locks" / processes.host()


def _file(entry: str) -> str:
    return _GPU + quote(entry, safe="")


def _entries(names: list[str]) -> list[str]:
    return [unquote(name.removeprefix(_GPU)) for name in names if name.startswith(_GPU)]


def _cores() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(processes.cpu_count()))


def _lock(path: Path, mode: int) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def _is_held(path: Path) -> bool:
    if (descriptor := _lock(path, fcntl.LOCK_SH)) is not None:
        os.close(descriptor)
    return descriptor is None


@contextmanager
def _gate() -> Iterator[bool]:
    """Lock the gate during a `with` block, and yield whether that succeeded in time."""
    folder, deadline = _folder(), time.monotonic() + _GATE_SECONDS
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        while (gate := _lock(folder / "gate", fcntl.LOCK_EX)) is None:
            if time.monotonic() > deadline:
                yield False
                return
            time.sleep(0.005)
        try:
            yield True
        finally:
            os.close(gate)
    except OSError as error:
        raise StoreError(
            f"GPUs and cores cannot be locked in {folder}: {error.strerror}. It must be writable, "
            "on a file system with flock."
        ) from None


def _locked() -> set[str]:
    paths = (path for path in _folder().iterdir() if path.name.startswith((_GPU, _CORE)))
    return {path.name for path in paths if _is_held(path)}


def _pick(wish: _Wish, gone: set[str]) -> list[list[str]]:
    """Return the GPU files and the core files that a wish would get, which may be too few."""
    return [[name for name in names if name not in gone][:count] for count, names in wish]


def _promised(locked: set[str], before: str | None = None) -> dict[str, str]:
    """Return the free files that are kept for waiting claims, each with its claim's name.

    Only the claims ahead of `before` count, if it is given. The files of dead claims are deleted.
    """
    promised: dict[str, str] = {}
    for path in sorted(_folder().glob(f"{_WAITING}*")):
        if path.name == before:
            break
        with suppress(FileNotFoundError, ValueError):  # It is leaving, or its disk was full.
            if not _is_held(path):
                path.unlink()
                continue
            name, wish = json.loads(path.read_bytes())
            # Nothing is kept for a claim that even the end of all our jobs would not satisfy.
            if all(count <= len(names) for count, names in wish):
                for share in _pick(wish, locked | promised.keys()):
                    promised |= dict.fromkeys(share, name)
    return promised


def _take(names: list[str]) -> Slots | None:
    """Lock all of these files, or lock none and return None."""
    slots = Slots(_entries(names))
    try:
        for name in names:
            if (descriptor := _lock(_folder() / name, fcntl.LOCK_EX)) is None:
                slots.close()
                return None
            slots.descriptors.append(descriptor)
    except OSError:
        slots.close()
        raise
    return slots


def _explain(wish: _Wish, devices: int, held: set[str], promised: dict[str, str]) -> str:
    parts = []
    for noun, (count, names), total in zip(
        ("GPU", "CPU"), wish, (devices, len(wish[1][1])), strict=True
    ):
        unheld = [name for name in names if name not in held]
        ahead = [promised[name] for name in unheld if name in promised]
        if len(unheld) - len(ahead) >= count:
            continue
        facts = {
            "free": len(unheld) - len(ahead),
            "held by your jobs": len(names) - len(unheld),
            "in use by other processes": total - len(names),
            f"kept for {', '.join(dict.fromkeys(ahead))}, which came first": len(ahead),
        }
        state = ", ".join(f"{n} {what}" for what, n in facts.items() if n or what == "free")
        has = f"of {total}, {state}" if total >= count else f"this host has {total} that would do"
        parts.append(f"{plural(count, noun)} ({has})")
    return f"Waiting for {' and '.join(parts)}."
