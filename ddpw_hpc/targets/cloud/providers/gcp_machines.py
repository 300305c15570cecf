"""Turning an order into a Compute Engine request, and its instances into a Box."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from typing import Any

from ..protocol import FAILED, RUNNING, SILENT, STARTING, Box, Endpoint, Need, Order
from . import boot

IMAGE = (
    "projects/deeplearning-platform-release/global/images/family/"
    "pytorch-2-9-cu129-ubuntu-2204-nvidia-580"
)
BOX, NODES = "ddpw-box", "ddpw-nodes"
_USER = "ddpw"
_COMING_UP = {"PENDING", "PROVISIONING", "STAGING", "RUNNING"}
_STOPPED = {"STOPPING", "STOPPED", "DEPROVISIONING", "TERMINATED", "SUSPENDED"}
_SHORTEST, _LONGEST = 30, 120 * 24 * 3600

# This runs as root, perhaps before the guest agent has made the account that we log in to.
_AS_USER = """\
#!/bin/sh
user={user} script={script}
for _ in $(seq 120); do id "$user" && break; sleep 1; done >/dev/null 2>&1
set -- sh -c "cd; $script"
[ "$(id -un)" != "$user" ] && id "$user" && set -- runuser -u "$user" -- "$@"
HOME=${{HOME:-/root}} "$@" </dev/null >/dev/null 2>&1
"""


def disk_gb(need: Need) -> int:
    return max(need.disk_gb, 100)  # The default image takes no less.


def names(name: str, nodes: int) -> list[str]:
    return [name] if nodes == 1 else [f"{name}-{rank}" for rank in range(nodes)]


def request(order: Order, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the path under the zone, and the body, of the request that creates the instances.

    No service account is attached to them.
    """
    details, nodes, user = order.offer.details, order.need.nodes, options.get("ssh_user", _USER)
    zone = details["zone"]

    def in_zone(kind: str, name: str) -> str:
        return name if nodes > 1 else f"zones/{zone}/{kind}/{name}"  # In bulk, names are bare.

    # An image sets up CUDA and its Python in the files that only a login shell reads.
    startup = f"timeout 60 bash -lc {shlex.quote(boot.keep_environment())}\n{order.startup}"
    metadata = {
        "ssh-keys": f"{user}:{order.public_key.strip()}",
        "enable-oslogin": "FALSE",  # It would make the machine ignore that key.
        "block-project-ssh-keys": "TRUE",
        "startup-script": _AS_USER.format(user=shlex.quote(user), script=shlex.quote(startup)),
    }
    disk = {
        "sourceImage": order.image or IMAGE,
        "diskSizeGb": str(disk_gb(order.need)),
        "diskType": in_zone("diskTypes", "pd-balanced"),
    }
    network: dict[str, Any] = {"accessConfigs": [{"type": "ONE_TO_ONE_NAT", "name": "external"}]}
    if subnetwork := options.get("subnetwork"):
        network["subnetwork"] = _under(f"regions/{region(zone)}/subnetworks", subnetwork)
    if "network" in options or not subnetwork:
        network["network"] = _under("global/networks", options.get("network", "default"))
    if details["machine"].startswith("a3-"):
        network["nicType"] = "GVNIC"
    machine: dict[str, Any] = {
        "machineType": in_zone("machineTypes", details["machine"]),
        "labels": {BOX: order.name, NODES: str(nodes)},
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [network],
        "scheduling": {
            "onHostMaintenance": "TERMINATE" if order.offer.gpus else "MIGRATE",
            "automaticRestart": False,
            "maxRunDuration": {"seconds": str(math.ceil(_within_limits(order.lifetime)))},
            "instanceTerminationAction": "DELETE",
        },
    }
    if card := details.get("attach"):
        kind = in_zone("acceleratorTypes", card)
        machine["guestAccelerators"] = [
            {"acceleratorType": kind, "acceleratorCount": order.offer.gpus}
        ]
    if nodes == 1:
        return "instances", machine | {"name": order.name}
    return "instances/bulkInsert", {
        "count": str(nodes),
        "minCount": str(nodes),
        "perInstanceProperties": {name: {} for name in names(order.name, nodes)},
        "instanceProperties": machine,
    }


def region(zone: str) -> str:
    return zone.rpartition("-")[0]


def _under(folder: str, name: str) -> str:
    return name if "/" in name else f"{folder}/{name}"


def _within_limits(seconds: float) -> float:
    return min(max(seconds, _SHORTEST), _LONGEST)


def box(zone: str, name: str, count: int, instances: list[Any], options: Mapping[str, Any]) -> Box:
    """Return the Box that these instances make up. It has no rate, because GCP reports none.

    GCP's `TERMINATED` means that a machine has stopped and still has its disk.
    """
    states, nodes = {instance["status"] for instance in instances}, []
    for instance in instances:
        network = (instance.get("networkInterfaces") or [{}])[0]
        if host := (network.get("accessConfigs") or [{}])[0].get("natIP"):
            port, user = options.get("ssh_port", 22), options.get("ssh_user", _USER)
            nodes.append(Endpoint(host, port, user, network.get("networkIP")))
    state = RUNNING if states == {"RUNNING"} and len(nodes) == count else STARTING
    detail = ", ".join(sorted(states))
    if states & _STOPPED:
        state = FAILED
    elif states - _COMING_UP:  # Such as REPAIRING.
        state = SILENT
    elif len(instances) < count and state == STARTING and states == {"RUNNING"}:
        state, detail = FAILED, f"{len(instances)} of {count} nodes exist"
    return Box(f"{zone}/{name}/{count}", name, state, None, nodes, detail)
