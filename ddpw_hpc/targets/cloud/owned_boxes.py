"""The boxes that this process owns. It sends their heartbeats, and deletes them when it exits."""

from __future__ import annotations

import atexit
import math
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from ...spec.messages import say, warn
from ...spec.states import State
from ...spec.units import show_seconds
from ...store.ledger import Lease
from ...store.schema import End, Failure, cancelled
from . import target, twins
from .heartbeat import Pulse
from .teardown import tear_down


@dataclass
class _Ward:
    """What this process keeps about one box that it owns."""

    pulse: Pulse
    idle_timeout: float
    reuse_key: str
    """What the box was rented as. Another job may reuse it only if it asks for the same."""
    last_busy: float = field(default_factory=time.time)


_wards: dict[Lease, _Ward] = {}
lock = threading.RLock()
"""The lock that is held while an idle box is given to a job, or deleted."""
os.register_at_fork(after_in_child=_wards.clear)


def take(lease: Lease, idle_timeout: float, reuse_key: str) -> None:
    """Start a lease's heartbeat and its watching thread. Call this before the box is ordered."""
    _wards[lease] = _Ward(Pulse(lease), idle_timeout, reuse_key)
    guard_exit()
    threading.Thread(target=_tend, args=[lease], name="ddpw-lease", daemon=True).start()


def guard_exit() -> None:
    """Arrange for this process's boxes to be deleted at exit, and on SIGTERM or SIGHUP.

    Call this again after the first connection. Exit handlers run in reverse order, and ours must
    run while that connection is still open.
    """
    atexit.unregister(_leave)
    atexit.register(_leave)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # Off the main thread, rely on the watchdog.
                signal.signal(number, _on_signal)


def _on_signal(number: int, _: object) -> None:
    if not _wards:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    if number == signal.SIGHUP:  # The terminal is gone, and a message would raise.
        signal.signal(number, signal.SIG_IGN)  # The shell sends a second one.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.exit(128 + number)


def give_up(lease: Lease) -> None:
    """Stop looking after a box and sending its heartbeat, without deleting it."""
    if ward := _wards.pop(lease, None):
        ward.pulse.close(wait=True)


def beat(lease: Lease) -> None:
    _wards[lease].pulse.beat()


def idle(reuse_key: str) -> list[Lease]:
    """Return this process's boxes with this key that have no job. Call it while holding `lock`."""
    alike = [lease for lease, ward in list(_wards.items()) if ward.reuse_key == reuse_key]
    return [lease for lease in alike if not lease.use().launch and not lease.releasing()]


def _tend(lease: Lease) -> None:
    """Watch a lease until it closes or is given up.

    The box is then released when its job ends, whether or not anybody waits for that job.
    """
    while (ward := _wards.get(lease)) and not lease.closed():
        try:
            _look_after(lease, ward)
        except Exception as error:  # Whatever it is, the box still costs money.
            warn(f"the box {lease.name} cannot be looked after: {error}")
            time.sleep(30)
        time.sleep(max(min(lease.intent.credential.poll_interval * 2, ward.idle_timeout / 4), 1))
    _wards.pop(lease, None)


def _look_after(lease: Lease, ward: _Ward) -> None:
    twins.remove(lease)
    launch, use = lease.launch(), lease.use()
    if parting := lease.releasing():
        if parting.problem:
            time.sleep(20 * lease.intent.credential.poll_interval)
            tear_down(lease, parting.why)
    elif use.launch is None:
        with lock:
            over = min(lease.use().since + ward.idle_timeout, use.ends_at or 0)
            if lease.use().launch is None and time.time() >= over:
                tear_down(lease, "it was idle")
    elif launch is None:
        tear_down(lease, "its job was removed")
    elif launch.path in target.starting:
        ward.last_busy = time.time()
    elif end := launch.end():
        target.end_job(launch, end)
    elif target.Rented().poll(launch, fresh=False).state is not State.PENDING:
        ward.last_busy = time.time()
    elif time.time() - ward.last_busy > ward.idle_timeout:
        why = f"The job had not begun on its box after {show_seconds(ward.idle_timeout)}"
        target.end_job(launch, End("failed", Failure("start", f"{why} (idle_timeout).")))


def _leave() -> None:
    """End this process's jobs and delete their boxes, as it exits.

    A Ctrl-C here abandons the fetching, but each box's deletion is still tried.
    """
    patience = math.inf
    for lease in [lease for lease in list(_wards) if not lease.closed()]:
        try:
            if launch := lease.launch():
                # An end may have come from a process that could not fetch the files.
                if not (end := launch.end()):
                    say(f"job {launch.job.id} ends with its caller. Fetching what it has written.")
                why = "The job's caller exited, and without detach=True a job ends with it."
                target.end_job(launch, end or cancelled(why), patience=patience)
        except (Exception, KeyboardInterrupt, SystemExit):
            patience = -1
        with suppress(Exception, KeyboardInterrupt, SystemExit):
            tear_down(lease, "its caller exited")
