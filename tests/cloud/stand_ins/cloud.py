"""What the stand-ins share: a loopback server, the boxes, and faults on demand."""

import getpass
import json
import re
import secrets
import socket
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from ...ssh.servers import need_openssh
from .node import NVML, Node

USER = getpass.getuser()
STEPS = ("offers", "create", "status", "list", "destroy", "self_destruct", "prices", "operation")
REFUSALS = ("429", "500", "gone", "funds", "quota", "key", "refused", "denied")
TWISTS = ("lost", "hang", "dearer", "never_boots", "ignored", "garbled", "nameless", "late")


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: object
    token: str = field(repr=False)
    step: str | None = None
    fault: str | None = None
    status: int | None = None


class Reply(Exception):
    """Raised or returned."""

    def __init__(self, status, body=None, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


@dataclass
class Box:
    id: str
    name: str
    price: float = 1.0
    """Dollars an hour for each node, before `reprice`."""
    nodes: list = field(default_factory=list)
    boots: bool = True
    key: str = field(default_factory=lambda: secrets.token_hex(12))
    """Good for this box alone."""
    ready: list = field(default_factory=list)
    """Files that all exist once it has booted."""
    facts: dict = field(default_factory=dict)
    looks: int = 0
    is_listed: bool = True
    state: str | None = None
    """What the provider says in place of the truth."""

    @property
    def is_up(self):
        return self.boots and all(path.exists() for path in self.ready)


class Cloud:
    """A subclass has `provider`, `routes` (method, path, step, name), `refusal` and `invalid`."""

    def __init__(self, folder):
        need_openssh()
        self.folder = folder / self.provider
        self.folder.mkdir(parents=True)
        (folder / "site-packages").mkdir(exist_ok=True)
        (folder / "site-packages/pynvml.py").write_text(NVML)
        self.key = f"account-{secrets.token_hex(12)}"
        self.created, self.homes, self.requests = [], {}, []
        self.boxes, self.factor, self.retry_after = {}, 1.0, 0
        self._faults, self._serial, self._bugs, self._closed = [], 0, [], False
        self._lock, self._resumed = threading.RLock(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._server.cloud, self.port = self, self._server.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()
        variable = f"{self.provider.upper()}_STAND_IN_KEY"
        self.env = {variable: self.key, "PYTHONPATH": str(folder / "site-packages")}
        self.table = {"provider": self.provider, "secret_ref": f"env://{variable}"}
        self.table |= {"base_url": self.url, "poll_interval": 0.05}

    # For tests.

    def running(self):
        """The names of the boxes that exist, stopped or not."""
        with self._lock:
            self.tick()
            return [box.name for box in self.boxes.values()]

    def stopped(self):
        """Those of `running` whose nodes have all powered off."""
        with self._lock:
            boxes = [box for box in self.boxes.values() if box.nodes]
            return [box.name for box in boxes if all(node.is_off for node in box.nodes)]

    def latest(self):
        with self._lock:
            return [*self.boxes.values()][-1]

    def add_stranger(self, name):
        with self._lock:
            box = Box(self.new_id(), name, boots=False)
            self.boxes[box.id] = box

    def kill(self, name):
        with self._lock:
            for box in [box for box in self.boxes.values() if box.name == name]:
                self.delete(box)

    def reprice(self, factor):
        """Multiplies quotes, and the rates of the boxes that exist."""
        self.factor *= factor

    def fault(self, step, kind, times=1):
        """For the next requests of a step. A box's own requests are the step `self_destruct`."""
        assert step in STEPS and kind in REFUSALS + TWISTS
        with self._lock:
            self._faults.append([step, kind, float("inf") if times is None else times])

    def mend(self):
        with self._lock:
            self._faults.clear()

    def resume(self):
        with self._lock:
            self._resumed.set()
            self._resumed = threading.Event()

    def close(self):
        with self._lock:
            self._closed = True
            self.resume()
            for box in list(self.boxes.values()):
                self.delete(box)
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.socket.close()
        assert not self._bugs, self._bugs[0]

    # For subclasses.

    def tick(self):
        """What the provider does as time passes."""

    def new_id(self):
        self._serial += 1
        return str(7000 + self._serial)

    def address(self):
        return "127.0.0.1", 0

    def rent(self, request, name, price, gpus, nodes=1):
        price *= 3 if request.fault == "dearer" else 1
        box = Box(self.new_id(), name, price, boots=request.fault != "never_boots")
        box.is_listed = request.fault != "late"
        roots = (self.folder / f"{box.id}-{rank}" for rank in range(nodes))
        box.nodes = [Node(root, gpus, self.address()) for root in roots]
        for node in box.nodes if box.boots else ():
            node.power_on()
        self.boxes[box.id] = box
        self.homes[name] = [node.home for node in box.nodes]
        self.created.append(name)
        return box

    def delete(self, box, request=None):
        if not request or request.fault != "ignored":
            for node in box.nodes:
                node.end()
            del self.boxes[box.id]

    def fields(self, given, required, optional=None):
        """Each is a dict of names and their types. Anything else is refused."""
        known = required | (optional or {})
        if not isinstance(given, dict):
            raise self.invalid("an object was expected")
        for name in required.keys() - given.keys():
            raise self.invalid(f"{name} is required")
        for name, value in given.items():
            if not isinstance(value, known.get(name, ())):
                raise self.invalid(f"{name} is unknown, or of the wrong type")
        return given

    def demand(self, condition, complaint):
        if not condition:
            raise self.invalid(complaint)

    def page(self, rows, token, size=2):
        """Some rows, and the token for the next. A token needs escaping in a URL."""
        self.demand(token is None or re.fullmatch(r"a\+b/\d+=", token), "bad page token")
        start = int(token[4:-1]) if token else 0
        more = start + size < len(rows)
        return rows[start : start + size], f"a+b/{start + size}=" if more else None

    def route(self, request):
        """The step, the method that answers, and that method's arguments."""
        for method, pattern, step, name in self.routes:
            if method == request.method and (found := re.fullmatch(pattern, request.path)):
                return step, getattr(self, name), found.groups()
        raise Reply(404, "404 page not found")

    def admit(self, request):
        if request.token != self.key:
            raise self.refusal("key")

    def answer(self, request):
        """None is no reply at all."""
        with self._lock:
            resumed = self._resumed
            try:
                reply = None if self._closed else self._act(request)
            except Reply as raised:
                reply = raised
            except Exception:
                self._bugs.append(traceback.format_exc())
                reply = None
            request.status = reply and reply.status
            self.requests.append(request)
        if request.fault == "hang":
            resumed.wait()
        return self.spoil(request, reply)

    def spoil(self, request, reply):
        if request.fault == "garbled":
            return Reply(200, {"surprise": []})
        return None if request.fault in ("lost", "late") else reply

    def _act(self, request):
        self.tick()
        self.offered = request.token  # Refusals repeat it, which no message of ours may do.
        request.step, act, arguments = self.route(request)
        if any(box.key == request.token for box in self.boxes.values()):
            request.step = "self_destruct"
        self.admit(request)
        if fault := next((f for f in self._faults if f[0] == request.step and f[2] > 0), None):
            request.fault = fault[1]
            fault[2] -= 1
        if request.fault in REFUSALS:
            return self.refuse(request, act, arguments)
        return act(request, *arguments)

    def refuse(self, request, act, arguments):
        return self.refusal(request.fault)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._server.process_request(*self._server.socket.accept())


class _Handler(BaseHTTPRequestHandler):
    wbufsize = -1

    def serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode() or None
        if body and self.headers.get_content_type() == "application/json":
            body = json.loads(body)
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        query, token = dict(parse_qsl(url.query)), token if scheme == "Bearer" else ""
        reply = self.server.cloud.answer(Request(self.command, url.path, query, body, token))
        if reply:
            is_text = isinstance(reply.body, str | None)
            data = ((reply.body or "") if is_text else json.dumps(reply.body)).encode()
            self.send_response(reply.status)
            self.send_header("Content-Type", "text/plain" if is_text else "application/json")
            for name, value in (reply.headers | {"Content-Length": len(data)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def handle(self):
        with suppress(OSError):  # The caller has been killed, or has stopped waiting.
            super().handle()

    def finish(self):
        with suppress(OSError):
            super().finish()

    def log_message(self, *_):
        pass
