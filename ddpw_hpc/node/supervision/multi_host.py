"""One host's supervisor for one attempt of a job that spans plain hosts.

The caller has locked devices on every host, and judges the attempt. This runs just one node of it.
"""

from __future__ import annotations

import dataclasses
import hmac
import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from ...lifecycle import attempts, verdict
from ...lifecycle.markers import ABORT
from ...machine import processes
from ...machine.gpu_masks import locked_mask
from ...spec.errors import StoreError
from ...store.folder import Attempt, Launch
from ...store.schema import Done, Failure
from ..common import rendezvous
from . import file_relay
from .supervisor import LocalGuard, Supervisor

TOKEN = "DDPW_RELAY_TOKEN"
_ARRIVAL_TIMEOUT, _LINGER = 60.0, 30.0


@dataclass(frozen=True)
class Orders:
    """What the caller tells one host about the attempt that it is to take part in."""

    attempt: int
    hosts: list[str]
    """The targets' names, in the order of their nodes."""
    gpus: list[str]
    locks: list[int]
    addresses: list[str]
    port: int
    listener: int | None
    """On the first host, the socket that the others connect to."""


def supervise_node(launch: Launch, given: str) -> int:
    """Run this host's node of one attempt. `given` is its Orders, as JSON."""
    orders, token = Orders(**json.loads(given)), os.environ.pop(TOKEN)
    index = launch.job.manifest.part.index if launch.job.manifest.part else 0
    for descriptor in (*orders.locks, *filter(None, [orders.listener])):
        os.set_inheritable(descriptor, False)
    processes.adopt_orphans()
    supervisor = Supervisor(launch, 0)
    # Every host has received the relay's token over SSH. Ray sends its token in the clear, so it
    # gets a different one, derived from the relay's.
    supervisor.ray_token = hmac.digest(token.encode(), b"ray", "sha256").hex()
    begin = dataclasses.replace(supervisor.begin(launch), hosts=orders.hosts)
    attempt = attempts.open_next(launch, launch, begin, orders.attempt)
    links = _gather(supervisor, orders, token) if index == 0 else _join(orders, token, index)

    def lost(node: int) -> None:
        with suppress(StoreError):
            cause = verdict.interruption("lost", launch.job.platform, orders.hosts[node])
            attempt.write("interruption", attempt.interruption() or cause)
            attempt.mark(ABORT)

    copier = file_relay.Relay(attempt, links, lost)
    if absent := sorted(set(range(1, len(orders.hosts)) if index == 0 else [0]) - set(links)):
        _give_up(attempt, index, _apart(orders, index, absent))
    else:
        variables = locked_mask(orders.gpus)
        if index == 0:
            own = links[1].getsockname()[0].removeprefix("::ffff:")
            variables[rendezvous.REACHED_AT] = own
        guard = LocalGuard(supervisor, attempt)
        guard.agents[supervisor.start_agent(attempt, index, variables)] = index
        status = guard.watch()
        if index not in attempt.done():
            _give_up(attempt, index, _why_silent(launch, attempt, index, status))
    deadline = time.monotonic() + _LINGER
    while index == 0 and copier.links and time.monotonic() < deadline:
        time.sleep(0.02)  # The other hosts' files are still relayed through this one.
    copier.close()
    return 0


def _gather(supervisor: Supervisor, orders: Orders, token: str) -> dict[int, socket.socket]:
    """Wait on the first host for the others to connect, and return their links by node."""
    links: dict[int, socket.socket] = {}
    deadline = time.monotonic() + _ARRIVAL_TIMEOUT
    with socket.socket(fileno=orders.listener) as listener:
        while len(links) < len(orders.hosts) - 1 and time.monotonic() < deadline:
            if supervisor.called_off():
                break
            if arrived := file_relay.admit(listener, token):
                links[arrived[0]] = arrived[1]
    return links


def _join(orders: Orders, token: str, index: int) -> dict[int, socket.socket]:
    link = file_relay.reach(orders.addresses, orders.port, token, index)
    return {0: link} if link else {}


def _apart(orders: Orders, index: int, absent: list[int]) -> Failure:
    """Return the failure that says which hosts could not reach each other."""
    own, others = orders.hosts[index], ", ".join(orders.hosts[node] for node in absent)
    if index == 0:
        return Failure("start", f"{others} did not reach {own} in time.", host=others)
    message = (
        f"{own} cannot reach {others} at any of {', '.join(orders.addresses)} on port "
        f"{orders.port}. The hosts of one job need an open network between them."
    )
    return Failure("start", message, host=own)


def _why_silent(launch: Launch, attempt: Attempt, index: int, status: int) -> Failure | None:
    """Return why this host's agent ended without a record, or None if another node is the cause.

    This is judged here, because the evidence is on this host alone.
    """
    evidence = verdict.gather(launch.job, launch, attempt, status)
    others = {node: Done("") for node in range(evidence.platform.n_nodes) if node != index}
    failure = verdict.judge(dataclasses.replace(evidence, done=others)).failure
    return failure and dataclasses.replace(failure, host=failure.host or processes.host())


def _give_up(attempt: Attempt, index: int, failure: Failure | None) -> None:
    """Record this node as stopped, in place of its agent, and abort the attempt."""
    done = Done(processes.host(), [failure] if failure else [], stopped=True)
    attempt.write(f"done-{index}", done)
    attempt.mark(ABORT)
