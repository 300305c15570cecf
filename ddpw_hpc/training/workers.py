"""Reading a DataLoader whose workers may die of the SIGTERM with which Slurm warns of preemption.

Torch raises from a SIGCHLD handler when a worker dies, wherever the main thread is: in the middle
of an optimizer's step, no checkpoint could follow. Here a death interrupts only the wait for a
batch, and workers that were terminated are started again.
"""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..machine.processes import signal_name
from ..spec.errors import DdpwError
from ..spec.messages import say, warn
from ..store.pickles import find_attribute

_SET_HANDLER = "_utils.signal_handling._set_SIGCHLD_handler"
_ITERATOR = "dataloader._MultiProcessingDataLoaderIter"
_awaited: list[Any] = []
"""The workers that the main thread is waiting for."""
# Abandoned iterators are kept alive, because torch records workers under their iterator's id(),
# which therefore must not be used again.
_abandoned: list[Any] = []


class _WorkerDied(Exception):
    """Raised by the SIGCHLD handler to interrupt the wait for a batch."""


def _interrupt_if_dead(number: int = 0, frame: FrameType | None = None) -> None:
    if any(worker.exitcode for worker in _awaited):
        _awaited.clear()
        raise _WorkerDied


@functools.cache
def _can_supervise() -> bool:
    """Whether torch has the private names that this module uses. If not, it warns once."""
    set_handler = find_attribute(torch.utils.data, _SET_HANDLER)
    # An iterator has its attributes only once it has started workers, so look in its code.
    code = find_attribute(torch.utils.data, f"{_ITERATOR}.__init__.__code__")
    attributes = {*getattr(code, "co_names", ()), *vars(DataLoader(torch.utils.data.Dataset()))}
    if set_handler and attributes >= {"_workers", "_shutdown", "_iterator"}:
        return True
    warn(
        f"the DataLoader of torch {torch.__version__} differs from the one that ddpw knows, so "
        "it is read plainly. If a preemption kills its workers, no checkpoint can follow."
    )
    return False


@contextmanager
def supervised() -> Iterator[None]:
    """Within the block, let a worker's death interrupt only the wait for a batch."""
    if threading.current_thread() is not threading.main_thread() or not _can_supervise():
        yield
        return
    # Torch installs its handler once, and would otherwise displace ours later.
    find_attribute(torch.utils.data, _SET_HANDLER)()
    before = signal.signal(signal.SIGCHLD, _interrupt_if_dead)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, before)


def _workers(iterator: Any) -> list[Any]:
    return list(getattr(iterator, "_workers", ()))


def _deaths(loader: DataLoader[Any], iterator: Any) -> set[int]:
    """Return the exit codes of workers that have died. If any has, abandon the iterator."""
    codes = {worker.exitcode for worker in _workers(iterator) if worker.exitcode}
    if codes:
        iterator._shutdown = True  # An orderly shutdown could wait for ever on half a message.
        _abandoned.append(iterator)
        loader._iterator = None
        for worker in _workers(iterator):
            worker.kill()
            worker.join()
    return codes


def read(loader: DataLoader[Any], rewind: Callable[[int], int]) -> Generator[Any, None, None]:
    """Yield each of the loader's batches once, starting again any workers that are terminated.

    `rewind(n)` prepares the loader for a new pass after n batches have been yielded. It returns how
    many batches at the start of that pass are repeats.
    """
    if not loader.num_workers or not _can_supervise():
        rewind(0)
        yield from loader
        return
    count = 0
    while True:
        repeats, iterator = rewind(count), loader._iterator
        try:
            with _awaiting(iterator):
                iterator = iter(loader)
            while True:
                with _awaiting(iterator):
                    batch = next(iterator)
                if (repeats := repeats - 1) < 0:
                    count += 1
                    yield batch
        except StopIteration:
            return
        except GeneratorExit:
            _deaths(loader, iterator)
            raise
        except Exception:
            # A dying worker's sockets close a moment before its exit code is there.
            ended = wait([worker.sentinel for worker in _workers(iterator)], 0.5)
            for worker in _workers(iterator):
                worker.join(1 if worker.sentinel in ended else 0)
            if not (codes := _deaths(loader, iterator)):
                raise
        if others := codes - {-signal.SIGTERM}:
            raise _failure(others.pop())
        say("the DataLoader's workers were terminated, and are started again.")


@contextmanager
def _awaiting(iterator: Any) -> Iterator[None]:
    try:
        _awaited[:] = _workers(iterator)
        _interrupt_if_dead()
        yield
    finally:
        _awaited.clear()


def _failure(code: int) -> DdpwError:
    how = f"was killed by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
    short = code in (-signal.SIGKILL, -signal.SIGBUS)
    advice = "Memory or /dev/shm may be full: use fewer workers" if short else "Try num_workers=0"
    return DdpwError(f"A DataLoader worker {how}. {advice}.")


def close(loader: DataLoader[Any]) -> None:
    """End persistent workers."""
    if _can_supervise():
        _deaths(loader, loader._iterator)
        loader._iterator = None
