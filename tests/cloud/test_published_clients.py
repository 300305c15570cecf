"""Our requests, held against what the providers publish, which owes nothing to our stand-ins."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ddpw_hpc.targets.cloud.protocol import FAILED, RUNNING, SILENT, STARTING, Need

pytestmark = pytest.mark.slow

CLIENTS = Path(sys.prefix, "providers")
TYPES = {"string": str, "boolean": bool, "integer": int, "array": list, "object": dict}


@pytest.fixture(autouse=True)
def _installed():
    assert (CLIENTS / ".ready").exists(), "install the providers' clients: `make provider-clients`"


def google(name):
    (path,) = CLIENTS.glob(f"lib/*/site-packages/googleapiclient/discovery_cache/documents/{name}")
    return json.loads(path.read_text())


def methods_of(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from methods_of(inner)


def check(value, schema, schemas, where):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    assert type(value) is TYPES[schema["type"]], where
    assert value in schema.get("enum", [value]), where
    for item in value if isinstance(value, list) else ():
        check(item, schema["items"], schemas, f"{where}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        assert inner, f"{where}.{key} is unknown"
        check(item, inner, schemas, f"{where}.{key}")


def test_every_request_to_google_fits_its_discovery_documents(account):
    mine = account("gcp")
    for name, need in {"one": Need(1, "T4"), "two": Need(2, "A100", nodes=2)}.items():
        order, box = mine.rent(f"ddpw-{name}", need)
    mine.api.boxes(), mine.api.destroy(box.id)
    compute = google("compute.v1.json")
    routes = [
        (method, "/" + api["servicePath"] + method.get("flatPath", method["path"]), api)
        for api in (compute, google("cloudbilling.v1.json"))
        for method in methods_of(api)
    ]
    routes = [(m, re.compile(re.sub(r"\{.*?\}", "[^/]+", path)), api) for m, path, api in routes]
    bodies = []
    for request in mine.cloud.requests:
        ((method, api),) = (
            (method, api)
            for method, path, api in routes
            if method["httpMethod"] == request.method and path.fullmatch(request.path)
        )
        assert request.query.keys() <= {*method["parameters"], *api["parameters"]}, method["id"]
        if request.body:
            check(request.body, method["request"], api["schemas"], method["id"])
            bodies.append(method["request"]["$ref"])
    assert bodies == ["Instance", "BulkInsertInstanceResource"]

    (box,), states = mine.api.boxes(), {}
    for status in compute["schemas"]["Instance"]["properties"]["status"]["enum"]:
        mine.cloud.latest().state = status
        states.setdefault(mine.api.box(box.id, order).state, set()).add(status)
    assert states == {
        STARTING: {"PENDING", "PROVISIONING", "STAGING"},
        RUNNING: {"RUNNING"},
        SILENT: {"REPAIRING", "PENDING_STOP", "SUSPENDING"},
        FAILED: {"STOPPING", "STOPPED", "DEPROVISIONING", "TERMINATED", "SUSPENDED"},
    }


VAST = """
import json, sys
from vastai.api.instances import build_create_instance_payload
from vastai.api.query import offers_fields
print(json.dumps([build_create_instance_payload(**json.load(sys.stdin)), sorted(offers_fields)]))
"""


def test_an_order_at_vastai_is_what_its_own_client_would_send(account, tmp_path):
    mine = account("vastai")
    order, _ = mine.rent(need=Need(1, "a100-80gb", cpus=2, memory_gb=8), image="mine/image")
    (search,), (ours,) = ([one.body for one in mine.sent(step)] for step in ("offers", "create"))
    wishes = {"image": "mine/image", "disk": 50, "label": order.name, "ssh": True, "direct": True}
    wishes |= {"onstart_cmd": ours["onstart"], "cancel_unavail": True}
    said = subprocess.run(
        [CLIENTS / "bin/python", "-c", VAST],
        input=json.dumps(wishes).encode(),
        env={"HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    theirs, columns = json.loads(said.stdout)
    assert {k: v for k, v in theirs.items() if v} == {k: v for k, v in ours.items() if v}
    assert ours.keys() <= theirs.keys()
    assert search.keys() - {*columns} == {"type", "order", "limit", "allocated_storage"}
