"""Pure functions that decide whether one target can run a job, and whether it is busy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ...machine import gpu_matching
from ...machine.gpus import Gpu
from ...spec.kinds import KINDS
from ...spec.messages import plural
from ...spec.platform import Platform, device_type
from ...spec.site import Site
from ...spec.units import GIB, show_bytes
from ...targets import batch_target
from ...targets.probe import Probe, in_container


@dataclass(frozen=True)
class Candidate:
    """A target that is considered for a job, with its probe."""

    name: str
    platform: Platform
    """The job's Platform, with this target's name and defaults filled in."""
    site: Site
    probe: Probe


@dataclass(frozen=True)
class Fit:
    """A target that can run the job or, if it is a plain host, one node of the job."""

    candidate: Candidate
    platform: Platform
    busy: str | None = None
    """Why the job would not start at once, or None if it would."""
    capacity: int = 1
    """How many such jobs a plain host runs at once, when it has nothing else to do."""
    vendor: str | None = None


def assess(candidate: Candidate, *, alone: bool) -> Fit | str:
    """Return a Fit, or all reasons why the job does not fit. `alone` means no other candidate."""
    platform, probe = candidate.platform, candidate.probe
    if probe.error:
        return probe.error
    reasons = [*_labels(platform, candidate.site), *software(platform, probe)]
    kind = KINDS[probe.kind]
    if kind.batch:
        found = batch_target(candidate.name, candidate.site).fit(platform, candidate.site, probe)
        fit = found if isinstance(found, str) else Fit(candidate, *found)
    else:
        fit = _host(candidate) if kind.locks_devices else _local(candidate, alone)
    if isinstance(fit, str):
        reasons.append(fit)
    return "; ".join(reasons) or fit


def _labels(platform: Platform, site: Site) -> Iterator[str]:
    for name, wanted in platform.worker_labels.items():
        if name not in site.labels:
            yield f"label {name}={wanted} missing"
        elif site.labels[name] != wanted:
            yield f"label {name} is {site.labels[name]!r}, not {wanted!r}"


def _satisfies(version: str, constraint: str) -> bool:
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(constraint).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def software(platform: Platform, probe: Probe) -> Iterator[str]:
    """Yield each reason why the target's Python or frameworks do not meet the Platform's needs."""
    if in_container(probe.kind, platform) and (platform.python or platform.frameworks):
        yield "python and frameworks cannot be checked inside a container image: leave them out"
        return
    if platform.python and not _satisfies(probe.python, platform.python):
        yield f"Python is {probe.python or 'of unknown version'}, not {platform.python}"
    for name, wanted in platform.frameworks.items():
        if (version := probe.frameworks.get(name)) is None:
            yield f"framework {name!r} not installed"
        elif wanted and not _satisfies(version, wanted):
            yield f"framework {name!r} is {version or 'of unknown version'}, not {wanted}"


def _describe(gpu: Gpu) -> str:
    size = f"{gpu_matching.sold_as(gpu.memory_gb)} GiB" if gpu.memory_gb else "unknown memory"
    return f"{gpu_matching.short_name(gpu)} ({gpu.vendor}, {size})"


def _too_few_gpus(platform: Platform, probe: Probe, count: int) -> Iterator[str]:
    if len(gpu_matching.suitable(probe.gpus, platform)) >= count:
        return
    vendors = gpu_matching.vendors(platform)
    vendor = vendors[0] if len(vendors) == 1 else None
    noun = " ".join(filter(None, [vendor, platform.gpu_type, "GPU"]))
    size = f" of {platform.gpu_memory_gb:g} GiB" if platform.gpu_memory_gb else ""
    has = ", ".join(f"{n} x {what}" for what, n in Counter(map(_describe, probe.gpus)).items())
    yield f"{plural(count, noun)}{size} asked for, and it has {has or 'none'}"


def _too_small(platform: Platform, probe: Probe, nodes: int) -> Iterator[str]:
    if (cpus := nodes * (platform.n_cpus_per_node or 0)) > probe.cpus:
        yield f"{plural(cpus, 'CPU')} asked for, and it has {probe.cpus}"
    if (memory := nodes * (platform.mem_per_node or 0)) > probe.memory_gb:
        asked, has = show_bytes(memory * GIB), show_bytes(probe.memory_gb * GIB)
        yield f"{asked} of memory asked for, and it has {has}"


def _busy(devices: list[Gpu], count: int, probe: Probe, cpus: int) -> str | None:
    spare = sum(not gpu.busy for gpu in devices)
    measures = (("GPU", count, spare, len(devices)), ("CPU", cpus, probe.free_cpus, probe.cpus))
    short = [
        f"{free} of {plural(total, noun)} free, and {wanted} needed"
        for noun, wanted, free, total in measures
        if free < wanted <= total
    ]
    return "; ".join(short) or None


def _host(candidate: Candidate) -> Fit | str:
    platform, probe = candidate.platform, candidate.probe
    count, cpus = gpu_matching.needed(platform), platform.n_cpus_per_node or 0
    if reasons := [*_too_few_gpus(platform, probe, count), *_too_small(platform, probe, 1)]:
        return "; ".join(reasons)
    devices = gpu_matching.suitable(probe.gpus, platform)
    shares = (
        (len(devices), count),
        (probe.cpus, cpus or (0 if count else platform.n_procs_per_node)),
        (probe.memory_gb, platform.mem_per_node),
    )
    capacity = max(1, min(int(has // each) for has, each in shares if each))
    vendor = devices[0].vendor if count else None
    return Fit(candidate, platform, _busy(devices, count, probe, cpus), capacity, vendor)


def _local(candidate: Candidate, alone: bool) -> Fit | str:
    """Return this machine's Fit, or the reasons against it.

    If it is the only candidate, GPU type, CPUs and memory are not enforced, so that a job that was
    sized for a larger machine can be tried here.
    """
    platform, probe, nodes = candidate.platform, candidate.probe, candidate.platform.n_nodes
    counts = {"cuda": nodes * platform.n_gpus_per_node, "mps": 1}
    count = counts.get(device_type(platform), 0)
    wanted = platform
    if alone and platform.gpu_type:
        wanted = platform.replace(gpu_type=None, n_gpus_per_node=platform.n_gpus_per_node)
    reasons = list(_too_few_gpus(wanted, probe, count))
    devices = gpu_matching.suitable(probe.gpus, wanted)
    if count and not reasons and devices != probe.gpus:  # A local job takes the first ones.
        mask = ",".join(gpu.entry for gpu in devices)
        reasons.append(f"only some of its GPUs would do: set CUDA_VISIBLE_DEVICES={mask}")
    if not alone:
        reasons += _too_small(platform, probe, nodes)
    busy = _busy(devices[:count], count, probe, nodes * (platform.n_cpus_per_node or 0))
    return "; ".join(reasons) or Fit(candidate, platform, busy)
