"""An account at a stand-in, for the tests that call a provider's adapter directly."""

import dataclasses
import os
import subprocess
from contextlib import ExitStack

import pytest

from ddpw_hpc.spec.credential import from_table
from ddpw_hpc.spec.errors import ProviderError
from ddpw_hpc.targets.cloud.protocol import RUNNING, STARTING, Need, Order
from ddpw_hpc.targets.cloud.providers import provider_for

from ..sandbox import eventually
from .stand_ins import stand_in
from .stand_ins.node import new_key


class Account:
    def __init__(self, cloud, folder):
        self.cloud, self.folder, self.key_file = cloud, folder, folder / "id"
        self.public_key = new_key(self.key_file)
        self.api = self.adapter()

    def adapter(self, **options):
        table = self.cloud.table | {"poll_interval": 0.001} | options
        credential = from_table("mine", {k: v for k, v in table.items() if v is not None})
        return provider_for(credential, self.folder / "state 100%")

    def order(self, name="ddpw-one", need=None, **changes):
        need = need or Need(1, "A100")
        offer, keys = self.api.offers(need)[0], (self.public_key, str(self.key_file))
        return dataclasses.replace(Order(name, need, offer, *keys, None, ":", 3600), **changes)

    def rent(self, *arguments, **changes):
        order = self.order(*arguments, **changes)
        box_id = self.api.create(order)
        box = eventually(lambda: (b := self.api.box(box_id, order)).state != STARTING and b)
        assert box.state == RUNNING
        return order, box

    def ssh(self, node, command):
        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes"]
        options += [f"ProxyCommand={node.proxy_command or 'none'}", "IdentitiesOnly=yes"]
        login = ["-i", self.key_file, "-p", str(node.port), f"{node.user}@{node.host}"]
        argv = ["ssh", "-F", os.devnull, *(f"-o{option}" for option in options), *login, command]
        return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def sent(self, step):
        return [request for request in self.cloud.requests if request.step == step]

    def refusal(self, kind, words, call, *arguments):
        with pytest.raises(ProviderError, match=words) as raised:
            call(*arguments)
        assert type(raised.value) is kind and self.cloud.key not in str(raised.value)


@pytest.fixture
def account(tmp_path, monkeypatch):
    with ExitStack() as stack:

        def open_one(provider):
            cloud = stack.enter_context(stand_in(provider, tmp_path))
            for name, value in cloud.env.items():
                monkeypatch.setenv(name, value)
            if "BIN" in cloud.env:
                monkeypatch.setenv("PATH", cloud.env["BIN"], prepend=os.pathsep)
            return Account(cloud, tmp_path)

        yield open_one
