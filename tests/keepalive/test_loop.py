"""The controllers' real loop and threads, on CPU tensors and scripted telemetry."""

import math
import threading
import time
import weakref
from collections import Counter
from contextlib import contextmanager

import pytest

from ddpw_hpc import DdpwError
from ddpw_hpc.keepalive import (
    CudaGPUController,
    GlobalGPUController,
    MacMGPUController,
    NoGPUError,
    RocmGPUController,
    backends,
    wait_until,
)

from ..sandbox import eventually

pytestmark = pytest.mark.torch

SMALL = {"vram_to_keep": 64, "interval": 0.01}
SINGLE = {"cuda": CudaGPUController, "rocm": RocmGPUController, "mps": MacMGPUController}


class Scripted(backends.Cuda):
    sampling = 0.2

    def __init__(self, gpus):
        self.gpus, self.load, self.calls = gpus, lambda rank: 0, Counter()
        self.tensors, self.hooks, self.threads = weakref.WeakValueDictionary(), {}, {}
        self.asked, self.last_work = [], -math.inf

    def _note(self, what, *details):
        self.calls[what] += 1
        self.hooks.get(what, lambda *_: None)(*details)

    def count(self):
        self._note("count")
        return self.gpus

    def select(self, rank):
        self.threads[rank] = threading.current_thread()
        self._note("select", rank)
        return rank

    def allocate(self, rank, elements):
        self._note("allocate")
        self.asked.append(elements)
        tensor = self.tensors[rank] = super().allocate("cpu", min(elements, 1024))
        return tensor

    def synchronize(self):
        self._note("synchronize")
        self.last_work = time.monotonic()

    def clear_cache(self):
        self._note("clear")

    @contextmanager
    def watching(self, rank):
        yield lambda: self._note("read") or self.load(rank)

    def until(self, what, more):
        goal = self.calls[what] + more
        eventually(lambda: self.calls[what] >= goal, 30)


@pytest.fixture
def machine(monkeypatch):
    def with_gpus(vendor="cuda", count=4):
        for name in SINGLE:
            monkeypatch.setitem(backends.BY_VENDOR, name, Scripted(count * (name == vendor)))
        return backends.BY_VENDOR[vendor]

    yield with_gpus
    eventually(lambda: not any(t.name.startswith("ddpw-keep") for t in threading.enumerate()), 20)


@pytest.fixture
def gpu(machine):
    return machine()


@pytest.mark.parametrize("vendor", SINGLE)
@pytest.mark.parametrize("single", [True, False])
def test_each_backend_holds_a_gib_by_default_and_frees_it(machine, vendor, single, capsys):
    gpu = machine(vendor, 1)
    with SINGLE[vendor](rank=0) if single else GlobalGPUController():
        eventually(lambda: gpu.tensors)
        assert gpu.threads[0].daemon and gpu.asked == [2**30 // 4]
    assert not gpu.tensors and gpu.calls["clear"] == 1
    said = capsys.readouterr().err
    assert "keep-alive starts on GPU 0: 1 GiB." in said and "keep-alive stops on GPU 0" in said


def test_elements_round_up_and_iterations_are_the_work_of_a_burst(gpu):
    with CudaGPUController(rank=1, vram_to_keep=9, relu_iterations=7, interval=90):
        gpu.until("synchronize", 1 - gpu.calls["synchronize"])
        assert gpu.asked == [3] and gpu.tensors[1]._version == 7


@pytest.mark.parametrize(
    ("name", "values", "error"),
    [
        ("rank", [True, 1.0, "0", None], TypeError),
        ("rank", [-1], ValueError),
        ("interval", [0, -1, math.nan, math.inf, threading.TIMEOUT_MAX * 2, "soon"], ValueError),
        ("interval", [True, None, [1]], TypeError),
        ("vram_to_keep", [3, 2**50 + 1, "3", "2PiB", "lots", "512Mb", math.nan], ValueError),
        ("vram_to_keep", [True, None], TypeError),
        ("busy_threshold", [-2, -0.5, 101, math.nan], ValueError),
        ("busy_threshold", [True, "25"], TypeError),
        ("max_duration", [0, math.nan], ValueError),
        ("relu_iterations", [0, -1], ValueError),
        ("relu_iterations", [1.5, True], TypeError),
        ("iterations", [0], ValueError),
        ("iterations", ["3", True], TypeError),
        ("gpu_ids", [[], [0, 0], [-1], range(65)], ValueError),
        ("gpu_ids", [0, "0,1", [True], [0.0]], TypeError),
    ],
)
def test_arguments_are_checked_before_any_device_is_touched(gpu, name, values, error):
    takers = {
        "rank": SINGLE.values(),
        "relu_iterations": [CudaGPUController],
        "iterations": [RocmGPUController, MacMGPUController],
        "gpu_ids": [GlobalGPUController],
    }
    for controller in takers.get(name, [*SINGLE.values(), GlobalGPUController]):
        for value in values:
            with pytest.raises(error, match=name):
                controller(**{name: value})
    assert not any(backend.calls for backend in backends.BY_VENDOR.values())


def test_ordinals_beyond_the_visible_ones_fail_at_construction(gpu):
    with pytest.raises(ValueError, match="rank names GPU 4, but this process sees 4 GPUs"):
        CudaGPUController(rank=4)
    with pytest.raises(ValueError, match="gpu_ids names GPU 7"):
        GlobalGPUController([0, 7])
    assert not gpu.threads


@pytest.mark.parametrize("controller", [*SINGLE.values(), GlobalGPUController])
def test_a_machine_without_gpus_gets_one_error(controller, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    with pytest.raises(NoGPUError, match=r"No GPU can be held: torch \S+ finds no") as caught:
        controller()
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, DdpwError)


def test_keeping_twice_warns_and_a_released_controller_starts_again(gpu, capsys):
    controller = CudaGPUController(**SMALL)
    controller.release()
    for _ in range(2):
        controller.keep()
        controller.keep()
        eventually(lambda: gpu.tensors)
        controller.release()
        controller.release()
    assert gpu.calls["select"] == gpu.calls["clear"] == 2 and not gpu.tensors
    assert capsys.readouterr().err.count("warning: keep-alive on GPU 0 is running already") == 2


def test_a_stop_that_times_out_refuses_a_restart_and_still_clears_the_cache(gpu, capsys):
    stuck, controller = threading.Event(), CudaGPUController(**SMALL)
    gpu.hooks["synchronize"], controller.stop_timeout = stuck.wait, 0.05
    controller.keep()
    eventually(lambda: gpu.calls["synchronize"])
    controller.release()
    assert "has not stopped yet" in capsys.readouterr().err and not gpu.calls["clear"]
    with pytest.raises(RuntimeError, match="still stopping"):
        controller.keep()
    stuck.set()
    gpu.threads[0].join()
    controller.release()
    assert gpu.calls["clear"] == 1 and not gpu.tensors
    controller.stop_timeout = 30
    with controller:
        eventually(lambda: gpu.tensors)


def test_a_failed_start_is_raised_by_keep_and_rolls_the_others_back(gpu):
    def select(rank):
        if rank == 2:
            eventually(lambda: len(gpu.tensors) == 2)
            raise OSError("the device is exclusive")

    gpu.hooks["select"] = select
    with pytest.raises(RuntimeError, match="cannot start on GPU 2: the device is exclusive"):
        GlobalGPUController([0, 2, 3], **SMALL).keep()
    assert not gpu.tensors and not any(thread.is_alive() for thread in gpu.threads.values())


def test_release_is_parallel_and_cuts_a_long_interval_or_burst_short(gpu):
    together = threading.Barrier(4)
    gpu.hooks["clear"] = lambda: together.wait(30)
    with pytest.raises(KeyError), GlobalGPUController(vram_to_keep=64, interval=1e6) as controller:
        eventually(lambda: len(gpu.tensors) == 4)
        raise KeyError
    assert controller.gpu_ids == [0, 1, 2, 3] and len(set(gpu.threads.values())) == 4
    assert not gpu.tensors and gpu.calls["clear"] == 4 and not together.broken
    gpu.hooks.clear()
    with CudaGPUController(relu_iterations=10**15, **SMALL):
        gpu.until("synchronize", 1)
    assert not gpu.tensors


def test_out_of_memory_is_logged_and_retried_and_other_errors_end_the_loop(gpu, capsys):
    def allocate():
        if gpu.calls["allocate"] < 3:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB")

    gpu.hooks["allocate"] = allocate
    with CudaGPUController(**SMALL):
        eventually(lambda: gpu.tensors)
        gpu.hooks["synchronize"] = lambda: 1 / 0
        gpu.threads[0].join(30)
        assert not gpu.tensors
    said = capsys.readouterr().err
    assert said.count("out of memory for 64 B") == 2 and "stopped: ZeroDivisionError" in said


@pytest.mark.parametrize("load", [26, None])
def test_a_busy_or_unknown_gpu_is_left_alone_until_it_is_idle(gpu, load, capsys):
    gpu.load = lambda rank: load
    with CudaGPUController(**SMALL):
        gpu.until("read", 5)
        assert not gpu.calls["allocate"] and not gpu.calls["synchronize"]
        gpu.load = lambda rank: 25
        eventually(lambda: gpu.tensors)
    assert capsys.readouterr().err.count("is unknown") == (load is None)


def test_a_threshold_of_minus_one_asks_no_telemetry(gpu):
    gpu.load = lambda rank: 100
    with GlobalGPUController([3], busy_threshold=-1, **SMALL):
        gpu.until("synchronize", 3)
    assert not gpu.calls["read"]


def test_keepgpus_order_of_arguments_and_a_threshold_that_looks_like_a_fraction(gpu, capsys):
    gpu.load = lambda rank: 30
    with GlobalGPUController([3], SMALL["interval"], SMALL["vram_to_keep"], 40):
        eventually(lambda: gpu.tensors)
    assert "warning" not in capsys.readouterr().err
    GlobalGPUController([3], busy_threshold=0.55)
    assert "means 0.55%" in (said := capsys.readouterr().err) and "For 55%, give 55." in said


def test_own_bursts_are_not_taken_for_load_and_a_strangers_load_is(gpu):
    gpu.sampling = 1.0
    gpu.load = lambda rank: 100 * (time.monotonic() - gpu.last_work < gpu.sampling * 0.9)
    with CudaGPUController(relu_iterations=1, **SMALL):
        gpu.until("synchronize", 60)  # Backing off after each would take a minute.
        gpu.load = lambda rank: 100
        eventually(lambda: time.monotonic() - gpu.last_work > 1.5 * gpu.sampling)
        bursts = gpu.calls["synchronize"]
        gpu.until("read", 10)
        assert gpu.calls["synchronize"] == bursts and gpu.tensors
        gpu.load = lambda rank: 0
        gpu.until("synchronize", 1)


def test_max_duration_lets_go_by_itself(gpu, capsys):
    with CudaGPUController(vram_to_keep=64, interval=1e6, max_duration=0.5):
        gpu.threads[0].join(30)
        assert gpu.calls["clear"] == 1 and not gpu.tensors
    assert "lets GPU 0 go after 0.5 s (max_duration)" in capsys.readouterr().err


def test_wait_until_holds_until_the_condition_and_releases_however_it_ends(gpu):
    options = {"gpu_ids": [1], "poll_interval": 0.01, **SMALL}
    assert wait_until(lambda: "already", **options) == "already" and not gpu.threads
    assert wait_until(lambda: list(gpu.tensors), **options) == [1] and not gpu.tensors
    with pytest.raises(TimeoutError):
        wait_until(lambda: False, timeout=0.1, **options)
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: gpu.tensors and 1 / 0, **options)
    assert gpu.calls["clear"] == 3 and not gpu.tensors
