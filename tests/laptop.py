"""A user on the lab's laptop, whose files no other host can see."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from .sandbox import Sandbox

BARE_PYTHON = "/usr/bin/python3"
"""The lab's own, which has neither ddpw_hpc nor any of its libraries."""

# n1 has four large GPUs, n2 two small ones. A file named `busy-HOST-N` is a stranger's process.
GPUS = """
import os
from types import SimpleNamespace as S
HOST = os.uname().nodename
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return {{"n1": 4, "n2": 2}}.get(HOST, 0)
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(index): return "NVIDIA A100" if HOST == "n1" else "Tesla V100"
def nvmlDeviceGetUUID(index): return f"GPU-{{HOST}}-{{index}}"
def nvmlDeviceGetMemoryInfo(index): return S(used=0, total=(80 if HOST == "n1" else 16) << 30)
def nvmlDeviceGetUtilizationRates(index): return S(gpu=0)
def nvmlDeviceGetComputeRunningProcesses(index):
    return [S(pid=1)] * os.path.exists(f"{shared}/busy-{{HOST}}-{{index}}")
"""


class Laptop(Sandbox):
    host = "laptop"

    def __init__(self, shared, lab):
        super().__init__(Path(tempfile.mkdtemp(dir=lab.path / "laptop")), lab)
        self.shared = shared
        """A folder that every host sees, for tests to signal through."""
        self.far_home = lab.path / "home/.ddpw"
        self.env["WIRE"] = str(shared)
        config = lab.path / "laptop/.ssh/config"
        if "flaky" not in config.read_text():
            proxy = f"{BARE_PYTHON} -S {Path(__file__).with_name('flaky_wire.py')} %h"
            with open(config, "a") as file:
                file.write(f"Host flaky\n  HostName login\n  ProxyCommand {proxy}\n")

    def configure(self, **targets):
        """What `ddpw join` would save. The first becomes the target of `P()` and `ddpw run`."""
        self.home.mkdir(exist_ok=True)
        with open(self.home / "config.toml", "a") as file:
            for name, extra in targets.items():
                kind = "slurm" if name in ("cluster", "jumped", "flaky") else "host"
                fields = {"host": name, "kind": kind, "interpreter": BARE_PYTHON} | extra
                file.write(f"[targets.{name}]\n")
                file.writelines(f"{key} = {json.dumps(v)}\n" for key, v in fields.items())
        self.aim(next(iter(targets)))
        return self

    def aim(self, target):
        self.target = self.env["TARGET"] = target

    def with_gpus(self):
        """A stand-in for nvidia-ml-py, which travels to the hosts as the real one would."""
        self.write("../site-packages/pynvml.py", GPUS.format(shared=self.shared))
        self.env["PYTHONPATH"] = str(self.root / "site-packages")
        return self

    def hold(self, name):
        """A shell command that says that it has begun, and waits for `release`."""
        begun, gate = self.shared / f"{name}.begun", self.shared / name
        return f"touch {begun}; until [ -e {gate} ]; do sleep 0.05; done"

    def has_begun(self, name):
        return (self.shared / f"{name}.begun").exists()

    def release(self, name):
        (self.shared / name).touch()

    def hand_over(self):
        for folder in (self.root, self.shared, self.lab.path / "home") if self.lab else ():
            self.lab.hand_over(folder)

    def hurry(self):
        pass

    def close(self):
        if self.home.exists():
            unfinished = [j.name for j in self.jobs() if not any(j.glob("launch-*/end.json"))]
            if unfinished:
                self.ddpw("cancel", *unfinished, code=None)
        self.lab = None
        super().close()
        shutil.rmtree(self.root)


TORCH_PYTHON = sys.executable
