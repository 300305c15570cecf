"""However sbatch or its caller fails, the job runs once. A wrapper around the real sbatch fails."""

import pytest

TIMED_OUT = (
    "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' "
    ">&2; exit 1"
)
COUNT = ["--", "sh", "-c", "echo x >>runs"]


def submissions(cluster):
    commands = cluster.run("/usr/bin/squeue", "-h", "-t", "all", "-o", "%o").stdout
    return commands.count(str(cluster.home))


@pytest.mark.parametrize(
    "sbatch",
    [
        f'/usr/bin/sbatch "$@" >/dev/null; {TIMED_OUT}',
        '/usr/bin/sbatch "$@" >/dev/null; exit 1',
        f'[ -e tried ] && exec /usr/bin/sbatch "$@"; touch tried; {TIMED_OUT}',
        'echo "WARNING: 42 hours left"; /usr/bin/sbatch "$@" | sed "s/$/;lab/"; echo thanks',
    ],
    ids=["accepted, then timed out", "accepted, then silent", "timed out first", "chatty"],
)
def test_an_unreliable_sbatch_gives_one_job(cluster, sbatch):
    cluster.shadow("sbatch", sbatch)
    cluster.ddpw("run", *COUNT)
    assert submissions(cluster) == 1
    assert (cluster.dir / "runs").read_text() == "x\n"


def test_a_job_that_was_queued_twice_runs_once(cluster):
    cluster.shadow(
        "sbatch", '/usr/bin/sbatch --wait "$@" >/dev/null & /usr/bin/sbatch --wait "$@"; wait'
    )
    cluster.ddpw("run", *COUNT)
    assert submissions(cluster) == 2
    assert (cluster.dir / "runs").read_text() == "x\n"


def test_a_caller_that_dies_after_sbatch_leaves_a_job_that_is_found(cluster):
    cluster.shadow("sbatch", '/usr/bin/sbatch --hold "$@" >slurm-id; kill -9 $PPID')
    cluster.ddpw("submit", *COUNT, code=None)
    (job,) = cluster.json("ls")
    assert (job["state"], job["slurm_id"]) == (
        "pending",
        (cluster.dir / "slurm-id").read_text().strip(),
    )
    cluster.run("scontrol", "release", job["slurm_id"])
    assert cluster.wait(job["id"])["state"] == "completed" and submissions(cluster) == 1


def test_a_caller_that_dies_before_sbatch_leaves_a_job_that_can_be_retried(cluster):
    cluster.shadow("sbatch", "kill -9 $PPID")
    cluster.ddpw("submit", "--name", "orphan", *COUNT, code=None)
    assert "submission was cut off" in cluster.wait("orphan")["message"]
    (cluster.root / "bin/sbatch").unlink()
    cluster.ddpw("retry", "orphan")
    assert cluster.wait("orphan")["state"] == "completed" and submissions(cluster) == 1


def test_a_failed_query_or_another_clusters_silence_is_not_a_lost_job(cluster):
    job = cluster.submit("--set", "slurm_additional_parameters.hold=true", *COUNT)
    cluster.shadow(
        "squeue", "echo 'slurm_load_jobs error: Unexpected message received' >&2; exit 1"
    )
    assert cluster.json("status", job)["state"] == "unknown"
    cluster.shadow("scontrol", "echo 'ClusterName = other'")
    cluster.shadow("squeue", 'case "$*" in *--clusters=lab*) exit 1;; esac')
    assert cluster.json("status", job)["state"] == "unknown"
    for program in ("squeue", "scontrol"):
        (cluster.root / "bin" / program).unlink()
    assert cluster.json("status", job)["state"] == "pending"
