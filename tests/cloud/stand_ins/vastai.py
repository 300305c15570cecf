"""Vast.ai's REST API."""

import json
import operator

from .cloud import USER, Cloud, Reply

CARDS = [
    # Name, MiB, dollars for each, verified.
    ("A100 PCIE", 81920, 0.56, True),
    ("A100 SXM4", 40960, 1.50, True),
    ("A100 SXM4", 81920, 0.40, False),
    ("RTX 4090", 24564, 0.20, True),
    ("H100 SXM", 81559, 2.80, True),
    ("A10", 23028, 0.25, True),
]
DISK = 0.0002
SOUND = {"reliability": 0.99, "inet_down": 900, "inet_up": 800, "disk_bw": 2000}
SOUND |= {"cuda_max_good": 13.0, "duration": 30 * 86400}
POOR = {"reliability": 0.7, "inet_down": 20, "inet_up": 5, "disk_bw": 40, "cuda_max_good": 11.4}
POOR |= {"duration": 7200}
"""Each of these is the flaw of one cheap host."""
TESTS = {"eq": operator.eq, "gte": operator.ge, "lte": operator.le, "in": lambda a, b: a in b}


def failure(status, error, message):
    return Reply(status, {"success": False, "error": error, "msg": message})


class StandIn(Cloud):
    provider = "vastai"
    routes = (
        ("GET", "/api/v0/gpu_names/unique/", "names", "names"),
        ("POST", "/api/v0/bundles/", "offers", "search"),
        ("PUT", r"/api/v0/asks/(\d+)/", "create", "create"),
        ("GET", r"/api/v0/instances/(\d+)/", "status", "show"),
        ("POST", r"/api/v0/instances/(\d+)/ssh/", "attach", "attach"),
        ("GET", "/api/v1/instances/", "list", "list_all"),
        ("DELETE", r"/api/v0/instances/(\d+)/", "destroy", "destroy"),
    )

    def __init__(self, folder):
        super().__init__(folder)
        self.table |= {"ssh_user": USER, "python": "python3"}
        self.has_two_offers_on_one_host = False

    def invalid(self, complaint):
        return failure(400, "invalid_args", complaint)

    def refusal(self, kind):
        return {
            "429": Reply(429, "API requests too frequent"),
            "500": Reply(502, "<html>Bad Gateway</html>"),
            "gone": failure(410, "no_such_ask", "That instance type is no longer available."),
            "funds": failure(400, "insufficient_credit", "Your account lacks credit."),
            "quota": failure(400, "invalid_args", "This is over your spending limit."),
            "key": failure(404, "auth_error", f"Invalid user key {self.offered}"),
            "refused": failure(200, "invalid_args", "The instance is locked."),
        }[kind]

    def refuse(self, request, act, arguments):
        if (request.step, request.fault) == ("offers", "quota"):
            return failure(429, "search_quota_exceeded", "Daily search quota exceeded.")
        return super().refuse(request, act, arguments)

    def admit(self, request):
        if request.step != "self_destruct":
            return super().admit(request)
        box = next(box for box in self.boxes.values() if box.key == request.token)
        if (request.method, request.path) != ("DELETE", f"/api/v0/instances/{box.id}/"):
            raise failure(403, "forbidden", "Not this key's instance.")
        return None

    def _market(self, disk):
        common = {"rentable": True, "rented": False, "external": False, "gpu_arch": "nvidia"}
        common |= {"disk_space": 500, "geolocation": ", SE"}
        common |= SOUND
        sound = [
            common
            | {"machine_id": index + 1}
            | {"id": 100 * (index + 1) + count, "gpu_name": name, "gpu_ram": memory}
            | {"num_gpus": count, "cpu_cores_effective": 8 * count, "cpu_ram": 64_000 * count}
            | {"verified": verified, "dph_total": (each * count + DISK * disk) * self.factor}
            for index, (name, memory, each, verified) in enumerate(CARDS)
            for count in (1, 2, 4, 8)
        ]
        cheap = sound[12] | {"dph_total": 0.05}
        flawed = enumerate(POOR.items(), 9000)
        twin = sound[12] | {"id": 8000, "dph_total": sound[12]["dph_total"] + 0.01}
        extra = [twin] * self.has_two_offers_on_one_host
        return sound + extra + [cheap | {"id": n, "machine_id": n, k: v} for n, (k, v) in flawed]

    def names(self, request):
        return Reply(200, {"success": True, "gpu_names": sorted({card[0] for card in CARDS})})

    def search(self, request):
        settings = {"type": str, "order": list, "limit": int, "allocated_storage": int | float}
        columns = dict.fromkeys(self._market(0)[0], dict)
        query = self.fields(request.body, settings, columns)
        self.demand(query["type"] == "on-demand", "only on-demand is stocked")
        rows = self._market(query["allocated_storage"])
        for column in query.keys() & columns.keys():
            for test, value in self.fields(query[column], {}, dict.fromkeys(TESTS, object)).items():
                rows = [row for row in rows if TESTS[test](row[column], value)]
        ((column, direction),) = query["order"]
        rows.sort(key=operator.itemgetter(column), reverse=direction == "desc")
        return Reply(200, {"offers": rows[: query["limit"]]})

    def create(self, request, offer_id):
        optional = {"client_id": str, "label": str, "env": dict, "onstart": str, "runtype": str}
        body = self.fields(
            request.body, {"image": str, "disk": int | float}, optional | {"cancel_unavail": bool}
        )
        self.demand(body["disk"] >= 8 and len(body.get("onstart", "")) <= 4096, "out of range")
        self.demand("ssh" in body.get("runtype", "ssh"), "it would have no sshd")
        offer = next((o for o in self._market(body["disk"]) if o["id"] == int(offer_id)), None)
        if not offer:
            return failure(404, "invalid_args", "no_such_ask")
        memory = round(offer["gpu_ram"] / 1024)
        gpus = f"{offer['num_gpus']}:{memory}:NVIDIA {offer['gpu_name']} {memory}GB"
        box = self.rent(request, body.get("label"), offer["dph_total"] / self.factor, gpus)
        if box.boots:
            variables = box.nodes[0].image | body.get("env", {})
            variables |= {"CONTAINER_ID": box.id, "CONTAINER_API_KEY": box.key}
            output = box.nodes[0].start(["bash", "-c", body.get("onstart", "")], variables)
            box.ready.append(output.with_suffix(".done"))
        return Reply(200, {"success": True, "new_contract": int(box.id)})

    def _row(self, box):
        row = {"id": int(box.id), "label": box.name, "dph_total": box.price * self.factor}
        row |= {"actual_status": "loading" if box.looks > 1 else None, "intended_status": "running"}
        if box.is_up and box.looks > 1:
            node = box.nodes[0]
            row |= {"actual_status": "exited" if node.is_off else "running"}
            row |= {"public_ipaddr": f"{node.host}\n", "ssh_host": "proxy.invalid", "ssh_port": 1}
            row["ports"] = {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(node.port)}]}
        return row | ({"actual_status": box.state} if box.state else {})

    def show(self, request, box_id):
        self.fields(request.query, {}, {"owner": str})
        if box := self.boxes.get(box_id):
            box.looks += 1
        return Reply(200, {"instances": box and self._row(box)})

    def _find(self, box_id):
        if box_id not in self.boxes:
            raise failure(404, "no_such_instance", f"Instance {box_id} not found.")
        return self.boxes[box_id]

    def attach(self, request, box_id):
        box, key = self._find(box_id), self.fields(request.body, {"ssh_key": str})["ssh_key"]
        if box.facts.get("attached") == key:
            return Reply(
                200, {"success": False, "msg": "SSH key already associated with instance."}
            )
        box.facts["attached"] = key
        box.nodes[0].authorise(key)
        return Reply(200, {"success": True})

    def list_all(self, request):
        query = self.fields(request.query, {}, {"limit": str, "order_by": str, "after_token": str})
        self.demand(int(query.get("limit", 25)) <= 25, "at most 25")
        self.demand(isinstance(json.loads(query.get("order_by", "[]")), list), "bad order_by")
        rows, token = self.page(list(map(self._row, self.boxes.values())), query.get("after_token"))
        return Reply(200, {"success": True, "instances": rows, "next_token": token})

    def destroy(self, request, box_id):
        self.delete(self._find(box_id), request)
        return Reply(200, {"success": True, "msg": "Instance destroyed successfully"})
