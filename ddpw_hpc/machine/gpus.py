"""Which GPUs this process may use, found without starting CUDA and without torch."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..spec.units import GIB
from . import cores

_ASK_DRIVER = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""
_ASK_ORDER = """
import ctypes, uuid
cuda, device, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
index = cuda.cuInit(0) and -1
while not cuda.cuDeviceGet(ctypes.byref(device), index) and not cuda.cuDeviceGetUuid(name, device):
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
    index += 1
"""
_KFD, _DRM = Path("/sys/class/kfd/kfd"), Path("/sys/class/drm")
_PCI = Path("/sys/bus/pci/devices")
_DESKTOP = GIB
"""A process that draws as well as computes, in less memory than this, is part of a desktop."""
_SUBSTANTIAL = 2 * GIB
"""An amount of memory above what a driver's own reserve and a desktop take together."""


@dataclass(frozen=True)
class Gpu:
    """One GPU, or one MIG instance, as its driver describes it."""

    entry: str
    """The GPU's entry for CUDA_VISIBLE_DEVICES, which does not depend on this process's mask."""
    name: str
    memory_gb: float | None
    vendor: str
    """`cuda`, `rocm` or `mps`."""
    busy: bool


@contextmanager
def nvml_session() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _nvidia_count() -> int:
    with suppress(Exception), nvml_session() as nvml:  # No driver, or no nvidia-ml-py.
        return int(nvml.nvmlDeviceGetCount())
    if not any(os.path.exists(path) for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")):
        return 0
    return int(_ask_driver(_ASK_DRIVER) or 0)  # A driver without NVML.


@functools.cache
def _ask_driver(program: str) -> str:
    """Run a program that queries CUDA's driver, with no mask, and return what it prints.

    The query starts CUDA, so another process makes it.
    """
    unmasked = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, env=unmasked).stdout


def cuda_order() -> list[str]:
    """Return the UUIDs of all cards, in the order in which CUDA counts them before any mask."""
    return _ask_driver(_ASK_ORDER).split()


def _text(path: Path) -> str:
    with suppress(OSError):  # A cgroup forbids reading the GPUs of other jobs.
        return path.read_text().strip()
    return ""


def _amd_nodes() -> list[Path | None]:
    """Return the sysfs folders of the AMD GPUs that ROCr shows, in ROCm's order.

    A GPU that the mask names by its UUID has None in place of its folder.
    """
    listed = sorted(_KFD.glob("topology/nodes/[0-9]*"), key=lambda node: int(node.name))
    # CPUs are listed too, with id 0.
    nodes = [node for node in listed if _text(node / "gpu_id") not in ("", "0")]
    entries = apply_mask(os.environ.get("ROCR_VISIBLE_DEVICES"), len(nodes))
    return [nodes[int(entry)] if entry.isdecimal() else None for entry in entries]


def apply_mask(mask: str | None, count: int) -> list[str]:
    """Return the entries of a CUDA_VISIBLE_DEVICES that CUDA would use.

    CUDA stops at the first invalid entry, and uses none if one is repeated.
    """
    if mask is None or count == 0:
        return [str(index) for index in range(count)]
    entries: list[str] = []
    for entry in (entry.strip() for entry in mask.split(",")):
        if not (entry.startswith(("GPU-", "MIG-")) or (entry.isdecimal() and int(entry) < count)):
            break
        if entry in entries:
            return []
        entries.append(entry)
    return entries


def visible() -> list[str]:
    """Return one entry for each usable GPU, in a form that CUDA_VISIBLE_DEVICES accepts."""
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if count := _nvidia_count():
        return apply_mask(mask, count)
    return apply_mask(os.environ.get("HIP_VISIBLE_DEVICES", mask), len(_amd_nodes()))


def describe_mask() -> str:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if mask is None else f" (CUDA_VISIBLE_DEVICES={mask!r})"


def devices() -> list[Gpu]:
    """Return each usable GPU, described as far as its driver allows."""
    if sys.platform == "darwin" and os.uname().machine == "arm64":
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return [Gpu("0", "Apple silicon", memory / GIB, "mps", busy=False)]
    with suppress(Exception), nvml_session() as nvml:
        if nvml.nvmlDeviceGetCount():
            return _nvidia_devices(nvml)
    if _nvidia_count():
        return [Gpu(entry, "GPU", None, "cuda", busy=False) for entry in visible()]
    nodes = _amd_nodes()
    return [_amd_device(e, nodes[int(e)] if e.isdecimal() else None) for e in visible()]


def asker(nvml: Any) -> Callable[..., Any]:
    """Return a function that calls NVML's `nvmlDeviceGet...` queries by the rest of their name.

    That function returns None for a query that this driver, device or user may not make.
    """

    def ask(question: str, *arguments: object) -> Any:
        with suppress(Exception):
            answer = getattr(nvml, f"nvmlDeviceGet{question}")(*arguments)
            return answer.decode() if isinstance(answer, bytes) else answer
        return None

    return ask


def _nvidia_devices(nvml: Any) -> list[Gpu]:
    ask = asker(nvml)
    found = _nvidia_handles(ask, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return [_nvidia_device(ask, entry, handle) for entry, (_, handle) in found.items()]


def _nvidia_handles(ask: Callable[..., Any], mask: str | None) -> dict[str, tuple[Any, Any]]:
    """Return the handles of each usable GPU's card and of the GPU itself, by its entry."""
    cards = [ask("HandleByIndex", index) for index in range(ask("Count"))]
    parts = [_instances(ask, card) for card in cards]
    # NVML counts in PCI order, and CUDA from the fastest: they agree only among equal cards.
    alike = len({ask("Name", card) for card in cards}) == 1 and parts == [[c] for c in cards]
    found = [
        (index, ask("UUID", handle) or "", ask("UUID", cards[index]) or "", handle)
        for index, handles in enumerate(parts)
        for handle in handles
    ]
    if mask is not None:
        entries = apply_mask(mask, len(cards))
        if not alike and any(entry.isdecimal() for entry in entries):
            order = dict(enumerate(cuda_order()))
            entries = [order.get(int(e), e) if e.isdecimal() else e for e in entries]
        found = [
            row
            for entry in entries
            for row in found
            if entry == str(row[0]) or row[1].startswith(entry) or row[2].startswith(entry)
        ]
    return {
        str(index) if alike or not uuid else uuid: (cards[index], handle)
        for index, uuid, _, handle in found
    }


def nearby_cpus(*, masked: bool = True) -> dict[str, frozenset[int]]:
    """Return the CPUs near each usable GPU, by its entry, in the order in which torch counts them.

    A GPU whose place is unknown has none. Without `masked`, the result has all the machine's GPUs.
    """
    with suppress(Exception), nvml_session() as nvml:
        if nvml.nvmlDeviceGetCount():
            ask = asker(nvml)
            found = _nvidia_handles(ask, ",".join(visible()) if masked else None)
            return {entry: _near_card(ask, card) for entry, (card, _) in found.items()}
    nodes = {str(index): node for index, node in enumerate(_amd_nodes())}
    cards = {entry: _amd_card(nodes.get(entry)) for entry in (visible() if masked else nodes)}
    return {
        entry: cores.listed_in(card / "local_cpulist") if card else frozenset()
        for entry, card in cards.items()
    }


def _near_card(ask: Callable[..., Any], card: Any) -> frozenset[int]:
    bus = getattr(ask("PciInfo", card), "busId", "")
    address = (bus.decode() if isinstance(bus, bytes) else bus).lower()
    # NVML writes the PCI domain with eight digits, and sysfs with four.
    if address and (listed := cores.listed_in(_PCI / address[-12:] / "local_cpulist")):
        return listed
    words = ask("CpuAffinity", card, (os.cpu_count() or 1) // 64 + 1) or ()
    return frozenset(
        64 * index + bit for index, word in enumerate(words) for bit in range(64) if word >> bit & 1
    )


def _instances(ask: Callable[..., Any], card: Any) -> list[Any]:
    """Return the handles that can be computed on: the card's, or under MIG its instances'."""
    if not (ask("MigMode", card) or [0])[0]:
        return [] if card is None else [card]
    count = ask("MaxMigDeviceCount", card) or 0
    handles = (ask("MigDeviceHandleByIndex", card, index) for index in range(count))
    return [handle for handle in handles if handle is not None]


def _nvidia_device(ask: Callable[..., Any], entry: str, handle: Any) -> Gpu:
    memory = ask("MemoryInfo", handle)
    drawing = {p.pid: p.usedGpuMemory or 0 for p in ask("GraphicsRunningProcesses", handle) or ()}
    busy = any(
        process.pid not in drawing or (process.usedGpuMemory or 0) >= _DESKTOP
        for process in ask("ComputeRunningProcesses", handle) or ()
    )
    if memory:  # In a container, the list may leave out the processes outside it.
        busy |= memory.used - sum(drawing.values()) > min(_SUBSTANTIAL, memory.total / 2)
    size = memory.total / GIB if memory else None
    return Gpu(entry, ask("Name", handle) or "GPU", size, "cuda", busy)


def _amd_card(node: Path | None) -> Path | None:
    minor = re.search(r"drm_render_minor (\d+)", _text(node / "properties")) if node else None
    return _DRM / f"renderD{minor[1]}" / "device" if minor else None


def _amd_device(entry: str, node: Path | None) -> Gpu:
    if not node or not (card := _amd_card(node)):
        return Gpu(entry, "AMD GPU", None, "rocm", busy=False)
    total, used = (int(_text(card / f"mem_info_vram_{part}") or 0) for part in ("total", "used"))
    held = [_text(path) for path in _KFD.glob(f"proc/*/vram_{_text(node / 'gpu_id')}")]
    busy = any(int(amount or 0) for amount in held) or used > _SUBSTANTIAL
    return Gpu(entry, _text(card / "product_name") or "AMD GPU", total / GIB or None, "rocm", busy)
