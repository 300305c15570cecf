"""Targets, profiles and templates."""

import json
import re

import pytest

from ..sandbox import AWKWARD, REPOSITORY
from ..slurm.test_batch_script import directives

SITES = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/sites.md").read_text(), re.S)[1]
PROFILE = (
    '[profiles.big]\ntarget = "slurm"\nn_nodes = 4\ntimeout_min = "4:00:00"\naccount = '
    '"123"\nverbose = false\nname = "é"\n'
)


def test_later_wins(here):
    here.write(
        "../home/config.toml",
        '[targets.slurm]\naccount = "home"\nqos = "home"\npartition = "home"\nsetup = "echo 1"',
    )
    here.write(
        "ddpw.toml",
        '[targets.slurm]\nqos = "project"\nenv = { A = 1, B = 1 }\n[profiles.p]\npartition '
        '= "profile"\nn_nodes = 2\nsetup = ["echo 2"]',
    )
    (here.dir / "deeper").mkdir()
    flags = ["--profile", "p", "--nodes", "3", "--env", "B=2", "--setup", "echo 3", "x.py"]
    script = here.ddpw("script", *flags, cwd=here.dir / "deeper").stdout
    for words in (
        "account=home",
        "qos=project",
        "partition=profile",
        "nodes=3",
        "export A=1",
        "export B=2",
    ):
        assert words in script
    assert re.findall(r"eval 'echo (\d)'", script) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("site", "present", "absent"),
    [
        ("frontera", [], ["gpus", "gres", "mem"]),
        (
            "nyu",
            ["gres=gpu:4", "account=my-project", "comment='preemption=yes;requeue=true'"],
            ["partition", "gpus"],
        ),
        ("nersc", ["constraint=gpu", "account=m0000", "image=my/image:1"], []),
        ("lumi", ["gpus-per-node=4"], []),
        ("jsc", ["gres=gpu:4"], ["gpus"]),
        ("mila", ["requeue"], []),
        ("florida", ["mem=8G"], []),
    ],
)
def test_the_documented_sites(here, site, present, absent):
    here.write("ddpw.toml", SITES)
    here.env["SCRATCH"] = str(here.root / "scratch")
    found = directives(here, "--target", site, "--gpus", "4", "--mem", "8", "--partition", "p")
    assert set(present) <= found
    assert not [line for line in found if absent and line.startswith(tuple(absent))]


def test_gpus_can_be_asked_for_in_all(here):
    assert "gpus=a100:6" in directives(
        here, "--nodes", "2", "--gpus", "a100:3", "--set", "gpu_request=gpus"
    )


@pytest.mark.parametrize(
    "content",
    [
        PROFILE.replace("\n", "\r\n").encode("utf-8-sig"),
        PROFILE.encode("utf-16"),
        PROFILE.replace("n_nodes = 4", 'n-nodes = "4"')
        .replace('"123"', "123")
        .replace("false", '"False"')
        .replace('"4:00:00"', "04:00:00")
        .encode("cp1252"),
    ],
    ids=["BOM and CRLF", "UTF-16", "other spellings"],
)
def test_files_as_people_save_them(here, content):
    (here.dir / "ddpw.toml").write_bytes(content)
    same = (
        "Platform(target='slurm', n_nodes=4, timeout_min=240, account='123', verbose=False, "
        "name='é')"
    )
    assert here.python(f"out(Platform.from_profile('big') == {same})") is True


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "[targets.a]\nqos = 'x'\n[targets.b]\n\nacount = 'x'",
            "ddpw.toml, line 5: unknown key 'acount'. Did you mean 'account'",
        ),
        ("[profiles.a]\nn_nodes = 1\n[profiles.b]\nn_nodes = 0", "line 4: n_nodes must be"),
        ("[profiles.a]\njob_root = 'x'", "It belongs under [targets.NAME]"),
        ("# note\n[target.a]", "line 2: unknown key 'target'. Did you mean 'targets'"),
        ("[targets]\nqos = 'x'", "line 2: settings go under [targets.NAME]"),
        ("[targets.a]\nqos = high", "line 2: this is not TOML"),
        ("[profiles.a]\ndetach = True", "true and false in lower case"),
        ("[profiles.a]\ndetach\xa0= true", "no-break space"),
        ("[credentials.gcp]\nssh_port = 2\nssh-prot = 2", "line 3: A gcp credential has no option"),
        ("[tracking]\nproject = 'p'\nmode = 'of'", "line 3: tracking['mode'] must be"),
        ("[targets.slurm]\njob_root = '$NOT_SET/x'", "$NOT_SET is not set"),
    ],
)
@pytest.mark.slow
def test_mistakes_name_their_file_and_line(here, text, words):
    here.write("ddpw.toml", text)
    assert words in here.ddpw("script", "x.py", code=2).stderr


def test_options_inside_tables_are_spelt_as_freely_as_keys(here):
    here.write(
        "ddpw.toml",
        """
        [credentials.vastai]
        secret-ref = "env://KEY"
        verified = "False"
        [credentials.gcp]
        zones = "a, b"
        [profiles.p]
        keep_alive = { gpu-ids = "0,2", busy_threshold = "-1" }
        provisioning = { sync-env = "true", disk_gb = 100.0 }
        tracking = { project = 2024 }
        """,
    )
    assert here.python("""
        from ddpw_hpc.control.config.settings import Config
        out([one.options for one in Config.load().credentials.values()])
        out(Platform.from_profile("p") == Platform(
            keep_alive=KeepAlive(gpu_ids=[0, 2], busy_threshold=-1),
            provisioning={"sync_env": True, "disk_gb": 100},
            tracking={"project": "2024"},
        ))
    """) == [[{"verified": False}, {"zones": ["a", "b"]}], True]


def test_a_job_keeps_the_profiles_it_was_submitted_with(here):
    here.write(
        "ddpw.toml",
        "[profiles.p]\nn_procs_per_node = 2\nipc_groups = false\nsetup = 'rm ddpw.toml'",
    )
    assert (
        here.python("""
        PLATFORM = Platform.from_profile("p")
        @wrapper(PLATFORM)
        def task(): return PLATFORM.world_size
        if __name__ == "__main__": out(task.run())
    """)
        == 2
    )
    assert "no profile 'p'" in here.ddpw("run", "--profile", "p", "--", "true", code=2).stderr


def test_a_configured_target_end_to_end(cluster):
    cluster.write(
        "ddpw.toml",
        """
        [targets.lab]
        gpu_request = "gres"
        omit = "mem"
        job_root = "$SCRATCH/ddpw"
        setup = "module load demo"
        srun_args = "--export=ALL,FROM_SRUN=yes"
        master_interface = "eth0"
        [targets.suffixed]
        master_suffix = "i"
        """,
    )
    scratch = cluster.root / "scratch"
    flags = ["--target", "lab", "--nodes", "2", "--gpus", "1", "--device", "cpu", "--mem", "999T"]
    show = ["--", "sh", "-c", "echo $LAB_DEMO $FROM_SRUN $MASTER_ADDR $CUDA_VISIBLE_DEVICES"]
    job = cluster.ddpw("submit", *flags, *show, env={"SCRATCH": str(scratch)}).stdout.strip()
    (cluster.dir / "ddpw.toml").rename(cluster.dir / "away.toml")
    assert cluster.wait(cluster.submit("--after", job, "--", "true"))["state"] == "completed"
    assert cluster.ddpw("logs", job, "--rank", "1").stdout == "loaded yes 10.77.0.11 0\n"
    assert cluster.json("status", job)["folder"] == str(scratch / "ddpw/jobs" / job)
    (cluster.dir / "away.toml").rename(cluster.dir / "ddpw.toml")
    said = cluster.ddpw("run", "--target", "suffixed", "--nodes", "2", "--", "true", code=1).stderr
    assert re.search(r"cannot reach the first node at any of n\di\b", said)
    cluster.run("sh", "-c", "while squeue -h | grep -q .; do sleep 0.2; done")
    cluster.ddpw("clean", "--older-than", "0", "--yes")
    assert cluster.jobs() == [] and list(scratch.glob("ddpw/*/*")) == []


def test_poll_interval_spaces_queries_out(cluster):
    cluster.write("ddpw.toml", "[targets.slurm]\npoll_interval = 300")
    cluster.shadow("squeue", f'echo >>{cluster.root}/asked; exec /usr/bin/squeue "$@"')
    cluster.python("""
        job = Wrapper(P(slurm_additional_parameters={"hold": True})).submit(print)
        open("../asked", "w").close()
        for _ in range(7): job.state, job.explain(), time.sleep(1)
    """)
    assert (cluster.root / "asked").read_text() == "\n"


def test_templates_can_be_listed_copied_and_used_by_path(here):
    assert [row["name"] for row in json.loads(here.ddpw("template", "list", "--json").stdout)] == [
        "apptainer",
        "default",
        "pyxis",
        "stage",
    ]
    here.ddpw("template", "copy", "default")
    assert "--force" in here.ddpw("template", "copy", "default", code=2).stderr
    assert "Did you mean 'pyxis'" in here.ddpw("template", "copy", "pixis", code=2).stderr
    copied = here.ddpw("script", "--set", "template=default.sh.j2", "x.py").stdout
    assert copied == here.ddpw("script", "x.py").stdout
    said = here.ddpw("script", "--set", "template=apptainer", "x.py", code=2).stderr
    assert re.search(r"apptainer.sh.j2, line \d+: 'image' is undefined", said)


def test_three_lines_extend_the_default_and_script_shows_what_is_submitted(cluster):
    text = (
        '{% extends "default" %}\r\n{% block setup %}{{ super() }}{# note #}export X={{ '
        "options.x }}\r\n{% endblock %}"
    )
    cluster.write("mine.j2", text)
    flags = [
        "--env",
        "Y=<&>",
        "--set",
        "template=mine.j2",
        "--set",
        f"template_options.x={AWKWARD}",
        "--",
        "sh",
        "-c",
        'printf %s "$X$Y"',
    ]
    job = cluster.submit(*flags)
    assert cluster.ddpw("logs", "-f", job).stdout == f"{AWKWARD}<&>\n"
    submitted = (cluster.home / "jobs" / job / "launch-0/batch.sh").read_text()
    assert cluster.ddpw("script", *flags).stdout.replace("JOB_ID", job) == submitted


def test_the_container_templates_against_stand_ins(cluster):
    cluster.shadow(
        "apptainer",
        'printf "%s\\n" "$@" >apptainer; until [ "$1" = "my image.sif" ]; do shift; done; '
        'shift; exec "$@"',
    )
    cluster.shadow(
        "srun",
        'for a; do shift; case $a in --container-*) echo "$a" >>pyxis;; *) set -- "$@" '
        '"$a";; esac; done; exec /usr/bin/srun "$@"',
    )
    for name in ("apptainer", "pyxis"):
        options = [
            "--set",
            f"template={name}",
            "--set",
            'template_options={"image": "my image.sif", "mounts": ["/data"]}',
        ]
        assert (
            cluster.ddpw("run", *options, "--env", "A=1", "--", "echo", "inside").stdout
            == "inside\n"
        )
    mounts = [str(cluster.home), str(cluster.dir), "/data"]
    words = (cluster.dir / "apptainer").read_text().splitlines()
    assert words[:9] == [
        "exec",
        *(word for m in mounts for word in ("--bind", m)),
        "my image.sif",
        "python3",
    ]
    assert (cluster.dir / "pyxis").read_text().splitlines() == [
        "--container-image=my image.sif",
        f"--container-mounts={','.join(mounts)}",
        "--container-env=A",
    ]
    assert (
        "--nv"
        in cluster.ddpw(
            "script", "--gpus", "1", *options, "--set", "template=apptainer", "x.py"
        ).stdout
    )


def test_data_is_staged_on_each_nodes_own_disk(cluster):
    cluster.write("my data/x.txt", "staged\n")
    disk = cluster.lab.path / "local"
    options = [
        "--set",
        "template=stage",
        "--set",
        "template_options.data=my data",
        "--set",
        f"template_options.disk={disk}",
    ]
    show = ["--", "sh", "-c", 'cat "$DDPW_STAGED/x.txt"; echo "$DDPW_STAGED"']
    shown = cluster.ddpw("run", "--nodes", "2", "--cpus", "9", *options, *show).stdout
    assert shown.count("staged\n") == shown.count(f"{disk}/ddpw-") == 2
    cluster.run("sh", "-c", "while squeue -h | grep -q .; do sleep 0.2; done")
    assert "ddpw-" not in cluster.run("ls", disk, host="n2").stdout
