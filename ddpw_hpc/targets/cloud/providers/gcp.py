"""Google Compute Engine. A box is one instance or several in a zone; its id is ZONE/NAME/NODES."""

from __future__ import annotations

import math
import re
import time
import uuid
from pathlib import Path
from typing import Any

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import PREFIX, Box, Need, NoAnswerError, Offer, Order
from . import cards, causes, gcp_machines, gcp_prices, gcp_shapes
from .gcp_tokens import TITLE, Tokens
from .http import Api, Reply, pages

ZONES = ("us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f")
_POLLS = 200
"""How many times an operation is polled, which makes ten minutes at the default interval."""


class Adapter:
    """The Provider for Compute Engine."""

    self_destruct = "sudo -n poweroff || poweroff"
    """A machine can only stop itself, having no service account. Its disk stays until deleted."""
    python: str | None = None

    def __init__(self, credential: Credential, folder: Path) -> None:
        self._options, self._tokens = credential.options, Tokens(credential)

        def api(title: str, url: str) -> Api:
            token, headers = self._tokens.token, self._tokens.headers
            return Api(
                title, credential, url, token=token, headers=headers, is_throttled=_throttled
            )

        self._api = api(TITLE, "https://compute.googleapis.com")
        self._price_list = api(gcp_prices.TITLE, gcp_prices.URL)

    def offers(self, need: Need) -> list[Offer]:
        """Return the machines that fit, cheapest first. Only `create` finds out about stock."""
        if need.gpus and need.vendor != "cuda":
            raise ProviderError("GCP has only NVIDIA's GPUs. Use RunPod or Vast.ai for AMD's.")
        what, shapes, skus, problem = "list its machines", [], [], {}
        with self._api.reading():
            for zone in self._options.get("zones") or ZONES:
                machines = self._all(what, f"zones/{zone}/machineTypes")
                extras = self._all(what, f"zones/{zone}/acceleratorTypes") if need.gpus else []
                shapes += [(zone, shape) for shape in gcp_shapes.fitting(machines, extras, need)]
            try:
                skus = gcp_prices.download(self._price_list) if shapes else []
            except NoAnswerError:
                raise
            except ProviderError as error:  # Without a cap, a machine can still be rented.
                problem = {"no_price": f"{error} Prices need the Cloud Billing API to be enabled."}
            found = [_offer(zone, shape, need, skus, problem) for zone, shape in shapes]
        return sorted(found, key=lambda offer: offer.price or math.inf)

    def create(self, order: Order) -> str:
        zone = order.offer.details["zone"]
        path, body = gcp_machines.request(order, self._options)
        # GCP acts only once on a request id, so this order can be sent again after a lost reply.
        query = {"requestId": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{order.name}/{order.offer.id}"))}
        url = self._path(f"zones/{zone}/{path}")
        reply = self._api.ask("create a box", "POST", url, query, body, once=True)
        if reply.ok:
            with self._api.reading():
                errors = (self._finished(zone, reply.data).get("error") or {}).get("errors")
                said = " ".join(f"{e.get('code')}: {e.get('message')}" for e in errors or ())
            if errors:
                raise self._not_created(Reply(400, None, causes.one_line(said)), order.offer)
        elif _reason(reply) != "alreadyExists":
            raise self._not_created(reply, order.offer)
        return f"{zone}/{order.name}/{order.need.nodes}"

    def _finished(self, zone: str, operation: Any) -> Any:
        """Poll an operation until it is done, and return it.

        GCP's own `wait` is not used, because it holds a request for longer than `request_timeout`.
        """
        path = self._path(f"zones/{zone}/operations/{operation['name']}")
        try:
            for _ in range(_POLLS):
                if operation["status"] == "DONE":
                    return operation
                time.sleep(self._api.credential.poll_interval)
                operation = self._data("follow a new box", path)
        except ProviderError as error:  # Whatever went wrong, the box is on its way.
            raise NoAnswerError(str(error)) from None
        raise NoAnswerError("GCP took the order for a box, and has not finished it.")

    def _not_created(self, reply: Reply, offer: Offer) -> ProviderError:
        words = f"{_reason(reply)} {reply.said}"
        if re.search("QUOTA_EXCEEDED|quotaExceeded", words):
            return causes.no_quota(TITLE, offer, reply.said)
        if re.search("RESOURCE_POOL_EXHAUSTED|STOCKOUT|MIN_COUNT_NOT_REACHED", words):
            return causes.no_capacity(TITLE, offer, reply.said)
        return self._refusal("create a box", reply)

    def box(self, box_id: str, order: Order) -> Box | None:
        instances = []
        for path in self._instances(box_id):
            reply = self._api.ask("show a box", "GET", path)
            if reply.ok:
                instances.append(reply.data)
            elif not _is_gone(reply):
                raise self._refusal("show a box", reply)
        zone, name, count = box_id.split("/")
        with self._api.reading():
            box = gcp_machines.box(zone, name, int(count), instances, self._options)
        return box if instances else None

    def boxes(self) -> list[Box]:
        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            query = {"filter": f"name eq '{PREFIX}.*'"} | ({"pageToken": token} if token else {})
            data = self._data("list its boxes", self._path("aggregated/instances"), query)
            scopes = data.get("items", {}).values()
            return [row for s in scopes for row in s.get("instances", ())], data.get(
                "nextPageToken"
            )

        groups: dict[tuple[str, str, int], list[Any]] = {}
        with self._api.reading():
            for row in pages(fetch):
                labels, zone = row.get("labels", {}), row["zone"].rpartition("/")[2]
                name = labels.get(gcp_machines.BOX, row["name"])
                groups.setdefault((zone, name, int(labels.get(gcp_machines.NODES, 1))), []).append(
                    row
                )
            return [gcp_machines.box(*key, rows, self._options) for key, rows in groups.items()]

    def destroy(self, box_id: str) -> None:
        failures = []
        for path in self._instances(box_id):  # One that fails must not spare the others.
            try:
                reply = self._api.ask("delete a box", "DELETE", path)
                if not reply.ok and not _is_gone(reply):
                    raise self._refusal("delete a box", reply)
            except ProviderError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _instances(self, box_id: str) -> list[str]:
        zone, name, count = box_id.split("/")
        names = gcp_machines.names(name, int(count))
        return [self._path(f"zones/{zone}/instances/{each}") for each in names]

    def _path(self, path: str) -> str:
        return f"/compute/v1/projects/{self._tokens.project()}/{path}"

    def _data(self, what: str, path: str, query: Any = None) -> Any:
        reply = self._api.ask(what, "GET", path, query)
        if not reply.ok:
            raise self._refusal(what, reply)
        if "kind" not in reply.data:  # An empty list has no `items`, so `kind` marks a valid reply.
            raise KeyError("kind")
        return reply.data

    def _all(self, what: str, path: str) -> list[Any]:
        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            data = self._data(what, self._path(path), {"pageToken": token} if token else None)
            return data.get("items", []), data.get("nextPageToken")

        return pages(fetch)

    def _refusal(self, what: str, reply: Reply) -> ProviderError:
        if re.search(r"billing (to|must) be enabled|billing account", reply.said.lower()):
            return ProviderError(
                "The GCP project has no funds: link it to an open billing account."
                f"{causes.quoting(reply.said)}"
            )
        return self._api.refusal(what, reply)


def _reason(reply: Reply) -> str:
    try:
        return str(reply.data["error"]["errors"][0]["reason"])
    except (LookupError, TypeError):
        return ""


def _throttled(reply: Reply) -> bool:
    return reply.status == 429 or _reason(reply) in ("rateLimitExceeded", "userRateLimitExceeded")


def _is_gone(reply: Reply) -> bool:
    """Whether a reply says that an instance is missing. A misspelt project also gives a 404."""
    return reply.is_absent and "/instances/" in reply.said


def _offer(
    zone: str, shape: gcp_shapes.Shape, need: Need, skus: list[Any], problem: dict[str, str]
) -> Offer:
    each = gcp_prices.hourly(skus, shape, gcp_machines.region(zone), gcp_machines.disk_gb(need))
    card = gcp_shapes.CARDS.get(shape.card or "")
    details = {"zone": zone, "machine": shape.machine} | problem
    if shape.card and shape.family == "n1":
        details["attach"] = shape.card
    return Offer(
        "/".join(filter(None, (zone, shape.machine, details.get("attach")))),
        cards.label(card.name, card.memory_gb) if card else "",
        shape.gpus,
        each and round(each * need.nodes, 4),
        zone,
        details,
    )
