"""Sizes and visibility masks, and the telemetry behind them, with stand-ins for the drivers."""

import math
import sys
from fractions import Fraction
from types import ModuleType, SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import KeepAlive, Platform, PlatformError
from ddpw_hpc.keepalive import backends, parse_size
from ddpw_hpc.machine import gpu_masks, gpus

from ..cpu_gpus import NVML

UNITS = {"": 1, "B": 1}
for power, prefix in enumerate("KMGTP", 1):
    UNITS |= {prefix: 1024**power, f"{prefix}iB": 1024**power, f"{prefix}B": 1000**power}
UUIDS = ["GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"]
MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def test_the_spellings_of_a_size():
    spelt = ["1G", "1.5 gib", "512mb", "512MiB", " 4 ", 1_073_741_824, "1PiB", "4.1"]
    sizes = [2**30, 3 * 2**29, 512 * 10**6, 2**29, 4, 2**30, 2**50, 5]
    assert list(map(parse_size, spelt)) == sizes
    with pytest.raises(ValueError, match=r"could mean bits.*'512MB'.*'512MiB'"):
        parse_size("512Mb")


@given(st.decimals(0, 10**5, places=3), st.sampled_from(list(UNITS)), st.booleans())
def test_a_size_is_exact_and_within_its_limits(number, unit, lower):
    text, exact = f"{number} {unit.lower() if lower else unit}", Fraction(number) * UNITS[unit]
    if 4 <= exact <= 2**50:
        assert parse_size(text) == math.ceil(exact)
    else:
        with pytest.raises(ValueError, match="4 bytes to 1 PiB"):
            parse_size(text)


@given(st.text("0159. -+eEkKMgGiIbB\n²", max_size=8))
def test_any_text_is_a_size_or_a_value_error(text):
    try:
        assert 4 <= parse_size(text) <= 2**50
    except ValueError as error:
        assert repr(text) in str(error)


def test_keep_alive_on_a_platform():
    assert Platform().keep_alive is None and Platform(keep_alive=False).keep_alive is None
    default = Platform(keep_alive=True).keep_alive
    assert (default.vram_to_keep, default.busy_threshold, default.max_duration) == (2**30, 25, 3600)
    table = {"vram_to_keep": "2G", "max_duration": "10m"}
    assert Platform(keep_alive=table).keep_alive == KeepAlive("2GiB", max_duration=600)
    for wrong, hint in [("yes", "True, False or"), ({"vram": 8}, "'vram_to_keep'")]:
        with pytest.raises(PlatformError, match=hint):
            Platform(keep_alive=wrong)


@given(st.permutations(range(4)), st.integers(0, 4), st.data())
def test_a_mask_names_gpus_in_any_mix_of_forms_up_to_a_minus_one(order, count, data):
    chosen = order[:count]
    forms = [[str(i), f" {i} ", UUIDS[i], UUIDS[i][:7]] for i in chosen]
    tokens = [data.draw(st.sampled_from(form)) for form in forms]
    assert gpu_masks.resolve(",".join(tokens), UUIDS) == chosen
    assert gpu_masks.resolve(",".join([*tokens, "-1", data.draw(st.text())]), UUIDS) == chosen
    faults = ["4", "-2", "x", "GPU-", "GPU-aa", "GPU-dd", "1.0", "²", *(UUIDS[i] for i in chosen)]
    tokens.insert(data.draw(st.integers(0, count)), data.draw(st.sampled_from(faults)))
    assert gpu_masks.resolve(",".join(tokens), UUIDS) is None


@given(st.permutations(range(4)), st.permutations(range(3)), st.sampled_from(MASKS[:2]))
def test_rocm_applies_one_overlay_to_its_base_mask(base, overlay, name):
    def text(numbers):
        return ",".join(map(str, numbers))

    variables = {"ROCR_VISIBLE_DEVICES": text(base[:3])}
    assert gpu_masks.resolve_rocm(variables, UUIDS) == base[:3]
    for names in ([name], MASKS[:2]):
        both = variables | dict.fromkeys(names, text(overlay))
        assert gpu_masks.resolve_rocm(both, UUIDS) == [base[i] for i in overlay]
    assert gpu_masks.resolve_rocm(both | {name: text(overlay[::-1])}, UUIDS) is None
    assert gpu_masks.resolve_rocm(variables | {name: "3"}, UUIDS) is None


def loads(vendor, monkeypatch, **variables):
    for name in (*MASKS, "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = []
    for rank in range(2):
        with backends.BY_VENDOR[vendor].watching(rank) as utilisation:
            found.append(utilisation())
    return found


def test_nvml_is_asked_about_the_physical_gpu_or_not_at_all(monkeypatch):
    nvml = ModuleType("pynvml")
    exec(NVML, vars(nvml))
    nvml.nvmlDeviceGetUtilizationRates = lambda index: SimpleNamespace(gpu=10 * index)
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    cases = {"3,1": [30, 10], "GPU-b,-1,0": [20, None], "1,GPU-aa2": [None, None]}
    for mask, expected in cases.items():
        assert loads("cuda", monkeypatch, CUDA_VISIBLE_DEVICES=mask) == expected
    nvml.nvmlDeviceGetName = lambda index: f"model {index}"
    monkeypatch.setattr(gpus, "cuda_order", lambda: UUIDS[::-1])
    assert loads("cuda", monkeypatch) == [30, 20]
    assert loads("cuda", monkeypatch, CUDA_DEVICE_ORDER="PCI_BUS_ID") == [0, 10]
    monkeypatch.setattr(gpus, "cuda_order", list)
    assert loads("cuda", monkeypatch) == loads("mps", monkeypatch) == [None, None]


def test_amd_smi_is_asked_in_rocms_own_order(monkeypatch):
    amd = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_shut_down=lambda: None,
        amdsmi_get_processor_handles=lambda: [2, 0, 1],
        amdsmi_get_gpu_enumeration_info=lambda card: {"hip_id": card},
        amdsmi_get_gpu_asic_info=lambda card: {"asic_serial": f"0xABCDEF012345678{card}"},
        amdsmi_get_gpu_activity=lambda card: {"gfx_activity": 10 * card or "N/A"},
    )
    monkeypatch.setitem(sys.modules, "amdsmi", amd)
    assert loads("rocm", monkeypatch) == [None, 10]
    variables = {"ROCR_VISIBLE_DEVICES": "1,GPU-abcdef0123456782", "HIP_VISIBLE_DEVICES": "1,0"}
    assert loads("rocm", monkeypatch, **variables) == [20, 10]
    del amd.amdsmi_get_gpu_enumeration_info
    assert loads("rocm", monkeypatch, **variables) == [None, None]
