"""Reading sbatch scripts as sbatch does."""

import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import Platform, PlatformError

SCRIPTS = {
    "short flags": (
        "#SBATCH -N2 -c 3 -J 'my job' -t 90 -p general\n#SBATCH\t--mem 1500 -C ib # why "
        "not\n##SBATCH -N 3"
    ),
    "per task": (
        "#SBATCH --nodes=2 --ntasks-per-node=4\n#SBATCH --cpus-per-task 2 --gpus-per-task=1 "
        "--mem-per-cpu=1G --time=1-2:03"
    ),
    "totals": "#SBATCH -N 2 -n 6 -G 4 --mem-per-gpu=3GB --time=3:30 --time=2:00:00",
    "typed gres": "#SBATCH --gres=gpu:v100:2 --cpus-per-gpu=3 --mem=2T --mem=2G --time=1-0",
    "bare gres": (
        '#SBATCH --gres gpu --exclusive --comment="a # b" --job-name=it\\\'s --part=debug -t '
        "5:01\necho\n#SBATCH -N 2"
    ),
    "tasks only": (
        "#SBATCH --ntasks=8 --ntasks-per-node=4 --mem=0 -x n3 --mail-type=END,FAIL\n #SBATCH -t 1"
    ),
}


def imported(tmp_path, text):
    (tmp_path / "job.sh").write_bytes(text.encode())
    return Platform.from_sbatch(tmp_path / "job.sh")


def request(cluster, script):
    job = cluster.run("sbatch", "--parsable", "--hold", script).stdout.strip()
    shown = cluster.run("scontrol", "show", "job", job).stdout
    keys = "JobName|Partition|TimeLimit|Features|Comment|MailType|ExcNodeList|OverSubscribe"
    found = dict(re.findall(rf"\b({keys})=(.*?)(?= \w+[=:]|\s*\n)", shown))
    cluster.run("scontrol", "release", job)
    cluster.run("sh", "-c", f"while squeue -h -j {job} | grep -q .; do sleep 0.1; done")
    granted = re.search(
        r"\b(?:Alloc)?TRES=(\S+)", cluster.run("scontrol", "show", "job", job).stdout
    )[1]
    return found | dict(pair.split("=") for pair in granted.split(","))


@pytest.mark.parametrize("name", SCRIPTS)
def test_slurm_is_asked_for_the_same_resources(cluster, name):
    cluster.write("job.sh", f"#!/bin/bash\n#SBATCH -J same\n{SCRIPTS[name]}\ntrue\n")
    cluster.ddpw("import", "job.sh", "--save", "p")
    ours = cluster.ddpw("script", "--profile", "p", "x.py").stdout
    kept = [line for line in ours.splitlines() if line.startswith("#") and "--output" not in line]
    cluster.write("ours.sh", "\n".join(kept) + "\ntrue\n")
    assert request(cluster, "ours.sh") == request(cluster, "job.sh")


def test_setup_lines_are_kept_and_the_rest_is_listed(tmp_path, capsys):
    text = """\ufeff#!/bin/bash -l
#SBATCH --image my/image:1 --gres=gpu:a100:4,lscratch:10 -o out-%j.log --array=0-3
#SBATCH --time=UNLIMITED
module purge && module\u00a0load cuda
#SBATCH --mem=1G
VENV=~/env UNUSED=1
ROOT="$HOME/a b"
source "$ROOT/bin/activate"
export HF_TOKEN=hf_verysecret
export MASTER_PORT=1234
for i in 1 2; do
  export INNER=$i
done
export A=1 \\
  B=2
srun python train.py
export LATE=1
"""
    platform = imported(tmp_path, text.replace("\n", "\r\n"))
    assert "source /etc/profile" in platform.setup[0] and "bash_profile" in platform.setup[1]
    assert platform.setup[2:] == [
        "module purge && module load cuda",
        'ROOT="$HOME/a b"',
        'source "$ROOT/bin/activate"',
        "for i in 1 2; do\n  export INNER=$i\ndone",
        "export A=1 \\\n  B=2",
    ]
    assert platform.slurm_additional_parameters == {
        "image": "my/image:1",
        "gres": "lscratch:10",
        "time": "UNLIMITED",
    }
    assert (
        platform.world_size,
        platform.gpu_type,
        platform.gpu_request,
        platform.mem_per_node,
    ) == (1, "a100", "gres", None)
    assert platform.secrets == {"HF_TOKEN": "env://HF_TOKEN"}
    said = capsys.readouterr().err
    for words in (
        "line 5 is ignored",
        "--output=out-%j.log",
        "--array",
        "UNUSED",
        "sets MASTER_PORT",
        "add --procs 4",
        "LATE",
    ):
        assert words in said
    assert "verysecret" not in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#SBATCH -J 'open", "line 1: a ' is not closed"),
        ("#SBATCH --nodes", "--nodes needs a value"),
        ("#SBATCH --nodes = 2", "would refuse '2'"),
        ("#SBATCH \u2013nodes=2", "which is no option"),
        ("#SBATCH --mem=lots", "--mem must be a size"),
        ("#SBATCH -N1\n#SBATCH hetjob", "heterogeneous"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_sbatch_would_refuse_is_refused(tmp_path, text, words):
    with pytest.raises(PlatformError) as caught:
        imported(tmp_path, text)
    assert words in str(caught.value) and "job.sh" in str(caught.value)


@given(
    st.text("ab #'\"$=-é", min_size=1).filter(lambda name: name.strip() and name[0] != "-"),
    st.sampled_from(["-J ", "-J", "--job-name=", "--job-name\t", "--job="]),
)
def test_a_quoted_value_reads_back(tmp_path_factory, name, flag):
    assert (
        imported(tmp_path_factory.getbasetemp(), f"#SBATCH {flag}{shlex.quote(name)} # c").name
        == name
    )


@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "-N",
                    "-n",
                    "-c",
                    "-G",
                    "-t",
                    "--mem",
                    "--gres",
                    "--nodes=",
                    "gpu:",
                    "0",
                    "2",
                    "1-2",
                    "x",
                    ":",
                    ",",
                    "=",
                    "'",
                    "\\",
                    "#",
                    "--",
                ],
                " ",
                " ",
                "\n#SBATCH ",
            ]
        )
    ).map("".join)
)
def test_any_directive_is_read_or_refused_clearly(tmp_path_factory, text):
    try:
        assert imported(tmp_path_factory.getbasetemp(), f"#SBATCH {text}").target == "slurm"
    except PlatformError as error:
        assert "job.sh" in str(error)


def test_simple_slurm_objects_convert(here):
    assert here.python("""
        import datetime
        from simple_slurm import Slurm
        job = Slurm(job_name="a b", nodes=2, gres=["gpu:v100:2"], cpus_per_task=4, mem="8G",
                    time=datetime.timedelta(hours=26), exclusive="", requeue=True)
        job.add_cmd("module load cuda")
        p = Platform.from_simple_slurm(job)
        out([p.name, p.world_size, p.gpu_type, p.n_cpus_per_node, p.mem_per_node, p.timeout_min])
        out([p.setup, p.slurm_additional_parameters])
    """) == [
        ["a b", 4, "v100", 4, 8, 1560],
        [["module load cuda"], {"exclusive": True, "requeue": True}],
    ]


def test_saving_keeps_the_files_comments_and_its_profiles(here):
    here.write("ddpw.toml", "# mine\n[profiles.old]\nn_nodes = 5\n")
    here.write("job.sh", "#SBATCH -N 2 --gres=gpu:1,tmp:5\n")
    here.ddpw("import", "job.sh", "--save", "new one")
    assert "--force" in here.ddpw("import", "job.sh", "--save", "old", code=2).stderr
    assert (here.dir / "ddpw.toml").read_text().startswith("# mine\n[profiles.old]\nn_nodes = 5\n")
    assert "--gres=gpu:1,tmp:5" in here.ddpw("script", "--profile", "new one", "x.py").stdout


def test_a_misspelt_option_gets_a_warning_and_a_sites_own_does_not(here):
    done = here.ddpw(
        "script", "--set", 'slurm_additional_parameters={"mail_tpye": "END", "image": "x"}', "x.py"
    )
    assert done.stderr.count("warning") == 1 and "Did you mean 'mail-type'" in done.stderr
    assert "--mail-tpye=END" in done.stdout
