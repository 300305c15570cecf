"""What clusters do to jobs, done for real on the lab."""

import fcntl
import json
import os
import time

import pytest

from ..sandbox import PREEMPTIBLE, eventually

# The first attempt dawdles, so that the fault finds it in mid-run.
TRAINING = """
from ddpw_hpc import functional as DF

def train(slow, global_rank, local_rank):
    import torch
    job = context()
    model = DF.to(torch.nn.Linear(4, 1), local_rank)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    file, first = job.checkpoint_dir / "state.pt", 0
    if file.exists():
        weights, moments, first = torch.load(file)
        model.load_state_dict(weights); optimiser.load_state_dict(moments)
    for step in range(first, 400):
        data = torch.randn(8, 4, generator=torch.Generator().manual_seed(2 * step + global_rank))
        optimiser.zero_grad()
        (model(data) - data.sum(1, keepdim=True)).square().mean().backward()
        optimiser.step()
        stop = job.should_stop()
        if global_rank == 0 and (stop or step % 50 == 0):
            torch.save([model.state_dict(), optimiser.state_dict(), step + 1], f"{file}.new")
            os.replace(f"{file}.new", file)
        if stop:
            job.requeue()
        if slow and job.attempt == 0 and step > 5:
            Path(f"running-{os.uname().nodename}").touch()
            time.sleep(0.5)
    return [p.tolist() for p in model.parameters()], job.attempt, first

if __name__ == "__main__":
    if sys.argv[1:]:
        out(Wrapper(P(n_nodes=2, **json.loads(sys.argv[1]))).submit(train, True).id)
    else:
        out([Wrapper(Platform(n_procs_per_node=2)).run(train, False)[0]])
"""


def start_training(cluster, **fields):
    """The job, and the weights of an undisturbed run, which one test works out for all."""
    this_run = cluster.root.parents["PYTEST_XDIST_WORKER" in os.environ]
    with open(this_run / "weights.json", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (known := file.read()):
            file.write(known := json.dumps(cluster.python(TRAINING)[0]))
    return cluster.python(TRAINING, json.dumps(fields)), json.loads(known)


def assert_resumed(cluster, job, expected_weights, why):
    status = cluster.wait(job)
    assert status["state"] == "completed", status["explanation"]
    weights, attempt, first_step = cluster.json("result", job)
    assert weights == expected_weights
    assert attempt == 1 and first_step > 0
    assert why in status["explanation"]


@pytest.mark.torch
def test_training_outlasts_the_time_limit(cluster):
    job, weights = start_training(cluster, timeout_min=1)
    assert_resumed(cluster, job, weights, "Attempt 0: The task asked to be requeued")


@pytest.mark.torch
def test_training_outlasts_preemption(cluster):
    nodes = {"nodelist": "n1,n2"}
    job, weights = start_training(cluster, partition="scavenge", slurm_additional_parameters=nodes)
    cluster.appear("running-n1", "running-n2")
    cluster.preempt()
    assert_resumed(cluster, job, weights, "preempted")


@pytest.mark.parametrize("victim", ["n1", "n2"], ids=["first node", "second node"])
@pytest.mark.torch
def test_training_outlasts_a_node_crash(private_cluster, victim):
    cluster = private_cluster()
    job, weights = start_training(cluster, n_cpus_per_node=9)  # More than n3 has.
    cluster.appear("running-n1", "running-n2")
    cluster.lab("crash", victim)
    eventually(lambda: cluster.run("squeue", "-h", "-o", "%T").stdout != "RUNNING\n")
    eventually(lambda: time.sleep(1) or cluster.json("status", job)["state"] != "running")
    assert cluster.json("status", job)["state"] == "pending"
    cluster.lab("boot", victim)
    assert_resumed(cluster, job, weights, "lost")


def test_a_lost_node_is_named_when_no_retry_is_allowed(private_cluster):
    cluster = private_cluster(accounting=False)
    work = ["sh", "-c", "touch up$RANK; [ $RANK = 0 ] || sleep 600"]
    job = cluster.submit("--nodes", "2", "--cpus", "9", "--set", "retry=0", "--", *work)
    cluster.appear("up0", "up1")
    cluster.lab("crash", "n2")
    status = cluster.wait(job)
    assert (status["state"], status["reason"], status["host"]) == ("failed", "worker_lost", "n2")


def test_the_warning_spares_children_and_an_unprepared_task_times_out(cluster):
    cluster.script(
        """
        child = subprocess.Popen(["sleep", "600"])
        while context().attempt == 0 and not context().should_stop(): time.sleep(0.1)
        print("child", child.poll())
        time.sleep(600 if context().attempt == 0 else 0)
        """
    )
    plain = cluster.submit("--time", "1", "main.py")
    retried = cluster.submit("--time", "1", "--set", "retry=1", "main.py")
    status = cluster.wait(plain)
    assert (status["state"], status["exit_code"]) == ("timeout", 124)
    assert "time limit of 1 min" in status["explanation"]
    assert cluster.ddpw("logs", plain).stdout == "child None\n"
    status = cluster.wait(retried)
    assert (status["state"], status["attempt"]) == ("completed", 1)


def test_preemption_of_unprepared_and_of_nearly_finished_jobs(cluster):
    cluster.script(
        "open('runs', 'a').write('x')\nwhile not context().should_stop(): time.sleep(0.1)"
    )
    finishing = cluster.json("submit", *PREEMPTIBLE, "main.py")
    child = cluster.submit("--after", finishing["id"], "--", "true")
    work = ["--", "sh", "-c", "touch up$DDPW_JOB_ID; [ $DDPW_ATTEMPT = 1 ] || sleep 600"]
    killed = cluster.submit(*PREEMPTIBLE, *work)
    refused = cluster.submit(*PREEMPTIBLE, "--set", "retry={'on': ['failed']}", *work)
    cluster.appear("runs", f"up{killed}", f"up{refused}")
    cluster.preempt()
    status = cluster.wait(killed)
    assert (status["state"], status["attempt"]) == ("completed", 1)
    status = cluster.wait(refused)
    assert (status["state"], status["reason"], status["attempt"]) == ("failed", "preempted", 0)
    assert cluster.wait(child)["state"] == "completed"
    eventually(lambda: cluster.hurry() or not cluster.run("squeue", "-h").stdout)
    assert cluster.wait(finishing["id"])["state"] == "completed"
    assert (cluster.dir / "runs").read_text() == "x"


def test_a_login_host_crash_loses_nothing(private_cluster):
    cluster = private_cluster()
    job = cluster.submit(
        "--", "sh", "-c", "touch up; until [ -e go ]; do sleep 0.1; done; echo done"
    )
    cluster.appear("up")
    # From n3, a second place to wait that outlives the controller.
    waiter = cluster.popen("ddpw", "wait", job, host="n3")
    cluster.lab("crash", "login")
    status = cluster.json("status", job, host="n3")
    assert status["state"] == "unknown" and "cannot be reached" in status["explanation"]
    assert waiter.poll() is None
    cluster.write("go")
    assert waiter.wait() == 0
    cluster.lab("boot", "login")
    assert cluster.wait(job)["attempt"] == 0
    assert cluster.ddpw("logs", job).stdout == "done\n"


def test_an_attempt_that_was_given_up_ends_before_the_next_begins(private_cluster):
    cluster = private_cluster(accounting=False, conf="SlurmdTimeout=10")
    cluster.script(
        """
        job = context()
        def note(word):
            with open("ticks", "a") as file: print(job.attempt, word, file=file)
        signal.signal(signal.SIGTERM, lambda *_: note("saves"))
        Path("node").write_text(os.uname().nodename)
        for _ in range(6000 if job.attempt == 0 else 30):
            note("tick")
            time.sleep(0.1)
        """
    )
    job = cluster.submit("main.py")
    cluster.appear("ticks")
    node = (cluster.dir / "node").read_text()
    cluster.admin("sh", "-c", "kill -9 $(cat $LAB/local/slurmd.pid)", host=node)
    status = cluster.wait(job)
    assert (status["state"], status["attempt"]) == ("completed", 1)
    ticks = (cluster.dir / "ticks").read_text().splitlines()
    assert ticks == sorted(ticks) and set(ticks) == {"0 tick", "1 tick"}
    cluster.assert_no_survivors()


@pytest.mark.parametrize("tool", ["ddpw", "scancel"])
def test_a_cancelled_job_never_continues_or_completes(cluster, tool):
    cluster.script(
        """
        Path(f"up-{sys.argv[1]}").touch()
        while not context().should_stop(): time.sleep(0.01)
        if sys.argv[1] == "requeues": context().requeue()
        """
    )
    jobs = [
        cluster.json("submit", "--set", "retry=5", "main.py", how)
        for how in ("returns", "requeues")
    ]
    jobs.append(
        cluster.json("submit", "--set", "slurm_additional_parameters.hold=true", "main.py", "never")
    )
    assert "You have put it on hold" in cluster.ddpw("status", jobs[2]["id"]).stdout
    cluster.appear("up-returns", "up-requeues")
    cluster.run(
        *(["scancel"] if tool == "scancel" else ["ddpw", "cancel"]),
        *(job["slurm_id"] for job in jobs),
    )
    eventually(lambda: not cluster.run("squeue", "-h").stdout)
    assert [cluster.wait(job["id"])["state"] for job in jobs] == ["cancelled"] * 3
    assert not list(cluster.home.glob("jobs/*/*/attempt-1"))


def test_a_waiting_job_says_why_and_when(cluster):
    cluster.run(
        "sbatch", "-p", "cpu", "-c", "8", "-t", "30", "-o", "/dev/null", "--wrap", "sleep 600"
    )
    job = cluster.submit("--partition", "cpu", "--time", "5", "--", "true")
    eventually(lambda: "expects it to start at" in cluster.ddpw("status", job).stdout)
    assert "waits for nodes to become free" in cluster.ddpw("status", job).stdout


@pytest.mark.parametrize("accounting", [True, False], ids=["accounting", "no accounting"])
def test_jobs_settle_after_they_have_left_squeue(private_cluster, accounting):
    cluster = private_cluster(accounting=accounting)
    with open(cluster.lab.path / "etc/slurm.conf", "a") as config:
        config.write("MinJobAge=2\n")
    cluster.admin("scontrol", "reconfigure")
    good, bad = cluster.submit("--", "true"), cluster.submit("--", "false")
    gone = cluster.json("submit", "--set", "slurm_additional_parameters.hold=true", "--", "true")
    cluster.run("scancel", gone["slurm_id"])
    eventually(lambda: time.sleep(1) or not cluster.run("squeue", "-h", "-t", "all").stdout, 200)
    assert [cluster.wait(job)["state"] for job in (good, bad)] == ["completed", "failed"]
    status = cluster.wait(gone["id"])
    assert status["state"] == ("cancelled" if accounting else "failed")
    assert accounting or "Slurm has forgotten" in status["message"]


def test_a_job_folder_that_the_nodes_cannot_see(cluster):
    private = {"DDPW_HOME": str(cluster.lab.path / "local" / "home")}
    said = cluster.ddpw("run", "--", "true", env=private, code=1).stderr
    assert "The nodes cannot see the job folder" in said


def test_a_job_folder_that_one_node_cannot_see(cluster):
    cluster.home.mkdir()
    cluster.admin("mount", "-t", "tmpfs", "tmpfs", cluster.home, host="n2")
    said = cluster.ddpw("run", "--nodes", "2", "--cpus", "9", "--", "true", code=None).stderr
    cluster.admin("umount", cluster.home, host="n2")
    assert "did not start on n2. That node cannot see the job folder" in said


def test_a_rendezvous_names_the_node_that_did_not_arrive(cluster):
    python = cluster.write(
        "python.sh",
        '#!/bin/sh\n[ $(hostname) = n2 ] && sleep 600\nexec python "$@"',
        executable=True,
    )
    flags = [
        "--nodes",
        "2",
        "--cpus",
        "9",
        "--set",
        f"interpreter={python}",
        "--set",
        "hang_timeout=3",
    ]
    assert "n2 had not arrived" in cluster.ddpw("run", *flags, "--", "true", code=1).stderr
    cluster.assert_no_survivors()
