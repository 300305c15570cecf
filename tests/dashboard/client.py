"""A running `ddpw serve`, and a headless Chromium to look at it with."""

import ctypes
import http.client
import json
import os
import re
import shutil
import signal
import tempfile
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

from ..sandbox import eventually

_NETWORK_NAMESPACE = 0x40000000
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server "
    "--window-size=1280,900"
)


class Server:
    def __init__(self, sandbox, *flags, under=(), **options):
        self._sandbox, self.said = sandbox, sandbox.root / "serve.log"
        with open(self.said, "w") as log:
            self.process = sandbox.popen(*under, "ddpw", "serve", *flags, stderr=log, **options)
        self.link = next((x.strip() for x in self.process.stdout if x.startswith("http")), None)
        assert self.link, self.said.read_text()
        self.port, self.token = urlsplit(self.link).port, urlsplit(self.link).path.strip("/")

    def request(self, path, body=None, headers=None):
        """`path` has to bring its own token. With a body, it is a POST."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())

    def raw(self, route, **query):
        path = f"/{self.token}/api/{route}?{urlencode(query)}"
        return eventually(lambda: (reply := self.request(path)).status != 202 and reply)

    def get(self, route, status=200, **query):
        reply = self.raw(route, **query)
        assert reply.status == status, reply.body
        return json.loads(reply.body)

    def post(self, route, status=200, **fields):
        reply = self.request(f"/{self.token}/api/{route}", json.dumps(fields))
        assert reply.status == status, reply.body
        return json.loads(reply.body)

    def outcome(self, errand):
        def ended():
            found = (one for one in self.get("errands") if one["state"] != "running")
            return next((one for one in found if one["id"] == errand["id"]), None)

        return eventually(ended)

    def act(self, route, **fields):
        errand = self.outcome(self.post(route, **fields))
        assert errand["state"] == "done", errand
        return errand

    def until(self, job, state):
        return eventually(lambda: (seen := self.get(f"jobs/{job}"))["state"] == state and seen)

    def stop(self, number=signal.SIGINT):
        """Returns its exit code."""
        # In the lab, `process` is only what took it to its host.
        (pid,) = self._sandbox.processes("bin/ddpw serve")
        os.kill(pid, number)
        self.process.communicate()
        assert "Traceback" not in self.said.read_text() and self.token not in self.said.read_text()
        return self.process.returncode


@contextmanager
def network_of(lab, host):
    """This thread, and all that it starts, has that host's loopback and no way out of the lab."""

    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), _NETWORK_NAMESPACE) == 0

    init = (lab.path / f"run/{host}.init").read_text().strip()
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{init}/ns/net") as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(own)


@contextmanager
def chromium(sandbox, downloads):
    """Given a driver that runs already, selenium neither downloads nor reports anything."""
    from selenium import webdriver
    from selenium.webdriver.common.proxy import Proxy, ProxyType
    from selenium.webdriver.remote.client_config import ClientConfig

    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    assert all(programs), "install chromium and chromium-driver: `make lab-packages CLUSTER=1`"
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        sandbox.lab.hand_over(profile)
        for flag in (*_FLAGS.split(), f"--user-data-dir={profile}"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        driver = sandbox.popen(programs[1], "--port=0", stderr=None)
        started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
        address = f"http://127.0.0.1:{next(filter(None, started))[1]}"
        direct = ClientConfig(address, proxy=Proxy({"proxyType": ProxyType.DIRECT}), timeout=300)
        with webdriver.Remote(address, options=options, client_config=direct) as browser:
            try:
                yield browser
            except BaseException:
                print(browser.current_url, browser.find_element("css selector", "body").text[:3000])
                raise
