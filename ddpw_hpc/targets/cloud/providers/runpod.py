"""RunPod, through version 2 of its REST API. A box is a pod, or a cluster of them."""

from __future__ import annotations

import base64
import math
import re
import shlex
from pathlib import Path
from typing import Any

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import (
    FAILED,
    PREFIX,
    RUNNING,
    STARTING,
    Box,
    Endpoint,
    Need,
    Offer,
    OfferGoneError,
    Order,
)
from . import boot, cards, causes
from .http import Api, Reply, dollars, pages

TITLE = "RunPod"
IMAGE, IMAGE_CUDA = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", "12.8"
_DISK = 0.10 / cards.HOURS_A_MONTH
"""Dollars an hour for a GB of container disk, which the catalogue does not list."""

# `args` replaces the image's command, which is what starts sshd. RunPod's images keep that in
# /start.sh. The last line keeps the container alive, and with it the watchdog.
_ARGS = "sh -c 'printenv DDPW_BOOT | base64 -d | sh'"
_SSHD = """\
[ -x /start.sh ] && exec /start.sh </dev/null
{
mkdir -p -m 700 "$HOME/.ssh"
echo "$PUBLIC_KEY" >>"$HOME/.ssh/authorized_keys"
export DEBIAN_FRONTEND=noninteractive
command -v sshd || { apt-get update && apt-get install -y openssh-server; }
ssh-keygen -A
service ssh start
exec sleep infinity
} </dev/null
"""
# A pod's own key has been seen to be refused by REST, and accepted by GraphQL.
_ENDING = """\
KEY=$RUNPOD_API_KEY
ask DELETE {url}/v2/pods/"$RUNPOD_POD_ID" || ask POST {url}/graphql \\
'{{"query":"mutation {{ podTerminate(input: {{podId: \\"'"$RUNPOD_POD_ID"'\\"}}) }}"}}'
"""


class Adapter:
    """The Provider for RunPod."""

    self_destruct = boot.SELF_DESTRUCT
    python: str | None = None

    def __init__(self, credential: Credential, folder: Path) -> None:
        self._api = Api(TITLE, credential, "https://api.runpod.io")
        self._tier: str = credential.options.get("cloud", "secure")

    def offers(self, need: Need) -> list[Offer]:
        if not need.gpus:
            raise causes.gpus_only(TITLE)
        tiers = ["secure", "community"] if self._tier == "any" else [self._tier]
        if need.nodes > 1:
            if "secure" not in tiers:
                raise ProviderError(
                    "RunPod has clusters only in its secure cloud. Use n_nodes=1, or give the "
                    "credential cloud = 'secure'."
                )
            tiers = ["secure"]
        found = []
        with self._api.reading():
            for tier in tiers:
                query = {
                    "include": "AVAILABILITY",
                    "product": "CLUSTER" if need.nodes > 1 else "POD",
                    "count": need.gpus * need.nodes,
                    "cloud": tier.upper(),
                }
                rows = self._all("list its GPUs", "catalog/gpus", "gpus", query)
                prices = {row["id"]: (row.get("price") or {}).get(tier) for row in rows}
                prices = self._cluster_prices() if need.nodes > 1 else prices
                found += [one for row in rows if (one := _offer(row, tier, need, prices))]
        return sorted(found, key=lambda offer: offer.price or math.inf)

    def _cluster_prices(self) -> dict[str, Any]:
        """Return the price of each type of GPU in a cluster, which only GraphQL lists."""
        query = {"query": "query { gpuTypes { id clusterPrice } }"}
        reply = self._api.ask("list its prices", "POST", "/graphql", body=query)
        listed = (reply.data.get("data") or {}).get("gpuTypes") if reply.ok else None
        return {row["id"]: row["clusterPrice"] for row in listed or ()}

    def create(self, order: Order) -> str:
        need, offer = order.need, order.offer
        if need.vendor == "rocm" and not order.image:
            raise ProviderError("RunPod's default image is for NVIDIA GPUs. Name one for ROCm.")
        ending = _ENDING.format(url=shlex.quote(self._api.url))
        script = boot.script(order.startup, ("RUNPOD_POD_ID", "RUNPOD_API_KEY"), ending) + _SSHD
        body: dict[str, Any] = {
            "name": order.name,
            "image": order.image or IMAGE,
            "disk": need.disk_gb,
            "ports": ["22/tcp"],
            "args": _ARGS,
            "env": {
                "PUBLIC_KEY": order.public_key.strip(),
                "DDPW_BOOT": base64.b64encode(script.encode()).decode(),
            },
        }
        if need.nodes > 1:
            kind, body["type"] = "clusters", "TRAINING"
            body["compute"] = {
                "gpuTypeId": offer.details["gpu"],
                "gpuCountPerPod": offer.gpus,
                "podCount": need.nodes,
            }
        else:
            kind, body["cloud"] = "pods", offer.details["tier"].upper()
            floors = {
                "minCudaVersion": not order.image and IMAGE_CUDA,
                "minVcpuCountPerGpu": math.ceil((need.cpus or 0) / offer.gpus),
                "minRamPerGpu": math.ceil((need.memory_gb or 0) / offer.gpus),
            }
            body["gpu"] = {"id": offer.details["gpu"], "count": offer.gpus}
            body["gpu"] |= {name: floor for name, floor in floors.items() if floor}
        reply = self._api.ask("create a box", "POST", f"/v2/{kind}", body=body, once=True)
        if not reply.ok:
            raise self._not_created(reply, offer)
        with self._api.reading():
            return f"{kind}/{reply.data['id']}"

    def _not_created(self, reply: Reply, offer: Offer) -> ProviderError:
        """Return the error for a refused order, chosen by the words of the reply.

        RunPod answers 400 both when it has no capacity and when a rule is broken.
        """
        said = reply.said.lower()
        if reply.status == 400 and re.search("balance|funds", said):
            return causes.no_funds(TITLE, reply.said)
        if reply.status in (400, 403) and re.search("quota|spend(ing)? limit", said):
            return causes.no_quota(TITLE, offer, reply.said)
        if reply.status == 400 and re.search("availab|capacity|resources|stock|placed", said):
            return causes.no_capacity(TITLE, offer, reply.said)
        if reply.status == 403:  # This is said of one pool of machines, and another may be open.
            return causes.no_access(TITLE, offer, reply.said)
        refusal = self._api.refusal("create a box", reply)
        return OfferGoneError(str(refusal)) if reply.status == 400 else refusal

    def box(self, box_id: str, order: Order) -> Box | None:
        is_cluster = box_id.startswith("clusters/")
        reply = self._api.ask("show a box", "GET", f"/v2/{box_id}{'/pods' * is_cluster}")
        if reply.is_absent:
            return None
        if not reply.ok:
            raise self._api.refusal("show a box", reply)
        with self._api.reading():
            pods = reply.data["pods"] if is_cluster else [reply.data]
            return _box(box_id, order.name, pods, order.need.nodes if is_cluster else 1)

    def boxes(self) -> list[Box]:
        with self._api.reading():
            members: dict[str | None, list[Any]] = {}
            for pod in self._all("list its boxes", "pods", "pods", {"includeClusterPods": "true"}):
                members.setdefault((pod.get("cluster") or {}).get("id"), []).append(pod)
            groups = [(f"pods/{pod['id']}", pod["name"], [pod]) for pod in members.get(None, ())]
            # A cluster that has no pods yet is about to cost money too.
            groups += [
                (f"clusters/{cluster['id']}", cluster["name"], members.get(cluster["id"], []))
                for cluster in self._all("list its boxes", "clusters", "clusters", {})
            ]
            ours = (group for group in groups if (group[1] or "").startswith(PREFIX))
            return [box for group in ours if (box := _box(*group, max(1, len(group[2]))))]

    def destroy(self, box_id: str) -> None:
        reply = self._api.ask("delete a box", "DELETE", f"/v2/{box_id}")
        if not reply.ok and not reply.is_absent:
            raise self._api.refusal("delete a box", reply)

    def _all(self, what: str, path: str, key: str, query: dict[str, Any]) -> list[Any]:
        def fetch(cursor: str | None) -> tuple[list[Any], str | None]:
            place = {"cursor": cursor} if cursor else {}
            reply = self._api.ask(what, "GET", f"/v2/{path}", query | place)
            if not reply.ok:
                raise self._api.refusal(what, reply)
            return reply.data[key], (reply.data.get("pagination") or {}).get("nextCursor")

        return pages(fetch)


def _offer(row: Any, tier: str, need: Need, prices: dict[str, Any]) -> Offer | None:
    gpu, memory = row["id"], row["memory"]
    vendor = "rocm" if "AMD" in (row.get("manufacturer"), gpu.split()[0]) else "cuda"
    most = (row.get("maxCount") or {}).get(tier)
    if (
        not row.get(tier)
        or row.get("availability") == "NONE"
        or (most is not None and most < need.gpus)
        or not cards.fits(f"{gpu} {row['name']}", memory, vendor, need)
    ):
        return None
    each = dollars(prices.get(gpu))
    price = each and round((each * need.gpus + _DISK * need.disk_gb) * need.nodes, 4)
    name, details = cards.label(row["name"], memory), {"gpu": gpu, "tier": tier}
    # No member of a cluster can delete it, and RunPod has no deadline of its own.
    is_pod, region = need.nodes == 1, f"{tier} cloud"
    return Offer(f"{gpu}/{tier}", name, need.gpus, price, region, details, ends_itself=is_pod)


def _box(box_id: str, name: str, pods: list[Any], count: int) -> Box | None:
    states = {pod["status"] for pod in pods}
    if states == {"TERMINATED"} and box_id.startswith("pods/"):
        return None
    nodes = []
    for pod in sorted(pods, key=lambda pod: (pod.get("cluster") or {}).get("rank") or 0):
        direct = (pod.get("ssh") or {}).get("direct")
        inner = ((pod.get("cluster") or {}).get("ip") or "").partition("/")[0] or None
        if direct and (inner or count == 1):
            user = direct.get("username") or "root"
            nodes.append(Endpoint(direct["host"], int(direct["port"]), user, inner))
    state = RUNNING if states == {"RUNNING"} and len(nodes) == count else STARTING
    costs = [cost for pod in pods if (cost := dollars(pod.get("cost")))]
    return Box(
        box_id,
        name,
        FAILED if states & {"EXITED", "ERROR", "TERMINATED"} else state,
        sum(costs) if len(costs) == count else None,
        nodes,
        ", ".join(sorted(states)),
        {"NCCL_SOCKET_IFNAME": "ens1"} if count > 1 else {},
    )
