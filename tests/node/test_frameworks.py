"""Lightning, Accelerate and FSDP2, as they are; and a task without torch."""

import json
import re
import shutil

import pytest

from ..sandbox import REPOSITORY, outputs

pytestmark = pytest.mark.torch

EXAMPLES = REPOSITORY / "examples"
SLURM_WORLD = ["NTASKS", "NTASKS_PER_NODE", "NNODES", "PROCID", "NODEID", "LOCALID"]


@pytest.fixture
def offline(cluster):
    cluster.env["HF_HUB_OFFLINE"] = "1"
    return cluster


def test_the_examples_on_two_nodes_of_two_ranks_and_lightning_under_sigterm(offline):
    """As one sweep, so that each node imports the libraries once."""
    for name in ("train_lightning.py", "train_accelerate.py", "train_fsdp2.py"):
        shutil.copy(EXAMPLES / name, offline.dir)
    offline.script(
        """
        import lightning as L, torch
        from lightning.pytorch.plugins.environments import SLURMEnvironment
        class Model(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(1))
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0.1)
            def training_step(self, batch):
                # Slurm's TERM, as each rank gets it: at no particular step.
                if self.global_step == 1 + self.global_rank: signal.raise_signal(signal.SIGTERM)
                if sys.argv[1] == "asking": context().should_stop()
                return self.weight.sum()
        trainer = L.Trainer(
            devices=2, num_nodes=2, max_steps=8, plugins=[SLURMEnvironment()], barebones=True
        )
        trainer.fit(Model(), torch.utils.data.DataLoader(range(64)))
        out([trainer.global_rank, trainer.node_rank, trainer.local_rank, trainer.global_step])
        """,
        "signalled.py",
    )
    offline.script(
        """
        import runpy, torch.optim
        example = f"train_{sys.argv[1]}.py"
        its_globals = runpy.run_path(example if os.path.exists(example) else "signalled.py")
        """
    )
    shared = ["lightning", "accelerate", "torch.distributed.fsdp", "torch.distributed.checkpoint"]
    names = "lightning,accelerate,fsdp2,asking,unprepared"
    shape = ("--nodes=2", "--procs=2", "--mem=16G", "--set", f"preload={json.dumps(shared)}")
    trials = ("--parallelism=1", "--grid", f"name={names}", "main.py", "{name}")
    said = offline.ddpw("sweep", *shape, *trials, code=None)
    assert offline.jobs(), said.stderr
    (sweep,) = offline.jobs()
    offline.wait(sweep.name)
    states, logs, shards, error = offline.python(
        f"""
        trials = list(Sweep.load({sweep.name!r}))
        out([t.state for t in trials])
        out([[t.logs(rank) for rank in range(4)] for t in trials])
        out(len(list(trials[2].output_dir.glob("model/*.distcp"))))
        out(str(trials[4].error))
        """,
        name="later.py",
    )
    assert states == ["completed"] * 4 + ["failed"], logs
    for ranks in logs[:2]:  # Each has a quarter of the batches, and all have the same weights.
        found = [re.search(r"rank (\d) of 4: 20 steps, weights sum to (\S+)", log) for log in ranks]
        assert [each and int(each[1]) for each in found] == [0, 1, 2, 3], ranks
        (total,) = {float(each[2]) for each in found}
        assert total == pytest.approx(4, abs=0.01)
    for rank, log in enumerate(logs[2]):
        assert float(re.search(rf"rank {rank} of 4: holds 16 of 64 rows, loss (\S+)", log)[1]) < 0.5
    assert shards == 4
    assert list(map(outputs, logs[3])) == [[rank, *divmod(rank, 2), 8] for rank in range(4)]
    assert "was stopped by SIGTERM" in error  # Lightning exits with no code, which is no success.


def test_lightning_sees_the_jobs_world_and_not_the_allocations(offline):
    offline.script(
        """
        import lightning as L
        from lightning.pytorch.plugins.environments import SLURMEnvironment
        def world():
            trainer, slurm = L.Trainer(barebones=True), SLURMEnvironment()
            slurm.validate_settings(trainer.num_devices, trainer.num_nodes)
            return trainer.world_size, slurm.world_size()
        if __name__ == "__main__":
            before = dict(os.environ)
            out([Wrapper(Platform()).start(world).result(), before == os.environ])
        """
    )
    shown = " ".join(f"$SLURM_{name}" for name in SLURM_WORLD)
    offline.write(
        "job.sh",
        f"""
        #!/bin/sh
        python main.py >alone
        ddpw run --procs 2 -- sh -c 'echo {shown} $PL_TRAINER_NUM_NODES $PL_TRAINER_DEVICES' >ranks
        ddpw run --procs 2 --nodes 1 -- ddpw run -- sh -c 'echo ${{ACCELERATE_USE_CPU-no}}' >inner
        """,
    )
    offline.run("sbatch", "--wait", "-N2", "--ntasks-per-node=3", "job.sh")
    assert outputs((offline.dir / "alone").read_text()) == [[1, 1], True]
    assert sorted((offline.dir / "ranks").read_text().splitlines()) == [
        f"[rank {rank}] 4 2 2 {rank} {rank // 2} {rank % 2} 2 2" for rank in range(4)
    ]
    assert (offline.dir / "inner").read_text().count("] no") == 2


def test_the_example_without_torch(cluster):
    flags = ("--device", "slurm", "--n-gpus-per-node", "0", "--n-nodes", "2")
    shown = cluster.run("python", EXAMPLES / "count_primes.py", *flags).stdout
    assert shown == "4 ranks found 9592 primes below 100,000.\n"
