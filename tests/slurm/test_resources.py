"""The CPUs, GPUs and variables that a job gets at sites with rules of their own."""

import os

import pytest

from ..sandbox import eventually

SHOW = ["--", "sh", "-c", "echo $(hostname) $SLURM_CPUS_ON_NODE $OMP_NUM_THREADS"]
EXTRA = "slurm_additional_parameters"


def lines(done):
    return sorted(line.split("] ")[-1] for line in done.stdout.splitlines())


def asked_cpus(cluster, *flags, **options):
    script = cluster.ddpw("script", *flags, "x.py", **options).stdout
    return [line[24:] for line in script.splitlines() if line.startswith("#SBATCH --cpus-per-task")]


@pytest.fixture
def partition(cluster):
    """Makes partitions of all three nodes, with these settings."""
    made = []

    def create(name, *settings):
        cluster.admin("scontrol", "create", f"PartitionName={name}", "Nodes=n[1-3]", *settings)
        made.append(name)

    yield create
    for name in made:
        cluster.run("scancel", f"--partition={name}")
        eventually(lambda name=name: not cluster.run("squeue", "-h", "-p", name).stdout)
        cluster.admin("scontrol", "delete", f"PartitionName={name}")


def test_a_sites_default_for_gpus_stands(cluster, partition):
    partition("rich")
    cluster.admin("scontrol", "update", "PartitionName=rich", "JobDefaults=DefCpuPerGPU=4")
    gpus = ["--partition", "rich", "--gpus", "a100:2", "--device", "cpu"]
    show = ["--", "sh", "-c", "echo $SLURM_CPUS_ON_NODE $SLURM_CPUS_PER_TASK"]
    assert lines(cluster.ddpw("run", *gpus, *show)) == ["8 4", "8 4"]
    assert asked_cpus(cluster, *gpus, "--cpus", "3") == ["3"]
    assert asked_cpus(cluster, *gpus, "--procs", "9") == ["9"]
    assert asked_cpus(cluster, *gpus, "--partition", "rich,general") == ["2"]
    assert asked_cpus(cluster, "--partition", "rich", "--procs", "2") == ["2"]
    assert asked_cpus(cluster, "--gpus", "2", env={"SBATCH_PARTITION": "rich"}) == []


def test_each_node_uses_every_cpu_that_is_held(cluster, partition):
    partition("whole", "OverSubscribe=EXCLUSIVE")
    unlike = ["--nodes", "2", "--set", f"{EXTRA}.nodelist=n2,n3"]
    for flags in (["--partition", "whole"], ["--set", f"{EXTRA}.exclusive=true"]):
        assert asked_cpus(cluster, *flags) == []
        done = cluster.ddpw("run", *unlike, *flags, *SHOW)
        assert [line.split()[:2] for line in lines(done)] == [["n2", "32"], ["n3", "8"]]
    done = cluster.ddpw("run", "--set", f"{EXTRA}.ntasks-per-node=3", *SHOW)
    assert done.stdout.split()[1] == "3"


def test_where_jobs_are_confined_to_cores_ranks_get_all_that_is_held(private_cluster):
    cluster = private_cluster(cgroups="cores", accounting=False)
    cluster.write("show.py", "import os; print(*sorted(os.sched_getaffinity(0)))")
    whole = ["--set", f"{EXTRA}.exclusive=true"]
    every = cluster.ddpw("run", *whole, "show.py").stdout.split()
    assert len(every) == len(os.sched_getaffinity(0))
    shares = lines(cluster.ddpw("run", *whole, "--procs", len(every), "--bind-cpus", "show.py"))
    assert shares == sorted(every)


@pytest.mark.parametrize(
    ("setting", "cpus"),
    [
        ("JobDefaults = DefCpuPerGPU=8", []),
        ("SelectType = select/linear", []),
        ("JobDefaults = DefMemPerGPU=8", ["2"]),
    ],
)
def test_rules_for_the_whole_cluster_count_too(here, setting, cpus):
    here.shadow("scontrol", f'[[ $* == *config ]] && echo "{setting}"')
    assert asked_cpus(here, "--gpus", "2") == cpus


def test_a_total_of_gpus_is_spread_evenly(cluster):
    holder = ["-w", "n1", "--gres=gpu:3", "-o", "/dev/null", "--wrap", "touch held; sleep 600"]
    other = cluster.run("sbatch", "--parsable", *holder).stdout.strip()
    cluster.appear("held")
    flags = ["--nodes", "2", "--gpus", "2", "--procs", "1", "--device", "cpu"]
    show = ["--", "sh", "-c", "echo $SLURM_GPUS_ON_NODE"]
    job = cluster.submit(*flags, "--set", "gpu_request=gpus", *show)
    assert cluster.json("status", job)["state"] == "pending"
    cluster.run("scancel", other)
    assert lines(cluster.ddpw("logs", "-f", job)) == ["2", "2"]
    script = cluster.ddpw("script", *flags, "--set", f"{EXTRA}.gpus=v100:4", "x.py").stdout
    assert "--gpus=v100:4\n" in script and "--gpus-per-node=v100:2\n" in script


def test_secrets_arrive_where_the_environment_is_not_exported(cluster):
    cluster.env |= {"TOKEN": "abcdefghij", "LISTED": "yes", "OTHER": "no"}
    flags = ["--set", "secrets=TOKEN", "--", "sh", "-c", "echo ${#TOKEN} $LISTED $OTHER"]
    assert cluster.ddpw("run", *flags, env={"SBATCH_EXPORT": "NONE"}).stdout == "10\n"
    assert cluster.ddpw("run", "--set", f"{EXTRA}.export=LISTED", *flags).stdout == "10 yes\n"
    assert not any("abcdefghij" in path.read_text() for path in cluster.home.glob("jobs/*/*/*.sh"))
    cluster.write("variables", "A=1\0")
    said = cluster.ddpw("run", "--set", f"{EXTRA}.export-file=variables", *flags, code=2).stderr
    assert "secret in TOKEN cannot reach the job" in said
