"""A host's GPUs, and the locks on them, against a stand-in for nvidia-ml-py."""

import importlib.util
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from ddpw_hpc import Platform
from ddpw_hpc.machine import device_locks, gpu_matching, gpus, processes
from ddpw_hpc.spec.errors import StoreError
from ddpw_hpc.targets import probe
from ddpw_hpc.targets.host import Host as HostTarget

from . import test_gpu_discovery as minimal

# It reports whatever cards.json beside it says at the time. Memory is in MiB there.
STAND_IN = """
import json, pathlib
from types import SimpleNamespace as Row
def cards(): return json.loads(pathlib.Path(__file__).with_name("cards.json").read_text())
def listed(rows): return [Row(pid=pid, usedGpuMemory=used << 20) for pid, used in rows]
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return len(cards())
def nvmlDeviceGetHandleByIndex(index): return cards()[index]
def nvmlDeviceGetName(card): return card["name"].encode()
def nvmlDeviceGetUUID(card): return card["uuid"]
def nvmlDeviceGetMemoryInfo(card): return Row(used=card["used"] << 20, total=card["total"] << 20)
def nvmlDeviceGetComputeRunningProcesses(card): return listed(card["computing"])
def nvmlDeviceGetGraphicsRunningProcesses(card): return listed(card["drawing"])
def nvmlDeviceGetMigMode(card): return [int(bool(card["mig"]))] * 2
def nvmlDeviceGetMaxMigDeviceCount(card): return 7
def nvmlDeviceGetMigDeviceHandleByIndex(card, index): return card["mig"][index]
"""
A100 = {"name": "NVIDIA A100-SXM4-80GB", "total": 81920, "used": 500, "computing": []}
T4 = A100 | {"name": "Tesla T4", "total": 15360}
IN_USE = A100 | {"computing": [[7, 300]]}

HOLDER = """
import os, sys, time
from ddpw_hpc import Platform
from ddpw_hpc.machine.device_locks import Claim
claim = Claim(Platform(n_gpus_per_node=int(sys.argv[1])), 1, "elder")
held = claim.attempt()
print(held and held.gpus, flush=True)
sys.stdin.read()
"""
RIVAL = """
import os, time
from ddpw_hpc import Platform
from ddpw_hpc.machine.device_locks import Claim
def work(count):
    for _ in range(10):
        claim = Claim(Platform(n_gpus_per_node=count), time.time(), "rival")
        while not (held := claim.attempt()): time.sleep(0.005)
        assert len(held.gpus) == count
        for entry in held.gpus: os.mkdir(entry)
        time.sleep(0.002)
        for entry in held.gpus: os.rmdir(entry)
        held.close()
for count in (1, 1, 2, 3, 4):
    if not os.fork():
        work(count)
        os._exit(0)
assert [os.wait()[1] for _ in range(5)] == [0] * 5
"""


class Host:
    def __init__(self, root, monkeypatch, stack):
        self.root, self._monkeypatch, self._stack = root, monkeypatch, stack
        monkeypatch.setenv("HOME", str(root))
        monkeypatch.setenv("PYTHONPATH", str(root))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        self.driver(STAND_IN)
        self.has(*[A100] * 4)

    def driver(self, source):
        (self.root / "pynvml.py").write_text(source)
        spec = importlib.util.spec_from_file_location("pynvml", self.root / "pynvml.py")
        module = importlib.util.module_from_spec(spec)
        exec(source, vars(module))
        self._monkeypatch.setitem(sys.modules, "pynvml", module)

    def has(self, *cards):
        rows = [{"uuid": f"GPU-{i}ab", "drawing": [], "mig": []} | c for i, c in enumerate(cards)]
        (self.root / "cards.json").write_text(json.dumps(rows))

    def claim(self, created, **fields):
        claim = device_locks.Claim(Platform(**fields), created, f"job{created}")
        return self._stack.enter_context(closing(claim))

    def take(self, claim):
        held = claim.attempt()
        return held and self._stack.enter_context(closing(held))

    def start(self, *arguments, **options):
        process = subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
        )
        return self._stack.enter_context(process)


@pytest.fixture
def host(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Host(tmp_path, monkeypatch, stack)


def entries():
    return [gpu.entry for gpu in gpus.devices()]


def test_computing_makes_a_gpu_busy_and_a_desktop_does_not(host):
    cases = [
        ({}, False),
        ({"computing": [[7, 10]]}, True),
        ({"drawing": [[7, 3000]], "used": 3500}, False),
        ({"drawing": [[7, 300]], "computing": [[7, 300]]}, False),
        ({"drawing": [[7, 5000]], "computing": [[7, 5000]], "used": 5500}, True),
        ({"computing": None}, False),
        ({"computing": None, "used": 9000}, True),
        ({"used": 9000}, True),
    ]
    host.has(*(A100 | card for card, _ in cases))
    assert [gpu.busy for gpu in gpus.devices()] == [busy for _, busy in cases]
    host.driver(minimal.STAND_IN)
    assert gpus.devices() == [gpus.Gpu(str(i), "GPU", 16, "cuda", False) for i in range(4)]


def test_a_gpu_has_one_entry_under_any_mask(host, monkeypatch):
    assert entries() == ["0", "1", "2", "3"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-1a,9,0")
    assert entries() == ["3", "1"]
    host.has(T4, A100)
    monkeypatch.setattr(gpus, "_ask_driver", lambda _: "GPU-1ab\nGPU-0ab\n")  # Fastest first.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [(gpu.entry, gpu.memory_gb) for gpu in gpus.devices()] == [("GPU-1ab", 80)]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert entries() == ["GPU-0ab", "GPU-1ab"]
    host.has(A100, A100 | {"mig": [A100 | {"uuid": f"MIG-{i}", "total": 9728} for i in "ab"]})
    assert entries() == ["GPU-0ab", "MIG-a", "MIG-b"]


def test_amd_gpus_are_read_from_sysfs(host, monkeypatch):
    host.has()
    files = {"kfd/topology/nodes/0/gpu_id": 0, "kfd/proc/7/vram_52": 0, "kfd/proc/7/vram_60": 4096}
    for node in (10, 2):
        files |= {
            f"kfd/topology/nodes/{node}/gpu_id": 50 + node,
            f"kfd/topology/nodes/{node}/properties": f"simd_count 4\ndrm_render_minor {node}",
            f"drm/renderD{node}/device/mem_info_vram_total": 64 << 30,
            f"drm/renderD{node}/device/product_name": "AMD Instinct MI210",
        }
    for name, text in files.items():
        (host.root / name).parent.mkdir(parents=True, exist_ok=True)
        (host.root / name).write_text(f"{text}\n")
    monkeypatch.setattr(gpus, "_KFD", host.root / "kfd")
    monkeypatch.setattr(gpus, "_DRM", host.root / "drm")
    monkeypatch.setattr(gpus, "_nvidia_count", lambda: 0)
    assert gpus.devices() == [
        gpus.Gpu(entry, "AMD Instinct MI210", 64, "rocm", entry == "1") for entry in "01"
    ]


def test_names_and_sizes_are_those_on_the_label():
    reported = {15360: 16, 23034: 24, 24564: 24, 46068: 48, 81559: 80, 81920: 80, 143771: 141}
    assert {mib: gpu_matching.sold_as(mib / 1024) for mib in reported} == reported
    kinds = {"a100": True, "A100_80GB": True, "a100-80g": True, "a10": False, "a100_40gb": False}
    assert {kind: gpu_matching.is_of_type(A100["name"], kind) for kind in kinds} == kinds
    assert gpu_matching.is_of_type("NVIDIA GeForce RTX 4090", "rtx4090")


def test_a_job_takes_all_that_it_needs_or_nothing(host):
    host.has(T4, IN_USE, A100, A100)
    assert host.take(host.claim(0)) == device_locks.Slots() and not (host.root / ".ddpw").exists()
    three = host.claim(1, n_gpus_per_node=3, gpu_memory_gb=40, n_cpus_per_node=1)
    assert host.take(three) is None and device_locks.taken() == (set(), 0)
    assert three.why == "Waiting for 3 GPUs (of 3, 2 free, 1 in use by other processes)."
    amd = host.claim(2, accelerator="rocm")
    assert host.take(amd) is None and "this host has 0 that would do" in amd.why
    # Neither of those holds back the jobs that can start.
    assert host.take(host.claim(3, gpu_type="a100")).gpus == ["GPU-2ab"]
    on_cpu = host.take(host.claim(4, device="cpu", n_gpus_per_node=1, n_cpus_per_node=1))
    assert on_cpu.gpus == ["GPU-0ab"] and device_locks.taken() == ({"GPU-0ab", "GPU-2ab"}, 1)
    cpus = processes.cpu_count()
    assert probe.free(HostTarget().probe(Platform(), software=False)) == (
        f"0/1 T4, 1/3 A100, {cpus - 1}/{cpus} CPUs"
    )
    all_cores = host.claim(5, n_cpus_per_node=cpus)
    assert host.take(all_cores) is None and "1 held by your jobs" in all_cores.why
    on_cpu.close()
    assert host.take(all_cores).gpus == [] and device_locks.taken() == ({"GPU-2ab"}, cpus)


def test_first_come_first_served(host):
    first = host.take(host.claim(1, n_gpus_per_node=2))
    host.has(IN_USE, IN_USE, A100, A100)  # By that job, so the wait for them has an end.
    large, small = host.claim(2, n_gpus_per_node=4), host.claim(3, n_gpus_per_node=1)
    assert host.take(large) is None and host.take(small) is None
    assert small.why == (
        "Waiting for 1 GPU (of 4, 0 free, 2 held by your jobs, 2 kept for job2, which came first)."
    )
    assert probe.free(HostTarget().probe(Platform(), software=False)).startswith("0/4 A100")
    assert host.take(host.claim(4, n_cpus_per_node=1)), "it does not compete for GPUs"
    host.has(*[A100] * 4)
    first.close()
    assert host.take(small) is None
    host.take(large).close()
    assert host.take(small).gpus == ["0"]


def test_a_killed_holder_or_waiter_leaves_nothing_behind(host):
    holder = host.start(sys.executable, "-c", HOLDER, "3")
    assert holder.stdout.readline() == "['0', '1', '2']\n"
    waiter = host.start(sys.executable, "-c", HOLDER, "2")
    assert waiter.stdout.readline() == "None\n"
    one, three = host.claim(2, n_gpus_per_node=1), host.claim(3, n_gpus_per_node=3)
    for claim, process, expected in ((one, waiter, ["3"]), (three, holder, ["0", "1", "2"])):
        assert host.take(claim) is None
        process.kill()
        process.wait()
        assert host.take(claim).gpus == expected
    assert not list((host.root / ".ddpw/locks" / os.uname().nodename).glob("waiting*"))


def test_only_a_child_that_is_handed_the_locks_keeps_them(host):
    held = host.take(host.claim(1, n_gpus_per_node=1))
    host.start("cat", close_fds=False)
    heir = host.start("cat", pass_fds=held.descriptors)
    held.close()
    assert device_locks.taken() == ({"0"}, 0)
    heir.communicate()
    assert device_locks.taken() == (set(), 0)


def test_rivals_never_share_a_gpu_and_all_get_their_turn(host):
    assert host.start(sys.executable, "-c", RIVAL, cwd=host.root).wait() == 0


def test_a_home_that_cannot_hold_locks_is_named(host):
    (host.root / ".ddpw").touch()
    with pytest.raises(StoreError, match=r"cannot be locked in .*\.ddpw/locks"):
        host.claim(1, n_cpus_per_node=1).attempt()
