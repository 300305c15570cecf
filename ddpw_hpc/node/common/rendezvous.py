"""Where the ranks meet: a port on the first node, and an address that the others can reach."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import time
from contextlib import suppress
from typing import NoReturn

from ...machine import processes, slurm_job
from ...spec.errors import DdpwError
from ...spec.site import Site

LOOPBACK = "127.0.0.1"
REACHED_AT = "DDPW_REACHED_AT"
"""A variable with an address at which the other hosts have already reached this one."""
_SIOCGIFADDR = 0x8915


def reserve_port(port: int | None, *, listen: bool, public: bool) -> socket.socket:
    """Hold a port until the ranks are done, so that no other job on this node is given it.

    A socket that is bound but not listening still lets rank 0 bind the port. One that listens
    queues ranks that arrive before the store does, which spares them torch's half-second retries.
    """
    both = public and socket.has_dualstack_ipv6()
    holder = socket.socket(socket.AF_INET6 if both else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if both:
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    try:
        holder.bind(("" if public else LOOPBACK, port or 0))
        if listen:
            holder.listen(socket.SOMAXCONN)
    except OSError as error:
        holder.close()
        raise DdpwError(
            f"master_port {port} cannot be used on {processes.host()}: {error.strerror}. "
            "Leave master_port unset to get a free port."
        ) from None
    return holder


def serve_store(holder: socket.socket) -> NoReturn:
    """Host torch's key-value store, as torchrun's agent does, so that rank 0 may end first."""
    try:
        processes.die_with_parent()
        from torch.distributed import TCPStore

        port = holder.getsockname()[1]
        _store = TCPStore(
            LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=holder.fileno()
        )
        while True:
            time.sleep(3600)
    finally:
        os._exit(1)


def _resolve(name: str) -> list[str]:
    try:
        return [str(info[4][0]) for info in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def _resolves_outward(name: str) -> bool:
    """Whether a name resolves, and to no loopback address.

    Debian, for one, maps a host's own name to 127.0.1.1.
    """
    found = _resolve(name)
    return bool(found) and not any(map(is_loopback, found))


def _interfaces() -> dict[str, str]:
    """Return the IPv4 address of each network interface but the loopback."""
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[name] = socket.inet_ntoa(reply[20:24])
    return {name: address for name, address in found.items() if not address.startswith("127.")}


def own_addresses(site: Site) -> list[str]:
    """Return the names and addresses at which this node may be reached, the likeliest first.

    There are several, because its own name may mean nothing to its peers.
    """
    slurm_name, interfaces = slurm_job.node_name(), _interfaces()
    if site.master_interface:
        if site.master_interface not in interfaces:
            raise DdpwError(
                f"master_interface is {site.master_interface!r}, and {processes.host()} has an "
                f"address only on: {', '.join(interfaces)}."
            )
        return [interfaces[site.master_interface]]
    if site.master_suffix:
        return [(slurm_name or processes.host().partition(".")[0]) + site.master_suffix]
    names = [os.environ.get(REACHED_AT), slurm_name, processes.host(), *interfaces.values()]
    return list(dict.fromkeys(name for name in names if name))


def own_choice(addresses: list[str]) -> str:
    """Return the address at which the first node's ranks reach that same node."""
    return next(filter(_resolves_outward, addresses), addresses[0])


def choose_address(addresses: list[str], port: int | None = None) -> str:
    """Return the first address that is no loopback and, if a `port` is given, answers on it."""
    for address in filter(_resolves_outward, addresses):
        with suppress(OSError):
            if port:
                socket.create_connection((address, port), timeout=5).close()
            return address
    raise DdpwError(
        f"{processes.host()} cannot reach the first node at any of {', '.join(addresses)}"
        f"{f' on port {port}' if port else ''}. Set master_addr, or the target's master_interface, "
        "to one that it can reach; or master_port to a port that the firewall lets through."
    )


def is_loopback(address: str) -> bool:
    return address == "localhost" or address.startswith(("127.", "::1", "::ffff:127."))


def numeric(address: str) -> str:
    """Resolve a name to an IP address, and prefer IPv4 where there is a choice."""
    found = [each.removeprefix("::ffff:") for each in _resolve(address)]
    if not found:
        raise DdpwError(f"{processes.host()} cannot resolve {address!r}. Check master_addr.")
    return min(found, key=lambda each: ":" in each)


def address_towards(peer: str) -> str:
    """Return this node's own address on the route to `peer`."""
    family = socket.AF_INET6 if ":" in peer else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 9))  # Sends nothing: it only picks the route.
            return str(probe.getsockname()[0])
    except OSError as error:
        raise DdpwError(
            f"{processes.host()} cannot reach the first node at {peer}: {error.strerror}. Set "
            "master_addr, or the target's master_interface, to one that it can reach."
        ) from None


def help_gloo(master: str) -> None:
    """Point Gloo at the interface that leads to `master`, if this host's name is of no use.

    By default Gloo listens on what that name resolves to, which may be a loopback address. The
    user's own GLOO_SOCKET_IFNAME is kept.
    """
    if "GLOO_SOCKET_IFNAME" in os.environ or _resolves_outward(processes.host()):
        return
    with suppress(OSError, DdpwError):
        own = address_towards(master)
        for name, address in _interfaces().items():
            if address == own:
                os.environ["GLOO_SOCKET_IFNAME"] = name
