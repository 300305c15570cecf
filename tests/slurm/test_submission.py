"""Submitting to a real Slurm, and waiting for it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from ..sandbox import eventually

HOLD = ("--set", "slurm_additional_parameters.hold=true")


def test_slurm_is_asked_for_what_the_platform_says(cluster):
    flags = ["--nodes", "1", "--gpus", "v100:2", "--cpus", "6", "--mem", "1.5G", "--time", "90m"]
    overriding = {"SBATCH_TIMELIMIT": "5", "SBATCH_PARTITION": "cpu", "SBATCH_MEM_PER_NODE": "9G"}
    job = cluster.json(
        "submit", *flags, "--partition", "general", *HOLD, "--", "true", env=overriding
    )
    shown = cluster.run("scontrol", "show", "job", job["slurm_id"]).stdout
    for words in (
        "TimeLimit=01:30:00",
        "Partition=general",
        "CPUs/Task=6",
        "MinMemoryNode=1.50G",
        "gpu:v100:2",
    ):
        assert words in shown


def test_each_node_keeps_its_own_gpus(cluster):
    cluster.run(
        "sbatch",
        "-w",
        "n1",
        "--gpus-per-node=1",
        "-o",
        "/dev/null",
        "--wrap",
        "touch held; sleep 600",
    )
    cluster.appear("held")
    show = ["--", "sh", "-c", "echo $(hostname) $CUDA_VISIBLE_DEVICES"]
    done = cluster.ddpw(
        "run",
        "--device",
        "cpu",
        "--nodes",
        "2",
        "--gpus",
        "2",
        "--procs",
        "1",
        *show,
        env={"CUDA_VISIBLE_DEVICES": "7"},
    )
    assert sorted(done.stdout.splitlines()) == ["[rank 0] n1 1,2", "[rank 1] n2 0,1"]


def test_a_gpu_job_on_a_node_without_a_usable_gpu_says_so(cluster):
    error = cluster.python(
        "failure(lambda: Wrapper(Platform(device='slurm', ipc_groups=None)).run(print))"
    )
    assert f"{error['host']} has no usable GPU" in error["text"]


def test_modules_load_and_a_missing_one_fails_the_job(cluster):
    show = ["--", "sh", "-c", "echo $LAB_DEMO"]
    assert cluster.ddpw("run", "--setup", "module load demo", *show).stdout == "loaded\n"
    said = cluster.ddpw("run", "--setup", "module load nope", *show, code=1).stderr
    assert (
        "`module load nope` failed" in said and "Unable to locate a modulefile for 'nope'" in said
    )


def test_a_refusal_keeps_slurms_words_and_leaves_nothing(cluster):
    error = cluster.python("failure(lambda: Wrapper(P(partition='nope')).submit(print))")
    assert "nvalid partition" in error["reasons"]["slurm"]
    assert cluster.jobs() == []


def test_submitting_from_inside_another_job(cluster):
    outer, (rank, size, inner, threads) = cluster.python("""
        NAMES = ("RANK", "WORLD_SIZE", "SLURM_JOB_ID", "OMP_NUM_THREADS")
        def place(): return [os.environ[name] for name in NAMES]
        def parent():
            os.environ.update(SLURM_MEM_PER_CPU="9999", SLURM_EXPORT_ENV="NONE", SLURM_GPUS="1",
                              SRUN_CPUS_PER_TASK="30", SLURM_ARRAY_TASK_ID="4")
            calls = Wrapper(P(n_nodes=2, n_cpus_per_node=2, mem_per_node=1, ipc_groups=None))
            return os.environ["SLURM_JOB_ID"], calls.run(lambda: place())
        if __name__ == "__main__":
            out(Wrapper(P(ipc_groups=None, n_cpus_per_node=5)).run(parent))
    """)
    assert (rank, size, threads) == ("0", "2", "2") and inner != outer


@pytest.mark.torch
def test_ranks_meet_when_a_nodes_name_means_nothing_to_its_peers(cluster):
    rename = 'hostname "private-$SLURM_NODEID"; SLURMD_NODENAME=unknown exec python "$@"'
    apart = f"unshare --map-current-user --keep-caps --uts sh -c '{rename}' sh"
    python = cluster.write("python.sh", f'#!/bin/sh\nexec {apart} "$@"', executable=True)
    cluster.write(
        "meet.py",
        "import os, torch.distributed as d\nd.init_process_group('gloo'); d.barrier(); "
        "print('met', os.uname()[1])",
    )
    done = cluster.ddpw("run", "--nodes", "2", "--set", f"interpreter={python}", "meet.py")
    assert "[rank 1] met private-1" in done.stdout


def test_waiting_asks_slurm_rarely_and_for_all_jobs_at_once(cluster):
    for program in ("squeue", "sacct", "scontrol"):
        cluster.shadow(
            program, f'echo {program} >>{cluster.root}/asked; exec /usr/bin/{program} "$@"'
        )
    states = cluster.python(
        """
        calls = Wrapper(P(slurm_additional_parameters={"hold": True}, ipc_groups=None))
        jobs = [calls.submit(print) for _ in range(10)]
        os.remove("../asked"); open("../asked", "w").close()
        end = time.time() + 9
        while time.time() < end: states = {str(job.state) for job in jobs}
        out(list(states))
        """,
        env={"SQUEUE_FORMAT": "%j", "SQUEUE_STATES": "RUNNING", "SQUEUE_PARTITION": "debug"},
    )
    assert states == ["pending"]
    assert (cluster.root / "asked").read_text().split() in (["squeue"], ["squeue"] * 2)


def test_ctrl_c_detaches_from_a_queued_job(cluster):
    caller = cluster.popen(
        "ddpw", "run", "--target", "slurm", *HOLD, "--", "echo", "ran", start_new_session=True
    )
    assert "is Slurm job" in caller.stderr.readline()
    (pid,) = cluster.processes("bin/ddpw run")
    asleep = "sleep" if sys.version_info >= (3, 11) else "select|poll"
    eventually(lambda: re.search(asleep, Path(f"/proc/{pid}/wchan").read_text()))
    os.kill(pid, signal.SIGINT)
    said = caller.communicate()[1]
    (job,) = cluster.json("ls")
    assert job["state"] == "pending"
    assert f"ddpw logs -f {job['id']}" in said and f"ddpw cancel {job['id']}" in said
    cluster.run("scontrol", "release", job["slurm_id"])
    assert cluster.ddpw("logs", "-f", job["slurm_id"]).stdout == "ran\n"


def test_a_working_directory_that_the_nodes_lack_is_named(cluster):
    private = cluster.lab.path / "local" / "work"
    command = f"mkdir -p {private} && cd {private} && ddpw run --target slurm -- true"
    assert "working directory" in cluster.run("sh", "-c", command, code=1).stderr


def test_a_refusal_is_submitted_once_whatever_its_words(cluster):
    site = "echo 'sbatch: error: LDAP: Connection refused, temporarily timed out' >&2"
    cluster.shadow("sbatch", f'echo >>{cluster.root}/calls; {site}; exec /usr/bin/sbatch "$@"')
    said = cluster.ddpw("submit", "--partition", "interconnect", "--", "true", code=2).stderr
    assert "no partition 'interconnect'" in said
    assert (cluster.root / "calls").read_text() == "\n"


def test_a_child_never_starts_before_its_parent_has_completed(cluster):
    parent = cluster.submit(*HOLD, "--", "touch", "parent")
    after = ["--after", parent, "--", "test", "-e", "parent"]
    cluster.shadow("scontrol", '/usr/bin/scontrol "$@" | sed "s/^ClusterName .*/ClusterName = b/"')
    said = cluster.ddpw("submit", *after, code=2).stderr
    assert "on the cluster 'lab', and this job would go to 'b'" in said
    (cluster.root / "bin/scontrol").unlink()
    child = cluster.json("submit", *after)
    cluster.run("scontrol", "update", f"job={child['slurm_id']}", "Dependency=")
    folder = cluster.home / "jobs" / child["id"]
    eventually(lambda: cluster.processes(f"begin {folder}"))
    cluster.run("scontrol", "release", cluster.json("status", parent)["slurm_id"])
    assert cluster.wait(child["id"])["state"] == "completed"
    began = json.loads((folder / "launch-0/attempt-0/begin.json").read_text())["time"]
    assert began > json.loads((folder.with_name(parent) / "launch-0/end.json").read_text())["time"]
