"""`engine="ray"`, with real Ray. It runs only in the lab, whose network leads nowhere."""

import json
import re
import shutil
from pathlib import Path

import pytest

from ddpw_hpc import DdpwError, Platform

from ..laptop import BARE_PYTHON, TORCH_PYTHON
from ..sandbox import REPOSITORY, eventually

pytestmark = pytest.mark.torch

RAY = ("--engine", "ray", "--cpus", "1")
ON_EACH_NODE = """
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
def on_each_node(function):
    task = ray.remote(function)
    nodes = sorted(ray.nodes(), key=lambda n: "node:__internal_head__" not in n["Resources"])
    places = [On(node["NodeID"], soft=False) for node in nodes]
    return ray.get([task.options(scheduling_strategy=place).remote() for place in places])
def ray_folder(): return str(Path(ray._private.worker._global_node.temp_dir).parent)
"""


def holding(folder, secret):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if secret.encode() in path.read_bytes()]


def test_contradictions_and_a_missing_ray_are_named(here):
    on_gpus = Platform(engine="ray", n_nodes=2, n_gpus_per_node=4)
    assert (on_gpus.world_size, on_gpus.replace(engine="torchrun").world_size) == (1, 8)
    for field, value in (("n_procs_per_node", 2), ("ipc_groups", [[0]])):
        with pytest.raises(DdpwError, match=f"runs the task once.*{field}"):
            Platform(engine="ray", **{field: value})
    refusal = here.python("""
        sys.modules["ray"] = None
        failure(lambda: remote(print, engine="ray").submit())
    """)
    assert "ddpw-hpc[ray]" in refusal["text"] and not here.jobs()


def test_a_ray_that_is_missing_on_the_node_or_does_not_start_fails_the_job(cluster):
    task = ("--", "touch", "ran")
    said = cluster.ddpw("run", *RAY, "--set", f"interpreter={BARE_PYTHON}", *task, code=1).stderr
    assert re.search(r"on n\d does not have.*ddpw-hpc\[ray\]", said)
    # Ray refuses to count more GPUs than the mask shows.
    broken = ("--nodes=2", "--device=cpu", "--gpus=2", "--env", "CUDA_VISIBLE_DEVICES=0")
    said = cluster.ddpw("run", *RAY, *broken, "--target", "local", *task, code=1).stderr
    assert "Ray did not start on login" in said and "CUDA_VISIBLE_DEVICES contains" in said
    said = cluster.run("srun", "-n2", "ddpw", "run", *RAY, *task, code=2).stderr
    assert "Drop srun" in said and not (cluster.dir / "ran").exists()
    cluster.assert_no_survivors()


def test_a_function_runs_once_on_a_cluster_of_two_nodes(cluster):
    cluster.write("library.py", "VERSION = 'submitted'")
    shutil.copy(REPOSITORY / "examples/ray_tasks.py", cluster.dir)
    job = cluster.python(
        ON_EACH_NODE
        + """
def version():
    import library
    return library.VERSION
def look():
    world = {"RANK", "LOCAL_RANK", "SLURM_NTASKS"} & os.environ.keys()
    place = [os.uname().nodename, version(), [*world], ray.util.get_node_ip_address(), ray_folder()]
    return [*place, {n[6:]: value for n, value in os.environ.items() if n.startswith("WANDB_")}]
def task(*, global_rank, group):
    import ray_tasks
    token, seen = os.environ["RAY_AUTH_TOKEN"], on_each_node(look)
    print("the token is", token)
    intruder = "import ray, sys; ray._raylet.GcsClient(sys.argv[1]).get_all_node_info(timeout=60)"
    refused = subprocess.run(
        [sys.executable, "-c", intruder, os.environ["RAY_ADDRESS"]],
        env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}, capture_output=True, text=True,
    )
    Path("report").write_text(json.dumps([token, seen, refused.stderr]))
    Path("ready").touch()
    until("go")
    return global_rank, group, ray.cluster_resources()
if __name__ == "__main__":
    platform = P(
        engine="ray", n_nodes=2, n_cpus_per_node=1, n_gpus_per_node=2, device="cpu",
        mem_per_node=4, setup=["until [ -e edited ]; do sleep 0.05; done", "env", "set -x"],
        tracking=dict(project="p", mode="offline"),
    )
    out(Wrapper(platform).submit(task).id)
"""
    )
    cluster.write("library.py", "VERSION = 'edited since'")
    cluster.write("edited")
    eventually(lambda: (cluster.dir / "ready").exists() or any(cluster.home.rglob("end.json")))
    assert (cluster.dir / "ready").exists(), cluster.ddpw("status", job).stdout
    token, seen, refusal = json.loads((cluster.dir / "report").read_text())
    assert [node[:4] for node in seen] == [
        ["n1", "submitted", [], "10.77.0.11"],
        ["n2", "submitted", [], "10.77.0.12"],
    ]
    assert all(node[5].pop("DIR").endswith("output") for node in seen)
    assert [node[5] for node in seen] == [{"PROJECT": "p", "MODE": "offline"}] * 2
    folders = [Path(node[4]) for node in seen]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 2
    assert len(token) == 64 and "authentication" in refusal.lower()
    assert cluster.processes("raylet") and not cluster.processes(token)
    assert not cluster.processes("dashboard/dashboard.py")  # The one that reports usage.
    cluster.write("go")
    ((rank, group, resources),), logs, explained = cluster.python(
        f"job = Job.load({job!r}); out([job.results(), job.logs(), job.explain()])", name="later.py"
    )
    assert (rank, group, resources["CPU"], resources["GPU"]) == (0, None, 2, 4)
    assert resources["memory"] + resources["object_store_memory"] <= 8 << 30
    assert logs.count("2 nodes with 2 CPUs\npi is about 3.14") == 1 and "token is ***" in logs
    assert "a Ray cluster on 2 nodes" in explained
    cluster.assert_no_survivors()
    assert not holding(cluster.home, token) and not any(map(Path.exists, folders))


def test_a_sweep_on_rehearsed_nodes_with_a_lost_node_beside_a_job_that_is_cancelled(cluster):
    cluster.script(
        ON_EACH_NODE
        + """
ray.init()
Path("..", sys.argv[1]).write_text(ray_folder() + " " + os.environ["RAY_AUTH_TOKEN"])
if sys.argv[1] == "neighbour":
    until("ask")
    on_each_node(lambda: Path("answered").touch())
else:
    os.kill(on_each_node(lambda: os.getppid())[1], signal.SIGKILL)  # The second node's raylet.
time.sleep(600)
"""
    )
    local = (*RAY, "--target", "local")
    neighbour = cluster.submit(*local, "--setup", "env", "main.py", "neighbour")
    cluster.appear("../neighbour")
    trial = ("--nodes", "2", "--grid", "name=trial", "main.py", "{name}")
    shown = cluster.ddpw("sweep", *local, *trial, code=None)
    (sweep,) = {path.name for path in cluster.jobs()} - {neighbour}
    assert cluster.wait(sweep)["state"] == "failed", shown
    assert "Ray lost its node on login: raylet" in cluster.ddpw("status", sweep).stdout
    cluster.write("ask")
    cluster.appear("answered")
    cluster.ddpw("cancel", neighbour)
    assert cluster.wait(neighbour)["state"] == "cancelled"
    cluster.assert_no_survivors()
    notes = [(cluster.root / name).read_text().split() for name in ("neighbour", "trial")]
    assert notes[0][1] != notes[1][1]
    assert not any(Path(folder).exists() or holding(cluster.home, token) for folder, token in notes)


def test_a_command_on_hosts_that_share_no_files(laptop):
    private = {"interpreter": TORCH_PYTHON, "job_root": str(laptop.lab.path / "local/ddpw")}
    laptop.configure(box=private, n1=private).aim("remote")
    laptop.write("library.py", "import os\ndef host(): return os.uname().nodename")
    laptop.script(
        ON_EACH_NODE
        + """
import library
ray.init()
print(*sorted(on_each_node(library.host)))
"""
    )
    shown = laptop.ddpw("run", *RAY, "--nodes", "2", "--", TORCH_PYTHON, "main.py").stdout
    assert "n1 n2" in shown.splitlines()
    for host in ("n1", "n2"):
        eventually(
            lambda host=host: (
                laptop.run("pgrep", "raylet", host=host, cwd="/", code=None).returncode
            )
        )
