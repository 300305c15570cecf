"""Placement, on made-up probes."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import Device, Platform, PlatformError
from ddpw_hpc.control.placement.choice import Candidate, place
from ddpw_hpc.machine.gpus import Gpu
from ddpw_hpc.spec.platform import to_json
from ddpw_hpc.spec.site import Site
from ddpw_hpc.targets.probe import Node, Partition, Probe
from ddpw_hpc.targets.slurm import gpu_fit

SOFTWARE = {"python": "3.11.9", "frameworks": {"torch": "2.4.1+cu121", "mine": ""}}


def host(name, gpus=0, busy=0, size=80, vendor="cuda", site=None, **fields):
    cards = [Gpu(str(i), "NVIDIA A100-PCIE", size, vendor, i < busy) for i in range(gpus)]
    usual = {"host": name, "cpus": 8, "free_cpus": 8, "memory_gb": 64, "gpus": cards}
    probe = Probe("local" if name == "local" else "host", **usual | SOFTWARE | fields)
    return name, site or Site(kind="host"), probe


def node(kind, free=4):
    return Node(kind or "n", 32, 128, {kind: 4}, frozenset(), 32, {kind: free})


def slurm(*nodes, others=(), **site):
    partitions = [Partition("main", list(nodes), is_default=True, max_minutes=60), *others]
    return "hpc", Site(**site), Probe("slurm", partitions=partitions, **SOFTWARE)


def placed(*groups, trials=None, parallelism=None, **fields):
    platform = Platform(**fields)
    candidates = [
        [Candidate(name, platform.replace(target=name), *rest) for name, *rest in group]
        for group in groups
    ]
    return place(platform, candidates, trials, parallelism)


def names(placement):
    return [share.name for share in placement.shares]


def ranges(placement):
    return [(s.name, s.first, s.stop, s.parallelism) for s in placement.shares]


def test_the_fields_read_back_in_one_form():
    wanted = {"torch": ">=2.3,<3", "jax": "", "numpy": "==2.*"}
    for spelling in (
        "torch>=2.3,<3, jax,numpy 2",
        ["torch>=2.3", "jax", "numpy==2.*", "torch <3"],
        {"torch": ">=2.3,<3", "jax": None, "numpy": 2},
    ):
        assert Platform(frameworks=spelling).frameworks == wanted
    platform = Platform(
        gpu_memory_gb="40G", python="3.11", worker_labels={"n": 1}, fallback_targets="a, b"
    )
    assert (platform.device, platform.python) == (Device.GPU, "==3.11.*")
    assert (platform.worker_labels, platform.fallback_targets) == ({"n": "1"}, ["a", "b"])
    assert Platform(**to_json(platform)) == platform
    for field, value in [
        ("python", 3.10),
        ("python", "=>3"),
        ("frameworks", "torch jax"),
        ("frameworks", [">=2"]),
        ("worker_labels", ["a"]),
        ("fallback_targets", {"a", "b"}),
        ("on_unschedulable", "wait"),
    ]:
        with pytest.raises(PlatformError, match=field):
            Platform(**{field: value})


@given(st.text("ab_-.,*<>=!~ 0123", max_size=12))
def test_any_text_is_refused_or_is_a_constraint_that_can_be_checked(text):
    try:
        wanted = Platform(frameworks=text).frameworks
    except PlatformError:
        return
    assert Platform(frameworks=wanted).frameworks == wanted
    placement = placed([host("a", frameworks=dict.fromkeys(wanted, "1"))], frameworks=wanted)
    assert placement.shares or " is 1, not " in placement.reasons["a"]


BOX = host("box", 2, size=39.4, site=Site(kind="host", labels={"room": "a"}))
HPC = slurm(node("v100"), node("a100"), gpu_memory={"v100": 32, "a100": 80})
SPARE = Partition("spare", [node("h100_80gb")], preemptible=True)
REFUSALS = [
    (BOX, {"frameworks": "jax"}, "framework 'jax' not installed"),
    (BOX, {"frameworks": "torch 2.3"}, "framework 'torch' is 2.4.1+cu121, not ==2.3.*"),
    (BOX, {"frameworks": "mine>1"}, "framework 'mine' is of unknown version"),
    (BOX, {"python": ">=3.12", "n_cpus_per_node": 9}, "not >=3.12; 9 CPUs asked for, and it has 8"),
    (BOX, {"worker_labels": {"room": "b", "x": "y"}}, "room is 'a', not 'b'; label x=y missing"),
    (BOX, {"gpu_memory_gb": 41}, "1 GPU of 41 GiB asked for, and it has 2 x A100 (cuda, 40 GiB)"),
    (BOX, {"gpu_type": "a10"}, "1 a10 GPU asked for"),
    (BOX, {"accelerator": "rocm"}, "1 rocm GPU asked for"),
    (BOX, {"device": "mps"}, "1 mps GPU asked for"),
    (BOX, {"device": "cpu", "n_gpus_per_node": 3}, "3 GPUs asked for"),
    (BOX, {"mem_per_node": 65}, "65 GiB of memory asked for, and it has 64 GiB"),
    (BOX, {"n_nodes": 2}, "2 nodes asked for, and only 1 host fits (box)"),
    (BOX, {"n_nodes": 2, "trials": 3}, "trials cannot span plain hosts"),
    (("gone", Site(), Probe.failed("host", "no route")), {}, "no route"),
    (host("local", 3), {"n_nodes": 2, "n_gpus_per_node": 2}, "4 GPUs asked for"),
    (HPC, {"gpu_memory_gb": 90}, "a100 GPUs have 80 GiB, not 90; its v100 GPUs have 32 GiB"),
    (HPC, {"gpu_memory_gb": 40, "gpu_type": "v100"}, "v100 GPUs have 32 GiB, not 40"),
    (HPC, {"gpu_memory_gb": 40, "n_nodes": 2}, "too few a100 GPUs"),
    (HPC, {"gpu_memory_gb": 40, "gpu_request": "none"}, "cannot be asked for by type"),
    (HPC, {"accelerator": "rocm"}, "are cuda, not rocm"),
    (HPC, {"device": "mps"}, "needs a Mac"),
    (HPC, {"timeout_min": 61}, "its limit is 1 h"),
    (HPC, {"partition": "main,mian"}, "no partition 'mian'"),
    (HPC, {"python": "3.11", "template_options": {"image": "x"}}, "inside a container image"),
    (
        slurm(node("a100")),
        {"gpu_memory_gb": 8},
        'gpu_memory = { "a100" = GIB } under [targets.hpc]',
    ),
    (slurm(node(""), gpu_vendor="rocm"), {"accelerator": "cuda"}, "untyped GPUs are rocm"),
    (slurm(others=[SPARE]), {"partition": "auto", "device": "gpu"}, "it is preemptible"),
]


def test_refusals_say_why():
    for target, fields, reason in REFUSALS:
        placement = placed([target], **fields)
        assert (placement.shares, placement.fitting, placement.busy) == ([], [], False), fields
        assert reason in placement.reasons[target[0]]


def test_what_fits():
    for target, fields in [
        (BOX, {"gpu_memory_gb": 40, "gpu_type": "a100", "worker_labels": {"room": "a"}}),
        (BOX, {"frameworks": ["torch 2.4", "mine"], "python": "3.11"}),
        (host("a", frameworks={"torch": "2.6.0.dev1"}), {"frameworks": "torch>=2.3"}),
        (host("mac", 1, vendor="mps"), {"device": "mps"}),
        (host("local"), {"device": "cpu", "n_gpus_per_node": 4, "n_cpus_per_node": 99}),
        (host("local", 1), {"gpu_type": "h100"}),
        (slurm(node("")), {"accelerator": "rocm"}),
        (slurm(node("a100"), omit=["mem"]), {"mem_per_node": 999}),
    ]:
        placement = placed([target], **fields)
        assert ranges(placement) == [(target[0], 0, 0, 1)], placement.reasons
        assert (placement.notes, placement.busy) == ({target[0]: "free"}, False)


def test_slurm_is_kept_to_the_gpus_that_will_do():
    def refined(target, **fields):
        platform = placed([target], **fields).shares[0].platform
        return platform.gpu_type, platform.partition

    assert refined(HPC, gpu_memory_gb=32) == (None, None)
    assert refined(HPC, gpu_memory_gb=33) == ("a100", None)
    assert refined(slurm(node("mi250"), node("a100")), accelerator="rocm") == ("mi250", None)
    for free, kind in ((1, "a100_40gb"), (0, "h200")):
        target = slurm(node("h200"), node("a100_40gb", free), node("t4"))
        assert refined(target, gpu_memory_gb=40) == (kind, None)
    target = slurm(node(""), others=[Partition("t", [node("t4")])], gpu_memory={"untyped": 80})
    assert refined(target, gpu_memory_gb=40, partition="auto") == (None, "main")
    sizes = {"a100": None, "A100-80G": 80, "nvidia_a100_3g.20gb": 20, "a10g": None, "tesla_t4": 16}
    assert {kind: gpu_fit.memory_of(kind, Site()) for kind in sizes} == sizes


def test_the_first_free_group_wins_or_else_the_first_that_fits():
    small, full, queue = host("small"), host("full", 2, busy=2), slurm(node("a100", free=0))
    placement = placed([small], [queue], [full], [BOX], device="gpu")
    assert (names(placement), placement.busy) == (["box"], False)
    assert (list(placement.reasons), placement.fitting) == (["small"], ["hpc", "full", "box"])
    assert placement.notes["full"] == "busy: 0 of 2 GPUs free, and 1 needed"
    placement = placed([small], [queue], [full], device="gpu")
    assert (names(placement), placement.busy) == (["hpc"], True)
    assert names(placed([host("a", free_cpus=1), BOX], n_cpus_per_node=2)) == ["box"]
    assert names(placed([host("local")], [HPC], n_cpus_per_node=9)) == ["hpc"]


def test_local_is_refused_gpus_that_it_would_not_keep_to():
    cards = [Gpu("GPU-a", "T4", 15, "cuda", False), Gpu("GPU-b", "A100", 80, "cuda", False)]
    name, site, probe = host("local")
    placement = placed([(name, site, dataclasses.replace(probe, gpus=cards))], gpu_memory_gb=40)
    assert "set CUDA_VISIBLE_DEVICES=GPU-b" in placement.reasons["local"]


def test_nodes_are_distinct_machines_of_one_vendor():
    a, alias, amd = (
        host("a", 1, busy=1),
        host("alias", 1, 1, host="a"),
        host("amd", 1, vendor="rocm"),
    )
    placement = placed([a, alias, amd], n_nodes=2, device="gpu")
    assert not placement.shares and "1 host with cuda GPUs fits (a)" in placement.reasons["alias"]
    placement = placed([a], [a, alias, amd, host("b", 1)], n_nodes=2, device="gpu")
    assert (names(placement), placement.busy, list(placement.reasons)) == (
        ["b", "a"],
        True,
        ["amd"],
    )
    namesake = host("b", host="a", boot="other")
    assert names(placed([a, namesake, amd], n_nodes=3)) == ["a", "b", "amd"]


def test_a_sweep_is_split_by_capacity():
    pool = [host("a", 4), host("b", 2, cpus=4), host("c"), host("alias", 4, host="a")]
    assert ranges(placed(pool, trials=30, device="gpu")) == [("a", 0, 20, 4), ("b", 20, 30, 2)]
    three = placed(pool, trials=30, parallelism=3, device="gpu")
    assert ranges(three) == [("a", 0, 20, 2), ("b", 20, 30, 1)]
    by_cores = placed(pool, trials=10, n_cpus_per_node=4)
    assert ranges(by_cores) == [("a", 0, 4, 2), ("b", 4, 6, 1), ("c", 6, 10, 2)]
    assert ranges(placed([HPC, *pool], trials=9)) == [("hpc", 0, 9, 0)]
    assert ranges(placed([host("local")], trials=9, parallelism=2)) == [("local", 0, 9, 2)]


@given(
    st.lists(
        st.tuples(st.integers(0, 8), st.integers(0, 8), st.sampled_from([16, 80])),
        min_size=1,
        max_size=6,
    ),
    st.integers(1, 3),
    st.sampled_from([None, 40]),
    st.integers(1, 3),
    st.none() | st.integers(1, 200),
    st.none() | st.integers(1, 20),
)
def test_any_placement_on_a_pool_meets_the_demand(shapes, each, size, nodes, trials, parallelism):
    pool, nodes = [host(f"h{i}", *shape) for i, shape in enumerate(shapes)], 1 if trials else nodes
    fields = {"n_gpus_per_node": each, "gpu_memory_gb": size, "n_nodes": nodes}
    placement = placed(pool, trials=trials, parallelism=parallelism, **fields)
    assert placement == placed(pool, trials=trials, parallelism=parallelism, **fields)
    assert sorted([*placement.reasons, *placement.fitting]) == [name for name, *_ in pool]
    able = {f"h{i}": s for i, s in enumerate(shapes) if s[0] >= each and s[2] >= (size or 0)}
    assert bool(placement.shares) == (len(able) >= nodes)
    if not placement.shares:
        return
    assert len(set(names(placement)) & set(able)) == len(placement.shares)
    free = {name for name, (gpus, busy, _) in able.items() if gpus - busy >= each}
    assert placement.busy == (len(free) < nodes)
    assert placement.busy or len(free & set(names(placement))) >= nodes
    if not trials:
        assert len(placement.shares) == nodes
        return
    assert [i for s in placement.shares for i in range(s.first, s.stop)] == list(range(trials))
    assert len(placement.shares) == min(len(able), trials, parallelism or trials)
    assert sum(share.parallelism for share in placement.shares) <= (parallelism or trials)
    for share in placement.shares:
        assert 1 <= share.parallelism <= min(share.stop - share.first, able[share.name][0] // each)
