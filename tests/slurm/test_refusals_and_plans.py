"""Refusals that explain, `ddpw cluster`, `plan`, `init` and `doctor`."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.targets.slurm.cluster import parse_nodes, parse_partitions

from ..sandbox import eventually


@pytest.mark.parametrize(
    ("flags", "problem", "fix"),
    [
        (
            "--gpus 8",
            "8 GPUs per node asked for, and its largest nodes (n1, n2) have 4",
            "--nodes 2 --gpus 4",
        ),
        ("--gpus A10:1", "no 'A10' GPUs, only a100, v100. Did you mean 'a100'", None),
        ("--gpus a100:4 --nodes 2", "2 nodes asked for, and it has only 1 that fit", "--nodes 1"),
        (
            "--gpus 1 --partition cpu",
            "its nodes have none.\nIt fits as it is on partition 'general'",
            None,
        ),
        (
            "--cpus 64",
            "64 CPUs per node asked for, and its largest nodes (n1, n2) have 32",
            "--cpus 32",
        ),
        (
            "--mem 500G",
            "500 GiB per node asked for, and its largest nodes (n1, n2) have 125 GiB",
            "--mem 125",
        ),
        ("--nodes 5", "5 nodes asked for, and it has 3", "--nodes 3"),
        (
            "--time 1h --partition debug",
            "(60 minutes) asked for, and its limit is 10 min",
            "--time 10",
        ),
        ("--partition debgu", "Did you mean 'debug'", None),
        ("--account nope", "no account 'nope'. Yours: root", None),
        ("--set constraint=ib&h100", "Its nodes have: a100, ib, v100", None),
    ],
)
def test_a_refusal_names_the_limit_and_a_request_that_fits(cluster, flags, problem, fix):
    said = cluster.ddpw("submit", *flags.split(), "--", "true", code=2).stderr
    assert problem in said and "Slurm " in said
    assert cluster.jobs() == [] and cluster.run("squeue", "-h", "-t", "PD").stdout == ""
    if fix:
        fields = {
            "--nodes": "n_nodes",
            "--gpus": "n_gpus_per_node",
            "--cpus": "n_cpus_per_node",
            "--mem": "mem_per_node",
            "--time": "timeout_min",
        }
        words = fix.split()
        assert (
            "Try "
            + ", ".join(f"{fields[f]}={v}" for f, v in zip(words[::2], words[1::2], strict=True))
            in said
        )
        cluster.ddpw("run", *flags.split(), *words, "--device", "cpu", "--", "true")


def test_what_slurm_accepts_but_would_never_start_is_withdrawn(private_cluster):
    cluster = private_cluster()
    config = cluster.lab.path / "etc/slurm.conf"
    config.write_text(config.read_text().replace("EnforcePartLimits=ALL", "EnforcePartLimits=NO"))
    cluster.admin("scontrol", "reconfigure")
    cluster.admin("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPerJob=gres/gpu=2")
    eventually(
        lambda: "gres/gpu=2" in cluster.run("scontrol", "show", "assoc_mgr", "flags=qos").stdout
    )
    for flags, words in [
        ("--partition debug --time 1h", "Try timeout_min=10"),
        ("--partition debug --nodes 2", "2 nodes asked for, and it has 1"),
        ("--gpus 4", "4 GPUs asked for in all, and the QOS 'normal' allows 2"),
    ]:
        said = cluster.ddpw("submit", *flags.split(), "--", "true", code=2).stderr
        assert words in said and "would never have started it" in said
    assert cluster.jobs() == [] and cluster.run("squeue", "-h", "-t", "PD").stdout == ""


def test_a_check_that_slurm_did_not_answer_is_not_remembered_as_passed(cluster):
    held = ["--set", "slurm_additional_parameters.hold=true", "--", "true"]
    for program in ("squeue", "sinfo"):
        cluster.shadow(program, "echo 'Socket timed out on send/recv operation' >&2; exit 1")
        cluster.submit(*held)
        (cluster.root / "bin" / program).unlink()
        assert not list(cluster.home.glob("passed/*"))
    cluster.submit(*held)
    assert list(cluster.home.glob("passed/*"))


@pytest.mark.parametrize(("version", "result"), [("20.02.7", "warning"), ("99.05.1", "ok")])
def test_doctor_warns_only_of_a_slurm_that_is_too_old(here, version, result):
    here.shadow(
        "sbatch", f'[ "$1" = --version ] && echo slurm {version} || {{ echo no >&2; exit 1; }}'
    )
    for program in ("sacct", "squeue", "scontrol", "sinfo"):
        here.shadow(program, "exit 1")
    first = here.json("doctor", "--target", "slurm", code=1)[0]
    assert (first["detail"], first["result"]) == (f"version {version}", result)


def test_cluster_plan_and_auto_on_a_busy_cluster(cluster):
    hold = ["-t", "600", "-o", "/dev/null", "--wrap", "touch up$SLURMD_NODENAME; sleep 600"]
    cluster.run("sbatch", "-w", "n2", "--gpus-per-node=3", *hold)
    cluster.run("sbatch", "-w", "n1", "--gpus-per-node=4", *hold)
    cluster.appear("upn1", "upn2")
    rows = {row["partition"]: row for row in cluster.json("cluster")}
    assert rows["general"]["gpus"] == {
        "a100": {"free": 0, "total": 4},
        "v100": {"free": 1, "total": 4},
    }
    assert [name for name, row in rows.items() if row["preemptible"]] == ["scavenge"]
    assert (
        "a100 0/4, v100 1/4" in cluster.ddpw("cluster").stdout
        and rows["debug"]["max_minutes"] == 10
    )
    plan = {row["partition"]: row for row in cluster.json("plan", "--gpus", "1", "--time", "5")}
    assert plan["debug"]["start"] > plan["general"]["start"] + 30_000
    assert plan["general"]["auto"] and "have none" in plan["cpu"]["reason"]
    assert cluster.ddpw("plan", "--gpus", "9", "train.py", code=1).stdout.count("never") == 4
    assert cluster.jobs() == []
    where = ["--partition", "auto", "--", "sh", "-c", "echo $SLURM_JOB_PARTITION"]
    assert cluster.ddpw("run", "--time", "3-0", *where).stdout == "cpu\n"


def test_auto_takes_a_preemptible_partition_only_if_allowed(cluster):
    cluster.admin("scontrol", "update", "partition=general", "MaxTime=60")
    try:
        words = [
            "--partition",
            "auto",
            "--cpus",
            "16",
            "--time",
            "2h",
            "--",
            "sh",
            "-c",
            "echo $SLURM_JOB_PARTITION",
        ]
        assert "scavenge: it is preemptible" in cluster.ddpw("run", *words, code=2).stderr
        cluster.write("ddpw.toml", "[targets.slurm]\nallow_preemptible = true")
        assert cluster.ddpw("run", *words).stdout == "scavenge\n"
    finally:
        cluster.admin("scontrol", "update", "partition=general", "MaxTime=2-0")


def test_init_writes_a_configuration_that_works(cluster):
    cluster.ddpw("init")
    assert "--force" in cluster.ddpw("init", code=2).stderr
    text = (cluster.dir / "ddpw.toml").read_text()
    assert (
        "general, debug, cpu, scavenge" in text and "a100, v100" in text and "yours: root" in text
    )
    cluster.ddpw("run", "--profile", "gpu", "--device", "cpu", "--", "true")
    cluster.write("ddpw.toml", re.sub(r"(?m)^# (\w+ = )", r"\1", text))
    script = cluster.ddpw(
        "script", "--profile", "gpu", "x.py", env={"SCRATCH": str(cluster.root)}
    ).stdout
    assert "--gpus-per-node=a100:1" in script and "--mem" not in script


def test_init_on_a_machine_without_slurm(cluster):
    cluster.ddpw("init", host="laptop")
    assert "Slurm was not found" in (cluster.dir / "ddpw.toml").read_text()
    assert (
        cluster.run("ddpw", "run", "--profile", "here", "--", "echo", host="laptop").stdout.count(
            "[rank"
        )
        == 2
    )


@pytest.mark.torch
def test_doctor_checks_the_whole_path(anywhere):
    checks = anywhere.json("doctor", "--target", anywhere.target, "--nodes", "2")
    names = ["submission", "job folder", "interpreter", "torch", "GPUs", "rendezvous", "all-reduce"]
    assert [check["name"] for check in checks] == ["Slurm", "accounting"] * bool(
        anywhere.lab
    ) + names
    assert {check["result"] for check in checks} == {"ok"} and "MB/s" in checks[-1]["detail"]


def test_each_failed_check_comes_with_its_fix(cluster):
    cluster.run("python", "-m", "venv", "--without-pip", "../bare")
    hidden = {"DDPW_HOME": str(cluster.lab.path / "local/home")}
    for flags, env, name, fix in [
        (["--cpus", "99"], {}, "submission", "ddpw plan"),
        ([], hidden, "job folder", "job_root"),
        (["--setup", "module load nope"], {}, "setup", "Correct that command"),
        (["--set", "interpreter=/no/python"], {}, "interpreter", "Python 3.10"),
        (["--set", f"interpreter={cluster.root}/bare/bin/python"], {}, "torch", "Install torch"),
        (["--gpus", "1"], {}, "GPUs", "nvidia-smi"),
    ]:
        last = cluster.json("doctor", *flags, env=env, code=1)[-1]
        assert (last["name"], last["result"]) == (name, "failed") and fix in last["fix"], last
    assert "Fix: " in cluster.ddpw("doctor", "--cpus", "99", code=1).stdout


@pytest.mark.parametrize(
    ("gres", "used", "total", "free"),
    [
        ("gpu:4", "gpu:(null):1(IDX:0)", {"": 4}, {"": 3}),
        ("gpu:a100:4(S:0-1),shard:16", "gpu:a100:2(IDX:0,2),shard:0", {"a100": 4}, {"a100": 2}),
        (
            "gpu:1g.10gb:7(S:0),gpu:2080:2",
            "gpu:0",
            {"1g.10gb": 7, "2080": 2},
            {"1g.10gb": 7, "2080": 2},
        ),
        ("(null)", "", {}, {}),
    ],
)
def test_how_sites_spell_their_gpus(gres, used, total, free):
    (node,) = parse_nodes(f"n1|p|mixed|2/6/0/8|1024+|{gres}|{used}|(null)|")["p"]
    assert (node.gpus, node.free_gpus, node.memory) == (total, free, 1)


@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "|",
                    "|",
                    "|",
                    "1/2/3/4",
                    "7",
                    "gpu",
                    ":",
                    "(",
                    ")",
                    ",",
                    "PartitionName=",
                    "MaxTime=",
                    "MaxNodes=",
                    "²",
                    "-",
                ],
                " ",
                "\n",
            ]
        )
    ).map("".join)
)
def test_no_text_breaks_the_probe(text):
    assert all(isinstance(p.nodes, list) for p in parse_partitions(text, parse_nodes(text)))
