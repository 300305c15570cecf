"""RunPod's REST API, version 2, and the GraphQL calls for prices and for a pod's own end."""

import base64
import re
import shlex

from .cloud import USER, Cloud, Reply

# Name, GB, dollars for each GPU in the secure and the community cloud, the most in a pod, stock.
STOCK = {
    "NVIDIA A100 80GB PCIe": ("A100 PCIe", 80, 0.55, 0.45, 8, "HIGH"),
    "NVIDIA A100-SXM4-80GB": ("A100 SXM", 80, 1.60, 0, 8, "LOW"),
    "NVIDIA GeForce RTX 4090": ("RTX 4090", 24, 0.20, 0.15, 4, "MEDIUM"),
    "NVIDIA H100 80GB HBM3": ("H100 SXM", 80, 3.00, 0, 8, "LOW"),
    "NVIDIA A10": ("A10", 24, 0.10, 0, 8, "NONE"),
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": ("RTX PRO 6000", 96, 1.80, 0, 8, "LOW"),
    "NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb": (
        "PRO 6000 MIG",
        24,
        0.5,
        0,
        1,
        "LOW",
    ),
    "AMD Instinct MI300X OAM": ("MI300X", 192, 2.00, 0, 8, "LOW"),
}
IN_A_CLUSTER = 1.5
CONTAINER = {"args": str, "disk": int, "env": dict, "ports": list, "startSsh": bool}
IMAGE_START = """\
echo "$PUBLIC_KEY" >> "$HOME/.ssh/authorized_keys"
: > "$HOME/../up"
exec sleep infinity"""


def problem(status, detail, **headers):
    return Reply(status, {"title": "Error", "status": status, "detail": detail}, headers)


class StandIn(Cloud):
    provider = "runpod"
    routes = (
        ("GET", "/v2/catalog/gpus", "offers", "catalogue"),
        ("POST", "/v2/pods", "create", "create_pod"),
        ("POST", "/v2/clusters", "create", "create_cluster"),
        ("GET", "/v2/(pods|clusters)", "list", "list_all"),
        ("GET", r"/v2/pods/(\w+)", "status", "pod"),
        ("GET", r"/v2/clusters/(\w+)/pods", "status", "cluster_pods"),
        ("DELETE", r"/v2/(pods|clusters)/(\w+)", "destroy", "destroy"),
        ("POST", "/graphql", "prices", "graphql"),
    )

    def invalid(self, complaint):
        return problem(422, complaint)

    def refusal(self, kind):
        return {
            "429": problem(429, "rate limit exceeded", **{"Retry-After": self.retry_after}),
            "500": problem(500, "internal error"),
            "gone": problem(400, "There are no longer any instances available."),
            "funds": problem(402, "insufficient balance"),
            "quota": problem(400, "This would exceed your spend limit."),
            "key": problem(401, f"invalid bearer token {self.offered}"),
            "refused": problem(409, "the pod is locked"),
            "denied": problem(403, "no access to this pool"),
        }[kind]

    def admit(self, request):
        if request.step != "self_destruct":
            super().admit(request)
        elif request.path != "/graphql":
            raise problem(403, "access denied")

    def catalogue(self, request):
        filters = {"count": str, "cloud": str, "minCudaVersion": str}
        query = self.fields(request.query, {"include": str, "product": str}, filters)
        self.demand(query["include"] == "AVAILABILITY", "bad include")
        self.demand(query["product"] in ("POD", "CLUSTER"), "bad product")
        self.demand(query.get("cloud", "SECURE") in ("SECURE", "COMMUNITY"), "bad cloud")
        gpus = [
            {
                "id": gpu,
                "name": name,
                "manufacturer": gpu.split()[0],
                "memory": memory,
                "secure": True,
                "community": bool(community),
                "price": {"secure": secure * self.factor, "community": community * self.factor},
                "maxCount": {"secure": most, "community": most if community else 0},
                "availability": stock,
            }
            for gpu, (name, memory, secure, community, most, stock) in STOCK.items()
        ]
        return Reply(200, {"gpus": gpus})

    def create_pod(self, request):
        required = {"name": str, "image": str, "gpu": dict}
        body = self.fields(request.body, required, CONTAINER | {"cloud": str})
        floors = {"minCudaVersion": str, "minRamPerGpu": int, "minVcpuCountPerGpu": int}
        gpu = self.fields(body["gpu"], {"id": str}, {"count": int} | floors)
        box = self._create(request, gpu["id"], gpu.get("count", 1), 1)
        return Reply(201, self._pods(box)[0])

    def create_cluster(self, request):
        required = {"name": str, "image": str, "type": str, "compute": dict}
        body = self.fields(request.body, required, CONTAINER)
        shape = {"gpuTypeId": str, "gpuCountPerPod": int, "podCount": int}
        compute = self.fields(body["compute"], shape)
        self.demand(body["type"] == "TRAINING" and compute["podCount"] >= 2, "bad cluster")
        box = self._create(request, *(compute[name] for name in shape))
        return Reply(201, {"id": box.id, "name": box.name, "compute": compute})

    def _create(self, request, gpu, count, nodes):
        body = request.body
        self.demand(gpu in STOCK and 1 <= count <= STOCK[gpu][4], "no such GPU, or count")
        self.demand(all(isinstance(v, str) for v in body.get("env", {}).values()), "bad env")
        self.demand(body.get("cloud", "SECURE") in ("SECURE", "COMMUNITY"), "bad cloud")
        _, memory, secure, community, _, stock = STOCK[gpu]
        price = community if body.get("cloud") == "COMMUNITY" else secure
        if stock == "NONE" or not price:
            raise self.refusal("gone")
        price *= IN_A_CLUSTER if nodes > 1 else 1
        box = self.rent(request, body["name"], price * count, f"{count}:{memory}:{gpu}", nodes)
        box.facts["open"] = "22/tcp" in body.get("ports", ())
        for node, pod in zip(box.nodes, self._ids(box), strict=True) if box.boots else ():
            self._boot(node, body, {"RUNPOD_POD_ID": pod, "RUNPOD_API_KEY": box.key})
            box.ready.append(node.root / "up")
        return box

    def _boot(self, node, body, variables):
        """Only RunPod's own images have /start.sh, and `args` takes its place."""
        start = node.bin / "start.sh"
        if body["image"].startswith("runpod/"):
            node.program(start.name, IMAGE_START)
        node.program("service", '[ "$*" = "ssh start" ] && : > "$HOME/../up"')
        env = dict(body.get("env", {}))
        if "DDPW_BOOT" in env:  # The node has no root folder of its own.
            script = base64.b64decode(env["DDPW_BOOT"]).replace(b"/start.sh", bytes(start))
            env["DDPW_BOOT"] = base64.b64encode(script).decode()
        node.start(shlex.split(body.get("args", "")) or [str(start)], node.image | env | variables)

    def _ids(self, box):
        count = len(box.nodes)
        return [f"{box.id}n{rank}" for rank in range(count)] if count > 1 else [box.id]

    def _pods(self, box):
        pods, up = [], box.is_up and box.looks > 1
        for rank, pod_id in enumerate(self._ids(box)):
            pod = {"id": pod_id, "name": box.name, "cost": box.price * self.factor}
            pod |= {"status": "RUNNING" if up else "PROVISIONING", "ssh": {"direct": None}}
            if up and box.facts["open"]:
                node = box.nodes[rank]
                pod["ssh"]["direct"] = {"host": node.host, "port": node.port, "username": USER}
                pod["status"] = "EXITED" if node.is_off else "RUNNING"
            if len(box.nodes) > 1:
                pod["name"] += f"-pod-{rank}"
                pod["cluster"] = {"id": box.id, "rank": rank, "ip": "127.0.0.1/24"}
            pods.append(pod)
        return pods[::-1]

    def _find(self, kind, box_id):
        box = self.boxes.get(box_id)
        if not box or (kind == "clusters") != (len(box.nodes) > 1):
            member = kind == "pods" and box_id.partition("n")[0] in self.boxes
            raise problem(409, "part of a cluster") if member else problem(404, "not found")
        box.looks += 1
        return box

    def pod(self, request, pod_id):
        return Reply(200, self._pods(self._find("pods", pod_id))[0])

    def cluster_pods(self, request, cluster_id):
        return Reply(200, {"pods": self._pods(self._find("clusters", cluster_id))})

    def list_all(self, request, kind):
        extra = {"includeClusterPods": str} if kind == "pods" else {}
        query = self.fields(request.query, {}, {"cursor": str} | extra)
        boxes, members = (
            [b for b in self.boxes.values() if b.is_listed],
            query.get("includeClusterPods") == "true",
        )
        if kind == "pods":
            rows = [pod for b in boxes if members or len(b.nodes) < 2 for pod in self._pods(b)]
        else:
            rows = [{"id": box.id, "name": box.name} for box in boxes if len(box.nodes) > 1]
        rows, cursor = self.page(rows, query.get("cursor"))
        paging = {"hasNextPage": bool(cursor), "nextCursor": cursor}
        return Reply(200, {kind: rows, "pagination": paging})

    def destroy(self, request, kind, box_id):
        self.delete(self._find(kind, box_id), request)
        return Reply(204)

    def graphql(self, request):
        """That a pod's key may end the pod is a guess. A cluster's members cannot be ended."""
        query = self.fields(request.body, {"query": str})["query"]
        if query == "query { gpuTypes { id clusterPrice } }":
            prices = {gpu: row[2] * IN_A_CLUSTER * self.factor for gpu, row in STOCK.items()}
            rows = [{"id": gpu, "clusterPrice": price} for gpu, price in prices.items()]
            return Reply(200, {"data": {"gpuTypes": rows}})
        pattern = r'mutation *\{ *podTerminate\(input: *\{ *podId: *"(\w+)" *\}\) *\}'
        found = re.fullmatch(pattern, query)
        box = next((box for box in self.boxes.values() if box.key == request.token), None)
        if not found or not box or [found[1]] != self._ids(box):
            return Reply(200, {"errors": [{"message": "Unauthorized"}]})
        self.delete(box, request)
        return Reply(200, {"data": {"podTerminate": None}})
