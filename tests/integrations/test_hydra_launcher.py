"""Unmodified Hydra apps under `hydra/launcher=ddpw` and `ddpw_slurm`."""

import json
import re
import shutil
import sys

import pytest
from omegaconf import OmegaConf

from ..laptop import TORCH_PYTHON
from ..sandbox import REPOSITORY, eventually

pytestmark = pytest.mark.slow

SECRET = "hunter2-and-then-some"
APP = """
import json, logging, os, time
from pathlib import Path
import hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    own = HydraConfig.get()
    folder = Path(own.runtime.output_dir)
{}

if __name__ == "__main__":
    main()
"""


def write_app(box, body, config="lr: 0.1\n"):
    lines = body.strip("\n").splitlines()
    indent = len(lines[0]) - len(lines[0].lstrip())
    box.write("train.py", APP.format("\n".join(f"    {line[indent:]}" for line in lines)))
    box.write("conf/config.yaml", config)


def multirun(box, *overrides, launcher=None, **options):
    launcher = launcher or ("ddpw_slurm" if box.lab else "ddpw")
    words = [f"hydra.launcher{word}" if word.startswith(".") else word for word in overrides]
    return box.run("python", "train.py", "-m", f"hydra/launcher={launcher}", *words, **options)


def results(box, job="train", **options):
    return [row["result"] for row in box.json("result", job, **options)]


def test_the_example_is_a_sweep_with_its_overrides_as_columns(here):
    shutil.copy(REPOSITORY / "examples/hydra_sweep.py", here.dir)
    page = (REPOSITORY / "docs/hydra.md").read_text()
    commands = re.findall(r"^\$ (.*hydra_sweep.*)", page, re.M)
    _, table = (here.run("sh", "-c", line.replace("examples/", "")).stdout for line in commands)
    assert re.search(r"\blr\b", table) and table.count("completed") == 3
    rows = here.json("result", "hydra_sweep")
    assert [row["parameters"] for row in rows] == [{"lr": lr} for lr in (0.01, 0.1, 0.4)]
    assert rows[1]["result"] == pytest.approx(9 * 0.8**20)
    (log,) = here.dir.glob("multirun/*/*/1/hydra_sweep.log")
    assert "lr 0.1 gives a loss of 0.104" in log.read_text()
    assert here.json("top")


def test_a_detached_sweep_is_frozen_and_a_retry_runs_only_what_failed(anywhere):
    write_app(
        anywhere,
        """
        logging.info("try")
        assert cfg.lr != 2 or os.path.exists("../mended"), "it diverged"
        assert cfg.token == os.environ["API_TOKEN"]
        other = hydra.compose("config", ["model=small"]).model.width
        return [hydra.utils.instantiate(cfg.model) * cfg.lr, other, own.job.num]
        """,
        "defaults: [{model: small}, _self_]\nlr: 1\ntoken: ${oc.env:API_TOKEN}\n",
    )
    for name, width in [("small", 10), ("large", 100)]:
        anywhere.write(f"conf/model/{name}.yaml", f"_target_: nets.build\nwidth: {width}\n")
    anywhere.write("nets.py", "def build(width): return width")
    anywhere.env["API_TOKEN"] = SECRET
    gate = f".setup=['until [ -e {anywhere.root}/go ]; do sleep 0.05; done']"
    shown = multirun(anywhere, ".detach=true", ".parallelism=2", gate, "model=large", "lr=1,2,3")
    (job,) = shown.stdout.split()
    for name in ("conf/model/small.yaml", "conf/model/large.yaml", "nets.py", "train.py"):
        anywhere.write(name, "edited: [")
    anywhere.write("../go")
    assert anywhere.wait(job)["state"] == "failed"
    rows = anywhere.json("result", job, code=None)
    assert [row["state"] for row in rows] == ["completed", "failed", "completed"]
    assert rows[1]["parameters"] == {"model": "large", "lr": 2} and "diverged" in rows[1]["error"]
    anywhere.write("../mended")
    anywhere.ddpw("retry", job)
    anywhere.wait(job)
    assert results(anywhere) == [[100, 10, 0], [200, 10, 1], [300, 10, 2]]
    logs = sorted(anywhere.dir.glob("multirun/*/*/*/train.log"))
    assert [log.read_text().count("try") for log in logs] == [1, 2, 1]
    stored = (path.read_bytes() for path in anywhere.home.rglob("*") if path.is_file())
    assert not any(SECRET.encode() in data for data in stored)


def test_each_rank_on_two_nodes_has_a_log_and_one_that_fails_fails_its_trial(cluster):
    write_app(
        cluster,
        """
        rank = int(os.environ["RANK"])
        logging.info(f"lr {cfg.lr} on rank {rank}")
        assert Path.cwd().samefile(folder)
        if cfg.lr == 2:
            if rank == 3:
                raise ArithmeticError("it diverged")
            time.sleep(1000)
        import submitit
        job, group = submitit.JobEnvironment(), submitit.helpers.TorchDistributedEnvironment()
        group.export()
        assert job.job_id == own.job.id and os.environ["RANK"] == str(rank)
        facts = [job.array_task_id, job.node, job.local_rank, job.num_tasks, cfg.nodes]
        Path(f"{rank}.json").write_text(json.dumps(facts))
        return rank
        """,
        "lr: 1\nnodes: ${hydra:launcher.nodes}\n",
    )
    keys = [".nodes=2", ".tasks_per_node=2", ".array_parallelism=1", "hydra.job.chdir=true"]
    shown = multirun(cluster, *keys, "hydra.sweep.dir=out", "lr=1,2,3", code=1).stderr
    assert "overrides: ['lr=2']" in shown and "ArithmeticError: it diverged" in shown
    assert re.search(r'train.py", line \d+, in main', shown) and "1 of 3 trials failed" in shown
    assert results(cluster, code=None) == [0, None, 0]
    for number, lr in [(0, 1), (2, 3)]:
        folder = cluster.dir / f"out/{number}"
        assert OmegaConf.load(folder / ".hydra/config.yaml").lr == lr
        for rank in range(4):
            log = folder / (f"train.rank-{rank}.log" if rank else "train.log")
            assert re.findall("lr .*", log.read_text()) == [f"lr {lr} on rank {rank}"]
            facts = json.loads((folder / f"{rank}.json").read_text())
            assert facts == [str(number), rank // 2, rank % 2, 4, 2]


def test_slurm_is_asked_for_the_same_as_by_the_submitit_launcher(cluster):
    write_app(
        cluster,
        """
        job = os.popen("scontrol show job -o $SLURM_JOB_ID").read()
        (folder / os.environ["SLURM_PROCID"]).write_text(f"{job} Setup={os.environ['A']}")
        """,
    )
    keys = [".name=fit", ".timeout_min=7", ".tasks_per_node=2", ".cpus_per_task=3", ".mem_gb=2"]
    keys += [".partition=scavenge", ".comment=hello", ".exclude=n2", ".gpus_per_node=2"]
    keys += [".setup=['export A=1']", "+hydra.launcher.additional_parameters.nice=5"]
    keys += [".signal_delay_s=30", ".stderr_to_stdout=true", ".array_parallelism=3"]
    names = "JobName TimeLimit NumNodes NumCPUs MinMemoryNode Partition Comment ExcNodeList Nice"
    asked = []
    for launcher in ("submitit_slurm", "ddpw_slurm"):
        folders = [f"hydra.sweep.dir={launcher}", f".submitit_folder={launcher}/logs/%j"]
        rehearsal = [".device=cpu"] * (launcher == "ddpw_slurm")  # The lab's GPUs are only names.
        multirun(cluster, *keys, *folders, *rehearsal, launcher=launcher)
        job = dict(re.findall(r"(\S+?)=(\S*)", (cluster.dir / launcher / "0/1").read_text()))
        asked.append([job[name] for name in (*names.split(), "TresPerNode", "Setup")])
    assert asked[0] == asked[1]


def test_every_key_of_the_submitit_launcher_exists_with_its_default(here):
    write_app(here, "pass")
    theirs, ours = (
        OmegaConf.create(
            here.run(
                *("python", "train.py", f"hydra/launcher={name}", "hydra.sweep.dir=out"),
                *("--cfg", "hydra", "--package", "hydra.launcher", "--resolve"),
            ).stdout
        )
        for name in ("submitit_slurm", "ddpw_slurm")
    )
    assert [key for key in theirs if ours[key] != theirs[key]] == ["_target_"]


def test_keys_win_over_a_profile_which_wins_over_the_defaults(here):
    write_app(here, "return [os.environ[n] for n in ('A', 'B', 'WORLD_SIZE')] + [cfg.tasks]")
    here.write("conf/config.yaml", "tasks: ${hydra:launcher.tasks_per_node}")
    here.write(
        "ddpw.toml",
        """
        [profiles.wide]
        target = "local"
        name = "wide"
        n_procs_per_node = 2
        env = {A = "profile", B = "profile"}
        """,
    )
    multirun(here, ".profile=wide", ".env.B=key", launcher="ddpw_slurm")
    multirun(here, ".profile=wide", ".tasks_per_node=3", ".name=wider")
    assert results(here, "wide") == [["profile", "key", "2", 2]]
    assert results(here, "wider") == [["profile", "profile", "3", 3]]


def test_a_trial_that_times_out_runs_again_as_often_as_max_num_timeout_allows(here):
    write_app(here, "logging.info('try')\ntime.sleep(1000)")
    shown = multirun(here, ".timeout_seconds=2", ".max_num_timeout=1", code=1).stderr
    (log,) = here.dir.glob("multirun/*/*/0/train.log")
    assert log.read_text().count("try") == 2 and "1 of 1 trial failed" in shown


def test_a_cancelled_sweep_fails_its_multirun(here):
    write_app(here, "Path('begun').touch()\ntime.sleep(1000)")
    caller = here.popen("python", "train.py", "-m", "hydra/launcher=ddpw")
    eventually(lambda: (here.dir / "begun").exists())
    here.ddpw("cancel", "train")
    assert "was cancelled" in caller.communicate()[1] and caller.returncode == 1


@pytest.mark.parametrize(
    "overrides, said",
    [
        ([".partiton=x"], "no key 'partiton'. Did you mean 'partition'"),
        ([".nodes=2", ".n_nodes=3"], "n_nodes=3 contradicts"),
        ([".parallelism=2", ".array_parallelism=3"], "contradicts array_parallelism=3"),
        ([".srun_args=[--x]"], "srun_args is not supported"),
        ([".detach=true", "hydra.sweeper.max_batch_size=1"], "cannot wait for one batch"),
        ([".comment=${oc.env:API_TOKEN}"], "holds the value of API_TOKEN"),
    ],
)
def test_bad_keys_are_refused_before_anything_runs(here, overrides, said):
    write_app(here, "pass")
    shown = multirun(here, *overrides, env={"API_TOKEN": SECRET}, code=1).stderr
    assert said in shown and "Traceback" not in shown and not here.jobs()


def test_a_multirun_from_a_laptop(laptop):
    laptop.configure(cluster={"interpreter": TORCH_PYTHON})
    write_app(
        laptop,
        """
        logging.info(f"on {os.uname().nodename}")
        assert cfg.lr != 2, "it diverged"
        data = Path(hydra.utils.to_absolute_path("data.txt")).read_text()
        return hydra.utils.instantiate(cfg.model) * cfg.lr, data
        """,
        "lr: 1\nmodel: {_target_: nets.build}\n",
    )
    laptop.write("nets.py", "def build(): return 10")
    laptop.write("data.txt", "data")
    keys = [".target=cluster", "hydra.sweep.dir=out", "hydra.job.chdir=true"]
    shown = multirun(laptop, *keys, "lr=1,2", code=1).stderr
    assert "AssertionError: it diverged" in shown and "ddpw fetch" in shown
    assert results(laptop, code=None) == [[10, "data"], None]
    laptop.ddpw("fetch", "train", ".", code=None)
    assert re.search(r"on n\d", (laptop.dir / "out/0/train.log").read_text())
    assert OmegaConf.load(laptop.dir / "out/1/.hydra/config.yaml").lr == 2


# The released sweeper needs Optuna 2, and the one for today's Optuna needs Hydra's next version.
SWEEPERS = {
    "released": ["hydra-optuna-sweeper==1.3.0", "optuna==2.10.1", "cmaes==0.13.1"],
    "next": ["hydra-optuna-sweeper==1.4.0rc3", "hydra-core==1.4.0rc3", "omegaconf==2.4.1rc2"],
}


@pytest.mark.parametrize("version", SWEEPERS)
def test_the_optuna_sweeper_gets_each_result_and_cannot_detach(here, version):
    folder = here.root / "site-packages"
    pip = (sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile")
    here.run(*pip, "--target", folder, *SWEEPERS[version])
    here.env["PYTHONPATH"] = str(folder)
    write_app(
        here,
        "return (cfg.x - 1) ** 2",
        """
        defaults: [_self_, {override hydra/sweeper: optuna}]
        x: 0
        hydra:
          sweep: {dir: out}
          sweeper: {n_trials: 4, n_jobs: 2, params: {x: "interval(-5, 5)"}}
        """,
    )
    assert "OptunaSweeper needs the results" in multirun(here, ".detach=true", code=1).stderr
    assert not here.jobs()
    multirun(here)
    tried = [OmegaConf.load(here.dir / f"out/{n}/.hydra/config.yaml").x for n in range(4)]
    best = OmegaConf.load(here.dir / "out/optimization_results.yaml")
    assert best.best_params.x == min(tried, key=lambda x: abs(x - 1))
    assert best.best_value == (best.best_params.x - 1) ** 2 and len(here.jobs()) == 2


def test_other_hydra_programs_do_not_load_ddpw(here):
    write_app(here, "import sys\nprint(sorted(name for name in sys.modules if 'ddpw_hpc' in name))")
    assert here.run("python", "train.py").stdout == "[]\n"
