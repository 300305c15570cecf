"""When another library drops a private name that we use, the user is told of it."""

import atexit
import io
import runpy
import threading

import pytest

FIT = """
    import torch
    from torch.utils.data import DataLoader, TensorDataset, dataloader

    class Line(torch.nn.Linear):
        def training_step(self, batch, batch_idx):
            return torch.nn.functional.mse_loss(self(batch[0]), batch[1])
        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0.2)

    def fit():
        torch.manual_seed(0)
        x, model = torch.linspace(-1, 1, 16).unsqueeze(1), Line(1, 1)
        loader = DataLoader(TensorDataset(x, 3 * x), batch_size=4, shuffle=True, num_workers=1)
        Trainer(max_epochs=2, progress=False).fit(model, loader)
        out(model.weight.item())

    if sys.argv[1:]:
        class Renamed(dataloader._MultiProcessingDataLoaderIter):
            def __init__(self, loader): super().__init__(loader)
        dataloader._MultiProcessingDataLoaderIter = Renamed
    fit()
"""


def test_this_python_has_the_private_names_with_which_a_rank_starts_and_ends():
    """Run this on each new Python. `node/rank` uses them to act as a whole interpreter would."""
    for function in (threading._shutdown, atexit._run_exitfuncs, runpy._run_module_as_main):
        assert callable(function)
    assert issubclass(io.BufferedWriter, io._io._IOBase)


@pytest.mark.torch
def test_a_dataloader_with_other_insides_is_read_plainly_to_the_same_weights(here):
    usual = here.python(FIT)
    assert "read plainly" not in here.last.stderr
    assert here.python(FIT, "renamed") == usual
    assert here.last.stderr.count("read plainly") == 1


@pytest.mark.torch
def test_a_torch_that_cannot_say_whether_cuda_has_started_is_not_forked(here):
    here.write("../site-packages/newer_torch.py", "import torch; del torch.cuda._is_in_bad_fork")
    here.write("train.py", "print('trained')")
    path = {"PYTHONPATH": str(here.root / "site-packages")}
    assert (
        here.ddpw("run", "--set", "preload=newer_torch", "train.py", env=path).stdout == "trained\n"
    )
    (log,) = here.home.glob("jobs/*/launch-0/batch.log")
    assert "fresh interpreters: this version of torch does not say" in log.read_text()


@pytest.mark.torch
def test_a_lightning_whose_handler_has_moved_gets_a_warning_on_slurm(cluster):
    cluster.write("train.py", "import lightning.pytorch")
    assert "grace time" not in cluster.ddpw("run", "train.py").stdout
    cluster.write(
        "../site-packages/newer_lightning.py",
        """
        from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector
        del _SignalConnector._sigterm_notifier_fn
        """,
    )
    path = {"PYTHONPATH": str(cluster.root / "site-packages")}
    flags = ["--procs", "2", "--set", "preload=newer_lightning"]
    said = cluster.ddpw("run", *flags, "train.py", env=path).stdout
    assert said.count("may lose its grace time") == 1


@pytest.mark.torch
def test_a_ray_that_lacks_a_name_that_we_replace_is_not_started(here):
    here.write(
        "../site-packages/sitecustomize.py",
        """
        import sys
        if "ray" in sys.argv:
            import ray._private.node
            del ray._private.node.Node.start_api_server
        """,
    )
    here.write("train.py")
    path = {"PYTHONPATH": str(here.root / "site-packages")}
    said = here.ddpw("run", "--set", "engine=ray", "train.py", env=path, code=1).stderr
    assert "Ray 2.61.0 has no ray._private.node.Node.start_api_server" in said
