"""`bind_cpus`, on real CPUs, and its plan for machines that are larger than this one."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.machine import cores, gpus

from .. import cpu_gpus

SHOW = "import os; print(os.environ['OMP_NUM_THREADS'], *sorted(os.sched_getaffinity(0)))"
OURS = cores.among(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
CPUS = sorted(cpu for core in OURS for cpu in core)
two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs Linux and two CPUs")


def bound(box, *flags, **options):
    box.write("show.py", SHOW)
    done = box.ddpw("run", "--bind-cpus", *flags, "show.py", **options)
    rows = [line.split("] ")[-1].split() for line in sorted(done.stdout.splitlines())]
    assert all(int(threads) <= len(cpus) for threads, *cpus in rows)
    return [set(map(int, cpus)) for _, *cpus in rows]


@two_cpus
def test_each_rank_has_cpus_of_its_own(anywhere):
    first, second = bound(anywhere, "--procs", "2")
    assert len(first) == len(second) and not first & second


@two_cpus
def test_rehearsed_nodes_and_sweep_workers_do_not_share_cpus(here):
    first, second = bound(here, "--nodes", "2")
    assert not first & second
    first, second = here.python("""
        def trial(x):
            Path(f"at{x}").touch(); until("at0"); until("at1")
            return sorted(os.sched_getaffinity(0))
        if __name__ == "__main__":
            out(remote(trial, platform=P(bind_cpus=True)).map([0, 1], parallelism=2))
    """)
    assert not set(first) & set(second)


@two_cpus
def test_a_rank_is_near_its_gpu(here):
    cpu_gpus.install(here)
    near = {0: CPUS[0], 1: CPUS[0], 2: CPUS[-1], 3: CPUS[-1]}
    with open(here.root / "site-packages/pynvml.py", "a") as nvml:
        nvml.write(
            f"def nvmlDeviceGetCpuAffinity(index, size):\n    cpu = {near}[index]\n"
            "    return [(word == cpu // 64) << cpu % 64 for word in range(size)]\n"
        )
    first, second = bound(here, "--gpus", "2", env={"CUDA_VISIBLE_DEVICES": "3,0"})
    assert near[3] in first and near[0] in second and not first & second
    script = """
        def task(): return sorted(os.sched_getaffinity(0))
        if __name__ == "__main__":
            out(remote(task, platform=P(n_gpus_per_node=1, bind_cpus=True)).start().result())
    """
    alone = here.python(script, env={"CUDA_VISIBLE_DEVICES": "3"})
    assert set(alone) == next(core for core in OURS if near[3] in core)


@two_cpus
def test_too_few_cpus_and_ray_are_refused(here):
    flags = ["--bind-cpus", "--procs", len(CPUS) + 1, "--", "true"]
    assert f"may use {len(CPUS)} on" in here.ddpw("run", *flags, code=1).stderr
    flags = ["--bind-cpus", "--engine", "ray", "x.py"]
    assert "no ranks for bind_cpus" in here.ddpw("run", *flags, code=2).stderr


def test_two_sockets_with_hyperthreads_as_sysfs_describes_them(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    for cpu in range(16):  # The sockets take turns, and CPU n shares its core with n + 8.
        write(f"cpu{cpu}/topology/thread_siblings_list", f"{cpu % 8},{cpu % 8 + 8}\n")
        write(f"cpu{cpu}/node{cpu % 2}", "")
    for gpu, socket in enumerate((1, 0, 1)):
        write(f"topology/nodes/{gpu}/gpu_id", "7")
        write(f"topology/nodes/{gpu}/properties", f"drm_render_minor {gpu}")
        write(f"renderD{gpu}/device/local_cpulist", ",".join(map(str, range(socket, 16, 2))))
    for module, name in ((cores, "CPUS"), (gpus, "_KFD"), (gpus, "_DRM")):
        monkeypatch.setattr(module, name, tmp_path)
    monkeypatch.setattr(gpus, "nvml_session", None)
    monkeypatch.setattr(gpus, "visible", lambda: ["0", "1", "2"])
    every, nearby = cores.among(range(16)), list(gpus.nearby_cpus().values())
    assert cores.divide(every, nearby) == [{1, 9, 3, 11}, {0, 8, 2, 10}, {5, 13, 7, 15}]
    assert cores.divide(every, nearby[:1]) == [set(range(1, 16, 2))]
    assert cores.divide(every, nearby[:1], least=16) == [set(range(16))]
    assert cores.divide(every, [frozenset()] * 2) == [set(range(0, 16, 2)), set(range(1, 16, 2))]
    assert cores.divide(cores.among([0, 8, 2, 10, 1]), nearby[:1]) == [{0, 8, 2, 10, 1}]


@given(st.data(), st.integers(1, 12), st.integers(0, 30))
def test_every_rank_gets_whole_cores_that_no_other_has(data, count, least):
    every = [frozenset({core, core + 12}) for core in range(count)]
    nearby = data.draw(st.lists(st.frozensets(st.integers(0, 23)), min_size=1, max_size=count))
    shares = cores.divide(every, nearby, least)
    assert all(shares) and sum(map(len, shares)) == len(set().union(*shares))
    assert all(core <= share or not core & share for core in every for share in shares)
