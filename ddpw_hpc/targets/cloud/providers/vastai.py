"""Vast.ai, a market of single machines. A box is one on-demand instance."""

from __future__ import annotations

import json
import math
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....machine.gpu_matching import sold_as
from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import FAILED, PREFIX, RUNNING, SILENT, STARTING, Box, Endpoint, Need, Offer, Order
from . import boot, cards, causes
from .http import Api, Reply, dollars, pages

TITLE = "Vast.ai"
IMAGE = "vastai/pytorch:@vastai-automatic-tag"
SEARCH, CREATE, SHOW = "search its offers", "create a box", "show a box"
LIST, DELETE, ATTACH = "list its boxes", "delete a box", "attach an SSH key"
_INTERVALS = {CREATE: 4.5, DELETE: 3, SHOW: 2, LIST: 1}
_LONGEST_ONSTART = 4096
_CHEAPEST = 64
"""How many offers a search returns. Each counts against a daily quota."""
_FLOORS = {
    "min_reliability": ("reliability", 0.95),
    "min_download_mbit": ("inet_down", 200),
    "min_upload_mbit": ("inet_up", 100),
    "min_disk_mb": ("disk_bw", 200),
    "min_cuda": ("cuda_max_good", 12.4),
}
"""The options that set the least quality of a host, each with its filter and its default."""

# Some images never act on a key that is attached through the API.
_AUTHORISE = (
    'mkdir -p -m 700 "$HOME/.ssh"\nprintf "\\n%s\\n" {key} >>"$HOME/.ssh/authorized_keys"\n'
)
_ENDING = "KEY=$CONTAINER_API_KEY\nask DELETE {url}/api/v0/instances/$CONTAINER_ID/ {{}}"


class Adapter:
    """The Provider for Vast.ai."""

    self_destruct = boot.SELF_DESTRUCT

    def __init__(self, credential: Credential, folder: Path) -> None:
        self._api = Api(
            TITLE,
            credential,
            "https://console.vast.ai",
            intervals=_INTERVALS,
            is_throttled=lambda reply: reply.status == 429 and not _is_spent(reply),
        )
        self._options = credential.options
        self.python: str | None = self._options.get("python", "/venv/main/bin/python")
        self._attached: set[str] = set()

    def offers(self, need: Need) -> list[Offer]:
        if need.nodes > 1:
            raise causes.one_node_only(TITLE, need.nodes)
        if not need.gpus:
            raise causes.gpus_only(TITLE)
        query = self._query(need)
        with self._api.reading():
            if need.gpu_type:  # The search knows only exact names.
                known = self._data(SEARCH, "GET", "/api/v0/gpu_names/unique/")["gpu_names"]
                names = [name.replace("_", " ") for name in known]
                query["gpu_name"] = {"in": [name for name in names if cards.is_model(name, need)]}
                if not query["gpu_name"]["in"]:
                    return []
            rows = self._data(SEARCH, "POST", "/api/v0/bundles/", body=query)["offers"]
            found = [offer for row in rows if (offer := _offer(row, need))]
        return sorted(found, key=lambda offer: offer.price or math.inf)

    def _query(self, need: Need) -> dict[str, Any]:
        query: dict[str, Any] = {
            "type": "on-demand",
            "rentable": {"eq": True},
            "rented": {"eq": False},
            "external": {"eq": False},
            "num_gpus": {"eq": need.gpus},
            "gpu_arch": {"eq": "amd" if need.vendor == "rocm" else "nvidia"},
            "disk_space": {"gte": need.disk_gb},
            "duration": {"gte": need.seconds},
            "allocated_storage": need.disk_gb,
            "order": [["dph_total", "asc"]],
            "limit": _CHEAPEST,
        }
        for option, (column, default) in _FLOORS.items():
            if option != "min_cuda" or need.vendor == "cuda":
                query[column] = {"gte": self._options.get(option, default)}
        if self._options.get("verified", True):
            query["verified"] = {"eq": True}
        if need.cpus:
            query["cpu_cores_effective"] = {"gte": need.cpus}
        if need.memory_gb:
            query["cpu_ram"] = {"gte": need.memory_gb * 1024}
        size = cards.split(need.gpu_type or "")[1]
        if least := max(size or 0, need.gpu_memory_gb or 0):
            # In MiB, and a driver reports up to a sixteenth less than the label.
            query["gpu_ram"] = {"gte": least * 950} | ({"lte": size * 1030} if size else {})
        return query

    def create(self, order: Order) -> str:
        ending = _ENDING.format(url=shlex.quote(self._api.url))
        onstart = boot.script(order.startup, ("CONTAINER_ID", "CONTAINER_API_KEY"), ending)
        onstart += _AUTHORISE.format(key=shlex.quote(order.public_key.strip()))
        if len(onstart) > _LONGEST_ONSTART:
            raise ProviderError(
                f"The boot script has {len(onstart)} characters. Vast.ai takes {_LONGEST_ONSTART}."
            )
        body = {
            "client_id": "me",
            "image": order.image or IMAGE,
            "disk": max(8, order.need.disk_gb),
            "label": order.name,
            "env": {},
            "onstart": onstart,
            "runtype": "ssh_direc ssh_proxy",  # As its own client spells it.
            "cancel_unavail": True,  # Else a machine that is taken leaves a stopped box.
        }
        reply = self._api.ask(
            CREATE, "PUT", f"/api/v0/asks/{order.offer.id}/", body=body, once=True
        )
        with self._api.reading():
            # It can say `success: false` of a box that it made, but could not start.
            if reply.ok and (reply.data.get("new_contract") or not reply.said):
                return str(int(reply.data["new_contract"]))
        said = reply.said.lower()
        refusal = self._refusal(CREATE, reply, order.offer)
        if not _is_bad_key(reply) and (
            reply.status == 410 or reply.is_absent or re.search("no_such_ask|invalid_price", said)
        ):
            refusal = causes.no_capacity(TITLE, order.offer, reply.said)
        raise refusal

    def box(self, box_id: str, order: Order) -> Box | None:
        reply = self._api.ask(SHOW, "GET", f"/api/v0/instances/{box_id}/", {"owner": "me"})
        if _is_gone(reply):
            return None
        with self._api.reading():
            row = self._checked(SHOW, reply)["instances"]
            box = None if row is None else self._box(row)
        if box and box.state != FAILED and order.public_key and box_id not in self._attached:
            self._attach(box_id, order.public_key.strip())
        return box

    def _attach(self, box_id: str, key: str) -> None:
        """Attach our SSH key to a box. After a failure, the next look at the box tries again.

        Vast.ai's SSH proxy needs the key attached. A direct login does not, so a failure can wait.
        """
        with suppress(ProviderError):
            path = f"/api/v0/instances/{box_id}/ssh/"
            reply = self._api.ask(ATTACH, "POST", path, body={"ssh_key": key}, once=True)
            if (reply.ok and not reply.said) or "already" in reply.said:
                self._attached.add(box_id)

    def boxes(self) -> list[Box]:
        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            query = {"limit": 25, "order_by": json.dumps([{"col": "id", "dir": "asc"}])}
            place = {"after_token": token} if token else {}
            data = self._data(LIST, "GET", "/api/v1/instances/", query | place)
            return data["instances"] or [], data.get("next_token")

        with self._api.reading():
            rows = pages(fetch)
            return [self._box(row) for row in rows if (row.get("label") or "").startswith(PREFIX)]

    def destroy(self, box_id: str) -> None:
        reply = self._api.ask(DELETE, "DELETE", f"/api/v0/instances/{box_id}/", body={})
        if not _is_gone(reply):
            self._checked(DELETE, reply)

    def _box(self, row: Any) -> Box:
        status, user = row.get("actual_status"), self._options.get("ssh_user", "root")
        direct = (row.get("ports") or {}).get("22/tcp")
        nodes = []
        if direct and row.get("public_ipaddr"):
            nodes = [Endpoint(row["public_ipaddr"].strip(), int(direct[0]["HostPort"]), user)]
        elif row.get("ssh_host") and row.get("ssh_port"):
            nodes = [Endpoint(row["ssh_host"], int(row["ssh_port"]), user)]
        state = RUNNING if status == "running" and nodes else STARTING
        if {"exited", "stopped"} & {status, row.get("intended_status")}:
            state = FAILED
        elif status in ("unknown", "offline"):  # Its host's heartbeat is late.
            state = SILENT
        detail = ": ".join(filter(None, (status, row.get("status_msg"))))
        return Box(
            str(row["id"]),
            row.get("label") or "",
            state,
            dollars(row.get("dph_total")),
            nodes,
            causes.one_line(detail),
        )

    def _data(self, what: str, method: str, path: str, query: Any = None, body: Any = None) -> Any:
        return self._checked(what, self._api.ask(what, method, path, query, body))

    def _checked(self, what: str, reply: Reply) -> Any:
        if not reply.ok or reply.said:  # A refusal may come with HTTP 200.
            raise self._refusal(what, reply)
        return reply.data

    def _refusal(self, what: str, reply: Reply, offer: Offer | None = None) -> ProviderError:
        if _is_bad_key(reply):
            return causes.bad_key(TITLE, self._api.credential, reply.said)
        if "insufficient_credit" in reply.said:
            return causes.no_funds(TITLE, reply.said)
        if _is_spent(reply):
            return ProviderError("Vast.ai's daily quota of searches is spent until midnight UTC.")
        if offer and re.search(r"quota|spend\w* (rate )?limit", reply.said.lower()):
            return causes.no_quota(TITLE, offer, reply.said)
        return self._api.refusal(what, reply)


def _is_spent(reply: Reply) -> bool:
    return "search_quota_exceeded" in reply.said


def _is_bad_key(reply: Reply) -> bool:
    return reply.status == 401 or bool(re.search("auth_error|invalid user key", reply.said.lower()))


def _is_gone(reply: Reply) -> bool:
    """Whether a reply says that a box is gone. A 404 that refuses the key does not count."""
    return reply.is_absent and not _is_bad_key(reply)


def _offer(row: Any, need: Need) -> Offer | None:
    name, memory = row["gpu_name"], sold_as(row["gpu_ram"] / 1024)
    if row["num_gpus"] != need.gpus or not cards.fits(name, memory, need.vendor, need):
        return None
    region = causes.one_line(row.get("geolocation") or "").strip(", ")
    price = dollars(row.get("dph_total"))
    return Offer(
        *(str(int(row["id"])), cards.label(name, memory), need.gpus, price, region),
        host=str(row.get("machine_id") or ""),
        longest=float(row.get("duration") or 0) or None,
    )
