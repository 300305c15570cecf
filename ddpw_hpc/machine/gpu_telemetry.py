"""The load on each visible GPU, from NVML or AMD SMI. Neither starts CUDA or needs torch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import gpu_masks, gpus


@dataclass(frozen=True)
class Reading:
    """One GPU's load, and its memory in bytes. What the driver does not report is None."""

    name: str | None = None
    utilisation: int | None = None
    """Percent of the last sampling period in which a kernel ran."""
    used: int | None = None
    total: int | None = None


Sensor = Callable[[], Reading]


@contextmanager
def sensors(vendor: str | None = None) -> Iterator[list[Sensor]]:
    """Yield a sensor for each visible GPU, in the order of their ordinals.

    The list is empty where there is no telemetry, or where the mask cannot be resolved.
    """
    with ExitStack() as stack:
        found: list[Sensor] = []
        for name, open_all in {"cuda": _nvidia, "rocm": _amd}.items():
            if not found and vendor in (name, None):
                with suppress(Exception):  # No library, or no driver.
                    found = open_all(stack)
        yield found


def readings() -> list[Reading]:
    with sensors() as found:
        return [read() for read in found]


def _nvidia(stack: ExitStack) -> list[Sensor]:
    ask = gpus.asker(stack.enter_context(gpus.nvml_session()))
    cards = [ask("HandleByIndex", index) for index in range(ask("Count"))]
    uuids, mask = [ask("UUID", card) or "" for card in cards], os.getenv("CUDA_VISIBLE_DEVICES")
    by_uuid = mask and not any(token.strip().isdecimal() for token in mask.split(","))
    in_pci_order = os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if not by_uuid and not in_pci_order and len({ask("Name", card) for card in cards}) > 1:
        order = gpus.cuda_order()  # CUDA counts from the fastest card, and NVML by bus.
        cards, uuids = [cards[uuids.index(uuid)] for uuid in order], order
    return [
        partial(_read_nvidia, ask, cards[index]) for index in gpu_masks.resolve(mask, uuids) or ()
    ]


def _read_nvidia(ask: Callable[..., Any], card: Any) -> Reading:
    memory, rates = ask("MemoryInfo", card), ask("UtilizationRates", card)
    return Reading(
        ask("Name", card), rates and rates.gpu, memory and memory.used, memory and memory.total
    )


def _amd(stack: ExitStack) -> list[Sensor]:
    import amdsmi

    amdsmi.amdsmi_init()
    stack.callback(amdsmi.amdsmi_shut_down)

    def ask(question: str, card: Any, key: str) -> Any:
        with suppress(Exception):
            answer = getattr(amdsmi, f"amdsmi_get_gpu_{question}")(card)[key]
            return None if answer == "N/A" else answer
        return None

    cards = amdsmi.amdsmi_get_processor_handles()
    # AMD SMI lists by bus. Older releases tell ROCm's own order only through the kernel's nodes.
    for question, key in (("enumeration_info", "hip_id"), ("kfd_info", "node_id")):
        places = {ask(question, card, key): card for card in cards}
        if len(cards) == 1 or (None not in places and len(places) == len(cards)):
            cards = [places[place] for place in sorted(places)]
            break
    else:
        return []
    serials = (ask("asic_info", card, "asic_serial") for card in cards)
    uuids = [f"GPU-{serial.removeprefix('0x'):0>16}" if serial else "" for serial in serials]
    return [
        partial(_read_amd, ask, cards[i]) for i in gpu_masks.resolve_rocm(os.environ, uuids) or ()
    ]


def _read_amd(ask: Callable[..., Any], card: Any) -> Reading:
    used, total = (ask("vram_usage", card, f"vram_{part}") for part in ("used", "total"))
    return Reading(
        ask("asic_info", card, "market_name"),
        ask("activity", card, "gfx_activity"),
        used and used << 20,
        total and total << 20,
    )
