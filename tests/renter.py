"""A user with accounts at stand-in providers."""

import json
import os
from contextlib import ExitStack

from .cloud.stand_ins import stand_in
from .sandbox import Sandbox, eventually

QUICK = "provisioning={'heartbeat_timeout': 4}"
HOLD = 'echo begun; echo kept >"$DDPW_OUTPUT_DIR/file"; touch {0}/begun; '
HOLD += "until [ -e {0}/gate ]; do sleep 0.2; done"


class Renter(Sandbox):
    def __init__(self, root):
        super().__init__(root)
        self.clouds, self._stack = {}, ExitStack()
        self.home.mkdir()
        self.hold = ("--", "sh", "-c", HOLD.format(self.dir))
        """A command that writes an output, says `begun`, and waits for the file `gate`."""

    def join(self, provider, **options):
        """The first becomes the target of `P()` and `ddpw run`."""
        cloud = self._stack.enter_context(stand_in(provider, self.root / "clouds"))
        self.env |= cloud.env
        if "BIN" in cloud.env:
            self.env["PATH"] = cloud.env["BIN"] + os.pathsep + self.env["PATH"]
        if not self.clouds:
            self.target = self.env["TARGET"] = provider
        self.clouds[provider] = cloud
        with open(self.home / "config.toml", "a") as file:
            file.write(f"[credentials.{provider}]\n")
            file.writelines(f"{k} = {json.dumps(v)}\n" for k, v in (cloud.table | options).items())
        return cloud

    def start(self, *flags):
        """`ddpw run` of `hold`, once that has begun."""
        (self.dir / "begun").unlink(missing_ok=True)
        caller = self.popen("ddpw", "run", "--target", self.target, "--gpus", 1, *flags, *self.hold)
        eventually(lambda: (self.dir / "begun").exists() or caller.poll() is not None)
        assert caller.poll() is None, caller.communicate()
        return caller

    def cloud(self, command, *arguments, **options):
        self.last = self.run("ddpw", "cloud", command, "--json", *arguments, **options)
        return json.loads(self.last.stdout)

    def kept(self):
        return [path.read_text() for path in self.home.glob("jobs/*/launch-*/*/output/file")]

    def assert_clean(self, rented):
        """No box is left, none was rented twice, and no key went where it must not."""
        created = [name for cloud in self.clouds.values() for name in cloud.created]
        assert len(created) == len(set(created)) == rented
        for cloud in self.clouds.values():
            assert not set(cloud.running()) & set(created)
            assert not any(cloud.key in repr(request.body) for request in cloud.requests)
            for folder in (self.home / "jobs", self.home / "leases"):
                files = [path for path in folder.rglob("*") if path.is_file()]
                assert not any(cloud.key.encode() in path.read_bytes() for path in files)
        assert all((lease / "end.json").exists() for lease in self.home.glob("leases/*"))

    def close(self):
        super().close()
        self._stack.close()
