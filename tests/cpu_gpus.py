"""Stand-in GPUs for keep-alive: CPU tensors behind the adapter, and telemetry read from files.

A program that imports this module gets them. `gpus/load-N` is physical GPU N's utilisation, and
`gpus/held-N` exists, with the bytes, while a tensor for visible GPU N does.
"""

import os
import weakref
from pathlib import Path

from ddpw_hpc.keepalive import backends
from ddpw_hpc.machine import gpus

FOLDER = Path(os.environ.get("GPUS", "gpus"))
NVML = """
import os
from types import SimpleNamespace as S
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 4
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(index): return "NVIDIA A100"
def nvmlDeviceGetUUID(index): return ["GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"][index]
def nvmlDeviceGetMemoryInfo(index): return S(used=index << 30, total=80 << 30)
def nvmlDeviceGetUtilizationRates(index):
    path = f"{os.environ['GPUS']}/load-{index}"
    return S(gpu=int(open(path).read()) if os.path.exists(path) else 0)
"""


class OnCpu(backends.Cuda):
    def count(self):
        return len(gpus.visible())

    def select(self, rank):
        return rank

    def allocate(self, rank, elements):
        tensor, marker = super().allocate("cpu", elements), FOLDER / f"held-{rank}"
        marker.write_text(str(tensor.nbytes))
        weakref.finalize(tensor, marker.unlink, missing_ok=True)
        return tensor

    def synchronize(self):
        pass

    def clear_cache(self):
        pass


def install(sandbox):
    sandbox.write("../site-packages/pynvml.py", NVML)
    sandbox.write("../site-packages/cpu_gpus.py", Path(__file__).read_text())
    (sandbox.root / "gpus").mkdir()
    sandbox.env["PYTHONPATH"] = str(sandbox.root / "site-packages")
    sandbox.env["GPUS"] = str(sandbox.root / "gpus")
    sandbox.env.pop("CUDA_VISIBLE_DEVICES", None)
    return sandbox


def held(folder=FOLDER):
    return sorted(int(path.name[5:]) for path in folder.glob("held-*"))


if "GPUS" in os.environ:
    backends.BY_VENDOR["cuda"] = OnCpu()
