"""Waiting for a box that was granted, until each of its nodes answers and has its GPUs."""

from __future__ import annotations

import time
from collections.abc import Callable

from ...machine import gpu_matching
from ...spec.address import Address
from ...spec.errors import DdpwError, UnreachableError
from ...spec.platform import Platform, to_json
from ...spec.site import HOST
from ...spec.units import show_seconds
from ...store.ledger import Grant, Lease
from ...transport.session import session
from ..probe import Probe
from . import orders, watchdog
from .protocol import FAILED, RUNNING, SILENT, BootError, Box, Endpoint, NoAnswerError
from .providers.boot import ENVIRONMENT

# A new box may be missing from its provider's answers for a moment.
_MOST_ABSENCES = 5


def python_of(lease: Lease, platform: Platform) -> str | None:
    """Return the interpreter to use on a box, or None if the default `python3` will do."""
    is_default_image = orders.options_of(lease).image is None
    return platform.interpreter or (orders.provider_of(lease).python if is_default_image else None)


def _address(lease: Lease, node: Endpoint) -> Address:
    return Address(
        host=f"{node.user}@{node.host}",
        transport="openssh" if node.is_exclusive else "paramiko",
        port=node.port,
        identity_file=str(lease.key),
        known_hosts=str(lease.known_hosts),
        proxy_command=node.proxy_command,
        shared_in=str(lease.path) if node.is_exclusive else None,
        environment_file=ENVIRONMENT,
    )


def boot(lease: Lease, platform: Platform, deadline: float, check: Callable[[], None]) -> Box:
    """Wait until a box is ready and return it. Raise BootError if it fails or is too late.

    `check` is called after each look, once the latest rate is on record. It may raise.
    """
    credential, absences, waiting_for = lease.intent.credential, 0, "it was never looked at"
    while time.time() < deadline:
        try:
            box = orders.look(lease)
            absences += box is None
            if absences >= _MOST_ABSENCES or (box and box.state in (FAILED, SILENT)):
                what = f"reports it as {box.detail or FAILED}" if box else "no longer has it"
                raise BootError(
                    f"The box {lease.name} failed to start: {credential.provider} {what}."
                )
            if box and box.rate is not None and box.rate != lease.rate():
                lease.write("box", Grant(box.id, box.rate))
            check()
            waiting_for = f"{credential.provider} reports it as {box.detail if box else 'absent'}"
            if box and box.state == RUNNING and not (waiting_for := _greet(lease, box, platform)):
                return box
        except NoAnswerError as error:
            waiting_for = str(error).rstrip(".")
        time.sleep(credential.poll_interval)
    raise BootError(
        f"The box {lease.name} was not ready after "
        f"{show_seconds(time.time() - lease.intent.created)}: {waiting_for}. A large image may "
        "need a longer provisioning timeout."
    )


def _greet(lease: Lease, box: Box, platform: Platform) -> str:
    """Check each node's watchdog and GPUs. Return what is still missing, or "" if nothing is.

    Once nothing is missing, the nodes' addresses are recorded in the lease.
    """
    addresses, order = [_address(lease, node) for node in box.nodes], orders.order_of(lease)
    try:
        for address in addresses:  # sshd starts, and accepts our key, a while after the boot.
            watchdog.check(address, lease.name)
    except UnreachableError as error:
        return str(error).rstrip(".")
    wanted = Platform(n_gpus_per_node=order.need.gpus, device="cpu")
    for address in addresses:
        far = session(address, python_of(lease, platform))
        try:
            probe = Probe.from_json(
                far.ask("probe", kind=HOST, platform=to_json(wanted), software=False)
            )
        except UnreachableError as error:
            far.close()
            if "has no Python" in str(error):
                raise DdpwError(
                    f"The image of {lease.name} has no Python 3.10 or later on its PATH. Choose "
                    "another image, or give the Platform an interpreter."
                ) from None
            return str(error).rstrip(".")
        if (found := len(gpu_matching.suitable(probe.gpus, wanted))) < order.need.gpus:
            return f"its driver shows {found} of {order.need.gpus} GPUs"
    lease.write("box", Grant(box.id, lease.rate(), addresses))
    return ""
