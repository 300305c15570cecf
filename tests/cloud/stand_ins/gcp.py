"""Compute Engine, its price list, and the address at which a service account gets its token."""

import base64
import json
import re
import socket
import time
import uuid
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from . import gcp_stock as stock
from .cloud import USER, Cloud, Reply

PROJECT = "stand-in"
ROOT = f"/compute/v1/projects/{PROJECT}"
ZONE = f"{ROOT}/zones/{stock.ZONE}"
MACHINE = {"machineType": str, "disks": list, "networkInterfaces": list, "scheduling": dict}
EXTRAS = {"labels": dict, "metadata": dict, "guestAccelerators": list}
FAILED_OPERATIONS = {
    "gone": ("ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources."),
    "quota": ("QUOTA_EXCEEDED", "Quota 'GPUS_ALL_REGIONS' exceeded. Limit: 0.0 globally."),
}


def error(status, reason, message):
    errors = [{"reason": reason, "message": message}]
    return Reply(status, {"error": {"code": status, "message": message, "errors": errors}})


class StandIn(Cloud):
    """GCP reports no rate, so `dearer` does not show. A node that powers off is only stopped."""

    provider = "gcp"
    routes = (
        ("POST", "/token", "token", "token"),
        ("GET", f"{ZONE}/machineTypes", "offers", "machine_types"),
        ("GET", f"{ZONE}/acceleratorTypes", "offers", "accelerator_types"),
        ("GET", "/v1/services/6F81-5844-456A/skus", "prices", "prices"),
        ("POST", f"{ZONE}/instances(/bulkInsert)?", "create", "create"),
        ("GET", rf"{ZONE}/operations/([\w-]+)", "operation", "operation"),
        ("GET", rf"{ZONE}/instances/([\w-]+)", "status", "show"),
        ("DELETE", rf"{ZONE}/instances/([\w-]+)", "destroy", "destroy"),
        ("GET", f"{ROOT}/aggregated/instances", "list", "list_all"),
        ("GET", r"/compute/v1/projects/(?!stand-in/)([\w-]+)/.*", "status", "no_project"),
    )

    def __init__(self, folder):
        super().__init__(folder)
        # Nodes differ by address, as on GCP. Holding this port keeps it from other tests.
        self._held = socket.socket()
        self._held.bind(("127.0.0.1", 0))
        self._ssh_port, self._addresses = self._held.getsockname()[1], 1
        self.table |= {"project": PROJECT, "zones": [stock.ZONE]}
        self.table |= {"ssh_user": USER, "ssh_port": self._ssh_port}
        self._operations, self._ahead, self._account = {}, 0, None

    def advance(self, seconds):
        """Move the clock that maxRunDuration is held against."""
        with self._lock:
            self._ahead += seconds
            self.tick()

    def service_account(self):
        """A JSON key that is good for `key`. Any earlier one is revoked."""
        self._account = rsa.generate_private_key(65537, 2048)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        pem = self._account.private_bytes(*form, serialization.NoEncryption()).decode()
        account = {"type": "service_account", "project_id": PROJECT, "private_key": pem}
        return json.dumps(
            account | {"client_email": "a@b.invalid", "token_uri": f"{self.url}/token"}
        )

    def close(self):
        self._held.close()
        super().close()

    def tick(self):
        now = time.monotonic() + self._ahead
        for box in list(self.boxes.values()):
            # A machine that has stopped has no deadline any more.
            if box.facts.get("deadline", now) < now and not all(n.is_off for n in box.nodes):
                self.delete(box)

    def address(self):
        self._addresses += 1
        return f"127.0.{self._addresses // 250}.{self._addresses % 250 + 2}", self._ssh_port

    def invalid(self, complaint):
        return error(400, "invalid", complaint)

    def refusal(self, kind):
        return {
            "429": error(403, "rateLimitExceeded", "Rate Limit Exceeded"),
            "500": error(503, "backendError", "Internal error. Please try again."),
            "funds": error(403, "forbidden", "This API method requires billing to be enabled."),
            "key": error(401, "authError", f"Invalid Credentials {self.offered}"),
        }.get(kind) or error(403, "forbidden", "A required permission is missing.")

    def refuse(self, request, act, arguments):
        if request.step == "create" and request.fault in FAILED_OPERATIONS:
            code, message = FAILED_OPERATIONS[request.fault]
            return self._begin(uuid.uuid4(), {"errors": [{"code": code, "message": message}]})
        return super().refuse(request, act, arguments)

    def admit(self, request):
        if request.step != "token":
            super().admit(request)

    def no_project(self, request, project):
        return error(404, "notFound", f"The resource 'projects/{project}' was not found")

    def token(self, request):
        signed, _, signature = parse_qs(request.body)["assertion"][0].rpartition(".")
        try:
            signature = base64.urlsafe_b64decode(signature + "==")
            key = self._account.public_key()
            key.verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except Exception:
            return Reply(400, {"error": "invalid_grant", "error_description": "Invalid signature."})
        return Reply(200, {"access_token": self.key, "expires_in": 3600, "token_type": "Bearer"})

    def _listed(self, request, key, rows, **allowed):
        query = self.fields(request.query, {}, {"pageToken": str} | allowed)
        rows, token = self.page(rows, query.get("pageToken"), 2 if "filter" in allowed else 6)
        body = {"kind": "compute#list", key: rows, "nextPageToken": token}
        return Reply(200, {name: value for name, value in body.items() if value})

    def machine_types(self, request):
        return self._listed(request, "items", stock.MACHINES)

    def accelerator_types(self, request):
        return self._listed(request, "items", stock.ATTACHED)

    def prices(self, request):
        allowed = {"currencyCode": str, "pageSize": str, "fields": str}
        return self._listed(request, "skus", stock.price_list(self.factor), **allowed)

    def _begin(self, identity, failure=None):
        name = f"operation-{identity}"
        done = {"kind": "compute#operation", "name": name, "status": "DONE"}
        self._operations.setdefault(name, done | ({"error": failure} if failure else {}))
        return Reply(200, done | {"status": "RUNNING"})

    def operation(self, request, name):
        return Reply(200, self._operations[name])

    def create(self, request, bulk):
        identity = uuid.UUID(self.fields(request.query, {"requestId": str})["requestId"])
        if f"operation-{identity}" in self._operations:
            return self._begin(identity)
        if bulk:
            counts = {"count": str, "minCount": str, "perInstanceProperties": dict}
            body = self.fields(request.body, counts | {"instanceProperties": dict})
            machine = self.fields(body["instanceProperties"], MACHINE, EXTRAS)
            names = list(body["perInstanceProperties"])
            self.demand(int(body["count"]) == int(body["minCount"]) == len(names), "bad count")
        else:
            machine = self.fields(request.body, MACHINE | {"name": str}, EXTRAS)
            names = [machine["name"]]
        for name in names:
            self.demand(re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name), "bad name")
            if any(name in self._names(box) for box in self.boxes.values()):
                return error(409, "alreadyExists", f"The resource '{name}' already exists")
        gpus, seconds = self._check(machine, bulk)
        labels = machine.get("labels", {})
        box = self.rent(request, labels.get("ddpw-box", names[0]), 1, gpus, len(names))
        box.facts |= {"names": dict(zip(names, box.nodes, strict=True)), "labels": labels}
        if machine["scheduling"].get("instanceTerminationAction") == "DELETE":
            box.facts["deadline"] = time.monotonic() + self._ahead + seconds
        metadata = {item["key"]: item["value"] for item in machine["metadata"]["items"]}
        user, _, key = metadata["ssh-keys"].partition(":")
        for node in box.nodes if box.boots else ():
            if user == USER and metadata.get("enable-oslogin") == "FALSE":
                node.authorise(key)
            output = node.start(["sh", "-c", metadata.get("startup-script", "")], {})
            box.ready.append(output.with_suffix(".done"))
        return self._begin(identity)

    def _check(self, machine, bulk):
        def named(kind, given):
            prefix = "" if bulk else f"zones/{stock.ZONE}/{kind}/"
            self.demand(re.fullmatch(rf"{prefix}[\w-]+", given), f"bad {kind}")
            return given.removeprefix(prefix)

        name = named("machineTypes", machine["machineType"])
        row = next((row for row in stock.MACHINES if row["name"] == name), None)
        self.demand(row, "no such machine type")
        cards = [tuple(card.values()) for card in row.get("accelerators", ())]
        for card in machine.get("guestAccelerators", ()):
            self.fields(card, {"acceleratorType": str, "acceleratorCount": int})
            self.demand(name.startswith("n1-"), "only N1 takes attached GPUs")
            cards += [
                (named("acceleratorTypes", card["acceleratorType"]), card["acceleratorCount"])
            ]
        (disk,) = machine["disks"]
        self.fields(disk, {"boot": bool, "autoDelete": bool, "initializeParams": dict})
        given = {"sourceImage": str, "diskSizeGb": str, "diskType": str}
        named("diskTypes", self.fields(disk["initializeParams"], given)["diskType"])
        self.demand(disk["autoDelete"], "the disk would outlive the machine")
        (network,) = machine["networkInterfaces"]
        optional = {"network": str, "subnetwork": str, "nicType": str}
        self.fields(network, {"accessConfigs": list}, optional)
        optional = {"automaticRestart": bool, "instanceTerminationAction": str}
        required = {"onHostMaintenance": str, "maxRunDuration": dict}
        scheduling = self.fields(machine["scheduling"], required, optional)
        stops = scheduling["onHostMaintenance"] == "TERMINATE"
        self.demand(stops == bool(cards), "GPUs cannot migrate, and E2 must")
        seconds = int(self.fields(scheduling["maxRunDuration"], {"seconds": str})["seconds"])
        self.demand(30 <= seconds <= 120 * 86400, "maxRunDuration is out of range")
        return f"{cards[0][1]}:{stock.CARDS[cards[0][0]]}" if cards else "0:0:", seconds

    def _names(self, box):
        return box.facts.setdefault("names", {box.name: None})

    def _row(self, box, name):
        node, network = self._names(box)[name], {"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}
        row = {"kind": "compute#instance", "name": name, "zone": f"{self.url}{ZONE}"}
        row |= {"status": "STAGING", "networkInterfaces": [network]}
        if node and node.is_off:
            row["status"] = "TERMINATED"
        elif box.is_up and box.looks > 1:
            row["status"], network["networkIP"] = "RUNNING", node.host
            network["accessConfigs"][0]["natIP"] = node.host
        row["status"] = box.state or row["status"]
        return row | ({"labels": box.facts["labels"]} if box.facts.get("labels") else {})

    def _find(self, name):
        for box in self.boxes.values():
            if name in self._names(box):
                return box
        path = f"projects/{PROJECT}/zones/{stock.ZONE}/instances/{name}"
        raise error(404, "notFound", f"The resource '{path}' was not found")

    def show(self, request, name):
        box = self._find(name)
        box.looks += 1
        return Reply(200, self._row(box, name))

    def destroy(self, request, name):
        box = self._find(name)
        if request.fault != "ignored":
            if node := self._names(box).pop(name):
                node.end()
            if not self._names(box):
                self.delete(box)
        return self._begin(uuid.uuid4())

    def list_all(self, request):
        wanted = re.fullmatch("name eq '(.*)'", request.query.get("filter", "name eq '.*'"))
        self.demand(wanted, "bad filter")
        rows = [self._row(box, name) for box in self.boxes.values() for name in self._names(box)]
        rows = [row for row in rows if re.fullmatch(wanted[1], row["name"])]
        reply = self._listed(request, "items", rows, filter=str)
        empty = {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        here = {"instances": reply.body["items"]} if rows else empty
        reply.body["items"] = {"zones/europe-west4-a": empty, f"zones/{stock.ZONE}": here}
        return reply
